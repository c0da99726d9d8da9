"""Selects the hours that a model must not learn as normal."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter

import numpy as np

from monitor.core import names
from monitor.core.arrays import Floats, Mask, make_hour_index, mask_spans
from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, Stage, Verdict
from monitor.core.names import get_contributions_name
from monitor.core.time import DAY, WEEK, Span
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.events.intervals import IndexInterval, enclose_intervals
from monitor.pipeline.events.voting import Vote, VoteRule, cast_votes, fuse_votes
from monitor.pipeline.outputs import read_levels, read_states
from monitor.pipeline.plan import MIN_HISTORY, Plan

# At most one unreviewed event is excluded for each such time of training data. More frequent events are normal for
# the device, and would recur for good if they were never learned.
_TIME_PER_EXCLUDED_EVENT = 12 * DAY
_MIN_EXCLUDED_EVENTS = 3


def mask_verdicts(plan: Plan, span: Span, effective: datetime, verdicts: Collection[Verdict]) -> Mask:
    """Mark the hours of `span` that have one of `verdicts` at the time `effective`."""
    spans = ((label.start, label.end) for label in plan.list_labels_at(effective) if label.verdict in verdicts)
    return mask_spans(make_hour_index(*span, plan.step), plan.step, spans)


def mask_maintenance(plan: Plan, span: Span, effective: datetime) -> Mask:
    spans = ((window.start, window.end) for window in plan.get_settings_at(effective).maintenance)
    return mask_spans(make_hour_index(*span, plan.step), plan.step, spans)


def mask_unhealthy_hours(
    plan: Plan, series: SeriesCache, span: Span, effective: datetime, stage: Stage, learns_brief_events: bool
) -> Mask:
    """Mark the hours of `span` to exclude from training a model of `stage` that takes effect at `effective`.

    They are maintenance windows, confirmed faults and their repeats, the strongest events that nobody has accepted, and
    all hours before a new normal. Events are rebuilt from the scores of `stage` and earlier stages, since later ones
    may lag by days. With `learns_brief_events`, an unreviewed event is excluded only if it lasts over a day.
    """
    settings, hours = plan.get_settings_at(effective), make_hour_index(*span, plan.step)
    is_confirmed = mask_verdicts(plan, span, effective, CONFIRMING_VERDICTS)
    is_unhealthy = is_confirmed | mask_maintenance(plan, span, effective)
    if settings.healthy_period:
        return is_unhealthy

    levels_by_detector = {
        name: np.where(is_voting, read_levels(series, name, span), np.nan)
        for name, is_voting in plan.get_voting_masks(hours).items()
        # A device's own models must not depend on when its sisters' data arrives.
        if name in plan.specs and plan.specs[name].stage <= stage and name != names.SISTERS
    }
    voters: list[tuple[Floats, VoteRule | None]] = [
        (levels, plan.specs[name].vote_rule) for name, levels in levels_by_detector.items()
    ]
    if plan.is_check_enabled(names.LIMITS):
        voters.append((read_levels(series, names.LIMITS, span), None))
    votes = cast_votes(voters)
    new_normal_starts = [label.start for label in plan.list_labels_at(effective) if label.verdict == Verdict.NEW_NORMAL]
    is_accepted, unreviewed = mask_verdicts(plan, span, effective, ACCEPTING_VERDICTS), []
    quarantine_start = span[1] - settings.quarantine_days * DAY
    events = list_suspect_intervals(voters, votes, read_states(series, span), plan.step)
    is_fault_repeat = _mask_fault_repeats(series, span, levels_by_detector, events, is_confirmed)
    for event, repeats_fault in zip(events, is_fault_repeat, strict=True):
        if is_confirmed[event.hours].any():  # a fault lasts as long as its event, which may outgrow the label
            is_unhealthy[event.hours] = True
        elif event.length * plan.step >= settings.relearn_days * DAY:
            new_normal_starts.append(hours[event.first])
        elif is_accepted[event.hours].mean() >= 0.5 or hours[event.stop - 1] < quarantine_start:
            continue
        elif repeats_fault:  # however often it recurs
            is_unhealthy[event.hours] |= ~is_accepted[event.hours]
        elif not (learns_brief_events and event.length * plan.step <= DAY):
            unreviewed.append(event.hours)
    unreviewed.sort(key=lambda event_hours: -np.nanmax([vote.levels[event_hours] for vote in votes]))
    for event_hours in unreviewed[: max((span[1] - span[0]) // _TIME_PER_EXCLUDED_EVENT, _MIN_EXCLUDED_EVENTS)]:
        is_unhealthy[event_hours] |= ~is_accepted[event_hours]
    # Until a new normal has lasted MIN_HISTORY, it is learned together with the old one.
    restart = max((start for start in new_normal_starts if span[1] - start >= MIN_HISTORY), default=span[0])
    return is_unhealthy | mask_spans(hours, plan.step, [(span[0], restart)])


def _mask_fault_repeats(
    series: SeriesCache,
    span: Span,
    levels_by_detector: Mapping[str, Floats],
    events: Sequence[IndexInterval],
    is_confirmed: Mask,
) -> Mask:
    """Mark the `events` that have the leading signal of a confirmed one. They join its case, and so get no verdict."""
    is_fault = np.array([is_confirmed[event.hours].any() for event in events], bool)
    if not is_fault.any():
        return is_fault
    weights = [Counter[str]() for _ in events]
    for name, levels in levels_by_detector.items():
        contributions = series.read(get_contributions_name(name), *span)
        evidence = np.log2(np.fmax(contributions.to_numpy() * np.nan_to_num(levels)[:, None], 1))
        for event, signal_weights in zip(events, weights, strict=True):
            signal_weights.update(dict(zip(contributions.columns, evidence[event.hours].sum(axis=0), strict=True)))
    leading_signals = np.array([max(sorted(+entry), key=entry.__getitem__, default="") for entry in weights])
    return np.isin(leading_signals, leading_signals[is_fault & (leading_signals != "")])


def list_suspect_intervals(
    voters: Sequence[tuple[Floats, VoteRule | None]], votes: Sequence[Vote], states: np.ndarray, step: timedelta
) -> list[IndexInterval]:
    """List the events, and the alarms of up to a week that were too faint for one. Those that overlap are merged.

    A faint fault, or the faint start of one, would raise the limits if it were learned, so that the next ones are
    fainter still. `votes` is the result of `cast_votes(voters)`.
    """
    events = [event for event, _ in fuse_votes(votes, states, step)]
    lenient_votes = cast_votes([(levels, VoteRule()) for levels, rule in voters if rule and not rule.is_novelty])
    alarms = [alarm for alarm, _ in fuse_votes(lenient_votes, states, step) if alarm.length * step <= WEEK]
    intervals: list[IndexInterval] = []
    for interval in sorted([*events, *alarms], key=attrgetter("first")):
        if intervals and interval.first < intervals[-1].stop:
            intervals[-1] = enclose_intervals([intervals[-1], interval])
        else:
            intervals.append(interval)
    return intervals

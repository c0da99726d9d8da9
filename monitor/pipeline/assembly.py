"""Builds a device's findings and events from its states, data problems and scores."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

import pandas as pd

from monitor.core import names
from monitor.core.arrays import Mask, mask_spans
from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, Kind, State
from monitor.core.names import get_hourly_name
from monitor.core.time import HOUR, Span, floor_time
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.events.blips import BLIP_HISTORY, drop_recurring_blips, list_blips
from monitor.pipeline.events.data import build_bad_data_events, build_silence_events
from monitor.pipeline.events.descriptions import get_signal_names
from monitor.pipeline.events.intervals import GAP_HISTORY, MAX_EXPECTED_GAP, MAX_LOOKBACK, MERGE_GAP
from monitor.pipeline.events.matching import EventKey
from monitor.pipeline.events.models import Event, Finding, ScoredWindow
from monitor.pipeline.events.operation import build_code_events, build_stop_events
from monitor.pipeline.events.process import build_findings, build_process_events
from monitor.pipeline.events.rules import apply_suppressions
from monitor.pipeline.limits import read_broken_limits
from monitor.pipeline.outputs import read_detector_output, read_means, read_model_input, read_states
from monitor.pipeline.plan import Plan
from monitor.pipeline.preprocessing.operation import Operation
from monitor.settings.models import DeviceSettings


def build_events(
    plan: Plan, series: SeriesCache, span: Span, units: Mapping[str, str], edited_events: Sequence[EventKey] = ()
) -> tuple[list[Finding], list[Event]]:
    """Return the findings and events that start in `span`. None may be open at its start.

    Events may overlap. `edited_events` were resized, split or merged by users, and no new event repeats them.
    """
    since = span[0]
    exempt_detectors = [name for name, spec in plan.specs.items() if spec.learns_brief_events]
    is_under_review = partial(_is_under_review, plan)
    window, events = _collect_events(plan, series, span, units, edited_events)
    is_ensemble = len(plan.get_voting_masks(window.hours)) > 1  # a detector that votes alone keeps all its events
    new_events = _suppress_events(plan, events, since)
    blips = list_blips(window, new_events, exempt_detectors) if is_ensemble else []
    if not all(is_under_review(blip.event) for blip in blips):  # only then is the long history read
        if since > plan.first_hour:
            start = max(floor_time(since - BLIP_HISTORY, plan.step), plan.first_hour)
            old_window, old_events = _collect_events(plan, series, (start, since), units, edited_events)
            blips += list_blips(old_window, _suppress_events(plan, old_events, start), exempt_detectors)
        # Suppress again, since a dropped blip no longer makes a data event its duplicate.
        new_events = _suppress_events(plan, list(drop_recurring_blips(events, blips, is_under_review)), since)
    findings = [finding for finding in build_findings(window) if finding.start >= since]
    return findings, sorted(new_events, key=lambda event: (event.raised_at, event.start))


def _is_under_review(plan: Plan, event: Event) -> bool:
    """Return whether `event` has a verdict, or its device had a recent one when it began. Later ones change nothing."""
    has_verdict = any(label.event_id and label.start < event.end and event.start < label.end for label in plan.labels)
    return has_verdict or any(label.end > event.start - BLIP_HISTORY for label in plan.list_labels_at(event.start))


def _suppress_events(plan: Plan, events: Sequence[Event], since: datetime) -> list[Event]:
    """Return the `events` from `since` on, with their `set_aside`, which may depend on the earlier ones."""
    events = apply_suppressions(events, lambda event: plan.get_settings_at(event.end - plan.step))
    return [event for event in events if event.start >= since]


def _collect_events(
    plan: Plan, series: SeriesCache, span: Span, units: Mapping[str, str], edited_events: Sequence[EventKey]
) -> tuple[ScoredWindow, list[Event]]:
    """Return the events of the voters and of every check, and their window, which has context before `span`."""
    since, end = span
    settings = plan.get_settings_at(end)
    signal_names = get_signal_names(settings, units)
    window_start = floor_time(since - _get_max_detection_delay(settings) - GAP_HISTORY, plan.step)
    window = _read_window(plan, series, (max(window_start, plan.first_hour), end), since)

    def mask_hours_outside(keys: Iterable[EventKey]) -> Mask:
        return ~mask_spans(window.hours, plan.step, ((key.start, key.end) for key in keys))

    is_unedited = mask_hours_outside(key for key in edited_events if key.kind == Kind.PROCESS)
    voting_masks = {name: mask & is_unedited for name, mask in plan.get_voting_masks(window.hours).items()}
    if plan.is_check_enabled(names.LIMITS):
        voting_masks[names.LIMITS] = is_unedited
    events = build_process_events(window, settings, signal_names, voting_masks, _list_dismissal_indices(plan, window))
    if plan.is_check_enabled(names.OPERATION):
        events += build_stop_events(window, settings, signal_names, is_unedited)
        events += build_code_events(window, settings, signal_names, is_unedited)
    if plan.is_check_enabled(names.HEALTH):
        # An edited data event replaces only the silence, or the signals, that it is about.
        edited = [key for key in edited_events if key.kind == Kind.DATA]
        is_silent = (window.states == State.NO_DATA) & mask_hours_outside(key for key in edited if key.silence)
        events += build_silence_events(window, settings, is_silent)
        events += build_bad_data_events(
            window, settings, signal_names, lambda signal: mask_hours_outside(k for k in edited if signal in k.signals)
        )
    return window, events


def get_earliest_affected_hour(plan: Plan, changed_hour: datetime) -> datetime:
    """Return the earliest start of an event that a change at `changed_hour` can create."""
    return changed_hour - _get_max_detection_delay(plan.get_settings_at(changed_hour)) - MERGE_GAP


def _get_max_detection_delay(settings: DeviceSettings) -> timedelta:
    """Return the longest time between an event's start and its first alarm."""
    return max(MAX_LOOKBACK, MAX_EXPECTED_GAP, settings.silence_hours * HOUR)


def _read_window(plan: Plan, series: SeriesCache, span: Span, since: datetime) -> ScoredWindow:
    means, model_input = read_means(series, span), read_model_input(series, span)
    outputs = [
        read_detector_output(series, name, spec, span, means, model_input)
        for name, spec in plan.get_installed_specs().items()
    ]
    if plan.is_check_enabled(names.LIMITS):
        outputs.append(read_broken_limits(series, span))
    last, problems = series.read(get_hourly_name("last"), *span), series.read(names.PROBLEMS, *span)
    if (borrowed_problems := series.read(names.SISTER_PROBLEMS, *span)).size:
        problems = problems.where(problems > 0).combine_first(borrowed_problems)
    operation = Operation(*(series.read(name, *span) for name in names.OPERATION_SERIES))
    hours, states = pd.DatetimeIndex(last.index), read_states(series, span)
    context_length = max((since - span[0]) // plan.step, 0)
    return ScoredWindow(hours, plan.step, states, problems, last, model_input, operation, outputs, context_length)


def _list_dismissal_indices(plan: Plan, window: ScoredWindow) -> list[int]:
    """List the indices at which an open event was dismissed. Later alarms start a new event, which is queued.

    A label that overlaps a confirmed fault dismisses nothing.
    """
    faults = [label for label in plan.labels if label.verdict in CONFIRMING_VERDICTS]
    return [
        window.get_index(label.effective)
        for label in plan.labels
        if label.verdict in ACCEPTING_VERDICTS
        and label.effective
        and label.effective - label.end < MERGE_GAP
        and not any(fault.start < label.end and label.start < fault.end for fault in faults)
    ]

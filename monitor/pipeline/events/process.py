"""Builds findings from each detector's alarms, and process events from the alarms of the voting detectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.core import names
from monitor.core.arrays import Mask, select_columns, to_frame
from monitor.core.enums import Kind, State
from monitor.core.time import DAY, HOUR, count_steps
from monitor.pipeline.events.attribution import attribute_signals
from monitor.pipeline.events.descriptions import (
    SignalName,
    describe_broken_limit,
    describe_new_inputs,
    describe_process_event,
)
from monitor.pipeline.events.intervals import (
    HYSTERESIS_LEVEL,
    MERGE_GAP,
    IndexInterval,
    apply_hysteresis,
    compute_gap_weights,
    merge_alarms,
)
from monitor.pipeline.events.models import DetectorOutput, Event, Finding, ScoredWindow, build_event
from monitor.pipeline.events.voting import Vote, cast_votes, fuse_votes
from monitor.settings.models import DeviceSettings

_MAX_LEVEL = 1e12  # a score may be infinite


class _SecondFault(NamedTuple):
    signal: str
    voters: list[DetectorOutput]  # restricted to `signal`
    interval: IndexInterval
    raised_index: int


def build_findings(window: ScoredWindow) -> list[Finding]:
    gap_weights = compute_gap_weights(window.states)
    return [
        Finding(
            output.detector,
            window.get_time(interval.first),
            window.get_time(interval.stop),
            None if interval.closed is None else window.get_time(interval.closed),
            float(np.nanmax(output.levels[interval.hours])),
        )
        for output in window.outputs
        if (is_active := apply_hysteresis(output.levels, window.step))[window.context_length :].any()
        for interval in merge_alarms(is_active, gap_weights, window.step)
    ]


def build_process_events(
    window: ScoredWindow,
    settings: DeviceSettings,
    signal_names: Mapping[str, SignalName],
    voting_masks: Mapping[str, Mask],
    breaks: Sequence[int],
) -> list[Event]:
    """`voting_masks` marks the hours in which each detector votes. For `breaks`, see `merge_alarms`."""
    voters = [
        replace(output, levels=np.where(voting_masks[output.detector], output.levels, np.nan))
        for output in window.outputs
        if output.detector in voting_masks
    ]
    events = []
    for interval, raised_index in fuse_votes(_cast_votes(voters), window.states, window.step, breaks):
        if interval.stop <= window.context_length:
            continue
        second_faults = _find_second_faults(window, _select_explaining_voters(voters), interval)
        first_voters = [_drop_signals(voter, [fault.signal for fault in second_faults]) for voter in voters]
        events.append(_build_event(window, settings, signal_names, first_voters, interval, raised_index))
        for fault in second_faults:
            events.append(
                _build_event(window, settings, signal_names, fault.voters, fault.interval, fault.raised_index)
            )
    return events


def _cast_votes(voters: Sequence[DetectorOutput]) -> list[Vote]:
    return cast_votes([(voter.levels, voter.vote_rule) for voter in voters])


def _select_explaining_voters(voters: Sequence[DetectorOutput]) -> Sequence[DetectorOutput]:
    """Leave out the novelty detectors if there are others, since they spread one signal's fault over all signals."""
    return [voter for voter in voters if not (voter.vote_rule and voter.vote_rule.is_novelty)] or voters


def _find_second_faults(
    window: ScoredWindow, voters: Sequence[DetectorOutput], interval: IndexInterval
) -> list[_SecondFault]:
    """Find the signals that were normal for at least the first day of `interval`, and then raise an event themselves.

    A signal that joins while one of these second faults lasts belongs to that fault.
    """
    first_day = slice(interval.first, interval.first + count_steps(MERGE_GAP, window.step))
    if interval.stop <= first_day.stop:
        return []
    is_inside = np.zeros(len(window.hours), bool)
    is_inside[interval.hours] = True
    candidates = []
    for signal in _list_alarming_signals(voters, slice(first_day.stop, interval.stop)):
        signal_voters = [_restrict_to_signal(voter, signal, is_inside) for voter in voters]
        votes = _cast_votes(signal_voters)
        if not any((vote.levels[first_day] > HYSTERESIS_LEVEL).any() for vote in votes):
            candidates += [
                _SecondFault(signal, signal_voters, *fault)
                for fault in fuse_votes(votes, window.states, window.step)[:1]
            ]
    faults: list[_SecondFault] = []
    for candidate in sorted(candidates, key=lambda fault: fault.raised_index):
        if not faults or candidate.interval.first >= faults[-1].interval.stop:
            faults.append(candidate)
    return faults


def _list_alarming_signals(voters: Sequence[DetectorOutput], hours: slice) -> list[str]:
    signals: set[str] = set()
    for voter in voters:
        levels = np.minimum(voter.levels[hours, None], _MAX_LEVEL) * voter.contributions.to_numpy()[hours]
        signals.update(voter.contributions.columns[(levels > 1).any(axis=0)])
    return sorted(signals)


def _restrict_to_signal(output: DetectorOutput, signal: str, hours: Mask) -> DetectorOutput:
    """Return the output that `signal` alone would give in `hours`, and a level of 0 in the other scored hours."""
    contribution = np.nan_to_num(select_columns(output.contributions, [signal])) * hours[:, None]
    return replace(
        output,
        levels=np.minimum(output.levels, _MAX_LEVEL) * contribution[:, 0],
        contributions=to_frame((contribution > 0).astype(float), output.contributions.index, [signal]),
    )


def _drop_signals(output: DetectorOutput, signals: list[str]) -> DetectorOutput:
    if not signals:
        return output
    return replace(output, contributions=output.contributions.drop(columns=signals, errors="ignore"))


def _build_event(
    window: ScoredWindow,
    settings: DeviceSettings,
    signal_names: Mapping[str, SignalName],
    voters: Sequence[DetectorOutput],
    interval: IndexInterval,
    raised_index: int,
) -> Event:
    hours, duration = interval.hours, interval.length * window.step
    alarming = sorted(output.detector for output in window.outputs if (output.levels[hours] > 1).any())
    raising = [voter for voter, vote in zip(voters, _cast_votes(voters), strict=True) if (vote.levels[hours] > 1).any()]
    explaining = _select_explaining_voters(raising)
    signals = attribute_signals(explaining, hours)
    peak = max(float(np.nanmax(voter.levels[hours])) for voter in raising)
    excess = sum(np.nansum(np.maximum(voter.levels[hours] - 1, 0)) for voter in raising)
    clauses = [describe_process_event(signals, raising, signal_names, duration)]
    broken_limits = attribute_signals([voter for voter in raising if voter.detector == names.LIMITS], hours)
    named_limits = {attribution.signal for attribution in signals[:1] if attribution.detector == names.LIMITS}
    clauses += [
        describe_broken_limit(limit, signal_names) for limit in broken_limits if limit.signal not in named_limits
    ]
    if new_inputs := _list_new_inputs(window, interval):
        clauses.append(describe_new_inputs(new_inputs, signal_names))
    event = build_event(
        Kind.PROCESS,
        window,
        interval,
        raised_index,
        level=peak,
        criticality=settings.criticality,
        detectors=tuple(alarming),
        description="; ".join(clauses),
        signals=signals,
        is_reliable=bool(broken_limits) or not new_inputs,
    )
    return replace(event, strength=_round_level(excess * (window.step / HOUR)), peak=_round_level(peak))


def _list_new_inputs(window: ScoredWindow, interval: IndexInterval) -> list[str]:
    """List the inputs that were outside their training range in most scored hours of the event's first day."""
    first_day = slice(interval.first, min(interval.first + count_steps(DAY, window.step), interval.stop))
    new_inputs = window.operation.new_inputs
    new_counts = np.sum(~np.isnan(new_inputs.to_numpy()[first_day]), axis=0)
    return sorted(new_inputs.columns[2 * new_counts > np.sum(window.states[first_day] == State.SCORED)])


def _round_level(level: float) -> float:
    return float(f"{min(level, _MAX_LEVEL):.4g}")

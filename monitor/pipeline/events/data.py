"""Builds data events: silences of a whole device, and intervals in which signals have bad data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from monitor.core import names
from monitor.core.arrays import Mask, compute_run_lengths, find_runs
from monitor.core.enums import Kind, Problem, State
from monitor.core.time import DAY, HOUR, count_steps
from monitor.pipeline.events.descriptions import SignalName, describe_data_event, describe_silence
from monitor.pipeline.events.intervals import (
    GAP_HISTORY,
    MAX_LOOKBACK,
    MERGE_GAP,
    IndexInterval,
    count_in_last_day,
    enclose_intervals,
    find_overdue_gaps,
    merge_alarms,
)
from monitor.pipeline.events.models import Event, ScoredWindow, SignalAttribution, build_event
from monitor.pipeline.preprocessing.data_checks import COOLING_TIME
from monitor.settings.models import DeviceSettings

_MAX_JOIN_DELAY = 7 * DAY  # later bad data gets an event of its own, so that a long event cannot hide it
_MIN_DAILY_GLITCHES = 6  # hours with glitches in one day; fewer are normal for a signal that has had them before
# So few first steps, this long before all others, have wrong timestamps. The device was not silent after them.
_MAX_ISOLATED_STEPS = 3
_MIN_ISOLATING_GAP = 30 * DAY
_EQUIVALENT_LEVEL = 2.0  # a data event has the priority of a score at twice its threshold


@dataclass(frozen=True)
class _BadDataInterval:
    signal: str
    interval: IndexInterval
    raised_index: int
    problem: Problem  # the most frequent one


def build_silence_events(window: ScoredWindow, settings: DeviceSettings, is_silent: Mask) -> list[Event]:
    events = []
    min_steps = count_steps(settings.silence_hours * HOUR, window.step)
    for first, due, stop in find_overdue_gaps(is_silent, min_steps, window.step):
        ongoing = stop == len(is_silent)
        if first <= _MAX_ISOLATED_STEPS and (stop - first) * window.step > _MIN_ISOLATING_GAP and not ongoing:
            continue
        interval = IndexInterval(first, stop, None if ongoing else stop + 1, ongoing)
        description = describe_silence(interval.length * window.step)
        events.append(_build_event(window, settings, interval, due, description, ()))
    return events


def build_bad_data_events(
    window: ScoredWindow,
    settings: DeviceSettings,
    signal_names: Mapping[str, SignalName],
    mask_unedited_hours: Callable[[str], Mask],
) -> list[Event]:
    """`mask_unedited_hours(signal)` marks the hours that no manually edited event of that signal covers."""
    if not (window.problems.to_numpy()[window.context_length :] > 0).any():
        return []
    bad_intervals = [
        bad_interval
        for signal in map(str, window.problems)
        for bad_interval in _find_bad_intervals(window, settings, signal, mask_unedited_hours(signal))
    ]
    groups: list[list[_BadDataInterval]] = []
    for bad_interval in sorted(bad_intervals, key=lambda bad: bad.interval.first):
        if groups and _can_join(bad_interval, groups[-1], window.step):
            groups[-1].append(bad_interval)
        else:
            groups.append([bad_interval])
    return [_build_group_event(window, settings, signal_names, group) for group in groups]


def _find_bad_intervals(
    window: ScoredWindow, settings: DeviceSettings, signal: str, is_unedited: Mask
) -> list[_BadDataInterval]:
    problems = np.where(is_unedited, np.nan_to_num(window.problems[signal].to_numpy()), 0).astype(int)
    if not problems.any():
        return []
    is_glitch = problems == Problem.GLITCH
    is_alarm = np.where(is_glitch, _mask_frequent_glitches(is_glitch, window.step), problems > Problem.PLACEHOLDER)
    is_active, last = is_alarm.copy(), window.last[signal].to_numpy()
    for index in np.flatnonzero(is_glitch & is_alarm):
        day = slice(max(index + 1 - count_steps(DAY, window.step), 0), index)
        is_active[day] |= is_glitch[day]
    is_active[:-1] |= is_glitch[:-1] & (problems[1:] == Problem.DROPOUT)
    # These problems are recognized with a delay, so their intervals are extended back to where they began.
    for problem, min_hours in ((Problem.SILENT, settings.silence_hours), (Problem.PLACEHOLDER, 1)):
        min_steps = count_steps(min_hours * HOUR, window.step)
        for first, due, stop in find_overdue_gaps(problems == problem, min_steps, window.step):
            is_active[first:stop] = is_alarm[due:stop] = True
    for first, _ in find_runs(problems == Problem.FROZEN):
        is_same_value = last[max(first - MAX_LOOKBACK // window.step, 0) : first] == last[first]
        is_active[first - int(compute_run_lengths(is_same_value)[-1] if len(is_same_value) else 0) : first] = True
    for first, stop in find_runs((window.states == State.OFF) & (last == 0)):
        is_short = stop - first < count_steps(COOLING_TIME, window.step)
        is_active[first:stop] |= is_short and Problem.DROPOUT in problems[stop : stop + 1]
    # A stop is weak evidence that a frozen signal has recovered, since a stopped device's signals may be constant.
    latest_problem = problems[np.maximum.accumulate(np.where(problems > 0, np.arange(len(problems)), 0))]
    may_be_frozen = (window.states == State.OFF) & (latest_problem == Problem.FROZEN)
    gap_weights = np.select([window.states == State.NO_DATA, may_be_frozen], [0, 0.25], 1.0)
    return [
        _BadDataInterval(
            signal,
            interval,
            raised_index=interval.first + int(is_alarm[interval.hours].argmax()),
            problem=Problem(int(np.bincount(problems[interval.hours])[1:].argmax()) + 1),
        )
        for interval in merge_alarms(is_active & is_unedited, gap_weights, window.step)
    ]


def _mask_frequent_glitches(is_glitch: Mask, step: timedelta) -> Mask:
    """Mark the hours that end a day with _MIN_DAILY_GLITCHES, and with twice as many as the third worst recent day."""
    counts, day = count_in_last_day(is_glitch, step), count_steps(DAY, step)
    is_frequent = counts >= _MIN_DAILY_GLITCHES
    for index in np.flatnonzero(is_frequent & is_glitch):
        earlier_counts = np.sort(counts[index::-day][1 : GAP_HISTORY // DAY - 1])
        is_frequent[index] = counts[index] > 2 * earlier_counts[:-2].max(initial=0)
    return is_frequent


def _can_join(bad: _BadDataInterval, group: list[_BadDataInterval], step: timedelta) -> bool:
    gap = bad.interval.first - max(member.interval.stop for member in group)
    return gap * step < MERGE_GAP and (bad.interval.first - group[0].interval.first) * step < _MAX_JOIN_DELAY


def _build_group_event(
    window: ScoredWindow,
    settings: DeviceSettings,
    signal_names: Mapping[str, SignalName],
    group: list[_BadDataInterval],
) -> Event:
    intervals = [bad.interval for bad in group]
    merged = enclose_intervals(intervals)
    total_length = sum(interval.length for interval in intervals)
    signals = []
    for bad in sorted(group, key=lambda bad: -bad.interval.length):
        value = float(window.last[bad.signal].iloc[bad.raised_index])
        fraction = round(bad.interval.length / total_length, 2)
        actual = None if np.isnan(value) else value
        signals.append(SignalAttribution(bad.signal, fraction, actual, problem=bad.problem.name.lower()))
    description = describe_data_event(signals, signal_names, merged.length * window.step)
    return _build_event(window, settings, merged, min(bad.raised_index for bad in group), description, tuple(signals))


def _build_event(
    window: ScoredWindow,
    settings: DeviceSettings,
    interval: IndexInterval,
    raised_index: int,
    description: str,
    signals: tuple[SignalAttribution, ...],
) -> Event:
    duration = interval.length * window.step
    event = build_event(
        Kind.DATA,
        window,
        interval,
        raised_index,
        level=_EQUIVALENT_LEVEL,
        criticality=settings.criticality,
        detectors=(names.HEALTH,),
        description=description,
        signals=signals,
    )
    return replace(
        event,
        silence=not signals,
        strength=duration / HOUR * max(len({attribution.signal for attribution in signals}), 1),
    )

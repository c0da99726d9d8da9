"""Builds the process events that need no detector: unexpected stops, and new status codes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from monitor.core import names
from monitor.core.arrays import Mask, mask_rows_with_values, select_columns
from monitor.core.enums import Kind, State
from monitor.core.time import DAY, HOUR, count_steps
from monitor.pipeline.events.descriptions import SignalName, describe_new_codes, describe_stop
from monitor.pipeline.events.intervals import (
    MERGE_GAP,
    IndexInterval,
    compute_gap_weights,
    count_in_last_day,
    enclose_intervals,
    merge_alarms,
)
from monitor.pipeline.events.models import Event, ScoredWindow, SignalAttribution, build_event
from monitor.pipeline.preprocessing.stop_expectation import MAX_EXPECTED_STOP, MIN_UNEXPECTED_STOP
from monitor.settings.models import DeviceSettings

# These events have no score, and get the priority of one at this multiple of its threshold.
_STOP_LEVEL = 8.0
_CODE_LEVEL = 4.0
_RUNNING_STATES = [State.SCORED, State.STARTING, State.LEARNING, State.LIMITED, State.IGNORED]


def build_stop_events(
    window: ScoredWindow, settings: DeviceSettings, signal_names: Mapping[str, SignalName], is_unedited: Mask
) -> list[Event]:
    """Raise a stop once it outlasts its limit, or has had demand for MIN_UNEXPECTED_STOP within one day."""
    limits = window.operation.stop_limits
    is_stopped = mask_rows_with_values(limits) & is_unedited
    is_demanded = mask_rows_with_values(window.operation.demands) & is_stopped
    # Only running ends a stop. Hours without data, or with a brief attempt to start, do not.
    is_running = np.isin(window.states, _RUNNING_STATES) | ~is_unedited
    day = count_steps(DAY, window.step)
    events = []
    for stop in merge_alarms(is_stopped, np.where(is_running, day, 0), window.step):
        is_overdue = np.cumsum(is_stopped[stop.hours]) > np.fmin.reduce(limits.to_numpy()[stop.hours], axis=1)
        demand_count = count_in_last_day(is_demanded[stop.hours], window.step)
        is_unexpected = is_overdue | (demand_count >= count_steps(MIN_UNEXPECTED_STOP, window.step))
        if not is_unexpected.any():
            continue
        raised_index = stop.first + int(is_unexpected.argmax())
        if is_overdue[raised_index - stop.first]:
            # Nothing says that the device should run, so like any lasting change this is normal after `relearn_days`.
            first = max(stop.first, raised_index - MAX_EXPECTED_STOP // window.step)
            end = min(stop.stop, first + count_steps(settings.relearn_days * DAY, window.step))
            interval, demand = IndexInterval(first, end, stop.closed, stop.ongoing and end == stop.stop), None
        else:
            # The stop was expected until the demand began.
            first = max(stop.first, raised_index + 1 - day)
            interval = replace(stop, first=first + int(is_demanded[first:].argmax()))
            demand = _find_main_demand(window, interval.hours)
        loads = limits.columns[limits.iloc[interval.hours].notna().any()].tolist()
        signals = tuple(SignalAttribution(name, round(1 / len(loads), 2), detector=names.OPERATION) for name in loads)
        description = describe_stop(interval.length * window.step, demand, signal_names)
        events.append(_build_event(window, settings, interval, raised_index, _STOP_LEVEL, description, signals))
    return events


def _find_main_demand(window: ScoredWindow, hours: slice) -> SignalAttribution:
    """Return the input that called for running in the most `hours`, with its latest level as `expected`."""
    demands = window.operation.demands.iloc[hours]
    signal = str(demands.count().sort_index().idxmax())
    levels = demands[signal].to_numpy()
    index = np.flatnonzero(~np.isnan(levels))[-1]
    is_above = select_columns(window.model_input, [signal])[hours][index, 0] > levels[index]
    return SignalAttribution(signal, 0, expected=float(levels[index]), direction="above" if is_above else "below")


def build_code_events(
    window: ScoredWindow, settings: DeviceSettings, signal_names: Mapping[str, SignalName], is_unedited: Mask
) -> list[Event]:
    """New codes that begin within MERGE_GAP of the first one share its event, since one trip sets many alarm bits."""
    gap_weights, new_codes = compute_gap_weights(window.states), window.operation.new_codes
    occurrences = [
        (interval, SignalAttribution(str(signal), 1, float(codes.iloc[interval.first]), detector=names.OPERATION))
        for signal, codes in new_codes.items()
        for interval in merge_alarms(codes.notna().to_numpy() & is_unedited, gap_weights, window.step)
    ]
    occurrences.sort(key=lambda occurrence: (occurrence[0].first, occurrence[1].signal))
    events = []
    while occurrences:
        join_stop = occurrences[0][0].first + count_steps(MERGE_GAP, window.step)
        group = [occurrence for occurrence in occurrences if occurrence[0].first < join_stop]
        del occurrences[: len(group)]
        interval = enclose_intervals([interval for interval, _ in group])
        signals = tuple(replace(code, share=round(1 / len(group), 2)) for _, code in group)
        description = describe_new_codes(signals, signal_names, interval.length * window.step)
        events.append(_build_event(window, settings, interval, interval.first, _CODE_LEVEL, description, signals))
    return events


def _build_event(
    window: ScoredWindow,
    settings: DeviceSettings,
    interval: IndexInterval,
    raised_index: int,
    level: float,
    description: str,
    signals: tuple[SignalAttribution, ...],
) -> Event:
    duration = interval.length * window.step
    event = build_event(
        Kind.PROCESS,
        window,
        interval,
        raised_index,
        level=level,
        criticality=settings.criticality,
        detectors=(names.OPERATION,),
        description=description,
        signals=signals,
    )
    return replace(event, strength=(level - 1) * (duration / HOUR), peak=level)

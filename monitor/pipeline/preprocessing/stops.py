"""When a device is stopped, starting or limited, as inferred from its load signals."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Annotated

import numpy as np
from pydantic import Field

from monitor.core.arrays import Floats, Mask, compute_run_lengths, find_runs
from monitor.core.time import DAY, HOUR, count_steps
from monitor.detectors.quantiles import compute_median, compute_quantile, compute_quantiles
from monitor.pipeline.preprocessing.signal_types import SignalSeries

MIN_RESPONDING_FRACTION = 0.4  # of a device's signals must change during a stop
_IDLE_FRACTIONS = (0.05, 0.01, 0.002)  # idle levels to try, as fractions of a signal's 99th percentile
_MIN_RUNNING_FRACTION = 0.1  # a signal that is active less often is an alarm or an auxiliary, not the load
_MIN_IDLE_FRACTION = 0.08  # of the training hours; one or two shorter stops do not identify the loads
_MIN_ROUTINE_IDLE_TIME = 8 * HOUR  # in all training hours; less may be a fault, such as running without a pause
_MAX_WORKING_FRACTION = 0.1  # of the idle hours, in which another load may be in its running range
_MIN_SHIFT = 0.8  # in standard deviations, for a signal to count as responding to a stop
_MIN_CYCLING_FRACTION = 0.5  # of the running hours must contain a pause for the device to count as cycling
_MIN_SWING = 0.25  # of its whole range, for a signal to count as moving with each cycle
_LIMIT_TOLERANCE = 0.03


@dataclass(frozen=True)
class Demand:
    """The device normally runs while `sign` × a signal is above `sign` × `level`, as a turbine does in wind."""

    level: float
    sign: int


@dataclass(frozen=True)
class StopPattern:
    """Part of the stored profile. The aliases are its JSON keys."""

    idle_levels: Annotated[dict[str, float], Field(alias="idle_under")]  # by load signal
    # Whether the training data had a stop. If not, every signal that never came near zero is a possible load.
    observed: Annotated[bool, Field(alias="seen")]
    cycles: bool = False  # the device pauses within most hours, so an hour is off only if all its readings are idle
    demands: dict[str, Demand] = field(default_factory=dict)  # by input signal, the likeliest cause first
    rest_hours: tuple[int, ...] = ()  # the hours of the week (UTC) in which it nearly always stands, whatever `demands`
    max_stop_steps: int | None = None  # a longer stop is unexpected; None if stops follow demand or the seasons
    limits: dict[str, str] = field(default_factory=dict)  # for each signal that caps a load, that load


def fit_stop_pattern(signals: Mapping[str, SignalSeries], step: timedelta) -> StopPattern:
    """Find the loads: signals that rest at zero while much of the device falls with them."""
    levels = {name: level for name, series in signals.items() if (level := _find_idle_level(series))}
    idle = {name: np.abs(signals[name].values) < level for name, level in levels.items()}
    stops = {name: is_idle for name, is_idle in idle.items() if _is_stop(signals, name, is_idle, step)}
    if candidates := [name for name in stops if not _is_auxiliary(signals, idle[name], stops)]:
        primary = max(candidates, key=lambda name: idle[name].sum())  # the output is the first signal to go idle
        loads = {
            name: level for name, level in levels.items() if _is_idle_with(signals[name], idle[name], idle[primary])
        }
        pattern = StopPattern(loads, observed=True)
    else:
        quantiles = {name: compute_quantiles(np.abs(series.values), [0.1, 0.5]) for name, series in signals.items()}
        loads = {name: _IDLE_FRACTIONS[0] * mid for name, (low, mid) in quantiles.items() if low > 0.3 * mid}
        pattern = StopPattern(loads, observed=False)
    has_value = np.any([~np.isnan(series.values) for series in signals.values()], axis=0)
    is_running = has_value & ~mask_full_stops(signals, pattern)
    has_pause = mask_stops(signals, pattern) & is_running
    has_pauses = bool(has_pause.sum() > _MIN_CYCLING_FRACTION * is_running.sum())
    return replace(pattern, cycles=has_pauses or _swings_hourly(signals))


def _swings_hourly(signals: Mapping[str, SignalSeries]) -> bool:
    """Recognize cycling whichever loads were found: in most hours, a signal pauses and much of the device swings."""
    swinging_count, has_pause = 0, False
    for values, low, high in signals.values():
        low, high = low[~np.isnan(values)], high[~np.isnan(values)]
        width = compute_quantile(high, 0.95) - compute_quantile(low, 0.05)
        is_swinging = high - low > _MIN_SWING * width
        swinging_count += bool(is_swinging.mean() > _MIN_CYCLING_FRACTION)
        has_pause |= bool(np.mean(is_swinging & (np.abs(low) < _IDLE_FRACTIONS[0] * width)) > _MIN_CYCLING_FRACTION)
    return has_pause and swinging_count >= MIN_RESPONDING_FRACTION * len(signals)


def _find_idle_level(series: SignalSeries) -> float | None:
    """Return the level below which the signal is idle, if it rests at zero rather than passing through it."""
    magnitudes = np.abs(series.values)
    full_scale = compute_quantile(magnitudes, 0.99)
    low, high = compute_quantiles(series.values, [0.01, 0.99])
    if min(-low, high) > _IDLE_FRACTIONS[0] * full_scale:  # a load may be slightly negative, but has one sign
        return None
    for level in np.multiply(_IDLE_FRACTIONS, full_scale):
        if np.sum(magnitudes < level) > 2 * max(np.sum((magnitudes >= level) & (magnitudes < 3 * level)), 1):
            return float(level)
    return None


def _is_stop(signals: Mapping[str, SignalSeries], load: str, is_idle: Mask, step: timedelta) -> bool:
    """Return whether the idle hours of `load` recur or last, and much of the device falls, and little rises.

    A season shifts signals too, as when water nears 0 °C. So a rise, and at least one fall, must also be abrupt.
    """
    is_recurring, idle_time = len(find_runs(is_idle)) >= 3, int(is_idle.sum()) * step
    if not is_recurring and is_idle.mean() < _MIN_IDLE_FRACTION and idle_time <= 7 * DAY:
        return False
    is_running = ~is_idle & ~np.isnan(signals[load].values)
    if is_running.sum() < _MIN_RUNNING_FRACTION * (is_running.sum() + is_idle.sum()):
        return False
    falling_count = rising_count = zero_count = 0
    has_abrupt_fall, day = False, count_steps(DAY, step)
    for series in signals.values():
        # A cycling device has lower means, but the same peaks, when it works less. So a fall must show in the peaks.
        peaks, means = np.maximum(np.abs(series.low), np.abs(series.high)), np.abs(series.values)
        if _compute_shift(peaks, is_idle, is_running) < -_MIN_SHIFT:
            falling_count += 1
            zero_count += compute_median(peaks[is_idle]) == 0
            has_abrupt_fall = has_abrupt_fall or _compute_onset_shift(peaks, is_idle, is_running, day) < -_MIN_SHIFT
        if _compute_shift(means, is_idle, is_running) > _MIN_SHIFT:
            rising_count += _compute_onset_shift(means, is_idle, is_running, day) > _MIN_SHIFT
    # Sensors that fail together, once and for long, read exactly zero and leave the other signals unchanged.
    is_sensor_failure = not is_recurring and falling_count == zero_count < len(signals) / 2
    # Two signals may rise in routine stops, such as a pitch angle. Otherwise a rise means that the device works harder.
    count_for_rises = 3 * rising_count - (4 if idle_time >= _MIN_ROUTINE_IDLE_TIME else 0)
    min_falling_count = max(MIN_RESPONDING_FRACTION * len(signals), min(2, len(signals)), count_for_rises)
    return has_abrupt_fall and not is_sensor_failure and falling_count >= min_falling_count


def _compute_shift(values: Floats, is_idle: Mask, is_running: Mask) -> float:
    """Return how far the idle mean lies above the running mean, in standard deviations of the running values."""
    is_present = ~np.isnan(values)
    idle, running = values[is_idle & is_present], values[is_running & is_present]
    if not (len(idle) and len(running)):
        return 0.0
    deviations = running - (running_mean := running.sum() / len(running))
    return float((idle.sum() / len(idle) - running_mean) / (np.sqrt(deviations @ deviations / len(running)) + 1e-30))


def _compute_onset_shift(values: Floats, is_idle: Mask, is_running: Mask, step_count: int) -> float:
    """Like `_compute_shift`, but compare each stop's first `step_count` steps with as many running ones before it."""
    is_present = ~np.isnan(values)
    onsets = np.flatnonzero(is_idle & is_present & (compute_run_lengths(is_idle) <= step_count))
    running = values[is_running & is_present]
    # A stop at the start of the data is compared with the running steps after it.
    ends = np.cumsum(is_running & is_present)[onsets].clip(min(step_count, len(running)))
    firsts, sums = np.maximum(ends - step_count, 0), np.insert(np.cumsum(running), 0, 0)
    shifts = values[onsets] - (sums[ends] - sums[firsts]) / (ends - firsts)
    return float(shifts.sum() / max(len(shifts), 1) / (running.std() + 1e-30))


def _is_auxiliary(signals: Mapping[str, SignalSeries], is_idle: Mask, idle_by_load: Mapping[str, Mask]) -> bool:
    """Return whether two other loads work normally in part of `is_idle`, as a fan does beside a closed valve."""
    working_count = 0
    for load, is_load_idle in idle_by_load.items():
        magnitudes = np.abs(signals[load].values)
        is_active = ~is_load_idle & ~np.isnan(magnitudes)
        is_working = magnitudes[is_idle & is_active] > compute_quantile(magnitudes[is_active], 0.25)
        # A load that only coasts, as a rotor does in a calm, is active but mostly below its running range.
        working_count += int(is_working.sum()) > max(len(is_working) / 2, _MAX_WORKING_FRACTION * int(is_idle.sum()))
    return working_count >= 2


def _is_idle_with(series: SignalSeries, is_idle: Mask, is_primary_idle: Mask) -> bool:
    shared_count = np.sum(is_idle & is_primary_idle)
    return bool(shared_count >= max(0.95 * np.sum(is_primary_idle & ~np.isnan(series.values)), 0.5 * is_idle.sum()))


def mask_stops(signals: Mapping[str, SignalSeries], pattern: StopPattern) -> Mask:
    """Mark the hours that are off. One idle reading is enough, since the mean then mixes two states."""
    return _mask_idle(signals, pattern, np.max if pattern.cycles else np.min)


def mask_full_stops(signals: Mapping[str, SignalSeries], pattern: StopPattern) -> Mask:
    """Mark the hours in which all readings are idle."""
    return _mask_idle(signals, pattern, np.max)


def _mask_idle(
    signals: Mapping[str, SignalSeries], pattern: StopPattern, reduce_extremes: Callable[..., Floats]
) -> Mask:
    hour_count = len(next(iter(signals.values())).values)
    idle_count, valid_count = np.zeros((2, hour_count), int)
    for name, level in pattern.idle_levels.items():
        magnitude = reduce_extremes(np.abs([signals[name].low, signals[name].high]), axis=0)
        idle_count += magnitude < level
        valid_count += ~np.isnan(magnitude)
    if pattern.observed:
        return np.asarray((idle_count == valid_count) & (valid_count > 0))
    return np.asarray(idle_count >= max(2, len(pattern.idle_levels) / 4))


def find_load_limits(
    pattern: StopPattern, signals: Mapping[str, SignalSeries], setpoints: Collection[str]
) -> dict[str, str]:
    """Find the `setpoints` that cap a load: they rest at its highest value, as a turbine's power limit does."""
    limits = {}
    for load in (load for load in pattern.idle_levels if load not in setpoints):
        rated = np.nanmax(signals[load].high)
        for name in setpoints:
            # Any switch would match a load that is scaled to 1.
            if rated > 1 and abs(compute_median(signals[name].values) - rated) <= _LIMIT_TOLERANCE * rated:
                limits[name] = load
    return limits


def mask_limited(signals: Mapping[str, SignalSeries], pattern: StopPattern, rated: Mapping[str, float]) -> Mask:
    """Mark the hours in which a limit was below its `rated` value, and its load came close to it."""
    is_limited = np.zeros(len(next(iter(signals.values())).values), bool)
    for name, load in pattern.limits.items():
        limit = signals[name].low
        is_limited |= (limit < rated[name]) & (signals[load].high >= (1 - 3 * _LIMIT_TOLERANCE) * limit)
    return is_limited


def mask_starts(is_off: Mask, step_count: int) -> Mask:
    """Mark the first `step_count` hours after each stop."""
    return np.asarray(~is_off & (compute_run_lengths(~is_off) <= step_count) & (np.cumsum(is_off) > 0))

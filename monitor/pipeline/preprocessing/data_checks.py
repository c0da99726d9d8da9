"""Checks for missing, frozen and impossible values, relative to each signal's training statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from monitor.core.arrays import Floats, Mask, compute_run_lengths, find_runs, select_codes, shift_forward
from monitor.core.enums import Problem
from monitor.core.time import DAY, HOUR, count_steps
from monitor.detectors.quantiles import compute_quantile, compute_quantiles
from monitor.pipeline.preprocessing.signal_types import SignalSeries, SignalType
from monitor.pipeline.preprocessing.stops import MIN_RESPONDING_FRACTION
from monitor.settings.models import Range

MIN_TRAINING_HOURS = 48
MAX_FLAT_DURATION = 7 * DAY  # the upper bound of `SignalStats.frozen_after`
COOLING_TIME = 6 * HOUR  # after this, a stop shows in other signals than the loads
_RETIRED_AFTER = 14 * DAY  # of running time without a reading
# Distances from a signal's normal range, in widths of that range, that no real process reaches.
_IMPOSSIBLE_WIDTHS = 100
_JUMP_WIDTHS = 20
_SPIKE_WIDTHS = 3  # for a single reading, which no other reading of its hour confirms
_NEAR_ZERO_WIDTHS = 0.25  # from this close, a signal may reach zero without a dropout
_FLAT_LENGTH_FACTOR = 4  # times the usual longest flat run; those of a coarsely rounded signal have a heavy tail
_MIN_STANDBY_FRACTION = 0.2
_FULL_PERCENTAGE = 100.0
_MAX_CODES = 50


@dataclass(frozen=True)
class SignalStats:
    """Statistics of one signal while its device runs. Part of the stored profile; the aliases are its JSON keys."""

    hour_count: Annotated[int, Field(alias="hours")]  # hours with a value
    low: float  # the normal range, from the 1st to the 99th percentile
    high: float
    mean_change: Annotated[float, Field(alias="movement")]  # mean absolute difference of consecutive hours
    spread_hours: int  # hours whose readings are not all equal
    frozen_after: int | None  # unchanged steps that count as frozen; None for a signal that is often constant
    reaches_zero: bool
    retired: bool  # it has stopped reporting, so its absence is no problem
    codes: tuple[float, ...] = ()  # all its values, if it is a status code: an integer that is nearly always zero
    clip_levels: tuple[float, ...] = ()  # its lowest or highest reading, if it reaches exactly that one repeatedly
    extremes: tuple[float, float] | None = None  # its lowest and highest hourly value
    has_glitches: bool = False  # see `mask_glitches`
    valid_from: datetime | None = None  # earlier values are on another scale, as before a change of unit

    @property
    def varies(self) -> bool:
        return self.low < self.high

    @property
    def is_trainable(self) -> bool:
        return not self.retired and self.hour_count >= MIN_TRAINING_HOURS


def compute_signal_stats(
    series: SignalSeries, signal_type: SignalType, is_running: Mask, step: timedelta
) -> SignalStats:
    is_present = ~np.isnan(series.values)
    is_valid = is_present & is_running if (is_present & is_running).any() else is_present
    hour_count = int(is_valid.sum())
    tail = 0.002 if signal_type.kind == "setpoint" else 0.01
    low, high = compute_quantiles(series.values[is_valid], [tail, 1 - tail])
    spread_hours = int(np.sum(series.high[is_valid] > series.low[is_valid]))

    # With several readings an hour, a flat hour is stronger evidence, so fewer of them are needed.
    min_flat_steps = 3 if spread_hours > 0.3 * hour_count else 6
    is_flat = _mask_unchanged(series) & is_valid & (series.low != 0)
    # The two longest flat runs are left out, since they may have been faults.
    flat_lengths = np.sort(np.diff(find_runs(is_flat[is_present]), axis=1)[:, 0])[:-2]
    max_flat_steps = int(flat_lengths[-1]) if len(flat_lengths) else 0
    frozen_after = min(_FLAT_LENGTH_FACTOR * max_flat_steps + min_flat_steps, MAX_FLAT_DURATION // step)
    is_often_constant = signal_type.kind != "measurement" or flat_lengths.sum() > 0.25 * hour_count

    # Rare runs of zeros may have been dropouts, and then do not show that the signal can reach zero.
    are_zeros_common = _are_zeros_common((series.low == 0) & is_valid, is_valid)
    minima = series.low[is_valid & ((series.low != 0) | are_zeros_common)]
    trailing_silence = int(is_running[np.flatnonzero(is_present)[-1] + 1 :].sum()) * step
    return SignalStats(
        hour_count=hour_count,
        low=low,
        high=high,
        mean_change=float(np.abs(np.diff(series.values[is_valid].clip(low, high))).sum() / hour_count),
        spread_hours=spread_hours,
        frozen_after=None if is_often_constant else frozen_after,
        reaches_zero=bool(
            not len(minima) or compute_quantile(np.abs(minima), 0.002) <= _NEAR_ZERO_WIDTHS * (high - low)
        ),
        retired=trailing_silence >= _RETIRED_AFTER,
        extremes=(float(series.values[is_valid].min()), float(series.values[is_valid].max())),
        clip_levels=_list_clip_levels(series, is_valid),
        codes=_list_codes(series) if signal_type.kind == "setpoint" else (),
    )


def _are_zeros_common(is_zero: Mask, is_valid: Mask) -> bool:
    """Return whether runs of zeros are frequent, or take much of the time, as a standby pump's weeks of rest do."""
    runs, hour_count = find_runs(is_zero), is_valid.sum()
    finished_runs = runs[runs[:, 1] <= np.flatnonzero(is_valid)[-1]]  # an unfinished one may be a dead sensor
    return bool(len(runs) > 2 + hour_count / 500 or np.diff(finished_runs).sum() >= _MIN_STANDBY_FRACTION * hour_count)


def _list_clip_levels(series: SignalSeries, is_valid: Mask) -> tuple[float, ...]:
    """Find the ends of the range at which a signal saturates: it reaches them far more often than the next value."""
    levels = []
    for extremes, sign in ((series.low[is_valid], 1), (series.high[is_valid], -1)):
        if np.count_nonzero(sign * extremes == np.min(sign * extremes)) <= 2:  # the usual case needs no sort
            continue
        values, counts = np.unique(sign * extremes, return_counts=True)
        if len(values) > 2 and counts[0] > 2 * counts[1:3].max() and len(find_runs(sign * extremes == values[0])) > 1:
            levels.append(float(sign * values[0]))
    if series.low[is_valid].min() >= 0 and series.high[is_valid].max() < _FULL_PERCENTAGE:
        levels.append(_FULL_PERCENTAGE)  # a valve or a humidity may reach it for the first time
    return tuple(levels)


def _list_codes(series: SignalSeries) -> tuple[float, ...]:
    extremes = np.concatenate([series.low, series.high])
    extremes = extremes[~np.isnan(extremes)]
    values = np.unique(extremes)
    is_code = np.mean(extremes == 0) >= 0.9 and (values % 1 == 0).all() and len(values) <= _MAX_CODES
    return tuple(values.tolist()) if is_code else ()


def mask_spikes(series: SignalSeries, trimmed: Floats, low: Floats | float, high: Floats | float) -> Mask:
    """Mark the hours whose isolated extreme (see `Hourly.trimmed`) is far outside [low, high], unlike the rest."""
    margin = _SPIKE_WIDTHS * _get_range_width(low, high)
    has_outlier = (series.high > high + margin) | (series.low < low - margin)
    return np.asarray(has_outlier & (low - margin < trimmed) & (trimmed < high + margin))


def mask_glitches(problems: np.ndarray, low: Floats, high: Floats) -> Mask:
    """Mark the brief `problems`, such as a reboot's zeros: those in part of an hour, and a dropout's first hour."""
    is_dropout = problems == Problem.DROPOUT
    # A signal that rests at zero does not show that a dropout of the logger took only part of the hour.
    has_partial_dropout = (is_dropout & (low != high)).any(axis=1, keepdims=True) & mask_all_zero(low, high)[:, None]
    is_partial = (is_dropout | (problems == Problem.JUMP)) & ((low != high) | has_partial_dropout)
    return np.asarray((problems >= Problem.SPIKE) | is_partial | (compute_run_lengths(is_dropout) == 1))


def _get_range_width(low: Floats | float, high: Floats | float) -> Floats:
    """Return `high` - `low`, but at least a tenth of their magnitude, and infinity for a signal that is always 0."""
    width = np.maximum(high - low, 0.1 * np.maximum(np.abs(low), np.abs(high)))
    return np.where(width == 0, np.inf, width)


def detect_problems(
    series: SignalSeries,
    placeholders: Floats,
    trimmed: Floats,
    signal_types: Sequence[SignalType],
    signal_stats: Sequence[SignalStats],
    possible_ranges: Sequence[Range],
    is_running: Mask,
) -> NDArray[np.int8]:
    """Return the `Problem` of each hour and signal. The tables have a column for each signal."""
    low, high, frozen_after = np.array([(s.low, s.high, s.frozen_after or np.inf) for s in signal_stats]).T
    reaches_zero, is_retired = np.array([(stats.reaches_zero, stats.retired) for stats in signal_stats]).T
    is_measured, can_jump, is_filled = np.array(
        [(t.kind in ("measurement", "slow"), t.kind != "setpoint", t.hold_steps != 0) for t in signal_types]
    ).T
    min_possible, max_possible = np.array([possible.bounds for possible in possible_ranges]).T
    width = _get_range_width(low, high)
    excess = np.fmax(series.high - high, low - series.low) / width
    jump = np.fmax(series.high - series.low, np.abs(series.values - shift_forward(series.values))) / width
    is_missing = np.isnan(series.values)
    is_zero = (series.low == 0) | (series.high == 0)
    was_near_zero = _find_latest_magnitudes(series.values, is_zero | is_missing) <= _NEAR_ZERO_WIDTHS * (high - low)
    is_flat = _mask_unchanged(series) & is_running[:, None] & ~is_zero
    for column, stats in enumerate(signal_stats):
        for level in stats.clip_levels:
            is_flat[:, column] &= series.low[:, column] != level
    is_out_of_range = (series.low < min_possible) | (series.high > max_possible)
    # A stopped device may be far from its running range, but not this far.
    is_register_value = (excess > _IMPOSSIBLE_WIDTHS) & (np.fmax(trimmed - high, low - trimmed) < _JUMP_WIDTHS * width)
    conditions = {
        Problem.PLACEHOLDER: (placeholders >= 0.5) & (is_missing | ~is_filled),
        Problem.SILENT: is_missing & np.isnan(placeholders) & ~is_retired,
        Problem.SPIKE: (mask_spikes(series, trimmed, low, high) & is_running[:, None] | is_register_value)
        & is_measured,
        Problem.IMPOSSIBLE: is_out_of_range | ((excess > _IMPOSSIBLE_WIDTHS) & is_measured),
        Problem.DROPOUT: is_zero & ~was_near_zero & is_running[:, None] & (is_measured & ~reaches_zero),
        Problem.JUMP: (jump > _JUMP_WIDTHS) & (excess > _JUMP_WIDTHS) & can_jump,
        Problem.FROZEN: is_flat & (_count_flat_hours(is_flat, is_missing) >= frozen_after),
    }
    return select_codes(conditions, Problem.NONE)


def _find_latest_magnitudes(values: Floats, is_skipped: Mask) -> Floats:
    """Return for each hour the latest absolute value that is not skipped, or NaN if there is none in 168 steps."""
    rows, max_age = np.arange(len(values))[:, None], 168
    latest_rows = np.maximum.accumulate(np.where(is_skipped, -max_age - 1, rows))
    return np.where(rows - latest_rows <= max_age, np.abs(np.take_along_axis(values, latest_rows.clip(0), 0)), np.nan)


def mask_all_zero(low: Floats, high: Floats) -> Mask:
    """Mark the hours in which every signal (at least 3) read zero, which a logger writes when it loses its inputs."""
    includes_zero = (low <= 0) & (high >= 0)
    return np.asarray((includes_zero | np.isnan(low)).all(axis=1) & ((low == 0).sum(axis=1) >= 3))


def mask_repeated_rows(series: SignalSeries, signal_stats: Sequence[SignalStats], is_running: Mask) -> Mask:
    """Mark the hours in which a logger repeats its last row. With 4 or more flat signals, 2 hours are enough."""
    normally_changes = np.array([bool(stats.frozen_after) for stats in signal_stats])
    is_flat = _mask_unchanged(series) & normally_changes
    is_repeated = (is_flat | np.isnan(series.values) | ~normally_changes).all(axis=1) & (is_flat.sum(axis=1) >= 4)
    return np.asarray(compute_run_lengths(is_repeated & is_running) >= 2)


def mask_partial_dropout(
    signals: Mapping[str, SignalSeries], signal_stats: Mapping[str, SignalStats], step: timedelta
) -> Mask:
    """Mark the hours in which some signals have been zero for COOLING_TIME while more stayed in range: no stop."""
    is_zero, is_in_range, has_moved = [], [], []
    for name, stats in signal_stats.items():
        values, margin = signals[name].values, (stats.high - stats.low) / 4
        is_zero.append((values == 0) & (not stats.reaches_zero))
        is_in_range.append((stats.low - margin < values) & (values < stats.high + margin))
        has_moved.append(~np.isnan(values) & ~is_zero[-1] & ~is_in_range[-1] & stats.varies)
    zero_count = np.sum(is_zero, axis=0)
    is_dropout = (zero_count > 0) & (np.sum(is_in_range, axis=0) > zero_count) & ~np.any(has_moved, axis=0)
    return np.asarray(compute_run_lengths(is_dropout) >= count_steps(COOLING_TIME, step))


def mask_high_activity(signals: Mapping[str, SignalSeries], signal_stats: Mapping[str, SignalStats]) -> Mask:
    """Mark the hours in which two signals are above their normal range, which is no stop whatever else reads zero."""
    is_high = [
        signals[name].values > stats.high + (stats.high - stats.low) / 4
        for name, stats in signal_stats.items()
        if stats.varies
    ]
    return np.asarray(sum(is_high, np.zeros(len(next(iter(signals.values())).values), int)) >= 2)


def mask_first_start(signals: Mapping[str, SignalSeries], signal_stats: Mapping[str, SignalStats]) -> Mask:
    """Mark the hours in which many signals are active that were zero throughout training, which was thus a stop."""
    # Only fractional values count, since alarm bits and error counts also leave zero.
    is_active = (signals[name].high % 1 > 0 for name, stats in signal_stats.items() if stats.low == stats.high == 0)
    active_count = sum(is_active, np.zeros(len(next(iter(signals.values())).high), int))
    return active_count >= max(2, MIN_RESPONDING_FRACTION * len(signal_stats))


def _mask_unchanged(series: SignalSeries) -> Mask:
    """Mark the hours whose readings all equal all readings of the previous hour, or the one before a missing hour."""
    constant_value = np.where(series.low == series.high, series.low, np.nan)
    previous = shift_forward(constant_value)
    previous = np.where(np.isnan(shift_forward(series.low)), shift_forward(previous), previous)
    return np.asarray(constant_value == previous)


def _count_flat_hours(is_flat: Mask, is_missing: Mask) -> NDArray[np.int64]:
    """Count the consecutive flat hours up to each hour. A missing hour neither counts nor interrupts."""
    flat_count = np.cumsum(is_flat, axis=0, dtype=np.int64)
    return flat_count - np.maximum.accumulate(np.where(is_flat | is_missing, 0, flat_count), axis=0)

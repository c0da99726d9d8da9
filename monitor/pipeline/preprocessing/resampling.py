"""Resampling of raw readings to hourly statistics. This is the only step of the pipeline that sees raw readings."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitor.core.arrays import Floats, to_frame
from monitor.core.names import HOURLY_STATISTICS, get_hourly_name

_MEAN_DENOMINATOR = 6e7  # the mean of up to six values with up to six decimals is a multiple of 1 / 6e7
_MAX_GROUP_SIZE = 20_000  # below it, the number of NumPy calls determines the time
_MIN_ISOLATION = 3  # the gap between an isolated extreme and the hour's other readings, relative to their range


@dataclass(frozen=True)
class Hourly:
    """Frames of hours × signals, NaN where an hour has no reading."""

    mean: pd.DataFrame  # time-weighted
    low: pd.DataFrame
    high: pd.DataFrame
    last: pd.DataFrame
    placeholders: pd.DataFrame  # the fraction of the hour's readings that were placeholders
    trimmed: pd.DataFrame  # the mean without an isolated extreme, which may be a bad reading; NaN if there is none
    starts: pd.DataFrame  # how often the signal rose from near zero to near its peak; NaN if it never did

    def to_series(self) -> dict[str, pd.DataFrame]:
        """Return the frames by their stored series names."""
        return {get_hourly_name(statistic): getattr(self, statistic) for statistic in HOURLY_STATISTICS}


class SignalReadings(NamedTuple):
    name: str
    times: NDArray[np.int64]  # sorted, in microseconds since 1970
    values: Floats  # NaN is a placeholder


def resample_readings(
    readings: Iterable[pd.Series[float]], hours: pd.DatetimeIndex, step: timedelta, angles: Collection[str] = ()
) -> Hourly:
    """Resample one sorted series for each signal, in which NaN is a placeholder. `angles` get a circular mean.

    The series should start one step before `hours[0]`, since a reading counts into the following hour.
    """
    signals = (
        SignalReadings(str(series.name), _to_microseconds(series.index), np.asarray(series, np.float64))
        for series in readings
    )
    return resample_signals(signals, hours, step, angles)


def resample_signals(
    signals: Iterable[SignalReadings], hours: pd.DatetimeIndex, step: timedelta, angles: Collection[str]
) -> Hourly:
    """Like `resample_readings`, for readings that are arrays already."""
    step_length = step // timedelta(microseconds=1)
    origin = int(_to_microseconds(hours)[0])
    names, tables = [], []
    for group in _group_signals(signals, len(hours), angles):
        names += [signal.name for signal in group]
        tables.append(_resample_group(group, origin, len(hours), step_length, group[0].name in angles))
    return Hourly(*(to_frame(table, hours, names) for table in np.concatenate(tables, axis=-1)))


def _group_signals(
    signals: Iterable[SignalReadings], hour_count: int, angles: Collection[str]
) -> Iterator[list[SignalReadings]]:
    """Yield consecutive signals of up to about _MAX_GROUP_SIZE readings and hours, with the angles apart."""
    for _, similar_signals in groupby(signals, lambda signal: signal.name in angles):
        group, size = [], 0
        for signal in similar_signals:
            group.append(signal)
            if (size := size + len(signal.times) + hour_count) > _MAX_GROUP_SIZE:
                yield group
                group, size = [], 0
        if group:
            yield group


def _resample_group(
    group: Sequence[SignalReadings], origin: int, hour_count: int, step_length: int, is_angle: bool
) -> Floats:
    """Return statistics × hours × signals. The signals are laid end to end in time, and resampled as one.

    Each gets one extra bin at each end: for the readings before its first hour, and the time after its last.
    """
    bin_count, all_times, all_values = hour_count + 2, [], []
    for index, signal in enumerate(group):
        times = signal.times - origin
        in_range = (times >= -step_length) & (times < hour_count * step_length)
        all_times.append(times[in_range] + (index * bin_count + 1) * step_length)
        all_values.append(signal.values[in_range])
    times, values = np.concatenate(all_times), np.concatenate(all_values)
    if not len(times):
        return np.full((len(HOURLY_STATISTICS), hour_count, len(group)), np.nan)
    table = _compute_statistics(times, values, len(group) * bin_count, step_length, is_angle)
    return table.reshape(len(table), len(group), bin_count)[:, :, 1:-1].swapaxes(1, 2)


def _to_microseconds(index: pd.Index) -> np.ndarray:
    return index.to_numpy("M8[us]").view(np.int64)


def _compute_statistics(times: np.ndarray, values: Floats, bin_count: int, step_length: int, is_angle: bool) -> Floats:
    """Return a row for each of HOURLY_STATISTICS. A reading is valid until the next one, for at most one step."""
    bins = times // step_length
    valid_until = np.minimum(np.append(times[1:], times[-1] + step_length), times + step_length)
    time_in_next_bin = np.maximum(valid_until - (bins + 1) * step_length, 0)
    time_in_bin = valid_until - times - time_in_next_bin
    is_valid = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        placeholders = np.bincount(bins, ~is_valid, bin_count) / np.bincount(bins, minlength=bin_count)
    bins, values = bins[is_valid], values[is_valid]
    time_in_bin, time_in_next_bin = time_in_bin[is_valid], time_in_next_bin[is_valid]

    low, high, last = np.full((3, bin_count), np.nan)
    bin_starts = np.flatnonzero(np.diff(bins, prepend=-1))
    if len(bin_starts):
        low[bins[bin_starts]] = np.minimum.reduceat(values, bin_starts)
        high[bins[bin_starts]] = np.maximum.reduceat(values, bin_starts)
        last[bins[bin_starts]] = values[np.append(bin_starts[1:], len(values)) - 1]
    crossing = np.flatnonzero(time_in_next_bin)
    all_bins, weights = np.append(bins, bins[crossing] + 1), np.append(time_in_bin, time_in_next_bin[crossing])
    # Summing offsets from the bin's last reading keeps the mean of a constant signal exact.
    offsets = np.append(values, values[crossing]) - last[all_bins]
    if is_angle:
        offsets -= 360 * np.round(offsets / 360)
    mean = last + _average_bins(offsets, all_bins, weights, bin_count)
    if is_angle:
        origin = np.where(low < 0, -180, 0)
        mean = np.where(high - low > 180, (mean - origin) % 360 + origin, mean)
    trimmed = _compute_trimmed_means(values, bins, time_in_bin, low, high)
    mean, starts = _remove_rounding_error(mean, low, high), _count_starts(values, bins, low, high)
    return np.stack([mean, low, high, last, placeholders, trimmed, starts])


def _count_starts(values: Floats, bins: np.ndarray, low: Floats, high: Floats) -> Floats:
    """Count the upward crossings of half the highest value, in each bin whose lowest value is near zero."""
    has_pause = np.abs(low) < 0.1 * high
    indices = np.flatnonzero(has_pause[bins][1:] & (np.diff(bins) <= 1)) + 1
    levels = high[bins[indices]] / 2
    is_start = (values[indices - 1] <= levels) & (values[indices] > levels)
    counts = np.bincount(bins[indices[is_start]], minlength=len(low))
    return np.where(counts > 0, counts, np.nan)


def _average_bins(values: Floats, bins: np.ndarray, weights: np.ndarray, bin_count: int) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.bincount(bins, values * weights, bin_count) / np.bincount(bins, weights, bin_count)


def _compute_trimmed_means(values: Floats, bins: np.ndarray, weights: np.ndarray, low: Floats, high: Floats) -> Floats:
    """Average each bin without its lowest or highest value, if a minority of its readings have it, far from the rest.

    Only the profile can tell whether that value is a bad reading or a real peak.
    """
    trimmed = np.full(len(low), np.nan)
    is_wide = high - low > 0.1 * np.maximum(-low, high)
    values, weights, bins = (array[is_wide[bins]] for array in (values, weights, bins))
    bin_starts = np.flatnonzero(np.diff(bins, prepend=-1))
    used_bins, counts = bins[bin_starts], np.diff(bin_starts, append=len(bins))
    for extremes in (low, high) if len(bins) else ():
        is_kept = values != extremes[bins]
        kept = np.where(is_kept, values, np.nan)
        kept_low, kept_high = np.fmin.reduceat(kept, bin_starts), np.fmax.reduceat(kept, bin_starts)
        gaps = np.maximum(kept_low - extremes[used_bins], extremes[used_bins] - kept_high)
        is_minority = 2 * np.add.reduceat(is_kept, bin_starts, dtype=int) > counts
        isolated_bins = used_bins[is_minority & (gaps > _MIN_ISOLATION * (kept_high - kept_low))]
        trimmed[isolated_bins] = _average_bins(values, bins, weights * is_kept, len(low))[isolated_bins]
    return trimmed


def _remove_rounding_error(mean: Floats, low: Floats, high: Floats) -> Floats:
    """Turn 7.1000000000000005 into 7.1, which compresses to a third of the size."""
    with np.errstate(invalid="ignore", over="ignore"):
        rounded = np.rint(mean * _MEAN_DENOMINATOR) / _MEAN_DENOMINATOR
        return np.where((low < high) & (np.abs(rounded - mean) < 1e-14 * np.maximum(-low, high)), rounded, mean)

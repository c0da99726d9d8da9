"""Sliding windows, and four methods that estimate a window size from a series."""

from bisect import bisect_left

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from monitor.detectors.base import Floats, Indices, Series, check_integer
from monitor.detectors.scaling import MinMaxScaling

_WINDOW_SIZE_METHODS = ("fft", "acf", "mwf", "suss")


def sliding_window(X: ArrayLike, window_size: int, stride: int) -> Floats:
    """Return one flattened window per row, every `stride` steps. The last window always ends at the last step."""
    values = Series.from_array(X).values
    starts = _compute_window_starts(len(values), window_size, stride)
    return sliding_window_view(values, window_size, axis=0)[starts].transpose(0, 2, 1).reshape(len(starts), -1)


def reverse_sliding_window(
    per_window_anomaly_scores: ArrayLike, window_size: int, stride: int, length_time_series: int
) -> Floats:
    """Return each step's mean score over the windows that contain it, or NaN if none does. This is not causal."""
    scores = np.asarray(per_window_anomaly_scores, dtype=np.float64)
    starts = _compute_window_starts(length_time_series, window_size, stride)
    if scores.shape != starts.shape:
        raise ValueError(
            f"per_window_anomaly_scores must have one score for each of the {len(starts)} windows: got {scores.shape}"
        )
    sums, counts = np.zeros(length_time_series), np.zeros(length_time_series)
    for offset in range(window_size):
        sums[starts + offset] += scores
        counts[starts + offset] += 1
    return sums / np.where(counts > 0, counts, np.nan)


def _compute_window_starts(step_count: int, window_size: int, stride: int) -> Indices:
    check_integer("window_size", window_size)
    check_integer("stride", stride)
    if window_size > step_count:
        raise ValueError(f"window_size {window_size} does not fit in a series of {step_count} steps")
    return np.append(np.arange(0, step_count - window_size, stride), step_count - window_size)


def check_is_valid_window_size(window_size: int | str) -> None:
    """Raise a ValueError unless `window_size` is a positive integer or the name of a method."""
    if not isinstance(window_size, str):
        check_integer("window_size", window_size)
    elif window_size not in _WINDOW_SIZE_METHODS:
        raise ValueError(f"window_size must be an integer or one of {_WINDOW_SIZE_METHODS}: got {window_size!r}")


def compute_window_size(
    X: ArrayLike,
    window_size: int | str,
    lower_bound: int = 10,
    relative_lower_bound: float = 0.0,
    upper_bound: int = 1000,
    relative_upper_bound: float = 1.0,
    threshold: float = 0.89,
    default_window_size: int | None = None,
) -> int:
    """Return `window_size` if it is an integer, else the median over the signals of the named method's estimates.

    The relative bounds are fractions of the length of `X`. Only "suss" uses `threshold`, and it ignores the upper
    bounds. If no signal has an estimate, the result is `default_window_size`, or a ValueError if that is None.
    """
    check_is_valid_window_size(window_size)
    if not isinstance(window_size, str):
        return int(window_size)
    values = Series.from_array(X).values
    min_size = max(lower_bound, int(relative_lower_bound * len(values)), 2)
    max_size = min(upper_bound, int(relative_upper_bound * len(values)), len(values) - 1)

    scaling = MinMaxScaling.fit(values)
    interpolated = pd.DataFrame(scaling.transform(values)).interpolate(limit_direction="both").to_numpy()
    varying_signals = interpolated.T[scaling.data_range > 0]
    if window_size == "suss":
        estimates = [_estimate_by_suss(signal, min_size, threshold) for signal in varying_signals]
    else:
        estimate_size = {"fft": _estimate_by_fft, "acf": _estimate_by_acf, "mwf": _estimate_by_mwf}[window_size]
        estimates = [estimate_size(signal, min_size, max_size) for signal in varying_signals]
    if sizes := sorted(size for size in estimates if size):
        return sizes[len(sizes) // 2]
    if default_window_size is None:
        raise ValueError(
            f"{window_size!r} finds no window size in this series: pass an integer window_size or a default_window_size"
        )
    return default_window_size


def _estimate_by_fft(signal: Floats, min_size: int, max_size: int) -> int | None:
    """Return the period with the largest Fourier amplitude."""
    amplitudes = np.abs(np.fft.rfft(signal))[1:]
    periods = np.round(len(signal) / np.arange(1, len(amplitudes) + 1))
    in_bounds = (periods >= min_size) & (periods <= max_size)
    return int(periods[in_bounds][amplitudes[in_bounds].argmax()]) if in_bounds.any() else None


def _estimate_by_acf(signal: Floats, min_size: int, max_size: int) -> int | None:
    """Return the lag of the highest local maximum of the autocorrelation."""
    spectrum = np.fft.rfft(signal - signal.mean(), 2 * len(signal))
    correlations = np.fft.irfft(np.abs(spectrum) ** 2)[: len(signal) // 2 + 1]
    lags = _find_local_maxima(correlations)
    lags = lags[(lags >= min_size) & (lags <= max_size)]
    return int(lags[correlations[lags].argmax()]) if len(lags) else None


def _estimate_by_mwf(signal: Floats, min_size: int, max_size: int) -> int | None:
    """Multi-Window-Finder: a moving mean varies least when its window size is an integer multiple of the period."""
    sizes = np.arange(min_size, min(max_size, len(signal) // 2) + 1)
    prefix_sums = np.append(0, signal.cumsum())
    moving_means = ((prefix_sums[size:] - prefix_sums[:-size])[: len(signal) - sizes[-1] + 1] / size for size in sizes)
    variations = np.array([np.abs(means - means.mean()).sum() for means in moving_means])
    multiples = sizes[_find_local_maxima(-variations)][:3]
    if len(multiples) < 3:  # if there are only two minima, they are rarely one and two periods
        multiples = multiples[:1]
    return round(float(np.mean(multiples / np.arange(1, len(multiples) + 1)))) if len(multiples) else None


def _estimate_by_suss(signal: Floats, min_size: int, threshold: float) -> int | None:
    """SuSS: twice the smallest size at which the windows' mean, std and range are close to those of the series."""

    def compute_distance(size: int) -> float:
        windows = pd.Series(signal).rolling(size)
        window_stats = np.column_stack([windows.mean(), windows.std(ddof=0), windows.max() - windows.min()])[size - 1 :]
        return float(np.linalg.norm(window_stats - [signal.mean(), signal.std(), 1], axis=1).mean() / np.sqrt(size))

    max_distance, min_distance = compute_distance(1), compute_distance(len(signal) - 1)

    def is_large_enough(size: int) -> bool:
        return max_distance - compute_distance(size) >= threshold * (max_distance - min_distance)

    sizes = range(min_size, len(signal))
    index = bisect_left(sizes, True, key=is_large_enough)
    return min(2 * sizes[index], len(signal)) if index < len(sizes) else None


def _find_local_maxima(curve: Floats) -> Indices:
    return np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:])) + 1

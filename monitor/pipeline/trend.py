"""Finds the signal that drifts most clearly from a fixed baseline, and estimates when it reaches its limit.

The detectors are refitted, and so follow a slow drift. The baseline is a regression that is never refitted.
"""

from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, select_columns
from monitor.core.time import DAY
from monitor.detectors.quantiles import compute_column_quantiles
from monitor.settings.models import DeviceSettings

# Shortest first, since accelerating wear must be extrapolated at its latest rate. Half a year would show the seasons.
TREND_WINDOWS = 14 * DAY, 56 * DAY
MIN_BASELINE, MAX_BASELINE = 28 * DAY, 91 * DAY

_WINDOW_BLOCKS = 14  # their medians are nearly independent, unlike hourly residuals
_LATEST_BLOCKS = 3  # which say how far a signal is from the baseline now
_MAX_SUSPECTS = 3
_MIN_BLOCK_STEPS = 12
_MIN_BASELINE_BLOCKS, _MIN_WINDOW_BLOCKS = 5, 10
_RIDGE = 0.01  # per row, on standardized signals
_MIN_RANK_CORRELATION = 0.7  # Kendall's tau between the time and the blocks' residuals
_MIN_CHANGE = 4.0  # within the window, in standard deviations of the baseline's blocks
_MIN_SCALE = 0.02  # of those blocks, in standard deviations of the signal
_LEVEL_QUANTILE = 0.95  # of the recent values: a limit is first reached at high load
_LEVEL_WINDOW = 14 * DAY
_MAX_FORECAST_DAYS = 365


@dataclass(frozen=True)
class Trend:
    signal: str
    offset: float  # the latest distance from the baseline, in the signal's unit
    daily_slope: float
    score: float  # the change within the window, in standard deviations of the baseline
    residuals: list[float]  # the window's blocks, oldest first
    limit: float | None = None  # in the direction of the trend
    days_to_limit: tuple[float, float] | None = None  # from the 90% confidence interval of the slope
    window_days: int = 56


def find_trend(
    baseline: pd.DataFrame, window: pd.DataFrame, window_length: timedelta, settings: DeviceSettings
) -> Trend | None:
    """Both frames are scored steps × signals, and `window` is the latest `window_length`. None if no trend is clear.

    One signal's change moves the residuals of all that are predicted from it, so only the signal that explains the
    latest residuals best can have a trend. If it has changed in another way, such as a step, the next one is tried.
    """
    signals = baseline.columns[(baseline.std() > 0) & (baseline.count() > 0.5 * len(baseline))].tolist()
    if not signals:
        return None
    tables = [select_columns(frame, signals) for frame in (baseline, window)]
    center, scales = np.nanmean(tables[0], axis=0), np.nanstd(tables[0], axis=0, ddof=1)
    tables = [(table - center) / scales for table in tables]
    for _ in range(min(_MAX_SUSPECTS, len(signals))):
        # Column j of the precision matrix, divided by its diagonal element, gives signal j's residual on all others.
        filled = np.nan_to_num(tables[0])
        precision = np.linalg.inv(filled.T @ filled / len(filled) + _RIDGE * np.eye(len(signals)))
        (_, baseline_blocks), (days, window_blocks) = (
            _compute_block_medians(
                table @ (precision / np.diag(precision)), frame.index, window_length / _WINDOW_BLOCKS
            )
            for table, frame in zip(tables, (baseline, window), strict=True)
        )
        if len(baseline_blocks) < _MIN_BASELINE_BLOCKS or len(window_blocks) < _MIN_WINDOW_BLOCKS:
            return None
        distances = np.abs(np.median(window_blocks[-_LATEST_BLOCKS:], axis=0))
        column = int(np.argmax(distances * np.sqrt(np.diag(precision))))
        signal, noise = signals.pop(column), max(baseline_blocks[:, column].std(ddof=1), _MIN_SCALE)
        if settings.get_signal(signal).main and settings.get_signal(signal).kind != "input":
            residuals = pd.Series(window_blocks[:, column] * scales[column], days, name=signal)
            if trend := _fit_trend(residuals, noise * scales[column], window[signal], settings):
                return replace(trend, window_days=window_length.days)
        if distances[column] < _MIN_CHANGE * noise:
            return None
        tables, scales = [np.delete(table, column, axis=1) for table in tables], np.delete(scales, column)
    return None


def _compute_block_medians(residuals: Floats, steps: pd.Index, block_length: timedelta) -> tuple[Floats, Floats]:
    """Return each block's distance from the last complete row in days, and the medians of its complete rows."""
    is_complete = ~np.isnan(residuals).any(axis=1)
    times, residuals = steps.to_numpy("M8[us]")[is_complete], residuals[is_complete]
    numbers = -((times[-1:] - times) // np.timedelta64(block_length))
    blocks, row_counts = np.unique(numbers, return_counts=True)
    blocks = blocks[row_counts >= _MIN_BLOCK_STEPS]
    medians = [compute_column_quantiles(residuals[numbers == block], [0.5])[0] for block in blocks]
    return blocks * (block_length / DAY), np.array(medians)


def _fit_trend(
    residuals: pd.Series[float], noise: float, values: pd.Series[float], settings: DeviceSettings
) -> Trend | None:
    days, signal = residuals.index.to_numpy(float), str(residuals.name)
    if np.ptp(residuals) < _MIN_CHANGE * noise:
        return None
    first, second = np.triu_indices(len(days), 1)
    pair_slopes = (residuals.to_numpy(float)[second] - residuals.to_numpy(float)[first]) / (days[second] - days[first])
    slope = float(np.median(pair_slopes))  # the Theil-Sen estimator
    kendall_tau = np.sign(pair_slopes).sum() / np.sqrt(len(pair_slopes) * np.count_nonzero(pair_slopes))
    offset = float(np.median(residuals - slope * days))
    score, sign = abs(slope) * float(np.ptp(days)) / noise, np.sign(slope)
    is_monotonic = sign * kendall_tau >= _MIN_RANK_CORRELATION
    # A trend toward the baseline is a recovery, and one through it is part of an oscillation.
    is_departing = sign * offset >= _MIN_CHANGE * noise and sign * (offset + slope * days[0]) > -_MIN_CHANGE * noise
    if score < _MIN_CHANGE or not (is_monotonic and is_departing):
        return None
    limits = settings.get_signal(signal).limits
    limit = limits.high if slope > 0 else limits.low
    days_to_limit = None if limit is None else _estimate_days_to_limit(residuals, values.dropna(), limit)
    return Trend(signal, offset, slope, float(score), residuals.tolist(), limit, days_to_limit)


def _estimate_days_to_limit(
    residuals: pd.Series[float], values: pd.Series[float], limit: float
) -> tuple[float, float] | None:
    from scipy.stats import theilslopes  # the import takes longer than an hourly run of ten devices

    fit = theilslopes(residuals.to_numpy(np.float64), residuals.index.to_numpy(float), 0.9)
    if fit.low_slope * fit.high_slope <= 0:
        return None
    recent, sign = values[values.index > values.index[-1] - _LEVEL_WINDOW], np.sign(fit.slope)
    detrended = recent + float(fit.slope) * ((recent.index[-1] - recent.index) / DAY)
    margin = max(sign * limit - float((sign * detrended).quantile(_LEVEL_QUANTILE)), 0)
    earliest, latest = sorted(float(margin / abs(bound)) for bound in (fit.low_slope, fit.high_slope))
    return (earliest, min(latest, 10 * _MAX_FORECAST_DAYS)) if earliest <= _MAX_FORECAST_DAYS else None

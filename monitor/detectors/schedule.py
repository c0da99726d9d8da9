"""`ScheduleDetector`: values above a signal's median profile by hour of the week, or far below its lowest level."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.detectors.base import ChunkScorer, Explanation, Floats, Indices, OnlineDetector, Series, Supervision
from monitor.detectors.quantiles import compute_median, compute_quantile, compute_quantiles
from monitor.detectors.scaling import MinMaxScaling

_HOURS_PER_WEEK = 168
_HOUR = np.timedelta64(1, "h")
_FOLD_COUNT = 4
_LEVEL_QUANTILES = (0.05, 0.95)  # of the profile: the low and the high level, whose difference is the amplitude
_RESIDUAL_QUANTILE = 0.9  # excludes one holiday or a daylight saving offset, each about 6% of a week
_MIN_EXPLAINED_VARIANCE = 0.6
_MIN_AMPLITUDE_IN_RESIDUALS = 4.0
_MIN_MARGIN_IN_RESIDUALS = 2.5  # about 4 standard deviations of Gaussian noise
_MIN_MARGIN_IN_AMPLITUDES = 0.25  # applies at peak hours, where the distance to the high level is 0
_PEAK_RANGE_IN_AMPLITUDES = 0.25  # at a peak hour, the profile is at most this far below the high level
_DRIFT_QUANTILE = 0.75  # above the median, so that holidays in the window do not lower the drift
_BLOCK_ROWS = 4096  # bounds the memory of the sorted windows


class ScheduleDetector(OnlineDetector):
    """Detects a load that stays on at hours of the week when it is usually off, or that loses its base load.

    Only signals whose profile predicts held-out weeks are scored. A signal's contribution is its excess over the
    baseline, divided by the margin. The baseline is the profile's maximum within one hour, plus the drift: the rise of
    the peak hours over the previous week. The margin is half the distance from that maximum to the high level, with
    lower bounds. A holiday lowers a load only to the profile's low level, so a fall below that level counts too, with
    the least margin. The score is the largest contribution, and the threshold is 1.

    If the training data has no times, each step is one hour, and every series starts at the same hour of the week.
    """

    def __init__(self) -> None:
        super().__init__(Supervision.SEMI_SUPERVISED)

    @property
    def context(self) -> int:
        return self.steps_per_week_ if self.is_fitted() else _HOURS_PER_WEEK

    def _fit(self, series: Series) -> None:
        self.has_times_ = series.times is not None
        self.steps_per_week_ = _count_steps_per_week(series)
        self.scaling_ = MinMaxScaling.fit(series.values)
        hours = _compute_hours(series)
        weeks, week_hours = (hours - hours.min()) // _HOURS_PER_WEEK, hours % _HOURS_PER_WEEK
        schedules = {
            signal: schedule
            for signal, values in enumerate(self.scaling_.transform(series.values).T)
            if (schedule := _fit_schedule(values, weeks, week_hours)) is not None
        }
        self.scheduled_signals_ = np.array(list(schedules), dtype=np.int64)
        self.profiles_ = np.array([profile for profile, _ in schedules.values()], dtype=np.float32)
        self.residual_scales_ = np.array([residual_scale for _, residual_scale in schedules.values()])
        self.threshold_ = 1.0

    def _follower(self) -> ChunkScorer:
        return _ScheduleScorer(self)


class _ScheduleScorer:
    """The `ChunkScorer` of `ScheduleDetector`. Its state is the step count and one week of peak-hour residuals."""

    def __init__(self, detector: ScheduleDetector) -> None:
        self._detector = detector
        self._step_count = 0
        self._peak_residuals = np.full((len(detector.scheduled_signals_), detector.context), np.nan)

    def __call__(self, chunk: Series) -> Explanation:
        detector = self._detector
        steps = self._step_count + np.arange(len(chunk.values))
        self._step_count += len(steps)
        contributions, expected = np.zeros(chunk.values.shape), np.full(chunk.values.shape, np.nan)
        if detector.has_times_ and chunk.times is None:  # the hour of the week is unknown
            return Explanation(np.zeros(len(steps)), contributions, expected)

        week_hours = (_compute_hours(chunk) if detector.has_times_ else steps) % _HOURS_PER_WEEK
        scaled = detector.scaling_.transform(chunk.values)
        for row, signal in enumerate(detector.scheduled_signals_):
            profile, values = detector.profiles_[row].astype(np.float64), scaled[:, signal]
            low_level, high_level = compute_quantiles(profile, _LEVEL_QUANTILES)
            amplitude, profile_values = high_level - low_level, profile[week_hours]

            is_peak_hour = profile_values >= high_level - _PEAK_RANGE_IN_AMPLITUDES * amplitude
            drift = self._update_drift(row, np.where(is_peak_hour, values - profile_values, np.nan))
            # A stream's first week may have no peak hour yet. Later, NaN means a week of missing data, and scores 0.
            drift[np.isnan(drift) & (steps < detector.context)] = 0

            envelope = np.fmax.reduce([profile, np.roll(profile, 1), np.roll(profile, -1)])
            envelope[np.isnan(profile)] = np.nan  # an hour without training data scores 0
            min_margin = max(
                _MIN_MARGIN_IN_RESIDUALS * detector.residual_scales_[row], _MIN_MARGIN_IN_AMPLITUDES * amplitude
            )
            margins = np.maximum((high_level - envelope) / 2, min_margin)
            excess = (values - envelope[week_hours] - drift) / margins[week_hours]
            shortfall = (low_level - values) / min_margin
            contributions[:, signal] = np.fmax(np.fmax(excess, shortfall), 0)
            expected[:, signal] = profile_values + drift
        return Explanation(contributions.max(axis=1), contributions, detector.scaling_.inverse_transform(expected))

    def _update_drift(self, row: int, peak_residuals: Floats) -> Floats:
        """Store `peak_residuals`, and return each step's drift: 0 or more, or NaN if the previous week has no value."""
        window_size = self._detector.context
        history = np.concatenate([self._peak_residuals[row], peak_residuals])
        self._peak_residuals[row] = history[-window_size:]
        stride = max(window_size // _HOURS_PER_WEEK, 1)  # about one sample per hour, for any step length
        windows = sliding_window_view(history[:-1], window_size)[:, ::stride]
        blocks = np.split(windows, range(_BLOCK_ROWS, len(windows), _BLOCK_ROWS))
        drift = np.concatenate([_compute_row_quantiles(block, _DRIFT_QUANTILE) for block in blocks])
        return np.asarray(np.maximum(drift, 0))


def _fit_schedule(values: Floats, weeks: Indices, week_hours: Indices) -> tuple[Floats, float] | None:
    """Return one signal's profile and residual scale, or None if the profile does not predict held-out weeks."""
    is_present = ~np.isnan(values)
    values, week_hours = values[is_present], week_hours[is_present]
    week_numbers, weeks = np.unique(weeks[is_present], return_inverse=True)
    week_count = len(week_numbers)
    if week_count < 2:
        return None
    cells, cell_count = week_hours * week_count + weeks, _HOURS_PER_WEEK * week_count
    counts = np.bincount(cells, minlength=cell_count)
    means = np.bincount(cells, values, cell_count) / np.where(counts, counts, np.nan)
    hourly_means = means.reshape(_HOURS_PER_WEEK, week_count)
    # Of two middle values this takes the higher, so a holiday in one of two weeks does not lower the profile.
    profile = _compute_row_quantiles(hourly_means, 0.5)
    low_level, high_level = compute_quantiles(profile, _LEVEL_QUANTILES)

    folds = np.arange(week_count) % _FOLD_COUNT
    fold_profiles = np.array([_compute_row_quantiles(hourly_means[:, folds != fold], 0.5) for fold in np.unique(folds)])
    residuals = values - fold_profiles[folds[weeks], week_hours]
    has_residual = ~np.isnan(residuals)
    errors, weeks, cells = np.abs(residuals[has_residual]), weeks[has_residual], cells[has_residual]
    squares = _sum_squared_deviations(values[has_residual], weeks, week_count)
    hour_counts = np.count_nonzero(np.bincount(cells, minlength=cell_count).reshape(hourly_means.shape), axis=0)
    used_weeks = np.flatnonzero((hour_counts >= np.count_nonzero(~np.isnan(profile)) / 2) & (squares > 0))
    # The medians ignore a minority of weeks with faults.
    unexplained_fractions = np.bincount(weeks, errors**2, week_count)[used_weeks] / squares[used_weeks]
    if len(used_weeks) < 2 or 1 - compute_median(unexplained_fractions) < _MIN_EXPLAINED_VARIANCE:
        return None
    residual_scale = float(
        np.median([compute_quantile(errors[weeks == week], _RESIDUAL_QUANTILE) for week in used_weeks])
    )
    return (profile, residual_scale) if high_level - low_level > _MIN_AMPLITUDE_IN_RESIDUALS * residual_scale else None


def _sum_squared_deviations(values: Floats, weeks: Indices, week_count: int) -> Floats:
    """Return each week's sum of squared deviations from its mean. It is exactly 0 if the week is constant."""
    origins = np.zeros(week_count)
    origins[weeks] = values
    offsets, counts = values - origins[weeks], np.maximum(np.bincount(weeks, minlength=week_count), 1)
    return np.asarray(
        np.bincount(weeks, offsets**2, week_count) - np.bincount(weeks, offsets, week_count) ** 2 / counts, float
    )


def _compute_row_quantiles(rows: Floats, quantile: float) -> Floats:
    """Return each row's `nanquantile` with the method "higher". This is vectorized, and does not warn on NaN rows."""
    last_indices = np.maximum(np.count_nonzero(~np.isnan(rows), axis=1) - 1, 0)
    return np.asarray(np.sort(rows, axis=1)[np.arange(len(rows)), np.ceil(quantile * last_indices).astype(np.int64)])


def _compute_hours(series: Series) -> Indices:
    """Return each step's whole hours since the Unix epoch, or its index if `series.times` is None."""
    if series.times is None:
        return np.arange(len(series.values))
    return series.times.astype("datetime64[h]").astype(np.int64)


def _count_steps_per_week(series: Series) -> int:
    """Return the number of steps in a week, assuming hourly steps if `series.times` gives no step length."""
    if series.times is None or len(series.times) < 2:
        return _HOURS_PER_WEEK
    step_hours = float(np.median(np.diff(series.times) / _HOUR))
    return max(round(_HOURS_PER_WEEK / step_hours), 1) if step_hours > 0 else _HOURS_PER_WEEK

"""`ErrorScale`, which converts errors to the scores of the residual detectors, and their threshold.

A score is an error divided by a limit, so 1 is the nominal threshold. A limit is a multiple of the signal's baseline
error: a high quantile of its daily maximum errors in training.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.detectors.base import STEPS_PER_DAY, Floats, Series

# Pairs (duration, multiple): an alarm when most of the last `duration` errors exceed `multiple` × the baseline error.
ErrorLimits = Sequence[tuple[int, float]]

_RECENT_DAYS = 30
_BASELINE_QUANTILES = np.array([0.5, 0.9])
_RELEASE_FACTOR = 1.5  # a sustained error is at most this × the largest of the latest few errors
_MAX_RELEASE_STEPS = 6  # of those latest errors; with more, an alarm outlasts its fault by days on a single shift
# The cap on the score of an error that is large but not yet sustained. It is no alarm, but it is high enough that an
# event which follows is extended back to the first large error.
_MAX_TRANSIENT_SCORE = 0.65


@dataclass(frozen=True)
class ErrorScale:
    """Each signal's error limit for each duration."""

    durations: list[int]  # in steps
    error_limits: Floats  # durations × signals; infinite for a signal that is not scored
    max_release_steps: int | None = None  # detectors saved by release 0.1.0 have none

    @classmethod
    def fit(
        cls, errors: Floats, limits: ErrorLimits, min_errors: Floats, steps_per_day: int, use_recent_days: bool = True
    ) -> ErrorScale:
        """Fit on absolute healthy errors (steps × signals), preferably of steps that the model was not fitted on.

        `min_errors` is each signal's lower bound on the baseline error. With `use_recent_days`, the baseline is also
        capped by those of the earliest and of the latest days.
        """
        return cls._fit_valid_errors(
            _ValidErrors(errors, _MAX_RELEASE_STEPS), limits, min_errors, steps_per_day, use_recent_days
        )

    @classmethod
    def fit_and_score(
        cls, errors: Floats, limits: ErrorLimits, min_errors: Floats, steps_per_day: int, use_recent_days: bool
    ) -> tuple[ErrorScale, Floats]:
        """Return the result of `fit`, and its `score_errors` of the same errors."""
        valid_errors = _ValidErrors(errors, _MAX_RELEASE_STEPS)
        scale = cls._fit_valid_errors(valid_errors, limits, min_errors, steps_per_day, use_recent_days)
        return scale, scale._score_valid_errors(valid_errors)

    def score_errors(self, errors: Floats) -> Floats:
        """Return steps × signals scores, above 1 where a limit is exceeded. A NaN error is skipped, and scores 0."""
        return self._score_valid_errors(_ValidErrors(errors, self.max_release_steps))

    @classmethod
    def _fit_valid_errors(
        cls, errors: _ValidErrors, limits: ErrorLimits, min_errors: Floats, steps_per_day: int, use_recent_days: bool
    ) -> ErrorScale:
        estimate_baseline = _estimate_capped_baseline if use_recent_days else _estimate_baseline
        error_limits = np.full((len(limits), len(errors.counts)), np.inf)
        for row, (duration, multiple) in enumerate(limits):
            for signal, signal_errors in enumerate(
                np.split(errors.compute_sustained(duration), errors.counts.cumsum()[:-1])
            ):
                if len(signal_errors):
                    daily_maxima = _compute_daily_maxima(signal_errors, steps_per_day)
                    error_limits[row, signal] = multiple * estimate_baseline(daily_maxima, min_errors[signal])
        return cls([duration for duration, _ in limits], error_limits, errors.max_release_steps)

    def _score_valid_errors(self, errors: _ValidErrors) -> Floats:
        min_limits = self.error_limits.min(axis=0).repeat(errors.counts)
        valid_scores = np.minimum(errors.compute_sustained(1) / min_limits, _MAX_TRANSIENT_SCORE)
        for duration, limits in zip(self.durations, self.error_limits, strict=True):
            np.maximum(
                valid_scores, errors.compute_sustained(duration) / limits.repeat(errors.counts), out=valid_scores
            )
        scores = np.zeros(errors.is_valid.shape)
        scores[errors.is_valid] = valid_scores
        return scores.T


class _ValidErrors:
    """The errors that are not NaN in one array, signal after signal, so that one call filters all signals."""

    def __init__(self, errors: Floats, max_release_steps: int | None) -> None:
        self.max_release_steps = max_release_steps
        errors_by_signal = np.ascontiguousarray(errors.T)
        self.is_valid = ~np.isnan(errors_by_signal)  # signals × steps
        self.counts = np.count_nonzero(self.is_valid, axis=1)
        self._errors_by_duration = {1: errors_by_signal[self.is_valid]}

    def compute_sustained(self, duration: int) -> Floats:
        """Return the trailing median of `duration` errors, capped so that it drops as soon as the latest errors do."""
        if duration not in self._errors_by_duration:
            # `duration` zeros before each signal separate it from the previous one.
            run_lengths = np.column_stack([np.full(len(self.counts), duration), self.counts]).ravel()
            is_error = np.tile([False, True], len(self.counts)).repeat(run_lengths)
            padded = np.zeros(len(is_error))
            padded[is_error] = self._errors_by_duration[1]
            release_steps = min(max(duration // 7, 2), self.max_release_steps or duration)
            self._errors_by_duration[duration] = _filter_errors(padded, duration, release_steps)[is_error]
        return self._errors_by_duration[duration]


def compute_rate_limited_threshold(signal_scores: Floats, steps_per_day: int) -> float:
    """Return 1, or more if the healthy `signal_scores` would exceed 1 on over 5% of the days.

    That happens on devices with many noisy signals. The rate must be exceeded both overall and in the last 60 days.
    """
    daily_maxima = _compute_daily_maxima(signal_scores.max(axis=1), steps_per_day)
    periods = daily_maxima, daily_maxima[-2 * _RECENT_DAYS :]
    return max(min(float(np.quantile(maxima, 0.95, method="lower")) for maxima in periods), 1.0)


def get_steps_per_day(series: Series) -> int:
    """Return the number of steps in a day, but at least 24, which is also the result for a series without times."""
    if series.times is None or len(series.times) < 2 or series.times[1] <= series.times[0]:
        return STEPS_PER_DAY
    return max(int(np.timedelta64(1, "D") // (series.times[1] - series.times[0])), STEPS_PER_DAY)


def check_error_limits(limits: ErrorLimits) -> None:
    if not limits or any(duration < 1 or duration % 2 != 1 or not multiple > 0 for duration, multiple in limits):
        raise ValueError(f"limits must be pairs of an odd number of steps and a positive multiple: got {limits!r}")


def compute_resolutions(values: Floats) -> Floats:
    """Return each signal's smallest difference between two distinct values, or 0 for a constant."""
    differences = np.diff(np.sort(values, axis=0), axis=0)
    min_differences = np.where(differences > 1e-9, differences, np.inf).min(axis=0, initial=np.inf)
    return np.where(np.isfinite(min_differences), min_differences, 0)


def _filter_errors(errors: Floats, duration: int, release_steps: int) -> Floats:
    from scipy.ndimage import median_filter  # at module level, it would add 0.2 s to every command

    recent_maxima = errors.copy()
    for lag in range(1, release_steps):
        np.maximum(recent_maxima[lag:], errors[:-lag], out=recent_maxima[lag:])
    medians = median_filter(errors, duration, origin=duration // 2, mode="constant")
    return np.asarray(np.minimum(medians, _RELEASE_FACTOR * recent_maxima))


def _compute_daily_maxima(values: Floats, steps_per_day: int) -> Floats:
    """Return the maximum of each complete day, counted back from the last value. A shorter series is one day."""
    day_count = max(len(values) // steps_per_day, 1)
    return np.asarray(values[-day_count * steps_per_day :].reshape(day_count, -1).max(axis=1))


def _estimate_capped_baseline(daily_maxima: Floats, min_error: float) -> float:
    """Return the baseline error, capped at 1.3 × that of the first half of the days and 2 × that of the last 30.

    So one noisy period, whether old or recent, cannot make the detector insensitive.
    """
    early_maxima = daily_maxima[: max(len(daily_maxima) // 2, _RECENT_DAYS)]
    return min(
        _estimate_baseline(daily_maxima, min_error),
        1.3 * _estimate_baseline(early_maxima, min_error),
        2 * _estimate_baseline(daily_maxima[-_RECENT_DAYS:], min_error),
    )


def _estimate_baseline(daily_maxima: Floats, min_error: float) -> float:
    """Return the 0.9 quantile of `daily_maxima`, which is robust to faults on 10% of the days, times two margins.

    One margin grows with the ratio of that quantile to the median, for heavy tails. The other is for short histories.
    """
    day_count = len(daily_maxima)
    # On so few values, np.quantile is ten times slower than this.
    quantiles = np.interp(_BASELINE_QUANTILES * (day_count - 1), np.arange(day_count), np.sort(daily_maxima))
    median, upper_quantile = np.maximum(quantiles, min_error)
    if not math.isfinite(upper_quantile):
        return np.inf
    tail_margin = max(upper_quantile / median, 1.3) ** 0.75
    sample_margin = 1 + 3 / day_count
    return float(upper_quantile * tail_margin * sample_margin)

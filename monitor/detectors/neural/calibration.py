"""The conversion of a network's errors to scores and a threshold, fitted on healthy errors.

In order: `Whitening` (with `balance`), `TruncationScale`, `smooth_contributions` (with `memory`), the signal weights,
and the sum over the signals. An output is one of the network's results, such as the forecast or the reconstruction.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from monitor.detectors.base import STEPS_PER_DAY, Floats, Indices, Mask
from monitor.detectors.scaling import compute_median_changes, is_binary

_OUTLIER_RATIO = 10  # between a distance from the median and the next smaller one
_MAX_OUTLIER_FRACTION = 0.002
_MIN_DISTINCT_VALUES = 8  # so many of the smallest distinct distances are never outliers
_BINARY_SIGNAL_WEIGHT = 1e-3  # commands are unpredictable, and at weight 1 their errors would mask small anomalies
_WHITENING_CLIP_STDS = 8  # a larger error is clipped to this when it predicts the other signals' errors
_WHITENING_TRIMMED_FRACTION = 0.02
_SHORT_HISTORY_LENGTHS = (1, 3)  # the upper bounds of the two highest truncation levels
_BASELINE_QUANTILE = 0.95
_MIN_BASELINE_SAMPLES = 5
_AUTO_MEMORY_ERROR_COUNT = 96
_MIN_AUTO_MEMORY = 12
_DRIFT_PERIOD_COUNT = 4
_DRIFT_PENALTY = 50  # a signal's weight is halved if the periods' means explain 1/50 of its errors' variance


def remove_extreme_outliers(values: Floats) -> Floats:
    """Replace rare, isolated extremes with NaN. One placeholder such as -9999 would dominate the min-max scaling."""
    cleaned = values.copy()
    for signal in cleaned.T:
        distances = np.abs(signal - pd.Series(signal).median())
        largest_distances = np.unique(distances[distances > 0])[_MIN_DISTINCT_VALUES:][-4:]
        # The tail of a signal with natural spikes has no such jump between consecutive distances.
        isolated_distances = largest_distances[1:][largest_distances[1:] > _OUTLIER_RATIO * largest_distances[:-1]]
        is_outlier = distances >= isolated_distances.min(initial=np.inf)
        # A more frequent extreme is an operating state, such as a pump that is off.
        if is_outlier.sum() <= max(_MAX_OUTLIER_FRACTION * len(distances), 1):
            signal[is_outlier] = np.nan
    return cleaned


def compute_signal_weights(values: Floats, given: Sequence[int], downweight_binary: bool) -> Floats:
    """Return each signal's weight in the score: 1, but 0 for the columns in `given`, and optionally less if binary."""
    weights = np.array(
        [_BINARY_SIGNAL_WEIGHT if downweight_binary and is_binary(signal) else 1.0 for signal in values.T]
    )
    weights[list(given)] = 0
    return weights


def compute_min_errors(scaled: Floats) -> Floats:
    """Return each signal's lower bound on the error scale, which applies however accurate the network is.

    It is a quarter of the median change, since a quantized signal's next change is unpredictable; a constant's median
    change counts as 1. It is also at least 1% of the range, or less if a few outliers determine the range.
    """
    low, high = np.nan_to_num(pd.DataFrame(scaled).quantile([0.001, 0.999]).to_numpy())
    median_changes = compute_median_changes(scaled)
    quantization_bounds = np.where(median_changes > 0, median_changes, 1) / 4
    range_bounds = np.minimum(10 * (high - low), 1) / 100
    return np.asarray(np.maximum(quantization_bounds, range_bounds))


def compute_standardization(scaled: Floats, min_errors: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the standard deviation of each min-max scaled signal; the latter is at least `min_errors`.

    A network learns little from a signal that spikes confine to a sliver of its range. A binary or constant signal
    keeps its scale, since a rare command would become an extreme input.
    """
    frame = pd.DataFrame(scaled)
    stds = np.fmax(frame.std(ddof=0).to_numpy(), min_errors)
    is_continuous = ((scaled > 0) & (scaled < 1)).any(axis=0)
    return np.nan_to_num(frame.mean().to_numpy()), np.where(is_continuous, stds, 1.0)


@dataclass(frozen=True)
class Whitening:
    """Standardizes each signal's error conditionally on the other signals' errors at the same step.

    A load change causes errors in many signals in their usual proportions, and so scores low. A fault does not.
    """

    covariance: NDArray[np.float32]  # signals × signals

    @classmethod
    def fit(cls, errors: Floats, min_errors: Floats, conditional: bool = True) -> Whitening:
        """Fit on signed errors (steps × signals) that may include a few faults. No std is below `min_errors`.

        Without `conditional`, the errors count as uncorrelated, so each is only divided by its own std.
        """
        scales = np.fmax(pd.DataFrame(np.abs(errors)).quantile(0.95).to_numpy(float), min_errors / 100)
        is_valid, normalized = ~np.isnan(errors), np.nan_to_num(errors / scales).clip(-3, 3)

        def estimate_covariance(row_mask: Mask) -> Floats:
            counts = np.maximum(is_valid[row_mask].sum(axis=0), 1)
            products = normalized[row_mask].T @ normalized[row_mask] / np.sqrt(np.outer(counts, counts))
            shrinkage = 0.01 + len(counts) / counts  # few steps of many signals show spurious correlations
            return np.asarray(products + np.diag(shrinkage * products.diagonal() + (min_errors / scales) ** 2))

        precision = np.linalg.inv(estimate_covariance(np.ones(len(errors), bool)))
        squared_distances = (normalized @ precision * normalized).sum(axis=1)  # Mahalanobis
        ranks = pd.Series(squared_distances).rank(pct=True, method="min").to_numpy()
        inlier_mask = ranks <= 1 - _WHITENING_TRIMMED_FRACTION
        covariance = estimate_covariance(inlier_mask) * np.outer(scales, scales)
        return cls((covariance if conditional else np.diag(covariance.diagonal())).astype(np.float32))

    def compute_squared_errors(self, errors: Floats) -> Floats:
        """Return each error's squared z-score, conditional on the row's other valid errors. NaN stays NaN."""
        return self.condition_errors(errors)[0] ** 2

    def condition_errors(self, errors: Floats) -> tuple[Floats, Floats]:
        """Return each error's signed z-score and its std, both conditional on the row's other valid errors."""
        (z_scores, stds), is_valid = np.full((2, *errors.shape), np.nan), ~np.isnan(errors)
        rows_by_pattern = defaultdict(list)
        for row, pattern in enumerate(np.packbits(is_valid, axis=1)):
            rows_by_pattern[pattern.tobytes()].append(row)
        for rows in rows_by_pattern.values():
            columns = np.flatnonzero(is_valid[rows[0]])
            cells = np.ix_(np.array(rows), columns)
            covariance = self.covariance[np.ix_(columns, columns)].astype(float)
            z_scores[cells], stds[cells] = _condition_complete_errors(errors[cells], covariance)
        return z_scores, stds


def _condition_complete_errors(errors: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """Return the z-scores, and each signal's conditional std.

    A z-score is conditional on the other errors as they are or clipped, whichever is nearer to 0. The clipping keeps
    one extreme error from raising the z-scores of all correlated signals.
    """
    precision = np.linalg.inv(covariance)
    clip_limits = _WHITENING_CLIP_STDS * np.sqrt(covariance.diagonal())
    inverse_stds = np.sqrt(precision.diagonal())  # of each error, given the others

    def condition_on(other_errors: Floats) -> Floats:
        # einsum, because the rounding of a matrix product depends on the number of rows.
        z_scores = np.einsum("si,ij->sj", other_errors, precision / inverse_stds)
        return np.asarray(z_scores + (errors - other_errors) * inverse_stds)

    unclipped, clipped = condition_on(errors), condition_on(errors.clip(-clip_limits, clip_limits))
    return np.where(np.abs(unclipped) < np.abs(clipped), unclipped, clipped), 1 / inverse_stds


def compute_drift_weights(errors: Floats) -> Floats:
    """Return a weight up to 1 for each signal, which is lower the more its mean error differs between periods.

    `errors` are signed and in the order of time. A level that drifts in training will keep drifting without a fault.
    """
    frame = pd.DataFrame(errors)
    period_means = frame.groupby(np.arange(len(frame)) * _DRIFT_PERIOD_COUNT // max(len(frame), 1)).transform("mean")
    drift_fractions = period_means.var(ddof=0) / (frame.var(ddof=0) + 1e-9)
    return np.asarray(1 / (1 + _DRIFT_PENALTY * drift_fractions.fillna(0).to_numpy(float)))


@dataclass(frozen=True)
class StepErrors:
    """A network's results on some steps. NaN marks a signal that has no usable window."""

    squared_errors: Floats  # steps × outputs × signals
    truncation_levels: Indices  # steps × signals
    forecasts: Floats  # steps × signals, scaled


def compute_truncation_levels(history_lengths: NDArray[np.int32], window_size: int) -> Indices:
    """Return steps × signals levels of how much a missing value has shortened the window.

    The level is 0 if every signal's window is complete, else 1. It is 2 if this signal has at most three values in
    the window, and 3 if it has at most one.
    """
    is_truncated = history_lengths.min(axis=1, keepdims=True, initial=window_size) < window_size
    return np.asarray(is_truncated * (1 + sum(history_lengths <= length for length in _SHORT_HISTORY_LENGTHS)))


def insert_random_gaps(scaled: Floats, window_size: int) -> Floats:
    """Return the series with about two random gaps per window, to measure the errors on truncated windows."""
    gaps = np.random.default_rng(0).random((len(scaled), 1)) < 2 / (window_size + 4)
    return np.where(gaps, np.nan, scaled)


@dataclass(frozen=True)
class TruncationScale:
    """Scales down the errors on truncated windows, which are larger because the network has less input."""

    factors: NDArray[np.float32]  # truncation levels × outputs × signals

    @classmethod
    def fit(cls, errors: StepErrors, errors_with_gaps: StepErrors, min_errors: Floats | None) -> TruncationScale:
        """Fit on the errors of the training series, and of that series after `insert_random_gaps`.

        `min_errors` is the lower bound on the baseline error, or None if the errors are whitened.
        """
        level_count = len(_SHORT_HISTORY_LENGTHS) + 2
        baselines = np.fmax.reduce(
            [
                [_compute_baseline_errors(sample, level) for level in range(level_count)]
                for sample in (errors, errors_with_gaps)
            ]
        )
        for level in reversed(range(level_count - 1)):  # a level without samples takes the next level's baseline
            baselines[level] = np.where(np.isnan(baselines[level]), baselines[level + 1], baselines[level])
        baselines = np.maximum.accumulate(np.fmax(baselines, 1 if min_errors is None else min_errors**2))
        # The factors are relative to complete windows, unless most are truncated, as on a device that stops every
        # night. Its few complete windows are not representative, and whitened errors need no such reference.
        is_mostly_truncated = 2 * np.count_nonzero(errors.truncation_levels) > errors.truncation_levels.size
        factors = baselines if min_errors is None and is_mostly_truncated else baselines / baselines[0]
        return cls(factors.astype(np.float32))

    def scale_errors(self, errors: StepErrors) -> Floats:
        """Return the squared errors, divided by the factors of their truncation levels."""
        factors = np.take_along_axis(self.factors, errors.truncation_levels[:, None], axis=0)
        return np.asarray(errors.squared_errors / factors)


def _compute_baseline_errors(errors: StepErrors, level: int) -> Floats:
    """Return the 0.95 quantile of the squared errors at `level` (outputs × signals), or NaN if there are too few."""
    squared_errors = np.where((errors.truncation_levels == level)[:, None], errors.squared_errors, np.nan)
    counts = (~np.isnan(squared_errors)).sum(axis=0, keepdims=True)
    # NaN sorts last. The extra row keeps the index valid if there are no steps.
    sorted_errors = np.sort(np.concatenate([squared_errors, np.full_like(counts, np.nan, float)]), axis=0)
    quantiles = np.take_along_axis(sorted_errors, (_BASELINE_QUANTILE * counts).astype(int), axis=0)
    return np.asarray(np.where(counts >= _MIN_BASELINE_SAMPLES, quantiles, np.nan)[0])


def select_memory(signal_count: int) -> int:
    """Return the number of steps over which `signal_count` signals have about 96 errors.

    A sum over many signals has little noise already, and a long mean would keep it high long after a short anomaly.
    """
    return max(_AUTO_MEMORY_ERROR_COUNT // max(signal_count, 1), _MIN_AUTO_MEMORY)


def smooth_contributions(contributions: Floats, gaps: Mask, memory: int, saturation: float) -> Floats:
    """Return each signal's weighted mean over the last `memory` steps since a gap; the nth last has weight 1/√n.

    So a sustained anomaly scores higher than a single large error. Above `saturation` the mean grows logarithmically,
    or one signal that has drifted away would permanently mask the others. `memory=1` returns the input unchanged.
    """
    if memory == 1:
        return contributions
    weights = np.arange(1, memory + 1) ** -0.5
    weights /= weights.sum()
    means = np.empty_like(contributions)
    run_boundaries = [0, *(np.flatnonzero(np.diff(gaps)) + 1), len(gaps)]
    for start, stop in pairwise(run_boundaries):
        convolve1d(contributions[start:stop], weights, 0, means[start:stop], "constant", origin=-(memory // 2))
    means /= saturation
    return np.asarray(saturation * np.log1p(means, out=means))


def compute_robust_threshold(scores: Floats, steps: Indices, risk: float) -> float:
    """Peaks over threshold with an exponential tail through the 0.8 and 0.95 quantiles, which rare faults cannot move.

    The result is at least 1.25 × the 0.9 quantile of the daily maxima. So what happens on one day in ten, such as a
    change of operating mode, raises no alarm. `steps` has the index of each score in the series.
    """
    low, high = np.quantile(scores, [0.8, 0.95])
    tail_threshold = high + (high - low) * np.log(0.05 / risk) / np.log(4)
    recurring_score = pd.Series(scores).groupby(steps // STEPS_PER_DAY).max().quantile(0.9)
    return float(max(tail_threshold, 1.25 * recurring_score))

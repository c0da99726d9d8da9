"""`MovingAverage`, `ExponentialMovingAverage` and `PeakDetector`, which compare each value with a rolling band.

The band is centered on the mean of a signal's preceding values, and its width is a multiple of their standard
deviation. A z-score is a value's absolute distance from the center, in those standard deviations.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.detectors.base import (
    STEPS_PER_DAY,
    ChunkScorer,
    Explanation,
    Floats,
    Indices,
    Mask,
    OnlineDetector,
    Series,
    check_integer,
)
from monitor.detectors.jit import jit_compile
from monitor.detectors.scaling import MinMaxScaling, compute_median_changes

_DEFAULT_WIDTH = 3.0
_ALARM_DAY_FRACTION = 1 / 30  # of the training days, after calibration
_BLOCK_STEPS = 1024  # the kernels loop over all signals of a block, which stays in the CPU cache

# One signal's state between calls of `_advance_band`.
_BAND_STATE = np.dtype(
    [
        ("value_count", np.int64),
        ("is_recovering", np.bool_),  # after a missing value, until the signal is back within half the band
        ("previous_value", np.float64),
        ("exponential_mean", np.float64),
        ("origin", np.float64),  # subtracted from the summed values; near their mean, to limit cancellation
        ("value_sum", np.float64),
        ("square_sum", np.float64),
        ("max_square_sum", np.float64),  # since the sums were last recomputed
    ],
    align=True,
)


class MovingAverage(OnlineDetector):
    """The score is the largest z-score of any signal, relative to that signal's previous `window_size` values.

    The threshold is `width`. With `calibrate`, `fit` raises it until one training day in 30 has an alarm.
    """

    def __init__(
        self, window_size: int = 2 * STEPS_PER_DAY, width: float = _DEFAULT_WIDTH, calibrate: bool = False
    ) -> None:
        super().__init__()
        check_integer("window_size", window_size, minimum=2)
        if not 0 < width < np.inf:
            raise ValueError(f"width must be finite and above 0: got {width}")
        self.window_size = window_size
        self.width = width
        self.adaptive_threshold = width >= _DEFAULT_WIDTH  # a narrower band alarms on noise by design
        self.calibrate = calibrate

    @property
    def context(self) -> int:
        return 7 * self.window_size  # fills the window of a device that runs only a few hours a day

    def band(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Return the lowest and the highest value within `threshold_`, each steps × signals, or NaN if unscored."""
        values = self._to_scoring_series(X).values
        stds = np.empty_like(values)
        with np.errstate(over="ignore"):
            _, centers = self._create_band().process_chunk(self.scaling_.transform(values), stds_out=stds)
        margins = self.threshold_ * stds
        return self.scaling_.inverse_transform(centers - margins), self.scaling_.inverse_transform(centers + margins)

    def _fit(self, series: Series) -> None:
        self.scaling_ = MinMaxScaling.fit(series.values)
        median_changes = compute_median_changes(self.scaling_.transform(series.values))
        # With 1 / width, the first change of a constant signal has the z-score 2 × width, which is outside the band.
        self.median_changes_ = np.where(median_changes > 0, median_changes, 1 / self.width)
        calibrated = (
            _calibrate_threshold(self._explain(series).scores, series.gaps, STEPS_PER_DAY) if self.calibrate else 0
        )
        self.threshold_ = float(max(self.width, calibrated))

    def _create_band(self) -> _RollingBand:
        return _RollingBand(self.median_changes_, self.window_size, self.width)

    def _follower(self) -> ChunkScorer:
        band = self._create_band()

        def score_chunk(chunk: Series) -> Explanation:
            z_scores, centers = band.process_chunk(self.scaling_.transform(chunk.values))
            return Explanation(reduce(np.maximum, z_scores.T), z_scores, self.scaling_.inverse_transform(centers))

        return score_chunk


class ExponentialMovingAverage(MovingAverage):
    """A `MovingAverage` centered on an exponential mean. Its weight `alpha` defaults to 2 / (`window_size` + 1)."""

    def __init__(
        self,
        window_size: int = 2 * STEPS_PER_DAY,
        width: float = 3.0,
        calibrate: bool = False,
        alpha: float | None = None,
    ) -> None:
        super().__init__(window_size, width, calibrate)
        if alpha is not None and not 0 < alpha <= 1:
            raise ValueError(f"alpha must be above 0 and at most 1: got {alpha}")
        self.alpha = alpha

    @property
    def context(self) -> int:
        return max(super().context, round(7 / (self.alpha or 1)))

    def _create_band(self) -> _RollingBand:
        alpha = self.alpha or 2 / (self.window_size + 1)
        return _RollingBand(self.median_changes_, self.window_size, self.width, alpha=alpha)


class PeakDetector(OnlineDetector):
    """Detects peaks in several signals within a short time.

    A signal peaks when its z-score, relative to its previous `window_size` values, exceeds `threshold`. A peak enters
    the window with the weight `influence`. The score is the z-score that `min_signals` signals have all reached in the
    last `span` steps, but at most the largest z-score of the current step. For n signals, `min_signals` defaults to
    min(3, ⌈0.75n⌉). With `calibrate`, `fit` raises `threshold_` until one training day in 30 has an alarm.

    `window_size`, `threshold` and `influence` may each be a list with one value per signal. With a list of thresholds,
    each z-score is divided by its signal's threshold, so the uncalibrated `threshold_` is 1.
    """

    def __init__(
        self,
        window_size: int | Sequence[int] = 35,
        threshold: float | Sequence[float] = 3.0,
        influence: float | Sequence[float] = 0.8,
        min_signals: int | None = None,
        span: int = 24,
        calibrate: bool = True,
    ) -> None:
        super().__init__()
        for size in window_size if isinstance(window_size, list | tuple | np.ndarray) else [window_size]:
            check_integer("window_size", size, minimum=2)
        check_integer("span", span)
        if min_signals is not None:
            check_integer("min_signals", min_signals)
        if not (np.min(threshold) > 0 and 0 <= np.min(influence) <= np.max(influence) <= 1):
            raise ValueError(f"threshold must be above 0 and influence from 0 to 1: got {threshold} and {influence}")
        self.window_size = window_size
        self.threshold = threshold
        self.influence = influence
        self.min_signals = min_signals
        self.span = span
        self.adaptive_threshold = calibrate  # the study's rule alarms often by design
        self.calibrate = calibrate

    @property
    def context(self) -> int:
        return 8 * int(np.max(self.window_size)) + self.span  # fills the window of a device that runs three hours a day

    def _fit(self, series: Series) -> None:
        signal_count = series.values.shape[1]
        if self.min_signals and self.min_signals > signal_count:
            raise ValueError(f"min_signals is {self.min_signals}, but X has only {signal_count} signals")
        for name in ("window_size", "threshold", "influence"):
            if np.shape(value := getattr(self, name)) not in ((), (signal_count,)):
                raise ValueError(f"{name} must be a number, or one for each of the {signal_count} signals: got {value}")
        self.scaling_ = MinMaxScaling.fit(series.values)
        self.median_changes_ = compute_median_changes(self.scaling_.transform(series.values))
        # A constant (median change 0) or binary (median change 1) signal cannot peak, so it does not count.
        voter_count = int(((self.median_changes_ > 0) & (self.median_changes_ < 1 - 1e-9)).sum())
        self.min_signals_ = self.min_signals or max(1, min(3, math.ceil(0.75 * voter_count)))
        calibrated = _calibrate_threshold(self._explain(series).scores, series.gaps, self.span) if self.calibrate else 0
        self.threshold_ = float(np.maximum(1 if np.ndim(self.threshold) else self.threshold, calibrated))

    def _follower(self) -> ChunkScorer:
        band = _RollingBand(self.median_changes_, self.window_size, self.threshold, self.influence)
        recent_z_scores = np.zeros((len(self.median_changes_), self.span))

        def score_chunk(chunk: Series) -> Explanation:
            z_scores, centers = band.process_chunk(self.scaling_.transform(chunk.values))
            if np.ndim(self.threshold):
                z_scores /= np.asarray(self.threshold)
            scores = _compute_peak_scores(z_scores, recent_z_scores, self.min_signals_)
            return Explanation(scores, z_scores, self.scaling_.inverse_transform(centers))

        return score_chunk


class _RollingBand:
    """The rolling mean and standard deviation of each signal of one series, which arrives in chunks.

    A value whose z-score exceeds `width` enters the window with the weight `influence`. `window_size`, `width` and
    `influence` are each one number, or one per signal. A non-zero `alpha` makes the center an exponential mean.
    """

    def __init__(
        self,
        median_changes: Floats,
        window_size: ArrayLike,
        width: ArrayLike,
        influence: ArrayLike = 1,
        alpha: float = 0,
    ) -> None:
        signal_count = len(median_changes)
        self._window_sizes = np.full(signal_count, window_size, np.int64)
        self._widths = np.full(signal_count, width, float)
        self._influences = np.full(signal_count, influence, float)
        self._alpha = float(alpha)
        # So a change by one quantization step has a z-score of at most 2.
        self._min_stds = np.where(median_changes > 0, median_changes, 1) / 2
        self._ring_buffers = np.zeros((signal_count, self._window_sizes.max()))
        self._states = np.zeros(signal_count, _BAND_STATE)

    def process_chunk(self, scaled: Floats, stds_out: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the z-scores and the centers of the next steps. Writes the standard deviations to `stds_out`."""
        z_scores, centers = np.empty_like(scaled), np.empty_like(scaled)
        stds = centers[:0] if stds_out is None else stds_out
        parameters = self._window_sizes, self._widths, self._influences, self._alpha, self._min_stds
        _advance_band(scaled, *parameters, self._ring_buffers, self._states, z_scores, centers, stds)
        return z_scores, centers


def _calibrate_threshold(scores: Floats, gaps: Mask, steps_per_day: int) -> float:
    """Return the score that is exceeded on one day in 30, ignoring days without data.

    It counts days rather than steps, because consecutive alarms are reviewed as one event.
    """
    day_starts = np.arange(0, len(scores), steps_per_day)
    daily_maxima = np.maximum.reduceat(scores, day_starts)
    has_data = np.logical_or.reduceat(~gaps, day_starts)
    return float(np.quantile(daily_maxima[has_data], 1 - _ALARM_DAY_FRACTION))


def _compute_peak_scores(z_scores: Floats, recent_z_scores: Floats, min_signals: int) -> Floats:
    """Return the scores of `PeakDetector`, and advance `recent_z_scores` (signals × span) to the end of the chunk."""
    scores = np.zeros(len(z_scores))
    row_buffer, span_maxima = np.empty(recent_z_scores.shape[1] + _BLOCK_STEPS), np.empty(_BLOCK_STEPS)
    top_maxima = np.empty((min_signals, _BLOCK_STEPS))
    for start in range(0, len(z_scores), _BLOCK_STEPS):
        block = slice(start, start + _BLOCK_STEPS)
        block_scores = scores[block]
        top_maxima[:] = 0
        _rank_span_maxima(z_scores[block], recent_z_scores, row_buffer, span_maxima, top_maxima, block_scores)
        np.minimum(block_scores, top_maxima[-1, : len(block_scores)], out=block_scores)
    return scores


@jit_compile
def _advance_band(
    values: Floats,
    window_sizes: Indices,
    widths: Floats,
    influences: Floats,
    alpha: float,
    min_stds: Floats,
    ring_buffers: Floats,
    states: NDArray[np.void],
    z_scores: Floats,
    centers: Floats,
    stds: Floats,
) -> None:
    """Add `values` to `ring_buffers` and `states`. Writes `z_scores`, `centers` and, unless it is empty, `stds`."""
    for block_start in range(0, len(values), _BLOCK_STEPS):
        for signal in range(len(ring_buffers)):
            state, ring_buffer, min_std = states[signal], ring_buffers[signal], min_stds[signal]
            window_size, width, influence = window_sizes[signal], widths[signal], influences[signal]
            inverse_size = 1 / window_size
            value_count, is_recovering = state.value_count, state.is_recovering
            previous_value, exponential_mean = state.previous_value, state.exponential_mean
            origin, value_sum = state.origin, state.value_sum
            square_sum, max_square_sum = state.square_sum, state.max_square_sum
            slot = value_count % window_size
            for step in range(block_start, min(block_start + _BLOCK_STEPS, len(values))):
                value, z_score, center, std = values[step, signal], 0.0, np.nan, np.nan
                if np.isnan(value):
                    is_recovering = True
                else:
                    if value_count >= window_size:
                        mean = value_sum * inverse_size
                        center = exponential_mean if alpha else origin + mean
                        std = np.sqrt(max(square_sum * inverse_size - mean * mean, min_std * min_std))
                        z_score = abs(value - center) / std
                        # After a missing value a signal may be at any level, so it scores 0 until the band adapts.
                        is_recovering = is_recovering and z_score > width / 2
                        if is_recovering:
                            z_score = 0.0
                        elif z_score > width and influence < 1:
                            value = influence * value + (1 - influence) * previous_value
                    added, removed = value - origin, ring_buffer[slot] - origin
                    value_sum += added - removed
                    square_sum += added * added - removed * removed
                    max_square_sum = max(max_square_sum, square_sum)
                    exponential_mean = exponential_mean + alpha * (value - exponential_mean) if value_count else value
                    ring_buffer[slot] = previous_value = value
                    value_count += 1
                    slot = slot + 1 if slot + 1 < window_size else 0
                    # Recompute the sums once per window, and when removing a huge value has left mostly rounding error.
                    if not slot or square_sum < 1e-4 * max_square_sum:
                        origin, value_sum, square_sum = value, 0.0, 0.0
                        for index in range(window_size):
                            value_sum += ring_buffer[index] - origin
                            square_sum += (ring_buffer[index] - origin) ** 2
                        max_square_sum = square_sum
                z_scores[step, signal], centers[step, signal] = z_score, center
                if len(stds):
                    stds[step, signal] = std
            state.value_count, state.is_recovering = value_count, is_recovering
            state.previous_value, state.exponential_mean = previous_value, exponential_mean
            state.origin, state.value_sum = origin, value_sum
            state.square_sum, state.max_square_sum = square_sum, max_square_sum


@jit_compile
def _rank_span_maxima(
    z_scores: Floats,
    recent_z_scores: Floats,
    row_buffer: Floats,
    span_maxima: Floats,
    top_maxima: Floats,
    step_maxima: Floats,
) -> None:
    """Compute each signal's maximum z-score over the trailing span, and rank these maxima at each step.

    The k largest are written to `top_maxima` (k × steps) in descending order, and each step's largest z-score to
    `step_maxima`. `row_buffer` and `span_maxima` are scratch space. This allocates no arrays and assigns no slices,
    because either would triple the compilation time.
    """
    (signal_count, span), step_count = recent_z_scores.shape, len(z_scores)
    for signal in range(signal_count):
        for index in range(span):
            row_buffer[index] = recent_z_scores[signal, index]
        current = row_buffer[span:]
        for step in range(step_count):
            current[step] = span_maxima[step] = z_scores[step, signal]
            step_maxima[step] = max(step_maxima[step], z_scores[step, signal])
        for lag in range(1, span):
            lagged = row_buffer[span - lag :]
            for step in range(step_count):
                span_maxima[step] = max(span_maxima[step], lagged[step])
        for rank in range(len(top_maxima)):  # insertion into a sorted list, for all steps at once
            ranked = top_maxima[rank]
            for step in range(step_count):
                larger, smaller = max(ranked[step], span_maxima[step]), min(ranked[step], span_maxima[step])
                ranked[step], span_maxima[step] = larger, smaller
        for index in range(span):
            recent_z_scores[signal, index] = row_buffer[step_count + index]

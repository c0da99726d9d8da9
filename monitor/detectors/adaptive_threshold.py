"""Thresholds that follow a series' scores, causally and without labels.

Without labels, a long fault and a lasting shift look alike. `BudgetedThreshold` alarms on both for up to 12 days of
hourly steps, and then rises above the shifted scores. `DriftingThreshold` adds the sudden rises that stay below it.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_BUCKET_CAPACITY = 288  # tokens; an alarm takes one
_ONSET_TOKENS = 16  # are taken by the first alarm of a run instead, so that scattered alarms empty the bucket sooner
_RUN_GAP_STEPS = 6  # so many steps without an alarm end a run
_TOKENS_PER_STEP = 0.01  # are added at each step without an alarm
_PEAK_DECAY = 0.997  # per step
_RAISE_FACTOR = 2
_REVIEW_STEPS = 168  # the interval at which a raised threshold is lowered to `_RAISE_FACTOR` times the highest score

# DSPOT adds alarms, and a smoothed score outlasts its cause. These values keep the total under 2% of the steps.
_DRIFTING_BUCKET_CAPACITY = 216
_DRIFTING_BUDGET_RATIO = 1.5  # of the frozen threshold
_SMOOTHED_RELEASE_RATIO = 0.9
_PEAK_RATE = 0.1  # the fraction of the calibration residuals that are peaks
_DRIFT_STEPS = 2  # the time constants of the exponential moving means
_TAIL_STEPS = 300
_UNIT_RATIO = 0.1  # of the frozen threshold; differences between scores far below it are negligible
_MIN_EXCESS = 0.01  # constant scores have no tail to estimate
_MAX_LOG_THRESHOLD = 200  # prevents an overflow
_SETTLING_STEPS = 12  # after a signal returns and raises the scores, the threshold is at least the frozen one


class BudgetedThreshold:
    """Equals `frozen_threshold` while a token bucket pays for the alarms. Each alarm that it cannot pay doubles it."""

    def __init__(self, frozen_threshold: float, capacity: int = _BUCKET_CAPACITY, release_ratio: float = 0) -> None:
        """An alarm ends when the score falls to `release_ratio` times its recent peak."""
        self._release_ratio, self._peak_score = release_ratio, 0.0
        self._frozen_threshold = self._threshold = frozen_threshold
        self._capacity = self._token_count = float(capacity)
        self._steps_since_alarm = _RUN_GAP_STEPS
        self._review_step_count, self._review_max_score = 0, 0.0

    def compute_thresholds(self, scores: NDArray[np.float64], signal_counts: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return each step's threshold, and update the state. `signal_counts` counts the values of each step."""
        thresholds = []
        for score, signal_count in zip(scores.tolist(), signal_counts.tolist(), strict=True):
            thresholds.append(max(self._threshold, self._release_ratio * self._peak_score))
            if signal_count:
                self._update_state(score, is_alarm=score > thresholds[-1])
        return np.array(thresholds)

    def _update_state(self, score: float, is_alarm: bool) -> None:
        self._peak_score = max(_PEAK_DECAY * self._peak_score, score) if score > self._threshold else 0.0
        if not is_alarm:
            self._token_count = min(self._token_count + _TOKENS_PER_STEP, self._capacity)
        elif self._token_count >= 1:
            is_onset = self._steps_since_alarm >= _RUN_GAP_STEPS
            self._token_count = max(self._token_count - (_ONSET_TOKENS if is_onset else 1), 0)
        else:
            self._threshold = _RAISE_FACTOR * (self._threshold or score)
        self._steps_since_alarm = 0 if is_alarm else self._steps_since_alarm + 1
        self._review_step_count += 1
        self._review_max_score = max(self._review_max_score, score)
        if self._review_step_count == _REVIEW_STEPS:
            self._threshold = max(min(self._threshold, _RAISE_FACTOR * self._review_max_score), self._frozen_threshold)
            self._review_step_count, self._review_max_score = 0, 0.0


@dataclass(frozen=True)
class ResidualTail:
    """The parameters and the initial state of a `DriftingThreshold`."""

    risk: float
    score_unit: float
    initial_drift: float
    min_drift: float
    tail_start: float
    mean_excess: float

    @classmethod
    def fit(cls, scores: NDArray[np.float64], frozen_threshold: float, risk: float) -> ResidualTail:
        """Fit on the scores of consecutive steps. Only quantiles are used, so a few faults among them do no harm."""
        score_unit = _UNIT_RATIO * frozen_threshold or 1.0
        values = pd.Series(np.log1p(scores / score_unit))
        residuals = (values - values.ewm(alpha=1 / _DRIFT_STEPS).mean().shift()).fillna(0)
        tail_start, median_peak = np.quantile(residuals, [1 - _PEAK_RATE, 1 - _PEAK_RATE / 2]).tolist()
        return cls(
            risk,
            score_unit,
            initial_drift=float(values.median()),
            min_drift=float(values.quantile(0.1)),
            tail_start=max(tail_start, _MIN_EXCESS),
            mean_excess=max((median_peak - tail_start) / math.log(2), _MIN_EXCESS),
        )


class DriftingThreshold(BudgetedThreshold):
    """The lower of the budgeted threshold and streaming peaks over threshold with drift (DSPOT, Siffer et al. 2017).

    DSPOT here works on log(1 + score / unit), where an exponential tail is a Pareto tail of the scores. A step's
    residual is that value minus the drift, a moving mean of the earlier values. A residual above `tail_start` is a
    peak. The original omits alarms from the drift and the tail, so after a lasting shift it never stops alarming. Here
    an alarm enters the drift, and enters the tail as a right-censored sample.
    """

    def __init__(self, frozen_threshold: float, parameters: ResidualTail, is_smoothed: bool = False) -> None:
        release_ratio = _SMOOTHED_RELEASE_RATIO if is_smoothed else 0
        super().__init__(_DRIFTING_BUDGET_RATIO * frozen_threshold, _DRIFTING_BUCKET_CAPACITY, release_ratio)
        self._settling_threshold = frozen_threshold
        self._parameters = parameters
        self._drift = parameters.initial_drift
        self._peak_rate = self._uncensored_peak_rate = _PEAK_RATE
        self._excess_per_step = _PEAK_RATE * parameters.mean_excess
        self._signal_count = self._steps_since_return = 0

    def compute_thresholds(self, scores: NDArray[np.float64], signal_counts: NDArray[np.int64]) -> NDArray[np.float64]:
        thresholds = []
        for score, signal_count in zip(scores.tolist(), signal_counts.tolist(), strict=True):
            self._steps_since_return = 0 if signal_count > self._signal_count else self._steps_since_return + 1
            self._signal_count = signal_count
            max_excess = self._compute_max_excess()
            thresholds.append(self._compute_threshold(max_excess))
            if signal_count:
                self._update_tail(score, max_excess)
        return np.minimum(thresholds, super().compute_thresholds(scores, signal_counts))

    def _compute_max_excess(self) -> float:
        """Return the excess over `tail_start` that a residual exceeds with probability `risk`."""
        risk = self._parameters.risk
        # The maximum likelihood estimate of an exponential distribution's mean from censored samples.
        mean_excess = max(self._excess_per_step / max(self._uncensored_peak_rate, risk), _MIN_EXCESS)
        return mean_excess * math.log(max(self._peak_rate / risk, 2))

    def _compute_threshold(self, max_excess: float) -> float:
        parameters = self._parameters
        log_threshold = min(self._drift + parameters.tail_start + max_excess, _MAX_LOG_THRESHOLD)
        threshold = parameters.score_unit * math.expm1(log_threshold)
        return max(threshold, self._settling_threshold) if self._steps_since_return < _SETTLING_STEPS else threshold

    def _update_tail(self, score: float, max_excess: float) -> None:
        parameters = self._parameters
        value = math.log1p(score / parameters.score_unit)
        excess = value - self._drift - parameters.tail_start
        self._peak_rate += ((excess > 0) - self._peak_rate) / _TAIL_STEPS
        self._uncensored_peak_rate += ((0 < excess <= max_excess) - self._uncensored_peak_rate) / _TAIL_STEPS
        self._excess_per_step += (min(max(excess, 0), max_excess) - self._excess_per_step) / _TAIL_STEPS
        # Smoothed scores restart at 0 after a gap. Without `min_drift`, their return would raise an alarm.
        self._drift = max(self._drift + (value - self._drift) / _DRIFT_STEPS, parameters.min_drift)


def check_adaptive_risk(risk: float) -> None:
    if not 0 < risk < _PEAK_RATE / 2:
        raise ValueError(f"risk must be between 0 and {_PEAK_RATE / 2} for an adaptive threshold: got {risk}")

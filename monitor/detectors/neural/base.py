"""`BaseNeuralDetector`, which converts a network's errors to scores, and calibrates them on held-out steps."""

import numpy as np

from monitor.detectors.adaptive_threshold import BudgetedThreshold, DriftingThreshold, ResidualTail
from monitor.detectors.base import MAX_SCORE, Explanation, Floats, Indices, Series
from monitor.detectors.neural.backend import Backend
from monitor.detectors.neural.batches import TrainingData, WindowDataset, iterate_chunks, sample_steps, subsample_blocks
from monitor.detectors.neural.calibration import (
    StepErrors,
    TruncationScale,
    Whitening,
    compute_robust_threshold,
    compute_truncation_levels,
    insert_random_gaps,
    select_memory,
    smooth_contributions,
)
from monitor.detectors.neural.model import NeuralModel
from monitor.detectors.threshold import pot_threshold

_SCORING_CHUNK_STEPS = 4096  # the number of steps whose errors are in memory at once
_WHITENING_SAMPLE_SIZE = 1024
_GAP_SAMPLE_SIZE = 512
_SATURATION = 30.0  # a squared error of 5.5 standard deviations
_MIN_ROOT_THRESHOLD = 1e-3  # in training ranges; with `balance` it is one standard deviation instead


class BaseNeuralDetector(NeuralModel):
    """Trains a network to predict each step from the preceding window. The score is based on its squared errors.

    A subclass implements `_build_network`, and overrides `_compute_outputs` if the network has more outputs than the
    forecast. docs/reference/detectors.md describes the parameters.
    """

    residual_tail_: ResidualTail | None = None  # with `adaptive_threshold`
    saturation_ = 100.0  # a detector that 0.1.0 saved has no such attribute

    @property
    def context(self) -> int:
        return self.window_size_ + self.memory_

    @property
    def memory_(self) -> int:
        if self.memory != "auto":
            return self.memory
        return select_memory(int(((self.signal_weights_ == 1) & (self.scaling_.data_range > 0)).sum()))

    def _combine_errors(self, squared_errors: Floats) -> Floats:
        """Return each signal's contribution to the score, from `squared_errors` (steps × outputs × signals)."""
        return np.asarray(squared_errors.mean(axis=1))

    def _is_conditional(self, output_index: int) -> bool:
        """Return whether `balance` takes each error of this output given the other signals' errors."""
        return self.conditional

    def _calibrate_scores(self, data: TrainingData, backend: Backend) -> None:
        """Fit `whitenings_`, `truncation_scale_` and the thresholds."""
        scaled, min_errors = data.scaled, data.min_errors
        dataset = WindowDataset(scaled, self.window_size_, backend)
        self.whitenings_: list[Whitening] = []
        self.residual_tail_, self.saturation_ = None, _SATURATION
        if self.balance:  # fitting on the validation steps would lower their scores, and so the threshold
            sample_size = max(_WHITENING_SAMPLE_SIZE, 8 * len(min_errors))
            steps = np.sort(sample_steps(data.training_steps, sample_size))
            self._fit_error_scales(self._compute_raw_errors(dataset, steps)[0], min_errors)

        validation_steps = subsample_blocks(data.validation_steps, 4 * _SCORING_CHUNK_STEPS)  # bounds time and memory
        errors = self._compute_step_errors(dataset, validation_steps)
        errors_with_gaps = self._compute_step_errors(
            WindowDataset(insert_random_gaps(scaled, self.window_size_), self.window_size_, backend),
            sample_steps(validation_steps, _GAP_SAMPLE_SIZE),
        )
        self.truncation_scale_ = TruncationScale.fit(errors, errors_with_gaps, None if self.balance else min_errors)

        if len(validation_steps):
            contributions, is_complete = self._compute_contributions(errors), ~errors.truncation_levels.any(axis=1)
            # Errors on truncated windows are scaled down, and would lower the smoothed scores of a run without gaps.
            rows = is_complete if 1 < self.memory_ <= is_complete.sum() else slice(None)
            self._fit_thresholds(contributions[rows], validation_steps[rows])
        else:  # no signal had values at two consecutive steps
            self.threshold_ = MAX_SCORE

    def _fit_error_scales(self, raw_errors: Floats, min_errors: Floats) -> None:
        """Fit `whitenings_` on signed errors (steps × outputs × signals) in the order of time."""
        self.whitenings_ = [
            Whitening.fit(errors, min_errors, self._is_conditional(output))
            for output, errors in enumerate(np.unstack(raw_errors, axis=1))
        ]

    def _fit_thresholds(self, contributions: Floats, steps: Indices) -> None:
        """Fit `threshold_` and `residual_tail_` on the unsmoothed `contributions` of the validation `steps`."""

        def compute_threshold(scores: Floats) -> float:
            root_scores = np.sqrt(scores)  # the scores have too heavy a tail to estimate from a short history
            if self.robust:
                root_threshold = compute_robust_threshold(root_scores, steps, self.risk)
            else:
                root_threshold = pot_threshold(root_scores, self.risk, self.level)
            return max(root_threshold, 1 if self.balance else _MIN_ROOT_THRESHOLD) ** 2

        if self.robust and self.memory_ > 1:  # smoothing would spread a few faults over enough steps to set the tail
            unsmoothed_scores = contributions @ self.signal_weights_
            is_fault = unsmoothed_scores > compute_threshold(unsmoothed_scores)
            contributions = np.where(is_fault[:, None], np.median(contributions, axis=0), contributions)
        # Smooth without gaps, because a device that stops often in training may later run for `memory_` steps or more.
        gaps = np.zeros(len(steps), bool)
        scores = smooth_contributions(contributions, gaps, self.memory_, self.saturation_) @ self.signal_weights_
        self.threshold_ = compute_threshold(scores) * (1 + 1e-6)  # so that tied scores raise no alarm
        if self.adaptive_threshold:
            self.residual_tail_ = ResidualTail.fit(scores, self.threshold_, self.risk)

    def _create_tracker(self) -> BudgetedThreshold | None:
        if self.residual_tail_ is None:
            return None
        return DriftingThreshold(self.threshold_, self.residual_tail_, is_smoothed=self.memory_ > 1)

    def _explain(self, series: Series) -> Explanation:
        dataset = WindowDataset(
            self.scaling_.transform(series.values), self.window_size_, self._select_scoring_backend()
        )
        contributions, expected = np.zeros_like(series.values), np.full_like(series.values, np.nan)
        for steps in iterate_chunks(np.flatnonzero(dataset.usable_mask), _SCORING_CHUNK_STEPS):
            errors = self._compute_step_errors(dataset, steps)
            contributions[steps] = self._compute_contributions(errors)
            expected[steps] = self.scaling_.inverse_transform(errors.forecasts)
        contributions = smooth_contributions(contributions, ~dataset.usable_mask, self.memory_, self.saturation_)
        contributions *= self.signal_weights_
        contributions[np.isnan(series.values)] = 0
        return Explanation(contributions.sum(axis=1), contributions, expected)

    def _compute_contributions(self, errors: StepErrors) -> Floats:
        """Return steps × signals contributions, before smoothing and weighting."""
        return np.nan_to_num(self._combine_errors(self.truncation_scale_.scale_errors(errors)), posinf=MAX_SCORE)

    def _compute_step_errors(self, dataset: WindowDataset, steps: Indices) -> StepErrors:
        raw_errors, forecasts = self._compute_raw_errors(dataset, steps)
        whitened = [
            whitening.compute_squared_errors(raw_errors[:, output]) for output, whitening in enumerate(self.whitenings_)
        ]
        squared_errors = np.stack(whitened, 1) if whitened else raw_errors**2
        # An ignored signal is always missing, which must not count as a truncated window.
        history_lengths = np.where(self.observed_mask_, dataset.history_lengths[steps], self.window_size_)
        return StepErrors(squared_errors, compute_truncation_levels(history_lengths, self.window_size_), forecasts)

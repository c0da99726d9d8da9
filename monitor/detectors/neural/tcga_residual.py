"""`TCGAResidualDetector`, the job's neural detector: MTAD-TCGA's network with the residual detectors' scoring."""

from typing import Any

import numpy as np

from monitor.detectors.adaptive_threshold import BudgetedThreshold
from monitor.detectors.base import STEPS_PER_DAY, BaseDetector, Explanation, Floats, Series
from monitor.detectors.neural.backend import Backend
from monitor.detectors.neural.batches import TrainingData, WindowDataset
from monitor.detectors.neural.calibration import Whitening
from monitor.detectors.neural.tcga import MTADTCGA
from monitor.detectors.residual.error_scale import (
    ErrorLimits,
    ErrorScale,
    check_error_limits,
    compute_rate_limited_threshold,
)

_CALIBRATION_STEPS = 90 * STEPS_PER_DAY  # the latest that have an error
_FIXED_OPTIONS: dict[str, Any] = {"balance": True, "conditional": True, "memory": 1}


class TCGAResidualDetector(MTADTCGA):
    """Compares each signal's errors with its own limits. The score is the largest ratio, so the threshold is about 1.

    The forecast's error detects a sudden change, and forgets it within the window. The reconstruction's error lasts
    as long as the signal's level is abnormal. Both are conditional on the other signals' errors.
    """

    # A matrix product rounds a window by its index in the batch. In float32, the job's stored scores would depend on
    # the hour at which a run starts.
    _numpy_dtype = np.float64

    def __init__(
        self,
        window_size: int | str = 8,
        hidden_size: int = 16,
        *,
        forecast_limits: ErrorLimits = ((1, 3.75),),
        reconstruction_limits: ErrorLimits = ((7, 4.0),),
        max_steps: int | None = 24,
        batch_size: int = 48,
        fill_gaps: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            window_size,
            hidden_size,
            max_steps=max_steps,
            batch_size=batch_size,
            fill_gaps=fill_gaps,
            **_FIXED_OPTIONS | options,
        )
        for name, value in _FIXED_OPTIONS.items():
            if getattr(self, name) != value:
                raise ValueError(f"{name} must be {value} in a TCGAResidualDetector: got {getattr(self, name)!r}")
        check_error_limits(forecast_limits)
        check_error_limits(reconstruction_limits)
        self.forecast_limits = forecast_limits
        self.reconstruction_limits = reconstruction_limits

    @property
    def context(self) -> int:
        return self.window_size_ + max(duration for scale in self.error_scales_ for duration in scale.durations) + 1

    def _create_tracker(self) -> BudgetedThreshold | None:
        return BaseDetector._create_tracker(self)

    def _calibrate_scores(self, data: TrainingData, backend: Backend) -> None:
        """Fit `whitenings_`, `error_scales_` and `threshold_`. The network is too small to overfit these steps."""
        dataset = WindowDataset(data.scaled, self.window_size_, backend)
        raw_errors, _ = self._compute_raw_errors(dataset, np.flatnonzero(dataset.usable_mask)[-_CALIBRATION_STEPS:])
        errors_by_output = np.unstack(raw_errors, axis=1)
        self.whitenings_ = [Whitening.fit(errors, data.min_errors) for errors in errors_by_output]
        self.error_scales_, scores = [], np.zeros(errors_by_output[0].shape)
        limits_by_output = self.forecast_limits, self.reconstruction_limits
        min_z_scores = np.ones(len(data.min_errors))
        for errors, whitening, limits in zip(errors_by_output, self.whitenings_, limits_by_output, strict=True):
            z_scores = np.where(self.signal_weights_ == 1, np.abs(whitening.condition_errors(errors)[0]), np.nan)
            scale, output_scores = ErrorScale.fit_and_score(z_scores, limits, min_z_scores, STEPS_PER_DAY, True)
            self.error_scales_.append(scale)
            scores = np.maximum(scores, output_scores)
        self.threshold_ = compute_rate_limited_threshold(scores, STEPS_PER_DAY) if len(scores) else 1.0

    def _explain(self, series: Series) -> Explanation:
        scaled = self.scaling_.transform(series.values)
        dataset = WindowDataset(scaled, self.window_size_, self._select_scoring_backend())
        raw_errors = np.full((len(scaled), 2, scaled.shape[1]), np.nan)
        raw_errors[dataset.usable_mask] = self._compute_raw_errors(dataset, np.flatnonzero(dataset.usable_mask))[0]
        (forecast_scores, forecast_errors), (level_scores, level_errors) = (
            _score_output(raw_errors[:, output], self.whitenings_[output], self.error_scales_[output])
            for output in range(2)
        )
        contributions = np.maximum(forecast_scores, level_scores)
        errors = np.where(level_scores > np.maximum(forecast_scores, 1), level_errors, forecast_errors)
        return Explanation(contributions.max(axis=1), contributions, self.scaling_.inverse_transform(scaled - errors))


def _score_output(raw_errors: Floats, whitening: Whitening, error_scale: ErrorScale) -> tuple[Floats, Floats]:
    """Return each signal's scores and signed conditional errors, which are NaN where `raw_errors` is."""
    z_scores, stds = whitening.condition_errors(raw_errors)
    # A missing error counts as 0. If it were skipped, a score could depend on steps before `context`.
    return error_scale.score_errors(np.nan_to_num(np.abs(z_scores))), z_scores * stds

"""`SpreadDetector`: variation within a step, such as spikes, hunting and chatter, which the step's mean hides."""

import numpy as np

from monitor.detectors.base import BaseDetector, Explanation, Floats, Series, Supervision
from monitor.detectors.quantiles import compute_median
from monitor.detectors.residual.error_scale import (
    ErrorLimits,
    ErrorScale,
    check_error_limits,
    compute_rate_limited_threshold,
    compute_resolutions,
    get_steps_per_day,
)


class SpreadDetector(BaseDetector):
    """Detects unusually large spreads. Its input is each step's maximum minus its minimum reading.

    A load change increases the spreads of most signals at once. So a second, tighter limit of `alone` × the baseline
    applies to the spreads after that common factor is divided out.

    Unless `adaptive`, the limits stay near those of the earlier training data, and the threshold rises where healthy
    data would alarm on over 5% of the days. With it, all training days count alike, and the threshold is 1.
    """

    def __init__(self, limits: ErrorLimits = ((1, 2.5), (5, 1.75)), alone: float = 2.0, adaptive: bool = False) -> None:
        super().__init__(Supervision.SEMI_SUPERVISED)
        check_error_limits([*limits, (1, alone)])
        self.limits = limits
        self.alone = alone
        self.adaptive = adaptive

    def _fit(self, series: Series) -> None:
        spreads = np.abs(series.values, order="F")
        self.median_spreads_ = np.where(self.observed_mask_, list(map(compute_median, spreads.T)), 0)
        resolutions = compute_resolutions(np.vstack([spreads, np.zeros(spreads.shape[1])]))
        min_errors = np.where(resolutions > 0, 2 * resolutions, np.inf)  # a signal with only 0 spreads is not scored
        steps_per_day = get_steps_per_day(series)
        self.error_scale_ = ErrorScale.fit(spreads, self.limits, min_errors, steps_per_day, not self.adaptive)
        self.isolated_error_scale_ = ErrorScale.fit(
            self._remove_common_factor(spreads), [(1, self.alone)], min_errors, steps_per_day, not self.adaptive
        )
        self.threshold_ = 1.0
        if not self.adaptive:
            self.threshold_ = compute_rate_limited_threshold(self._score_spreads(spreads[~series.gaps]), steps_per_day)

    def _explain(self, series: Series) -> Explanation:
        contributions = self._score_spreads(np.abs(series.values))
        expected = np.tile(self.median_spreads_, (len(contributions), 1))
        return Explanation(contributions.max(axis=1), contributions, expected)

    def _score_spreads(self, spreads: Floats) -> Floats:
        isolated_scores = self.isolated_error_scale_.score_errors(self._remove_common_factor(spreads))
        return np.maximum(self.error_scale_.score_errors(spreads), isolated_scores)

    def _remove_common_factor(self, spreads: Floats) -> Floats:
        """Divide each step's spreads by the median over the signals of spread / `median_spreads_`, if that is > 1."""
        factors = np.divide(
            np.nan_to_num(spreads), self.median_spreads_, where=self.median_spreads_ > 0, out=np.zeros(spreads.shape)
        )
        common_factors = np.sort(factors, axis=1)[:, [(spreads.shape[1] - 1) // 2]]
        return np.asarray(spreads / np.maximum(common_factors, 1))

"""`ShiftDetector`: a control chart on the errors of each signal's autoregressive forecast."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.detectors.base import BaseDetector, Explanation, Floats, Series, Supervision, check_integer
from monitor.detectors.scaling import MinMaxScaling, compute_median_changes
from monitor.detectors.threshold import pot_threshold

_MIN_THRESHOLD = 3.0
_MIN_ROWS_PER_LAG = 10  # with fewer, the autoregression would overfit, so its weights stay 0


class ShiftDetector(BaseDetector):
    """Detects persistent level shifts.

    Each signal is forecast from its last `lags` values. Its contribution is the absolute sum of its last `window_size`
    errors, divided by that sum's root mean square in training. The score is the largest contribution.

    The forecast tracks a signal that drifted in training, and reverts to the mean for a stationary signal. So a small
    persistent offset of a stationary signal accumulates, while further drift of a drifting signal does not.
    """

    def __init__(self, window_size: int = 12, lags: int = 4) -> None:
        super().__init__(Supervision.SEMI_SUPERVISED)
        check_integer("window_size", window_size)
        check_integer("lags", lags)
        self.window_size = window_size
        self.lags = lags

    @property
    def context(self) -> int:
        return self.window_size + self.lags

    def _fit(self, series: Series) -> None:
        self.scaling_ = MinMaxScaling.fit(series.values)
        scaled = self.scaling_.transform(series.values)
        self.means_ = np.nanmean(np.where(self.observed_mask_, scaled, 0), axis=0)
        self.weights_ = np.zeros((len(self.observed_mask_), self.lags))
        for signal, rows in enumerate(_get_trailing_windows(scaled - self.means_, self.lags + 1).swapaxes(0, 1)):
            complete_rows = rows[~np.isnan(rows).any(axis=1)]
            if len(complete_rows) >= _MIN_ROWS_PER_LAG * self.lags:
                self.weights_[signal] = np.linalg.lstsq(complete_rows[:, :-1], complete_rows[:, -1], rcond=1e-6)[0]

        error_sums, _ = self._compute_error_sums(scaled)
        sum_counts = np.maximum((~np.isnan(error_sums)).sum(axis=0), 1)
        root_mean_squares = np.sqrt(np.nansum(error_sums**2, axis=0) / sum_counts)
        # The lower bound keeps a change by one quantization step from raising an alarm.
        median_changes = compute_median_changes(scaled)
        self.sum_scales_ = np.maximum(root_mean_squares, np.where(median_changes > 0, median_changes, 1) / 2)
        scores = np.nan_to_num(self._explain(series).scores)
        self.threshold_ = max(pot_threshold(scores[~series.gaps]), _MIN_THRESHOLD)

    def _explain(self, series: Series) -> Explanation:
        error_sums, forecasts = self._compute_error_sums(self.scaling_.transform(series.values))
        contributions = np.abs(error_sums) / self.sum_scales_
        scores = np.fmax.reduce(contributions, axis=1)
        return Explanation(scores, contributions, self.scaling_.inverse_transform(forecasts))

    def _compute_error_sums(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Return the trailing error sums and the forecasts. Both are NaN for `lags` steps after a missing value."""
        lagged_values = _get_trailing_windows(scaled - self.means_, self.lags + 1)[..., :-1]
        forecasts = self.means_ + np.einsum("tsl,sl->ts", lagged_values, self.weights_)
        errors = scaled - forecasts
        error_sums = _get_trailing_windows(np.nan_to_num(errors), self.window_size, padding=0).sum(axis=2)
        return np.where(np.isnan(errors), np.nan, error_sums), forecasts


def _get_trailing_windows(values: Floats, window_size: int, padding: float = np.nan) -> Floats:
    """Return the window that ends at each step, as steps × signals × `window_size`, with `padding` before step 0."""
    padded = np.pad(values, ((window_size - 1, 0), (0, 0)), constant_values=padding)
    return sliding_window_view(padded, window_size, axis=0)

import numpy as np
import pandas as pd

from monitor.detectors import ShiftDetector
from tests.detectors.signals import make_noise, predict_frozen


def test_score_is_normalized_sum_of_autoregression_errors():
    signal = pd.Series(make_noise(600, 1)[:, 0]).rolling(3, min_periods=1).mean()
    lagged = pd.concat([(signal - signal.mean()).shift(lag) for lag in (1, 2)], axis=1)
    forecasts = signal.mean() + lagged @ np.linalg.lstsq(lagged[2:], (signal - signal.mean())[2:])[0]
    error_sums = (signal - forecasts).rolling(9, min_periods=1).sum()
    explanation = ShiftDetector(9, lags=2).fit(signal).explain(signal)
    np.testing.assert_allclose(explanation.expected[:, 0], forecasts, atol=1e-9)
    np.testing.assert_allclose(
        explanation.scores, (error_sums.abs() / np.sqrt((error_sums**2).mean())).fillna(0), atol=1e-9
    )


def test_detects_small_offset_of_stationary_signal_and_tolerates_random_walk():
    X = make_noise(3000, 2)
    X[:, 1] = X[:, 1].cumsum()
    X[2500:, 0] += 2
    alarms = predict_frozen(ShiftDetector().fit(X[:2000]), X)
    assert alarms[2000:2500].mean() < 0.02
    assert alarms[2512:].mean() > 0.95

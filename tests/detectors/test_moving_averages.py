import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from monitor.detectors import ExponentialMovingAverage, MovingAverage
from tests.detectors.signals import make_noise


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("alpha", [0, None, 0.5], ids=["simple", "default alpha", "alpha 0.5"])
def test_scores_and_band_match_naive_rolling_statistics(seed, alpha):
    rng = np.random.default_rng(seed)
    window_size, width = int(rng.integers(2, 80)), rng.uniform(1, 4)
    X = make_noise(2500, 2, seed).cumsum(axis=0) if seed % 2 else make_noise(2500, 2, seed)
    X[[700, 1500]] = 1e6  # must not leave a rounding error in the running sums
    if alpha == 0:
        detector = MovingAverage(window_size, width)
    else:
        detector = ExponentialMovingAverage(window_size, width, alpha=alpha)
    explanation, (low, high) = detector.fit(X[:500]).explain(X), detector.band(X)

    windows = sliding_window_view(X, window_size, axis=0)[:-1]
    exponential_window = pd.DataFrame(X).ewm(alpha=alpha or 2 / (window_size + 1), adjust=False)
    exponential_means = exponential_window.mean().to_numpy()[window_size - 1 : -1]
    centers = windows.mean(axis=2) if alpha == 0 else exponential_means
    stds = np.maximum(windows.std(axis=2), np.median(np.abs(np.diff(X[:500], axis=0)), axis=0) / 2)
    np.testing.assert_allclose(explanation.expected[window_size:], centers, atol=1e-7)
    np.testing.assert_allclose(
        explanation.scores[window_size:], (np.abs(X[window_size:] - centers) / stds).max(axis=1), atol=1e-6
    )
    np.testing.assert_allclose(high[window_size:], centers + width * stds, atol=1e-6)
    np.testing.assert_array_equal(explanation.scores > width, ((low > X) | (high < X)).any(axis=1))
    assert np.isnan([explanation.expected[:window_size], low[:window_size]]).all()


def test_width_1_flags_a_third_of_gaussian_noise():
    X = make_noise(5000, 1)
    assert MovingAverage(width=1).fit(X).predict(X).mean() == pytest.approx(0.33, abs=0.03)
    assert MovingAverage().fit(X).predict(X).mean() < 0.01


def test_first_change_of_constant_signal_is_outside_band():
    detector, X = MovingAverage().fit(np.full(100, 7.0)), np.append(np.full(100, 7.0), 7.1)
    assert np.flatnonzero(detector.predict(X)).tolist() == [100]
    assert [bound[100, 0] for bound in detector.band(X)] == [7, 7]


def test_calibration_leaves_about_one_alarm_day_per_month():
    train, test = np.random.default_rng(0).standard_t(3, (2, 360 * 24, 4))
    assert 4 < MovingAverage(calibrate=True).fit(train).predict(test).reshape(-1, 24).any(axis=1).sum() < 24


@pytest.mark.parametrize("options", [{"window_size": 1}, {"width": 0}, {"width": np.nan}, {"alpha": 0}, {"alpha": 2}])
def test_error_names_invalid_parameter(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ExponentialMovingAverage(**options)

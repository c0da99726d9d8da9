import numpy as np
import pytest

from monitor.detectors.neural.calibration import Whitening
from tests.detectors.signals import make_noise


def make_errors(step_count, seed):
    """Return four signals: the first three share a large common error, and the fourth is independent."""
    sources = make_noise(step_count, 5, seed)
    return sources[:, :4] * [0.2, 0.2, 0.2, 1] + sources[:, 4:] * [1, 1, -1, 0]


WHITENING = Whitening.fit(make_errors(4000, 0), np.full(4, 0.01))


def test_squared_error_matches_gaussian_conditional_distribution():
    covariance, error = WHITENING.covariance.astype(float), np.array([0.5, 1.0, -0.7, 2.0])
    coefficients = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    expected = (error[0] - coefficients @ error[1:]) ** 2 / (covariance[0, 0] - coefficients @ covariance[1:, 0])
    assert WHITENING.compute_squared_errors(error[None])[0, 0] == pytest.approx(expected)


def test_correlated_errors_score_low_and_inconsistent_signal_scores_high():
    consistent, inconsistent = WHITENING.compute_squared_errors(np.array([[2.0, 2, -2, 0], [2, 0, -2, 0]]))
    assert consistent.max() < 2
    assert inconsistent.argmax() == 1
    assert inconsistent.max() > 30


def test_healthy_squared_errors_average_1_with_missing_signals():
    healthy = make_errors(4000, 1)
    healthy[2000:, 1:3] = np.nan
    squared_errors = WHITENING.compute_squared_errors(healthy)
    assert np.isnan(squared_errors[2000:, 1:3]).all()
    np.testing.assert_allclose([squared_errors[:2000, 0].mean(), squared_errors[2000:, 0].mean()], 1, atol=0.25)


def test_few_training_faults_barely_change_result():
    faulty = make_errors(4000, 0)
    faulty[:40, 0] += 100
    probe = np.array([[2.0, 0, 0, 0]])
    actual = Whitening.fit(faulty, np.full(4, 0.01)).compute_squared_errors(probe)
    assert actual[0, 0] == pytest.approx(WHITENING.compute_squared_errors(probe)[0, 0], rel=0.2)


def test_extreme_error_does_not_raise_other_signals():
    squared_errors = WHITENING.compute_squared_errors(np.array([[1000.0, 0, 0, 0]]))[0]
    assert squared_errors[1:].max() < 1e-4 * squared_errors[0]

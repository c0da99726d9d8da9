import numpy as np
import pytest

from monitor.detectors import check_is_valid_window_size, compute_window_size, reverse_sliding_window, sliding_window
from tests.detectors.signals import make_cycles, make_noise


@pytest.mark.parametrize(("stride", "starts"), [(1, range(7)), (3, [0, 3, 6]), (4, [0, 4, 6])])
def test_sliding_window_and_reverse_match_naive_loops(stride, starts):
    X, scores = make_noise(10, 2), make_noise(len(starts), 1)[:, 0]
    np.testing.assert_array_equal(sliding_window(X, 4, stride), [X[start : start + 4].ravel() for start in starts])
    expected_means = [scores[[start <= step < start + 4 for start in starts]].mean() for step in range(10)]
    assert reverse_sliding_window(scores, 4, stride, 10) == pytest.approx(expected_means)


def test_rejects_oversized_window_and_wrong_score_count():
    with pytest.raises(ValueError, match="does not fit"):
        sliding_window([1, 2], 3, 1)
    with pytest.raises(ValueError, match="each of the 7 windows"):
        reverse_sliding_window([1, 2], 4, 1, 10)


@pytest.mark.parametrize("window_size", [0, -1, 2.5, True, None, "auto"])
def test_rejects_invalid_window_size(window_size):
    with pytest.raises(ValueError, match="window_size"):
        check_is_valid_window_size(window_size)


@pytest.mark.parametrize("method", ["fft", "acf", "mwf"])
def test_estimates_period_despite_missing_values(method):
    X = make_cycles(1200)
    X[500:505] = np.nan
    assert compute_window_size(X, method) == compute_window_size(X[:, 0], method) == 24


def test_mwf_does_not_average_two_unrelated_minima(shared_data):
    temperatures = np.load(shared_data / "benchmarks" / "ucr" / "010_DISTORTEDCIMIS44AirTemperature6.npz")["train"]
    assert compute_window_size(temperatures, "mwf") == pytest.approx(24, abs=1)


def test_suss_estimate_grows_with_period_and_threshold():
    short_period, long_period = (np.sin(2 * np.pi * np.arange(3000) / period) for period in (50, 200))
    assert 25 < compute_window_size(short_period, "suss") < compute_window_size(long_period, "suss") <= 400
    assert compute_window_size(long_period, "suss", threshold=0.7) < compute_window_size(long_period, "suss")


def test_respects_bounds_and_default_window_size():
    assert compute_window_size(make_cycles(1200), "acf", lower_bound=30) == 48
    assert compute_window_size(make_cycles(1200), "acf", relative_lower_bound=0.05) == 72
    assert compute_window_size(np.ones(100), "fft", default_window_size=16) == 16
    with pytest.raises(ValueError, match="finds no window size"):
        compute_window_size(make_cycles(1200), "acf", upper_bound=20)

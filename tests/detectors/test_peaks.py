import numpy as np
import pandas as pd
import pytest

from monitor.detectors import PeakDetector, detector_from_bytes
from tests.detectors.signals import make_noise


def find_reference_peaks(values, window_size, threshold, influence):
    filtered, peaks = values.copy(), np.zeros(len(values), dtype=bool)
    for step in range(window_size, len(values)):
        recent = filtered[step - window_size : step]
        if abs(values[step] - recent.mean()) > threshold * recent.std():
            peaks[step] = True
            filtered[step] = influence * values[step] + (1 - influence) * filtered[step - 1]
    return peaks


@pytest.mark.parametrize(("signal_count", "min_signals"), [(1, 1), (2, 2), (4, 3), (7, 3)])
@pytest.mark.parametrize(("settings", "span"), [((35, 3, 0.8), 24), ((50, 2.5, 0.1), 7)])
def test_uncalibrated_alarms_match_reference_rule(signal_count, min_signals, settings, span):
    X = np.random.default_rng(signal_count).standard_t(5, (3000, signal_count))
    peaks = pd.DataFrame([find_reference_peaks(values, *settings) for values in X.T]).T
    expected = (peaks.rolling(span, min_periods=1).max().sum(axis=1) >= min_signals) & peaks.any(axis=1)
    assert expected.any()
    np.testing.assert_array_equal(PeakDetector(*settings, span=span, calibrate=False).fit(X).predict(X), expected)


def test_calibration_leaves_about_one_alarm_day_per_month():
    train, test = np.random.default_rng(0).standard_t(3, (2, 360 * 24, 4))

    def count_alarm_days_per_month(detector):
        return detector.fit(train).predict(test).reshape(-1, 24).any(axis=1).sum() / 12

    assert count_alarm_days_per_month(PeakDetector(calibrate=False)) > 5
    assert 0.3 < count_alarm_days_per_month(PeakDetector()) < 2
    assert PeakDetector(threshold=50).fit(train).threshold_ == 50


def test_quantization_step_is_no_peak_but_large_jump_is():
    X = np.repeat([20, 20.5, 21, 20.5, 20], 100)
    detector = PeakDetector().fit(X)
    assert not detector.predict(X).any()
    X[450] = 24
    assert np.flatnonzero(detector.predict(X)).tolist() == [450]


def test_level_change_across_gap_is_no_peak_and_scoring_resumes():
    X = make_noise(500)
    X[200:205], X[205:] = np.nan, X[205:] + 30
    X[260] += 30
    assert (np.flatnonzero(PeakDetector().fit(make_noise()).predict(X)[200:261]) + 200).tolist() == [260]


def test_constant_and_binary_signals_do_not_count_toward_min_signals():
    X = np.column_stack([make_noise(500, 2), np.ones(500), np.arange(500) // 50 % 2])
    detector = PeakDetector().fit(X)
    X[300, :2] += 20
    assert detector.predict(X)[300]


def test_accepts_per_signal_window_size_threshold_and_influence():
    X, signal_settings = np.random.default_rng(0).standard_t(4, (3000, 3)), [(35, 3, 0.8), (28, 4, 0.1), (70, 2.5, 0.5)]
    peaks = np.column_stack(
        [find_reference_peaks(values, *settings) for values, settings in zip(X.T, signal_settings, strict=True)]
    )
    detector = PeakDetector(*zip(*signal_settings, strict=True), min_signals=1, calibrate=False).fit(X)
    np.testing.assert_array_equal(detector.explain(X).contributions > detector.threshold_, peaks)
    np.testing.assert_array_equal(detector_from_bytes(detector.to_bytes()).predict(X), peaks.any(axis=1))
    with pytest.raises(ValueError, match="one for each of the 2 signals"):
        detector.fit(X[:, :2])

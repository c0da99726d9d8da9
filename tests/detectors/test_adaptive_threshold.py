import numpy as np
import pytest

from monitor import detectors
from monitor.detectors import MTADTCGA, BaseDetector, Explanation, MovingAverage, detector_from_bytes
from monitor.detectors.adaptive_threshold import DriftingThreshold, ResidualTail
from tests.detectors.signals import make_cycles, make_noise


class IdentityDetector(BaseDetector):
    def _explain(self, series):
        return Explanation(series.values[:, 0])


class DriftingDetector(IdentityDetector):
    def __init__(self, risk=0.003):
        super().__init__()
        self.risk = risk

    def _fit(self, series):
        self.threshold_ = detectors.pot_threshold(series.values)
        self.tail_ = ResidualTail.fit(series.values[:, 0], self.threshold_, self.risk)

    def _create_tracker(self):
        return DriftingThreshold(self.threshold_, self.tail_)


def make_scores(step_count, seed):
    return (make_noise(step_count, 8, seed) ** 2).sum(axis=1)


TRAINING_SCORES = make_scores(2000, seed=0)
with_both_thresholds = pytest.mark.parametrize("detector_class", [IdentityDetector, DriftingDetector])
with_alarm_lengths = pytest.mark.parametrize(
    ("detector_class", "step_count"), [(IdentityDetector, 274), (DriftingDetector, 202)]
)


def test_threshold_stays_frozen_while_faults_are_occasional():
    detector, scores = IdentityDetector().fit(TRAINING_SCORES), make_scores(20_000, seed=1) / 2
    scores[np.arange(20_000) % 1500 < 10] += 200
    assert (detector.explain(scores).thresholds == detector.threshold_).all()


@pytest.mark.parametrize("risk", [0.002, 0.02])
@pytest.mark.parametrize("factor", [1, 1000])
def test_drifting_alarm_rate_stays_near_risk_after_scores_shift(risk, factor):
    alarms = DriftingDetector(risk).fit(TRAINING_SCORES).predict(factor * make_scores(20_000, seed=1))
    assert risk / 5 < alarms[200:].mean() < 2 * risk


@with_both_thresholds
@pytest.mark.parametrize("factor", [1.5, 2, 3, 10, 1e6])
def test_alarm_rate_is_under_2_percent_after_shift(detector_class, factor):
    assert detector_class().fit(TRAINING_SCORES).predict(factor * make_scores(40_000, seed=1)).mean() < 0.02


@with_alarm_lengths
def test_long_anomaly_alarms_until_bucket_is_empty_and_later_rise_alarms(detector_class, step_count):
    scores = make_scores(2000, seed=1) / 2
    scores[500:] += 200
    scores[1500:1508] += 2000
    alarms = detector_class().fit(TRAINING_SCORES).predict(scores)
    assert alarms[500 : 500 + step_count].all()
    assert alarms[510 + step_count : 1500].mean() < 0.01
    assert alarms[1500:1503].all()


def test_alarm_ends_while_smoothed_score_of_spike_decays():
    detector, X = MTADTCGA(max_steps=2).fit(make_cycles(1000, 1)), make_cycles(300, 1, seed=1)
    X[100] += 10
    detection = detector.explain(X)
    assert (detection.scores[100:190] > 1.5 * detector.threshold_).all()
    assert detection.alarms[100]
    assert not detection.alarms[150:190].any()


def test_threshold_returns_to_frozen_one_after_shift_ends():
    detector, scores = IdentityDetector().fit(TRAINING_SCORES), make_scores(1000, seed=1) / 4
    scores[100:500] += 1e6
    thresholds = detector.explain(scores).thresholds
    assert thresholds[499] > 1e6
    assert (thresholds[500 + 2 * 168 :] == detector.threshold_).all()


@pytest.mark.parametrize(("detector_class", "ratio"), [(IdentityDetector, 1), (DriftingDetector, 1.5)])
def test_gradual_rise_alarms_near_frozen_threshold(detector_class, ratio):
    detector, scores = detector_class().fit(TRAINING_SCORES), np.linspace(8, 100, 3000)
    assert np.flatnonzero(detector.predict(scores))[0] == np.argmax(scores > ratio * detector.threshold_)


@with_both_thresholds
def test_thresholds_ignore_gaps_units_chunking_and_later_scores(detector_class):
    detector, scores = detector_class().fit(TRAINING_SCORES), make_scores(600, seed=1)
    scores[50:] += 200
    expected = detector.explain(scores).thresholds
    stream = detector_from_bytes(detector.to_bytes()).stream()
    streamed = [stream.push(chunk).thresholds for chunk in np.split(scores, [1, 100, 310])]
    np.testing.assert_array_equal(np.concatenate(streamed), expected)
    np.testing.assert_array_equal(detector.explain(np.r_[scores[:100], 1e9]).thresholds, expected[:101])
    np.testing.assert_array_equal(detector.explain(np.r_[np.full(50, np.nan), scores]).thresholds[50:], expected)
    rescaled = detector_class().fit(1e-6 * TRAINING_SCORES)
    np.testing.assert_allclose(rescaled.explain(1e-6 * scores).thresholds, 1e-6 * expected)


@with_alarm_lengths
def test_constant_scores_alarm_only_when_they_change(detector_class, step_count):
    alarms = detector_class().fit(np.zeros(100)).predict(np.repeat([0, 1], 1000))
    assert np.flatnonzero(alarms).tolist() == list(range(1000, 1000 + step_count))


@pytest.mark.parametrize("class_name", ["MTADTCGA", "DBSCANDetector", "RelationDetector", "ShiftDetector"])
def test_default_detector_stops_alarming_after_shift_unless_frozen(class_name):
    train, shifted = make_cycles(500), make_cycles(1500, seed=1) + np.array([30, 0, 0, 0])
    detector = MTADTCGA(max_steps=2) if class_name == "MTADTCGA" else getattr(detectors, class_name)()
    alarms = detector.fit(train).predict(shifted)
    assert alarms[20:90].all()
    assert alarms[350:].mean() < 0.02
    detector.adaptive_threshold = False
    assert detector.fit(train).predict(shifted).mean() > 0.9


def test_narrow_band_keeps_its_threshold():
    assert MovingAverage(width=1).fit(make_noise(500, 1)).predict(make_noise(3000, 1, seed=1)).mean() > 0.25


def test_rejects_risk_near_peak_rate():
    with pytest.raises(ValueError, match="for an adaptive threshold"):
        MTADTCGA(risk=0.07, level=0.5)

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from monitor.detectors import BaseDetector, Explanation, Series, Supervision, pot_threshold
from tests.detectors.signals import make_noise


class FirstSignalDetector(BaseDetector):
    def _explain(self, series):
        return Explanation(series.values[:, 0])


def test_default_threshold_uses_training_scores_outside_gaps():
    X = np.abs(make_noise(5000, 1))
    X[:2000] = np.nan
    detector = FirstSignalDetector().fit(X)
    assert detector.threshold_ == pot_threshold(X[2000:])
    assert detector.predict([np.nan, 1, 9]).tolist() == [False, False, True]
    assert detector.fit(10 * X).threshold_ == pytest.approx(10 * pot_threshold(X[2000:]))


def test_rejects_negative_scores():
    with pytest.raises(ValueError, match="0 or more"):
        FirstSignalDetector().fit([-1.0, 2.0])


def test_unfitted_detector_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        FirstSignalDetector().check_is_fitted()


def test_supervised_detector_receives_labels():
    class SupervisedDetector(FirstSignalDetector):
        def _fit(self, series, y):
            self.threshold_ = series.values[np.equal(y, 0)].max()

    assert SupervisedDetector(Supervision.SUPERVISED).fit([1, 2, 9], [0, 0, 1]).threshold_ == 2
    with pytest.raises(ValueError, match="supervised"):
        SupervisedDetector(Supervision.SUPERVISED).fit([1, 2, 9])
    with pytest.raises(ValueError, match="one label"):
        SupervisedDetector(Supervision.SUPERVISED).fit([1, 2, 9], [0])


def test_dataframe_converts_to_utc_times_and_nan():
    index = pd.date_range("2024-07-01 02:00", periods=2, freq="h", tz="Europe/Paris")
    series = Series.from_array(pd.DataFrame({"a": pd.array([1, None], dtype="Int64"), "b": [True, False]}, index))
    np.testing.assert_array_equal(series.values, [[1, 1], [np.nan, 0]])
    assert series.times[0] == np.datetime64("2024-07-01T00:00")


def test_predict_proba_min_max_scales_scores():
    detector = FirstSignalDetector().fit([1.0])
    assert detector.predict_proba([2, 4, 3]).tolist() == [0, 1, 0.5]
    assert detector.predict_proba([0.3, 0.3]).tolist() == [0.3, 0.3]
    with pytest.raises(ValueError, match="probability"):
        detector.predict_proba([2, 2])


def test_predict_confidence_matches_exceed_formula_with_or_without_fit():
    reference, scores, n = np.arange(40.0), [3.0, 35.0, 36.5, 99.0], 40
    expected = []
    for score in scores:
        p = ((reference <= score).sum() + 1) / (n + 2)
        anomaly_confidence = sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n - 4 + 1, n + 1))
        expected.append(anomaly_confidence if score > 35.1 else 1 - anomaly_confidence)
    assert FirstSignalDetector().predict_confidence(scores, reference, 0.1, True) == pytest.approx(expected)
    assert FirstSignalDetector().fit(reference).predict_confidence(scores, reference, 0.1) == pytest.approx(expected)


def test_stream_retains_only_context_steps_and_ignores_refit():
    input_lengths = []

    class DifferenceDetector(BaseDetector):
        context = 2

        def _fit(self, series):
            self.scale_, self.threshold_ = series.values.max(), 1.0

        def _explain(self, series):
            input_lengths.append(len(series.times))
            return Explanation(pd.Series(series.values[:, 0]).diff(2).to_numpy() / self.scale_)

    X = pd.Series(np.arange(6.0) ** 2, pd.date_range("2024", periods=6, freq="h"))
    detector = DifferenceDetector().fit([2])
    stream = detector.stream()
    detector.fit([100])
    assert [stream.push(X[step : step + 1]).scores[0] for step in range(6)] == [0, 0, 2, 4, 6, 8]
    assert input_lengths == [1, 2, 3, 3, 3, 3]

import numpy as np
import pandas as pd
import pytest

from monitor.detectors import BaseDetector, Explanation

TIMES = pd.date_range("2024-03-31", periods=8, freq="h", tz="Europe/Paris")  # spans a change of the UTC offset
FRAME = pd.DataFrame({"flow": [2, 0, 0, 0, 0, 0, 0, 0], "speed": [0, 0, 3, 4, 0, 0, 0, 5]}, TIMES)


class SumDetector(BaseDetector):
    def _fit(self, series):
        self.threshold_ = 1.0

    def _explain(self, series):
        return Explanation(series.values.sum(axis=1), series.values)


def test_frames_have_index_and_columns_of_input():
    detector = SumDetector().fit(FRAME)
    detection = detector.explain(FRAME)
    pd.testing.assert_frame_equal(detection.to_frame("contributions"), FRAME.astype(float))
    expected = pd.DataFrame({"score": FRAME.sum(axis=1).astype(float), "threshold": 1.0, "alarm": FRAME.any(axis=1)})
    pd.testing.assert_frame_equal(detection.to_frame(), expected)
    assert list(detector.explain(FRAME.to_numpy()).to_frame("contributions")) == ["flow", "speed"]
    assert list(SumDetector().fit(FRAME["flow"]).explain(FRAME["flow"]).to_frame("contributions")) == ["flow"]
    with pytest.raises(ValueError, match="does not compute"):
        detection.to_frame("expected")


def test_intervals_are_half_open_and_merge_within_max_gap():
    detector = SumDetector().fit(FRAME)
    assert detector.explain(FRAME).to_intervals().to_numpy().tolist() == [
        [TIMES[0], TIMES[1], 1, 2, "flow"],
        [TIMES[2], TIMES[4], 2, 4, "speed"],
        [TIMES[7], TIMES[7] + pd.Timedelta(hours=1), 1, 5, "speed"],
    ]
    merged = detector.explain(FRAME.to_numpy()).to_intervals(max_gap=1)
    assert merged.to_numpy().tolist() == [[0, 4, 4, 4, "speed"], [7, 8, 1, 5, "speed"]]
    assert detector.stream().push(FRAME[:1]).to_intervals()["end"].tolist() == [TIMES[1]]
    assert detector.explain(FRAME * 0).to_intervals().shape == (0, 5)


@pytest.mark.parametrize("frequency", ["10min", "2h"])
def test_rejects_other_sampling_step_but_not_missing_row(frequency):
    detector = SumDetector().fit(FRAME)
    resampled = FRAME.set_axis(pd.date_range("2024", periods=8, freq=frequency))
    with pytest.raises(ValueError, match="sampling step of 1:00:00"):
        detector.predict(resampled)
    np.testing.assert_array_equal(detector.predict(resampled.to_numpy()), detector.predict(FRAME))
    assert len(detector.predict(FRAME.drop(TIMES[1]))) == 7


def test_rejects_unsorted_times_but_not_end_of_daylight_saving_time():
    detector = SumDetector().fit(FRAME)
    for unsorted in FRAME[::-1], FRAME.iloc[[3, 0, 5, 1, 7, 2, 6, 4]]:
        with pytest.raises(ValueError, match="sort_index"):
            detector.predict(unsorted)
    utc_times = pd.date_range("2024-10-27", periods=8, freq="15min", tz="UTC")
    assert SumDetector().fit(FRAME.set_axis(utc_times.tz_convert("Europe/Paris").tz_localize(None))).is_fitted()


def test_errors_name_the_columns():
    with pytest.raises(ValueError, match=r"see the columns \['index'\]"):
        SumDetector().fit(FRAME.reset_index())
    with pytest.raises(ValueError, match=r"\['flow', 'speed'\].*got \['flow'\]"):
        SumDetector().fit(FRAME).predict(FRAME[["flow"]])

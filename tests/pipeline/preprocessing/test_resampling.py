import numpy as np
import pandas as pd
import pytest

from monitor.core.arrays import make_hour_index
from monitor.core.time import HOUR
from monitor.pipeline.preprocessing.resampling import resample_readings
from tests.support.pumps import START


def resample_signal(minutes, values, hours=3, angles=()):
    readings = pd.Series(values, pd.to_timedelta(minutes, "min") + pd.Timestamp(START), float, name="x")
    return resample_readings([readings], make_hour_index(START, START + hours * HOUR, HOUR), HOUR, angles)


def test_mean_is_time_weighted():
    hourly = resample_signal([0, 45, 90], [10, 50, 20])
    assert hourly.mean["x"].iloc[:2].tolist() == [20, 35]
    assert (hourly.low["x"].iloc[0], hourly.high["x"].iloc[0], hourly.last["x"].iloc[0]) == (10, 50, 50)
    assert np.isnan(hourly.mean["x"].iloc[2])


def test_placeholder_has_no_value_and_ends_previous_reading():
    hourly = resample_signal([0, 10, 50, 60], [6, np.nan, 12, np.nan])
    assert hourly.mean["x"].iloc[0] == 9
    assert np.isnan(hourly.mean["x"].iloc[1])
    assert hourly.placeholders["x"].iloc[:2].tolist() == [pytest.approx(1 / 3), 1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [([350, 10], 0), ([340, 10], 355), ([-170, 160], 175), ([90, 120], 105), ([360, 360], 360), ([400, 420], 410)],
)
def test_mean_of_angle_is_circular(values, expected):
    assert resample_signal([0, 30], values, angles=["x"]).mean["x"].iloc[0] == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([44, 6553.5, 46, 45, 45, 45], 45),
        ([44, 0, 0, 46, 45, 45], 45),
        ([0, 0, 0, 46, 45, 45], np.nan),
        ([10, 20, 30, 40, 50, 60], np.nan),
        ([45, 45, 45, 45, 45, 45.1], np.nan),
    ],
)
def test_trimmed_mean_omits_only_isolated_minority(values, expected):
    np.testing.assert_equal(resample_signal(range(0, 60, 10), values).trimmed["x"].iloc[0], expected)


def test_starts_are_rises_from_near_zero():
    hourly = resample_signal(range(0, 180, 10), [0, 9, 0, 8, 9, 0, 9, 9, 0, 0, 0, 0, 5, 9, 5, 9, 5, 9])
    np.testing.assert_equal(hourly.starts["x"].tolist(), [2, 1, np.nan])


def test_mean_of_constant_is_exact():
    assert (resample_signal([1, 8, 23, 61, 77, 130], [0.1] * 6).mean["x"] == 0.1).all()


@pytest.mark.parametrize("seed", range(10))
def test_mean_equals_per_minute_reference(seed):
    rng = np.random.default_rng(seed)
    minutes = np.unique(rng.integers(-60, 24 * 60, 60))
    values = np.where(rng.random(len(minutes)) < 0.1, np.nan, rng.normal(size=len(minutes)))
    per_minute = np.full(26 * 60, np.nan)
    for minute, value in zip(minutes + 60, values, strict=True):
        per_minute[minute : minute + 60] = value
    has_reading = np.isin(np.arange(24), minutes[~np.isnan(values)] // 60)
    expected = pd.DataFrame(per_minute.reshape(26, 60)[1:25]).mean(axis=1).where(has_reading)
    np.testing.assert_allclose(resample_signal(minutes, values, 24).mean["x"], expected)

"""Tests of `ScheduleDetector` on a generated meter with a weekday schedule."""

import numpy as np
import pandas as pd
import pytest

from monitor.detectors import ScheduleDetector, detector_from_bytes

OFF_LOAD, ON_LOAD = 10.0, 50.0
WEEKEND = slice("2024-02-10", "2024-02-11")


def make_meter(start="2024-02-05", day_count=14, step="1h", seed=1, timezone="UTC"):
    """Return a load that is on from 08:00 to 18:00 local time on weekdays, with noise of standard deviation 1."""
    times = pd.date_range(start, periods=pd.Timedelta(days=day_count) // pd.Timedelta(step), freq=step, tz=timezone)
    is_on = (times.day_of_week < 5) & (times.hour >= 8) & (times.hour < 18)
    noise = np.random.default_rng(seed).standard_normal(len(times))
    return pd.Series(np.where(is_on, ON_LOAD, OFF_LOAD) + noise, times)


def make_training_meter(day_count=28, **options):
    return make_meter("2024-01-01", day_count, seed=0, **options)


def compute_scores(detector, meter):
    return pd.Series(detector.decision_function(meter), meter.index)


@pytest.fixture(scope="module")
def detector():
    return ScheduleDetector().fit(make_training_meter())


@pytest.mark.parametrize("day_count", [13, 28])
@pytest.mark.parametrize("step", ["10min", "1h", "2h"])
def test_detects_load_left_on_over_weekend(day_count, step):
    train, meter = make_training_meter(day_count, step=step), make_meter(step=step)
    train.iloc[::11] = np.nan
    meter.loc[WEEKEND] = ON_LOAD
    detector = ScheduleDetector().fit(train)
    scores = compute_scores(detector, meter)
    assert scores.loc[WEEKEND].median() == pytest.approx(2, abs=0.25)
    assert scores.drop(scores.loc[WEEKEND].index).max() < 1
    assert detector.context == pd.Timedelta(days=7) // pd.Timedelta(step)


@pytest.mark.parametrize(("load", "is_alarm_expected"), [(26, False), (35, True)])
def test_threshold_is_halfway_to_high_level(detector, load, is_alarm_expected):
    meter = make_meter()
    meter.loc[WEEKEND] = load
    assert ((compute_scores(detector, meter).loc[WEEKEND] > 1) == is_alarm_expected).all()


def test_explains_only_scheduled_signals():
    def add_noise_signal(meter):
        return pd.DataFrame({"noise": np.random.default_rng(5).standard_normal(len(meter)), "power": meter})

    frame = add_noise_signal(make_meter())
    frame.loc[WEEKEND] = ON_LOAD
    explanation = ScheduleDetector().fit(add_noise_signal(make_training_meter())).explain(frame)
    alarms = explanation.scores > 1
    assert alarms.sum() == 48
    assert not explanation.contributions[:, 0].any()
    assert np.isnan(explanation.expected[:, 0]).all()
    np.testing.assert_allclose(explanation.expected[alarms, 1], OFF_LOAD, atol=4)


def test_holiday_raises_no_alarm(detector):
    meter = make_meter()
    meter.loc["2024-02-06":"2024-02-08"] = OFF_LOAD
    assert not detector.predict(meter).any()


def test_holiday_in_two_training_weeks_causes_no_later_alarm():
    train = make_training_meter(14)
    train.loc["2024-01-03"] = OFF_LOAD
    detector = ScheduleDetector().fit(train)
    assert detector.scheduled_signals_.tolist() == [0]
    assert not detector.predict(make_meter()).any()


def test_fault_in_training_does_not_mask_later_fault():
    train, meter = make_training_meter(), make_meter()
    train.loc["2024-01-13":"2024-01-14"] = meter.loc[WEEKEND] = ON_LOAD
    assert compute_scores(ScheduleDetector().fit(train), meter).loc[WEEKEND].min() > 1


@pytest.mark.parametrize(("train_start", "test_start"), [("2024-03-01", "2024-04-01"), ("2024-09-27", "2024-10-28")])
def test_daylight_saving_change_raises_no_alarm(train_start, test_start):
    detector = ScheduleDetector().fit(make_meter(train_start, 28, seed=0, timezone="Europe/Paris"))
    assert detector.scheduled_signals_.tolist() == [0]
    assert not detector.predict(make_meter(test_start, timezone="Europe/Paris")).any()


def test_drift_raises_no_alarm_and_does_not_mask_fault(detector):
    meter = make_meter(day_count=56)
    meter += np.linspace(0, 60, len(meter))
    assert not detector.predict(meter).any()
    meter.loc["2024-03-30"] += ON_LOAD - OFF_LOAD
    assert compute_scores(detector, meter).loc["2024-03-30"].min() > 1


def test_drift_during_long_gap_raises_no_alarm(detector):
    meter = make_meter(day_count=35)
    meter.loc["2024-02-10":"2024-03-01"] = np.nan
    meter.loc["2024-03-02":] += 30
    assert not detector.predict(meter).any()


@pytest.mark.parametrize("day_count", [13, 56])
@pytest.mark.parametrize("seed", range(5))
def test_ignores_random_load_with_mild_daily_cycle(day_count, seed):
    step_count = 24 * day_count
    noise = np.random.default_rng(seed).standard_normal(step_count + 35)
    values = np.convolve(noise, np.ones(36) / 6, "valid") + np.sin(2 * np.pi * np.arange(step_count) / 24)
    assert not ScheduleDetector().fit(values).decision_function(values + 100).any()


def test_hours_without_training_data_score_zero():
    train, meter = make_training_meter(), make_meter()
    train[train.index.day_of_week == 6] = np.nan
    meter.loc[WEEKEND] = ON_LOAD
    scores = compute_scores(ScheduleDetector().fit(train), meter)
    assert scores.loc["2024-02-10"].min() > 1
    assert not scores.loc["2024-02-11"].any()


def test_scores_zero_without_times_after_fit_with_times(detector):
    assert not detector.decision_function(make_meter().to_numpy() + 100).any()


def test_stream_and_context_reproduce_batch_scores():
    detector = ScheduleDetector().fit(make_training_meter(step="10min"))
    meter = make_meter(day_count=35, step="10min")
    meter += np.linspace(0, 30, len(meter))
    expected_scores, stream = detector.decision_function(meter), detector.stream()
    chunk_scores = [stream.push(meter.iloc[start : start + 700]).scores for start in range(0, len(meter), 700)]
    np.testing.assert_allclose(np.concatenate(chunk_scores), expected_scores)
    context_scores = detector.decision_function(meter.iloc[-500 - detector.context :])
    np.testing.assert_allclose(context_scores[-500:], expected_scores[-500:])


def test_saved_model_is_small_and_gives_identical_scores(detector):
    data, meter = detector.to_bytes(), make_meter()
    assert len(data) < 2000
    np.testing.assert_array_equal(detector_from_bytes(data).decision_function(meter), detector.decision_function(meter))

import numpy as np
import pandas as pd
import pytest

from monitor.detectors import ForecastBand, RelationDetector, SpreadDetector, WearDetector
from tests.detectors.signals import make_cycles, make_noise, predict_frozen

TRAIN, HEALTHY = make_cycles(), make_cycles(480, seed=1)


def test_relation_alarms_for_duration_of_offset_within_training_range():
    faulty = HEALTHY.copy()
    faulty[200:260, 1] += 1.2
    explanation = RelationDetector().fit(TRAIN).explain(faulty)
    assert (explanation.scores[204:260] > 1).all()
    assert (explanation.scores[200:204] > 0.6).all()
    assert (explanation.scores[262:] < 1).all()
    assert (explanation.contributions[204:260].argmax(axis=1) == 1).all()
    assert np.mean(faulty[200:260, 1] - explanation.expected[200:260, 1]) == pytest.approx(1.2, abs=0.1)


def test_forecast_tolerates_load_change_and_alarms_on_single_signal_jump():
    def make_load_signals(seed):
        load = np.repeat(np.random.default_rng(seed).uniform(0, 5, 100), 15)
        return load[:, None] * [1, 2, 3, 4] + 0.05 * make_noise(seed=seed)

    detector, values = ForecastBand().fit(make_load_signals(0)), make_load_signals(1)
    assert not detector.predict(values).any()
    values[700, 0] += 2
    assert detector.predict(values)[700]


@pytest.mark.parametrize("detector_class", [RelationDetector, ForecastBand])
def test_given_signal_has_no_contribution(detector_class):
    faulty = HEALTHY.copy()
    faulty[200:220, 0] += 9
    assert not detector_class(given=[0]).fit(TRAIN).explain(faulty).contributions[:, 0].any()


@pytest.mark.parametrize("detector_class", [RelationDetector, ForecastBand])
def test_expected_values_stay_in_training_range_when_given_signal_leaves_it(detector_class):
    values = HEALTHY.copy()
    values[200:220, 0] += 1000
    explanation = detector_class(given=[0]).fit(TRAIN).explain(values)
    assert np.nanmax(np.abs(explanation.expected)) <= np.abs(np.vstack([TRAIN, HEALTHY])).max() + 1e-6
    assert explanation.scores.max() < 1


def test_adaptive_spread_limit_follows_later_training_data():
    spreads = 1 + np.abs(make_noise(24 * 80))
    spreads[24 * 50 :: 24, 0] = 40
    test_spreads = spreads[-48:]
    assert SpreadDetector(adaptive=True).fit(spreads).explain(test_spreads).scores.max() < 1
    assert SpreadDetector().fit(spreads).explain(test_spreads).scores.max() > 1


def test_recently_added_signal_is_scored_without_affecting_others():
    train, faulty = TRAIN.copy(), HEALTHY.copy()
    train[:1100, 3] = np.nan
    faulty[200:230, 3] += 3
    explanation = RelationDetector().fit(train).explain(faulty)
    assert explanation.contributions[210, 3] > 1 > explanation.contributions[:, :3].max()


def test_uses_time_of_day_from_datetime_index():
    def to_hourly_series(values):
        return pd.Series(values[:, 0], pd.date_range("2024", periods=len(values), freq="h", tz="UTC"))

    detector = RelationDetector().fit(to_hourly_series(TRAIN))
    assert not detector.predict(to_hourly_series(HEALTHY)).any()
    assert detector.predict(to_hourly_series(np.roll(HEALTHY, 12, axis=0))).any()
    with pytest.raises(ValueError, match="DatetimeIndex"):
        detector.predict(HEALTHY[:, 0])


def test_detects_wear_that_spans_half_the_training_data():
    values = make_cycles(4000)
    values[2000:, 2] += np.linspace(0, 2, 2000)
    assert not RelationDetector(limits=[(167, 6)]).fit(values).predict(values)[-1]
    assert predict_frozen(WearDetector().fit(values), values)[-1]


@pytest.mark.parametrize(("change", "is_wear"), [(np.linspace(0, 1, 1000), True), (np.arange(1000) >= 500, False)])
def test_steady_rise_is_wear_and_step_of_same_size_is_not(change, is_wear):
    values = make_cycles(4000)
    values[3000:, 2] += 1.2 * change
    detector = WearDetector(limits=[(167, 9)], trend_gain=2.25).fit(values)
    assert predict_frozen(detector, values)[-1] == is_wear


@pytest.mark.parametrize(("seasonal_shift", "is_wear"), [(0, True), (1, False)])
def test_drift_is_no_wear_while_most_signals_leave_the_old_model(seasonal_shift, is_wear):
    values = make_noise(4000)
    values[3000:] += seasonal_shift * np.linspace(0, 1.5, 1000)[:, None]
    values[3000:, 2] += np.linspace(0, 12, 1000)
    assert predict_frozen(WearDetector().fit(values), values)[-1] == is_wear


def test_signal_that_was_at_rest_has_no_wear():
    values = make_cycles(4000)
    valve = np.where(np.arange(4000) < 3000, 0, 30 + 10 * values[:, 0])
    values = np.column_stack([values, valve])
    assert not predict_frozen(WearDetector().fit(values), values).any()


def test_wear_alarm_ends_within_six_steps_of_the_repair():
    values = make_cycles(4000)
    detector = WearDetector().fit(values)
    values[3000:3500, 2] += 3
    assert np.flatnonzero(predict_frozen(detector, values))[-1] in range(3499, 3506)


def test_spread_detects_isolated_signal_among_larger_load_changes():
    spreads = np.random.default_rng(0).uniform(0.8, 1.2, (2000, 5))
    spreads[::12] *= 10
    detector = SpreadDetector().fit(spreads)
    spreads[1001, 2] = 6
    assert np.flatnonzero(detector.predict(spreads)).tolist() == [1001]


@pytest.mark.parametrize("limits", [[], [(2, 3)], [(1, 0)]])
def test_rejects_invalid_limits(limits):
    with pytest.raises(ValueError, match="odd number"):
        RelationDetector(limits)


def test_recent_first_change_of_set_point_is_not_wear():
    values = make_cycles(4000)
    set_point = (np.arange(4000) >= 3000) * 1.0
    values = np.column_stack([values + 3 * set_point[:, None] * [1, 0, 0, 0], set_point])
    assert not WearDetector(given=[4]).fit(values).predict(values)[-500:].any()
    assert predict_frozen(WearDetector().fit(values), values)[-500:].all()

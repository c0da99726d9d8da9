"""Signal types, data checks and stops, with a profile fitted on 30 days of a pump and applied to 40."""

import numpy as np
import pytest

from monitor.core.arrays import make_hour_index
from monitor.core.enums import Problem, State
from monitor.core.time import HOUR
from monitor.pipeline.preprocessing.inputs import prepare_inputs
from monitor.pipeline.preprocessing.profile import Profile, fit_profile
from monitor.pipeline.preprocessing.resampling import resample_readings
from monitor.settings.models import DeviceSettings
from tests.support.pumps import START, get_time, make_pump_readings, mask_period

PUMP = make_pump_readings(40)
FAULT_START, FAULT_ROW = get_time(35), 35 * 24


def preprocess_readings(readings, sparse=(), **settings):
    """Return the profile and the inputs. NaN is a placeholder, but a missing reading in the `sparse` signals."""
    series = [readings[name].dropna() if name in sparse else readings[name] for name in readings]
    device_settings = DeviceSettings(**settings)
    profile = fit_profile(resample_readings(series, make_hour_index(START, get_time(30), HOUR), HOUR), device_settings)
    assert Profile.from_bytes(profile.to_bytes()) == profile
    return profile, prepare_inputs(
        resample_readings(series, make_hour_index(START, get_time(40), HOUR), HOUR), profile, device_settings
    )


def overwrite_period(readings, hours, start=FAULT_START, **values):
    return readings.assign(
        **{name: readings[name].mask(mask_period(readings, start, hours), value) for name, value in values.items()}
    )


def add_stops(readings, is_off):
    noise = np.random.default_rng(0).uniform(0, 0.1, len(readings))
    return readings.assign(**{name: readings[name].mask(is_off, noise) for name in ("flow", "current")})


def test_healthy_device_has_no_problems():
    _, inputs = preprocess_readings(PUMP)
    assert not inputs.problems.to_numpy().any()
    assert (inputs.states == State.SCORED).all()


def test_infers_signal_kinds_unless_configured():
    steps = np.arange(len(PUMP))
    readings = PUMP.assign(
        energy=PUMP["current"].cumsum(),
        record=steps * 1.0,
        valve=(steps // 100 % 2) * 1.0,
        lab=PUMP["heat"].where(steps % 24 == 0),
        constant=5.0,
    )
    profile, inputs = preprocess_readings(readings, sparse=["lab"], signals={"heat": {"kind": "ignored"}})
    kinds = {name: signal_type.kind for name, signal_type in profile.signal_types.items()}
    assert kinds == dict.fromkeys(["flow", "current", "pressure"], "measurement") | {
        "heat": "ignored",
        "energy": "counter",
        "record": "ignored",
        "valve": "setpoint",
        "lab": "slow",
        "constant": "setpoint",
    }
    assert inputs.values["lab"].notna().all()
    assert not inputs.problems.to_numpy().any()


def test_counter_rate_skips_reset():
    total = np.cumsum(np.resize([1.0, 2.5, 2.75], len(PUMP)))
    _, inputs = preprocess_readings(
        PUMP.assign(energy=total - total[3 * FAULT_ROW + 1] * (np.arange(len(PUMP)) > 3 * FAULT_ROW))
    )
    rates = inputs.values["energy"]
    np.testing.assert_allclose(rates.dropna(), 6.25)
    assert rates.isna().sum() == 4  # the first hour, and three around the reset


def test_slow_signal_is_filled_for_hold_hours():
    readings = PUMP.assign(lab=PUMP["heat"].where(np.arange(len(PUMP)) % 72 == 0))
    _, inputs = preprocess_readings(readings, sparse=["lab"], signals={"lab": {"hold_hours": 5}})
    assert inputs.values["lab"].iloc[FAULT_ROW : FAULT_ROW + 7].notna().tolist() == [True] * 6 + [False]


@pytest.mark.parametrize(
    ("value", "problem"),
    [(np.nan, Problem.PLACEHOLDER), (0, Problem.DROPOUT), (1e6, Problem.IMPOSSIBLE), (60.5, Problem.FROZEN)],
)
def test_bad_signal_is_masked_while_others_are_scored(value, problem):
    _, inputs = preprocess_readings(overwrite_period(PUMP, 8, heat=value))
    assert (inputs.problems["heat"].iloc[FAULT_ROW + 3 : FAULT_ROW + 8] == problem).all()
    assert inputs.values["heat"].iloc[FAULT_ROW + 3 : FAULT_ROW + 8].isna().all()
    assert not inputs.problems.iloc[FAULT_ROW + 8 :].to_numpy().any()
    assert (inputs.states == State.SCORED).all()


def test_detects_jump_impossible_value_and_silence():
    readings = overwrite_period(
        overwrite_period(overwrite_period(PUMP, 0.6, heat=300), 1, pressure=7.5), 5, flow=np.nan
    )
    _, inputs = preprocess_readings(readings, sparse=["flow"], signals={"pressure": {"possible": {"high": 7}}})
    assert inputs.problems.iloc[FAULT_ROW].tolist() == [Problem.SILENT, Problem.NONE, Problem.IMPOSSIBLE, Problem.JUMP]


def test_frozen_limit_adapts_to_recurring_flat_runs():
    readings = PUMP
    for day in range(2, 40, 3):
        readings = overwrite_period(readings, 6, get_time(day), heat=60.5)
    assert not preprocess_readings(readings)[1].problems.to_numpy().any()
    problems = preprocess_readings(overwrite_period(readings, 30, heat=60.5))[1].problems["heat"]
    assert problems.iloc[[FAULT_ROW + 19, FAULT_ROW + 29]].tolist() == [Problem.NONE, Problem.FROZEN]


def test_all_zero_and_repeated_rows_are_bad_data():
    readings = overwrite_period(PUMP, 2, **dict.fromkeys(PUMP, 0))
    _, inputs = preprocess_readings(overwrite_period(readings, 6, get_time(37), **PUMP.iloc[0]))
    assert np.flatnonzero(inputs.states == State.BAD_DATA).tolist() == [
        FAULT_ROW,
        FAULT_ROW + 1,
        *range(FAULT_ROW + 50, FAULT_ROW + 54),
    ]


def test_retired_signal_is_not_silent():
    _, inputs = preprocess_readings(overwrite_period(PUMP, 1000, get_time(10), heat=np.nan), sparse=["heat"])
    assert not inputs.problems.to_numpy().any()


@pytest.mark.parametrize("has_stopped_before", [True, False])
def test_stop_is_off_then_starting(has_stopped_before):
    nights = (PUMP.index.hour < 5) & has_stopped_before
    _, inputs = preprocess_readings(add_stops(PUMP, nights | mask_period(PUMP, FAULT_START, 5)), starting_hours=2)
    assert inputs.states[FAULT_ROW - 1 : FAULT_ROW + 8].tolist() == [
        State.SCORED,
        *[State.OFF] * 5,
        *[State.STARTING] * 2,
        0,
    ]
    assert not inputs.problems.to_numpy().any()


def test_long_dropout_in_training_does_not_hide_stops():
    _, inputs = preprocess_readings(overwrite_period(add_stops(PUMP, PUMP.index.hour < 5), 200, get_time(3), heat=0))
    assert (inputs.states[FAULT_ROW : FAULT_ROW + 5] == State.OFF).all()


def test_device_pausing_within_every_hour_is_running():
    _, inputs = preprocess_readings(add_stops(PUMP, (PUMP.index.minute == 20) | (PUMP.index.day_of_week == 6)))
    assert (inputs.states[FAULT_ROW : FAULT_ROW + 24] == State.SCORED).all()
    assert (inputs.states[FAULT_ROW + 72 : FAULT_ROW + 96] == State.OFF).all()


def test_idle_auxiliary_is_no_stop():
    is_running = np.arange(len(PUMP)) // 50 % 2
    readings = PUMP.assign(
        spare_flow=is_running * PUMP["flow"], spare_current=is_running * PUMP["current"], more=PUMP["heat"]
    )
    assert (preprocess_readings(readings)[1].states == State.SCORED).all()


def test_running_rule_applies_to_ignored_signal():
    readings = PUMP.assign(mode=2.0 - mask_period(PUMP, FAULT_START, 4))
    _, inputs = preprocess_readings(
        readings, running={"signal": "mode", "above": 1.5}, signals={"mode": {"kind": "ignored"}}
    )
    assert np.flatnonzero(inputs.states == State.OFF).tolist() == list(range(FAULT_ROW, FAULT_ROW + 4))


@pytest.mark.parametrize(("start", "hours"), [(FAULT_START, 24), (get_time(20), 16 * 24)])
def test_two_zero_signals_are_dropouts_while_others_are_normal(start, hours):
    _, inputs = preprocess_readings(
        overwrite_period(PUMP.assign(more=PUMP["flow"] + 5), hours, start, heat=0, pressure=0)
    )
    assert (inputs.problems[["heat", "pressure"]].iloc[FAULT_ROW + 5 : FAULT_ROW + 24] == Problem.DROPOUT).all(
        axis=None
    )
    assert (inputs.states[FAULT_ROW + 6 : FAULT_ROW + 24] == State.SCORED).all()


def test_first_stop_with_exact_zeros_is_confirmed_by_other_signal():
    _, inputs = preprocess_readings(
        overwrite_period(PUMP.assign(more=PUMP["heat"] + 5), 24, flow=0, current=0, heat=PUMP["heat"] - 15)
    )
    assert (inputs.states[FAULT_ROW : FAULT_ROW + 24] == State.OFF).all()


def test_device_trained_only_on_stop_is_learning_once_it_runs():
    _, inputs = preprocess_readings(overwrite_period(PUMP, FAULT_ROW, START, flow=0, current=0))
    assert (inputs.states[FAULT_ROW:] == State.LEARNING).all()


def test_nonzero_error_counts_are_no_first_start():
    error_counts = 3.0 * mask_period(PUMP, FAULT_START, 24)
    assert (
        preprocess_readings(PUMP[["flow", "heat"]].assign(errors=error_counts, retries=error_counts))[1].states
        == State.SCORED
    ).all()


def test_load_reporting_on_change_is_zero_for_whole_stop():
    weekend = PUMP.index.day_of_week >= 5
    readings = PUMP.assign(**{name: PUMP[name].mask(weekend, 0) for name in ("flow", "current")})
    _, inputs = preprocess_readings(readings.mask(readings.eq(0) & readings.shift().eq(0)), sparse=["flow", "current"])
    assert ((inputs.states == State.OFF) == weekend[::3]).all()
    assert not inputs.problems.to_numpy().any()


@pytest.mark.parametrize(("serialize", "message"), [(Profile.to_bytes, "Cannot decompress"), (Profile.to_json, "JSON")])
def test_profile_loads_from_both_stored_formats_unless_truncated(serialize, message):
    profile, _ = preprocess_readings(PUMP)
    assert Profile.from_bytes(serialize(profile)) == profile
    with pytest.raises(ValueError, match=message):
        Profile.from_bytes(serialize(profile)[:-9])

"""Events on machines that stop, cycle, are curtailed, or log bad readings."""

import re

import numpy as np
import pandas as pd
import pytest

from monitor.worker.run import run_job
from tests.support.machines import (
    DETECTORS,
    get_elapsed_hours,
    list_queue,
    make_chiller_readings,
    make_times,
    make_turbine_readings,
    run_detection,
)
from tests.support.pumps import (
    HOUR,
    add_overheating,
    assert_same_results,
    get_time,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
)


def mask_days(days, start, hours, minutes=10):
    return mask_period(pd.Series(0, make_times(days, minutes)), start, hours)


def stop_pump(readings, is_stopped):
    return readings.assign(
        **{name: readings[name].mask(is_stopped, 0) for name in ("flow", "current", "pressure")},
        heat=readings["heat"] - 35 * is_stopped,
    )


def test_calms_are_off_and_raise_no_event():
    result = run_detection(make_turbine_readings(45))
    states = result.states.set_index("timestamp")["state"]
    is_calm = result.hourly.query("signal == 'wind'").set_index("timestamp")["high"] < 3.5
    assert is_calm[get_time(21) :].sum() > 50
    assert set(states[is_calm][get_time(21) :]) == {"off"}
    assert result.events.empty


def test_outage_in_wind_is_one_event_that_names_the_wind():
    readings = make_turbine_readings(50, is_down=mask_days(50, get_time(33), 9 * 24))
    [event] = list_queue(readings, signals={"wind": {"unit": "m/s"}})
    assert (event.kind, event.severity, event.signals.split(";")[0]) == ("process", "high", "power")
    assert event.sentence.startswith(("Stopped for 8 days while wind was above", "Stopped for 9 days while wind was"))
    assert get_time(33) <= event.start < event.raised_at < get_time(35)
    assert event.end >= get_time(42)


def test_short_stop_in_wind_raises_no_event():
    assert list_queue(make_turbine_readings(45, is_down=mask_days(45, get_time(33, 8), 4))) == []


def test_curtailment_is_limited_and_raises_no_event():
    is_curtailed = mask_days(45, get_time(30), 72)
    result = run_detection(make_turbine_readings(45, limit=np.where(is_curtailed, 900.0, 3000.0)))
    limited = result.states.query("state == 'limited'")["timestamp"]
    assert len(limited) > 10
    assert limited.between(get_time(30), get_time(33)).all()
    assert result.events.empty


@pytest.mark.parametrize(("hours", "event_count"), [(20, 0), (30, 1)])
@pytest.mark.parametrize("settings", [{}, {"running": {"signal": "current", "above": 5}}], ids=["inferred", "rule"])
def test_stop_of_continuous_machine_is_event_after_one_day(hours, event_count, settings):
    readings = make_pump_readings(35)
    queue = list_queue(stop_pump(readings, mask_period(readings, get_time(30), hours)), **settings)
    expected = (get_time(30), get_time(31), "Stopped for 30 hours, far longer than it usually stops")
    assert [(event.start, event.raised_at, event.sentence) for event in queue] == [expected] * event_count


def test_weekends_and_one_long_weekend_raise_no_event():
    readings = make_pump_readings(50)
    is_stopped = (readings.index.day_of_week >= 5) | mask_period(readings, get_time(36), 96)
    assert list_queue(stop_pump(readings, is_stopped)) == []


def test_stop_without_demand_is_normal_after_relearn_days():
    readings = make_pump_readings(70, minutes=60)
    [event] = list_queue(stop_pump(readings, readings.index >= get_time(25)), relearn_days=20)
    assert (event.start, event.end, event.ongoing) == (get_time(25), get_time(45), False)


def test_cycling_machine_is_scored_and_its_fault_is_found():
    readings = make_chiller_readings(35)
    readings["brine"] += 4 * mask_period(readings, get_time(30), 12)
    result = run_detection(readings)
    assert set(result.states.set_index("timestamp")["state"][get_time(21) :]) == {"scored"}
    [event] = result.events.itertuples()
    assert (event.start, event.signals.split(";")[0]) == (get_time(30), "brine")


def test_short_cycling_at_the_usual_duty_is_event():
    is_faulty = mask_days(35, get_time(30), 12, minutes=5)
    [event] = list_queue(make_chiller_readings(35, cycle_hours=np.where(is_faulty, 0.16, 0.75)))
    assert event.start == get_time(30)
    assert re.match("(power|current) starting [56] times an hour, against 1 usually", event.sentence)


def test_higher_draw_while_on_is_event():
    readings = make_chiller_readings(35)
    readings["current"] *= 1 + 0.25 * mask_period(readings, get_time(30), 12)
    [event] = list_queue(readings)
    assert (event.start, event.signals.split(";")[0]) == (get_time(30), "current")


def test_failure_of_cycling_compressor_is_a_stop_event():
    readings = make_chiller_readings(35, is_down=mask_days(35, get_time(30), 20, minutes=5))
    readings["brine"] += 8 * mask_period(readings, get_time(30), 20)
    [event] = list_queue(readings)
    assert event.sentence.startswith("Stopped for 20 hours")


def test_continuous_running_is_no_stop_although_idle_signals_read_zero():
    readings = make_chiller_readings(60)
    is_on = readings["power"] > 0
    for day, hours in (24, 12), (33, 12), (42, 12), (55, 16):  # the last is too long for a recurring blip
        is_on |= mask_period(readings, get_time(day), hours)
    readings = readings.assign(power=11.0 * is_on, current=19.0 * is_on, brine=readings["brine"] + 2 * is_on)
    readings = readings.assign(**{f"unloaded {number}": (8.0 + number) * ~is_on for number in range(4)})
    result = run_detection(readings, detectors=[*DETECTORS, "dbscan", "peaks"])
    assert "off" not in set(result.states.set_index("timestamp")["state"][get_time(55) :])
    assert (result.events["start"].between(get_time(54, 20), get_time(55, 4))).any()


def test_rarely_active_signal_is_no_load():
    readings = make_pump_readings(45)
    is_active = sum(mask_period(readings, get_time(day), 5) for day in (3, 6, 9, 12)) > 0
    readings = readings.assign(drain=3.3 * is_active, purge=1.7 * is_active, vent=2.1 * is_active)
    assert "off" not in set(run_detection(readings).states["state"])


def test_repeated_register_values_raise_one_event_and_hide_no_fault():
    readings = add_overheating(make_pump_readings(60, minutes=10), get_time(52), 10)
    for day in range(25, 60, 2):
        readings.loc[get_time(day, 15.5), "heat"] = 6553.5
    queue = list_queue(readings)
    assert (queue[0].start, queue[0].sentence) == (
        get_time(25, 15),
        "heat had single readings far from all others, for 1 hour",
    )
    assert [(event.start, event.kind) for event in queue[1:]] == [(get_time(52), "process")]


def test_known_reboots_raise_event_only_when_frequent():
    readings = make_pump_readings(60, minutes=10)
    for day, hour in [(22, 3), (36, 3), (43, 3), *((50, hour) for hour in range(0, 16, 2))]:
        readings.loc[get_time(day, hour + 0.5)] = 0
    first, frequent = list_queue(readings)
    assert first.start == get_time(22, 3)
    assert (frequent.start, frequent.end, frequent.raised_at) == (get_time(50), get_time(50, 15), get_time(50, 11))
    assert frequent.sentence.startswith("All signals had frequent single bad readings")


def test_new_code_is_event_and_known_code_is_not():
    readings = make_pump_readings(40)
    codes = 7 * (mask_period(readings, get_time(5), 2) | mask_period(readings, get_time(28), 2))
    [event] = list_queue(readings.assign(code=codes + 41 * mask_period(readings, get_time(33), 5)))
    assert (event.start, event.sentence) == (get_time(33), "code shows the new value 41, for 5 hours")


def test_alarm_bits_of_one_trip_share_one_event():
    readings = make_pump_readings(40)
    starts = {"low_oil": get_time(30), "trip": get_time(30, 1), "door_open": get_time(36)}
    bits = {name: 1 * mask_period(readings, start, 3) for name, start in starts.items()}
    assert [event.sentence for event in list_queue(readings.assign(**bits))] == [
        "low_oil shows the new value 1, for 4 hours; also new values in trip",
        "door_open shows the new value 1, for 3 hours",
    ]


def test_angle_that_wraps_is_not_scored():
    readings = make_pump_readings(45, minutes=10)
    hours = get_elapsed_hours(readings.index)
    assert list_queue(readings.assign(heading=(300 + 90 * np.sin(hours / 19) + 40 * np.sin(hours / 53)) % 360)) == []


def test_signal_at_its_clip_level_is_not_frozen():
    readings = make_pump_readings(40)
    hours = get_elapsed_hours(readings.index)
    humidity = 80 + 21 * np.sin(hours / 9) + 30 * mask_period(readings, get_time(30), 60) * (1 - np.sin(hours / 9))
    assert "data" not in [event.kind for event in list_queue(readings.assign(humidity=humidity.clip(None, 100)))]


def test_valve_that_first_opens_fully_is_not_frozen():
    readings = make_pump_readings(40)
    valve = np.where(mask_period(readings, get_time(30), 12), 100, 80 + 15 * np.sin(get_elapsed_hours(readings.index)))
    assert "data" not in [event.kind for event in list_queue(readings.assign(valve=valve))]


def test_frozen_signal_with_missing_hours_is_data_event():
    readings = make_pump_readings(35, minutes=60)
    is_frozen = mask_period(readings, get_time(30), 24)
    readings["heat"] = readings["heat"].mask(is_frozen, 60.5).mask(is_frozen & (readings.index.hour % 3 == 2))
    assert "heat froze at 60.5" in " ".join(event.sentence for event in list_queue(readings))


def test_change_of_unit_is_one_data_event_and_new_scale_is_monitored():
    readings = make_pump_readings(110, minutes=60)
    readings["current"] += 5 * mask_period(readings, get_time(100), 12)
    readings.loc[get_time(30) :, "current"] *= 1000
    change, fault = list_queue(readings)
    assert (change.kind, change.start, change.ongoing) == ("data", get_time(30), False)
    assert (fault.kind, fault.start, fault.signals.split(";")[0]) == ("process", get_time(100), "current")


def test_bad_data_of_unrelated_signal_does_not_suppress_fault():
    readings = add_overheating(make_pump_readings(35), get_time(30), 10)
    readings["door"] = 20 + np.random.default_rng(1).normal(size=len(readings))
    readings.loc[mask_period(readings, get_time(30, 1), 12), "door"] = 20.5
    assert sorted(event.kind for event in list_queue(readings)) == ["data", "process"]


def test_frozen_logger_is_one_event_although_one_signal_passes_the_checks():
    readings = make_pump_readings(40)
    readings["valve"] = readings["flow"] / 2 + np.random.default_rng(0).normal(0, 0.2, len(readings))
    is_frozen = mask_period(readings, get_time(30), 60)
    readings = readings.mask(pd.Series(is_frozen, readings.index), axis=0).ffill()
    readings["valve"] += is_frozen * np.random.default_rng(1).normal(30, 0.2, len(readings))
    events = run_detection(readings).events
    assert set(zip(events["kind"], events["status"], strict=True)) == {("data", "candidate"), ("process", "set_aside")}


def test_broken_limit_is_named_beside_larger_deviation():
    readings = add_overheating(make_pump_readings(35), get_time(30), 10)
    readings["level"] = 5 + np.random.default_rng(1).normal(size=len(readings)).clip(-2, 2)
    readings.loc[get_time(30, 4), "level"] = 7.6
    [event] = list_queue(readings, signals={"level": {"limits": {"high": 7.5}, "unit": "m"}})
    assert event.sentence.startswith("heat")
    assert event.sentence.endswith("; level above its limit of 7.5 m")


def test_device_with_only_inputs_has_no_failed_detector():
    readings = make_pump_readings(30)
    result = run_detection(readings, signals={name: {"kind": "input"} for name in readings})
    assert set(result.states["state"]) == {"learning", "scored"}


def test_input_explains_other_signals_and_is_not_blamed():
    readings = make_pump_readings(35)
    readings["outdoor"] = 10 + np.random.default_rng(1).normal(size=len(readings))
    readings["outdoor"] += 9 * mask_period(readings, get_time(30), 30)
    assert [event.signals for event in list_queue(readings)] == ["outdoor"]
    assert list_queue(readings, signals={"outdoor": {"kind": "input"}}, detectors=[*DETECTORS, "dbscan"]) == []


@pytest.mark.parametrize(("setpoint", "severity", "is_flagged"), [(50, "high", False), (80, "medium", True)])
def test_event_under_unseen_setpoint_says_so_and_is_not_high(setpoint, severity, is_flagged):
    readings = make_pump_readings(35)
    is_affected = mask_period(readings, get_time(30), 48)
    readings = readings.assign(heat=readings["heat"] + 25 * is_affected, target=np.where(is_affected, setpoint, 50.0))
    [event] = (event for event in list_queue(readings) if event.kind == "process")
    assert event.severity == severity
    assert event.sentence.endswith("; target outside all that the models have seen") == is_flagged


def test_weekly_blip_becomes_normal():
    readings = make_pump_readings(80, minutes=10)
    for day in range(24, 80, 5):
        readings.loc[get_time(day, 9.5), "pressure"] += 0.7
    starts = [event.start for event in list_queue(readings)]
    assert starts[0] == get_time(24, 9)
    assert starts[-1] < get_time(50)


def add_two_faults(readings):
    readings = add_overheating(readings, get_time(36), 12)
    return readings.assign(pressure=readings["pressure"] - 0.8 * (readings.index >= get_time(30)))


def test_second_fault_during_long_event_is_its_own_event():
    first, second = list_queue(add_two_faults(make_pump_readings(40)))
    assert (first.start, first.ongoing, first.signals.split(";")[0]) == (get_time(30), True, "pressure")
    assert (second.start, second.signals) == (get_time(36), "heat")


@pytest.mark.slow
def test_novelty_detectors_raise_no_second_fault_on_healthy_signals():
    readings = add_overheating(make_pump_readings(75, minutes=60), get_time(62), 24)
    readings["pressure"] -= 1.5 * (readings.index >= get_time(45))
    queue = list_queue(readings, detectors=[*DETECTORS, "dbscan", "peaks", "tcga"])
    assert [event.signals.split(";")[0] for event in queue] == ["pressure", "heat"]


@pytest.mark.parametrize(("is_fading", "event_count"), [(False, 1), (True, 0)])
def test_shutdown_is_expected_only_after_fading_duty(is_fading, event_count):
    readings = make_pump_readings(100, minutes=60)
    daily_hours = np.where(is_fading & (readings.index >= get_time(55)), 6, 16)
    is_stopped = (readings.index.hour >= daily_hours) | (readings.index >= get_time(93))
    sentences = [event.sentence for event in list_queue(stop_pump(readings, is_stopped))]
    assert [sentence.startswith("Stopped for 7 days") for sentence in sentences] == [True] * event_count


def test_solar_plant_is_not_expected_to_run_in_warm_nights():
    times = make_times(70, minutes=30)
    hours, noise = get_elapsed_hours(times), np.random.default_rng(0).normal(size=(3, len(times)))
    sun = np.clip(-np.cos(hours / 24 * 2 * np.pi), 0, None) * (0.8 + 0.2 * np.sin(hours / 31))
    module = 5 + np.clip(hours / 24 - 45, 0, None) + 25 * sun - 3 * np.cos(hours / 24 * 2 * np.pi) + 0.3 * noise[0]
    signals = {"power": 80 * sun * (1 + 0.01 * noise[1]), "current": 120 * sun * (1 + 0.01 * noise[2])}
    queue = list_queue(pd.DataFrame(signals | {"module": module}, times).round(2))
    assert [event.sentence for event in queue if "operation" in event.detectors] == []


def test_pumps_that_take_weekly_turns_have_no_dropouts():
    readings = make_pump_readings(60, minutes=60)
    is_first = get_elapsed_hours(readings.index) // 168 % 2 == 0
    current = readings.pop("current")
    queue = list_queue(readings.assign(current_a=current * is_first, current_b=current * ~is_first))
    assert [event.sentence for event in queue if event.start >= get_time(21)] == []


def test_meter_that_loses_its_base_load_is_event_and_holiday_is_not():
    times = make_times(45, minutes=60)
    is_open = (times.day_of_week < 5) & (times.hour >= 8) & (times.hour < 17) & ~mask_days(45, get_time(33), 24, 60)
    noise = np.random.default_rng(0).normal(size=(2, len(times)))
    meter = np.where(mask_days(45, get_time(39), 30, 60), 3, 40 + 70 * is_open) * (1 + 0.02 * noise[0])
    [event] = list_queue(pd.DataFrame({"meter": meter, "outdoor": 10 + noise[1]}, times))
    assert (event.start, event.end) == (get_time(39), get_time(39, 30))


def test_wear_is_found_on_single_shift():
    readings = make_pump_readings(150, minutes=60)
    readings["heat"] += 0.05 * np.clip((readings.index - get_time(50)) / (24 * HOUR), 0, None)
    is_shift = (readings.index.day_of_week < 5) & (readings.index.hour >= 6) & (readings.index.hour < 14)
    queue = list_queue(stop_pump(readings, ~is_shift), detectors=["wear"])
    assert queue[0].signals.startswith("heat")
    assert get_time(50) < queue[0].raised_at < get_time(140)


def test_event_of_only_signal_does_not_refer_to_other_signals():
    readings = add_overheating(make_pump_readings(35), get_time(30), 24)[["heat"]]
    readings["heat"] += 40 * mask_period(readings, get_time(30), 24)
    [event] = list_queue(readings, detectors=["relation"])
    assert "above its usual value" in event.sentence


def test_only_signal_that_leaves_its_range_by_half_is_event():
    readings = make_pump_readings(40, minutes=60)[["heat"]]
    assert list_queue(readings) == []
    high, low = readings["heat"].max(), readings["heat"].min()
    readings.loc[mask_period(readings, get_time(33), 12), "heat"] += high - readings["heat"].median() + (high - low) / 2
    [event] = list_queue(readings)
    assert abs(event.start - get_time(33)) <= 3 * HOUR


def test_single_meter_left_on_over_weekend_is_event():
    times = make_times(45, minutes=60)
    is_open = ((times.day_of_week < 5) & (times.hour >= 8) & (times.hour < 17)) | mask_days(
        45, get_time(36, 17), 63, 60
    )
    meter = pd.DataFrame({"meter": 12 + 40 * is_open + np.random.default_rng(0).normal(size=len(times))}, times)
    [event] = list_queue(meter)
    assert "schedule" in event.detectors
    assert event.start < get_time(37) < get_time(39) < event.end


@on_sqlite
@pytest.mark.slow
@pytest.mark.parametrize("machine", ["turbine", "stopped pump", "two faults"])
def test_job_gives_same_events_in_batches_and_keeps_their_ids(new_site, machine):
    pump = make_pump_readings(42)
    readings = {
        "turbine": make_turbine_readings(42, is_down=mask_days(42, get_time(30), 9 * 24)),
        "stopped pump": stop_pump(pump, mask_period(pump, get_time(30), 9 * 24)),
        "two faults": add_two_faults(pump),
    }[machine]
    at_once, incremental, first_ids = new_site(), new_site(), {}
    load_readings(at_once, readings)
    assert run_job(at_once) == []
    for day in (30.2, 31, 33, 36.1, 36.4, 38, 40, 43):
        load_readings(incremental, readings[: get_time(day)])
        assert run_job(incremental) == []
        for event in read_export(incremental, "events").itertuples():
            assert first_ids.setdefault(event.start, event.id) == event.id
    assert len(first_ids) == (2 if machine == "two faults" else 1)
    assert_same_results(at_once, incremental)

import numpy as np
import pandas as pd
import pytest

from monitor import detect_events
from monitor.simulator import simulate_plant
from tests.support.pumps import get_time, make_pump_readings
from tests.support.sisters import SISTERS_ONLY, add_offset, make_sisters, select_from

WITH_RELATION = {"detectors": ["relation", "sisters"], "voters": ["relation", "sisters"]}


def detect_queue(readings, settings=SISTERS_ONLY, **options):
    return detect_events(readings, settings, **options).events.query("status != 'set_aside'")


def make_fleet_with_hot_pump(count, days, **period):
    readings = make_sisters(count, days)
    return readings | {"pump-0": add_offset(readings["pump-0"], "heat", 9, **period)}


def test_fault_from_the_first_reading_is_one_event_that_ends_after_relearn_days():
    [event] = detect_queue(make_fleet_with_hot_pump(4, 70)).itertuples()
    assert (event.device, event.signals, event.detectors) == ("pump-0", "heat", "sisters")
    assert (event.start, event.end) == (get_time(14), get_time(44))
    assert "above what its sisters show" in event.sentence


@pytest.mark.parametrize(("verdict", "end_day"), [("fault", 49), ("expected", 20)])
def test_verdict_decides_how_long_a_distance_stays_an_event(verdict, end_day):
    label = {"device": "pump-0", "start": get_time(14), "end": get_time(20), "verdict": verdict}
    [event] = detect_queue(make_fleet_with_hot_pump(3, 50), labels=[label]).itertuples()
    assert event.end.floor("D") == get_time(end_day)


def test_event_ends_with_the_repair():
    [event] = detect_queue(make_fleet_with_hot_pump(3, 40, last_day=23)).itertuples()
    assert get_time(23) <= event.end <= get_time(26)


def test_distance_that_grows_after_it_became_normal_is_a_new_event():
    readings = make_fleet_with_hot_pump(3, 70)
    readings["pump-0"] = add_offset(readings["pump-0"], "heat", 9, first_day=49)
    assert detect_queue(readings)["start"].tolist() == [get_time(14), get_time(63)]


def test_neither_of_two_devices_is_blamed():
    assert detect_queue(make_fleet_with_hot_pump(2, 22)).empty


def test_distance_within_the_spread_among_sisters_is_no_event():
    readings = make_sisters(5, 22)
    offsets = dict(zip(readings, [9, 5, 0, -4, -8], strict=True))
    assert detect_queue({name: add_offset(frame, "heat", offsets[name]) for name, frame in readings.items()}).empty


def shuffle_signals(readings):
    return readings.apply(lambda column: np.random.default_rng(len(column.name)).permutation(column))


@pytest.mark.parametrize("change", [lambda readings: readings * [3, 2, 1.5, 1], shuffle_signals])
def test_device_with_the_same_columns_but_other_behaviour_is_compared_only_if_its_type_is_stated(change):
    readings = make_fleet_with_hot_pump(4, 22)
    readings["pump-0"] = change(readings["pump-0"])
    assert detect_queue(readings).empty
    assert set(detect_queue(readings, SISTERS_ONLY | {"type": "Pumps"})["device"]) == {"pump-0"}


def test_machines_of_different_sizes_under_field_conditions_raise_no_sister_event():
    plant = simulate_plant(104, days=18, inject_faults=False, field_conditions=True)
    readings = {device.name: device.readings.resample("30min").first() for device in plant.devices}
    readings = {name: frame for name, frame in readings.items() if "compressor" in name}
    assert not detect_queue(readings)["detectors"].str.contains("sisters").any()


def test_no_distance_is_an_event_where_most_devices_have_one():
    readings = make_sisters(5, 22)
    for name, signal in ("pump-0", "heat"), ("pump-1", "flow"), ("pump-2", "current"):
        readings[name][signal] *= 1.25
    assert detect_queue(readings, SISTERS_ONLY | {"type": "Pumps"}).empty
    del readings["pump-2"]
    assert detect_queue(readings, SISTERS_ONLY | {"type": "Pumps"})["device"].tolist() == ["pump-0", "pump-1"]


def test_fault_in_the_first_hours_of_a_new_device_does_not_become_its_usual_distance():
    readings = make_sisters(4, 20)
    readings["pump-3"] = select_from(add_offset(readings["pump-3"], "heat", 9, 17.2, 18), 17)
    [event] = detect_queue(readings).itertuples()
    assert (event.device, event.signals.split(";")[0]) == ("pump-3", "heat")


def test_sister_with_one_extra_signal_is_compared():
    readings = {name: frame.join((frame * 1.1).add_suffix(" 2")) for name, frame in make_sisters(3, 17).items()}
    readings["pump-0"] = add_offset(readings["pump-0"], "heat", 9).assign(recipe=1.0)
    assert detect_queue(readings)["device"].tolist() == ["pump-0"]


@pytest.mark.parametrize(("count", "event_count"), [(3, 0), (5, 1)])
def test_small_type_needs_a_larger_distance(count, event_count):
    readings = make_sisters(count, 17)
    readings["pump-0"] = add_offset(readings["pump-0"], "heat", 4.5)
    assert len(detect_queue(readings)) == event_count


def test_device_that_is_switched_off_is_not_compared():
    settings = {"pump-0": {"compare_with_sisters": False}}
    assert detect_queue(make_fleet_with_hot_pump(4, 22), device_settings=settings).empty


def test_new_device_is_scored_from_its_first_day():
    readings = make_sisters(5, 26)
    readings["pump-3"] = select_from(add_offset(readings["pump-3"], "heat", 9, 18, 18.25), 17)
    readings["pump-4"] = select_from(readings["pump-4"], 17)
    readings["pump-4"].loc[get_time(19) : get_time(20), "flow"] = 0
    result = detect_events(readings, SISTERS_ONLY)
    assert result.scores.query("device == 'pump-3'")["timestamp"].min() < get_time(17, hours=6)
    assert result.events[["device", "kind", "signals", "start"]].to_numpy().tolist() == [
        ["pump-3", "process", "heat", get_time(18)],
        ["pump-4", "data", "flow", get_time(19)],
    ]


def test_new_device_of_another_size_is_not_judged_by_the_type():
    readings = make_sisters(3, 22) | {"large": select_from(make_pump_readings(22, 9, 60) * [3, 2, 1, 1], 17)}
    assert detect_events(readings, SISTERS_ONLY).scores.empty


def test_new_device_with_a_larger_motor_is_not_blamed_for_its_load():
    readings = make_sisters(4, 22)
    readings["pump-3"] = select_from(readings["pump-3"], 17) * [1, 2, 1, 1]
    assert detect_queue(readings, SISTERS_ONLY | {"type": "Pumps"}).empty


def test_oscillation_that_leaves_the_hourly_means_of_a_new_device_unchanged_is_an_event():
    readings = make_sisters(4, 19, minutes=20)
    new = readings["pump-3"] = select_from(readings["pump-3"], 17).copy()
    new.loc[get_time(18) : get_time(18, hours=4), "flow"] += [0, 25, -25] * 4 + [0]
    [event] = detect_queue(readings).itertuples()
    assert (event.device, event.signals, event.start) == ("pump-3", "flow", get_time(18))


def test_later_readings_do_not_change_earlier_scores():
    readings = make_fleet_with_hot_pump(4, 32)
    readings["pump-3"] = select_from(readings["pump-3"], 16)
    earlier = {name: frame[frame.index <= get_time(24, hours=5)] for name, frame in readings.items()}
    scores, earlier_scores = (detect_events(fleet, SISTERS_ONLY).scores for fleet in (readings, earlier))
    assert set(earlier_scores["device"]) == {"pump-0", "pump-3"}
    assert scores[scores["timestamp"] < get_time(24, hours=5)].reset_index(drop=True).equals(earlier_scores)


def test_fault_on_all_sisters_is_one_event_and_a_separate_fault_keeps_its_own():
    readings = {name: add_offset(frame, "heat", 6, 18, 18.5) for name, frame in make_sisters(5, 21).items()}
    readings["pump-4"] = add_offset(readings["pump-4"], "heat", 6, 18.5, 21)
    events = detect_events(readings, WITH_RELATION).events
    assert events["status"].tolist() == ["candidate", "set_aside", "set_aside", "set_aside", "candidate"]
    assert events["sentence"][0].endswith("; on 4 sisters at once")
    assert events["set_aside"][1] == "Shared with sisters in event 1"


@pytest.mark.parametrize("count", [2, 3])
def test_logger_that_freezes_on_all_sisters_is_one_event(count):
    readings = make_sisters(count, 21)
    for frame in readings.values():
        frame.loc[get_time(18) : get_time(19)] = frame.loc[get_time(18)].to_numpy()
    [event] = detect_queue(readings).itertuples()
    assert (event.kind, event.sentence.rpartition("; ")[2]) == ("data", f"on {count} sisters at once")


@pytest.mark.slow
def test_low_oil_pressure_of_a_real_turbine_is_one_event_by_mid_february(shared_data):
    paths = (shared_data / "plants" / "turbines" / "readings").iterdir()
    readings = {path.stem: pd.read_parquet(path).set_index("timestamp").loc[:"2012-04-10"] for path in paths}
    events = detect_queue(readings).query("detectors == 'sisters'")
    [event] = events.query("device == 'WT81'").itertuples()
    assert event.signals.split(";")[0] == "Gearbox oil pressure [bar]"
    assert event.raised_at < pd.Timestamp("2012-02-15", tz="UTC")
    assert "WT84" not in set(events["device"])  # its nacelle sensor was repaired just before a comparison showed it


def test_new_device_that_has_not_run_and_sister_with_a_dead_signal_raise_no_error():
    readings = make_sisters(4, 22)
    readings["pump-0"] = readings["pump-0"].assign(flow=np.nan)
    readings["pump-3"] = select_from(readings["pump-3"], 17) * [0, 0, 0, 0.4]
    result = detect_events(readings, SISTERS_ONLY | {"type": "Pumps"})
    assert result.events.query("detectors == 'sisters'").empty

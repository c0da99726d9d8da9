"""Isolated bad readings, wrong timestamps and extreme magnitudes."""

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.core.names import get_expected_name
from monitor.simulator import simulate_plant
from monitor.storage.devices import get_device_by_name
from monitor.storage.series import read_series
from monitor.worker.run import run_job
from tests.support.machines import list_queue, run_detection
from tests.support.pumps import (
    HOUR,
    add_overheating,
    enable_detectors,
    get_time,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
)


@pytest.mark.parametrize("bad_value", [0, 6553.5])
def test_bad_reading_leaves_the_mean_of_its_hour_and_of_the_next(bad_value):
    readings = make_pump_readings(32, minutes=10).shift(freq="5min")
    expected = monitor.detect_events({"pump": readings}, {"detectors": ["relation"]}).hourly
    readings.loc[get_time(30) + pd.Timedelta("55min"), "heat"] = bad_value
    actual = monitor.detect_events({"pump": readings}, {"detectors": ["relation"]}).hourly
    np.testing.assert_allclose(actual["value"], expected["value"], atol=0.5)
    assert bad_value in {*actual["low"], *actual["high"]}


def test_fault_is_found_although_all_its_hours_have_bad_readings():
    readings = add_overheating(make_pump_readings(35, minutes=10), get_time(30), 5)
    for hour in range(5):
        readings.loc[get_time(30, hour + 0.5), "heat"] = 6553.5
    [event] = (event for event in list_queue(readings) if event.kind == "process")
    assert (event.start, event.signals.split(";")[0]) == (get_time(30), "heat")
    assert event.sentence.startswith("heat is 12 above")


def test_zero_rows_of_hourly_logger_are_event_only_when_new_or_lasting():
    readings = make_pump_readings(60, minutes=60)
    for day, hours in (22, 1), (36, 1), (43, 1), (50, 4):
        readings.loc[get_time(day) : get_time(day, hours - 1)] = 0
    spans = [(event.start, event.end) for event in list_queue(readings)]
    assert spans == [(get_time(22), get_time(22, 1)), (get_time(50), get_time(50, 4))]


def test_glitches_of_the_learning_period_are_not_new_later():
    readings = make_pump_readings(40, minutes=10)
    for day in 5, 30:
        readings.loc[get_time(day, 3.5)] = 0
        readings.loc[get_time(day, 9.5), "heat"] = 6553.5
    assert list_queue(readings) == []


def test_field_conditions_raise_no_event():
    plant = simulate_plant(seed=2, days=50, device_count=3, inject_faults=False, field_conditions=True)
    for device in plant.devices:
        queue = list_queue(device.readings.replace(-9999, np.nan))
        assert [event.sentence for event in queue if event.kind == "process"] == [], device.name


def test_signal_that_falls_gradually_to_zero_has_no_dropout():
    readings = make_pump_readings(35, minutes=60)
    days = (readings.index - get_time(0)) / (24 * HOUR)
    readings["outdoor"] = (12 + 3 * np.sin(2 * np.pi * days) - 4 * np.clip(days - 30, 0, 3)).to_numpy().round()
    assert (readings["outdoor"] == 0).any()
    assert "data" not in [event.kind for event in list_queue(readings)]


@on_sqlite
def test_device_that_sends_only_placeholders_has_one_event(database):
    load_readings(database, make_pump_readings(25, minutes=60) * np.nan)
    assert run_job(database) == []
    [event] = read_export(database, "events").itertuples()
    assert (event.start, event.ongoing) == (get_time(0), True)
    assert event.sentence.startswith("All signals sent invalid values")


def test_isolated_early_timestamp_raises_no_event_and_shortens_no_learning():
    readings = make_pump_readings(25, minutes=60)
    result = run_detection(pd.concat([readings[:1].shift(freq="-330D"), readings]))
    assert result.events.empty
    assert result.states.query("state == 'scored'")["timestamp"].min() >= get_time(7)


@on_sqlite
def test_expected_values_of_large_signal_keep_their_precision(database):
    readings = make_pump_readings(24)
    enable_detectors(database, "relation")
    load_readings(database, readings.assign(heat=readings["heat"] + 1e9))
    assert run_job(database) == []
    span = get_time(22), get_time(23)
    with database.read() as connection:
        expected = read_series(connection, get_device_by_name(connection, "pump"), get_expected_name("relation"), *span)
    actual = read_export(database, "hourly", signal="heat").set_index("timestamp")["value"]
    np.testing.assert_allclose(expected["heat"], actual[expected.index], rtol=0, atol=2)

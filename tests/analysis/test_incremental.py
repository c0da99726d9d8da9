"""How and when readings arrive makes no difference to the results."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from monitor.settings.models import DeviceSettings
from monitor.worker.run import run_job
from tests.support.pumps import (
    HOUR,
    START,
    add_overheating,
    analyse_readings,
    assert_same_results,
    change_settings,
    drop_period,
    dump_tables,
    get_time,
    list_events_at,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    read_rows,
    select_before,
)


def make_readings_with_faults(days=32):
    """Return readings with stops, a counter that is reset, faults, a frozen signal, a silent one and a gap."""
    readings = add_overheating(add_overheating(make_pump_readings(days), get_time(20, 19), 12), get_time(27, 2), 30)
    for day in (3, 7, 11, 18, 25):
        readings.loc[mask_period(readings, get_time(day, 1), 8), ["flow", "current", "pressure"]] = 0.0
    readings.loc[mask_period(readings, get_time(23), 14), "pressure"] = 6.001
    readings.loc[mask_period(readings, get_time(30), 7), "current"] = np.nan
    readings["volume"] = (readings["flow"].cumsum() % 130_000).round(1)
    return drop_period(readings, get_time(21, 3), 4)


def analyse_in_batches(database, readings, cuts):
    for start, end in pairwise([START, *cuts, get_time(999)]):
        analyse_readings(database, readings[(readings.index >= start) & (readings.index < end)])


def choose_cuts(readings, count, seed):
    return sorted(np.random.default_rng(seed).choice(readings.index, count, replace=False))


@pytest.mark.slow
def test_random_batches_equal_single_load(new_site, request):
    at_once, incremental, readings = new_site("peaks"), new_site("peaks"), make_readings_with_faults()
    analyse_readings(at_once, readings)
    analyse_in_batches(incremental, readings, choose_cuts(readings, 12, seed=len(request.node.name)))
    assert_same_results(at_once, incremental)
    assert list_events_at(at_once, get_time(20, 23), kind="process")
    assert "froze" in list_events_at(at_once, get_time(23, 10), kind="data")[0].sentence
    assert {"scored", "no data", "off", "starting", "learning"} <= set(read_export(at_once, "states")["state"])


@pytest.mark.slow
def test_hourly_batches_across_event_refit_and_gap_equal_single_load(new_site):
    at_once, incremental, readings = (
        new_site(),
        new_site(),
        select_before(make_readings_with_faults(), get_time(22, 12)),
    )
    analyse_readings(at_once, readings)
    analyse_in_batches(incremental, readings, [get_time(20, hour) for hour in (*range(20, 33), 50, 55, 56, 57)])
    assert_same_results(at_once, incremental)
    assert get_time(21) in [model.effective for model in read_rows(incremental, "models")]
    assert list_events_at(incremental, get_time(21, 1), kind="process")
    assert list_events_at(incremental, get_time(21, 4), kind="data")


@pytest.mark.slow
@on_sqlite
def test_batches_equal_single_load_with_default_detectors(new_database):
    at_once, incremental, readings = (
        new_database(),
        new_database(),
        select_before(make_readings_with_faults(), get_time(22)),
    )
    analyse_readings(at_once, readings)
    analyse_in_batches(incremental, readings, [get_time(9, 0.5), get_time(15, 7), get_time(20, 23), get_time(21, 1.4)])
    assert_same_results(at_once, incremental)
    assert set(read_export(at_once, "scores")["detector"]) == set(DeviceSettings().detectors) - {
        "sisters"
    }  # it has none


@pytest.mark.slow
@on_sqlite
def test_history_longer_than_one_batch_equals_incremental_load(new_site):
    at_once, incremental = new_site(), new_site()
    readings = add_overheating(make_pump_readings(190, minutes=120), get_time(181, 16), 16)
    for database in (at_once, incremental):
        change_settings(database, step_minutes=240)
    analyse_readings(at_once, readings)
    analyse_in_batches(incremental, readings, [get_time(100)])
    assert_same_results(at_once, incremental)
    assert list_events_at(at_once, get_time(182, 1))


@pytest.mark.slow
@on_sqlite
def test_long_silence_hours_give_same_events_incrementally(new_site):
    at_once, incremental, readings = new_site(), new_site(), make_pump_readings(26)
    other_signals = readings.drop(columns="pressure")
    for database in (at_once, incremental):
        change_settings(database, silence_hours=72)
        analyse_readings(database, select_before(readings, get_time(17)))
    analyse_readings(at_once, other_signals)
    analyse_in_batches(incremental, other_signals, [get_time(day) for day in (19, 21, 24)])
    assert_same_results(at_once, incremental)
    assert list_events_at(at_once, get_time(22), kind="data")


@pytest.mark.slow
@pytest.mark.parametrize("minutes", [10, 240])
def test_other_step_lengths_equal_single_load(new_site, minutes):
    at_once, incremental, readings = (
        new_site(),
        new_site(),
        add_overheating(make_pump_readings(23, minutes=10), get_time(20, 20), 8),
    )
    for database in (at_once, incremental):
        change_settings(database, step_minutes=minutes)
    analyse_readings(at_once, readings)
    analyse_in_batches(incremental, readings, [get_time(14, 1.5), get_time(20, 22.2), get_time(21, 1)])
    assert_same_results(at_once, incremental)
    assert set(read_export(at_once, "states")["timestamp"].diff().dropna()) == {pd.Timedelta(minutes=minutes)}
    assert list_events_at(at_once, get_time(21), kind="process")


def test_step_change_equals_new_database_and_keeps_ids(new_site):
    changed, reference, readings = new_site(), new_site(), add_overheating(make_pump_readings(20), get_time(17), 8)
    analyse_readings(changed, readings)
    [event] = list_events_at(changed, get_time(17, 1))
    for database in (changed, reference):
        change_settings(database, step_minutes=240)
        analyse_readings(database, readings)
    assert_same_results(changed, reference)
    assert [match.id for match in list_events_at(changed, get_time(17, 1))] == [event.id]


def test_repeated_load_and_run_change_nothing(site):
    readings = select_before(make_readings_with_faults(), get_time(24))
    analyse_readings(site, readings)
    stored = dump_tables(site)
    analyse_readings(site, readings)
    analyse_readings(site, readings.iloc[100:900])
    assert stored["events"]
    assert dump_tables(site) == stored


@on_sqlite
def test_later_data_changes_no_earlier_score(new_site):
    unchanged, tripled, readings, cut = new_site("peaks"), new_site("peaks"), make_pump_readings(29), get_time(19, 5)
    analyse_readings(unchanged, readings)
    analyse_readings(tripled, readings.mul(np.where(readings.index < cut, 1, 3), axis=0))
    for export_name in ("hourly", "states", "scores"):
        left, right = (
            select_before(read_export(database, export_name).set_index("timestamp"), cut)
            for database in (unchanged, tripled)
        )
        assert len(left)
        pd.testing.assert_frame_equal(left, right, check_exact=True)


def test_unfinished_hour_is_not_scored(site):
    readings = make_pump_readings(16)
    analyse_readings(site, select_before(readings, get_time(15, 5.9)))
    assert [read_export(site, export_name)["timestamp"].max() for export_name in ("hourly", "states", "scores")] == [
        get_time(15, 4)
    ] * 3
    analyse_readings(site, select_before(readings, get_time(15, 6.1)))
    assert read_export(site, "scores")["timestamp"].max() == get_time(15, 5)


def test_readings_within_one_hour_give_no_state(site):
    analyse_readings(site, make_pump_readings(1).iloc[:2])
    assert read_export(site, "states").empty


def test_every_hour_has_state_and_only_scored_hours_have_scores(site):
    analyse_readings(site, select_before(make_readings_with_faults(), get_time(26)))
    states = read_export(site, "states").set_index("timestamp")["state"]
    assert list(states.index) == [START + hour * HOUR for hour in range(26 * 24 - 1)]
    assert [states[time] for time in (get_time(2), get_time(18, 3), get_time(21, 4), get_time(22))] == [
        "learning",
        "off",
        "no data",
        "scored",
    ]
    assert list(read_export(site, "scores")["timestamp"]) == list(states.index[states == "scored"])


@on_sqlite
@pytest.mark.parametrize("offset_hours", [0, 1, 100, 167])
def test_scoring_starts_within_21_days(site, offset_hours):
    start = get_time(0, offset_hours)
    analyse_readings(site, make_pump_readings(22, start=start))
    assert read_export(site, "scores")["timestamp"].min() < start + 21 * 24 * HOUR


def test_late_and_corrected_readings_are_rescored_with_stored_models(site):
    readings = make_pump_readings(30)
    analyse_readings(site, drop_period(readings, get_time(16), 5))
    fitted = [(model.name, model.effective, model.data) for model in read_rows(site, "models")]
    assert list_events_at(site, get_time(16, 2), kind="data")
    analyse_readings(site, add_overheating(readings, get_time(18)))
    assert not list_events_at(site, get_time(16, 2))
    assert get_time(16, 2) in list(read_export(site, "scores")["timestamp"])
    assert list_events_at(site, get_time(18, 2), kind="process")
    assert [(model.name, model.effective, model.data) for model in read_rows(site, "models")] == fitted


@pytest.mark.slow
@pytest.mark.parametrize("first_day", [5, 20])
def test_older_history_loaded_later_equals_single_load(new_site, first_day):
    at_once, incremental, readings = (
        new_site(),
        new_site(),
        add_overheating(make_pump_readings(44, minutes=60), get_time(16)),
    )
    analyse_readings(at_once, readings)
    analyse_readings(incremental, readings[readings.index >= get_time(first_day)])
    analyse_readings(incremental, select_before(readings, get_time(first_day)))
    assert_same_results(at_once, incremental)


@on_sqlite
@pytest.mark.parametrize("at_first", ["missing", "in another unit"])
def test_late_history_of_one_signal_equals_single_load(new_site, at_first):
    at_once, incremental = new_site(), new_site()
    readings = make_pump_readings(23).join(make_pump_readings(23, seed=1).add_suffix(" b"))
    analyse_readings(at_once, readings)
    first_version = (
        readings.iloc[:, :-1] if at_first == "missing" else readings.assign(heat=readings["heat"] * 1.8 + 32)
    )
    analyse_readings(incremental, first_version)
    analyse_readings(incremental, readings)
    assert_same_results(at_once, incremental)


def test_several_loads_before_one_run_equal_single_load(new_site):
    at_once, incremental, readings = new_site(), new_site(), add_overheating(make_pump_readings(18), get_time(16))
    analyse_readings(at_once, readings)
    for row_indices in np.array_split(np.random.default_rng(0).permutation(len(readings)), 15):
        load_readings(incremental, readings.iloc[row_indices])
    assert run_job(incremental) == []
    assert_same_results(at_once, incremental)

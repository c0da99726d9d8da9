"""The job compares sisters as `detect_events` does, however their data arrives."""

from contextlib import closing

import pytest

from monitor import detect_events
from monitor.lifecycle.device_types import change_type_settings
from monitor.worker.executors.cluster import DaskExecutor
from monitor.worker.run import run_job
from tests.fault_injection.dask_cluster import start_scheduler, start_workers
from tests.fault_injection.environment import create_environment
from tests.support.pumps import (
    analyse_readings,
    change_settings,
    dump_tables,
    get_time,
    load_readings,
    on_sqlite,
    read_export,
    select_before,
)
from tests.support.sisters import add_offset, make_sisters, select_from

SETTINGS = {"detectors": ["relation", "sisters"], "voters": ["relation", "sisters"]}
COLUMNS = ["device", "start", "end", "raised_at", "status", "detectors", "signals", "sentence"]


@pytest.fixture(scope="module")
def readings():
    """One pump is hot from the start, one is new and has a fault, and three share a disturbance."""
    fleet = make_sisters(5, 25)
    fleet["pump-0"] = add_offset(fleet["pump-0"], "heat", 9)
    fleet["pump-4"] = select_from(add_offset(fleet["pump-4"], "heat", 9, 18, 18.5), 16)
    return fleet | {name: add_offset(fleet[name], "pressure", 1, 22, 22.5) for name in ("pump-1", "pump-2", "pump-3")}


@pytest.fixture(scope="module")
def expected_events(readings):
    events = detect_events(readings, SETTINGS).events
    assert events["status"].tolist() == ["candidate", "candidate", "set_aside", "set_aside", "candidate"]
    return events[COLUMNS]


@pytest.fixture
def site(database):
    change_settings(database, **SETTINGS)
    return database


def analyse_fleet(database, readings, **options):
    for device, frame in readings.items():
        load_readings(database, frame, device)
    assert run_job(database, **options) == []


def test_one_run_gives_the_events_of_detect_events_and_the_next_changes_nothing(site, readings, expected_events):
    analyse_fleet(site, readings)
    assert read_export(site, "events")[COLUMNS].equals(expected_events)
    tables = dump_tables(site)
    assert run_job(site) == []
    assert {name for name, rows in dump_tables(site).items() if rows != tables[name]} <= {"runs"}


@on_sqlite
def test_order_of_the_devices_does_not_change_the_events(site, readings, expected_events):
    for device in reversed(readings):
        analyse_readings(site, readings[device], device)
    assert read_export(site, "events")[COLUMNS].equals(expected_events)


@on_sqlite
@pytest.mark.slow
def test_dask_gives_the_same_events(site, readings, expected_events):
    with create_environment() as environment:
        _, address = start_scheduler(environment)
        start_workers(environment, address, [], [])
        with closing(DaskExecutor(address)) as executor:
            analyse_fleet(site, dict(reversed(readings.items())), executor=executor)
    assert read_export(site, "events")[COLUMNS].equals(expected_events)


@on_sqlite
@pytest.mark.slow
def test_silent_sister_delays_nobody_and_its_late_data_gives_the_same_events(site, readings, expected_events):
    for day in (10, 14.5, 18.3, 22.2, 25):
        parts = {device: select_before(frame, get_time(day)) for device, frame in readings.items()}
        parts["pump-1"] = select_before(parts["pump-1"], get_time(10))
        analyse_fleet(site, {device: frame for device, frame in parts.items() if len(frame)})
        if day == 14.5:
            assert read_export(site, "events")["device"].tolist() == ["pump-0"]
    analyse_readings(site, readings["pump-1"], "pump-1")
    assert read_export(site, "events")[COLUMNS].equals(expected_events)


@on_sqlite
def test_switching_a_type_off_removes_its_comparisons_from_the_history(site, readings):
    analyse_fleet(site, readings)
    with site.write() as connection:
        change_type_settings(connection, "like-pump-0", {"compare_with_sisters": False}, "test")
    assert run_job(site) == []
    events = read_export(site, "events")
    assert events[["device", "status"]].to_numpy().tolist() == [[f"pump-{index}", "candidate"] for index in (1, 2, 3)]
    assert not events["sentence"].str.contains("sisters").any()

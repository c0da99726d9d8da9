"""Loading files in several processes gives the result of loading them one after the other."""

import multiprocessing
import os

import pandas as pd
import pytest

from monitor.errors import Refusal
from monitor.ingest import parallel
from monitor.ingest.parallel import FileLoader, load_files
from monitor.storage.devices import list_devices
from monitor.storage.state_codes import get_state_texts
from tests.support.loading import read_stored_readings, write_old_file
from tests.support.pumps import read_rows

# Earlier tests leave threads in this process, which the `ingest` command does not have.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
LOADER = FileLoader({}, "test", "")


@pytest.fixture
def write_readings(tmp_path):
    def write_readings(name, device, start, column, values):
        times = pd.date_range(start, periods=len(values), freq="10min")
        text = pd.DataFrame({"time": times, "device": device, column: values}).to_csv(index=False)
        return write_old_file(tmp_path / name, text)

    return write_readings


def start_loads(database, paths, process_count, monkeypatch):
    monkeypatch.setattr(parallel, "_choose_process_count", lambda paths: process_count)
    return load_files(database, paths, LOADER, lambda path, fraction: None)


def test_result_equals_that_of_one_process(new_database, write_readings, tmp_path, monkeypatch):
    paths = [
        # The first file is the largest, so that the others are staged before it is published.
        write_readings("1.csv", "pump", "2025-01-01", "power [kW]", [1.5, 2.5] * 20_000),
        write_readings("2.csv", "pump", "2025-01-02", "power [kW]", [1.5, 9.5] * 20),  # corrects the first
        write_readings("3.csv", "pump", "2025-10-07", "power [W]", [1234.5] * 40),  # is converted to its unit
        write_readings("4.csv", "fan", "2025-01-01", "speed", [3.5] * 40),
        write_old_file(tmp_path / "5.csv", "no table"),
        write_readings("6.csv", "valve", "2025-01-01", "mode", ["AUTO", "MANUAL"] * 2_000),
        write_readings("7.csv", "damper", "2025-01-01", "mode", ["LOCAL", "REMOTE"] * 20),
    ]
    results = []
    for process_count in (1, 4):
        database = new_database()
        outcomes = list(start_loads(database, paths, process_count, monkeypatch))
        with database.read() as connection:
            device_ids = {device.name: device.id for device in list_devices(connection)}
            state_texts = get_state_texts(connection)
        reports = [str(outcome) if isinstance(outcome, Refusal) else outcome.format_lines() for outcome in outcomes]
        results.append((reports, device_ids, state_texts, read_stored_readings(database)))
    assert results[0] == results[1]
    assert outcomes[1].stats_by_device["pump"].corrected == 20
    assert [isinstance(outcome, Refusal) for outcome in outcomes] == [False] * 4 + [True, False, False]


def test_interruption_leaves_no_process_and_no_staged_load(database, write_readings, monkeypatch):
    paths = [write_readings(f"{index}.csv", f"pump {index}", "2025-01-01", "flow", [1.5] * 40) for index in range(30)]
    earlier_children = multiprocessing.active_children()
    loads = start_loads(database, paths, 3, monkeypatch)
    next(loads)
    loads.close()
    assert multiprocessing.active_children() == earlier_children
    stored_devices = {device for device, _ in read_stored_readings(database)}
    assert stored_devices == {f"pump {index}" for index in range(len(stored_devices))}
    assert len(read_rows(database, "loads")) == len(stored_devices) > 0


def test_death_of_a_process_is_reported(database, write_readings, monkeypatch):
    paths = [write_readings(f"{index}.csv", f"pump {index}", "2025-01-01", "flow", [1.5] * 40) for index in range(3)]
    monkeypatch.setattr(parallel, "load_file", lambda *arguments, **options: os._exit(1))
    with pytest.raises(Refusal, match="A process ended while it was loading"):
        list(start_loads(database, paths, 2, monkeypatch))

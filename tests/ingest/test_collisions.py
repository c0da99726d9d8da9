"""Files whose names give one device name are refused if their contents show two machines."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from monitor.errors import Refusal
from monitor.ingest.files import load_file
from tests.support.loading import add_source, pull_source, read_stored_readings, write_old_file
from tests.support.pumps import on_sqlite

EXPORTS = "plant/export_2024-03-16.csv", "plant/export_2024-03-17.csv"


def make_readings(seed, start="2024-03-14", hours=48):
    times = pd.date_range(start, periods=hours * 6, freq="10min", name="time")
    values = np.random.default_rng(seed).normal(50, 5, (len(times), 3)).round(2)
    return pd.DataFrame(values, times, ["flow", "heat", "power"]).assign(running=1, alarm=0, setpoint=50)


FIRST = make_readings(1)
OTHER_MACHINES = {
    "same timestamps": make_readings(2),
    "other timestamps": make_readings(2, "2024-03-14 00:03:07"),
    "longer period": make_readings(2, "2024-02-14", 1_000),
    "other signals": make_readings(2, "2024-03-16").add_prefix("fan "),
}
SAME_MACHINE = {
    "next period": make_readings(2, "2024-03-15 23:50"),
    "overlapping period": pd.concat([FIRST[100:], make_readings(2, "2024-03-16")]),
    "revised last hours": make_readings(2, "2024-03-15 18:00"),
    "one corrected signal": FIRST.assign(flow=make_readings(2)["flow"]),
}


@pytest.fixture
def load_frame(database, tmp_path):
    return lambda name, frame, **options: load_file(database, write_old_file(tmp_path / name, frame.to_csv()), options)


@pytest.mark.parametrize("case", OTHER_MACHINES)
@on_sqlite
def test_export_of_another_machine_is_refused_until_it_has_a_device(database, load_frame, case):
    load_frame(EXPORTS[0], FIRST)
    readings = read_stored_readings(database)
    with pytest.raises(Refusal, match=r"17.csv and .*16.csv would both be the device 'plant'.*--device"):
        load_frame(EXPORTS[1], OTHER_MACHINES[case])
    assert read_stored_readings(database) == readings
    assert list(load_frame(EXPORTS[1], OTHER_MACHINES[case], device="fan").stats_by_device) == ["fan"]


@pytest.mark.parametrize("case", SAME_MACHINE)
@on_sqlite
def test_export_of_the_same_machine_continues_its_device(load_frame, case):
    load_frame(EXPORTS[0], FIRST)
    assert list(load_frame(EXPORTS[1], SAME_MACHINE[case]).stats_by_device) == ["plant"]


def test_equal_names_in_two_directories_are_refused_unless_the_device_is_stated(load_frame):
    load_frame("north/pump.csv", FIRST)
    with pytest.raises(Refusal, match="other values for the same hours"):
        load_frame("south/pump.csv", make_readings(2))
    assert load_frame("south/pump.csv", make_readings(2), device="pump").stats_by_device["pump"].corrected


@pytest.mark.parametrize("correction", [FIRST * 1.1 + 2, make_readings(2, hours=12)], ids=["rescaled", "partial"])
@on_sqlite
def test_correction_under_the_same_name_is_loaded(load_frame, correction):
    load_frame("pump.csv", FIRST)
    assert load_frame("corrected/pump.csv", correction).stats_by_device["pump"].corrected


@pytest.mark.parametrize("case", [*OTHER_MACHINES, *SAME_MACHINE])
@on_sqlite
def test_files_of_an_archive_are_compared_with_each_other(database, tmp_path, case):
    with zipfile.ZipFile(path := tmp_path / "exports.zip", "w") as archive:
        archive.writestr(EXPORTS[0], FIRST.to_csv())
        archive.writestr(EXPORTS[1], (OTHER_MACHINES | SAME_MACHINE)[case].to_csv())
    if case in SAME_MACHINE:
        assert list(load_file(database, path, {}).stats_by_device) == ["plant"]
    else:
        with pytest.raises(Refusal, match="would both be the device 'plant'"):
            load_file(database, path, {})


@on_sqlite
def test_watched_file_of_another_machine_loads_once_it_is_renamed(database, tmp_path):
    write_old_file(tmp_path / EXPORTS[0], FIRST.to_csv())
    path = write_old_file(tmp_path / EXPORTS[1], make_readings(2).to_csv(), seconds_old=30)
    add_source(database, "files", folder=tmp_path / "plant")
    assert "would both be the device 'plant'" in pull_source(database).failures[0]
    path.rename(path.with_name("fan_2024-03-17.csv"))
    assert pull_source(database).failures == []
    assert {device for device, _ in read_stored_readings(database)} == {"plant", "fan"}

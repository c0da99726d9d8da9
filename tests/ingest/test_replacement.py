"""Correcting the settings with which something was loaded replaces its import."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from monitor.ingest import rebuild, replacement
from monitor.ingest.files import load_file
from monitor.storage import chunks
from monitor.storage.checkpoints import get_changed_device_ids
from monitor.storage.devices import get_device_by_name
from tests.support.files import make_csv, make_csv_with_times, make_timestamps
from tests.support.loading import (
    add_source,
    get_time_ago,
    pull_source,
    read_stored_readings,
    read_stored_values,
    run_monitor,
    write_old_file,
)
from tests.support.pumps import on_sqlite, read_rows, run_query

BERLIN = "Europe/Berlin"


@pytest.fixture
def directory(database, tmp_path):
    write_old_file(tmp_path / "in" / "pump.csv", make_csv("time,flow", [1, 2, 3]))
    add_source(database, "files", folder=tmp_path / "in")
    pull_source(database)
    return tmp_path / "in"


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


def read_values_by_hour(database, device="pump"):
    return {time.hour: value for time, value in read_stored_readings(database)[device, "flow"].items()}


def test_corrected_zone_and_device_of_a_directory_leave_only_the_right_readings(database, directory):
    add_source(database, "files", timezone=BERLIN)
    assert pull_source(database).notes == []
    assert read_values_by_hour(database) == {23: 1, 0: 2, 1: 3}
    add_source(database, "files", device="fan")
    pull_source(database)
    assert list(read_stored_readings(database)) == [("fan", "flow")]
    assert run_monitor(database, "imports").count("replaced after a change of settings") == 2
    assert "Replaced import 2" in run_monitor(database, "audit")


@on_sqlite
def test_corrected_site_zone_replaces_the_imports_of_a_source_without_a_zone(database, directory):
    run_monitor(database, "settings", f"timezone={BERLIN}")
    pull_source(database)
    assert read_values_by_hour(database) == {23: 1, 0: 2, 1: 3}


@on_sqlite
def test_new_placeholder_removes_a_stored_value(database, directory):
    add_source(database, "files", placeholders="2")
    pull_source(database)
    assert read_stored_values(database) == [1, None, 3]


@on_sqlite
def test_change_that_alters_no_reading_needs_no_analysis(database, directory):
    run_monitor(database, "run", "--processes", 0, "--detector", "health")
    add_source(database, "files", placeholders="777")
    pull_source(database)
    assert not run_query(database, get_changed_device_ids)
    assert run_query(database, get_device_by_name, "pump").latest_hour


@on_sqlite
def test_readings_that_the_file_no_longer_has_are_kept_and_reported(database, directory):
    write_old_file(directory / "pump.csv", make_csv_with_times(make_timestamps(2, "2024-03-14 10:00")))
    pull_source(database)
    add_source(database, "files", timezone=BERLIN)
    assert "Earlier settings still apply to 1 import" in pull_source(database).notes[0]
    assert read_values_by_hour(database) == {0: 1, 1: 2, 2: 3, 9: 0, 10: 1}
    assert "read with earlier settings" in run_monitor(database, "imports")
    run_monitor(database, "undo", 1)
    assert read_values_by_hour(database) == {9: 0, 10: 1}


@on_sqlite
def test_settings_that_refuse_the_file_delete_nothing(database, directory):
    add_source(database, "files", time_column="missing")
    assert pull_source(database).state == "failed"
    assert read_values_by_hour(database) == {0: 1, 1: 2, 2: 3}
    add_source(database, "files", time_column="time", timezone=BERLIN)
    pull_source(database)
    assert read_values_by_hour(database) == {23: 1, 0: 2, 1: 3}


def test_interrupted_replacement_of_a_file_changes_nothing(database, tmp_path, monkeypatch):
    path = write_old_file(tmp_path / "pump.csv", make_csv("time,flow", [1, 2, 3]))
    load_file(database, path, {})
    monkeypatch.setattr(rebuild, "rebuild_device", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_file(database, path, {"timezone": BERLIN})
    assert read_values_by_hour(database) == {0: 1, 1: 2, 2: 3}
    assert [row.replaced_at for row in read_rows(database, "imports")] == [None]


@pytest.mark.parametrize(
    ("step", "device"), [("replacement.delete_readings", "pump"), ("rebuild.rebuild_device", "fan")]
)
@on_sqlite
def test_interrupted_pull_leaves_one_version_of_a_file_and_is_completed(database, directory, monkeypatch, step, device):
    add_source(database, "files", device="fan")
    with monkeypatch.context() as patch:
        patch.setattr(f"monitor.ingest.{step}", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            pull_source(database)
    assert [row.device for row in read_rows(database, "reading_chunks")] == [device]
    pull_source(database)
    assert read_stored_values(database, device="fan") == [1, 2, 3]
    assert [row.name for row in read_rows(database, "devices")] == ["fan"]


@on_sqlite
def test_swapped_tags_take_their_units_along(database, tmp_path):
    write_old_file(tmp_path / "in" / "pump.csv", make_csv("time,a [kW],b [°C]", [1], [50]))
    for tags in ({"a": ("", "heat"), "b": ("", "power")}, {"a": ("", "power"), "b": ("", "heat")}):
        add_source(database, "files", folder=tmp_path / "in", tags=tags)
        pull_source(database)
    assert {row.name: row.unit for row in read_rows(database, "signals")} == {"power": "kW", "heat": "°C"}
    assert (read_stored_values(database, "power"), read_stored_values(database, "heat")) == ([1], [50])


@on_sqlite
def test_ingest_with_another_zone_replaces_and_with_another_device_adds(database, tmp_path):
    path = write_old_file(tmp_path / "pump.csv", make_csv("time,flow", [1, 2]))
    run_monitor(database, "ingest", path)
    write_old_file(path, make_csv("time,flow", [1, 2, 3]))
    assert "Replaces import 1" in run_monitor(database, "ingest", path, "--timezone", BERLIN)
    run_monitor(database, "ingest", path, "--device", "fan", "--source", "scada")
    run_monitor(database, "ingest", path, "--device", "mill", "--source", "scada")
    assert read_values_by_hour(database) == {23: 1, 0: 2, 1: 3}
    assert list(read_stored_readings(database)) == [("mill", "flow"), ("pump", "flow")]


@on_sqlite
def test_ingest_with_the_options_of_a_watched_source_does_not_change_it(database, directory, tmp_path):
    path = write_old_file(tmp_path / "other.csv", make_csv("time,flow", [9]))
    run_monitor(database, "ingest", path, "--source", "plant", "--device", "fan")
    pull_source(database)
    assert (read_stored_values(database), read_stored_values(database, device="fan")) == ([1, 2, 3], [9])


@pytest.mark.parametrize("corrects_site", [False, True])
def test_sql_source_replaces_all_rows_that_the_table_still_has(database, tmp_path, corrects_site):
    times = [get_time_ago(days=days) for days in (9, 6, 3)]
    with closing(sqlite3.connect(tmp_path / "log.db", isolation_level=None)) as historian:
        historian.execute("CREATE TABLE pump (time TEXT, flow REAL)")
        historian.executemany("INSERT INTO pump VALUES (?, ?)", [(f"{time:%F %T}", time.day) for time in times])
        add_source(database, "sql", url=f"sqlite:///{tmp_path}/log.db", table="pump", time_column="time")
        pull_source(database)
        historian.execute("DELETE FROM pump WHERE flow = ?", [times[0].day])
    if corrects_site:
        run_monitor(database, "settings", "timezone=Etc/GMT-1")
    else:
        add_source(database, "sql", timezone="Etc/GMT-1", history_days=1)
    assert pull_source(database).state == "working"
    expected = {times[0]: times[0].day} | {time - timedelta(hours=1): time.day for time in times[1:]}
    assert read_stored_readings(database) == {("pump", "flow"): expected}


@on_sqlite
def test_other_contents_with_other_settings_replace_nothing(database, directory):
    write_old_file(directory / "pump.csv", make_csv("time,flow", [1, 8, 9]))
    add_source(database, "files", device="fan")
    pull_source(database)
    assert (read_stored_values(database), read_stored_values(database, device="fan")) == ([1, 2, 3], [1, 8, 9])


@pytest.mark.parametrize("changes", [{"table": "fan", "device": "fan"}, {"tags": {"flow": None}}])
@on_sqlite
def test_sql_source_that_reads_another_table_or_nothing_replaces_nothing(database, tmp_path, changes):
    with closing(sqlite3.connect(tmp_path / "log.db", isolation_level=None)) as historian:
        for table, value in {"pump": 1, "fan": 2}.items():
            historian.execute(f"CREATE TABLE {table} (time TEXT, flow REAL)")
            historian.execute(f"INSERT INTO {table} VALUES (?, ?)", [f"{get_time_ago(days=2):%F}T00:00Z", value + 0.5])
    add_source(database, "sql", url=f"sqlite:///{tmp_path}/log.db", table="pump", time_column="time", device="pump")
    pull_source(database)
    add_source(database, "sql", **changes)
    assert pull_source(database).state == "working"
    assert read_stored_values(database) == [1.5]


@on_sqlite
def test_replacement_keeps_the_order_of_corrections(database, directory, tmp_path):
    run_monitor(database, "ingest", write_old_file(tmp_path / "pump.csv", make_csv("time,flow", [7, 8])))
    write_old_file(directory / "pump.csv", make_csv("time,flow", [1, 9, 3]), seconds_old=30)
    pull_source(database)
    add_source(database, "files", placeholders="3")
    pull_source(database)
    assert read_stored_values(database) == [7, 9, None]


def test_whole_chunks_are_replaced_without_decoding_in_the_write_transaction(database, tmp_path, monkeypatch):
    path = write_old_file(tmp_path / "pump.csv", make_csv("time,flow", range(300)))
    load_file(database, path, {})
    delete_outdated_readings = replacement.Replacement.delete_outdated_readings

    def delete_without_decoder(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(chunks, "unpack_readings", raise_interrupt)
            delete_outdated_readings(*arguments)

    monkeypatch.setattr(replacement.Replacement, "delete_outdated_readings", delete_without_decoder)
    load_file(database, path, {"timezone": BERLIN})
    assert read_stored_values(database) == list(range(300))
    assert {row.provenance for row in read_rows(database, "reading_chunks")} == {None}

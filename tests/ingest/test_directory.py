"""Pulling a watched directory."""

import errno
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from monitor.ingest import pull
from monitor.storage import schema
from monitor.storage.codec import unpack_readings
from tests.support.files import make_csv, make_timestamps
from tests.support.loading import (
    add_source,
    pull_source,
    read_stored_readings,
    read_stored_values,
    run_monitor,
    write_old_file,
)
from tests.support.pumps import on_sqlite, read_rows


@pytest.fixture
def directory(database, tmp_path):
    (tmp_path / "in").mkdir()
    add_source(database, "files", folder=tmp_path / "in")
    return tmp_path / "in"


@pytest.mark.slow
def test_invalid_file_reports_its_error_and_does_not_block_other_files(database, tmp_path):
    invalid_file = write_old_file(tmp_path / "in" / "a.csv", make_csv("time,flow", [1, "1.2.3"]))
    write_old_file(tmp_path / "in" / "pump.csv", make_csv("time,flow", [1, 2]))
    run_monitor(database, "watch", tmp_path / "in")
    assert "a.csv, line 3" in run_monitor(database, "run", "--detector", "peaks", code=1)
    assert "Failed: a.csv, line 3" in run_monitor(database, "status")
    assert list(read_stored_readings(database)) == [("pump", "flow")]
    write_old_file(invalid_file, make_csv("time,flow", [1, 1.5]))
    run_monitor(database, "run", "--detector", "peaks")
    assert read_stored_values(database, device="a") == [1, 1.5]
    run_monitor(database, "watch", tmp_path / "in", "--stop")
    assert "no sources" in run_monitor(database, "sources")


def test_growing_file_is_one_import_without_duplicate_readings(database, directory):
    for count in (2, 5, 9, 9):
        write_old_file(directory / "pump.csv", make_csv("time,flow", range(count)))
        assert pull_source(database).state == "working"
        assert read_stored_values(database) == list(range(count))
    assert len(read_rows(database, schema.imports.name)) == 1
    assert sum(len(unpack_readings(row.data)[0]) for row in read_rows(database, "reading_chunks")) == 9


@pytest.mark.slow
@on_sqlite
def test_every_prefix_of_a_file_loads_only_complete_values(database, directory):
    content = '"TOA5","station",1234\n' + make_csv("time,heat,flow", [20, 21, 22], ["12.5", "-9999", '"130.25"'])
    for length in range(len(content) + 1):
        prefix = content[:length]
        write_old_file(directory / "pump.csv", prefix)
        status = pull_source(database)
        complete_row_count = max(prefix.count("\n") - 2, 0)
        assert read_stored_values(database) == [12.5, None, 130.25][:complete_row_count], prefix
        assert not status.failures or length <= content.index("\n2024"), prefix


def test_unterminated_last_line_loads_only_when_known_to_be_complete(database, directory, monkeypatch):
    write_old_file(directory / "pump.csv", make_csv("time,flow", [1, 2, 3]).rstrip())
    write_old_file(directory / "fixed.csv", make_csv("time,flow", [f"{number}.50" for number in range(12)]).rstrip())
    write_old_file(directory / "cut.csv", make_csv("time,flow", [f"{number}.25" for number in range(12)])[:-2])
    write_old_file(directory / "new.csv", "time,flow\n")
    headerless_file = write_old_file(directory / "other.csv", "nothing,here\nat,all\n")
    assert pull_source(database).failures == ["other.csv has no rows of data. Check the export."]
    headerless_file.unlink()
    status = pull_source(database)
    assert (status.failures, len(status.notes)) == ([], 3)
    assert [len(read_stored_values(database, device=name)) for name in ("pump", "fixed", "cut")] == [2, 12, 11]
    monkeypatch.setattr("monitor.ingest.directory._MAX_GROWING_AGE_SECONDS", 0)
    assert pull_source(database).failures == ["new.csv has no rows of data. Check the export."]
    assert read_stored_values(database) == [1, 2, 3]


def test_continuously_growing_file_is_loaded(database, directory, monkeypatch):
    path = write_old_file(directory / "pump.csv", make_csv("time,flow", [0]), seconds_old=0)
    fragments = [f"{make_timestamps(2)[1]},1", "2\n"]

    def append_fragment(*_):
        with path.open("a") as file:
            file.write(fragments.pop(0) if fragments else "")

    monkeypatch.setattr("monitor.ingest.directory.time", SimpleNamespace(time=time.time, sleep=append_fragment))
    pull_source(database)
    assert read_stored_values(database) == []  # it may be a copy in progress
    pull.pull_source(database, "plant", append_fragment)  # the progress callback appends while the file is read
    assert read_stored_values(database) == [0]
    pull_source(database)
    assert read_stored_values(database) == [0, 12]


def test_missing_directory_fails_until_it_is_restored(database, directory):
    shutil.rmtree(directory)
    assert "Cannot read the folder" in pull_source(database).failures[0]
    write_old_file(directory / "pump.csv", make_csv("time,flow", [1]))
    assert pull_source(database, scheduled=True).state == "failed"  # the backoff has not expired
    assert pull_source(database).state == "working"


def test_undone_file_is_reloaded_only_after_a_settings_change(database, directory):
    write_old_file(directory / "pump.csv", make_csv("time,flow", [1]))
    pull_source(database)
    run_monitor(database, "undo", 1)
    pull_source(database)
    assert read_stored_readings(database) == {}
    add_source(database, "files", device="fan")
    pull_source(database)
    assert read_stored_values(database, device="fan") == [1]


def test_unreadable_entries_and_prose_files_hold_up_no_other_file(database, directory, monkeypatch):
    def scan_unless_private(path, scandir=os.scandir):  # permissions would not stop root
        if Path(path).name in ("private", "lost+found"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    for name in ("private/fan.csv", "lost+found/fan.csv", os.fsdecode(b"K\xfchler.csv"), "pump.csv"):
        write_old_file(directory / name, make_csv("time,flow", [1, 2]))
    write_old_file(directory / "readme.txt", "The logger writes a file at 6 each day.\nDo not delete them.\n")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_unless_private)
        status = pull_source(database)
        assert "Skipped" in run_monitor(database, "ingest", directory)
    assert (status.state, list(read_stored_readings(database))) == (
        "working",
        [("K\\xfchler", "flow"), ("pump", "flow")],
    )
    assert status.notes == [
        f"Cannot read {directory}/private: Permission denied.",
        "readme.txt is skipped: it has no table of readings.",
    ]
    assert "K\\xfchler.csv" in run_monitor(database, "imports", "--reports")
    assert len(pull_source(database).notes) == 1
    assert read_stored_values(database, device="fan") == [1, 2]


def test_faulty_export_is_a_failure_whatever_its_name(database, directory):
    write_old_file(directory / os.fsdecode(b"\xfc.txt"), make_csv("time,flow", [1, "1.2.3"]))
    assert "\\xfc.txt, line 3" in pull_source(database).failures[0]


@on_sqlite
def test_long_pull_renews_its_lease(database, directory, monkeypatch):
    for name in "abc":
        write_old_file(directory / f"{name}.csv", make_csv("time,flow", [1]))
    monkeypatch.setattr(pull, "_LEASE_RENEWAL_INTERVAL_SECONDS", 0)
    expiries = []
    pull.pull_source(database, "plant", lambda *_: expiries.append(read_rows(database, "source_states")[0].lease_until))
    assert len(expiries) == 3
    assert expiries == sorted(set(expiries))


def test_one_row_files_share_chunks_and_are_undone_one_by_one(database, directory):
    add_source(database, "files", device="pump")
    for index, timestamp in enumerate(make_timestamps(30)):
        write_old_file(
            directory / f"{index:02}.csv", f"time,flow\n{timestamp},{index}\n", seconds_old=9000 - 100 * index
        )
    pull_source(database)
    assert len(read_rows(database, "reading_chunks")) == 6
    for import_id in (4, 25, 30):
        run_monitor(database, "undo", import_id)
    assert read_stored_values(database) == [index for index in range(30) if index not in (3, 24, 29)]

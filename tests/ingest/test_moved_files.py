"""A watched file stays the same import when it is moved, renamed or copied."""

import shutil

import pytest

from tests.support.files import make_csv
from tests.support.loading import (
    add_source,
    pull_source,
    read_stored_readings,
    read_stored_values,
    run_monitor,
    write_old_file,
)
from tests.support.pumps import on_sqlite, read_rows

pytestmark = on_sqlite


@pytest.fixture
def directory(database, tmp_path):
    """A watched directory with day1/pump.csv, which is import 1, and an empty archive/."""
    (tmp_path / "in" / "archive").mkdir(parents=True)
    write_old_file(tmp_path / "in" / "day1" / "pump.csv", make_csv("time,flow", [1, 2]), seconds_old=600)
    add_source(database, "files", folder=tmp_path / "in")
    pull_source(database)
    return tmp_path / "in"


def move_file(source, target, database):
    source.rename(target)


def copy_file(source, target, database):
    write_old_file(target, source.read_text())


def move_file_in_two_pulls(source, target, database):
    text = source.read_text()
    source.unlink()
    pull_source(database)
    write_old_file(target, text)


@pytest.mark.parametrize("relocate", [move_file, copy_file, move_file_in_two_pulls])
def test_archived_file_reverts_no_correction_and_stays_undone(database, directory, relocate):
    write_old_file(directory / "day2" / "pump.csv", make_csv("time,flow", [9]))
    pull_source(database)
    relocate(directory / "day1" / "pump.csv", directory / "archive" / "pump.csv", database)
    pull_source(database)
    assert (read_stored_values(database), len(read_rows(database, "imports"))) == ([9, 2], 2)
    run_monitor(database, "undo", 2)
    relocate(directory / "day2" / "pump.csv", directory / "pump.csv", database)
    pull_source(database)
    assert read_stored_values(database) == [1, 2]


def test_growing_file_reverts_no_correction_even_if_it_is_then_moved(database, directory, tmp_path):
    run_monitor(database, "ingest", write_old_file(tmp_path / "pump.csv", make_csv("time,flow", [9])))
    write_old_file(directory / "day1" / "pump.csv", make_csv("time,flow", [1, 2, 3]))
    pull_source(database)
    write_old_file(directory / "day1" / "pump.csv", make_csv("time,flow", [1, 2, 3, 4])).rename(directory / "pump.csv")
    pull_source(database)
    assert read_stored_values(database) == [9, 2, 3, 4]


def test_renamed_file_keeps_its_device_through_a_change_of_settings(database, directory):
    (directory / "day1" / "pump.csv").rename(directory / "archive" / "done.csv")
    pull_source(database)
    add_source(database, "files", placeholders="1")
    pull_source(database)
    assert list(read_stored_readings(database)) == [("pump", "flow")]
    assert read_stored_values(database) == [None, 2]


def test_undone_file_stays_out_when_the_watched_directory_is_renamed(database, directory, tmp_path):
    run_monitor(database, "undo", 1)
    add_source(database, "files", folder=directory.rename(tmp_path / "renamed"))
    pull_source(database)
    run_monitor(database, "sources", "remove", "plant")
    add_source(database, "files", "other", folder=(tmp_path / "renamed").rename(tmp_path / "third"))
    assert pull_source(database, name="other").notes == ["pump.csv stays out, because import 1 of it was undone."]
    assert read_stored_readings(database) == {}


def test_equal_file_of_another_device_is_loaded(database, directory):
    write_old_file(directory / "fan.csv", make_csv("time,flow", [1, 2]))
    shutil.rmtree(directory / "day1")
    pull_source(database)
    assert read_stored_values(database, device="fan") == read_stored_values(database) == [1, 2]
    assert [row.path for row in read_rows(database, "watched_files")] == [str(directory / "fan.csv")]

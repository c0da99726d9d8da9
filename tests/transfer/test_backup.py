import os
import stat
import threading
import tracemalloc
from contextlib import closing
from uuid import uuid4
from zipfile import ZipFile

import numpy as np
import pytest
from sqlalchemy import text

from monitor.errors import Refusal
from monitor.ingest import staging
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from monitor.storage import schema
from monitor.storage.database import Database
from monitor.storage.devices import get_device_by_id, update_device
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.runs import record_heartbeat, start_run, unregister_worker
from monitor.storage.sequences import get_sequence_values
from monitor.transfer.backup import create
from monitor.transfer.backup.create import create_backup
from monitor.transfer.backup.restore import open_backup, restore_backup
from monitor.worker.run import run_job
from tests.support.commands import get_cli_error, get_cli_output
from tests.support.loading import run_monitor
from tests.support.postgres import execute_admin_statement
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    dump_tables,
    enable_detectors,
    get_time,
    label_event,
    label_span,
    list_events_at,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    read_rows,
    run_query,
    run_statement,
    select_before,
)

SPECIAL_CHARACTER_NOTE = 'Öl & 油, "quoted"\n\'; --'


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "site.backup"


@pytest.fixture
def site(database):
    load_readings(database, make_pump_readings(1))
    label_span(database, get_time(0), get_time(0, 1), note=SPECIAL_CHARACTER_NOTE)
    return database


def restore_from_path(database, backup_path, replace=False, **options):
    with open_backup(backup_path) as (archive, manifest):
        restore_backup(database, archive, manifest, "tester", replace, **options)


def dump_site_tables(database):
    return {name: rows for name, rows in dump_tables(database).items() if name != "audit_entries"}


def read_sequence_values(database):
    return run_query(database, get_sequence_values, schema.metadata.tables)


@on_sqlite
def test_round_trip_through_postgres_preserves_data_and_later_results(new_database, postgres, backup_path):
    original, sqlite_copy, name = enable_detectors(new_database()), new_database(), f"test_{uuid4().hex}"
    history = add_overheating(add_overheating(make_pump_readings(30), get_time(24)), get_time(28))
    analyse_readings(original, select_before(history, get_time(26)))
    label_event(original, list_events_at(original, get_time(24))[0])
    label_span(original, get_time(3), get_time(4), "normal", note=SPECIAL_CHARACTER_NOTE)
    execute_admin_statement(postgres, f"CREATE DATABASE {name}")
    run_monitor(original, "backup", backup_path)
    assert "devices 1, events 1, labels 2" in get_cli_output("restore", backup_path, "--db", f"{postgres}/{name}")
    with closing(Database(f"{postgres}/{name}")) as postgres_copy:
        run_monitor(postgres_copy, "backup", backup_path)
        run_monitor(sqlite_copy, "restore", backup_path, "--replace")
        for copy in postgres_copy, sqlite_copy:
            assert dump_site_tables(copy) == dump_site_tables(original)
            assert read_sequence_values(copy).items() >= read_sequence_values(original).items()
        for database in original, postgres_copy, sqlite_copy:
            analyse_readings(database, history)
        for copy in postgres_copy, sqlite_copy:
            assert_same_results(original, copy)
            assert read_export(copy, "events")["id"].tolist() == [1, 2]


def test_backup_is_a_consistent_snapshot_during_concurrent_writes(site, new_database, backup_path):
    def add_labelled_device(day):
        load_readings(site, make_pump_readings(1, start=get_time(day)), f"pump {day}")
        label_span(site, get_time(day), get_time(day, 1), device=f"pump {day}")

    expected, days = dump_site_tables(site), iter(range(1, 99))

    def write_concurrently(*_):
        writer = threading.Thread(target=add_labelled_device, args=[next(days)])
        writer.start()
        writer.join(20)
        assert not writer.is_alive()

    create_backup(site, backup_path, write_concurrently)
    assert len(read_rows(site, "labels")) > 5
    restore_from_path(copy := new_database(), backup_path, replace=True)
    assert dump_site_tables(copy) == expected


@pytest.mark.slow
def test_restore_replaces_data_only_on_request_and_never_reuses_ids(site, new_database, backup_path):
    label_span(site, get_time(0), get_time(0, 2))
    with site.write() as connection:
        connection.execute(text("DELETE FROM labels WHERE id = 2"))
    create_backup(site, backup_path)
    restore_from_path(copy := new_database(), backup_path, replace=True)
    label_span(copy, get_time(0), get_time(0, 3))
    assert [row.id for row in read_rows(copy, "labels")] == [1, 3]

    expected = dump_site_tables(copy)
    assert "pass --replace" in run_monitor(copy, "restore", backup_path, code=1)
    run_statement(copy, record_heartbeat, "elsewhere:1", "")
    assert "Stop `monitor serve`" in run_monitor(copy, "restore", backup_path, "--replace", code=1)
    run_statement(copy, unregister_worker, "elsewhere:1")

    def interrupt_near_end(activity, fraction):
        if fraction > 0.9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        restore_from_path(copy, backup_path, replace=True, progress=interrupt_near_end)
    assert dump_site_tables(copy) == expected
    restore_from_path(copy, backup_path, replace=True)
    label_span(copy, get_time(0), get_time(0, 4))
    assert [row.id for row in read_rows(copy, "labels")] == [1, 4]
    assert read_rows(copy, "audit_entries")[-1].text.startswith("Restored")


def test_restore_clears_leases_workers_runs_and_staged_loads(site, new_location, backup_path, monkeypatch):
    monkeypatch.setattr(staging, "_MAX_BUFFERED_READINGS", 1)
    run_statement(site, DEVICE_LEASE.acquire, 1, "elsewhere:1")
    run_statement(site, record_heartbeat, "elsewhere:1", "")
    run_statement(site, start_run, "elsewhere:1", "schedule", False)
    chunks = read_rows(site, "reading_chunks")

    def generate_batches():
        yield Batch("fan", "speed", np.array(["2024-03-01"], "M8[us]"), np.ones(1))
        create_backup(site, backup_path)

    store_batches(site, "slow", generate_batches())
    with closing(Database(new_location())) as copy:
        restore_from_path(copy, backup_path)
        assert run_query(copy, DEVICE_LEASE.get_owner, 1) is None
        assert read_rows(copy, "workers") == []
        assert read_rows(copy, "runs") == []
        assert read_rows(copy, "reading_chunks") == chunks
        assert run_job(copy, detector_override=["health"]) == []


@on_sqlite
def test_database_with_only_idle_runs_counts_as_empty(site, new_location, backup_path):
    create_backup(site, backup_path)
    with closing(Database(new_location())) as idle:
        assert run_job(idle, scheduled=True) == []
        run_monitor(idle, "restore", backup_path)


def test_restore_to_postgres_replaces_nul_characters(database, tmp_path, backup_path):
    with closing(Database(tmp_path / "old.db")) as old:
        load_readings(old, make_pump_readings(1))
        run_statement(old, update_device, 1, shelved_reason="a\0b")
        create_backup(old, backup_path)
    restore_from_path(database, backup_path, replace=True)
    expected = "a\0b" if database.location.startswith("sqlite") else "a\ufffdb"
    assert run_query(database, get_device_by_id, 1).shelved_reason == expected


@on_sqlite
def test_any_bit_flip_is_rejected_or_harmless(site, backup_path, tmp_path):
    def read_members(archive):
        return {name: archive.read(name) for name in archive.namelist()}

    create_backup(site, backup_path)
    intact_bytes, damaged_path, rejected_count = backup_path.read_bytes(), tmp_path / "damaged", 0
    with ZipFile(backup_path) as archive:
        expected = read_members(archive)
    offsets = np.random.default_rng(0).choice(len(intact_bytes), 300, replace=False)
    for offset in offsets:
        damaged_path.write_bytes(
            intact_bytes[:offset] + bytes([intact_bytes[offset] ^ 1 << offset % 8]) + intact_bytes[offset + 1 :]
        )
        try:
            with open_backup(damaged_path) as (archive, _):
                assert read_members(archive) == expected  # the flipped bit was in metadata, such as a timestamp
        except Refusal:
            rejected_count += 1
    assert rejected_count > 0.8 * len(offsets)
    for data in (b"", intact_bytes[: len(intact_bytes) // 2], intact_bytes[:-1], b"time,flow\n"):
        damaged_path.write_bytes(data)
        assert "damaged or cut short" in get_cli_error("restore", damaged_path, "--db", tmp_path / "new.db")
    assert "is whole" in get_cli_output("restore", backup_path, "--check", "--db", tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()


@on_sqlite
def test_rejects_backup_of_a_newer_release(site, backup_path, monkeypatch):
    monkeypatch.setattr(create, "SCHEMA_REVISION", "9999")
    create_backup(site, backup_path)
    assert "A newer release" in run_monitor(site, "restore", backup_path, "--replace", code=1)


@on_sqlite
def test_backup_file_is_private_atomic_and_replaces_only_a_backup(site, tmp_path):
    (directory := tmp_path / "backups").mkdir()
    backup_path = directory / "site.backup"
    create_backup(site, backup_path)
    assert os.name == "nt" or stat.S_IMODE(backup_path.stat().st_mode) == 0o600
    expected = backup_path.read_bytes()

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    with pytest.raises(Refusal, match="No space left on device"):
        create_backup(site, backup_path, raise_disk_full)
    assert "is empty" in get_cli_error("backup", backup_path, "--db", tmp_path / "mistyped.db")
    assert [path.read_bytes() for path in directory.iterdir()] == [expected]
    assert "is not a backup" in run_monitor(site, "backup", str(site), code=1)
    assert "Cannot write" in run_monitor(site, "backup", tmp_path / "no folder" / "site.backup", code=1)


@on_sqlite
def test_keep_option_deletes_only_older_dated_backups(site, tmp_path):
    (directory := tmp_path / "backups").mkdir()
    dated_names = [f"monitor-2024010{day}T000000Z.backup" for day in (1, 2, 3)]
    for name in [*dated_names, "before-upgrade.backup", ".killed.monitor-partial"]:
        (directory / name).touch()
        os.utime(directory / name, (0, 0))
    run_monitor(site, "backup", directory, "--keep", 2)
    *old_names, new = sorted(path.name for path in directory.iterdir())
    assert old_names == ["before-upgrade.backup", dated_names[2]]
    assert "is whole" in get_cli_output("restore", directory / new, "--check")
    for arguments in ([f"{tmp_path}/unmounted/"], [tmp_path / "unmounted", "--keep", 2]):
        assert "There is no folder" in run_monitor(site, "backup", *arguments, code=1)


@pytest.mark.slow
def test_memory_use_is_independent_of_database_size(site, backup_path, monkeypatch):
    monkeypatch.setattr(create, "_BLOB_BATCH_SIZE", 2)
    blobs = map(np.random.default_rng(0).bytes, [200_000] * 150)
    with site.write() as connection:
        chunks = [
            {"device_id": 1, "name": "large", "start": get_time(day), "data": blob} for day, blob in enumerate(blobs)
        ]
        connection.execute(schema.series_chunks.insert(), chunks)
    tracemalloc.start()
    try:
        create_backup(site, backup_path)
        restore_from_path(site, backup_path, replace=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < backup_path.stat().st_size / 2

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime, timedelta, timezone

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError, StatementError

from monitor.core.paths import PROJECT_ROOT
from monitor.errors import Refusal
from monitor.ingest import staging
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from monitor.storage import schema, settings
from monitor.storage.database import SCHEMA_REVISION, Database, get_data_directory
from monitor.storage.devices import get_device_by_id, list_devices, lock_device, update_device
from monitor.storage.settings import get_site_settings
from tests.support.commands import start_process
from tests.support.pumps import (
    analyse_readings,
    drop_period,
    get_time,
    label_event,
    label_span,
    list_events_at,
    load_readings,
    make_pump_readings,
    read_export,
    read_rows,
    run_query,
    run_statement,
)


def test_migrations_produce_the_declared_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    assert ScriptDirectory(str(PROJECT_ROOT / "db")).get_current_head() == SCHEMA_REVISION


@pytest.mark.slow
def test_concurrent_processes_create_a_new_database_once(new_location):
    script = (
        "import sys, alembic.command, psycopg; from monitor.storage.database import Database; print(flush=True)\n"
        "for line in sys.stdin: Database(line.strip()).close(); print('open', flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        processes = [stack.enter_context(start_process(sys.executable, "-c", script, **pipes)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        for location in [new_location() for _ in range(4)]:
            for process in processes:
                print(location, file=process.stdin, flush=True)
            assert [process.stdout.readline() for process in processes] == ["open\n"] * 3
            with closing(Database(location)) as database:
                assert len(read_rows(database, "site_settings")) == 1


def test_rejects_newer_schema_revision(database):
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Refusal, match="newer release"):
        Database(database.location)


def test_rejects_non_database_file_without_modifying_it(tmp_path):
    file = tmp_path / "readings.csv"
    file.write_text("time,flow\n" * 100)
    with pytest.raises(Refusal, match=r"not a database.*Check --db"):
        Database(file)
    assert file.read_text() == "time,flow\n" * 100


@pytest.mark.parametrize("location", ["mysql://127.0.0.1/plant", "sqlite://", ":memory:"])
def test_rejects_unsupported_database_urls(location):
    with pytest.raises(Refusal, match="SQLite file or a postgresql"):
        Database(location)


def test_resolves_location_from_argument_environment_or_default(tmp_path, monkeypatch):
    def resolve_location(location=None):
        with closing(Database(location)) as database, closing(Database(database.location)) as reopened:
            assert str(reopened) == str(database)
            return str(database)

    assert resolve_location() == str(get_data_directory() / "monitor.db")
    monkeypatch.setenv("MONITOR_DB", f"sqlite:///{tmp_path}/named.db")
    assert resolve_location() == str(tmp_path / "named.db")
    special_path = tmp_path / "new dïrectory" / "100% of me@work #1.db"
    assert resolve_location(special_path) == str(special_path)


def test_new_database_uses_local_time_zone(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "get_localzone_name", lambda: "Asia/Tokyo")
    with closing(Database(tmp_path / "new.db")) as database:
        assert run_query(database, get_site_settings).timezone == "Asia/Tokyo"


def test_datetimes_are_returned_in_utc_and_naive_ones_are_rejected(database):
    load_readings(database, make_pump_readings(1))
    time = datetime(2025, 6, 1, 12, 0, 0, 5, timezone(timedelta(hours=-7)))
    run_statement(database, update_device, 1, last_run=time)
    assert run_query(database, get_device_by_id, 1).last_run.isoformat() == "2025-06-01T19:00:00.000005+00:00"
    with pytest.raises(StatementError, match="no time zone"):
        run_statement(database, update_device, 1, last_run=time.replace(tzinfo=None))


def test_documentation_lists_every_table_and_its_example_query_runs(database):
    documentation = (PROJECT_ROOT / "docs/reference/database.md").read_text(encoding="utf-8")
    assert [name for name in schema.metadata.tables if f"`{name}`" not in documentation] == []
    analyse_readings(database, drop_period(make_pump_readings(2), get_time(1), 5))
    label_event(database, *list_events_at(database, get_time(1)))
    with database.read() as connection:
        assert connection.execute(text(documentation.split("```sql")[1].split("```")[0])).one()[:2] == ("pump", 1)


def test_foreign_keys_are_enforced(database):
    with pytest.raises(IntegrityError), database.write() as connection:
        connection.execute(schema.changes.insert().values(device_id=7))


def test_read_transaction_sees_one_snapshot_and_blocks_no_writer(database):
    with database.read() as connection:
        assert list_devices(connection) == []
        load_readings(database, make_pump_readings(1))
        assert list_devices(connection) == []


def test_concurrent_updates_are_not_lost(database):
    load_readings(database, make_pump_readings(1))

    def increment_step(_):
        with database.write() as connection:
            update_device(connection, 1, step_minutes=lock_device(connection, 1).step_minutes + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_step, range(40)))
    assert run_query(database, get_device_by_id, 1).step_minutes == 100


def test_label_can_be_stored_while_a_load_is_staged(database, monkeypatch):
    load_readings(database, make_pump_readings(1))
    monkeypatch.setattr(staging, "_MAX_BUFFERED_READINGS", 1)
    later_readings, chunk_count = make_pump_readings(1, start=get_time(1)), len(read_rows(database, "reading_chunks"))

    def generate_batches():
        yield Batch("pump", "flow", later_readings.index.to_numpy("M8[us]"), later_readings["flow"].to_numpy())
        assert len(read_rows(database, "reading_chunks")) > chunk_count
        label_span(database, get_time(0), get_time(0, 1))
        assert read_export(database, "readings")["timestamp"].max() < get_time(1)

    store_batches(database, "test", generate_batches())
    assert len(read_export(database, "labels")) == 1
    assert read_export(database, "readings")["timestamp"].max() > get_time(1)

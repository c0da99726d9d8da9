"""Delivery tracking of live imports, the roles for loading and undoing, and loads beside other work."""

from pathlib import Path

import numpy as np
import pytest

from monitor.core.enums import Role
from monitor.errors import ForbiddenError, Refusal
from monitor.ingest.sources import delete_source
from monitor.ingest.staging import store_batches
from monitor.ingest.undo import undo_import
from monitor.sources.batch import Batch
from monitor.storage.database import Actor
from monitor.storage.devices import list_devices
from monitor.storage.engines import MAX_IDLE_WAL_BYTES
from monitor.storage.loads import ImportContext
from tests.support.loading import add_source, get_time_ago, read_stored_readings, run_monitor
from tests.support.pumps import dump_tables, load_readings, make_pump_readings, on_sqlite, run_query, run_statement


def test_deleting_a_source_stops_delivery_tracking_of_its_devices(database):
    def store_live_reading(source, device, minutes_ago):
        times = np.array([get_time_ago(minutes=minutes_ago).replace(tzinfo=None)], "M8[us]")
        batches = [Batch(device, "flow", times, np.ones(1))]
        store_batches(database, f"{source}/{device}.csv", batches, live=True, context=ImportContext(source))

    store_live_reading("old", "pump", 9)
    store_live_reading("old", "fan", 9)
    store_live_reading("new", "fan", 5)
    add_source(database, "files", "old")
    run_statement(database, delete_source, "old", "test")
    assert [device.name for device in run_query(database, list_devices) if device.delivered_at] == ["fan"]


@on_sqlite
def test_load_and_undo_require_expert_role(database):
    reviewer, expert = (database.with_actor(Actor("someone", role)) for role in (Role.REVIEWER, Role.EXPERT))
    load_readings(expert, make_pump_readings(1))
    before = dump_tables(database)
    with pytest.raises(ForbiddenError):
        load_readings(reviewer, make_pump_readings(2))
    with pytest.raises(ForbiddenError):
        run_statement(reviewer, undo_import, 1, "someone")
    assert dump_tables(database) == before
    assert run_statement(expert, undo_import, 1, "someone")


@pytest.mark.parametrize("has_flushed", [False, True])
def test_restore_during_a_load_refuses_the_load(database, tmp_path, monkeypatch, has_flushed):
    monkeypatch.setattr("monitor.ingest.staging._MAX_BUFFERED_READINGS", 1 if has_flushed else 9)
    load_readings(database, make_pump_readings(1))
    run_monitor(database, "backup", tmp_path / "site.backup")
    expected = read_stored_readings(database)

    def generate_batches():
        yield Batch("fan", "flow", np.array(["2024-03-14"], "M8[us]"), np.ones(1))
        run_monitor(database, "restore", tmp_path / "site.backup", "--replace")

    with pytest.raises(Refusal, match="restored from a backup"):
        store_batches(database, "slow", generate_batches())
    assert read_stored_readings(database) == expected


@on_sqlite
def test_write_ahead_log_shrinks_after_a_large_transaction(database):
    log = Path(f"{database}-wal")
    with database.write() as connection:
        connection.exec_driver_sql(f"CREATE TABLE large AS SELECT zeroblob({2 * MAX_IDLE_WAL_BYTES}) AS data")
    assert log.stat().st_size > MAX_IDLE_WAL_BYTES
    load_readings(database, make_pump_readings(1))
    assert log.stat().st_size <= MAX_IDLE_WAL_BYTES

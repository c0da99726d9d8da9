import threading

import pytest

from monitor.core.enums import Role
from monitor.errors import DatabaseUnavailableError
from monitor.storage import engines
from monitor.storage.database import Actor
from monitor.storage.leases import DEVICE_LEASE
from tests.support.pumps import load_readings, make_pump_readings, run_query, run_statement


@pytest.mark.parametrize("new_location", ["postgres"], indirect=True)
def test_idle_write_transaction_times_out_and_releases_its_locks(database, monkeypatch):
    load_readings(database, make_pump_readings(1))

    def idle_while_another_writer_acquires():
        with monkeypatch.context() as patch:
            patch.setattr(engines, "_IDLE_TRANSACTION_TIMEOUT_SECONDS", 1)
            with database.write() as idle_connection:
                patch.undo()
                assert DEVICE_LEASE.acquire(idle_connection, 1, "idle")
                assert run_statement(database, DEVICE_LEASE.acquire, 1, "other")

    with pytest.raises(DatabaseUnavailableError):
        idle_while_another_writer_acquires()
    assert run_query(database, DEVICE_LEASE.get_owner, 1) == "other"


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
def test_write_of_a_user_polls_for_the_lock_until_the_timeout(database, monkeypatch):
    load_readings(database, make_pump_readings(1))
    user_database = database.with_actor(Actor("user", Role.ADMIN))
    user_write = threading.Thread(target=run_statement, args=[user_database, DEVICE_LEASE.acquire, 1, "user"])
    with database.write():
        with monkeypatch.context() as patch:
            patch.setattr(engines, "_LOCK_TIMEOUT_SECONDS", 0)
            with pytest.raises(DatabaseUnavailableError, match="database is locked"):
                run_statement(user_database, DEVICE_LEASE.acquire, 1, "refused")
        user_write.start()
        user_write.join(0.05)
        assert user_write.is_alive()
    user_write.join()
    assert run_query(database, DEVICE_LEASE.get_owner, 1) == "user"
    with database.read() as first, database.read() as second:
        assert [connection.exec_driver_sql("PRAGMA busy_timeout").scalar() for connection in (first, second)] == [
            30_000
        ] * 2

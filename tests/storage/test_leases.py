import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from monitor.core.identity import create_lease_owner, get_worker_name
from monitor.core.time import HOUR, get_current_time
from monitor.storage import schema
from monitor.storage.devices import get_device_by_id, update_device
from monitor.storage.leases import DEVICE_LEASE, LeaseLostError, compute_backoff
from tests.support.events import add_device
from tests.support.pumps import run_query, run_statement


@pytest.fixture
def device_id(database):
    return run_statement(database, add_device)


def test_one_concurrent_acquire_wins_and_only_the_winner_can_renew_or_release(database, device_id):
    def acquire_lease(owner):
        return run_statement(database, DEVICE_LEASE.acquire, device_id, owner)

    owners = "abcdef"
    with ThreadPoolExecutor(len(owners)) as pool:
        results = list(pool.map(acquire_lease, owners))
    [winner] = [owner for owner, is_acquired in zip(owners, results, strict=True) if is_acquired]
    with pytest.raises(LeaseLostError):
        run_statement(database, DEVICE_LEASE.renew, device_id, "other")
    with pytest.raises(LeaseLostError):
        run_statement(database, DEVICE_LEASE.release, device_id, "other")
    assert not run_statement(database, DEVICE_LEASE.acquire, device_id, "other", reclaim_from_worker="third")
    assert run_query(database, DEVICE_LEASE.get_owner, device_id) == winner
    run_statement(database, DEVICE_LEASE.release, device_id, winner)
    assert acquire_lease("other")


def test_expired_lease_is_inactive_and_can_be_taken_over(database, device_id):
    with database.write() as connection:
        assert DEVICE_LEASE.acquire(connection, device_id, "first")
        assert DEVICE_LEASE.get_active_owners(connection) == {device_id: "first"}
        update_device(connection, device_id, lease_until=get_current_time() - HOUR)
        assert DEVICE_LEASE.get_active_owners(connection) == {}
        assert DEVICE_LEASE.acquire(connection, device_id, "second")


def test_lease_of_dead_local_worker_or_of_reclaimed_worker_is_taken_over_early(database, device_id):
    worker = get_worker_name()
    _, pid, start_time = worker.rsplit(":", 2)
    dead_worker = f"{socket.gethostname()}:{pid}:{int(start_time) - 100}"  # an earlier process with the same pid
    with database.write() as connection:
        assert DEVICE_LEASE.acquire(connection, device_id, create_lease_owner(dead_worker))
        assert DEVICE_LEASE.acquire(connection, device_id, create_lease_owner(worker))
        assert not DEVICE_LEASE.acquire(connection, device_id, create_lease_owner(worker))
        assert DEVICE_LEASE.acquire(connection, device_id, create_lease_owner(worker), reclaim_from_worker=worker)


def test_acquire_checks_conditions_and_sets_values(database, device_id):
    with database.write() as connection:
        assert not DEVICE_LEASE.acquire(connection, device_id, "owner", schema.devices.c.name == "fan", area="South")
        assert not DEVICE_LEASE.acquire(connection, device_id + 1, "owner")
        assert DEVICE_LEASE.acquire(connection, device_id, "owner", schema.devices.c.name == "pump", area="North")
        assert DEVICE_LEASE.acquire(connection, device_id, "owner")
        assert get_device_by_id(connection, device_id).area == "North"


def test_revoked_lease_cannot_be_renewed(database, device_id):
    with database.write() as connection:
        DEVICE_LEASE.acquire(connection, device_id, "owner")
        DEVICE_LEASE.revoke(connection, device_id)
        with pytest.raises(LeaseLostError):
            DEVICE_LEASE.renew(connection, device_id, "owner")


@pytest.mark.parametrize(("failure_count", "expected_seconds"), [(1, 15), (2, 30), (4, 120), (8, 900), (10_000, 900)])
def test_backoff_doubles_up_to_the_maximum(failure_count, expected_seconds):
    delay = compute_backoff(failure_count, timedelta(seconds=15), timedelta(minutes=15))
    assert delay.total_seconds() == expected_seconds

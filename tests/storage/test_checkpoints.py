import pytest

from monitor.core.models import Checkpoint, StoredModel
from monitor.storage.checkpoints import (
    get_checkpoints,
    get_earliest_changes,
    invalidate_analysis,
    list_effective_models,
    save_checkpoints,
    save_models,
)
from monitor.storage.leases import DEVICE_LEASE
from tests.support.events import add_device, at_hour

CHECKPOINTS = {"ahead": Checkpoint(at_hour(30)), "behind": Checkpoint(at_hour(5))}
MODELS = [StoredModel("peaks", at_hour(hour), at_hour(-9), at_hour(hour), "signature", b"data") for hour in (0, 20)]


@pytest.fixture
def connection(database):
    """A write transaction on a database whose device 1 is leased, and has CHECKPOINTS and MODELS."""
    with database.write() as connection:
        device_id = add_device(connection)
        save_checkpoints(connection, device_id, CHECKPOINTS)
        save_models(connection, device_id, MODELS)
        DEVICE_LEASE.acquire(connection, device_id, "worker")
        yield connection


def list_models(connection):
    models = list_effective_models(connection, 1, ["peaks"], at_hour(0), at_hour(99))
    return sorted(models, key=lambda model: model.effective)


def test_invalidation_only_queues_a_change_by_default(connection):
    invalidate_analysis(connection, 1, at_hour(10))
    assert get_earliest_changes(connection) == {1: at_hour(10)}
    invalidate_analysis(connection, 1, None)
    assert get_earliest_changes(connection) == {1: None}
    assert get_checkpoints(connection, 1) == CHECKPOINTS
    assert list_models(connection) == MODELS
    assert DEVICE_LEASE.get_owner(connection, 1) == "worker"


@pytest.mark.parametrize(("revoke_lease", "expected_owner"), [(False, "worker"), (True, None)])
def test_invalidation_with_delete_models_rewinds_immediately(connection, revoke_lease, expected_owner):
    invalidate_analysis(connection, 1, at_hour(10), delete_models=True, revoke_lease=revoke_lease)
    assert get_earliest_changes(connection) == {}
    assert get_checkpoints(connection, 1) == CHECKPOINTS | {"ahead": Checkpoint(at_hour(10))}
    assert list_models(connection) == MODELS[:1]
    assert DEVICE_LEASE.get_owner(connection, 1) == expected_owner

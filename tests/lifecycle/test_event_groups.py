"""A change to a device regroups the outages that it is part of, and no others."""

import pytest

from monitor.lifecycle.devices import delete_device, merge_devices
from monitor.lifecycle.retirement import retire_device
from monitor.storage import schema
from monitor.worker.run import run_job
from tests.support.pumps import drop_period, get_time, load_readings, make_pump_readings, read_rows, run_statement


@pytest.fixture
def primary(database):
    """The primary event of an outage of three devices. Two other devices have a later outage."""
    for name in "abcde":
        load_readings(database, drop_period(make_pump_readings(6), get_time(1 if name in "abc" else 4), 12), name)
    run_job(database, detector_override=["health"])
    [event] = [row for row in read_rows(database, "events") if row.outage_devices == 3]
    return event


def list_queued_outages(database):
    events = [row for row in read_rows(database, "events") if row.status == "candidate"]
    return sorted(events, key=lambda row: row.start)


@pytest.mark.parametrize(("change", "device_count"), [(delete_device, 2), (retire_device, 3)])
def test_another_member_replaces_the_primary_event(database, primary, change, device_count):
    run_statement(database, change, primary.device_id, "ann")
    first, second = list_queued_outages(database)
    assert first.device_id != primary.device_id
    assert (first.outage_devices, second.outage_devices) == (device_count, 2)


def test_outage_stays_queued_once_after_a_merge_of_its_devices(database, primary):
    run_statement(database, merge_devices, primary.device_id, primary.device_id % 3 + 1, "ann")
    assert len(list_queued_outages(database)) == 2
    run_job(database, detector_override=["health"])
    assert [row.outage_devices for row in list_queued_outages(database)] == [2, 2]


def test_other_outages_are_not_regrouped(database, primary):
    with database.write() as connection:
        connection.execute(schema.events.update().where(schema.events.c.device_id > 3).values(sentence="stale"))
    run_statement(database, delete_device, primary.device_id, "ann")
    assert list_queued_outages(database)[1].sentence == "stale"

"""Grouping in batches stays consistent when another process changes the events meanwhile."""

import pytest

from monitor.core.time import EPOCH
from monitor.storage import event_groups, schema
from monitor.storage.event_groups import update_outage_groups_in_batches
from monitor.worker import run
from tests.support.pumps import drop_period, get_time, load_readings, make_pump_readings, read_rows


@pytest.mark.parametrize("interference", ["none", "primary deleted", "member shortened"])
def test_groups_match_the_events_after_a_concurrent_change(site, monkeypatch, interference):
    for name in "abcd":
        load_readings(site, drop_period(make_pump_readings(4), get_time(1), 8), name)
    monkeypatch.setattr(run, "update_outage_groups_in_batches", lambda database, since: None)
    run.run_job(site)
    statements = {
        "none": [],
        "primary deleted": [schema.events.delete().where(schema.events.c.outage_devices > 0)],
        "member shortened": [schema.events.update().where(schema.events.c.device_id == 4).values(end=get_time(1, 3))],
    }[interference]
    apply_changes = event_groups._apply_changes

    def interfere_after_first_batch(connection, changes):
        apply_changes(connection, changes)
        while statements:
            connection.execute(statements.pop())

    monkeypatch.setattr(event_groups, "_CHANGES_PER_TRANSACTION", 1)
    monkeypatch.setattr(event_groups, "_apply_changes", interfere_after_first_batch)
    update_outage_groups_in_batches(site, EPOCH)
    events = read_rows(site, "events")
    [primary] = [event for event in events if event.outage_devices]
    members = [event for event in events if event.outage_id]
    assert (primary.status, primary.outage_devices) == ("candidate", 4 if interference == "none" else 3)
    assert [(event.outage_id, event.status) for event in members] == [(primary.id, "set_aside")] * (
        primary.outage_devices - 1
    )

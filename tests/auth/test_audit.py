from datetime import timedelta

from monitor.auth.audit import AuditTopic, iterate_audit_trail, record_audit_entry
from monitor.configuration import configure_site
from monitor.core.models import NewLabel
from monitor.core.time import get_current_time
from monitor.review.verdicts import record_verdict, shelve_device, unshelve_device
from monitor.storage.label_queries import get_label_by_id
from monitor.storage.labels import create_labels, revise_label
from monitor.storage.settings import save_device_settings
from tests.support.events import add_device, add_event, at_hour


def test_trail_lists_author_with_old_and_new_values(database):
    with database.write() as connection:
        pump, _ = add_device(connection), add_device(connection, "fan")
        event_id = add_event(connection, pump, at_hour(1), 2)
        record_verdict(connection, [event_id], "fault", "ann", {"note": "seal"})
        save_device_settings(connection, pump, {"signals": {"flow": {"main": False, "unit": "l/s"}}}, "bo")
        (second_label_id,) = record_verdict(connection, [event_id], "expected", "ann", {"note": ""})
        configure_site(connection, {"timezone": "Europe/Oslo", "silence_hours": 9}, "cy")
        revise_label(connection, get_label_by_id(connection, second_label_id), "bo", verdict=None)
        record_audit_entry(connection, AuditTopic.ACCOUNTS, "cy", "Made an account")
    flow = "signals.flow"
    with database.read() as connection:
        entries = [entry for entry in iterate_audit_trail(connection) if entry.person != "test"]
        assert [(entry.person, entry.device, entry.text) for entry in entries] == [
            ("cy", "", "Made an account"),
            ("bo", "pump", f"Withdrew ann's verdict expected on event {event_id}"),
            ("cy", "", 'timezone: "UTC" → "Europe/Oslo"; defaults.silence_hours: not set → 9'),
            ("ann", "pump", f"Changed the verdict from fault to expected on event {event_id}"),
            ("bo", "pump", f'{flow}.main: not set → false; {flow}.unit: not set → "l/s"; for the whole history'),
            ("ann", "pump", f"Gave the verdict fault on event {event_id}: seal"),
        ]
        assert list(iterate_audit_trail(connection, person="bo")) == [entries[1], entries[4]]
        assert list(iterate_audit_trail(connection, "verdicts", since=entries[3].time)) == [entries[1], entries[3]]


def test_trail_records_shelving_and_unshelving(database):
    until = get_current_time() + timedelta(days=2)
    with database.write() as connection:
        shelve_device(connection, pump := add_device(connection), until, "Overhaul", "ann")
        unshelve_device(connection, pump, "bo")
        assert [(entry.person, entry.text) for entry in iterate_audit_trail(connection, "settings")][:2] == [
            ("bo", "Unshelved pump"),
            ("ann", f"Shelved pump until {until:%Y-%m-%d %H:%M} UTC: Overhaul"),
        ]


def test_trail_longer_than_one_batch_is_complete_and_ordered(database):
    with database.write() as connection:
        label = {
            "device_id": add_device(connection),
            "start": at_hour(0),
            "end": at_hour(1),
            "verdict": "normal",
            "author": "a",
        }
        times = [at_hour(0) + timedelta(minutes=number * 7 % 150) for number in range(150)]
        create_labels(connection, label["device_id"], [NewLabel(**label, created_at=time) for time in times])
        assert [entry.time for entry in iterate_audit_trail(connection, "verdicts")] == sorted(times, reverse=True)

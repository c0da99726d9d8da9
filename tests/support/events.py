"""Factories that insert devices and events directly, for tests that need no analysis."""

from datetime import UTC, datetime

from monitor.core.formatting import format_duration
from monitor.core.time import DAY, HOUR, get_current_time
from monitor.storage import schema
from monitor.storage.device_registration import register_readings
from monitor.storage.devices import update_device

EVENTS_START = datetime(2025, 3, 3, tzinfo=UTC)


def at_hour(hours):
    return EVENTS_START + hours * HOUR


def add_device(connection, name="pump", **values):
    device_id = register_readings(connection, name, {"flow": "m³/h"}, EVENTS_START, EVENTS_START + 30 * DAY, live=False)
    if values:
        update_device(connection, device_id, **values)
    return device_id


def add_event(connection, device_id, start, hours, **values):
    row = {
        "device_id": device_id,
        "kind": "process",
        "start": start,
        "end": start + hours * HOUR,
        "raised_at": start + HOUR,
        "ongoing": False,
        "severity": "medium",
        "priority": 3.0,
        "sentence": f"flow unusual, for {format_duration(hours * HOUR)}; also speed",
        "detectors": [],
        "signals": [],
        "created_at": get_current_time(),
        "status": "candidate",
    }
    return connection.execute(schema.events.insert().values(row | values).returning(schema.events.c.id)).scalar_one()

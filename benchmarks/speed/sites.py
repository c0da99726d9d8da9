"""Builds the two sites of the `lists` scenario: the demo, and a large site of copies of its devices."""

from datetime import timedelta
from itertools import count, cycle, islice
from typing import Any

import sqlalchemy as sa

from benchmarks.databases import copy_devices, update_planner_statistics
from benchmarks.speed.measurement import run_monitor
from monitor.feedback.service import update_predictions
from monitor.ingest.demo import DEMO_HISTORY, feed_demo_plant
from monitor.storage import schema
from monitor.storage.database import Database
from monitor.storage.devices import list_devices

_EVENT_TIME_COLUMNS = "start", "end", "raised_at", "closed_at", "created_at"


def create_demo_site(database: Database) -> None:
    feed_demo_plant(database)
    run_monitor(database.location, "run")


def enlarge_site(database: Database, device_count: int, event_count: int) -> None:
    """Copy devices with their events up to `device_count`, then add earlier copies of events up to `event_count`."""
    with database.read() as connection:
        originals = list_devices(connection)
    copies = zip(range(len(originals), device_count), cycle(originals))
    copy_devices(database.location, {f"{device.name} {index}": device.name for index, device in copies})
    with database.write() as connection:
        events = [dict(row) for row in connection.execute(sa.select(schema.events)).mappings()]
        copies = (_shift_event(event, -periods * DEMO_HISTORY) for periods in count(1) for event in events)
        connection.execute(schema.events.insert(), list(islice(copies, event_count - len(events))))


def review_half_of_events(database: Database) -> None:
    """Give each candidate with an even id a verdict and a label, in two SQL statements for speed."""
    columns = schema.events.c
    is_selected = (columns.id % 2 == 0) & (columns.status == "candidate")
    verdict = sa.case((columns.id % 4 == 0, "fault"), else_="unsure")
    label_values = {name: columns[name] for name in ("device_id", "start", "end", "created_at")} | {
        "event_id": columns.id,
        "verdict": verdict,
        "author": sa.literal("benchmark"),
        "signals": sa.literal([], sa.JSON),
    }
    event_values = {"verdict": verdict, "confirmed": verdict == "fault", "reviewed_at": columns.created_at}
    with database.write() as connection:
        label_rows = sa.select(*label_values.values()).where(is_selected)
        connection.execute(schema.labels.insert().from_select(list(label_values), label_rows))
        connection.execute(schema.events.update().where(is_selected).values(status="reviewed", **event_values))
    update_predictions(database)
    update_planner_statistics(database)


def _shift_event(event: dict[str, Any], offset: timedelta) -> dict[str, Any]:
    """Return the row of a new, finished event that is `offset` from `event`."""
    times = {name: event[name] and event[name] + offset for name in _EVENT_TIME_COLUMNS}
    return {name: value for name, value in event.items() if name != "id"} | times | {"ongoing": False}

"""Queries of the notification state, which prevents duplicate alerts, and of the job's state that alerts depend on.

The fields of the dataclasses are column names.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, func, or_, select

from monitor.core import names
from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.rows import fetch_records, upsert_rows

_notified, _events, _runs = schema.alerted_events.c, schema.events.c, schema.runs.c


@dataclass(frozen=True)
class NotifiedEvent:
    """An event that targets know of. `subjects` and the span identify it after its id has changed."""

    event_id: int
    device_id: int
    subjects: list[str]
    start: datetime
    end: datetime
    level: int  # the highest so far
    told_at: datetime | None  # the time of its first alert; None if it was recorded without one
    reminded: bool
    shared_until: datetime | None  # its end when it was last part of an outage


@dataclass(frozen=True)
class AlertWatermark:
    device_id: int
    seen_until: datetime  # the latest hour for which events were built
    quiet_until: datetime  # only an event that ends after this raises an alert
    rescored_at: datetime
    track: str  # the name of the events' checkpoint, which changes with `--detector`


@dataclass(frozen=True)
class HealthIncident:
    """A failure of the worker or of a source."""

    name: str
    since: datetime
    seen_at: datetime  # the time of the last check
    told: bool  # whether its alert was enqueued


def list_related_notified_events(connection: Connection, since: datetime) -> list[NotifiedEvent]:
    """Return the records that match an event ending after `since`, by id or by device and overlap."""
    overlaps = (_notified.end > _events.start) & (_notified.start < _events.end)
    is_related = (_notified.device_id == _events.device_id) & or_(_notified.event_id == _events.id, overlaps)
    related_ids = (
        select(_notified.event_id)
        .select_from(schema.events)
        .join(schema.alerted_events, is_related)
        .where(_events.end > since)
    )
    query = select(schema.alerted_events).where(_notified.event_id.in_(related_ids))
    return fetch_records(connection, NotifiedEvent, query)


def list_unreminded_events(connection: Connection, notified_before: datetime) -> list[NotifiedEvent]:
    query = select(schema.alerted_events).where(~_notified.reminded, _notified.told_at <= notified_before)
    return fetch_records(connection, NotifiedEvent, query)


def save_notified_events(connection: Connection, notified_events: Iterable[NotifiedEvent]) -> None:
    upsert_rows(connection, schema.alerted_events, list(map(vars, notified_events)))


def delete_notified_events(connection: Connection, ended_before: datetime) -> None:
    """The records of ongoing events are retained, since such an event may continue after a gap of any length."""
    is_ongoing = select(_events.id).where(_events.id == _notified.event_id, _events.ongoing).exists()
    connection.execute(schema.alerted_events.delete().where(_notified.end < ended_before, ~is_ongoing))


def get_alert_watermarks(connection: Connection) -> dict[int, AlertWatermark]:
    watermarks = fetch_records(connection, AlertWatermark, select(schema.alerted_devices))
    return {watermark.device_id: watermark for watermark in watermarks}


def save_alert_watermarks(connection: Connection, watermarks: Iterable[AlertWatermark]) -> None:
    upsert_rows(connection, schema.alerted_devices, list(map(vars, watermarks)))


def get_health_incidents(connection: Connection) -> dict[str, HealthIncident]:
    incidents = fetch_records(connection, HealthIncident, select(schema.alerted_incidents))
    return {incident.name: incident for incident in incidents}


def replace_health_incidents(connection: Connection, incidents: Iterable[HealthIncident]) -> None:
    connection.execute(schema.alerted_incidents.delete())
    upsert_rows(connection, schema.alerted_incidents, list(map(vars, incidents)))


def delete_notification_state(connection: Connection) -> None:
    for table in (schema.alerted_events, schema.alerted_devices, schema.alerted_incidents):
        connection.execute(table.delete())


def get_event_checkpoints(connection: Connection) -> dict[int, tuple[str, datetime]]:
    """Return the name and `until` of each device's events checkpoint. With `--detector`, the name has a suffix."""
    checkpoints = schema.checkpoints.c
    query = select(checkpoints.device_id, checkpoints.name, checkpoints.until).where(
        or_(checkpoints.name == names.EVENTS, checkpoints.name.startswith(f"{names.EVENTS} ")),
        checkpoints.until.is_not(None),
    )
    return {device_id: (name, until) for device_id, name, until in connection.execute(query)}


def get_rescoring_times(connection: Connection, since: datetime, history_before: datetime) -> dict[int, datetime]:
    """Return, by device id, the time of the last change that may rescore past hours.

    Such a change is a new settings version, or after `since` an undone or replaced import or an import of readings
    older than `history_before`.
    """
    versions, imports = schema.device_settings.c, schema.imports.c
    settings_query = select(versions.device_id, func.max(versions.created_at)).group_by(versions.device_id)
    rescoring_times: dict[int, datetime] = dict(connection.execute(settings_query).all())
    # A live source extends one import for years, so that import is history only while its newest reading is old.
    is_history = or_(imports.last_reading < history_before, ~imports.live & (imports.first_reading < history_before))
    imports_query = select(imports.units, func.coalesce(imports.undone_at, imports.updated_at)).where(
        or_(imports.undone_at > since, (imports.updated_at > since) & (is_history | imports.replaced_at.is_not(None)))
    )
    if import_rows := connection.execute(imports_query).all():
        ids_by_name = dict(connection.execute(select(schema.devices.c.name, schema.devices.c.id)).all())
        for units_by_device_name, changed_at in import_rows:
            for device_id in filter(None, map(ids_by_name.get, units_by_device_name)):
                rescoring_times[device_id] = max(changed_at, rescoring_times.get(device_id, changed_at))
    return rescoring_times


def get_unpredicted_event_ids(connection: Connection, created_after: datetime) -> set[int]:
    """Return the ids of new events that the feedback step has not processed yet."""
    query = select(_events.id).where(_events.unassessed > 0, _events.created_at > created_after)
    return set(connection.scalars(query))


def record_final_heartbeat(connection: Connection, worker: str) -> None:
    """Store the stop time in the worker's last run, since a clean shutdown deletes the worker's row."""
    last_run_id = connection.scalar(
        select(func.max(_runs.id)).where(_runs.worker == worker, _runs.finished_at.is_not(None))
    )
    connection.execute(schema.runs.update().where(_runs.id == last_run_id).values(seen_at=get_current_time()))


def get_last_worker_heartbeat(connection: Connection) -> datetime | None:
    """Return when any scheduled worker was last alive. Runs of `monitor run` do not count."""
    heartbeats = [
        connection.scalar(select(func.max(schema.workers.c.seen_at))),
        connection.scalar(select(func.max(_runs.seen_at)).where(_runs.trigger != "command")),
    ]
    return max(filter(None, heartbeats), default=None)

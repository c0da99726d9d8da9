"""Writes the findings and events that an analysis produces, preserving event ids, verdicts and manual edits."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    ScalarSelect,
    Table,
    and_,
    bindparam,
    func,
    or_,
    select,
)

from monitor.core.enums import POSTPROCESSING_REASONS, Status
from monitor.core.time import get_current_time
from monitor.pipeline.events.matching import EventKey, match_events
from monitor.pipeline.events.models import Event, Finding
from monitor.pipeline.sisters.shared_events import describe_sharing
from monitor.storage import schema
from monitor.storage.devices import lock_device
from monitor.storage.event_statuses import UPDATE_EVENT, refresh_event_statuses
from monitor.storage.rows import fetch_records

_Row = Row[*tuple[Any, ...]]
_events, _findings = schema.events.c, schema.findings.c
# The analysis may update or delete only events that are neither merged into another nor manually edited.
IS_MANAGED_BY_ANALYSIS = and_(_events.merged_into.is_(None), _events.settled_start.is_(None))
_DEVICE_ID, _SINCE = bindparam("device_id", type_=_events.device_id.type), bindparam("since", type_=_events.start.type)
_DELETE_FINDINGS = schema.findings.delete().where(_findings.device_id == _DEVICE_ID, _findings.start >= _SINCE)
_SELECT_DEVICE_EVENTS = select(schema.events).where(_events.device_id == _DEVICE_ID)
_SELECT_EDITED_EVENTS = _SELECT_DEVICE_EVENTS.where(_events.settled_end > _SINCE).order_by(_events.id)
_SELECT_MANAGED_EVENTS = _SELECT_DEVICE_EVENTS.where(
    _events.end > _SINCE, _events.start >= _SINCE, IS_MANAGED_BY_ANALYSIS
)


# Findings


def replace_findings(connection: Connection, device_id: int, since: datetime, findings: list[Finding]) -> None:
    """Replace the device's findings that start at or after `since`."""
    connection.execute(_DELETE_FINDINGS, {"device_id": device_id, "since": since})
    if findings:
        connection.execute(schema.findings.insert(), [vars(finding) | {"device_id": device_id} for finding in findings])


def list_findings(connection: Connection, device_id: int, start: datetime, end: datetime) -> list[Finding]:
    """Return the device's findings that overlap the span from `start` to `end`."""
    query = select(schema.findings).where(
        _findings.device_id == device_id, _findings.start < end, _findings.end > start
    )
    return fetch_records(connection, Finding, query.order_by(_findings.start, _findings.detector))


# Events


def _select_earliest_open_start(table: Table, *conditions: ColumnElement[bool]) -> ScalarSelect[datetime]:
    is_open = and_(table.c.start < _SINCE, or_(table.c.closed_at.is_(None), table.c.closed_at > _SINCE))
    return (
        select(func.min(table.c.start)).where(table.c.device_id == _DEVICE_ID, is_open, *conditions).scalar_subquery()
    )


_SELECT_EARLIEST_OPEN_STARTS = select(
    _select_earliest_open_start(schema.findings), _select_earliest_open_start(schema.events, IS_MANAGED_BY_ANALYSIS)
)


def find_merge_restart_time(connection: Connection, device_id: int, time: datetime) -> datetime:
    """Return the latest time, up to `time`, at which no finding or event was open. Events can be rebuilt from there."""
    while any(
        starts := connection.execute(_SELECT_EARLIEST_OPEN_STARTS, {"device_id": device_id, "since": time}).one()
    ):
        time = min(filter(None, starts))
    return time


def list_edited_event_keys(connection: Connection, device_id: int, since: datetime) -> list[EventKey]:
    """Return the keys of manually edited events. A key spans all the time that its event has ever covered."""
    rows = connection.execute(_SELECT_EDITED_EVENTS, {"device_id": device_id, "since": since})
    return [_build_event_key(row, row.settled_start, row.settled_end) for row in rows]


def reconcile_events(connection: Connection, device_id: int, since: datetime, events: Sequence[Event]) -> None:
    """Make `events` the device's events from `since` on.

    An event that matches stored events takes the oldest one's id, and the others are merged into it. A stored event
    without a match is deleted, or closed if a user has worked on it.
    """
    lock_device(connection, device_id)
    rows = connection.execute(_SELECT_MANAGED_EVENTS, {"device_id": device_id, "since": since})
    unmatched_rows = {row.id: row for row in rows}
    stored_keys = [_build_event_key(row, row.start, row.end) for row in unmatched_rows.values()]
    for event, matching_ids in zip(events, match_events(events, stored_keys), strict=True):
        values = _build_event_columns(event)
        if not matching_ids:
            initial_values = {"device_id": device_id, "created_at": get_current_time(), "status": Status.CANDIDATE}
            connection.execute(schema.events.insert(), initial_values | values)
            continue
        target, *merged_rows = (unmatched_rows.pop(event_id) for event_id in matching_ids)
        if target.set_aside in POSTPROCESSING_REASONS and not event.set_aside:
            del values["set_aside"]  # `monitor.feedback` and `update_outage_groups` decide whether it still applies
        if event.silence:
            del values["sentence"]  # `update_outage_groups` writes it, with the outage's device count
        else:
            values["sentence"] += describe_sharing(target.outage_devices)
        update_event(connection, target, values)
        merge_events_into(connection, target.id, [row.id for row in merged_rows])
    for row in unmatched_rows.values():
        _delete_or_close_event(connection, row)
    refresh_event_statuses(connection, device_id, since)


def delete_events_outside(connection: Connection, device_id: int, start: datetime, end: datetime) -> None:
    """Delete the events that start before `start` or after `end`. One that a user has worked on is closed instead."""
    query = select(schema.events).where(
        _events.device_id == device_id, ~_events.start.between(start, end), IS_MANAGED_BY_ANALYSIS
    )
    for row in connection.execute(query).all():
        _delete_or_close_event(connection, row)


def merge_events_into(connection: Connection, target_id: int, merged_ids: Sequence[int]) -> None:
    """Redirect `merged_ids` to `target_id`. The target inherits the assignee, investigator and case that it lacks."""
    if not merged_ids:
        return
    update_target = schema.events.update().where(_events.id == target_id)
    for column in (_events.assignee, _events.investigator):
        if person := connection.scalar(select(func.max(column)).where(_events.id.in_(merged_ids))):
            connection.execute(update_target.where(column == "").values({column: person}))
    if case_id := connection.scalar(select(func.min(_events.case_id)).where(_events.id.in_(merged_ids))):
        connection.execute(update_target.where(_events.case_id.is_(None)).values(case_id=case_id))
    update_merged = schema.events.update().where(or_(_events.id.in_(merged_ids), _events.merged_into.in_(merged_ids)))
    connection.execute(update_merged, {"merged_into": target_id, "ongoing": False, "unassessed": 0})
    connection.execute(update_target.values(schema.MARK_EVENT_CHANGED))


def _build_event_key(row: _Row, start: datetime, end: datetime) -> EventKey:
    signals = frozenset(attribution["signal"] for attribution in row.signals)
    return EventKey(row.id, row.kind, row.silence, start, end, signals)


def _build_event_columns(event: Event) -> dict[str, Any]:
    # The JSON columns are lists, so that they compare equal to the stored values.
    json_columns = {"detectors": list(event.detectors), "signals": list(map(asdict, event.signals))}
    return asdict(event) | json_columns | {"subject": event.subject}


def get_changed_columns(row: _Row, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if row._mapping[name] != value}


def update_event(connection: Connection, row: _Row, values: dict[str, Any]) -> None:
    if changed_columns := get_changed_columns(row, values):
        connection.execute(UPDATE_EVENT, changed_columns | {"event_id": row.id})


def _delete_or_close_event(connection: Connection, row: _Row) -> None:
    """Delete the event with those merged into it. Only close it if it has ever been labelled, or is assigned."""
    is_event_or_merged = or_(_events.id == row.id, _events.merged_into == row.id)
    event_ids = select(_events.id).where(is_event_or_merged)
    label_id = connection.scalar(select(schema.labels.c.id).where(schema.labels.c.event_id.in_(event_ids)).limit(1))
    if label_id is not None or row.verdict or row.assignee or row.investigator:
        update_event(connection, row, {"ongoing": False, "closed_at": row.end})
    else:
        connection.execute(schema.events.delete().where(is_event_or_merged))

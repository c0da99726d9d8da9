"""Derives an event's status and verdict from the labels, and stores them on its row for filtering."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, or_, select

from monitor.core.enums import CONFIRMING_VERDICTS, Status
from monitor.core.verdicts import is_disputed, select_deciding_label
from monitor.pipeline.events.matching import does_label_cover_event
from monitor.storage import schema
from monitor.storage.case_links import open_or_join_case, update_case_links
from monitor.storage.event_queries import StoredEvent, list_events_by_ids
from monitor.storage.label_queries import get_label_by_id

_Row = Row[*tuple[Any, ...]]
_events, _labels = schema.events.c, schema.labels.c
_current_events = schema.events.alias("current_event")
_DEVICE_ID = bindparam("device_id", type_=_events.device_id.type)
_SINCE, _UNTIL = bindparam("since", type_=_events.end.type), bindparam("until", type_=_events.start.type)
_SELECT_EVENTS = (
    select(schema.events)
    .where(_events.device_id == _DEVICE_ID, _events.end > _SINCE, _events.merged_into.is_(None))
    .order_by(_events.start)
)
UPDATE_EVENT = schema.events.update().where(_events.id == bindparam("event_id")).values(schema.MARK_EVENT_CHANGED)
_IS_CURRENT_EVENT = or_(
    _current_events.c.id == _events.merged_into, (_current_events.c.id == _events.id) & _events.merged_into.is_(None)
)
_SELECT_LABELS_SINCE = (
    select(schema.labels, _current_events.c.id.label("current_event_id"))
    .outerjoin(schema.events, _events.id == _labels.event_id)
    .outerjoin(_current_events, _IS_CURRENT_EVENT)
    .where(_labels.device_id == _DEVICE_ID, or_(_labels.end > _SINCE, _current_events.c.end > _SINCE))
    .where(schema.IS_CURRENT_LABEL)
    .order_by(_labels.id)
)
_SELECT_LABELS_IN_SPAN = _SELECT_LABELS_SINCE.where(or_(_labels.start < _UNTIL, _current_events.c.start < _UNTIL))


def refresh_event_statuses(connection: Connection, device_id: int, since: datetime) -> None:
    """Recompute the review columns of the device's events that end after `since`."""
    events = connection.execute(_SELECT_EVENTS, {"device_id": device_id, "since": since}).all()
    labels = _list_label_rows(connection, device_id, min(event.start for event in events)) if events else []
    for event in events:
        event_labels = [label for label in labels if _is_label_applicable(label, event)]
        values = _compute_review_columns(event, event_labels)
        if any(event._mapping[name] != value for name, value in values.items()):
            connection.execute(UPDATE_EVENT, values | {"event_id": event.id})
        # Only a verdict on the event opens a case. Labels on spans are mostly imported, and describe past faults.
        if values["confirmed"] and not (event.confirmed or event.case_id):
            deciding_label = select_deciding_label(event_labels)
            if deciding_label.event_id:
                [stored_event] = list_events_by_ids(connection, [event.id])
                open_or_join_case(connection, stored_event, get_label_by_id(connection, deciding_label.id))
    update_case_links(connection, device_id, min([since, *(event.start for event in events)]))


def list_event_label_ids(connection: Connection, event: StoredEvent) -> list[int]:
    """Return the ids of the current labels that apply to `event`, oldest first."""
    labels = _list_label_rows(connection, event.device_id, event.start, event.end)
    return [label.id for label in labels if _is_label_applicable(label, event)]


def _compute_review_columns(event: _Row, labels: Sequence[_Row]) -> dict[str, Any]:
    """`labels` are those that apply to `event`, oldest first."""
    if not labels:
        return {
            "status": Status.SET_ASIDE if event.set_aside or event.outage_id or event.case_id else Status.CANDIDATE,
            "verdict": None,
            "cause": "",
            "disputed": False,
            "reviewed_at": None,
            "confirmed": False,
            "verdict_from": None,
            "verdict_covers": 1,
        }
    deciding_label = select_deciding_label(labels)
    is_confirmed = deciding_label.verdict in CONFIRMING_VERDICTS
    overlap = min(deciding_label.end, event.end) - max(deciding_label.start, event.start)  # < 0 if disjoint
    return {
        "status": Status.REVIEWED,
        "verdict": deciding_label.verdict,
        "cause": next((label.cause for label in (deciding_label, *reversed(labels)) if label.cause), ""),
        "disputed": is_disputed(labels),
        "reviewed_at": event.reviewed_at or labels[0].created_at,  # a revised label does not change it
        "confirmed": is_confirmed,
        "case_id": event.case_id if is_confirmed else None,
        "verdict_from": max(deciding_label.effective or deciding_label.end, event.raised_at),
        "verdict_covers": round(max(overlap / (event.end - event.start), 0), 2),
    }


def _list_label_rows(
    connection: Connection, device_id: int, since: datetime, until: datetime | None = None
) -> list[_Row]:
    """Return the current labels that may apply to events from `since` to `until`, oldest first.

    The extra column `current_event_id` is the label's event or that event's merge target. It is NULL if the label has
    no event, or the event was deleted.
    """
    query = _SELECT_LABELS_IN_SPAN if until else _SELECT_LABELS_SINCE
    return list(connection.execute(query, {"device_id": device_id, "since": since, "until": until}))


def _is_label_applicable(label: _Row, event: _Row | StoredEvent) -> bool:
    """A label with an event applies to that event, even after it grows. Any other label applies by overlap."""
    if label.current_event_id is not None:
        return bool(label.current_event_id == event.id)
    return does_label_cover_event((label.start, label.end), label.verdict, (event.start, event.end))

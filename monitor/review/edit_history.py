"""Records each manual edit of events, and undoes it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from pydantic_core import to_jsonable_python
from sqlalchemy import Connection, func, or_, select

from monitor.core.enums import Role
from monitor.core.models import Label
from monitor.errors import Refusal
from monitor.review.verdicts import get_label_details, get_previous_version, has_same_content, lock_events
from monitor.storage import schema
from monitor.storage.checkpoints import invalidate_analysis
from monitor.storage.database import require_role
from monitor.storage.event_queries import StoredEvent
from monitor.storage.event_statuses import refresh_event_statuses
from monitor.storage.label_queries import get_label_by_id, list_label_versions
from monitor.storage.labels import revise_label
from monitor.storage.rows import fetch_records

EditAction = Literal["resize", "split", "merge"]

_events, _labels, _edits = schema.events.c, schema.labels.c, schema.event_edits.c
_EDITED_COLUMN_NAMES = (
    "id start end raised_at closed_at ongoing severity priority sentence detectors signals set_aside silence outage_id "
    "outage_devices merged_into settled_start settled_end settled_by subject strength peak"
)


@dataclass(frozen=True)
class EventEdit:
    """A row of `event_edits`. The schema describes the columns."""

    id: int
    action: EditAction
    event_ids: list[int]
    previous_rows: list[dict[str, Any]]
    label_ids: list[int]


@contextmanager
def record_edit(
    connection: Connection, device_id: int, action: EditAction, event_ids: Collection[int]
) -> Iterator[list[int]]:
    """Record the block's changes to `event_ids` and to labels. The block appends the resulting events' ids to the list.

    The device must be locked.
    """
    is_affected = or_(_events.id.in_(event_ids), _events.merged_into.in_(event_ids))
    query = select(*(_events[name] for name in _EDITED_COLUMN_NAMES.split()))
    query = query.where(_events.device_id == device_id, is_affected)
    previous_rows = to_jsonable_python([row._asdict() for row in connection.execute(query)])
    is_device_label = _labels.device_id == device_id
    last_label_id = connection.scalar(select(func.max(_labels.id)).where(is_device_label)) or 0
    result_ids: list[int] = []
    yield result_ids
    label_ids = sorted(connection.scalars(select(_labels.id).where(is_device_label, _labels.id > last_label_id)))
    row = {"action": action, "event_ids": result_ids, "previous_rows": previous_rows, "label_ids": label_ids}
    connection.execute(schema.event_edits.insert().values(device_id=device_id, **row))


def find_last_edit(connection: Connection, event: StoredEvent) -> EventEdit | None:
    """Return the newest edit that has `event` as a result."""
    return next((edit for edit in _list_edits(connection, event.device_id) if event.id in edit.event_ids), None)


def undo_edit(connection: Connection, event_id: int, edit_id: int, person: str) -> None:
    """Restore the events and labels that the edit changed. Verdicts given since then stay."""
    require_role(connection, Role.EXPERT)
    [event] = lock_events(connection, [event_id])
    edit = find_last_edit(connection, event)
    if edit is None or edit.id != edit_id:
        raise Refusal("Someone has changed the event a moment ago. Look at it again.")
    for later_edit in _list_edits(connection, event.device_id):
        if later_edit.id > edit.id and any(row["id"] in edit.event_ids for row in later_edit.previous_rows):
            raise Refusal(f"Event {later_edit.event_ids[0]} was edited afterwards. Undo that edit first.")

    rows = list(map(_parse_event_row, edit.previous_rows))
    # The later part of a split is merged into the original, so that links to it keep working.
    rows += [
        {"id": split_id, "merged_into": edit.event_ids[0], "settled_start": None, "settled_end": None}
        for split_id in set(edit.event_ids) - {row["id"] for row in rows}
    ]
    for row in rows:
        update = schema.events.update().where(_events.id == row["id"])
        connection.execute(
            update.values(row | ({"unassessed": 0} if row["merged_into"] else schema.MARK_EVENT_CHANGED))
        )
    for label_id in reversed(edit.label_ids):
        _revert_label(connection, get_label_by_id(connection, label_id), person)
    connection.execute(schema.event_edits.delete().where(_edits.id == edit.id))
    since = min(event.start, *(row["start"] for row in rows if "start" in row))
    refresh_event_statuses(connection, event.device_id, since)
    invalidate_analysis(connection, event.device_id, since)  # the analysis resumes updating the events


def _list_edits(connection: Connection, device_id: int) -> list[EventEdit]:
    query = select(schema.event_edits).where(_edits.device_id == device_id).order_by(_edits.id.desc())
    return fetch_records(connection, EventEdit, query)


def _parse_event_row(row: dict[str, Any]) -> dict[str, Any]:
    return {
        name: datetime.fromisoformat(value) if value and isinstance(_events[name].type, schema.UtcDateTime) else value
        for name, value in row.items()
    }


def _revert_label(connection: Connection, version: Label, person: str) -> None:
    """Restore the version before `version`, or withdraw a label that the edit created."""
    latest = list_label_versions(connection, version.id)[-1]
    previous = get_previous_version(connection, version)
    changes: dict[str, Any] = {"start": previous.start, "end": previous.end, "event_id": previous.event_id}
    if has_same_content(latest, version):
        changes |= {"verdict": previous.verdict, **get_label_details(previous)}
    if replace(latest, **changes) != latest:
        revise_label(connection, latest, person, **changes)

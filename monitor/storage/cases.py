"""Reads and writes cases: `Case`, `CaseFilter`, and the events of a case."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, TypedDict

from sqlalchemy import ColumnElement, Connection, func, select

from monitor.core.enums import OPEN_CASE_STATES, CaseState
from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.conditions import build_device_conditions
from monitor.storage.event_queries import StoredEvent, list_events_by_ids
from monitor.storage.rows import fetch_records

_cases, _events = schema.cases.c, schema.events.c


class HistoryEntry(TypedDict):
    time: str  # ISO 8601
    author: str
    text: str


@dataclass(frozen=True)
class Case:
    """A row of `cases`, with the name, title and area of its device. The schema describes the columns."""

    id: int
    device_id: int
    device: str
    device_title: str
    area: str
    title: str
    signals: list[str]
    symptom: str
    state: str
    owner: str
    due: date | None
    work_order: str
    repaired_at: datetime | None
    history: list[HistoryEntry]
    opened_at: datetime
    changed_at: datetime
    notified_at: datetime | None

    def is_overdue(self, today: date) -> bool:
        return self.state in (CaseState.OPEN, CaseState.ORDERED) and self.due is not None and self.due < today


@dataclass(frozen=True)
class CaseFilter:
    """An empty field matches every case."""

    ids: Sequence[int] = ()
    device_ids: Sequence[int] = ()
    areas: Sequence[str] = ()
    states: Sequence[str] = ()
    owner: str = ""
    unnotified: bool = False  # changed since messages were last enqueued

    def build_conditions(self) -> list[ColumnElement[bool]]:
        conditions = build_device_conditions(schema.cases, self.device_ids, self.areas)
        choices = (_cases.id, self.ids), (_cases.state, self.states)
        conditions += [column.in_(values) for column, values in choices if values]
        if self.owner:
            conditions.append(_cases.owner == self.owner)
        if self.unnotified:
            conditions.append(_cases.notified_at.is_distinct_from(_cases.changed_at))
        return conditions


def list_cases(connection: Connection, case_filter: CaseFilter) -> list[Case]:
    """Return the cases oldest first."""
    devices = schema.devices.c
    device_columns = devices.name.label("device"), schema.DEVICE_TITLE.label("device_title"), devices.area
    query = select(schema.cases, *device_columns).join(schema.devices).where(*case_filter.build_conditions())
    return fetch_records(connection, Case, query.order_by(_cases.id))


def find_case(connection: Connection, case_id: int | None) -> Case | None:
    if case_id is None or not 0 < case_id <= schema.MAX_ID:
        return None
    return next(iter(list_cases(connection, CaseFilter([case_id]))), None)


def count_open_cases(connection: Connection) -> dict[int, int]:
    """Return the number of cases that are neither verified nor cancelled, by device id."""
    query = select(_cases.device_id, func.count()).where(_cases.state.in_(OPEN_CASE_STATES))
    return dict(connection.execute(query.group_by(_cases.device_id)).all())


def get_case_events(connection: Connection, cases: Sequence[Case]) -> dict[int, list[StoredEvent]]:
    """Return each case's events in order of start, by case id. A merged event is replaced by its merge target."""
    event_id = func.coalesce(_events.merged_into, _events.id)
    query = select(_events.case_id, event_id).where(_events.case_id.in_([case.id for case in cases])).distinct()
    links = connection.execute(query).all()
    events = {event.id: event for event in list_events_by_ids(connection, [linked_id for _, linked_id in links])}
    events_by_case: dict[int, list[StoredEvent]] = {case.id: [] for case in cases}
    for case_id, linked_id in sorted(links, key=lambda link: (events[link[1]].start, link[1])):
        events_by_case[case_id].append(events[linked_id])
    return events_by_case


def insert_case(connection: Connection, author: str, **values: Any) -> int:
    now = get_current_time()
    history = [HistoryEntry(time=now.isoformat(), author=author, text="Opened")]
    insert = schema.cases.insert().values(
        state=CaseState.OPEN, history=history, opened_at=now, changed_at=now, **values
    )
    return int(connection.execute(insert.returning(_cases.id)).scalar_one())


def update_case(connection: Connection, case: Case, author: str, history_text: str, **values: Any) -> None:
    """Set `values`, and append `history_text` to the history. `case` must have been read with its device locked."""
    now = get_current_time()
    history = [*case.history, HistoryEntry(time=now.isoformat(), author=author, text=history_text)]
    connection.execute(
        schema.cases.update().where(_cases.id == case.id).values(history=history, changed_at=now, **values)
    )


def mark_case_notified(connection: Connection, case: Case) -> None:
    connection.execute(schema.cases.update().where(_cases.id == case.id).values(notified_at=case.changed_at))

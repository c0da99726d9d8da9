"""/api/events: lists events and returns one by id. `labels` has the route that gives a verdict."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from monitor.core.enums import Kind, Severity, Status, Verdict
from monitor.storage.database import Connection
from monitor.storage.event_queries import EventFilter, StoredEvent, find_event
from monitor.storage.pagination import fetch_filtered_page
from monitor.web.api.schemas import Id, Page, ResourceWithId, SpanQuery
from monitor.web.site import get_database

router = APIRouter(tags=["events"])


class Event(ResourceWithId):
    device: str
    start: datetime
    end: datetime = Field(description="For an ongoing event, the end of the latest hour.")
    raised_at: datetime
    kind: Kind
    severity: Severity
    status: Status
    detectors: list[str]
    signals: list[str] = Field(description="In descending order of their contribution.")
    sentence: str
    priority: float
    ongoing: bool
    verdict: Verdict | None
    disputed: bool
    assignee: str
    set_aside: str | None = Field(description="The reason why the event is kept out of the queue.")
    outage_id: int | None = Field(description="The event that represents the outage that this silence is part of.")
    case_id: int | None = Field(description="Its case. Without a verdict, the event is a repeat that is set aside.")


class EventQuery(SpanQuery):
    status: Status | None = None
    kind: Kind | None = None
    severity: Severity | None = None
    disputed: bool = Field(False, description="Only events on which reviewers disagree.")


@router.get("/api/events")
def list_events(query: Annotated[EventQuery, Query()]) -> Page[Event]:
    with get_database().read() as connection:
        event_filter = EventFilter(
            device_ids=query.resolve_device_ids(connection),
            statuses=[query.status] if query.status else (),
            kinds=[query.kind] if query.kind else (),
            severities=[query.severity] if query.severity else (),
            disputed=query.disputed,
            overlapping=(query.start, query.end),
        )
        rows = fetch_filtered_page(connection, event_filter, query.page_request)
    return query.build_page([_build_event(dict(row)) for row in rows])


@router.get("/api/events/{event_id}")
def get_event(event_id: Id) -> Event:
    """Returns the event, or the event that it was merged into."""
    with get_database().read() as connection:
        return _build_event(vars(get_event_or_404(connection, event_id)))


def get_event_or_404(connection: Connection, event_id: int) -> StoredEvent:
    if event := find_event(connection, event_id):
        return event
    raise HTTPException(404, f"There is no event {event_id}. Rescoring may have removed it.")


def _build_event(row: Mapping[str, Any]) -> Event:
    return Event.model_validate({**row, "signals": [attribution["signal"] for attribution in row["signals"]]})

"""/api/labels, and /api/events/ID/verdict, which also creates a label."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import Field

from monitor.core.enums import Role, Verdict
from monitor.core.models import NewLabel
from monitor.review.verdicts import find_author_label, list_event_labels, record_verdict
from monitor.storage.database import require_role
from monitor.storage.devices import lock_device
from monitor.storage.label_queries import LabelFilter, get_label_by_id, list_label_versions, list_newest_labels
from monitor.storage.labels import create_label, revise_label
from monitor.storage.pagination import fetch_filtered_page
from monitor.web.api.events import get_event_or_404
from monitor.web.api.schemas import (
    Id,
    Page,
    ResourceWithId,
    SpanQuery,
    StrictRequest,
    Text,
    Time,
    get_device_or_404,
    reject_browser_request,
)
from monitor.web.auth.principal import get_principal
from monitor.web.site import get_database

router = APIRouter(tags=["labels"])
_WRITE_DEPENDENCIES = [Depends(reject_browser_request)]


class Label(ResourceWithId):
    device: str
    start: datetime
    end: datetime
    verdict: Verdict
    author: str
    note: str
    cause: str
    fix: str
    work_order: str
    tag: str
    signals: list[str]
    created_at: datetime
    event_id: int | None = Field(description="The event on which the verdict was given.")
    replaces_id: int | None = Field(description="The previous version of the label.")


class LabelQuery(SpanQuery):
    verdict: Verdict | None = None


class GivenVerdict(StrictRequest):
    verdict: Verdict
    note: Text = ""
    cause: Text = ""
    fix: Text = ""
    work_order: Text = ""
    tag: Text = ""
    signals: list[Text] = Field(default_factory=list)


class GivenLabel(GivenVerdict):
    device: Text
    start: Time
    end: Time


@router.get("/api/labels")
def list_labels(query: Annotated[LabelQuery, Query()]) -> Page[Label]:
    """Lists the current labels: those that are neither replaced nor withdrawn."""
    with get_database().read() as connection:
        label_filter = LabelFilter(
            device_ids=query.resolve_device_ids(connection),
            verdicts=[query.verdict] if query.verdict else (),
            overlapping=(query.start, query.end),
        )
        rows = fetch_filtered_page(connection, label_filter, query.page_request)
    return query.build_page([Label.model_validate(dict(row)) for row in rows])


@router.post("/api/events/{event_id}/verdict", dependencies=_WRITE_DEPENDENCIES)
def give_verdict(event_id: Id, body: GivenVerdict) -> Label:
    """Requires the role reviewer. Replaces the caller's earlier verdict on the event; omitted fields are kept."""
    author = get_principal().actor.name
    with get_database().write() as connection:
        event = get_event_or_404(connection, event_id)
        details = body.model_dump(exclude={"verdict"}, exclude_unset=True)
        record_verdict(connection, [event.id], body.verdict, author, details)
        label = find_author_label(list_event_labels(connection, get_event_or_404(connection, event_id)), author)
    return Label.model_validate(vars(label) | {"device": event.device})


@router.post("/api/labels", dependencies=_WRITE_DEPENDENCIES)
def add_label(body: GivenLabel) -> Label:
    """Requires the role expert. Labels a span of a device. An identical request returns the existing label."""
    fields: dict[str, Any] = body.model_dump(exclude={"device"}) | {"author": get_principal().actor.name}
    with get_database().write() as connection:
        require_role(connection, Role.EXPERT)
        device = lock_device(connection, get_device_or_404(connection, body.device).id)
        label_filter = LabelFilter(device_ids=[device.id], overlapping=(body.start, body.end))
        overlapping_labels = list_newest_labels(connection, label_filter)
        existing_id = next((label.id for label in overlapping_labels if fields.items() <= vars(label).items()), None)
        label_id = existing_id or create_label(connection, NewLabel(device_id=device.id, **fields))
        label = get_label_by_id(connection, label_id)
    return Label.model_validate(vars(label) | {"device": device.name})


@router.delete("/api/labels/{label_id}", status_code=204, dependencies=_WRITE_DEPENDENCIES)
def withdraw_label(label_id: Id) -> None:
    """Requires the role reviewer for the caller's own label, and expert for others. The history is kept."""
    with get_database().write() as connection:
        require_role(connection, Role.REVIEWER)
        versions = list_label_versions(connection, label_id)
        if not versions:
            raise HTTPException(404, f"There is no label {label_id}.")
        if versions[-1].verdict is not None:
            revise_label(connection, get_label_by_id(connection, label_id), get_principal().actor.name, verdict=None)

"""/api/cases: lists cases, and changes one. A verdict of `fault` or `sensor_fault` opens a case."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import Field

from monitor.core.enums import CaseState
from monitor.review.cases import change_case
from monitor.storage import cases
from monitor.storage.database import Connection
from monitor.storage.pagination import fetch_case_page_ids
from monitor.web.api.schemas import (
    Id,
    ListQuery,
    Page,
    ResourceWithId,
    StrictRequest,
    Text,
    Time,
    get_device_or_404,
    reject_browser_request,
)
from monitor.web.auth.principal import get_principal
from monitor.web.site import get_database

router = APIRouter(tags=["cases"])


class Case(ResourceWithId):
    device: str
    title: str
    signals: list[str]
    state: CaseState
    owner: str
    due: date | None
    work_order: str
    opened_at: datetime
    changed_at: datetime
    repaired_at: datetime | None
    events: list[int] = Field(description="The ids of its faults and their repeats, oldest first.")


class CaseQuery(ListQuery):
    device: Text | None = None
    state: CaseState | None = None
    owner: Text = ""


class CaseChange(StrictRequest):
    title: Text = ""
    state: CaseState = CaseState.OPEN
    owner: Text = ""
    due: date | None = None
    work_order: Text = ""
    repaired_at: Time | None = Field(None, description="By default now, or the end of the data without a live source.")
    replaced_signals: list[Text] = Field(default_factory=list, description="They are relearned from the repair on.")
    note: Text = Field("", description="It is added to the case's history.")


@router.get("/api/cases")
def list_cases(query: Annotated[CaseQuery, Query()]) -> Page[Case]:
    with get_database().read() as connection:
        case_filter = cases.CaseFilter(
            device_ids=[] if query.device is None else [get_device_or_404(connection, query.device).id],
            states=[query.state] if query.state else (),
            owner=query.owner,
        )
        return query.build_page(
            _read_cases(connection, fetch_case_page_ids(connection, case_filter, query.page_request))
        )


@router.get("/api/cases/{case_id}")
def get_case(case_id: Id) -> Case:
    with get_database().read() as connection:
        return _get_case_or_404(connection, case_id)


@router.patch("/api/cases/{case_id}", dependencies=[Depends(reject_browser_request)])
def update_case(case_id: Id, body: CaseChange) -> Case:
    """Requires the role reviewer. Omitted fields are kept."""
    with get_database().write() as connection:
        _get_case_or_404(connection, case_id)
        changes = body.model_dump(exclude={"note"}, exclude_unset=True)
        change_case(connection, case_id, changes, get_principal().actor.name, body.note)
        return _get_case_or_404(connection, case_id)


def _get_case_or_404(connection: Connection, case_id: int) -> Case:
    if matches := _read_cases(connection, [case_id]):
        return matches[0]
    raise HTTPException(404, f"There is no case {case_id}.")


def _read_cases(connection: Connection, case_ids: Sequence[int]) -> list[Case]:
    """Return the cases in the order of `case_ids`."""
    stored_cases = cases.list_cases(connection, cases.CaseFilter(case_ids)) if case_ids else []
    events = cases.get_case_events(connection, stored_cases)
    return [
        Case.model_validate(vars(case) | {"events": [event.id for event in events[case.id]]})
        for case in sorted(stored_cases, key=lambda case: case_ids.index(case.id))
    ]

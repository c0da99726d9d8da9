"""Request and response models, and helpers, that several API resources share."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Annotated

from fastapi import HTTPException, Path, Request
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from monitor.errors import ForbiddenError, Refusal
from monitor.storage import schema
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_device_by_name
from monitor.storage.pagination import PageRequest

MIN_API_TIME, MAX_API_TIME = datetime(1970, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)

Time = Annotated[AwareDatetime, Field(ge=MIN_API_TIME, le=MAX_API_TIME)]
Text = Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00]*$")]
Id = Annotated[int, Path(ge=1, le=schema.MAX_ID)]


class StrictRequest(BaseModel):
    """Rejects unknown fields, since ignoring a misspelt filter would give a plausible but wrong result."""

    model_config = ConfigDict(extra="forbid")


class ResourceWithId(BaseModel):
    id: int


class Page[Item: BaseModel](BaseModel):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page. Null on the last page.")


class ListQuery(StrictRequest):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$", description="The `next` of the previous page.")
    newest_first: bool = Field(False, description="Reverses the order, which is the order of storage.")

    @property
    def page_request(self) -> PageRequest:
        """Requests `limit` + 1 rows. The extra row shows that another page follows."""
        return PageRequest(self.limit + 1, int(self.cursor) if self.cursor else None, self.newest_first)

    def build_page[Item: ResourceWithId](self, resources: Sequence[Item]) -> Page[Item]:
        items = list(resources[: self.limit])
        return Page(items=items, next=str(items[-1].id) if len(resources) > self.limit else None)


class SpanQuery(ListQuery):
    device: Text | None = None
    start: Time | None = Field(None, description="Only items that end after this time.")
    end: Time | None = Field(None, description="Only items that start before this time.")

    def resolve_device_ids(self, connection: Connection) -> list[int]:
        """Return the `device_ids` of a filter. An empty list selects all devices."""
        return [] if self.device is None else [get_device_or_404(connection, self.device).id]


class Error(BaseModel):
    error: str = Field(description="The cause, and how to fix it.")


def get_device_or_404(connection: Connection, name: str) -> Device:
    try:
        return get_device_by_name(connection, name)
    except Refusal as refusal:
        raise HTTPException(404, str(refusal)) from None


def check_signal_exists(device: Device, signals: Collection[str], signal: str) -> None:
    if signal not in signals:
        raise HTTPException(404, f"{device.name} has no signal {signal!r}. /api/devices lists its signals.")


async def reject_browser_request(request: Request) -> None:
    """Protect a write against cross-site request forgery. Browsers send an Origin header with every write."""
    if "origin" in request.headers:
        raise ForbiddenError(
            "Web pages may not write to the API. Send the request from a program, with no Origin header."
        )

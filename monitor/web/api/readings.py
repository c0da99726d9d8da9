"""/api/readings: lists raw readings, and stores posted ones."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from math import isnan
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from pydantic import BaseModel, Field, TypeAdapter
from starlette.concurrency import run_in_threadpool

from monitor.core.enums import Role
from monitor.errors import DatabaseUnavailableError, NotFoundError, Refusal
from monitor.ingest.http import store_posted_readings
from monitor.storage.database import Connection, check_role
from monitor.storage.devices import get_signal_units
from monitor.storage.readings import iterate_weekly_readings
from monitor.web.api.schemas import (
    MAX_API_TIME,
    MIN_API_TIME,
    Page,
    StrictRequest,
    Text,
    Time,
    check_signal_exists,
    get_device_or_404,
    reject_browser_request,
)
from monitor.web.auth.principal import get_principal
from monitor.web.site import get_database

router = APIRouter(tags=["readings"])

MAX_READINGS_BODY_BYTES = 32 * 2**20
_JSON_MEDIA_TYPE = "application/json"
# A browser sends neither type to another site without a CORS preflight.
_ACCEPTED_MEDIA_TYPES = (_JSON_MEDIA_TYPE, "text/csv")
# A cursor is the signal and the timestamp of the next page's first reading, as Base64-encoded JSON.
_CURSOR_ADAPTER: TypeAdapter[tuple[str, datetime]] = TypeAdapter(tuple[Text, Time])

# `post_readings` parses its request itself, so FastAPI cannot infer this part of the OpenAPI description.
_POST_OPENAPI = {
    "parameters": [
        {"name": name, "in": "query", "schema": {"type": "string"}, "description": description}
        for name, description in {
            "source": "A `files` source whose settings apply. Each setting can also be passed as a parameter.",
            "device": "The device of readings that do not name one.",
            "timezone": "The time zone of timestamps without an offset.",
        }.items()
    ],
    "requestBody": {
        "required": True,
        "content": {
            _JSON_MEDIA_TYPE: {
                "schema": {"type": "array", "items": {"$ref": "#/components/schemas/Reading"}},
                "example": [{"device": "pump", "signal": "flow", "timestamp": "2025-01-31T13:00:00Z", "value": 1.5}],
            },
            "text/csv": {"schema": {"type": "string"}},
        },
    },
}


class Reading(BaseModel):
    device: str
    signal: str
    timestamp: datetime
    value: float | None = Field(description="Null if the source sent an invalid value.")
    unit: str = ""


class ReadingQuery(StrictRequest):
    device: Text
    signal: Text | None = Field(None, description="Default: all signals, in order of their names.")
    start: Time = MIN_API_TIME
    end: Time = Field(MAX_API_TIME, description="Exclusive.")
    limit: int = Field(1000, ge=1, le=10_000)
    cursor: Text | None = Field(None, description="The `next` of the previous page.")


class Stored(BaseModel):
    new: int
    corrected: int
    known: int
    set_aside: int
    placeholders: int = Field(description="Readings that were stored without a value, such as null or -9999.")
    duplicates: int = Field(description="Readings whose signal and time came again in the body. The last counts.")
    notes: list[str]


@router.get("/api/readings")
def list_readings(query: Annotated[ReadingQuery, Query()]) -> Page[Reading]:
    with get_database().read() as connection:
        readings = list(islice(_iterate_readings(connection, query), query.limit + 1))
    next_cursor = _encode_cursor(readings.pop()) if len(readings) > query.limit else None
    return Page(items=readings, next=next_cursor)


def _iterate_readings(connection: Connection, query: ReadingQuery) -> Iterator[Reading]:
    """Yield the readings from the query's cursor on, by signal and then by time. Only `limit` + 1 may be consumed."""
    device = get_device_or_404(connection, query.device)
    units = get_signal_units(connection, device.id)
    if query.signal is not None:
        check_signal_exists(device, units, query.signal)
    cursor_signal, cursor_time = _decode_cursor(query.cursor) if query.cursor else ("", MIN_API_TIME)
    for signal in sorted(name for name in units if name >= cursor_signal and query.signal in (None, name)):
        start = max(query.start, cursor_time) if signal == cursor_signal else query.start
        for week in iterate_weekly_readings(connection, device.name, signal, start, query.end):
            series = week.iloc[: query.limit + 1]
            for timestamp, value in zip(series.index, series.tolist(), strict=True):
                number = None if isnan(value) else value
                yield Reading(device=device.name, signal=signal, timestamp=timestamp, value=number, unit=units[signal])


def _encode_cursor(reading: Reading) -> str:
    return urlsafe_b64encode(_CURSOR_ADAPTER.dump_json((reading.signal, reading.timestamp))).decode()


def _decode_cursor(cursor: str) -> tuple[str, datetime]:
    try:
        return _CURSOR_ADAPTER.validate_json(urlsafe_b64decode(cursor))
    except ValueError:
        raise Refusal("The cursor is invalid. Send the `next` of the previous page of readings unchanged.") from None


@router.post("/api/readings", dependencies=[Depends(reject_browser_request)], openapi_extra=_POST_OPENAPI)
async def post_readings(request: Request) -> Stored:
    """Requires the role expert. Stores all of the readings or none. Repeating the request changes nothing."""
    actor = get_principal().actor
    check_role(actor, Role.EXPERT)  # before a large body is read
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in _ACCEPTED_MEDIA_TYPES:
        raise _build_post_error(415, f"Set the header Content-Type to {' or '.join(_ACCEPTED_MEDIA_TYPES)}.")
    body = await _read_limited_body(request)

    options = dict(request.query_params)
    source_name = options.pop("source", None)
    is_json = media_type == _JSON_MEDIA_TYPE
    try:
        result = await run_in_threadpool(
            store_posted_readings, get_database(), body, is_json, source_name, options, actor.name
        )
    except DatabaseUnavailableError:
        raise
    except Refusal as refusal:
        raise _build_post_error(404 if isinstance(refusal, NotFoundError) else 422, str(refusal)) from None

    all_stats = result.stats_by_device.values()
    return Stored(
        new=sum(stats.new for stats in all_stats),
        corrected=sum(stats.corrected for stats in all_stats),
        known=sum(stats.known for stats in all_stats),
        set_aside=result.skipped_count + sum(stats.outliers + stats.archived for stats in all_stats),
        placeholders=sum(stats.placeholders for stats in all_stats),
        duplicates=sum(stats.duplicates for stats in all_stats),
        notes=result.notes,
    )


async def _read_limited_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_READINGS_BODY_BYTES:
            limit_megabytes = MAX_READINGS_BODY_BYTES // 2**20
            raise _build_post_error(413, f"The body exceeds {limit_megabytes} MB. Split it into several requests.")
    return bytes(body)


def _build_post_error(status: int, message: str) -> HTTPException:
    return HTTPException(status, f"{message} Nothing was stored.")

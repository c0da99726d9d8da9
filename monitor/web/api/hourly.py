"""/api/hourly: a signal's hourly values beside the values that its detectors expected."""

from datetime import datetime
from math import isfinite
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from monitor.core.time import floor_time
from monitor.storage.settings import get_device_settings
from monitor.web.api.schemas import (
    MAX_API_TIME,
    MIN_API_TIME,
    Page,
    StrictRequest,
    Text,
    Time,
    check_signal_exists,
    get_device_or_404,
)
from monitor.web.expected_values import SeriesReader
from monitor.web.site import get_database, get_signal_display_names

router = APIRouter(tags=["readings"])


class HourlyValue(BaseModel):
    timestamp: datetime = Field(description="The start of the hour, or of the device's step.")
    value: float | None = Field(description="The mean, or a counter's rise per hour. Null if there is no reading.")
    expected: float | None = Field(description="Null if the hour was not scored.")
    detector: str | None = Field(description="The source of `expected`.")
    unit: str


class HourlyQuery(StrictRequest):
    device: Text
    signal: Text
    start: Time = MIN_API_TIME
    end: Time = Field(MAX_API_TIME, description="Exclusive.")
    limit: int = Field(1000, ge=1, le=10_000)
    cursor: Time | None = Field(None, description="The `next` of the previous page.")


@router.get("/api/hourly")
def list_hourly_values(query: Annotated[HourlyQuery, Query()]) -> Page[HourlyValue]:
    """Returns what the dashboard's chart of the same span shows: one item for each analysed hour."""
    with get_database().read() as connection:
        device = get_device_or_404(connection, query.device)
        signal_names = get_signal_display_names(connection, device.id)
        check_signal_exists(device, signal_names, query.signal)
        start = max(query.start, query.cursor or MIN_API_TIME, device.first_hour or MAX_API_TIME)
        end = min(query.end, device.latest_hour or MIN_API_TIME)
        if start >= end:
            return Page(items=[], next=None)
        start = floor_time(start, device.step)
        page_end = min(end, start + query.limit * device.step)
        voters = get_device_settings(connection, device.id).voters
        comparison = SeriesReader(connection, device, (start, page_end)).compare_with_expected(query.signal, voters)
    items = [
        HourlyValue(
            timestamp=start + index * device.step,
            value=value if isfinite(value) else None,
            expected=expected if isfinite(expected) else None,
            detector=comparison.detector if isfinite(expected) else None,
            unit=comparison.format_unit(signal_names[query.signal].unit),
        )
        for index, (value, expected) in enumerate(
            zip(comparison.values.tolist(), comparison.expected.tolist(), strict=True)
        )
    ]
    return Page(items=items, next=f"{page_end:%Y-%m-%dT%H:%M:%SZ}" if page_end < end else None)

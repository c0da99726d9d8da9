"""/api/devices: devices and their signals."""

from collections import defaultdict
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from monitor.storage.pagination import fetch_device_page, list_signal_rows
from monitor.web.api.schemas import ListQuery, Page, ResourceWithId, Text
from monitor.web.site import get_database

router = APIRouter(tags=["devices"])


class Signal(BaseModel):
    name: str
    unit: str


class Device(ResourceWithId):
    name: str
    label: str
    area: str
    state: str | None = Field(description="The state of the latest hour. Null until the device is analysed.")
    first_reading: datetime
    last_reading: datetime
    latest_hour: datetime | None = Field(description="The end of the latest finished hour.")
    last_run: datetime | None
    shelved_until: datetime | None
    signals: list[Signal]


class DeviceQuery(ListQuery):
    name: Text | None = None
    area: Text | None = None


@router.get("/api/devices")
def list_devices(query: Annotated[DeviceQuery, Query()]) -> Page[Device]:
    signals_by_device = defaultdict(list)
    with get_database().read() as connection:
        rows = fetch_device_page(connection, query.page_request, name=query.name, area=query.area)
        for signal in list_signal_rows(connection, [row["id"] for row in rows]):
            signals_by_device[signal["device_id"]].append(dict(signal))
    devices = [Device.model_validate({**row, "signals": signals_by_device[row["id"]]}) for row in rows]
    return query.build_page(devices)

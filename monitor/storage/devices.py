"""`Device`, and queries on devices and their signals."""

from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cached_property
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, select, type_coerce
from sqlalchemy.types import NullType

from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.rows import fetch_records

RECENT_DATA_AGE = timedelta(days=2)  # older data is history, even if a live source delivers it
_DEFAULT_DELIVERY_INTERVAL = timedelta(days=1)  # until the interval has been measured
_DELIVERY_TOLERANCE_FACTOR = 1.5

_devices = schema.devices.c


@dataclass(frozen=True)
class Device:
    """A row of `devices`. The schema describes the columns."""

    id: int
    name: str
    label: str
    area: str
    first_reading: datetime
    last_reading: datetime
    delivered_at: datetime | None
    delivery_seconds: float | None
    step_minutes: int
    first_hour: datetime | None
    latest_hour: datetime | None
    state: str | None
    last_run: datetime | None
    shelved_until: datetime | None
    shelved_reason: str
    shelved_by: str
    final_until: datetime | None = None
    retired_at: datetime | None = None

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def step(self) -> timedelta:
        return timedelta(minutes=self.step_minutes)

    @cached_property
    def due_at(self) -> datetime | None:
        """The deadline for the next delivery, from the expected interval. None if the device has no live source."""
        seconds = self.delivery_seconds
        expected_interval = _DEFAULT_DELIVERY_INTERVAL if seconds is None else timedelta(seconds=seconds)
        return self.delivered_at and self.delivered_at + _DELIVERY_TOLERANCE_FACTOR * expected_interval

    def is_overdue(self, grace_period: timedelta) -> bool:
        """Return whether `due_at` has passed and the last delivery is also older than `grace_period`."""
        if self.delivered_at is None or self.due_at is None:
            return False
        return get_current_time() > max(self.delivered_at + grace_period, self.due_at)


_DEVICE_COLUMNS = [_devices[field.name] for field in fields(Device)]
_IS_DATETIME_COLUMN = [isinstance(column.type, schema.UtcDateTime) for column in _DEVICE_COLUMNS]
# NullType skips the conversion of the driver's values.
_SELECT_RAW_DEVICES: Executable = select(*(type_coerce(column, NullType()) for column in _DEVICE_COLUMNS))
_SELECT_UNITS_BY_DEVICE_NAME = (
    select(schema.signals.c.name, schema.signals.c.unit)
    .join(schema.devices)
    .where(_devices.name == bindparam("device"))
)
_HAS_ID = _devices.id == bindparam("device_id")
_SELECT_DEVICE = select(schema.devices).where(_HAS_ID)
_LOCK_DEVICE = _SELECT_DEVICE.with_for_update(key_share=True)
_UPDATE_DEVICE = schema.devices.update().where(_HAS_ID)
_SELECT_UNITS = (
    select(schema.signals.c.name, schema.signals.c.unit)
    .where(schema.signals.c.device_id == bindparam("device_id"))
    .order_by(schema.signals.c.position)
)
_device_cache: dict[int, tuple[object, Device]] = {}  # by id: the last raw row, and the Device built from it


def list_devices(connection: Connection) -> list[Device]:
    """Return all devices in order of name.

    Every page calls this. A `Device` is reused while its raw row is unchanged, since comparing a thousand rows is much
    faster than converting them.
    """
    devices = []
    for row in connection.execute(_SELECT_RAW_DEVICES).all():
        cached_row, device = _device_cache.get(row[0], (None, None))
        if device is None or cached_row != row:
            values: list[Any] = [
                schema.to_utc_datetime(value) if is_datetime else value
                for value, is_datetime in zip(row, _IS_DATETIME_COLUMN, strict=True)
            ]
            device = Device(*values)
            _device_cache[device.id] = row, device
        devices.append(device)
    return sorted(devices, key=attrgetter("name"))


def has_device(connection: Connection, device_id: int) -> bool:
    return connection.scalar(select(_devices.id).where(_devices.id == device_id)) is not None


def get_device_by_id(connection: Connection, device_id: int) -> Device:
    return fetch_records(connection, Device, _SELECT_DEVICE, device_id=device_id)[0]


def find_device_by_name(connection: Connection, name: str) -> Device | None:
    return next(iter(fetch_records(connection, Device, select(schema.devices).where(_devices.name == name))), None)


def get_device_by_name(connection: Connection, name: str) -> Device:
    """Return the device, or raise a `Refusal` that suggests a similar name."""
    if device := find_device_by_name(connection, name):
        return device
    aliases = schema.device_aliases.c
    if new_name := connection.scalar(select(_devices.name).join(schema.device_aliases).where(aliases.alias == name)):
        raise Refusal(f"There is no device {name!r} any more. It is now {new_name!r}.")
    names_by_folded_name = {other.casefold(): other for other in connection.scalars(select(_devices.name))}
    matches = get_close_matches(name.casefold(), names_by_folded_name, n=1)
    hint = f"Did you mean {names_by_folded_name[matches[0]]!r}?" if matches else "`monitor status` lists the devices."
    raise Refusal(f"There is no device {name!r}. {hint}")


def lock_device(connection: Connection, device_id: int) -> Device:
    """Return the device, and block other writers of its events, labels and settings until the transaction ends."""
    return fetch_records(connection, Device, _LOCK_DEVICE, device_id=device_id)[0]


def update_device(connection: Connection, device_id: int, **values: Any) -> None:
    connection.execute(_UPDATE_DEVICE, values | {"device_id": device_id})


def get_signal_units(connection: Connection, device_id: int) -> dict[str, str]:
    """Return the source's unit of each signal of the device, in the order in which the signals first appeared."""
    return dict(connection.execute(_SELECT_UNITS, {"device_id": device_id}).all())


def find_signal_units(connection: Connection, device_name: str) -> dict[str, str]:
    """Like `get_signal_units`, in any order. It is empty if there is no such device."""
    return dict(connection.execute(_SELECT_UNITS_BY_DEVICE_NAME, {"device": device_name}).all())


def merge_signal_units(existing_units: dict[str, str], new_units: dict[str, str]) -> dict[str, str]:
    """Append new signals and update the units of existing ones. An empty unit does not replace an existing one."""
    return existing_units | {signal: unit or existing_units.get(signal, "") for signal, unit in new_units.items()}


def list_signal_names(connection: Connection) -> list[str]:
    """Return the distinct names of all devices' signals."""
    return sorted(connection.scalars(select(schema.signals.c.name).distinct()), key=str.casefold)

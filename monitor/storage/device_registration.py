"""Creates and updates a device and its signals when readings arrive, and estimates its delivery interval."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, select

from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.devices import (
    RECENT_DATA_AGE,
    Device,
    get_device_by_name,
    get_signal_units,
    lock_device,
    merge_signal_units,
    update_device,
)
from monitor.storage.rows import build_insert, upsert_rows
from monitor.storage.settings import SETUP_AUTHOR, save_device_settings

_INTERVAL_HALF_LIFE = timedelta(days=7)
_MIN_FIRST_INTERVAL = timedelta(minutes=1)  # loads that are closer than this are several files of one delivery


def register_readings(
    connection: Connection, name: str, source_units: dict[str, str], first: datetime, last: datetime, live: bool
) -> int:
    """Record that the device `name` has readings from `first` to `last`, and return its id.

    The device and the signals in `source_units` are created if they are new. `live` is true for a live source.
    """
    if connection.scalar(select(schema.devices.c.id).where(schema.devices.c.name == name)) is None:
        _create_device(connection, name, first, last)
    device = lock_device(connection, get_device_by_name(connection, name).id)
    values = {"first_reading": min(first, device.first_reading), "last_reading": max(last, device.last_reading)}
    if live and not device.retired_at and last >= device.last_reading and get_current_time() - last < RECENT_DATA_AGE:
        values |= _compute_delivery_columns(device)
    update_device(connection, device.id, **values)
    _save_signals(connection, device.id, source_units)
    return device.id


def _create_device(connection: Connection, name: str, first: datetime, last: datetime) -> None:
    """Insert the device with the site's default settings, unless a concurrent transaction has inserted it."""
    insert = build_insert(connection, schema.devices)
    insert = insert.values(name=name, first_reading=first, last_reading=last, step_minutes=60)
    device_id = connection.scalar(insert.on_conflict_do_nothing().returning(schema.devices.c.id))
    if device_id is not None:
        settings = save_device_settings(connection, device_id, {}, SETUP_AUTHOR)
        update_device(connection, device_id, step_minutes=settings.step_minutes)


def _save_signals(connection: Connection, device_id: int, source_units: dict[str, str]) -> None:
    stored_units = get_signal_units(connection, device_id)
    merged_units = merge_signal_units(stored_units, source_units)
    if merged_units != stored_units:
        rows = [
            {"device_id": device_id, "name": signal, "position": position, "unit": unit}
            for position, (signal, unit) in enumerate(merged_units.items())
        ]
        upsert_rows(connection, schema.signals, rows)


def _compute_delivery_columns(device: Device) -> dict[str, Any]:
    """Return the columns to update for a delivery now. `delivery_seconds` is a decaying maximum of the intervals."""
    now = get_current_time()
    if device.delivered_at is None:
        return {"delivered_at": now}
    interval = now - device.delivered_at
    if device.delivery_seconds is None and interval < _MIN_FIRST_INTERVAL:
        return {"delivered_at": now}
    decayed_seconds = (device.delivery_seconds or 0) * 0.5 ** (interval / _INTERVAL_HALF_LIFE)
    # Cap the interval at 2 × delivery_seconds, so that one outage does not become the expected interval.
    capped_seconds = min(interval.total_seconds(), 2 * (device.delivery_seconds or interval.total_seconds()))
    return {"delivered_at": now, "delivery_seconds": max(decayed_seconds, capped_seconds)}

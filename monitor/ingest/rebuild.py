"""Rebuilds a device after readings were removed from it, or moved between devices or signals."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from monitor.core.enums import State
from monitor.core.time import DAY, EPOCH
from monitor.storage import schema
from monitor.storage.archived_hours import delete_recomputable_series, get_dropped_spans, get_import_spans
from monitor.storage.checkpoints import delete_checkpoints, get_checkpoints, invalidate_analysis
from monitor.storage.device_registration import register_readings
from monitor.storage.devices import Device, find_device_by_name, lock_device, merge_signal_units, update_device
from monitor.storage.event_groups import repair_event_groups
from monitor.storage.events import delete_events_outside, replace_findings
from monitor.storage.imports import iterate_imports_by_id
from monitor.storage.settings import SETUP_AUTHOR


def lock_named_devices(connection: Connection, names: Iterable[str]) -> list[Device]:
    """Lock and return those of the devices that exist."""
    devices = filter(None, (find_device_by_name(connection, name) for name in sorted(names)))
    return [lock_device(connection, device.id) for device in devices]


def rebuild_devices(connection: Connection, names: Iterable[str]) -> None:
    """Rebuild those of the devices that exist. The caller must hold the site's lock."""
    devices = lock_named_devices(connection, names)
    with repair_event_groups(connection, [device.id for device in devices]):
        for device in devices:
            rebuild_device(connection, device)


def rebuild_device(connection: Connection, device: Device) -> None:
    """Derive the device's signals and span from the remaining imports, and queue its analysis from the beginning."""
    spans, archived_ids = get_import_spans(connection, device), get_dropped_spans(connection, device.id).keys()
    chunks = schema.reading_chunks.c
    query = select(chunks.signal).join(schema.loads).where(chunks.device == device.name, schema.loads.c.published > 0)
    remaining_signals = set(connection.scalars(query.distinct()))
    units: dict[str, str] = {}
    is_live = False
    for record in iterate_imports_by_id(connection, spans):
        units = merge_signal_units(units, record.units[device.name])
        is_live |= record.live
        if record.id in archived_ids:
            remaining_signals.update(record.units[device.name])
    units = {signal: unit for signal, unit in units.items() if signal in remaining_signals}
    connection.execute(schema.signals.delete().where(schema.signals.c.device_id == device.id))
    _delete_analysis_results(connection, device)
    if not is_live:
        update_device(connection, device.id, delivered_at=None, delivery_seconds=None)
    if not units:
        _remove_empty_device(connection, device)
        return
    first, last = min(span[0] for span in spans.values()), max(span[1] for span in spans.values())
    update_device(connection, device.id, first_reading=first, last_reading=last)
    register_readings(connection, device.name, units, first, last, live=False)
    delete_events_outside(connection, device.id, first - DAY, last)  # the first step starts up to a day earlier
    invalidate_analysis(connection, device.id, None)


def delete_device_rows(connection: Connection, device_id: int) -> None:
    """Delete the device, and the rows of all tables that refer to it."""
    for table in reversed(schema.metadata.sorted_tables):
        if "device_id" in table.c:
            connection.execute(table.delete().where(table.c.device_id == device_id))
    connection.execute(schema.devices.delete().where(schema.devices.c.id == device_id))


def _delete_analysis_results(connection: Connection, device: Device) -> None:
    """Delete the series, models, checkpoints and findings. Revoking the lease keeps a running analysis from writing."""
    delete_recomputable_series(connection, device)
    invalidate_analysis(connection, device.id, None, delete_models=True, revoke_lease=True)
    delete_checkpoints(connection, device.id, list(get_checkpoints(connection, device.id)))
    state = device.state if device.retired_at else None
    update_device(connection, device.id, first_hour=None, latest_hour=None, state=state)
    replace_findings(connection, device.id, EPOCH, [])


def _remove_empty_device(connection: Connection, device: Device) -> None:
    """Delete a device without readings. If it has user data, keep it in the state NO_DATA instead."""
    delete_events_outside(connection, device.id, EPOCH, EPOCH)
    connection.execute(schema.changes.delete().where(schema.changes.c.device_id == device.id))
    if _has_user_data(connection, device.id):
        update_device(connection, device.id, last_reading=device.first_reading, state=State.NO_DATA.label)
        return
    delete_device_rows(connection, device.id)


def _has_user_data(connection: Connection, device_id: int) -> bool:
    """Return whether the device has labels, events that `delete_events_outside` kept, or settings that a user saved."""
    labels, events, settings = schema.labels.c, schema.events.c, schema.device_settings.c
    queries = (
        select(labels.id).where(labels.device_id == device_id),
        select(events.id).where(events.device_id == device_id),
        select(settings.id).where(settings.device_id == device_id, settings.author != SETUP_AUTHOR),
    )
    return any(connection.scalar(query.limit(1)) for query in queries)

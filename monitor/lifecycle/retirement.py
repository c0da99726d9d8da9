"""Retires and reinstates devices and signals. What is retired keeps its history, and is no longer analysed."""

from sqlalchemy import Connection, or_

from monitor.configuration import configure_device
from monitor.core.enums import POSTPROCESSING_REASONS, Status
from monitor.core.time import EPOCH, floor_time, get_current_time
from monitor.errors import Refusal
from monitor.lifecycle.common import begin_change, record_change, require_in_service, require_signal
from monitor.status import RETIRED_STATE
from monitor.storage import schema
from monitor.storage.checkpoints import invalidate_analysis, rewind_checkpoints
from monitor.storage.devices import Device, update_device
from monitor.storage.event_groups import repair_event_groups
from monitor.storage.event_statuses import refresh_event_statuses
from monitor.storage.events import delete_events_outside
from monitor.storage.settings import get_device_settings

_RETIRED_REASON = "The device is retired"  # stored in `events.set_aside`
_events = schema.events.c


def retire_device(connection: Connection, device_id: int, author: str) -> str:
    """Stop analysing the device, and take its events out of the queue. Return the audited text."""
    device = begin_change(connection, device_id)
    if device.retired_at:
        raise Refusal(f"{device.name} is retired already.")
    # The analysis of an overdue device runs on to the present. Discard those hours, with their "No data" event.
    end = floor_time(device.last_reading, device.step)
    invalidate_analysis(connection, device.id, end + device.step, delete_models=True, revoke_lease=True)
    rewind_checkpoints(connection, device.id, end)
    latest_hour = device.latest_hour and min(device.latest_hour, end)
    update_device(connection, device.id, retired_at=get_current_time(), state=RETIRED_STATE, latest_hour=latest_hour)
    update_device(connection, device.id, delivered_at=None, delivery_seconds=None)  # so that it is never overdue

    checkpoints = schema.checkpoints.c
    connection.execute(schema.checkpoints.update().where(checkpoints.device_id == device.id), {"error": None})
    with repair_event_groups(connection, [device.id]):
        _close_events(connection, device)
    return record_change(connection, author, f"Retired the device {device.name}")


def _close_events(connection: Connection, device: Device) -> None:
    """End the device's ongoing events, and set its unreviewed ones aside."""
    delete_events_outside(connection, device.id, EPOCH, device.last_reading)
    update_events = schema.events.update().where(_events.device_id == device.id).values(schema.MARK_EVENT_CHANGED)
    connection.execute(update_events.where(_events.ongoing).values(ongoing=False))
    can_be_queued = or_(_events.set_aside.is_(None), _events.set_aside.in_(POSTPROCESSING_REASONS))
    is_unreviewed = _events.status != Status.REVIEWED
    connection.execute(update_events.where(is_unreviewed, can_be_queued).values(set_aside=_RETIRED_REASON))
    refresh_event_statuses(connection, device.id, EPOCH)


def reinstate_device(connection: Connection, device_id: int, author: str) -> str:
    """Resume the analysis, including the readings that arrived meanwhile. Return the audited text."""
    device = begin_change(connection, device_id)
    if not device.retired_at:
        raise Refusal(f"{device.name} is not retired.")
    update_device(connection, device.id, retired_at=None, state=None)
    restore_retired_events(connection, device.id)
    since = device.latest_hour and max(device.latest_hour - device.step, device.first_reading)
    invalidate_analysis(connection, device.id, since)  # restores its state and its ongoing events
    return record_change(connection, author, f"Reinstated the device {device.name}")


def restore_retired_events(connection: Connection, device_id: int) -> None:
    """Return the events that `retire_device` set aside to the queue."""
    update = schema.events.update().where(_events.device_id == device_id, _events.set_aside == _RETIRED_REASON)
    connection.execute(update.values(set_aside=None, **schema.MARK_EVENT_CHANGED))
    refresh_event_statuses(connection, device_id, EPOCH)


def set_signal_retired(connection: Connection, device_id: int, signal: str, is_retired: bool, author: str) -> str:
    """Give the signal the kind `ignored`, or let its kind be inferred again. Return the audited text.

    The history is analysed again, which removes or restores the signal's unreviewed events.
    """
    device = begin_change(connection, device_id)
    require_in_service(device)
    require_signal(connection, device, signal)
    if (get_device_settings(connection, device.id).get_signal(signal).kind == "ignored") == is_retired:
        raise Refusal(f"{signal!r} is {'retired already' if is_retired else 'not retired'}.")
    changes = {f"signals.{signal}.kind": "ignored" if is_retired else None}
    configure_device(connection, device.id, changes, author, rescore=True)
    action = "Retired" if is_retired else "Reinstated"
    return record_change(connection, author, f"{action} the signal {signal} of {device.name}")

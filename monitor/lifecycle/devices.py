"""Renames, merges and deletes devices."""

from sqlalchemy import Connection

from monitor.configuration import configure_device
from monitor.core.enums import Role
from monitor.core.formatting import format_count
from monitor.core.time import EPOCH
from monitor.errors import Refusal
from monitor.ingest.rebuild import delete_device_rows
from monitor.lifecycle.aliases import add_device_alias, merge_signal_aliases
from monitor.lifecycle.common import (
    REANALYSIS_NOTE,
    begin_change,
    count_events,
    count_labels,
    describe_live_source,
    parse_new_name,
    reanalyse_device,
    record_change,
    require_in_service,
    require_same_unit,
)
from monitor.lifecycle.readings import (
    count_readings,
    delete_signal_readings,
    move_archived_hours,
    move_device_readings,
    unlink_emptied_imports,
)
from monitor.lifecycle.references import get_merged_settings
from monitor.lifecycle.retirement import restore_retired_events
from monitor.storage import schema
from monitor.storage.devices import Device, find_device_by_name, get_signal_units, update_device
from monitor.storage.event_groups import repair_event_groups
from monitor.storage.event_statuses import refresh_event_statuses
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.settings import get_device_settings

_MOVED_TABLES = (
    schema.labels,
    schema.events,
    schema.cases,
    schema.context_entries,
    schema.suppressions,
    schema.alerted_events,
)


def rename_device(connection: Connection, device_id: int, new_name: str, author: str) -> str:
    """Rename the device, and keep its old name as an alias. Its results stay. Return the audited text."""
    device, new_name = begin_change(connection, device_id), parse_new_name(new_name)
    if find_device_by_name(connection, new_name):
        raise Refusal(f"There is already a device {new_name!r}. Choose another name, or merge the two.")
    add_device_alias(connection, device, device.id, new_name)
    move_device_readings(connection, device, new_name)
    update_device(connection, device.id, name=new_name)
    DEVICE_LEASE.revoke(connection, device.id)  # a running analysis would look for readings under the old name
    return record_change(connection, author, f"Renamed the device {device.name} to {new_name}")


def describe_device_merge(connection: Connection, source: Device, target: Device) -> list[str]:
    _validate_merge(connection, source, target)
    lines = [
        f"{_describe_contents(connection, source)} move from {source.name} to {target.name}.",
        f"{source.name} is then deleted, and readings that arrive under its name go to {target.name}.",
        f"{target.name} keeps its settings, and gains the rules, maintenance windows, modes, formulas and signal "
        "settings that it lacks.",
    ]
    if source.first_reading <= target.last_reading and target.first_reading <= source.last_reading:
        lines.append("Their times overlap. Of two readings of a signal at the same time, the one loaded last counts.")
    return [*lines, REANALYSIS_NOTE]


def merge_devices(connection: Connection, source_id: int, target_id: int, author: str) -> str:
    """Move everything of the source to the target, and delete the source. Return the audited text."""
    source, target = begin_change(connection, source_id), begin_change(connection, target_id)
    _validate_merge(connection, source, target)
    add_device_alias(connection, source, target.id, target.name)
    merge_signal_aliases(connection, source, target)
    move_archived_hours(connection, source, target)
    move_device_readings(connection, source, target.name)
    with repair_event_groups(connection, [source.id]):
        restore_retired_events(connection, source.id)
        for table in _MOVED_TABLES:
            connection.execute(table.update().where(table.c.device_id == source.id), {"device_id": target.id})
    settings_changes = get_merged_settings(connection, source.id, target.id)
    if source.delivered_at and not target.delivered_at:
        update_device(connection, target.id, delivered_at=source.delivered_at, delivery_seconds=source.delivery_seconds)
    delete_device_rows(connection, source.id)
    refresh_event_statuses(connection, target.id, EPOCH)
    reanalyse_device(connection, target.id)
    configure_device(connection, target.id, settings_changes, author, rescore=True)
    return record_change(connection, author, f"Merged the device {source.name} into {target.name}")


def describe_device_deletion(connection: Connection, device: Device) -> list[str]:
    return [
        f"{device.name} is deleted with {_describe_contents(connection, device)}, and its settings and models.",
        *describe_live_source(device),
    ]


def delete_device(connection: Connection, device_id: int, author: str) -> str:
    """Delete the device with all its data, including labels. Return the audited text."""
    device = begin_change(connection, device_id, Role.ADMIN)
    signals, label_count = list(get_signal_units(connection, device.id)), count_labels(connection, device.id)
    delete_signal_readings(connection, device, signals)
    with repair_event_groups(connection, [device.id]):
        delete_device_rows(connection, device.id)
    unlink_emptied_imports(connection, device)
    contents = f"{format_count(len(signals), 'signal')} and {format_count(label_count, 'label')}"
    return record_change(connection, author, f"Deleted the device {device.name} with {contents}")


def _validate_merge(connection: Connection, source: Device, target: Device) -> None:
    if source.id == target.id:
        raise Refusal("A device cannot be merged into itself.")
    require_in_service(target)
    target_step_minutes = get_device_settings(connection, target.id).step_minutes
    if source.final_until and {target.step_minutes, target_step_minutes} != {source.step_minutes}:
        raise Refusal(
            f"The early history of {source.name} exists only in steps of {source.step_minutes} minutes "
            f"(`keep_readings_days`). Set step_minutes={source.step_minutes} for {target.name}, and wait for a run."
        )
    target_units = get_signal_units(connection, target.id)
    for signal, unit in get_signal_units(connection, source.id).items():
        require_same_unit(signal, unit, target_units.get(signal, ""))


def _describe_contents(connection: Connection, device: Device) -> str:
    signals = get_signal_units(connection, device.id)
    return (
        f"{format_count(count_readings(connection, device, signals), 'reading')} of "
        f"{format_count(len(signals), 'signal')}, {format_count(count_events(connection, device.id), 'event')} and "
        f"{format_count(count_labels(connection, device.id), 'label')}"
    )

"""Renames, merges and deletes signals."""

from sqlalchemy import Connection

from monitor.configuration import configure_device
from monitor.core.enums import Role
from monitor.core.formatting import format_count
from monitor.errors import Refusal
from monitor.lifecycle.aliases import add_signal_alias, delete_signal_aliases
from monitor.lifecycle.common import (
    REANALYSIS_NOTE,
    begin_change,
    describe_live_source,
    parse_new_name,
    reanalyse_device,
    record_change,
    require_in_service,
    require_same_unit,
    require_signal,
)
from monitor.lifecycle.readings import (
    count_readings,
    delete_signal_readings,
    move_signal_readings,
    unlink_emptied_imports,
)
from monitor.lifecycle.references import rename_in_records, rename_in_settings
from monitor.settings.references import replace_signal_references
from monitor.storage.devices import Device
from monitor.storage.settings import get_device_settings


def rename_signal(connection: Connection, device_id: int, signal: str, new_name: str, author: str) -> str:
    """Rename the signal everywhere, and keep its old name as an alias. Return the audited text."""
    device, new_name = begin_change(connection, device_id), parse_new_name(new_name)
    require_in_service(device)
    if new_name in require_signal(connection, device, signal) | get_device_settings(connection, device.id).formulas:
        raise Refusal(f"{device.name} already has a signal {new_name!r}. Choose another name, or merge the two.")
    _move_signal(connection, device, signal, new_name, author)
    return record_change(connection, author, f"Renamed the signal {signal} of {device.name} to {new_name}")


def describe_signal_merge(connection: Connection, device: Device, signal: str, target: str) -> list[str]:
    _validate_merge(connection, device, signal, target)
    return [
        f"{format_count(count_readings(connection, device, [signal]), 'reading')} move from {signal} to {target}, as "
        "will those that arrive later. Of two readings at the same time, the one loaded last counts.",
        f"Events, labels and settings that name {signal} will name {target}.",
        REANALYSIS_NOTE,
    ]


def merge_signals(connection: Connection, device_id: int, signal: str, target: str, author: str) -> str:
    """Make `signal` part of `target`. Return the audited text."""
    device = begin_change(connection, device_id)
    _validate_merge(connection, device, signal, target)
    if (
        get_device_settings(connection, device.id).get_signal(signal).kind == "ignored"
    ):  # or `target` would inherit that
        configure_device(connection, device.id, {f"signals.{signal}.kind": None}, author)
    _move_signal(connection, device, signal, target, author)
    return record_change(connection, author, f"Merged the signal {signal} of {device.name} into {target}")


def describe_signal_deletion(connection: Connection, device: Device, signal: str) -> list[str]:
    _validate_deletion(connection, device, signal)
    reading_count = format_count(count_readings(connection, device, [signal]), "reading")
    lines = [f"{signal} is deleted from {device.name} with {reading_count}. Labels and reviewed events stay."]
    if settings := replace_signal_references(get_device_settings(connection, device.id), signal, None):
        lines.append(f"The entries that use it are removed from these settings: {', '.join(settings)}.")
    return [*lines, *describe_live_source(device), REANALYSIS_NOTE]


def delete_signal(connection: Connection, device_id: int, signal: str, author: str) -> str:
    """Delete the signal's readings and the settings that use it. Return the audited text."""
    device = begin_change(connection, device_id, Role.ADMIN)
    _validate_deletion(connection, device, signal)
    delete_signal_aliases(connection, device, signal)
    delete_signal_readings(connection, device, [signal])
    unlink_emptied_imports(connection, device)
    reanalyse_device(connection, device.id)
    rename_in_settings(connection, device.id, signal, None, author)
    return record_change(connection, author, f"Deleted the signal {signal} of {device.name}")


def _move_signal(connection: Connection, device: Device, signal: str, target: str, author: str) -> None:
    add_signal_alias(connection, device, signal, target)
    move_signal_readings(connection, device, signal, target)
    rename_in_records(connection, device.id, signal, target)
    reanalyse_device(connection, device.id)
    rename_in_settings(connection, device.id, signal, target, author)


def _validate_merge(connection: Connection, device: Device, signal: str, target: str) -> None:
    require_in_service(device)
    require_signal(connection, device, signal)
    units = require_signal(connection, device, target)
    if signal == target:
        raise Refusal("A signal cannot be merged into itself.")
    require_same_unit(target, units[signal], units[target])


def _validate_deletion(connection: Connection, device: Device, signal: str) -> None:
    require_in_service(device)
    if len(require_signal(connection, device, signal)) == 1:
        raise Refusal(f"{signal!r} is the only signal of {device.name}. Delete the device instead.")

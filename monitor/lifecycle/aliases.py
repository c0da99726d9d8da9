"""Changes aliases, which send readings that arrive under a former name to the renamed device or signal."""

from sqlalchemy import Connection

from monitor.errors import Refusal
from monitor.lifecycle.common import begin_change, record_change
from monitor.storage import schema
from monitor.storage.aliases import get_device_aliases, get_signal_aliases
from monitor.storage.devices import Device, get_device_by_name, get_signal_units
from monitor.storage.rows import upsert_rows

_device_aliases, _signal_aliases = schema.device_aliases.c, schema.signal_aliases.c


def add_device_alias(connection: Connection, device: Device, target_id: int, target_name: str) -> None:
    """Point the name and the aliases of `device` to the target, which is `device` itself in a rename."""
    _check_alias_owner(get_device_aliases(connection), target_name, device.name, "devices")
    connection.execute(schema.device_aliases.delete().where(_device_aliases.alias == target_name))
    update = schema.device_aliases.update().where(_device_aliases.device_id == device.id)
    connection.execute(update, {"device_id": target_id})
    upsert_rows(connection, schema.device_aliases, [{"alias": device.name, "device_id": target_id}])


def add_signal_alias(connection: Connection, device: Device, signal: str, target: str) -> None:
    """Point `signal` and its aliases to `target`."""
    aliases = get_signal_aliases(connection, device.name)
    _check_alias_owner(aliases, target, signal, "signals")
    moved_aliases = {alias: target if name == signal else name for alias, name in aliases.items() if alias != target}
    _replace_signal_aliases(connection, device, moved_aliases | {signal: target})


def delete_signal_aliases(connection: Connection, device: Device, signal: str) -> None:
    aliases = get_signal_aliases(connection, device.name)
    _replace_signal_aliases(connection, device, {alias: name for alias, name in aliases.items() if name != signal})


def merge_signal_aliases(connection: Connection, source: Device, target: Device) -> None:
    """Give `target` the aliases of both devices, except those that are the name of a signal of either."""
    signals = get_signal_units(connection, source.id) | get_signal_units(connection, target.id)
    aliases = get_signal_aliases(connection, source.name) | get_signal_aliases(connection, target.name)
    _replace_signal_aliases(
        connection, target, {alias: name for alias, name in aliases.items() if alias not in signals}
    )


def remove_device_alias(connection: Connection, alias: str, author: str) -> str:
    """Let readings that arrive under `alias` create a new device."""
    name = _get_alias_target(get_device_aliases(connection), alias)
    begin_change(connection, get_device_by_name(connection, name).id)
    connection.execute(schema.device_aliases.delete().where(_device_aliases.alias == alias))
    return record_change(connection, author, f"Removed {alias}, a former name of the device {name}")


def remove_signal_alias(connection: Connection, device_id: int, alias: str, author: str) -> str:
    """Let readings that arrive under `alias` create a new signal."""
    device = begin_change(connection, device_id)
    aliases = get_signal_aliases(connection, device.name)
    signal = _get_alias_target(aliases, alias)
    del aliases[alias]
    _replace_signal_aliases(connection, device, aliases)
    return record_change(connection, author, f"Removed {alias}, a former name of the signal {signal} of {device.name}")


def _get_alias_target(aliases: dict[str, str], alias: str) -> str:
    if alias not in aliases:
        raise Refusal(f"{alias!r} is not a former name. The former names are: {', '.join(aliases) or 'none'}.")
    return aliases[alias]


def _check_alias_owner(aliases: dict[str, str], new_name: str, old_name: str, command: str) -> None:
    if aliases.get(new_name, old_name) != old_name:
        raise Refusal(
            f"{new_name!r} is a former name of {aliases[new_name]!r}, which gets the readings that arrive under it. "
            f"To use the name again, remove it first, on the Device page or with `monitor {command} remove-alias`."
        )


def _replace_signal_aliases(connection: Connection, device: Device, aliases: dict[str, str]) -> None:
    connection.execute(schema.signal_aliases.delete().where(_signal_aliases.device_id == device.id))
    rows = [{"device_id": device.id, "alias": alias, "signal": signal} for alias, signal in aliases.items()]
    upsert_rows(connection, schema.signal_aliases, rows)

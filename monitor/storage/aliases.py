"""Aliases: the former names of renamed and merged devices and signals, under which sources may still deliver."""

from sqlalchemy import Connection, select

from monitor.storage import schema

_device_aliases, _signal_aliases, _devices = schema.device_aliases.c, schema.signal_aliases.c, schema.devices.c


def get_device_aliases(connection: Connection) -> dict[str, str]:
    """Return the current device name for each alias."""
    query = select(_device_aliases.alias, _devices.name).join_from(schema.device_aliases, schema.devices)
    return dict(connection.execute(query.order_by(_device_aliases.alias)).all())


def get_signal_aliases(connection: Connection, device_name: str) -> dict[str, str]:
    """Return the current signal name for each alias of the device's signals."""
    query = select(_signal_aliases.alias, _signal_aliases.signal).join(schema.devices)
    query = query.where(_devices.name == device_name).order_by(_signal_aliases.alias)
    return dict(connection.execute(query).all())


def list_devices_with_signal_aliases(connection: Connection) -> list[str]:
    return list(connection.scalars(select(_devices.name).join(schema.signal_aliases).distinct()))

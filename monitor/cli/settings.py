"""The command `settings`, which shows and changes the settings of the site, a device type or a device."""

import json
from typing import TYPE_CHECKING, Any

import click

from monitor.cli.common import database_option, open_author_transaction, print_message
from monitor.errors import Refusal

if TYPE_CHECKING:
    from monitor.storage.database import Connection

_TEXT_FIELDS = ("label", "area", "unit", "signal", "reason", "type")  # not parsed as JSON, so that 101 stays a string
_LIST_FIELDS = ("detectors", "voters")


@click.command()
@click.argument("changes", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--device", "device_name", metavar="NAME", help="This device's settings. Default: the site's.")
@click.option("--type", "type_name", metavar="NAME", help="The settings of this device type.")
@click.option("--rescore", is_flag=True, help="Analyse the past again with these settings, at the next run.")
@database_option
def settings(changes: tuple[str, ...], device_name: str | None, type_name: str | None, rescore: bool) -> None:
    """Show or change settings.

    A value is JSON, plain text or a list with commas, and `null` restores the inherited one. Dots reach inside, as
    in `signals.flow.limits.high=120`. A device inherits from its type, and a type from the site.
    """
    from monitor.configuration import configure_device, configure_site
    from monitor.storage.devices import get_device_by_name
    from monitor.storage.settings import get_device_settings, get_site_settings

    values = dict(map(_parse_change, changes))
    if device_name is not None and type_name is not None:
        raise Refusal("Give either --device or --type.")
    with open_author_transaction() as (connection, author):
        if type_name is not None:
            settings_json = _configure_type(connection, type_name.strip(), values, author, rescore)
        elif device_name is None:
            configure_site(connection, values, author, rescore)
            settings_json = get_site_settings(connection).model_dump_json(indent=2)
        else:
            device = get_device_by_name(connection, device_name)
            configure_device(connection, device.id, values, author, rescore)
            settings_json = get_device_settings(connection, device.id).model_dump_json(indent=2)
    click.echo(settings_json)


def _configure_type(connection: Connection, name: str, values: dict[str, Any], author: str, rescore: bool) -> str:
    """Apply `values`, and return the type's settings as JSON."""
    from monitor.lifecycle.device_types import change_type_settings
    from monitor.settings.models import DeviceSettings, validate_settings
    from monitor.storage.device_types import find_device_type, get_device_type
    from monitor.storage.settings import get_site_settings

    device_type = find_device_type(connection, name) if values else get_device_type(connection, name)
    if values or rescore:
        change_type_settings(connection, name, values, author, rescore)
    if not (device_type and device_type.members):
        print_message(f"No device is of the type {name!r} yet. `monitor types assign` gives it to devices.")
    layer = get_site_settings(connection).get_inherited_settings(name)
    return validate_settings(DeviceSettings, layer | {"type": name}).model_dump_json(indent=2)


def _parse_change(change: str) -> tuple[str, Any]:
    """Split NAME=VALUE, and parse the value as JSON, else as a comma-separated list or as text."""
    name, separator, text = change.partition("=")
    if not separator:
        raise Refusal(f"Write a change as NAME=VALUE, such as sensitivity=fewer; {change!r} has no '='.")
    field_name = name.rpartition(".")[2]
    if text != "null" and field_name in _TEXT_FIELDS:
        return name, text
    try:
        return name, json.loads(text)
    except ValueError:
        return name, [item.strip() for item in text.split(",")] if field_name in _LIST_FIELDS else text


COMMANDS = (settings,)

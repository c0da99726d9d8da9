"""The command group `types`, and the commands `signals export` and `signals import`."""

from pathlib import Path

import click

from monitor.cli.common import (
    database_option,
    open_author_transaction,
    open_database,
    out_option,
    print_message,
    print_table,
    write_frames,
)
from monitor.cli.devices import signals

_NEXT_PASS_MESSAGE = "The next run compares the sisters again; `monitor run` starts one now."
_devices_argument = click.argument("device_names", metavar="DEVICE...", nargs=-1, required=True)


@click.group()
@database_option
def types() -> None:
    """List, name, split and switch off device types."""


@types.command("list")
@database_option
def list_types() -> None:
    """List the types with their devices. A device in brackets is inferred, and does not inherit the type's settings."""
    from monitor.storage.device_types import list_device_types

    with open_database().read() as connection:
        device_types = list_device_types(connection)
    rows = [
        (
            entry.name,
            entry.comparison_text,
            ", ".join(
                member.device.name if member.is_stated else f"({member.device.name})" for member in entry.members
            ),
        )
        for entry in device_types
    ]
    print_table([("type", "compared", "devices"), *rows])
    if not rows:
        print_message("No devices are known to be alike. Types are inferred after two to three weeks of data.")


@types.command("rename")
@click.argument("name")
@click.argument("new_name")
@database_option
def rename_type(name: str, new_name: str) -> None:
    """Name a type. Its present devices then stay in it."""
    from monitor.lifecycle.device_types import rename_type

    with open_author_transaction() as (connection, author):
        rename_type(connection, name, new_name, author)
    print_message(_NEXT_PASS_MESSAGE)


@types.command("assign")
@click.argument("name")
@_devices_argument
@database_option
def assign_type(name: str, device_names: tuple[str, ...]) -> None:
    """State that devices are of a type, which is created if it is new."""
    from monitor.lifecycle.device_types import assign_type
    from monitor.storage.devices import get_device_by_name

    with open_author_transaction() as (connection, author):
        assign_type(connection, name, [get_device_by_name(connection, device) for device in device_names], author)
    print_message(_NEXT_PASS_MESSAGE)


@types.command("split")
@click.argument("name")
@click.argument("new_name")
@_devices_argument
@database_option
def split_type(name: str, new_name: str, device_names: tuple[str, ...]) -> None:
    """Move some of a type's devices to a new type, which gets a copy of its settings."""
    from monitor.lifecycle.device_types import split_type
    from monitor.storage.devices import get_device_by_name

    with open_author_transaction() as (connection, author):
        devices = [get_device_by_name(connection, device) for device in device_names]
        split_type(connection, name, new_name, devices, author)
    print_message(_NEXT_PASS_MESSAGE)


@types.command("switch")
@click.argument("name")
@click.argument("position", type=click.Choice(["on", "off"]))
@database_option
def switch_type(name: str, position: str) -> None:
    """Switch the comparison between a type's devices on or off, for their whole history."""
    from monitor.lifecycle.device_types import change_type_settings
    from monitor.storage.device_types import get_device_type

    with open_author_transaction() as (connection, author):
        changes = {"compare_with_sisters": position == "on"}
        change_type_settings(connection, get_device_type(connection, name).name, changes, author)
    print_message(_NEXT_PASS_MESSAGE)


@signals.command("export")
@out_option
@database_option
def export_signal_settings(out: Path | None) -> None:
    """Write the signal settings of the site, the types and the devices as one table."""
    from monitor.transfer.signal_table import build_signal_table

    with open_database().read() as connection:
        write_frames([build_signal_table(connection)], out, "UTC")


@signals.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@database_option
def import_signal_settings(file: Path) -> None:
    """Store the signal settings in a table like that of `signals export`. If a row is wrong, nothing changes."""
    from monitor.transfer.signal_table import import_signal_table

    data = file.read_bytes()
    with open_author_transaction() as (connection, author):
        click.echo(import_signal_table(connection, file.name, data, author))


COMMANDS = (types,)

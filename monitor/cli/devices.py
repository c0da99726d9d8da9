"""The command groups `devices` and `signals`, and the command `delete-readings`."""

from collections.abc import Callable

import click

from monitor.cli.common import (
    database_option,
    format_optional_time,
    open_author_transaction,
    open_database,
    print_table,
)
from monitor.cli.device_options import confirm_change, device_argument, read_device, yes_option


def _change_device(name: str, change: Callable[..., str], *arguments: object) -> None:
    """Call `change(connection, device_id, *arguments, author)` in a transaction, and print what it did."""
    from monitor.storage.devices import get_device_by_name

    with open_author_transaction() as (connection, author):
        text = change(connection, get_device_by_name(connection, name).id, *arguments, author)
    click.echo(f"{text}.")


def _format_aliases(aliases: dict[str, str], name: str) -> str:
    return ", ".join(alias for alias, target in aliases.items() if target == name)


@click.group()
@database_option
def devices() -> None:
    """List, rename, merge, retire and delete devices."""


@devices.command("list")
@database_option
def list_all_devices() -> None:
    """List the devices, with their former names."""
    from monitor.storage.aliases import get_device_aliases
    from monitor.storage.devices import list_devices
    from monitor.storage.settings import get_site_settings

    with open_database().read() as connection:
        zone, aliases = get_site_settings(connection).timezone, get_device_aliases(connection)
        rows = [
            (
                device.name,
                format_optional_time(device.first_reading, zone),
                format_optional_time(device.last_reading, zone),
                format_optional_time(device.retired_at, zone) if device.retired_at else "",
                _format_aliases(aliases, device.name),
            )
            for device in list_devices(connection)
        ]
    print_table([("device", "first data", "last data", "retired", "former names"), *rows])


@devices.command("rename")
@device_argument
@click.argument("new_name")
@database_option
def rename_device(device_name: str, new_name: str) -> None:
    """Rename a device. Readings that arrive under the old name still reach it."""
    from monitor.lifecycle.devices import rename_device

    _change_device(device_name, rename_device, new_name)


@devices.command("merge")
@device_argument
@click.argument("target_name", metavar="INTO")
@yes_option
@database_option
def merge_devices(device_name: str, target_name: str, yes: bool) -> None:
    """Move a device's readings, events and labels into another, and delete it."""
    from monitor.lifecycle.devices import describe_device_merge, merge_devices
    from monitor.storage.devices import get_device_by_name

    with read_device(device_name) as (connection, device):
        target = get_device_by_name(connection, target_name)
        effects = describe_device_merge(connection, device, target)
    confirm_change(effects, "This cannot be undone. Merge them?", yes)
    _change_device(device_name, merge_devices, target.id)


@devices.command("retire")
@device_argument
@database_option
def retire_device(device_name: str) -> None:
    """Stop analysing a device, and take its events out of the queue. Its history stays."""
    from monitor.lifecycle.retirement import retire_device

    _change_device(device_name, retire_device)


@devices.command("reinstate")
@device_argument
@database_option
def reinstate_device(device_name: str) -> None:
    """Analyse a retired device again."""
    from monitor.lifecycle.retirement import reinstate_device

    _change_device(device_name, reinstate_device)


@devices.command("delete")
@device_argument
@yes_option
@database_option
def delete_device(device_name: str, yes: bool) -> None:
    """Delete a device with its readings, events, labels and settings."""
    from monitor.lifecycle.devices import delete_device, describe_device_deletion

    with read_device(device_name) as (connection, device):
        effects = describe_device_deletion(connection, device)
    confirm_change(effects, "This cannot be undone. Delete it?", yes)
    _change_device(device_name, delete_device)


@devices.command("remove-alias")
@click.argument("former_name")
@database_option
def remove_device_alias(former_name: str) -> None:
    """Remove a former name, so that readings under it make a new device."""
    from monitor.lifecycle.aliases import remove_device_alias

    with open_author_transaction() as (connection, author):
        text = remove_device_alias(connection, former_name, author)
    click.echo(f"{text}.")


@click.group()
@database_option
def signals() -> None:
    """List, rename, merge, retire and delete the signals of a device."""


@signals.command("list")
@device_argument
@database_option
def list_signals(device_name: str) -> None:
    """List a device's signals, with their former names."""
    from monitor.storage.aliases import get_signal_aliases
    from monitor.storage.devices import get_signal_units
    from monitor.storage.settings import get_device_settings

    with read_device(device_name) as (connection, device):
        settings, aliases = get_device_settings(connection, device.id), get_signal_aliases(connection, device.name)
        rows = [
            (name, unit, "yes" if settings.get_signal(name).kind == "ignored" else "", _format_aliases(aliases, name))
            for name, unit in get_signal_units(connection, device.id).items()
        ]
    print_table([("signal", "unit", "retired", "former names"), *rows])


@signals.command("rename")
@device_argument
@click.argument("signal")
@click.argument("new_name")
@database_option
def rename_signal(device_name: str, signal: str, new_name: str) -> None:
    """Rename a signal, also in events, labels and settings. Readings under the old name still reach it."""
    from monitor.lifecycle.signals import rename_signal

    _change_device(device_name, rename_signal, signal, new_name)


@signals.command("merge")
@device_argument
@click.argument("signal")
@click.argument("target", metavar="INTO")
@yes_option
@database_option
def merge_signals(device_name: str, signal: str, target: str, yes: bool) -> None:
    """Make one signal part of another."""
    from monitor.lifecycle.signals import describe_signal_merge, merge_signals

    with read_device(device_name) as (connection, device):
        effects = describe_signal_merge(connection, device, signal, target)
    confirm_change(effects, "This cannot be undone. Merge them?", yes)
    _change_device(device_name, merge_signals, signal, target)


@signals.command("retire")
@device_argument
@click.argument("signal")
@database_option
def retire_signal(device_name: str, signal: str) -> None:
    """Stop checking and scoring a signal. Its readings stay."""
    from monitor.lifecycle.retirement import set_signal_retired

    _change_device(device_name, set_signal_retired, signal, True)


@signals.command("reinstate")
@device_argument
@click.argument("signal")
@database_option
def reinstate_signal(device_name: str, signal: str) -> None:
    """Check and score a retired signal again."""
    from monitor.lifecycle.retirement import set_signal_retired

    _change_device(device_name, set_signal_retired, signal, False)


@signals.command("delete")
@device_argument
@click.argument("signal")
@yes_option
@database_option
def delete_signal(device_name: str, signal: str, yes: bool) -> None:
    """Delete a signal with its readings, and the settings that use it."""
    from monitor.lifecycle.signals import delete_signal, describe_signal_deletion

    with read_device(device_name) as (connection, device):
        effects = describe_signal_deletion(connection, device, signal)
    confirm_change(effects, "This cannot be undone. Delete it?", yes)
    _change_device(device_name, delete_signal, signal)


@signals.command("remove-alias")
@device_argument
@click.argument("former_name")
@database_option
def remove_signal_alias(device_name: str, former_name: str) -> None:
    """Remove a former name, so that readings under it make a new signal."""
    from monitor.lifecycle.aliases import remove_signal_alias

    _change_device(device_name, remove_signal_alias, former_name)


@click.command("delete-readings")
@device_argument
@click.argument("start")
@click.argument("end")
@click.option("--signal", "signal_names", metavar="NAME", multiple=True, help="Only this signal. Default: all.")
@yes_option
@database_option
def delete_readings(device_name: str, start: str, end: str, signal_names: tuple[str, ...], yes: bool) -> None:
    """Delete a device's readings from START up to END.

    Times are ISO 8601. One without an offset is in the site's zone.
    """
    from monitor.lifecycle.spans import delete_span, describe_span_deletion
    from monitor.storage.settings import get_site_settings
    from monitor.transfer.imports import parse_time_field

    selected_signals = list(dict.fromkeys(signal_names))
    with read_device(device_name) as (connection, device):
        zone = get_site_settings(connection).timezone
        span = parse_time_field(start, "start", zone), parse_time_field(end, "end", zone)
        effects = describe_span_deletion(connection, device, span, selected_signals)
    confirm_change(effects, "This cannot be undone. Delete them?", yes)
    _change_device(device_name, delete_span, span, selected_signals)


COMMANDS = (devices, signals, delete_readings)

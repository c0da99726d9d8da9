"""The argument, option and helpers that the commands on one device share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from monitor.cli.common import open_database

if TYPE_CHECKING:
    from monitor.storage.database import Connection
    from monitor.storage.devices import Device

device_argument = click.argument("device_name", metavar="DEVICE")
yes_option = click.option("--yes", is_flag=True, help="Do not ask.")


@contextmanager
def read_device(name: str) -> Iterator[tuple[Connection, Device]]:
    """Yield a read transaction and the device."""
    from monitor.storage.devices import get_device_by_name

    with open_database().read() as connection:
        yield connection, get_device_by_name(connection, name)


def confirm_change(effects: Sequence[str], question: str, yes: bool) -> None:
    """Print `effects`, and end the command unless the user agrees. Call it outside transactions, since it waits."""
    click.echo("\n".join(effects))
    if not yes:
        click.confirm(question, abort=True, err=True)

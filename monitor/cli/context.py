"""The command `import-context`."""

from pathlib import Path
from typing import Any

import click

from monitor.cli.common import database_option, open_database


@click.command("import-context")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--device", metavar="NAME", help="Default: the file's device column.")
@click.option("--timezone", metavar="ZONE", help="Of times without an offset. Default: the site's zone.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For dates such as 01/02/2025.")
@click.option("--encoding", metavar="NAME", help="For other than UTF-8, UTF-16 and Western Windows text.")
@click.option("--device-column", metavar="NAME", help="The column that names the device.")
@click.option("--time-column", metavar="NAME", help="The column of start times.")
@click.option("--text-column", metavar="NAME", help="The column of messages.")
@click.option("--remove", is_flag=True, help="Delete what was imported from a file of this name.")
@database_option
def import_context(file: Path, remove: bool, **options: Any) -> None:
    """Store an alarm log or work orders, to show beside events. They teach the models nothing."""
    from monitor.core.identity import get_local_user
    from monitor.transfer.context_import import (
        ContextOptions,
        read_context_file,
        remove_context_file,
        store_context_table,
    )

    database = open_database()
    if remove:
        with database.write() as connection:
            lines = [remove_context_file(connection, file.name, get_local_user())]
    else:
        data = click.File("rb").convert(file, None, click.get_current_context()).read()
        with database.read() as connection:
            table = read_context_file(connection, file.name, data, ContextOptions(**options))
        with database.write() as connection:
            lines = store_context_table(connection, table, get_local_user())
    click.echo("\n".join(lines))


COMMANDS = (import_context,)

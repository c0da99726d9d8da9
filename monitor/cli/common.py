"""Options and helpers that the commands share: database access, output and progress."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import click

if TYPE_CHECKING:
    import pandas as pd

    from monitor.storage.database import Connection, Database

_PROGRESS_LOG_INTERVAL_SECONDS = 10


def _store_database_location(context: click.Context, _: click.Parameter, location: str | None) -> None:
    if location:
        context.meta["db"] = location


database_option = click.option(
    "--db",
    metavar="URL|FILE",
    expose_value=False,
    callback=_store_database_location,
    help="A SQLAlchemy URL or a SQLite file. Default: $MONITOR_DB, else a file in your data folder.",
)
out_option = click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="A .csv, .xlsx or .parquet file."
)


def get_database_location() -> str | None:
    """Return the value of `--db`, which may precede or follow the command's name."""
    return click.get_current_context().meta.get("db")


def open_database(location: str | None = None) -> Database:
    """Open `location`, else `--db`, else the default database. It is closed when the command ends."""
    from monitor.storage.database import Database

    database = Database(location or get_database_location())
    click.get_current_context().call_on_close(database.close)
    return database


@contextmanager
def open_author_transaction() -> Iterator[tuple[Connection, str]]:
    """Yield a write transaction and the local user, who is the author of its changes."""
    from monitor.core.identity import get_local_user

    with open_database().write() as connection:
        yield connection, get_local_user()


def write_frames(frames: Iterable[pd.DataFrame], out: Path | None, zone: str) -> None:
    """Write the chunks of one table to the file `out`, or as CSV to standard output."""
    from monitor.transfer.formats import write_csv, write_table_file

    if out:
        write_table_file(frames, out, zone)
    else:
        write_csv(frames, sys.stdout.buffer, zone)


def format_optional_time(timestamp: datetime | None, zone: str) -> str:
    return f"{timestamp.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" if timestamp else "never"


def print_table(rows: Iterable[Sequence[object]], align_right: bool = False) -> None:
    """Print rows in aligned columns. `align_right` applies to every column but the first."""
    cells = [[str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = str.rjust if align_right else str.ljust
    for first_cell, *other_cells in cells:
        line = "  ".join([first_cell.ljust(widths[0]), *map(justify, other_cells, widths[1:], strict=True)])
        click.echo(line.rstrip())


def print_message(message: str) -> None:
    """Print to standard error. Standard output is reserved for results."""
    click.echo(message, err=True)


def print_pause_notice(database: Database) -> None:
    from monitor.storage.pause import PAUSE_ADVICE, PAUSE_HEADLINE, is_site_paused

    with database.read() as connection:
        if is_site_paused(connection):
            print_message(f"{PAUSE_HEADLINE} {PAUSE_ADVICE}")


@contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback `(activity, fraction)` that draws a bar in a terminal, and otherwise prints periodic lines."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no background thread, since `ingest` forks; with miniters=0 it has no effect anyway
    logged_at = time.monotonic()
    bar_format = "{percentage:3.0f}% |{bar:24}| {elapsed} {desc}"
    with tqdm(total=1.0, bar_format=bar_format, leave=False, disable=None, delay=0.5, miniters=0) as bar:

        def update_progress(activity: str, fraction: float) -> None:
            nonlocal logged_at
            if not bar.disable:
                bar.set_description_str(activity, refresh=False)
                bar.update(min(fraction, 0.999) - bar.n)
            elif time.monotonic() - logged_at > _PROGRESS_LOG_INTERVAL_SECONDS:
                logged_at = time.monotonic()
                print_message(f"{fraction:4.0%} {activity}")

        yield update_progress


@contextmanager
def hide_progress() -> Iterator[None]:
    """Clear the bar of `show_progress` while the block prints."""
    from tqdm import tqdm

    with tqdm.external_write_mode():
        yield

"""The commands `ingest`, `imports`, `undo`, `export` and `import-labels`."""

import shlex
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from monitor.cli.common import (
    database_option,
    format_optional_time,
    hide_progress,
    open_author_transaction,
    open_database,
    out_option,
    print_message,
    show_progress,
    write_frames,
)
from monitor.core.process import suspend_garbage_collection
from monitor.errors import Refusal

if TYPE_CHECKING:
    from monitor.ingest.parallel import FileOutcome


def _read_tags_option(context: click.Context, parameter: click.Parameter, path: Path | None) -> object:
    if path is None:
        return None
    from monitor.transfer.imports import read_tag_table

    return read_tag_table(path)


tags_option = click.option(
    "--tags",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_read_tags_option,
    help="A CSV file with the columns tag, device and signal.",
)


def add_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each field of `FileSourceSettings` except `folder`."""
    options = [
        click.option("--device", metavar="NAME", help="Default: the file's device column, else the file's name."),
        click.option("--timezone", metavar="ZONE", help="Of times without an offset. Default: the site's zone."),
        click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For dates such as 01/02/2025."),
        click.option("--decimal", type=click.Choice(["point", "comma"]), help="For numbers such as 1,234."),
        click.option("--encoding", metavar="NAME", help="For other than UTF-8, UTF-16 and Western Windows text."),
        click.option("--time-column", metavar="NAME", help="The column of times."),
        click.option("--device-column", metavar="NAME", help="The column that names the device."),
        click.option("--signal-column", metavar="NAME", help="The column that names the signal."),
        click.option("--good-quality", metavar="CODES", help="The quality codes that mean good, such as 0,1."),
        click.option("--placeholders", metavar="NUMBERS", help="More numbers that mean no value, such as 9999,-99.9."),
        click.option("--pattern", help="Splits tags into devices and signals, such as '*.{device}.{signal}'."),
        tags_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@add_file_options
@click.option("--source", metavar="NAME", help="Use the options remembered under this name, and remember new ones.")
@database_option
def ingest(paths: tuple[Path, ...], source: str | None, **options: Any) -> None:
    """Store the readings in files or folders.

    Each file loads whole or not at all, and loading it again changes nothing.
    """
    with suspend_garbage_collection():
        from monitor.core.identity import get_local_user
        from monitor.ingest.parallel import FileLoader, load_files
        from monitor.ingest.sources import build_source_settings, remember_file_options
        from monitor.settings.sources import FILE_SOURCE_KIND
        from monitor.storage.devices import list_devices

    database, author = open_database(), get_local_user()
    explicit_options = {name: value for name, value in options.items() if value is not None}
    with database.read() as connection:
        file_settings = build_source_settings(connection, source, FILE_SOURCE_KIND.name, explicit_options).model_dump()
        is_first_import = not list_devices(connection)
    files = _expand_directories(paths)
    failure_count = 0
    with show_progress() as report_progress:

        def on_progress(file: Path, fraction: float) -> None:
            report_progress(f"Loading {file.name}", fraction)

        with closing(
            load_files(database, files, FileLoader(file_settings, author, source or ""), on_progress)
        ) as loads:
            for file, outcome in zip(files, loads, strict=True):
                with hide_progress():
                    failure_count += not _print_outcome(file, outcome, is_explicit=file in paths)
    if source and failure_count < len(files):
        with database.write() as connection:
            remember_file_options(connection, source, explicit_options, author)
    with database.read() as connection:
        if is_first_import and (devices := list_devices(connection)):
            command = shlex.join(["monitor", "describe", devices[0].name])
            print_message(f"Next, `monitor run` analyses the readings, and `{command}` shows what it has learned.")
    if failure_count:
        raise Refusal(f"{failure_count} of {len(files)} files not loaded. Nothing from them was stored.")


def _print_outcome(file: Path, outcome: FileOutcome, is_explicit: bool) -> bool:
    """Return False if the file counts as a failure. One that is not `is_explicit` was found in a directory."""
    from monitor.core.formatting import escape_surrogates
    from monitor.sources.files.directory import is_prose_file

    if not isinstance(outcome, Refusal):
        click.echo("\n  ".join([escape_surrogates(str(file)), *outcome.format_lines()]))
        for warning in outcome.warnings:
            print_message(f"  {warning} See --timezone.")
    elif not is_explicit and is_prose_file(file):
        print_message(f"Skipped {file}: it has no table of readings.")
    else:
        print_message(f"Not loaded: {outcome}")
        return False
    return True


def _expand_directories(paths: tuple[Path, ...]) -> list[Path]:
    """Replace each directory by the data files below it."""
    from monitor.sources.files.directory import list_directory_entries

    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        try:
            entries = list_directory_entries(path)
        except OSError as error:
            raise Refusal(f"Cannot read {error.filename}: {error.strerror}.") from None
        files += [Path(entry.path) for entry in entries if not entry.error]
        for message in filter(None, (entry.error for entry in entries)):
            print_message(f"Skipped: {message}")
    if not files:
        raise Refusal(f"There is no CSV, Excel or Parquet file in {', '.join(map(str, paths))}.")
    return files


@click.command("imports")
@click.option("--count", type=click.IntRange(1), default=20, show_default=True, help="How many of the latest.")
@click.option("--search", default="", metavar="TEXT", help="Only those with this in their origin, devices or signals.")
@click.option("--reports", is_flag=True, help="Also what was understood, skipped and set aside.")
@database_option
def show_imports(count: int, search: str, reports: bool) -> None:
    """List what has been loaded, with the numbers that `undo` takes."""
    from monitor.storage.imports import list_latest_imports
    from monitor.storage.settings import get_site_settings

    with open_database().read() as connection:
        records, timezone = list_latest_imports(connection, count, search), get_site_settings(connection).timezone
    for record in reversed(records):
        outcome = record.outcome if record.undone_at else "; ".join(filter(None, [record.summary, record.outcome]))
        click.echo(f"{record.id:>5}  {format_optional_time(record.updated_at, timezone)}  {record.origin}: {outcome}")
        for line in record.report if reports else ():
            click.echo(f"       {line}")
    if not records:
        print_message("No import matches." if search else "Nothing has been loaded yet.")


@click.command()
@click.argument("number", type=click.IntRange(1, 2**62))
@click.option("--with-later", is_flag=True, help="Also undo the later versions of the file, which build on this one.")
@click.option("--yes", is_flag=True, help="Do not ask. Without a terminal it does not ask either.")
@database_option
def undo(number: int, with_later: bool, yes: bool) -> None:
    """Take an import back, as if it had never been loaded. Labels stay."""
    from monitor.ingest.undo import list_import_with_dependents, undo_import

    if not yes and sys.stdin.isatty():
        with open_database().read() as connection:
            records = list_import_with_dependents(connection, number, with_later)
        for record in records:
            print_message(f"Import {record.id}, {record.origin}, added {record.summary}.")
        click.confirm("Delete these readings?", abort=True, err=True)
    with open_author_transaction() as (connection, author):
        records = undo_import(connection, number, author, with_later)
    for record in records:
        click.echo(f"Undid import {record.id}, {record.origin}: {record.summary}")
    print_message("The next run analyses these devices again; `monitor run` starts one now.")


@click.command()
@click.argument(
    "what",
    type=click.Choice(
        [
            "readings",
            "hourly",
            "states",
            "scores",
            "findings",
            "events",
            "labels",
            "labelled",
            "cases",
            "downtime",
            "context",
        ]
    ),
)
@click.option("--device", "device_names", metavar="NAME", multiple=True, help="Only this device.")
@out_option
@database_option
def export(what: str, device_names: tuple[str, ...], out: Path | None) -> None:
    """Write a table as CSV, Excel or Parquet.

    `labelled` is the data set for training a model: hourly values, each with the verdict on its hour.
    """
    from monitor.storage.devices import get_device_by_name, list_devices
    from monitor.storage.settings import get_site_settings
    from monitor.transfer.exports import export_table

    with open_database().read() as connection:
        devices = [get_device_by_name(connection, name) for name in dict.fromkeys(device_names)]
        frames = export_table(connection, what, devices or list_devices(connection))
        write_frames(frames, out, get_site_settings(connection).timezone)


@click.command("import-labels")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@database_option
def import_labels(file: Path) -> None:
    """Store the labels in a file that `export labels` wrote."""
    from monitor.transfer.imports import import_label_file

    data = file.read_bytes()
    with open_author_transaction() as (connection, author):
        result = import_label_file(connection, file.name, data, author)
    changed_text = f"{result.changed_count:,} changed, " if result.changed_count else ""
    click.echo(f"{result.new_count:,} new labels, {changed_text}{result.existing_count:,} already stored.")


COMMANDS = (ingest, show_imports, undo, export, import_labels)

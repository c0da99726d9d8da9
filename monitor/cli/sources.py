"""The command group `sources`, and `watch`, which is a shortcut for a directory source."""

from functools import cached_property
from pathlib import Path
from typing import Any

import click

from monitor.cli.common import (
    database_option,
    format_optional_time,
    open_author_transaction,
    open_database,
    print_message,
)
from monitor.cli.data import add_file_options, tags_option
from monitor.errors import Refusal

_MAX_LISTED_SIGNALS = 40


class _SourceKindChoice(click.Choice[str]):
    """The names in `SOURCE_KINDS`. They are read on first use, so that `monitor --help` does not import Pydantic."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @cached_property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from monitor.settings.sources import SOURCE_KINDS

        return tuple(SOURCE_KINDS)


@click.group(invoke_without_command=True)
@database_option
@click.pass_context
def sources(context: click.Context) -> None:
    """List, set up and test what the job pulls from: folders, databases, OPC UA servers and MQTT brokers."""
    if context.invoked_subcommand:
        return
    from monitor.status import list_source_statuses

    with open_database().read() as connection:
        statuses = list_source_statuses(connection)
    for status in statuses:
        heading = f"{status.name} ({status.kind}, {status.state}) {status.location}"
        click.echo("\n  ".join([heading, *status.failures, *status.notes]))
    if not statuses:
        print_message("There are no sources yet. Add one with `monitor sources set` or `monitor watch`.")


@sources.command("set")
@click.argument("name")
@click.argument("kind", type=_SourceKindChoice())
@click.argument("changes", metavar="[SETTING=VALUE]...", nargs=-1)
@tags_option
@database_option
def set_source(name: str, kind: str, changes: tuple[str, ...], tags: object) -> None:
    """Add a source, or change its settings. An empty value restores the default.

    `monitor sources settings KIND` lists the settings.
    """
    from monitor.ingest.sources import save_source
    from monitor.settings.sources import SOURCE_KINDS

    if not all("=" in change for change in changes):
        raise Refusal("Write each setting as SETTING=VALUE, such as table=readings.")
    values: dict[str, Any] = {key: value or None for key, _, value in (change.partition("=") for change in changes)}
    for key in filter(values.get, SOURCE_KINDS[kind].file_fields):
        values[key] = Path(values[key]).expanduser().absolute()
    if tags:
        values["tags"] = tags
    with open_author_transaction() as (connection, author):
        source = save_source(connection, name, kind, values, author)
    click.echo(source.model_dump_json(indent=2, exclude_defaults=True))
    print_message(f"Saved. `monitor sources test {name}` shows the first readings that it will load.")


@sources.command("settings")
@click.argument("kind", type=_SourceKindChoice())
@database_option
def list_settings(kind: str) -> None:
    """List the settings of a kind of source."""
    from monitor.settings.sources import SOURCE_KINDS

    fields = SOURCE_KINDS[kind].settings_model.model_fields
    for name, field in sorted(fields.items(), key=lambda item: not item[1].is_required()):
        default = f" Default: {field.default}." if type(field.default) is int else ""
        required = "Required. " if field.is_required() else ""
        if field.description and name != "tags":  # `tags` is set with --tags
            click.echo(f"{name:<20}{required}{field.description}{default}")


@sources.command("test")
@click.argument("name")
@database_option
def test_source(name: str) -> None:
    """Connect, and show the first readings without storing them."""
    from monitor.ingest.preview import preview_source
    from monitor.ingest.sources import get_source_by_name
    from monitor.storage.settings import get_site_settings

    with open_database().read() as connection:
        source, timezone = get_source_by_name(connection, name), get_site_settings(connection).timezone
    preview = preview_source(source, timezone)
    click.echo("\n".join(preview.lines))
    for signal in preview.signals[:_MAX_LISTED_SIGNALS]:
        target = f"{signal.device}: {signal.signal} {signal.unit}".strip() if signal.device else "left out"
        first, last = format_optional_time(signal.first, timezone), format_optional_time(signal.last, timezone)
        click.echo(f"  {signal.tag} -> {target}, {signal.reading_count:,} readings, {first} to {last} {timezone}")
    if len(preview.signals) > _MAX_LISTED_SIGNALS:
        click.echo(f"  … and {len(preview.signals) - _MAX_LISTED_SIGNALS:,} more signals.")


@sources.command("remove")
@click.argument("name")
@database_option
def remove_source(name: str) -> None:
    """Stop pulling a source. Its readings stay."""
    from monitor.ingest.sources import delete_source

    with open_author_transaction() as (connection, author):
        delete_source(connection, name, author)
    click.echo(f"Removed {name}. Its readings stay.")


@click.command()
@click.argument("directory", metavar="FOLDER", type=click.Path(file_okay=False, path_type=Path, resolve_path=True))
@click.option("--stop", is_flag=True, help="Stop watching the folder. Its readings stay.")
@add_file_options
@database_option
def watch(directory: Path, stop: bool, **options: Any) -> None:
    """Have the job load a folder's new and changed files at every run."""
    from monitor.ingest.sources import MAX_SOURCE_NAME_LENGTH, delete_source, find_directory_source, save_source
    from monitor.settings.sources import FILE_SOURCE_KIND

    with open_author_transaction() as (connection, author):
        name = find_directory_source(connection, directory) or str(directory)[-MAX_SOURCE_NAME_LENGTH:]
        if stop:
            delete_source(connection, name, author)
        else:
            explicit_options = {key: value for key, value in options.items() if value is not None}
            save_source(connection, name, FILE_SOURCE_KIND.name, explicit_options | {"folder": str(directory)}, author)
    if stop:
        click.echo(f"No longer watching {directory}.")
    else:
        click.echo(f"Watching {directory}. Files are read, and never moved.")


COMMANDS = (sources, watch)

"""The commands `backup`, `restore` and `resume`."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from monitor.cli.common import (
    database_option,
    open_author_transaction,
    open_database,
    print_message,
    print_pause_notice,
    show_progress,
)
from monitor.errors import Refusal

if TYPE_CHECKING:
    from monitor.transfer.backup.archive import Manifest

_TIMESTAMPED_BACKUP_GLOB = "monitor-????????T??????Z.backup"


@click.command()
@click.argument("destination", metavar="FILE|FOLDER", type=click.Path())
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Then delete all but the folder's N latest backups.")
@database_option
def backup(destination: str, keep: int | None) -> None:
    """Save the whole database in one file, while it is in use.

    In a folder, the file is named by the time. Only its owner can read it.
    """
    from monitor.transfer.backup.create import create_backup

    path = Path(destination)
    # The directory is not created, because it may be the mount point of a share that is not mounted.
    if (keep or destination.endswith(("/", os.sep))) and not path.is_dir():
        raise Refusal(f"There is no folder {path}. Create or mount it first.")
    file = path / f"monitor-{datetime.now(UTC):%Y%m%dT%H%M%S}Z.backup" if path.is_dir() else path
    with show_progress() as on_progress:
        manifest = create_backup(open_database(), file, on_progress)
    click.echo(f"{file}: {_format_manifest(manifest)}")
    if keep:
        older_backups = sorted(set(path.glob(_TIMESTAMPED_BACKUP_GLOB)) - {file}, reverse=True)
        for expired_backup in older_backups[keep - 1 :]:
            expired_backup.unlink()


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Delete all that the database holds now.")
@click.option("--resume", is_flag=True, help="The original has stopped, so do not pause sources and alerts.")
@click.option("--check", is_flag=True, help="Only check that the file is whole.")
@database_option
def restore(file: Path, replace: bool, resume: bool, check: bool) -> None:
    """Fill an empty database from a backup, whole or not at all.

    A backup of SQLite can be restored into Postgres, and the other way round.
    """
    from monitor.core.identity import get_local_user
    from monitor.transfer.backup.restore import open_backup, restore_backup

    with open_backup(file) as (archive, manifest):
        if check:
            click.echo(f"{file} is whole: {_format_manifest(manifest)}")
            return
        database = open_database()
        with show_progress() as on_progress:
            restore_backup(database, archive, manifest, get_local_user(), replace, on_progress, resume)
    click.echo(f"Restored into {database}: {_format_manifest(manifest)}")
    print_message("Accounts and tokens are as they were then. Load again any file that was loaded by hand since.")
    print_pause_notice(database)


@click.command("resume")
@database_option
def resume_after_restore() -> None:
    """Pull sources and send alerts again, after a restore has paused them."""
    from monitor.transfer.backup.restore import resume_site

    with open_author_transaction() as (connection, author):
        was_paused = resume_site(connection, author)
    click.echo("Sources and alerts are resumed." if was_paused else "Nothing is paused.")


def _format_manifest(manifest: Manifest) -> str:
    counts = ", ".join(f"{name} {manifest.rows.get(name, 0):,}" for name in ("devices", "events", "labels"))
    return f"the state of {manifest.taken_at:%Y-%m-%d %H:%M} UTC ({counts})."


COMMANDS = (backup, restore, resume_after_restore)

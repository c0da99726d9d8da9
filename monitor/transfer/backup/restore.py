"""Restores a backup in one transaction: creates the backup's schema, inserts its rows, then runs later migrations."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pyarrow as pa
from sqlalchemy import JSON, Connection, MetaData, Table, null
from sqlalchemy.exc import DBAPIError

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.database import Database, require_role
from monitor.storage.migrations import allow_table_rebuilds, list_schema_revisions, upgrade_schema
from monitor.storage.pause import is_site_paused, set_site_paused
from monitor.storage.runs import HEARTBEAT_TIMEOUT, list_live_workers
from monitor.storage.sequences import advance_sequences, get_sequence_values
from monitor.transfer.backup.archive import Manifest, open_archive, read_archive_table
from monitor.transfer.backup.contents import (
    clear_process_state,
    get_site_identity,
    has_site_data,
    has_sources_or_targets,
    mark_alerts_as_sent,
)
from monitor.transfer.backup.create import BackupProgress

_ALEMBIC_VERSION_TABLE = Table("alembic_version", MetaData())


@contextmanager
def open_backup(path: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    """Yield a backup that is intact, and whose schema this release supports."""
    with open_archive(path) as (archive, manifest):
        if manifest.revision not in list_schema_revisions():
            raise Refusal(f"A newer release wrote {path}. Upgrade plant-monitor to restore it.")
        yield archive, manifest


def restore_backup(
    database: Database,
    archive: ZipFile,
    manifest: Manifest,
    author: str,
    replace: bool,
    progress: BackupProgress = lambda activity, fraction: None,
    resume: bool = False,
) -> None:
    """Replace the contents of `database` with a backup from `open_backup`. Without `replace`, it must be empty.

    Sources and alerts are paused, unless `resume` is set or `database` is the one that the site was running on.
    """
    try:
        with database.write() as connection, allow_table_rebuilds(connection):
            require_role(connection, Role.ADMIN)
            _lock_target(database, connection, replace)
            # The target may have generated ids after the backup was created. They must not be generated again.
            target_last_ids = get_sequence_values(connection, schema.metadata.tables)
            running_site_id = None if is_site_paused(connection) else get_site_identity(connection)
            load_backup_tables(connection, archive, manifest, progress)
            upgrade_schema(connection)
            advance_sequences(connection, target_last_ids)
            clear_process_state(connection)
            mark_alerts_as_sent(connection)
            is_copy = not resume and get_site_identity(connection) != running_site_id
            set_site_paused(connection, is_copy and has_sources_or_targets(connection))
            text = f"Restored everything from a backup of {manifest.taken_at:%Y-%m-%d %H:%M} UTC"
            record_audit_entry(connection, AuditTopic.ACCOUNTS, author, text)
    except DBAPIError as error:
        cause = " ".join(str(error.orig).splitlines()[:2])
        raise Refusal(f"Cannot restore into {database}: {cause} Nothing was changed. Try a new database.") from None


def resume_site(connection: Connection, author: str) -> bool:
    """End the pause after a restore. Return False if there is none."""
    require_role(connection, Role.ADMIN)
    if was_paused := is_site_paused(connection):
        set_site_paused(connection, False)
        record_audit_entry(connection, AuditTopic.ACCOUNTS, author, "Resumed sources and alerts after a restore")
    return was_paused


def load_backup_tables(connection: Connection, archive: ZipFile, manifest: Manifest, progress: BackupProgress) -> None:
    """Drop all tables, recreate them at the backup's schema revision, and insert the backup's rows."""
    for table in (*reversed(schema.metadata.sorted_tables), _ALEMBIC_VERSION_TABLE):
        table.drop(connection, checkfirst=True)
    upgrade_schema(connection, manifest.revision)
    backup_metadata = MetaData()
    backup_metadata.reflect(connection, only=list(manifest.rows))
    for table in reversed(backup_metadata.sorted_tables):
        connection.execute(table.delete())  # a migration may have inserted rows that the backup also contains
    restored_count, total_count = 0, sum(manifest.rows.values())
    for table in backup_metadata.sorted_tables:
        for batch in read_archive_table(archive, table.name):
            connection.execute(table.insert(), _convert_batch_to_rows(connection, table, batch))
            restored_count += len(batch)
            progress(f"Restoring {table.name}", restored_count / total_count)
    advance_sequences(connection, manifest.last_ids)


def _lock_target(database: Database, connection: Connection, replace: bool) -> None:
    """Validate the target and lock all its tables. On SQLite, the write transaction already holds the lock."""
    _validate_target(database, connection, replace)  # also before locking, so that a rejected restore blocks nobody
    if connection.dialect.name == "postgresql":
        table_names = map(connection.dialect.identifier_preparer.format_table, schema.metadata.sorted_tables)
        connection.exec_driver_sql(f"LOCK TABLE {', '.join(table_names)}")
        _validate_target(database, connection, replace)


def _validate_target(database: Database, connection: Connection, replace: bool) -> None:
    if not replace and has_site_data(connection):
        raise Refusal(
            f"The database {database} is not empty. "
            "Restore into a new one with --db, or pass --replace to delete its contents."
        )
    if workers := list_live_workers(connection):
        raise Refusal(
            f"The worker {workers[0].name} is using {database}. Stop `monitor serve` and all workers first. "
            f"If the worker was killed, try again in {HEARTBEAT_TIMEOUT.seconds} seconds."
        )


def _convert_batch_to_rows(connection: Connection, table: Table, batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = batch.to_pydict()
    for name, values in columns.items():
        if isinstance(table.c[name].type, JSON):
            # Python's None would be stored as JSON `null` instead of SQL NULL.
            columns[name] = [null() if text is None else json.loads(text) for text in values]
        elif connection.dialect.name == "postgresql" and batch.schema.field(name).type == pa.large_string():
            columns[name] = [text and text.replace("\0", "\ufffd") for text in values]  # Postgres rejects NUL in text
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

"""Creates a backup. It streams every table in batches from one snapshot, which blocks no writer."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from sqlalchemy import JSON, Column, ColumnElement, Connection, Table, Text, cast, func, null, select

from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.database import SCHEMA_REVISION, Database, require_role
from monitor.storage.sequences import get_sequence_values
from monitor.transfer.backup.archive import Manifest, create_archive, write_archive_table, write_manifest
from monitor.transfer.backup.contents import has_site_data

BackupProgress = Callable[[str, float], None]  # called with the current activity and the completed fraction

_BATCH_SIZE = 2_000
_BLOB_BATCH_SIZE = 32  # one model, or one week of readings at 1 Hz, can be several megabytes
_ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.large_string(),
    bytes: pa.large_binary(),
    date: pa.date32(),
    datetime: pa.timestamp("us", "UTC"),
}


def create_backup(
    database: Database, path: Path, progress: BackupProgress = lambda activity, fraction: None
) -> Manifest:
    with database.read() as connection:
        require_role(connection, Role.ADMIN)
        taken_at = get_current_time()
        if not has_site_data(connection):  # probably the wrong database, which must not overwrite a good backup
            raise Refusal(f"The database {database} is empty, so no backup was made. Check --db or MONITOR_DB.")
        with create_archive(path) as archive:
            tables, row_counts = schema.metadata.sorted_tables, {}
            for index, table in enumerate(tables):
                arrow_schema = pa.schema([(column.name, _get_arrow_type(column)) for column in table.c])
                report_progress = partial(progress, f"Saving {table.name}", index / len(tables))
                batches = _read_batches(connection, table, arrow_schema, report_progress)
                row_counts[table.name] = write_archive_table(archive, table.name, arrow_schema, batches)
            last_ids = _get_last_ids(connection)
            manifest = Manifest(revision=SCHEMA_REVISION, taken_at=taken_at, rows=row_counts, last_ids=last_ids)
            write_manifest(archive, manifest)
    return manifest


def _read_batches(
    connection: Connection, table: Table, arrow_schema: pa.Schema, report_progress: Callable[[], None]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in primary key order, so that a row is restored after the rows of its table that it refers to."""
    batch_size = _BLOB_BATCH_SIZE if pa.large_binary() in arrow_schema.types else _BATCH_SIZE
    columns = (null() if column.info.get("is_secret") else _cast_json_to_text(column) for column in table.c)
    query = select(*columns).order_by(*table.primary_key)
    with connection.execute(query.execution_options(yield_per=batch_size)) as result:
        for rows in result.partitions():
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=arrow_schema)
            report_progress()


def _cast_json_to_text(column: Column[Any]) -> ColumnElement[Any]:
    return cast(column, Text) if isinstance(column.type, JSON) else column


def _get_arrow_type(column: Column[Any]) -> pa.DataType:
    sql_type = _cast_json_to_text(column).type
    return _ARROW_TYPES[getattr(sql_type, "impl_instance", sql_type).python_type]  # unwraps a TypeDecorator


def _get_last_ids(connection: Connection) -> dict[str, int]:
    """Return the larger of each table's sequence value and its highest id, by table name.

    A SQLite table without AUTOINCREMENT has no sequence, but needs a value for one if it is restored to Postgres.
    """
    max_ids = {
        name: connection.scalar(select(func.max(table.autoincrement_column))) or 0
        for name, table in schema.metadata.tables.items()
        if table.autoincrement_column is not None
    }
    sequence_values = get_sequence_values(connection, max_ids)
    return {name: max(max_id, sequence_values.get(name, 0)) for name, max_id in max_ids.items()}

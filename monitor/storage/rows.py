"""Query helpers for SQLite and Postgres: rows to dataclasses, and upserts.

Building a statement takes several times as long as executing it. So the statements that every run executes for every
device are constants of their modules, with a `bindparam` for each argument.
"""

from dataclasses import fields
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, Table
from sqlalchemy.dialects import postgresql, sqlite

MAX_IN_LIST_LENGTH = 10_000  # SQLite takes 32,766 parameters in a statement


def fetch_records[Record](
    connection: Connection, record_type: type[Record], query: Executable, **parameters: object
) -> list[Record]:
    """Return the rows of `query` as dataclasses. Each field of `record_type` is read from the column of its name."""
    result = connection.execute(query, parameters)
    column_names = list(result.keys())
    indices = {field.name: column_names.index(field.name) for field in fields(record_type)}  # type: ignore[arg-type]
    return [record_type(**{name: row[index] for name, index in indices.items()}) for row in result.all()]


def build_insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT for the connection's dialect, which supports ON CONFLICT."""
    return _build_dialect_insert(connection.dialect.name, table)


def upsert_rows(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert `rows`, or update those whose primary key exists. All rows must have the same columns."""
    if rows:
        connection.execute(_build_upsert(connection.dialect.name, table, tuple(rows[0])), rows)


def _build_dialect_insert(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


@cache  # building the statement takes longer than executing it
def _build_upsert(dialect: str, table: Table, column_names: tuple[str, ...]) -> Executable:
    insert = _build_dialect_insert(dialect, table)
    updates = {name: insert.excluded[name] for name in column_names if not table.c[name].primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=updates)

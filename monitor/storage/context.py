"""Reads and writes context entries: alarms, work orders and other log entries. The analysis never reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, func, select

from monitor.core.enums import Role
from monitor.storage import schema
from monitor.storage.conditions import OptionalSpan
from monitor.storage.database import require_role
from monitor.storage.devices import lock_device
from monitor.storage.rows import fetch_records

_entries = schema.context_entries.c


@dataclass(frozen=True)
class ContextEntry:
    start: datetime
    end: datetime  # equal to `start` for an entry without a duration
    type: str
    text: str


@dataclass(frozen=True)
class ContextFile:
    file_name: str
    entry_count: int
    start: datetime
    end: datetime


def list_context_entries(
    connection: Connection, device_id: int, span: OptionalSpan = (None, None)
) -> list[ContextEntry]:
    """Return the device's entries that overlap or touch `span`, in order of start."""
    query = select(_entries.start, _entries.end, _entries.type, _entries.text).where(_entries.device_id == device_id)
    if span[0]:
        query = query.where(_entries.end >= span[0])
    if span[1]:
        query = query.where(_entries.start <= span[1])
    return fetch_records(connection, ContextEntry, query.order_by(_entries.start, _entries.id))


def store_context_entries(
    connection: Connection, device_id: int, entries: Sequence[ContextEntry], file_name: str
) -> int:
    """Return the number of new entries. One with a stored start, type and text can only extend that entry."""
    require_role(connection, Role.EXPERT)
    lock_device(connection, device_id)
    ends = {(entry.start, entry.type, entry.text): entry.end for entry in sorted(entries, key=lambda entry: entry.end)}
    starts = [entry.start for entry in entries]
    query = select(schema.context_entries).where(
        _entries.device_id == device_id, _entries.start.between(min(starts), max(starts))
    )
    extended_rows = [
        {"entry_id": row.id, "end": end}
        for row in connection.execute(query)
        if (end := ends.pop((row.start, row.type, row.text), row.end)) > row.end
    ]
    if extended_rows:
        connection.execute(schema.context_entries.update().where(_entries.id == bindparam("entry_id")), extended_rows)
    if ends:
        new_rows = [vars(ContextEntry(start, end, entry_type, text)) for (start, entry_type, text), end in ends.items()]
        connection.execute(schema.context_entries.insert().values(device_id=device_id, file_name=file_name), new_rows)
    return len(ends)


def list_context_files(connection: Connection) -> list[ContextFile]:
    columns = (
        func.count().label("entry_count"),
        func.min(_entries.start).label("start"),
        func.max(_entries.end).label("end"),
    )
    query = select(_entries.file_name, *columns).group_by(_entries.file_name).order_by(_entries.file_name)
    return fetch_records(connection, ContextFile, query)


def delete_context_file(connection: Connection, file_name: str) -> int:
    """Delete the entries that were first imported from a file of this name, and return their number."""
    require_role(connection, Role.EXPERT)
    return connection.execute(schema.context_entries.delete().where(_entries.file_name == file_name)).rowcount

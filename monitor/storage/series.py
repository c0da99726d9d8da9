"""A device's hourly series: hourly values, states and scores.

Each series is a named table with one row for each step of the device, stored in chunks of `SERIES_CHUNK_ROWS` rows.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, bindparam, select

from monitor.core.arrays import make_hour_index, reindex_columns, to_frame, to_named_table
from monitor.core.tables import NamedTable
from monitor.core.time import EPOCH, count_steps
from monitor.storage import schema
from monitor.storage.codec import pack_tables, unpack_table
from monitor.storage.devices import Device
from monitor.storage.rows import upsert_rows

SeriesChunkRow = dict[str, Any]

SERIES_CHUNK_ROWS = 512
_NO_TABLE: NamedTable = [], np.empty((0, 0), np.float32)
_chunks = schema.series_chunks.c
_CHUNKS_IN_SPAN = (
    select(_chunks.name, _chunks.start, _chunks.data)
    .where(_chunks.device_id == bindparam("device_id"), _chunks.name.in_(bindparam("names", expanding=True)))
    .where(_chunks.start >= bindparam("start"), _chunks.start < bindparam("end"))
)


def read_series(connection: Connection, device: Device, name: str, start: datetime, end: datetime) -> pd.DataFrame:
    """Return a row for every hour that overlaps [start, end), with NaN where nothing is stored.

    A series without a chunk in that span has no columns.
    """
    return read_multiple_series(connection, device, [name], start, end)[name]


def read_multiple_series(
    connection: Connection, device: Device, names: Collection[str], start: datetime, end: datetime
) -> dict[str, pd.DataFrame]:
    """Like `read_series` for each of `names`, in one query."""
    chunks, hours = SeriesChunks(lambda: nullcontext(connection), device), make_hour_index(start, end, device.step)
    chunks.prefetch_chunks(names, start, end)
    tables = {name: chunks.read_table(name, start, end) for name in names}
    return {name: to_frame(values, hours, columns) for name, (columns, values) in tables.items()}


def write_series(connection: Connection, device: Device, name: str, frame: pd.DataFrame) -> None:
    """Replace the rows of the frame's consecutive hours. In those rows, a stored column that it lacks becomes NaN."""
    chunks = SeriesChunks(lambda: nullcontext(connection), device)
    save_series_chunks(connection, chunks.pack_changes({name: (frame.index[0].to_pydatetime(), to_named_table(frame))}))


def save_series_chunks(connection: Connection, rows: list[SeriesChunkRow]) -> None:
    """Store a result of `SeriesChunks.pack_changes`."""
    upsert_rows(connection, schema.series_chunks, rows)


def delete_device_series(connection: Connection, device_id: int) -> None:
    connection.execute(schema.series_chunks.delete().where(_chunks.device_id == device_id))


class SeriesChunks:
    """A device's stored chunks, each fetched once. It is outdated as soon as the device's series are written.

    So the owner of the device's lease can read, compute and encode outside a write transaction. Rows and chunks are
    numbered from the Unix epoch.
    """

    def __init__(self, begin_read: Callable[[], AbstractContextManager[Connection]], device: Device) -> None:
        self._begin_read, self._device_id, self._step = begin_read, device.id, device.step
        self._chunk_duration = SERIES_CHUNK_ROWS * device.step
        self._data: dict[str, dict[int, bytes | None]] = defaultdict(dict)  # by name and chunk index
        self._latest_decoded: dict[str, tuple[int, NamedTable]] = {}  # by name; new hours go into the latest chunk

    def prefetch_chunks(self, names: Collection[str], start: datetime, end: datetime) -> None:
        """Fetch in one query, and decode nothing. Later reads of `names` in [start, end) then need no query."""
        self._fetch_chunks(dict.fromkeys(names, self._get_rows(start, end)))

    def read_table(self, name: str, start: datetime, end: datetime) -> NamedTable:
        """Return the result of `read_series` as a new column-major array."""
        rows = self._get_rows(start, end)
        self._fetch_chunks({name: rows})
        return self._assemble_table(name, rows)

    def pack_changes(self, tables: Mapping[str, tuple[datetime, NamedTable]]) -> list[SeriesChunkRow]:
        """Return the chunks that `write_series` would change. `tables` has each series' first hour and new rows."""
        rows = {
            name: self._get_rows(start, start + len(values) * self._step)
            for name, (start, (_, values)) in tables.items()
        }
        self._fetch_chunks(rows)
        changes = {
            (name, index): chunk
            for name, (_, table) in tables.items()
            for index, chunk in self._iterate_changed_chunks(name, rows[name], table)
        }
        return [
            {"device_id": self._device_id, "name": name, "start": self._get_chunk_start(index), "data": data}
            for (name, index), data in zip(changes, pack_tables(list(changes.values())), strict=True)
        ]

    def _iterate_changed_chunks(self, name: str, rows: range, new: NamedTable) -> Iterator[tuple[int, NamedTable]]:
        new_columns, new_table = new
        for index, chunk_rows, new_rows in _iterate_overlaps(rows):
            stored_columns, stored_table = self._decode_chunk(name, index)
            if not (columns := list(dict.fromkeys([*new_columns, *stored_columns]))):
                continue
            dtype = np.result_type(stored_table, new_table)
            values = reindex_columns(new_table[new_rows], new_columns, columns, dtype)
            if not stored_columns:
                table = np.full((SERIES_CHUNK_ROWS, len(columns)), np.nan, dtype, order="F")
            elif columns == stored_columns and values.tobytes() == stored_table[chunk_rows].tobytes():
                continue
            else:
                table = reindex_columns(stored_table, stored_columns, columns, dtype)
            table[chunk_rows] = values
            yield index, (columns, table)

    def _assemble_table(self, name: str, rows: range) -> NamedTable:
        """Copy the chunks into one table, which has the union of their columns."""
        chunks = [self._decode_chunk(name, index) for index in _list_chunk_indices(rows)]
        if len(chunks) == 1 and chunks[0][0]:
            [(columns, values)], first_row = chunks, rows.start % SERIES_CHUNK_ROWS
            return list(columns), values[first_row : first_row + len(rows)].copy("F")
        columns = list(dict.fromkeys(column for chunk_columns, _ in chunks for column in chunk_columns))
        dtype = np.result_type(np.float32, *(values for _, values in chunks))
        table = np.full((len(rows), len(columns)), np.nan, dtype, order="F")
        for (chunk_columns, values), (_, chunk_rows, table_rows) in zip(chunks, _iterate_overlaps(rows), strict=True):
            if chunk_columns:
                table[table_rows] = reindex_columns(values[chunk_rows], chunk_columns, columns, dtype)
        return columns, table

    def _decode_chunk(self, name: str, index: int) -> NamedTable:
        latest_index, table = self._latest_decoded.get(name, (index - 1, _NO_TABLE))
        if index != latest_index:
            table = unpack_table(data) if (data := self._data[name][index]) else _NO_TABLE
        if index > latest_index:
            self._latest_decoded[name] = index, table
        return table

    def _fetch_chunks(self, rows_by_name: Mapping[str, range]) -> None:
        """Fetch the chunks that have not been fetched yet, in one query."""
        missing_keys = [
            (name, index)
            for name, rows in rows_by_name.items()
            for index in _list_chunk_indices(rows)
            if index not in self._data[name]
        ]
        if not missing_keys:
            return
        names, indices = zip(*missing_keys, strict=True)
        start, end = self._get_chunk_start(min(indices)), self._get_chunk_start(max(indices) + 1)
        parameters = {"device_id": self._device_id, "names": list(set(names)), "start": start, "end": end}
        with self._begin_read() as connection:
            stored_rows = connection.execute(_CHUNKS_IN_SPAN, parameters).all()
        stored = {(name, (time - EPOCH) // self._chunk_duration): data for name, time, data in stored_rows}
        for name, index in missing_keys:
            self._data[name][index] = stored.get((name, index))

    def _get_rows(self, start: datetime, end: datetime) -> range:
        return range((start - EPOCH) // self._step, count_steps(end - EPOCH, self._step))

    def _get_chunk_start(self, index: int) -> datetime:
        return EPOCH + index * self._chunk_duration


def _list_chunk_indices(rows: range) -> range:
    return range(rows.start // SERIES_CHUNK_ROWS, -(-rows.stop // SERIES_CHUNK_ROWS))


def _iterate_overlaps(rows: range) -> Iterator[tuple[int, slice, slice]]:
    """Yield the index of each chunk that `rows` overlap, and the overlap relative to the chunk and to `rows`."""
    for index in _list_chunk_indices(rows):
        offset = index * SERIES_CHUNK_ROWS
        first = max(rows.start, offset)
        stop = max(min(rows.stop, offset + SERIES_CHUNK_ROWS), first)
        yield index, slice(first - offset, stop - offset), slice(first - rows.start, stop - rows.start)

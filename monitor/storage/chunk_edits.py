"""Changes published chunks: merges small ones, and deletes readings. The caller must hold the device's lock."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import batched, groupby
from operator import attrgetter

import numpy as np
from sqlalchemy import Connection, bindparam, exists, func, select

from monitor.core.arrays import Mask
from monitor.core.time import Span, floor_time
from monitor.storage import schema
from monitor.storage.chunks import (
    MICROSECOND,
    READING_CHUNK_DURATION,
    SELECT_CHUNKS,
    STAGED_IMPORT_ID,
    ChunkRow,
    StoredReadings,
    decode_chunks,
    decode_import_ids,
    encode_chunk,
    fetch_chunks,
    get_only_import_id,
    match_device_chunks,
    to_epoch_microseconds,
)
from monitor.storage.rows import MAX_IN_LIST_LENGTH

_MAX_SMALL_CHUNKS = 12  # of one signal and week, before `compact_chunks` merges them
_MAX_SMALL_CHUNK_BYTES = 2**16  # larger chunks are not merged, so that merging takes a bounded time
_MAX_MERGED_CHUNKS = 500  # in one call, so that its transaction stays short
_chunks, _loads = schema.reading_chunks.c, schema.loads.c

_IS_MERGEABLE = _loads.published.is_not(None) & (func.length(_chunks.data) <= _MAX_SMALL_CHUNK_BYTES)
_IS_IN_WEEK = (
    (_chunks.device == bindparam("device"))
    & (_chunks.signal == bindparam("signal"))
    & (_chunks.start == bindparam("week"))
)
# Built once, because every run and every import executes these, and building a query takes longer than executing it.
_SELECT_WEEKS_TO_COMPACT = (
    select(_chunks.signal, _chunks.start)
    .join(schema.loads)
    .where(match_device_chunks(bindparam("device")), _chunks.start.between(bindparam("first"), bindparam("last")))
    .where(_IS_MERGEABLE)
    .group_by(_chunks.signal, _chunks.start)
    .having(func.count() > bindparam("max_count"))
)
_SELECT_MERGEABLE_CHUNKS = SELECT_CHUNKS.where(_IS_IN_WEEK, _IS_MERGEABLE)
_UPDATE_CHUNK = schema.reading_chunks.update().where(_chunks.id == bindparam("chunk"))
_DELETE_CHUNKS = schema.reading_chunks.delete().where(_chunks.id.in_(bindparam("chunks", expanding=True)))
_IS_EMPTY_LOAD = ~exists().where(_chunks.load_id == _loads.id)
_DELETE_EMPTY_LOAD = schema.loads.delete().where(_loads.id == bindparam("load"), _IS_EMPTY_LOAD)


def compact_chunks(connection: Connection, device: str, first: datetime, last: datetime) -> bool:
    """Merge the many small chunks that frequent loads add to the weeks from `first` to `last`.

    Return whether another call may find more to merge.
    """
    parameters = {"first": floor_time(first, READING_CHUNK_DURATION), "last": last, "max_count": _MAX_SMALL_CHUNKS}
    obsolete_rows: list[ChunkRow] = []
    for signal, week in connection.execute(_SELECT_WEEKS_TO_COMPACT, parameters | {"device": device}).all():
        rows = connection.execute(_SELECT_MERGEABLE_CHUNKS, {"device": device, "signal": signal, "week": week}).all()
        obsolete_rows += _rewrite_chunks(connection, rows, decode_chunks(rows))
        if len(obsolete_rows) >= _MAX_MERGED_CHUNKS:
            break
    delete_chunks(connection, obsolete_rows)
    return len(obsolete_rows) >= _MAX_MERGED_CHUNKS


def delete_chunks(connection: Connection, chunks: Sequence[ChunkRow]) -> None:
    """Delete the chunks, which need the columns `id` and `load_id`, and the loads that are left without a chunk."""
    for rows in batched(chunks, MAX_IN_LIST_LENGTH, strict=False):
        connection.execute(_DELETE_CHUNKS, {"chunks": [row.id for row in rows]})
        load_ids = sorted({row.load_id for row in rows})
        connection.execute(_DELETE_EMPTY_LOAD, [{"load": load_id} for load_id in load_ids])


def delete_import_readings(connection: Connection, import_id: int, devices: Collection[str], span: Span) -> None:
    """Delete all readings of an import, whose first and last are `span`. Only rewritten chunks are decoded."""
    is_import_load = _loads.import_id == import_id
    is_own_chunk = _chunks.load_id.in_(select(_loads.id).where(is_import_load)) & _chunks.provenance.is_(None)
    connection.execute(schema.reading_chunks.delete().where(is_own_chunk))
    overlaps_span = (_chunks.last_reading >= span[0]) & (_chunks.first_reading <= span[1])
    for device in devices:
        query = SELECT_CHUNKS.where(_chunks.device == device, overlaps_span, _chunks.provenance.is_not(None))
        obsolete_rows = []
        for row in connection.execute(query).all():
            if (is_deleted := decode_import_ids(row) == import_id).all():
                obsolete_rows.append(row)
            elif is_deleted.any():
                readings = decode_chunks([row])
                _rewrite_chunks(connection, [row], readings.select(readings.import_ids != import_id))
        delete_chunks(connection, obsolete_rows)
    connection.execute(schema.loads.delete().where(is_import_load, _IS_EMPTY_LOAD))


@dataclass(frozen=True)
class ReadingSelection:
    """The signal's readings in the half-open `span`, or only those of `import_ids`."""

    device: str
    signal: str
    span: Span
    import_ids: Collection[int] | None = None

    def iterate_weeks(self, connection: Connection, staged_load_id: int | None = None) -> Iterator[list[ChunkRow]]:
        """Yield the chunks of each week that overlap `span`."""
        closed_span = self.span[0], self.span[1] - MICROSECOND
        rows = fetch_chunks(connection, self.device, self.signal, closed_span, staged_load_id)
        return (list(week_rows) for _, week_rows in groupby(rows, attrgetter("start")))

    def mask_readings(self, readings: StoredReadings) -> Mask:
        start, end = map(to_epoch_microseconds, self.span)
        is_in_span = (readings.times >= start) & (readings.times < end)
        return is_in_span if self.import_ids is None else is_in_span & _mask_imports(readings, self.import_ids)

    def contains_chunk(self, row: ChunkRow) -> bool:
        is_in_span = self.span[0] <= row.first_reading and row.last_reading < self.span[1]
        return is_in_span and (self.import_ids is None or get_only_import_id(row) in self.import_ids)


def delete_readings(connection: Connection, selection: ReadingSelection, successor_ids: Collection[int] = ()) -> None:
    """Delete the selected readings.

    In a week that also has readings of a third import, an equal reading of an import in `successor_ids` inherits the
    precedence of a deleted one. Only such a week, or one with a partly selected chunk, is decoded and rewritten.
    """
    obsolete_rows: list[ChunkRow] = []
    for rows in selection.iterate_weeks(connection):
        other_rows = [row for row in rows if get_only_import_id(row) not in successor_ids]
        if all(map(selection.contains_chunk, other_rows)):
            obsolete_rows += other_rows
            continue
        readings = decode_chunks(rows)
        if (is_deleted := selection.mask_readings(readings)).any():
            remaining = _inherit_precedences(readings, is_deleted, successor_ids).select(~is_deleted).sort()
            obsolete_rows += _rewrite_chunks(connection, rows, remaining)
    delete_chunks(connection, obsolete_rows)


def has_equal_successors(
    connection: Connection, selection: ReadingSelection, successor_ids: Collection[int], staged_load_id: int
) -> bool:
    """Return whether the staged load or `successor_ids` repeat each selected reading, so that none would be missed."""
    for rows in selection.iterate_weeks(connection, staged_load_id):
        readings = decode_chunks(rows)
        selected = readings.select(selection.mask_readings(readings)).select_current()
        is_successor = _mask_imports(readings, [*successor_ids, STAGED_IMPORT_ID])
        successors = readings.select(is_successor & np.isin(readings.times, selected.times)).select_current()
        if not np.array_equal(selected.values, successors.values, equal_nan=True):
            return False
    return True


def _mask_imports(readings: StoredReadings, import_ids: Collection[int]) -> Mask:
    return np.isin(readings.import_ids, list(import_ids))


def _rewrite_chunks(connection: Connection, rows: Sequence[ChunkRow], readings: StoredReadings) -> Sequence[ChunkRow]:
    """Store `readings` in the last of `rows`, and return the rows to delete.

    The last row keeps its load alive, so the sequence number of the next load exceeds every stored precedence.
    """
    if not len(readings):
        return rows
    connection.execute(_UPDATE_CHUNK, encode_chunk(readings) | {"chunk": rows[-1].id})
    return rows[:-1]


def _inherit_precedences(readings: StoredReadings, is_deleted: Mask, successor_ids: Collection[int]) -> StoredReadings:
    deleted = readings.select(is_deleted).select_current()
    indices = np.searchsorted(deleted.times, readings.times).clip(max=len(deleted) - 1)
    is_equal = (deleted.times[indices] == readings.times) & (deleted.values[indices] == readings.values)
    is_successor = is_equal & _mask_imports(readings, successor_ids)
    inherited = np.where(is_successor, deleted.precedences[indices], 0)
    return replace(readings, precedences=np.maximum(readings.precedences, inherited))

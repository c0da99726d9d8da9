"""The rows of `reading_chunks`: each has readings of one signal and one week.

A load never changes earlier chunks, but adds its own. Every reading has a precedence, which is normally the sequence
number of its load, and of several readings with one timestamp the highest counts. So publishing a load of any size
updates one row, and deleting an import's readings restores the earlier values.

A load's own chunk takes the import and the precedence from its row in `loads`. A chunk that was rewritten may mix
imports, and has both for each reading in its column `provenance`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, func, select

from monitor.core.arrays import Mask
from monitor.core.time import EPOCH, Span
from monitor.storage import schema
from monitor.storage.codec import (
    count_readings,
    iterate_integer_lists,
    pack_integer_lists,
    pack_readings,
    unpack_readings,
)

ReadingLayer = tuple[NDArray[np.int64], NDArray[np.float64]]  # times in microseconds since 1970, and values
ChunkRow = Row[*tuple[Any, ...]]

READING_CHUNK_DURATION = timedelta(days=7)
MICROSECOND = timedelta(microseconds=1)
ALL_TIME = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
STAGED_IMPORT_ID = 0  # of the readings of an unpublished load, which has no import yet
_STAGED_PRECEDENCE = schema.MAX_ID
_chunks, _loads = schema.reading_chunks.c, schema.loads.c

LOAD_PRECEDENCE = func.coalesce(_loads.precedence, _loads.published).label("precedence")
# What `iterate_import_spans` needs. Only a chunk with a provenance has to be decoded.
SELECT_CHUNK_SPANS = select(
    *(_chunks.id, _chunks.load_id, _chunks.start, _chunks.first_reading, _chunks.last_reading, _chunks.provenance),
    *(_loads.import_id, case((_chunks.provenance.is_not(None), _chunks.data)).label("data")),
).join_from(schema.reading_chunks, schema.loads)
# What `decode_chunks` needs, and the chunk's span.
SELECT_CHUNKS = (
    select(_chunks.id, _chunks.load_id, _chunks.start, _chunks.repeats, _chunks.data, _chunks.provenance)
    .add_columns(_chunks.first_reading, _chunks.last_reading, _loads.import_id, LOAD_PRECEDENCE)
    .join_from(schema.reading_chunks, schema.loads)
    .order_by(_chunks.start, _loads.published.nulls_last(), _chunks.id)
)
# Built once, because every run executes them for every device, and building a query takes longer than executing it.
_SELECT_CHUNKS_IN_SPAN = SELECT_CHUNKS.where(
    _chunks.device == bindparam("device"),
    _chunks.start > bindparam("week_before"),
    _chunks.start <= bindparam("end"),
    _chunks.last_reading >= bindparam("start"),
    _chunks.first_reading <= bindparam("end"),
    _loads.published.is_not(None) | (_loads.id == bindparam("staged_load_id")),
)
_SELECT_SIGNAL_CHUNKS = _SELECT_CHUNKS_IN_SPAN.where(_chunks.signal == bindparam("signal"))
_SELECT_CHUNKS_OF_SIGNALS = _SELECT_CHUNKS_IN_SPAN.add_columns(_chunks.signal).where(
    _chunks.signal.in_(bindparam("signals", expanding=True))
)


@dataclass(frozen=True)
class StoredReadings:
    """Readings of one signal, including the superseded ones, sorted by time and then by precedence."""

    times: NDArray[np.int64]
    values: NDArray[np.float64]
    import_ids: NDArray[np.int64]
    precedences: NDArray[np.int64]
    repeats: NDArray[np.int64]  # a load's count of duplicate timestamps in the week, at its first reading there

    def __len__(self) -> int:
        return len(self.times)

    def select(self, indices: Mask | NDArray[np.intp]) -> StoredReadings:
        return StoredReadings(*(column[indices] for column in vars(self).values()))

    def sort(self) -> StoredReadings:
        """A stable sort. Of two imports with one precedence, the later has replaced the other, and goes last."""
        if is_increasing(self.times):
            return self
        return self.select(np.lexsort((self.import_ids, self.precedences, self.times)))

    def select_current(self) -> StoredReadings:
        return self.select(find_current_indices(self.times, self.values))


def from_epoch_microseconds(microseconds: int | np.integer[Any]) -> datetime:
    return EPOCH + int(microseconds) * MICROSECOND


def to_epoch_microseconds(timestamp: datetime) -> int:
    return (timestamp - EPOCH) // MICROSECOND


def is_increasing(times: NDArray[np.int64]) -> bool:
    return bool((times[1:] > times[:-1]).all())


def find_current_indices(times: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return one index for each timestamp, by time: that of its last value that is not NaN, else of its last NaN."""
    if is_increasing(times):
        return np.arange(len(times))
    order = np.lexsort((~np.isnan(values), times))
    return order.compress(np.diff(times[order], append=np.iinfo(np.int64).min // 2) != 0)


def concatenate_layers(layers: Sequence[ReadingLayer]) -> ReadingLayer:
    times = np.concatenate([np.empty(0, np.int64), *(layer[0] for layer in layers)])
    return times, np.concatenate([np.empty(0), *(layer[1] for layer in layers)])


def match_device_chunks(device: str | ColumnElement[str]) -> ColumnElement[bool]:
    """Return the condition for a device's chunks.

    It lists the signals, so that a condition on `start` can use the index on (device, signal, start).
    """
    signal_names = select(schema.signals.c.name).join(schema.devices).where(schema.devices.c.name == device)
    return (_chunks.device == device) & _chunks.signal.in_(signal_names)


def fetch_chunks(
    connection: Connection, device: str, signal: str, span: Span, staged_load_id: int | None = None
) -> Sequence[ChunkRow]:
    """Return the chunks that overlap `span` or start at its end: the published ones, and those of `staged_load_id`."""
    parameters = _build_span_parameters(device, span, staged_load_id)
    return connection.execute(_SELECT_SIGNAL_CHUNKS, parameters | {"signal": signal}).all()


def fetch_chunks_by_signal(
    connection: Connection, device: str, signals: Sequence[str], span: Span
) -> dict[str, list[ChunkRow]]:
    """Return the result of `fetch_chunks` for each of `signals`, from one query."""
    rows_by_signal: dict[str, list[ChunkRow]] = {signal: [] for signal in signals}
    parameters = _build_span_parameters(device, span, staged_load_id=None)
    for row in connection.execute(_SELECT_CHUNKS_OF_SIGNALS, parameters | {"signals": signals}).all():
        rows_by_signal[row.signal].append(row)
    return rows_by_signal


def _build_span_parameters(device: str, span: Span, staged_load_id: int | None) -> dict[str, Any]:
    start, end = span
    return {
        "device": device,
        "staged_load_id": staged_load_id,
        "week_before": start - READING_CHUNK_DURATION,
        "start": start,
        "end": end,
    }


def decode_chunks(rows: Sequence[ChunkRow]) -> StoredReadings:
    """Decode rows of `SELECT_CHUNKS` that belong to one signal."""
    layers = [unpack_readings(row.data) for row in rows]
    provenances = [_decode_provenance(row, len(times)) for row, (times, _) in zip(rows, layers, strict=True)]
    provenance = np.concatenate([np.empty((3, 0), np.int64), *provenances], axis=1)
    return StoredReadings(*concatenate_layers(layers), *provenance).sort()


def encode_chunk(readings: StoredReadings) -> dict[str, Any]:
    """Return the columns that depend on the readings, which must be of one week and must not be empty."""
    [columns] = _build_data_columns([(readings.times, readings.values)])
    provenance = pack_integer_lists([readings.import_ids, readings.precedences, readings.repeats])
    return columns | {"provenance": provenance, "repeats": int(readings.repeats.sum())}


def build_chunk_rows(
    device: str, signal: str, layer: ReadingLayer, duplicate_times: NDArray[np.int64]
) -> list[dict[str, Any]]:
    """Split a load's sorted, non-empty `layer` by week into rows for `reading_chunks`, without `load_id`."""
    times, values = layer
    week_length = READING_CHUNK_DURATION // MICROSECOND
    boundaries = [0, *(np.flatnonzero(np.diff(times // week_length)) + 1), len(times)]
    is_stored = times.take(times.searchsorted(duplicate_times), mode="clip") == duplicate_times
    duplicate_counts = Counter((duplicate_times[is_stored] // week_length).tolist())
    weeks = [(times[start:end], values[start:end]) for start, end in pairwise(boundaries)]
    return [
        {
            "device": device,
            "signal": signal,
            "start": from_epoch_microseconds(week_times[0] // week_length * week_length),
            "repeats": duplicate_counts[week_times[0] // week_length],
            **data_columns,
        }
        for (week_times, _), data_columns in zip(weeks, _build_data_columns(weeks), strict=True)
    ]


def get_only_import_id(row: ChunkRow) -> int | None:
    """Return the import of all readings of a published chunk, or None if they have several. It decodes no reading."""
    if row.provenance is None:
        return int(row.import_id)
    import_ids = decode_import_ids(row)
    return None if np.count_nonzero(import_ids != import_ids[0]) else int(import_ids[0])


def decode_import_ids(row: ChunkRow) -> NDArray[np.int64]:
    """Return the import of each reading of a chunk that has a provenance."""
    return next(iterate_integer_lists(row.provenance, count_readings(row.data)))


def iterate_import_spans(rows: Iterable[ChunkRow]) -> Iterator[tuple[int, Span]]:
    """Yield the id and the first and last reading of each import in each row of `SELECT_CHUNK_SPANS`."""
    for row in rows:
        if (only_id := get_only_import_id(row)) is not None:
            yield only_id, (row.first_reading, row.last_reading)
            continue
        (times, _), import_ids = unpack_readings(row.data), decode_import_ids(row)
        unique_ids, first_indices = np.unique(import_ids, return_index=True)
        last_times = times[::-1][np.unique(import_ids[::-1], return_index=True)[1]]
        for import_id, first, last in zip(unique_ids.tolist(), times[first_indices], last_times, strict=True):
            yield import_id, (from_epoch_microseconds(first), from_epoch_microseconds(last))


def merge_spans[Key](keyed_spans: Iterable[tuple[Key, Span]]) -> dict[Key, Span]:
    """Return for each key the span from its earliest start to its latest end."""
    spans: dict[Key, Span] = {}
    for key, (first, last) in keyed_spans:
        earlier_first, earlier_last = spans.get(key, (first, last))
        spans[key] = min(first, earlier_first), max(last, earlier_last)
    return spans


def _decode_provenance(row: ChunkRow, count: int) -> NDArray[np.int64]:
    """Return the import ids, the precedences and the repeats of the chunk's `count` readings."""
    if row.provenance is not None:
        return np.array(list(iterate_integer_lists(row.provenance, count)))
    provenance = np.zeros((3, count), np.int64)
    is_staged = row.import_id is None
    provenance[:2] = [[STAGED_IMPORT_ID], [_STAGED_PRECEDENCE]] if is_staged else [[row.import_id], [row.precedence]]
    provenance[2, 0] = row.repeats
    return provenance


def _build_data_columns(weeks: list[ReadingLayer]) -> list[dict[str, Any]]:
    return [
        {
            "first_reading": from_epoch_microseconds(times[0]),
            "last_reading": from_epoch_microseconds(times[-1]),
            "data": data,
        }
        for (times, _), data in zip(weeks, pack_readings(weeks), strict=True)
    ]

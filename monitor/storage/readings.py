"""Queries on raw readings. `chunks` describes how they are stored."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import batched

import numpy as np
import pandas as pd
from sqlalchemy import Connection, func, select

from monitor.core.time import DAY, Span
from monitor.storage import schema
from monitor.storage.chunks import (
    ALL_TIME,
    MICROSECOND,
    ChunkRow,
    ReadingLayer,
    concatenate_layers,
    decode_chunks,
    fetch_chunks,
    fetch_chunks_by_signal,
    is_increasing,
    to_epoch_microseconds,
)
from monitor.storage.codec import unpack_readings

_MAX_SIGNALS_PER_QUERY = 50
_chunks, _loads = schema.reading_chunks.c, schema.loads.c


def read_readings(
    connection: Connection, device: str, signal: str, start: datetime | None = None, end: datetime | None = None
) -> pd.Series[float]:
    """Return one signal's readings in [start, end), indexed by UTC time. A placeholder is NaN."""
    span = start or ALL_TIME[0], end or ALL_TIME[1]
    times, values = _decode_layer(fetch_chunks(connection, device, signal, span), span)
    return pd.Series(values, index=pd.DatetimeIndex(times.view("M8[us]"), tz=UTC), name=signal)


def iterate_reading_layers(
    connection: Connection, device: str, signals: Sequence[str], span: Span
) -> Iterator[tuple[str, ReadingLayer]]:
    """Yield each of `signals` with the result of `read_readings` as arrays.

    Spans of up to a day take one query for many signals. Longer ones take one for each, which bounds the memory.
    """
    batch_size = _MAX_SIGNALS_PER_QUERY if span[1] - span[0] <= DAY else 1
    for signal_batch in batched(signals, batch_size, strict=False):
        for signal, rows in fetch_chunks_by_signal(connection, device, signal_batch, span).items():
            yield signal, _decode_layer(rows, span)


def _decode_layer(rows: Sequence[ChunkRow], span: Span) -> ReadingLayer:
    times, values = concatenate_layers([unpack_readings(row.data) for row in rows])
    if not is_increasing(times):  # only then do the precedences matter
        current = decode_chunks(rows).select_current()
        times, values = current.times, current.values
    start_index, end_index = np.searchsorted(times, list(map(to_epoch_microseconds, span)))
    return times[start_index:end_index], values[start_index:end_index]


def iterate_weekly_readings(
    connection: Connection, device: str, signal: str, start: datetime, end: datetime
) -> Iterator[pd.Series[float]]:
    """Yield the result of `read_readings` week by week. A week is decoded only when the iteration reaches it."""
    query = (
        select(func.max(_chunks.last_reading))
        .where(_chunks.device == device, _chunks.signal == signal)
        .where(_chunks.last_reading >= start, _chunks.first_reading < end)
        .group_by(_chunks.start)
        .order_by(_chunks.start)
    )
    for last_reading in connection.scalars(query).all():
        week_end = min(last_reading + MICROSECOND, end)
        yield read_readings(connection, device, signal, start, week_end)
        start = week_end


def count_duplicate_timestamps(connection: Connection, device: str, start: datetime, end: datetime) -> dict[str, int]:
    """Return by signal how often a load repeated a timestamp, in the chunks that overlap [start, end)."""
    query = (
        select(_chunks.signal, func.sum(_chunks.repeats))
        .join(schema.loads)
        .where(_chunks.device == device, _chunks.last_reading >= start, _chunks.first_reading < end)
        .where(_loads.published.is_not(None))
        .group_by(_chunks.signal)
    )
    return {signal: int(count) for signal, count in connection.execute(query)}

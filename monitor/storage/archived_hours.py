"""Archived hourly values: those whose readings retention has deleted. They cannot be recomputed, so they are protected.

A stored hourly value is archived if its hour is before `devices.final_until`. An earlier hour that has no value for a
signal can still be filled.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from monitor.core import names
from monitor.core.arrays import Mask
from monitor.core.time import Span, ceil_time, floor_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.chunks import (
    MICROSECOND,
    SELECT_CHUNK_SPANS,
    from_epoch_microseconds,
    iterate_import_spans,
    merge_spans,
    to_epoch_microseconds,
)
from monitor.storage.devices import Device, update_device
from monitor.storage.imports import ImportRecord, iterate_imports_by_id
from monitor.storage.series import SERIES_CHUNK_ROWS, delete_device_series, read_series, write_series

_HOURLY_SERIES_PREFIX = "hourly"
_STEPS_PER_QUERY = 8 * SERIES_CHUNK_ROWS
_chunks, _dropped_spans = schema.reading_chunks.c, schema.dropped_spans.c


def read_archived_mask(
    connection: Connection, device: Device, signals: Sequence[str], start: datetime, end: datetime
) -> Mask:
    """Return which values in [start, end) are archived, by hour and signal."""
    # Of the hourly statistics, only the placeholder fraction has a value for every hour with a reading.
    fractions = read_series(connection, device, names.get_hourly_name("placeholders"), start, end)
    has_reading = fractions.reindex(columns=list(signals)).notna().to_numpy(bool)
    is_before_cutoff = np.asarray(fractions.index < (device.final_until or floor_time(start, device.step)))
    return np.asarray(has_reading & is_before_cutoff[:, None])


def find_archived_timestamps(connection: Connection, device: Device, signal: str, times: NDArray[np.int64]) -> Mask:
    """Return which of the sorted `times`, in microseconds since 1970, are in an archived hour of `signal`."""
    is_archived = np.zeros(len(times), bool)
    cutoff_index = np.searchsorted(times, to_epoch_microseconds(device.final_until)) if device.final_until else 0
    start_index = 0
    while start_index < cutoff_index:
        start = floor_time(from_epoch_microseconds(times[start_index]), device.step)
        end = start + _STEPS_PER_QUERY * device.step
        end_index = int(np.searchsorted(times, to_epoch_microseconds(end)))
        rows = (times[start_index:end_index] - to_epoch_microseconds(start)) // (device.step // MICROSECOND)
        is_archived[start_index:end_index] = read_archived_mask(connection, device, [signal], start, end)[rows, 0]
        start_index = end_index
    return is_archived


def delete_recomputable_series(connection: Connection, device: Device) -> None:
    """Delete the device's series, except the chunks that may contain archived values."""
    if device.final_until is None:
        delete_device_series(connection, device.id)
        return
    columns = schema.series_chunks.c
    is_recomputable = ~columns.name.startswith(_HOURLY_SERIES_PREFIX) | (columns.start >= device.final_until)
    connection.execute(schema.series_chunks.delete().where(columns.device_id == device.id, is_recomputable))


def get_import_spans(
    connection: Connection, device: Device, before: datetime | None = None, overlapping: Span | None = None
) -> dict[int, Span]:
    """Return by import id the first and last reading that the device has, or had until retention deleted it.

    With `before`, a chunk's readings of an import count only if the first of them is before it. With `overlapping`,
    only the chunks that overlap that span count.
    """
    query = SELECT_CHUNK_SPANS.where(_chunks.device == device.name, schema.loads.c.published > 0)
    if before:
        query = query.where(_chunks.first_reading < before)
    if overlapping:
        query = query.where(_chunks.last_reading >= overlapping[0], _chunks.first_reading <= overlapping[1])
    import_id, first, last = schema.loads.c.import_id, func.min(_chunks.first_reading), func.max(_chunks.last_reading)
    own_chunks = query.where(_chunks.provenance.is_(None)).with_only_columns(import_id, first, last).group_by(import_id)
    chunk_spans = chain(
        [(row[0], (row[1], row[2])) for row in connection.execute(own_chunks)],
        iterate_import_spans(connection.execute(query.where(_chunks.provenance.is_not(None)))),
    )
    stored_spans = ((import_id, span) for import_id, span in chunk_spans if not before or span[0] < before)
    return merge_spans(chain(stored_spans, get_dropped_spans(connection, device.id).items()))


def get_dropped_spans(connection: Connection, device_id: int) -> dict[int, Span]:
    """Return by import id the first and last of the device's readings that retention has deleted."""
    rows = connection.execute(select(schema.dropped_spans).where(_dropped_spans.device_id == device_id))
    return {row.import_id: (row.first_reading, row.last_reading) for row in rows}


def delete_archived_values(connection: Connection, device: Device, undone: Collection[ImportRecord]) -> None:
    """Delete the archived values that came from the `undone` imports.

    Refuses if another import covers one of the same signals in the same hours, since a value may then combine both.
    """
    if device.final_until is None:
        return
    archived_spans = _get_archived_spans(connection, device, device.final_until)
    undone_ids = {record.id for record in undone}
    for record in undone:
        if record.id not in archived_spans:
            continue
        (start, end), signals = archived_spans[record.id], record.units[device.name].keys()
        overlapping_ids = {import_id for import_id, span in archived_spans.items() if span[0] < end and start < span[1]}
        for other in iterate_imports_by_id(connection, overlapping_ids - undone_ids):
            if signals & other.units[device.name].keys():
                raise Refusal(
                    f"Import {record.id} cannot be undone: the readings of {device.name} before "
                    f"{device.final_until:%Y-%m-%d} were deleted (`keep_readings_days`), and the hourly values there "
                    f"are shared with import {other.id}. Label the wrong span as a sensor fault, or restore a backup."
                )
        _delete_hourly_values(connection, device, signals, start, end)
    is_device_span = _dropped_spans.device_id == device.id
    connection.execute(schema.dropped_spans.delete().where(is_device_span, _dropped_spans.import_id.in_(undone_ids)))
    if connection.scalar(select(_dropped_spans.import_id).where(is_device_span).limit(1)) is None:
        update_device(connection, device.id, final_until=None)


def _get_archived_spans(connection: Connection, device: Device, cutoff: datetime) -> dict[int, Span]:
    """Return by import id the span of the hours before `cutoff` in which the import has or had readings."""
    return {
        import_id: (floor_time(first, device.step), min(ceil_time(last + MICROSECOND, device.step), cutoff))
        for import_id, (first, last) in get_import_spans(connection, device, cutoff).items()
    }


def _delete_hourly_values(
    connection: Connection, device: Device, signals: Collection[str], start: datetime, end: datetime
) -> None:
    while start < end:
        batch_end = min(start + _STEPS_PER_QUERY * device.step, end)
        for name in map(names.get_hourly_name, names.HOURLY_STATISTICS):
            frame = read_series(connection, device, name, start, batch_end)
            write_series(connection, device, name, frame.drop(columns=list(signals), errors="ignore"))
        start = batch_end

"""Deletes readings that are older than the site setting `keep_readings_days`. Their hourly values become archived."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import func, select

from monitor.core import names
from monitor.core.time import DAY, EPOCH, floor_time, get_current_time
from monitor.storage import schema
from monitor.storage.checkpoints import get_checkpoints, list_pending_changes
from monitor.storage.chunk_edits import delete_chunks
from monitor.storage.chunks import (
    READING_CHUNK_DURATION,
    SELECT_CHUNK_SPANS,
    ChunkRow,
    iterate_import_spans,
    match_device_chunks,
    merge_spans,
)
from monitor.storage.database import Connection, Database
from monitor.storage.devices import Device, get_signal_units, lock_device, update_device
from monitor.storage.loads import is_load_in_progress
from monitor.storage.rows import upsert_rows
from monitor.storage.settings import get_site_settings, lock_site

_CHUNKS_PER_TRANSACTION = 500
_RESAMPLING_LOOKBACK = DAY  # an hourly value also depends on the readings of the previous step, which is at most a day
_chunks = schema.reading_chunks.c


def delete_expired_readings(database: Database) -> None:
    """Delete whole weeks of readings that have expired and have been resampled. It writes only if there are any."""
    with database.read() as connection:
        if (cutoff := _get_retention_cutoff(connection)) is None:
            return
        device_ids = [
            device_id
            for device_id, oldest_week in _get_oldest_weeks(connection).items()
            if oldest_week < _get_first_retained_week(cutoff)
            and oldest_week < _get_first_retained_week(_get_resampled_until(connection, device_id))
        ]
    for device_id in device_ids:
        while _delete_next_batch(database, device_id):
            pass


def _delete_next_batch(database: Database, device_id: int) -> bool:
    """Delete some of the device's expired chunks in one transaction, and return whether there were any."""
    with database.write() as connection:
        lock_site(connection)  # serializes with loads, undo and changes of `keep_readings_days`
        cutoff = _get_retention_cutoff(connection)
        # A load in progress omits readings that are already stored, so those must stay until it is published.
        if cutoff is None or is_load_in_progress(connection):
            return False
        if not get_signal_units(connection, device_id):  # an undo has emptied or deleted the device
            return False
        device = lock_device(connection, device_id)
        return _delete_oldest_chunks(connection, device, min(cutoff, _get_resampled_until(connection, device_id)))


def _delete_oldest_chunks(connection: Connection, device: Device, cutoff: datetime) -> bool:
    """Delete the oldest chunks that no hour from `cutoff` on depends on, and return whether there were any."""
    query = (
        SELECT_CHUNK_SPANS.where(match_device_chunks(device.name), _chunks.start < _get_first_retained_week(cutoff))
        .where(schema.loads.c.published > 0)
        .order_by(_chunks.start)
        .limit(_CHUNKS_PER_TRANSACTION)
    )
    chunks = connection.execute(query).all()
    if not chunks:
        return False
    _extend_dropped_spans(connection, device.id, chunks)
    delete_chunks(connection, chunks)
    archived_until = chunks[-1].start + READING_CHUNK_DURATION + _RESAMPLING_LOOKBACK
    update_device(connection, device.id, final_until=max(archived_until, device.final_until or archived_until))
    return True


def _extend_dropped_spans(connection: Connection, device_id: int, chunks: Sequence[ChunkRow]) -> None:
    """Record which span each import loses, so that an undo can still find the hourly values that came from it."""
    spans = merge_spans(iterate_import_spans(chunks))
    columns = schema.dropped_spans.c
    is_affected = (columns.device_id == device_id) & columns.import_id.between(min(spans), max(spans))
    stored_rows = connection.execute(select(schema.dropped_spans).where(is_affected))
    stored_spans = [(row.import_id, (row.first_reading, row.last_reading)) for row in stored_rows]
    spans = merge_spans([*spans.items(), *stored_spans])
    rows = [
        {"device_id": device_id, "import_id": import_id, "first_reading": first, "last_reading": last}
        for import_id, (first, last) in spans.items()
    ]
    upsert_rows(connection, schema.dropped_spans, rows)


def _get_retention_cutoff(connection: Connection) -> datetime | None:
    days = get_site_settings(connection).keep_readings_days
    return None if days is None else get_current_time() - days * DAY


def _get_first_retained_week(cutoff: datetime) -> datetime:
    return floor_time(cutoff - _RESAMPLING_LOOKBACK, READING_CHUNK_DURATION)


def _get_resampled_until(connection: Connection, device_id: int) -> datetime:
    """Return the time before which the device's hourly values reflect all its readings."""
    checkpoint = get_checkpoints(connection, device_id).get(names.RESAMPLING)
    change_times = [change.since or EPOCH for change in list_pending_changes(connection, device_id)]
    return min([(checkpoint and checkpoint.until) or EPOCH, *change_times])


def _get_oldest_weeks(connection: Connection) -> dict[int, datetime]:
    """Return the start of each device's oldest chunk, by device id. It costs one index lookup for each signal."""
    signals = schema.signals.c
    is_signal_chunk = (_chunks.device == schema.devices.c.name) & (_chunks.signal == signals.name)
    oldest_week = select(func.min(_chunks.start)).where(is_signal_chunk).scalar_subquery()
    query = select(signals.device_id, func.min(oldest_week)).join(schema.devices).group_by(signals.device_id)
    return {device_id: week for device_id, week in connection.execute(query) if week}

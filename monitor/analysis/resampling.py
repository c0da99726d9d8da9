"""Updates a device's stored hourly values from its readings."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime

import numpy as np

from monitor.core import names
from monitor.core.arrays import make_hour_index, reindex_columns, to_named_table
from monitor.core.models import Checkpoint
from monitor.core.names import get_hourly_name
from monitor.core.time import HOUR, Span, floor_time, get_current_time
from monitor.pipeline.preprocessing.formulas import add_calculated_signals
from monitor.pipeline.preprocessing.resampling import Hourly, SignalReadings, resample_signals
from monitor.pipeline.preprocessing.signal_types import MAX_HOLD, list_angles
from monitor.settings.models import DeviceSettings
from monitor.storage.archived_hours import delete_recomputable_series, read_archived_mask
from monitor.storage.checkpoints import (
    delete_pending_changes,
    get_checkpoints,
    invalidate_analysis,
    list_pending_changes,
    record_changed_hours,
    rewind_checkpoints,
    save_checkpoints,
)
from monitor.storage.chunk_edits import compact_chunks
from monitor.storage.database import Connection, Database
from monitor.storage.devices import Device, get_device_by_id, get_signal_units, lock_device, update_device
from monitor.storage.readings import iterate_reading_layers
from monitor.storage.series import SeriesChunks, read_series, save_series_chunks
from monitor.storage.settings import check_step_change, get_device_settings
from monitor.storage.state_codes import resolve_state_texts

TransactionFactory = Callable[[], AbstractContextManager[Connection]]
_MAX_BATCH_CELLS = 200_000  # hours × signals


def get_finished_until(device: Device, settings: DeviceSettings) -> datetime:
    """Return the end of the last finished hour: one with a later reading or, for an overdue live source, a past one."""
    last_reading = min(device.last_reading, get_current_time())  # a source's clock may be slightly ahead
    ends = [last_reading, device.latest_hour or last_reading]
    if device.is_overdue(settings.silence_hours * HOUR):
        ends.append(get_current_time())
    return floor_time(max(ends), settings.step)


def update_hourly(database: Database, write: TransactionFactory, device_id: int, on_batch: Callable[[], None]) -> None:
    """Resample the new and changed readings, and rewind the later steps to the first resampled hour."""
    with write() as connection:
        device, settings = lock_device(connection, device_id), get_device_settings(connection, device_id)
        changes = list_pending_changes(connection, device_id)
        since = min((change.since for change in changes if change.since), default=None)
        if any(change.since is None for change in changes) or device.step != settings.step:
            device, since = _reset_analysis(connection, device, settings), device.first_reading
        elif since:
            rewind_checkpoints(connection, device_id, floor_time(since, device.step), [names.RESAMPLING])
        has_small_chunks = since and compact_chunks(connection, device.name, since, device.last_reading)
        delete_pending_changes(connection, changes)
        units = get_signal_units(connection, device_id)
        checkpoint = get_checkpoints(connection, device_id).get(names.RESAMPLING, Checkpoint())
    while since and has_small_chunks:
        with write() as connection:
            has_small_chunks = compact_chunks(connection, device.name, since, device.last_reading)

    start = checkpoint.until or floor_time(device.first_reading, device.step)
    end = get_finished_until(device, settings)
    while start < end:
        stop = min(start + max(_MAX_BATCH_CELLS // len(units), 24) * device.step, end)
        _resample_batch(database, write, device, settings, units, (start, stop))
        on_batch()
        start = stop


def _reset_analysis(connection: Connection, device: Device, settings: DeviceSettings) -> Device:
    check_step_change(device, settings.step_minutes)
    delete_recomputable_series(connection, device)
    invalidate_analysis(connection, device.id, None, delete_models=True)
    update_device(connection, device.id, step_minutes=settings.step_minutes, first_hour=None)
    if device.step != settings.step:
        update_device(connection, device.id, latest_hour=None)
    return get_device_by_id(connection, device.id)


def _resample_batch(
    database: Database,
    write: TransactionFactory,
    device: Device,
    settings: DeviceSettings,
    units: Mapping[str, str],
    span: Span,
) -> None:
    start, stop = span
    hours, signals = make_hour_index(start, stop, device.step), list(units)
    with database.read() as connection:
        layers = iterate_reading_layers(connection, device.name, signals, (start - device.step, stop))
        readings = (SignalReadings(signal, *layer) for signal, layer in layers)
        hourly = resample_signals(readings, hours, device.step, list_angles(units, settings))
        if device.final_until and start < device.final_until:
            hourly = _restore_archived_hours(connection, device, hourly, span)
        if settings.formulas:
            earlier_last = read_series(connection, device, get_hourly_name("last"), start - MAX_HOLD, start)
            hourly = add_calculated_signals(hourly, resolve_state_texts(connection, settings), earlier_last)
        chunks = SeriesChunks(lambda: nullcontext(connection), device)
        chunk_rows = chunks.pack_changes(
            {name: (start, to_named_table(frame)) for name, frame in hourly.to_series().items()}
        )
        old_signals, old_table = chunks.read_table(get_hourly_name(), *span)
    old_means = reindex_columns(old_table, old_signals, signals, np.float64)
    new_means = hourly.mean.to_numpy()[:, : len(signals)]
    is_changed = ((old_means != new_means) & ~np.isnan(new_means)).any(axis=1)
    with write() as connection:
        if is_changed.any():
            record_changed_hours(connection, device, hours[is_changed])
        save_series_chunks(connection, chunk_rows)
        rewind_checkpoints(connection, device.id, start)
        save_checkpoints(connection, device.id, {names.RESAMPLING: Checkpoint(stop)})
        first_hour, latest_hour = floor_time(device.first_reading, device.step), max(stop, device.latest_hour or stop)
        update_device(connection, device.id, first_hour=first_hour, latest_hour=latest_hour)


def _restore_archived_hours(connection: Connection, device: Device, hourly: Hourly, span: Span) -> Hourly:
    """Keep the stored values of the hours whose readings retention has deleted."""
    signals = list(hourly.mean.columns)
    is_archived = read_archived_mask(connection, device, signals, *span)
    return Hourly(
        *(
            frame.mask(is_archived, read_series(connection, device, name, *span).reindex(columns=signals))
            for name, frame in hourly.to_series().items()
        )
    )

"""Moves and deletes readings in all three places that hold them: chunks, archived hourly values and import records.

The caller then rebuilds the device, which derives its signals and span from these.
"""

from collections.abc import Callable, Collection, Iterator
from itertools import chain

import pandas as pd
from sqlalchemy import Connection, select

from monitor.core.arrays import make_hour_index
from monitor.core.names import HOURLY_STATISTICS, get_hourly_name
from monitor.core.time import Span
from monitor.storage import schema
from monitor.storage.archived_hours import delete_recomputable_series, get_dropped_spans, get_import_spans
from monitor.storage.chunk_edits import ReadingSelection, delete_chunks, delete_readings
from monitor.storage.chunks import merge_spans
from monitor.storage.codec import pack_tables, unpack_table
from monitor.storage.devices import Device, merge_signal_units, update_device
from monitor.storage.imports import IS_ACTIVE_IMPORT
from monitor.storage.readings import iterate_weekly_readings
from monitor.storage.rows import upsert_rows
from monitor.storage.series import SERIES_CHUNK_ROWS, read_series, write_series

_UnitsByDevice = dict[str, dict[str, str]]
_chunks, _series_chunks, _imports = schema.reading_chunks.c, schema.series_chunks.c, schema.imports.c


def count_readings(connection: Connection, device: Device, signals: Collection[str], span: Span | None = None) -> int:
    """Count the readings of `signals`, in `span` if it is given. One week of one signal is in memory at a time."""
    start, end = span or _get_history_span(device)
    return sum(
        len(week) for signal in signals for week in iterate_weekly_readings(connection, device.name, signal, start, end)
    )


def move_device_readings(connection: Connection, device: Device, target_name: str) -> None:
    def move_units(units: _UnitsByDevice) -> None:
        moved_units = units.pop(device.name)
        units[target_name] = merge_signal_units(moved_units, units.get(target_name, {}))

    connection.execute(schema.reading_chunks.update().where(_chunks.device == device.name), {"device": target_name})
    _edit_import_units(connection, device, move_units)


def move_archived_hours(connection: Connection, source: Device, target: Device) -> None:
    """Copy the archived values of `source` to the hours in which `target` has none. The steps must be equal."""
    if not source.final_until:
        return
    for device in (source, target):
        delete_recomputable_series(connection, device)
    for name, frame in _iterate_hourly_chunks(connection, source):
        start = frame.index[0].to_pydatetime()
        target_frame = read_series(connection, target, name, start, start + len(frame) * target.step)
        write_series(connection, target, name, target_frame.combine_first(frame))
    update_device(connection, target.id, final_until=max(source.final_until, target.final_until or source.final_until))
    spans = merge_spans(chain(*(get_dropped_spans(connection, device.id).items() for device in (source, target))))
    rows = [
        {"device_id": target.id, "import_id": import_id, "first_reading": first, "last_reading": last}
        for import_id, (first, last) in spans.items()
    ]
    upsert_rows(connection, schema.dropped_spans, rows)


def move_signal_readings(connection: Connection, device: Device, signal: str, target: str) -> None:
    """Give the readings of `signal` to `target`, which may be a new name or an existing signal."""

    def move_units(units: _UnitsByDevice) -> None:
        moved_units: dict[str, str] = {}
        for name, unit in units[device.name].items():  # keeps the order of the signals
            moved_units = merge_signal_units(moved_units, {target if name == signal else name: unit})
        units[device.name] = moved_units

    def move_column(frame: pd.DataFrame) -> pd.DataFrame:
        moved = frame.filter([signal]).rename(columns={signal: target})
        return frame.drop(columns=signal, errors="ignore").combine_first(moved)

    update = schema.reading_chunks.update().where(_chunks.device == device.name, _chunks.signal == signal)
    connection.execute(update, {"signal": target})
    _edit_import_units(connection, device, move_units)
    _edit_archived_hours(connection, device, move_column)


def delete_signal_readings(connection: Connection, device: Device, signals: Collection[str]) -> None:
    def delete_units(units: _UnitsByDevice) -> None:
        units[device.name] = {name: unit for name, unit in units[device.name].items() if name not in signals}

    query = select(_chunks.id, _chunks.load_id).where(_chunks.device == device.name, _chunks.signal.in_(signals))
    delete_chunks(connection, connection.execute(query).all())
    _edit_import_units(connection, device, delete_units)
    _edit_archived_hours(connection, device, lambda frame: frame.drop(columns=list(signals), errors="ignore"))


def delete_span_readings(connection: Connection, device: Device, signals: Collection[str], span: Span) -> None:
    """Delete the readings in `span`, and the archived values of every hour that overlaps it."""

    def clear_hours(frame: pd.DataFrame) -> pd.DataFrame:
        frame.loc[(frame.index > span[0] - device.step) & (frame.index < span[1]), frame.columns.isin(signals)] = None
        return frame

    for signal in signals:
        delete_readings(connection, ReadingSelection(device.name, signal, span))
    _edit_archived_hours(connection, device, clear_hours)


def unlink_emptied_imports(connection: Connection, device: Device) -> None:
    """Remove the device from the imports that have no readings of it left, so that their undo does not need it."""
    _edit_import_units(connection, device, lambda units: units.pop(device.name), get_import_spans(connection, device))


def _get_history_span(device: Device) -> Span:
    return device.first_reading, device.last_reading + device.step


def _edit_import_units(
    connection: Connection, device: Device, edit: Callable[[_UnitsByDevice], object], skipped_ids: Collection[int] = ()
) -> None:
    """Apply `edit` in place to the `units` of each active import of the device."""
    query = select(_imports.id, _imports.units).where(IS_ACTIVE_IMPORT)
    for import_id, units in connection.execute(query).all():
        if device.name in units and import_id not in skipped_ids:
            edit(units)
            connection.execute(schema.imports.update().where(_imports.id == import_id), {"units": units})


def _edit_archived_hours(connection: Connection, device: Device, edit: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
    delete_recomputable_series(connection, device)
    for name, frame in _iterate_hourly_chunks(connection, device):
        edited, start = edit(frame), frame.index[0].to_pydatetime()
        [data] = pack_tables([(edited.columns.tolist(), edited.to_numpy(float))])
        upsert_rows(
            connection, schema.series_chunks, [{"device_id": device.id, "name": name, "start": start, "data": data}]
        )


def _iterate_hourly_chunks(connection: Connection, device: Device) -> Iterator[tuple[str, pd.DataFrame]]:
    is_hourly = _series_chunks.name.in_(list(map(get_hourly_name, HOURLY_STATISTICS)))
    query = select(schema.series_chunks).where(_series_chunks.device_id == device.id, is_hourly)
    for row in connection.execute(query).all():
        columns, table = unpack_table(row.data)
        hours = make_hour_index(row.start, row.start + SERIES_CHUNK_ROWS * device.step, device.step)
        yield row.name, pd.DataFrame(table, hours, columns)

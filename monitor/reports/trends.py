"""Keeps each device's trend up to date, for the Fleet page."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pandas as pd
from sqlalchemy import func, select

from monitor.core import names
from monitor.core.arrays import mask_spans
from monitor.core.enums import CONFIRMING_VERDICTS, State, Verdict
from monitor.core.models import Label
from monitor.core.time import DAY, HOUR, Span, floor_time
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.outputs import read_model_input, read_states
from monitor.pipeline.plan import MIN_HISTORY
from monitor.pipeline.trend import MAX_BASELINE, MIN_BASELINE, TREND_WINDOWS, Trend, find_trend
from monitor.settings.models import DeviceSettings
from monitor.storage import schema
from monitor.storage.database import Connection, Database
from monitor.storage.devices import Device, has_device, list_devices
from monitor.storage.label_queries import list_current_labels
from monitor.storage.rows import upsert_rows
from monitor.storage.series import read_series
from monitor.storage.settings import get_device_settings

_trends = schema.trends.c


@dataclass(frozen=True)
class DeviceTrend:
    trend: Trend
    until: datetime  # the end of the data that it was computed from


def get_trends(connection: Connection) -> dict[int, DeviceTrend]:
    """Return the clear trends by device id."""
    rows = connection.execute(select(schema.trends).where(_trends.trend.is_not(None)))
    return {row.device_id: DeviceTrend(Trend(**row.trend), row.until) for row in rows}


def update_trends(database: Database) -> None:
    """Compute a device's trend once for each day of its data, and after a change to its settings or its labels."""
    with database.read() as connection:
        due_devices = _list_due_devices(connection)
    for device, basis in due_devices:
        with database.read() as connection:
            trend = compute_device_trend(connection, device)
        with database.write() as connection:
            if has_device(connection, device.id):
                row = {
                    "device_id": device.id,
                    "basis": basis,
                    "until": device.latest_hour,
                    "trend": trend and asdict(trend),
                }
                upsert_rows(connection, schema.trends, [row])


def compute_device_trend(connection: Connection, device: Device) -> Trend | None:
    if not (device.first_hour and (end := device.latest_hour)):
        return None
    settings, labels = get_device_settings(connection, device.id), list_current_labels(connection, device.id)
    start, baseline_end = _get_baseline_span(labels, settings, device.first_hour)
    start, baseline_end = (
        floor_time(start, device.step),
        floor_time(min(baseline_end, end - min(TREND_WINDOWS)), device.step),
    )
    if baseline_end - start < MIN_BASELINE:
        return None

    def read_scored_values(span: Span) -> pd.DataFrame:
        series = SeriesCache(partial(read_series, connection, device), span[1], device.step)
        values = read_model_input(series, span)
        values = values.mask(series.read(names.PROBLEMS, *span).reindex(columns=values.columns) > 0)
        signals = [signal for signal in values.columns if settings.get_signal(signal).kind != "ignored"]
        return values[signals].iloc[np.flatnonzero(read_states(series, span) == State.SCORED)]

    baseline = read_scored_values((start, baseline_end))
    fault_spans = [(label.start, label.end) for label in labels if label.verdict in CONFIRMING_VERDICTS]
    baseline = baseline[~mask_spans(pd.DatetimeIndex(baseline.index), device.step, fault_spans)]
    recent = read_scored_values((floor_time(end - max(TREND_WINDOWS), device.step), end))
    trends = (
        find_trend(baseline[baseline.index < end - length], recent[recent.index >= end - length], length, settings)
        for length in TREND_WINDOWS
        if end - length - start >= MIN_BASELINE
    )
    return next(filter(None, trends), None)


def _get_baseline_span(labels: Sequence[Label], settings: DeviceSettings, first_hour: datetime) -> Span:
    """The baseline is the healthy period. Without one, it follows the latest replaced part or new normal, if any."""
    if healthy := settings.healthy_period:
        return max(healthy.start, healthy.end - 4 * MAX_BASELINE), healthy.end
    restarts = [label.start for label in labels if label.verdict == Verdict.NEW_NORMAL]
    start = max([first_hour + MIN_HISTORY, *restarts, *(entry.time for entry in settings.replacements)])
    return start, start + MAX_BASELINE


def _list_due_devices(connection: Connection) -> list[tuple[Device, str]]:
    """Return the devices with enough history whose `basis` has changed, each with the new one."""
    stored_bases = dict(connection.execute(select(_trends.device_id, _trends.basis)).all())
    last_ids = [
        dict(connection.execute(select(table.c.device_id, func.max(table.c.id)).group_by(table.c.device_id)).all())
        for table in (schema.device_settings, schema.labels)
    ]
    due_devices = []
    for device in list_devices(connection):
        if (
            device.first_hour
            and device.latest_hour
            and device.latest_hour - device.first_hour >= MIN_BASELINE + min(TREND_WINDOWS)
        ):
            day = floor_time(device.latest_hour + device.id % 24 * HOUR, DAY)  # spreads the devices over the day
            basis = f"{device.first_hour:%F} {day:%F} {[ids.get(device.id) for ids in last_ids]}"
            if stored_bases.get(device.id) != basis:
                due_devices.append((device, basis))
    return due_devices

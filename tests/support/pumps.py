"""Synthetic pump readings with obvious faults, and helpers to load them, run the job and read the results."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import select

from monitor.configuration import configure_device, configure_site
from monitor.core.models import NewLabel
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from monitor.storage import schema
from monitor.storage.devices import get_device_by_name, list_devices
from monitor.storage.labels import create_label
from monitor.transfer.exports import export_table
from monitor.worker.run import run_job

START = datetime(2024, 2, 29, tzinfo=UTC)  # a Thursday, as is the first day of each week of refits
HOUR = timedelta(hours=1)
RESULT_EXPORTS = ("hourly", "states", "scores", "findings", "events")

on_sqlite = pytest.mark.parametrize(
    "new_location", ["sqlite"], indirect=True
)  # for tests that do not depend on the database


def get_time(days, hours=0):
    return START + timedelta(days=days, hours=hours)


def make_pump_readings(days, seed=0, minutes=20, start=START):
    """Return healthy readings of four signals that follow one demand."""
    times = pd.date_range(start, periods=days * 1440 // minutes, freq=f"{minutes}min", unit="us")
    hours = np.asarray((times - START) / HOUR)
    demand = 1 + 0.2 * np.sin(hours * 2 * np.pi / 24) + 0.1 * np.sin(hours * 2 * np.pi / 67)
    signals = {"flow": 100 * demand, "current": 10 + 30 * demand, "pressure": 8 - 2 * demand, "heat": 50 + 10 * demand}
    noise = np.random.default_rng(seed).uniform(-1, 1, (len(times), 4)) * [1, 0.3, 0.02, 0.1]
    return (pd.DataFrame(signals, times) + noise).round(3)


def mask_period(readings, start, hours):
    return (readings.index >= start) & (readings.index < start + hours * HOUR)


def add_overheating(readings, start, hours=6):
    return readings.assign(heat=readings["heat"] + 12 * mask_period(readings, start, hours))


def drop_period(readings, start, hours):
    return readings[~mask_period(readings, start, hours)]


def select_before(readings, time):
    return readings[readings.index < time]


def load_readings(database, readings, device="pump", live=False):
    times = readings.index.to_numpy("M8[us]")
    batches = [Batch(device, signal, times, readings[signal].to_numpy()) for signal in readings]
    store_batches(database, "test", batches, live)


def analyse_readings(database, readings, device="pump", **options):
    load_readings(database, readings, device)
    assert run_job(database, **options) == []


def change_settings(database, device=None, rescore=False, **changes):
    with database.write() as connection:
        if device:
            configure_device(connection, get_device_by_name(connection, device).id, changes, "test", rescore)
        else:
            configure_site(connection, changes, "test", rescore)


def enable_detectors(database, *names):
    """Enable `relation` as the only voter, which keeps tests fast, and `names` without a vote."""
    change_settings(database, detectors=["relation", *names], voters=["relation"])
    return database


def label_span(database, start, end, verdict="fault", device="pump", author="tester", **fields):
    with database.write() as connection:
        device_id = get_device_by_name(connection, device).id
        label = NewLabel(device_id=device_id, start=start, end=end, verdict=verdict, author=author, **fields)
        return create_label(connection, label)


def label_event(database, event, verdict="fault"):
    span = event.start.to_pydatetime(), event.end.to_pydatetime()
    return label_span(database, *span, verdict, event.device, event_id=int(event.id))


def read_export(database, export_name, **filters):
    """Return the rows of an export whose columns equal `filters`."""
    with database.read() as connection:
        frame = pd.concat(export_table(connection, export_name, list_devices(connection)), ignore_index=True)
    for column, value in filters.items():
        frame = frame[frame[column] == value]
    return frame.reset_index(drop=True)


def list_events_at(database, time, **filters):
    """List the events that cover `time`, or start within 4 hours after it."""
    events = read_export(database, "events", **filters)
    return list(events[(events["start"] <= time + 4 * HOUR) & (time < events["end"])].itertuples())


def read_rows(database, name):
    table = schema.metadata.tables[name]
    with database.read() as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).all()


def dump_tables(database):
    """Return all rows by table, except those that change with every run."""
    return {
        name: read_rows(database, name)
        for name in schema.metadata.tables
        if name not in ("runs", "workers", "processors")
    }


def assert_same_results(database, other):
    """Assert that the result exports are exactly equal, except for event ids."""
    for export_name in RESULT_EXPORTS:
        left, right = (read_export(side, export_name).drop(columns="id", errors="ignore") for side in (database, other))
        pd.testing.assert_frame_equal(left, right, check_exact=True, obj=export_name)


def run_query(database, query, *arguments):
    with database.read() as connection:
        return query(connection, *arguments)


def run_statement(database, statement, *arguments, **options):
    with database.write() as connection:
        return statement(connection, *arguments, **options)

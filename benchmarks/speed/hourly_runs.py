"""Scenarios that run the scheduled job after each hour of readings, as the worker does, with the default detectors."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime
from statistics import median

import pandas as pd
import sqlalchemy as sa

from benchmarks.speed.fleets import MIDWEEK, ReadingsByDevice, simulate_readings
from benchmarks.speed.measurement import (
    BenchmarkContext,
    Metric,
    ScenarioOutput,
    format_scaling,
    get_memory_megabytes,
    list_process_tree,
    run_monitor,
)
from monitor.core.time import DAY, HOUR, WEEK, ceil_time
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from monitor.storage.database import Database
from monitor.worker.executors.base import Executor
from monitor.worker.executors.factory import create_executor
from monitor.worker.run import run_job
from monitor.worker.task import DEFAULT_TIME_LIMIT

WARMUP_RUNS, TIMED_RUNS = 2, 20


def measure_history_scaling(context: BenchmarkContext) -> ScenarioOutput:
    """Compare one year of history with ten, on one device."""
    year = context.scale_size(52) * WEEK
    readings = simulate_readings(device_count=1, history=10 * year, future=DAY)
    backfills, run_seconds = [], ([], [])
    with ExitStack() as stack:
        databases = [stack.enter_context(context.create_database()) for _ in range(2)]
        for database, history in zip(databases, (year, 10 * year), strict=True):
            _store_readings(database, readings, MIDWEEK - history, MIDWEEK)
            backfills.append(run_monitor(database.location, "run"))
            yield f"`run` on {history.days} days: {backfills[-1]}"
        executors = [stack.enter_context(_open_executor()) for _ in databases]
        for hour in pd.date_range(MIDWEEK, periods=WARMUP_RUNS + TIMED_RUNS, freq="h"):
            for database, executor, samples in zip(databases, executors, run_seconds, strict=True):
                _store_readings(database, readings, hour, hour + HOUR)
                samples.append(_time_job(database, executor))
    short_seconds, long_seconds = (median(samples[WARMUP_RUNS:]) for samples in run_seconds)
    ratio = f"{long_seconds / short_seconds:.2f}×"
    yield Metric("An hourly pass with ten years of history against one", "1.2× or less", ratio)
    yield Metric("`run` on ten years of history against one", "10× or less, under 2 GB", format_scaling(*backfills))


def measure_soak(context: BenchmarkContext) -> ScenarioOutput:
    """Look for leaks over six weeks of runs. The training spans are at their maximum, so the work is constant."""
    run_count, history = context.scale_size(1008), context.scale_size(52) * WEEK
    readings, samples = simulate_readings(device_count=2, history=history, future=run_count * HOUR), []
    with context.create_database() as database, _open_executor() as executor:
        _store_readings(database, readings, MIDWEEK - history, MIDWEEK)
        _time_job(database, executor)
        for hour in pd.date_range(MIDWEEK, periods=run_count, freq="h"):
            _store_readings(database, readings, hour, hour + HOUR)
            # The memory includes this process, which also holds the simulated readings.
            samples.append((hour, _time_job(database, executor), get_memory_megabytes(), _count_connections(database)))

    runs = pd.DataFrame(samples, columns=["hour", "seconds", "megabytes", "connections"])
    sixths = runs.groupby(runs.index * 6 // run_count).agg(
        {"seconds": "median", "megabytes": "max", "connections": "max"}
    )
    yield f"by sixths\n{sixths.round(3)}"
    changes = ", ".join(
        f"{sixths[column].iloc[0]:,.{digits}f} → {sixths[column].iloc[-1]:,.{digits}f} {unit}"
        for column, digits, unit in (("seconds", 3, "s"), ("megabytes", 0, "MB"), ("connections", 0, "connections"))
    )
    yield Metric(f"A soak of {run_count:,} passes: the first and the last sixth", "flat", changes)
    # The latest hour of readings is unfinished, so a run scores the hour before it.
    starts_week = [ceil_time(scored_hour, WEEK) == scored_hour for scored_hour in runs["hour"] - HOUR]
    ratio = runs.loc[starts_week, "seconds"].median() / runs["seconds"].median()
    yield Metric("Its first pass with each week's new models against the median", "no wait for a fit", f"{ratio:.1f}×")


def _store_readings(database: Database, readings: ReadingsByDevice, start: datetime, end: datetime) -> None:
    def generate_batches() -> Iterator[Batch]:
        for device_name, frame in readings.items():
            chunk = frame.iloc[slice(*frame.index.searchsorted([start, end]))]
            if not chunk.empty:
                for signal in chunk:
                    yield Batch(device_name, signal, chunk.index.to_numpy("M8[us]"), chunk[signal].to_numpy())

    store_batches(database, "benchmark", generate_batches())


def _open_executor() -> closing[Executor]:
    """Return the default executor of `monitor worker`."""
    return closing(create_executor(None, None, DEFAULT_TIME_LIMIT))


def _time_job(database: Database, executor: Executor) -> float:
    start = time.perf_counter()
    if failures := run_job(database, scheduled=True, executor=executor):
        raise RuntimeError(f"The job failed: {failures}")
    return time.perf_counter() - start


def _count_connections(database: Database) -> int:
    if database.is_sqlite:
        open_paths = [file.path for process in list_process_tree() for file in process.open_files()]
        return open_paths.count(database.url.database)
    with database.read() as connection:
        return connection.scalar(sa.text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"))

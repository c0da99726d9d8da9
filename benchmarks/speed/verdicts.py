"""The scenario that gives verdicts while other processes import and analyse history."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import cycle, product
from statistics import median

import pandas as pd
import sqlalchemy as sa

from benchmarks.databases import copy_devices
from benchmarks.speed.fleets import FleetKind, prepare_fleet
from benchmarks.speed.measurement import SEED, BenchmarkContext, Metric, ResourceUsage, ScenarioOutput, run_monitor
from monitor.core.enums import Role, Verdict
from monitor.review.verdicts import record_verdict
from monitor.simulator import simulate_plant
from monitor.storage import schema
from monitor.storage.database import Actor, Database

VERDICT_INTERVAL_SECONDS = 0.1
REVIEWED_DEVICE_COUNT = 300  # each has one event
WIDE_DEVICE_FILE_COUNT = 15  # files of the fleet whose signals also form one device


def measure_verdict_latency(context: BenchmarkContext) -> ScenarioOutput:
    """Import the fleet and a wide device, analyse them with two quick detectors, and replace and undo the wide file."""
    fleet_directory, wide_path = prepare_fleet(context, FleetKind.SIMULATED), context.work_directory / "wide.parquet"
    paths = sorted((fleet_directory / "readings").iterdir())[:WIDE_DEVICE_FILE_COUNT]
    frames = (pd.read_csv(path, index_col=0, parse_dates=True).add_prefix(f"{path.stem} ") for path in paths)
    pd.concat(frames, axis=1, sort=True).tz_localize(None).copy().reset_index().to_parquet(wide_path)
    reviewed_path = context.work_directory / "reviewed.parquet"
    readings = simulate_plant(SEED, days=5, device_count=1).devices[0].readings
    readings.drop(readings.index[200:400]).reset_index().to_parquet(reviewed_path)  # the silence is an event
    detector_options = "--detector", "relation", "--detector", "forecast", "--detector", "health"
    with context.create_database() as database, ThreadPoolExecutor(1) as executor:
        run_monitor(database.location, "ingest", reviewed_path)
        run_monitor(database.location, "run", *detector_options)
        copy_devices(database.location, {f"reviewed {index}": "reviewed" for index in range(REVIEWED_DEVICE_COUNT)})
        replacing_import_id = len(list((fleet_directory / "readings").iterdir())) + 3
        commands = {
            "a large import": ("ingest", fleet_directory / "readings", wide_path),
            "its backfill": ("run", *detector_options),
            "the replacement of its largest file": ("ingest", wide_path, "--timezone", "Asia/Tokyo"),
            "the undoing of that file": ("undo", replacing_import_id),
        }
        for activity, arguments in commands.items():
            command = executor.submit(run_monitor, database.location, *arguments)
            latencies = _time_verdicts_until_done(database, command)
            yield f"{activity}: {command.result()}"
            value = f"{max(latencies):.2f} s; median of {len(latencies):,}: {median(latencies):.3f} s"
            yield Metric(f"The slowest verdict during {activity}", "under 0.5 s", value)


def _time_verdicts_until_done(database: Database, command: Future[ResourceUsage]) -> list[float]:
    """Give a verdict on one event after the other, in the transaction that a page uses."""
    with database.read() as connection:
        event_ids = connection.scalars(sa.select(schema.events.c.id)).all()
    reviewer_database = database.with_actor(Actor("reviewer", Role.REVIEWER))
    verdicts, latencies = cycle(product([Verdict.FAULT, Verdict.UNSURE], event_ids)), []
    while not wait([command], VERDICT_INTERVAL_SECONDS).done:
        (verdict, event_id), start = next(verdicts), time.perf_counter()
        with reviewer_database.write() as connection:
            record_verdict(connection, [event_id], verdict, "reviewer", {})
        latencies.append(time.perf_counter() - start)
    return latencies

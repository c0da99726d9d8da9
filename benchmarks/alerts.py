"""Time of the two alert steps on a large site with a year of events. No alert is sent."""

import argparse
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.databases import add_postgres_option, create_empty_database
from benchmarks.result_cache import print_tables
from monitor.alerts.outbox import get_target_backlogs
from monitor.alerts.service import enqueue_event_alerts, send_due_alerts
from monitor.alerts.targets import add_alert_target
from monitor.core import names
from monitor.core.models import Checkpoint
from monitor.core.time import DAY, HOUR, floor_time, get_current_time
from monitor.storage import schema
from monitor.storage.checkpoints import save_checkpoints
from monitor.storage.database import Connection, Database
from monitor.storage.device_registration import register_readings

EVENTS_PER_DEVICE = 50
HISTORY = 365 * DAY


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_postgres_option(parser)
    parser.add_argument("--devices", type=int, default=1000, help="default: %(default)s")
    options = parser.parse_args(argv)
    with TemporaryDirectory() as directory, create_empty_database(Path(directory), options.postgres_url) as database:
        print_tables({"alerts": list(measure_alert_steps(database, options.devices))})


def measure_alert_steps(database: Database, device_count: int) -> Iterator[dict[str, object]]:
    def time_step(scenario: str, step: Callable[[Database], object], repeats: int = 5) -> dict[str, object]:
        cpu_seconds, wall_seconds = [], []
        for _ in range(repeats):
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            step(database)
            cpu_seconds.append(time.process_time() - cpu_start)
            wall_seconds.append(time.perf_counter() - wall_start)
        times = {"CPU, ms": 1000 * median(cpu_seconds), "wall, ms": 1000 * median(wall_seconds)}
        return {"scenario": scenario, "step": step.__name__, **times}

    current_hour = floor_time(get_current_time(), HOUR)
    with database.write() as connection:
        device_ids = create_site(connection, device_count, current_hour)
    yield time_step("no target", enqueue_event_alerts)
    yield time_step("no target", send_due_alerts)

    with database.write() as connection:
        add_alert_target(connection, "crew", {"url": "MONITOR_SECRET_UNUSED"}, "benchmark")
    yield time_step("nothing new", enqueue_event_alerts)
    yield time_step("nothing new", send_due_alerts)

    with database.write() as connection:
        connection.execute(schema.events.insert(), [build_event(device_id, current_hour) for device_id in device_ids])
        mark_analysed(connection, device_ids, current_hour)
    yield time_step("a new event on every device", enqueue_event_alerts, repeats=1)
    yield time_step("after that", enqueue_event_alerts)
    with database.read() as connection:
        assert get_target_backlogs(connection)["crew"].alerts == device_count


def create_site(connection: Connection, device_count: int, current_hour: datetime) -> list[int]:
    """Insert devices whose events all ended at least 6 hours ago, and return their ids."""
    device_ids = [
        register_readings(connection, f"pump {index}", {"flow": ""}, current_hour - HISTORY, current_hour, False)
        for index in range(device_count)
    ]
    ages = np.random.default_rng(0).integers(6, HISTORY // HOUR, EVENTS_PER_DEVICE * device_count).tolist()
    events = [build_event(device_id, current_hour - age * HOUR) for device_id, age in zip(cycle(device_ids), ages)]
    connection.execute(schema.events.insert(), events)
    mark_analysed(connection, device_ids, current_hour - HOUR)
    return device_ids


def build_event(device_id: int, end: datetime) -> dict[str, object]:
    times = {"start": end - 5 * HOUR, "end": end, "raised_at": end - 4 * HOUR, "created_at": end, "ongoing": False}
    ranking = {"kind": "process", "severity": "medium", "priority": 3.0, "status": "candidate", "unassessed": 0}
    return {"device_id": device_id, "sentence": "flow unusual", "detectors": [], "signals": []} | times | ranking


def mark_analysed(connection: Connection, device_ids: list[int], until: datetime) -> None:
    for device_id in device_ids:
        save_checkpoints(connection, device_id, {names.EVENTS: Checkpoint(until)})

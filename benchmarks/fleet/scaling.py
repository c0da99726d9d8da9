"""The CPU time of the whole job for one type of several sizes, on local processes and on Dask.

The devices have 25 days of hourly readings, and run `relation` and `sisters`. One in 50 has a hot bearing from its
first reading, one in 50 is new, and one in three has the same brief disturbance. For Dask, they are loaded in reverse
order. Equal hashes mean equal events.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
import psutil

from benchmarks.databases import add_postgres_option, create_empty_database
from benchmarks.fleet.simulation import SimulatedFleet
from benchmarks.result_cache import print_tables
from benchmarks.speed.measurement import list_process_tree
from monitor.configuration import configure_site
from monitor.core.time import DAY, HOUR
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from monitor.storage.database import Database
from monitor.storage.devices import list_devices
from monitor.transfer.exports import export_table
from monitor.worker.executors.base import Executor
from monitor.worker.executors.cluster import DaskExecutor
from monitor.worker.executors.local import LocalExecutor
from monitor.worker.run import run_job

_DAYS, _PROCESS_COUNT = 25, 2
_DETECTORS = ["relation", "sisters"]
_HASHED_COLUMNS = ["device", "start", "end", "raised_at", "status", "detectors", "signals", "sentence"]


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--devices", type=int, nargs="+", default=[100, 1000], help="default: %(default)s")
    parser.add_argument("--executors", nargs="+", choices=["local", "dask"], default=["local", "dask"])
    add_postgres_option(parser)
    options = parser.parse_args(argv)
    rows = []
    for device_count in options.devices:
        readings = simulate_type(device_count)
        for name in options.executors:
            with TemporaryDirectory() as path, create_empty_database(Path(path), options.postgres_url) as database:
                load_type(database, dict(reversed(readings.items())) if name == "dask" else readings)
                rows.append({"devices": device_count, "executor": name, **measure_job(database, name)})
                print(rows[-1], file=sys.stderr, flush=True)
    print_tables({"fleet-scaling": rows})


def simulate_type(device_count: int) -> dict[str, pd.DataFrame]:
    """Give one simulated pump the gains and the noise of many sensors, which is faster than simulating each."""
    fleet, rng, readings = SimulatedFleet(0, _DAYS), np.random.default_rng(0), {}
    original = fleet.simulate_device("pump", {})[0].resample(HOUR).mean()
    for index in range(device_count):
        frame = original * rng.normal(1, 0.01, original.shape[1]) * rng.normal(1, 0.002, original.shape)
        days = (frame.index - frame.index[0]) / DAY
        frame["bearing_temperature"] += 15 * (index % 50 == 1)
        frame["discharge_pressure"] *= np.where((days // 0.25 == 4 * 23) & (index % 3 == 0), 0.6, 1)
        readings[f"pump-{index:04}"] = frame[days >= 22 * (index % 50 == 2)].round(3)
    return readings


def load_type(database: Database, readings: dict[str, pd.DataFrame]) -> None:
    with database.write() as connection:
        configure_site(connection, {"detectors": _DETECTORS, "voters": _DETECTORS}, "benchmark", False)
    batches = (
        Batch(device, signal, frame.index.to_numpy("M8[us]"), frame[signal].to_numpy())
        for device, frame in readings.items()
        for signal in frame
    )
    store_batches(database, "benchmark", batches, False)


def measure_job(database: Database, executor_name: str) -> dict[str, object]:
    with open_executor(executor_name) as executor:
        started_at = _get_cpu_seconds()
        if failures := run_job(database, executor=executor):
            raise RuntimeError(f"The job failed: {failures}")
        cpu_seconds = _get_cpu_seconds() - started_at
    with database.read() as connection:
        events = pd.concat(export_table(connection, "events", list_devices(connection)))[_HASHED_COLUMNS]
    return {
        "CPU seconds": cpu_seconds,
        "events": len(events),
        "queued": int((events["status"] == "candidate").sum()),
        "from sisters": int(events["detectors"].str.contains("sisters").sum()),
        "hash": joblib.hash(events.sort_values(["device", "start", "signals"]).to_csv(index=False))[:8],
    }


@contextmanager
def open_executor(name: str) -> Iterator[Executor]:
    if name == "local":
        with closing(LocalExecutor(_PROCESS_COUNT)) as executor:
            yield executor
        return
    from distributed import LocalCluster  # an optional dependency

    options = {"threads_per_worker": 1, "processes": False, "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=_PROCESS_COUNT, host="127.0.0.1", **options) as cluster,
        closing(DaskExecutor(cluster.scheduler_address)) as executor,
    ):
        yield executor


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process and its descendants, running or finished."""
    total = 0.0
    for process in list_process_tree():
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total

"""Scenarios that load history into a new database and analyse it, through the command line."""

import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.databases import get_database_size
from benchmarks.speed.fleets import SIGNALS_PER_DEVICE, FleetKind, prepare_fleet
from benchmarks.speed.measurement import (
    SEED,
    BenchmarkContext,
    Metric,
    MissingOptionError,
    ResourceUsage,
    ScenarioOutput,
    format_scaling,
    format_speedup,
    run_monitor,
    run_python,
)
from monitor.simulator import simulate_plant, write_plant
from monitor.storage.database import Database

CASE_STUDY_OPTIONS = ("--detector", "dbscan", "--detector", "peaks")
EVENT_COLUMNS = ["device", "kind", "start", "end", "severity", "detectors", "signals"]
PLACEHOLDER = -9999
BASELINE_SCRIPT = """
import pathlib, sys
from benchmarks.baselines import detect_baseline_events
detect_baseline_events(pathlib.Path(sys.argv[1]), sys.argv[2])
"""


class Backfill(NamedTuple):
    ingest: ResourceUsage
    run: ResourceUsage
    database_bytes: int

    @property
    def total(self) -> ResourceUsage:
        return self.ingest + self.run

    def __str__(self) -> str:
        return f"ingest {self.ingest}; run {self.run}"


def measure_fleet(context: BenchmarkContext, kind: FleetKind) -> ScenarioOutput:
    """Compare the detectors `dbscan` and `peaks`, and then all default ones, with the baselines of those two names."""
    directory = prepare_fleet(context, kind)
    baseline = _run_baselines(directory)
    yield f"baselines {baseline}"
    warm_up_caches(context)
    backfill = run_backfill(context, [directory / "readings"], *CASE_STUDY_OPTIONS)
    yield str(backfill)
    title = f"`ingest` and `run` of `dbscan` and `peaks` on the {kind}: speed against the baselines'"
    yield Metric(title, "3× or more", format_speedup(baseline, backfill.total))

    backfill = run_backfill(context, [directory / "readings"])
    yield str(backfill)
    title = f"With all default detectors on the {kind}: time against the baselines'"
    yield Metric(title, "2.5× or less", format_scaling(baseline, backfill.total))
    size = _format_bytes_per_reading(backfill, directory / "readings")
    yield Metric(f"Bytes a reading of the {kind}, for the whole database after that", "6 or less", size)


def measure_full_precision(context: BenchmarkContext) -> ScenarioOutput:
    paths = sorted((prepare_fleet(context, FleetKind.SIMULATED) / "readings").iterdir())[: context.scale_size(4)]
    directory = context.work_directory / "precise"
    _write_full_precision_copies(paths, directory)
    size = _format_bytes_per_reading(run_backfill(context, [directory]), directory)
    yield Metric("Bytes a reading for values of 16 digits", "", size)


def measure_plant_set(context: BenchmarkContext) -> ScenarioOutput:
    """Go from a real plant's files to its events, with this version and with the release."""
    if not (context.plant_set and context.release_directory):
        raise MissingOptionError("--plant-set and --release")
    files = sorted((context.plant_set / "readings").iterdir())
    usages = []
    for checkout in (context.release_directory, None):
        warm_up_caches(context, checkout)
        backfill = run_backfill(context, files[: context.scale_size(len(files))], checkout=checkout)
        usages.append(backfill.total)
        yield f"{checkout or 'this version'}: {backfill}"
    title = f"The plant set `{context.plant_set.name}`, files to events: speed against the release"
    yield Metric(title, "3× or more", format_speedup(*usages))


def measure_parallel_ingest(context: BenchmarkContext) -> ScenarioOutput:
    """Load the simulated fleet's files with the CPU affinity of one core, and of all."""
    directory, cores, usages = prepare_fleet(context, FleetKind.SIMULATED), os.sched_getaffinity(0), []
    for allowed_cores in ({min(cores)}, cores):
        os.sched_setaffinity(0, allowed_cores)
        with context.create_location() as location:
            usages.append(run_monitor(location, "ingest", directory / "readings"))
    yield Metric(
        f"`ingest` of many files: speed on {len(cores)} cores against one", "all cores", format_speedup(*usages)
    )


def measure_dask_events(context: BenchmarkContext) -> ScenarioOutput:
    """Compare the events of local processes with those of a Dask cluster on this machine."""
    from distributed import LocalCluster

    directory, exports = context.work_directory / "dask", []
    write_plant(simulate_plant(SEED, days=70, device_count=context.scale_size(4) + 1), directory)
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp", dashboard_address=None
    ) as cluster:
        for options in ((), ("--dask", cluster.scheduler_address)):
            with context.create_location() as location:
                run_monitor(location, "ingest", directory / "readings")
                run_monitor(location, "run", *options)
                run_monitor(location, "export", "events", "--out", directory / "events.csv")
            exports.append(pd.read_csv(directory / "events.csv")[EVENT_COLUMNS])
    matches = pd.merge(*exports, how="outer", indicator=True)["_merge"] == "both"
    yield Metric("Events that are equal on Dask and in local processes", "all", f"{matches.sum()} of {len(matches)}")


def measure_signal_scaling(context: BenchmarkContext) -> ScenarioOutput:
    """Backfill one device that has the signals of many simulated ones."""
    max_signals = context.scale_size(300)
    plant = simulate_plant(SEED, days=context.scale_size(365), device_count=max_signals // SIGNALS_PER_DEVICE + 1)
    frames = [device.readings.add_prefix(f"{device.name} ") for device in plant.devices]
    readings, path = pd.concat(frames, axis=1, sort=True), context.work_directory / "wide.parquet"
    usages = []
    for signal_count in (max_signals // 10, max_signals):
        readings.iloc[:, :signal_count].reset_index().to_parquet(path)
        backfill = run_backfill(context, [path])
        usages.append(backfill.total)
        yield f"{signal_count} signals: {backfill}"
    title = f"A year of {max_signals} signals against {max_signals // 10}"
    yield Metric(title, "10× or less, under 2 GB", format_scaling(*usages))


def _write_full_precision_copies(paths: list[Path], output_directory: Path) -> None:
    """Perturb each value so that none has a short decimal form, as after a unit conversion."""
    output_directory.mkdir(exist_ok=True)
    for path in paths:
        readings = pd.read_csv(path, index_col=0, na_values=[PLACEHOLDER])
        (readings * np.random.default_rng(SEED).normal(1, 1e-4, readings.shape)).to_csv(output_directory / path.name)


def _format_bytes_per_reading(backfill: Backfill, readings_directory: Path) -> str:
    reading_count = sum(pd.read_csv(path, index_col=0).count().sum() for path in readings_directory.iterdir())
    return f"{backfill.database_bytes / reading_count:.1f}"


def _run_baselines(plant_directory: Path) -> ResourceUsage:
    dbscan, peaks = (run_python("-c", BASELINE_SCRIPT, plant_directory, name) for name in ("dbscan", "peaks"))
    return dbscan + peaks


def warm_up_caches(context: BenchmarkContext, checkout: Path | None = None) -> None:
    """Have Python and numba compile their code, which only the first run after installing does."""
    directory = context.work_directory / "warm-up"
    write_plant(simulate_plant(SEED, days=30, device_count=1), directory)
    run_backfill(context, [directory / "readings"], *CASE_STUDY_OPTIONS, checkout=checkout)


def run_backfill(
    context: BenchmarkContext, paths: list[Path], *run_options: str, checkout: Path | None = None
) -> Backfill:
    with context.create_location() as location:
        ingest = run_monitor(location, "ingest", *paths, checkout=checkout)
        run = run_monitor(location, "run", *run_options, checkout=checkout)
        with closing(Database(location)) as database:
            return Backfill(ingest, run, get_database_size(database))

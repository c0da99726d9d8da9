"""Speed, size and scaling on the simulated plant: the table of docs/benchmarks/speed.md.

All scenarios take about 40 minutes for each database. The results of each finished scenario are cached in the work
directory, so an interrupted run resumes, and the table shows all cached results. Delete that directory after changing
the code. Details go to standard error. The scenario `lists` needs Chromium and the `dev` extra, and `dask` the extra of
that name.
"""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.databases import add_postgres_option
from benchmarks.result_cache import print_tables
from benchmarks.speed import backfills
from benchmarks.speed.devices import measure_device_scaling
from benchmarks.speed.fleets import FleetKind
from benchmarks.speed.hourly_runs import measure_history_scaling, measure_soak
from benchmarks.speed.lists import measure_lists
from benchmarks.speed.measurement import BenchmarkContext, Metric, MissingOptionError
from benchmarks.speed.verdicts import measure_verdict_latency

SCENARIOS = {
    "fleet": partial(backfills.measure_fleet, kind=FleetKind.SIMULATED),
    "walks": partial(backfills.measure_fleet, kind=FleetKind.RANDOM_WALKS),
    "precision": backfills.measure_full_precision,
    "plant": backfills.measure_plant_set,
    "devices": measure_device_scaling,
    "dask": backfills.measure_dask_events,
    "ingest": backfills.measure_parallel_ingest,
    "verdicts": measure_verdict_latency,
    "history": measure_history_scaling,
    "signals": backfills.measure_signal_scaling,
    "soak": measure_soak,
    "lists": measure_lists,
}
BACKENDS = "SQLite", "Postgres"


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "scenarios", nargs="*", metavar="SCENARIO", choices=SCENARIOS, help="any of %(choices)s (default: all)"
    )
    add_postgres_option(parser)
    parser.add_argument("--release", type=resolve_path, metavar="DIRECTORY", help="a checkout of release 0.1.0")
    parser.add_argument("--plant-set", type=resolve_path, metavar="DIRECTORY", help="real data, with readings/")
    parser.add_argument("--devices", type=int, default=1000, help="of the largest hourly pass (default: %(default)s)")
    parser.add_argument("--small", action="store_true", help="use an eighth of each size, to try the command")
    parser.add_argument("--work-directory", type=Path, default=".cache/speed", help="default: %(default)s")
    options = parser.parse_intermixed_args(argv)

    work_directory = options.work_directory.resolve() / ("small" if options.small else "full")
    work_directory.mkdir(parents=True, exist_ok=True)
    context = BenchmarkContext(
        work_directory, options.postgres_url, options.small, options.release, options.plant_set, options.devices
    )
    for scenario in options.scenarios or SCENARIOS:
        cache_path = get_cache_path(work_directory, scenario, "Postgres" if options.postgres_url else "SQLite")
        if not cache_path.exists():
            try:
                cache_path.write_text(json.dumps(run_scenario(context, scenario)), encoding="utf-8")
            except MissingOptionError as error:
                print(f"{scenario}: skipped, since it needs {error}", file=sys.stderr)
    if rows := read_cached_rows(work_directory):
        print_tables({"Speed and size": rows})


def resolve_path(text: str) -> Path:
    return Path(text).resolve()


def get_cache_path(work_directory: Path, scenario: str, backend: str) -> Path:
    return work_directory / f"{scenario}-{backend}.json"


def run_scenario(context: BenchmarkContext, scenario: str) -> list[Metric]:
    start, metrics = time.monotonic(), []
    for output in SCENARIOS[scenario](context):
        print(f"{scenario}: {output}", file=sys.stderr, flush=True)
        if isinstance(output, Metric):
            metrics.append(output)
    print(f"{scenario}: took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return metrics


def read_cached_rows(work_directory: Path) -> list[dict[str, object]]:
    """Return one row for each metric, with a column for each backend."""
    rows_by_title: dict[str, dict[str, object]] = {}
    for scenario in SCENARIOS:
        for backend in BACKENDS:
            cache_path = get_cache_path(work_directory, scenario, backend)
            if cache_path.exists():
                for title, target, value in json.loads(cache_path.read_text(encoding="utf-8")):
                    empty_row = {"What": title, "Target": target, **dict.fromkeys(BACKENDS, "not run")}
                    rows_by_title.setdefault(title, empty_row)[backend] = value
    return list(rows_by_title.values())

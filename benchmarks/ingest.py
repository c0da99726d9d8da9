"""Loading CSV files into the database.

speed  Values per second against `pandas.DataFrame.to_sql`, on SQLite and, with --postgres, also on Postgres.
size   Time and peak memory of `monitor ingest` as the file grows. The file is written to the temporary directory.
small  The storage and CPU time of a watched directory of one-row files, and the CPU time of a pass without new files.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from benchmarks.databases import add_postgres_option, create_empty_database
from benchmarks.result_cache import print_tables
from monitor.ingest.files import load_file
from monitor.ingest.pull import pull_source
from monitor.ingest.sources import save_source
from monitor.storage.database import Database
from monitor.storage.readings import read_readings
from monitor.storage.watched_files import get_watched_files, save_watched_files

SIGNAL_COUNT = 20
CHUNK_ROWS = 50_000
REPEATS = 3
IDLE_FILE_COUNT = 100_000


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "measurement", nargs="?", choices=["speed", "size", "small"], default="speed", help="default: speed"
    )
    add_postgres_option(parser)
    parser.add_argument("--gigabytes", type=float, default=2, help="the largest file of `size` (default: %(default)s)")
    parser.add_argument("--files", type=int, default=500, help="loaded by `small` (default: %(default)s)")
    options = parser.parse_args(argv)
    with TemporaryDirectory() as directory:
        if options.measurement == "speed":
            rows = measure_speed(Path(directory), options.postgres_url)
        elif options.measurement == "small":
            rows = measure_small_files(Path(directory), options.files)
        else:
            rows = measure_scaling(Path(directory), options.gigabytes)
        print_tables({options.measurement: list(rows)})


def generate_chunk(first_row: int, interval_seconds: int) -> pd.DataFrame:
    """Return `CHUNK_ROWS` rows of noisy random walks, rounded to three decimals."""
    rng, shape = np.random.default_rng(first_row), (CHUNK_ROWS, SIGNAL_COUNT)
    values = (100 + rng.normal(0, 0.05, shape).cumsum(axis=0) + rng.normal(0, 1, shape)).round(3)
    timestamps = np.datetime64("2022-01-01", "s") + (first_row + np.arange(CHUNK_ROWS)) * interval_seconds
    return pd.DataFrame({"time": timestamps} | {f"signal_{index}": values[:, index] for index in range(SIGNAL_COUNT)})


def load_with_monitor(database: Database, path: Path) -> None:
    load_file(database, path, {"timezone": "UTC"})


def load_with_pandas(database: Database, path: Path) -> None:
    frame = pd.read_csv(path, parse_dates=["time"])
    long_frame = frame if "value" in frame else frame.melt("time", var_name="signal")
    with sa.create_engine(database.url, poolclass=sa.NullPool).begin() as connection:
        long_frame.to_sql("long_form", connection, index=False)


def measure_speed(directory: Path, postgres_url: str | None) -> Iterator[dict[str, object]]:
    wide_frame = generate_chunk(0, interval_seconds=60)
    wide_frame.to_csv(directory / "wide.csv", index=False)
    wide_frame.melt("time", var_name="signal").sort_values("time").to_csv(directory / "long.csv", index=False)

    def measure_rate(load: Callable[[Database, Path], None], layout: str, server_url: str | None) -> float:
        with create_empty_database(directory, server_url) as database:
            start = time.perf_counter()
            load(database, directory / f"{layout}.csv")
            return CHUNK_ROWS * SIGNAL_COUNT / (time.perf_counter() - start)

    for server_url in (None, postgres_url) if postgres_url else (None,):
        for layout in ("wide", "long"):
            # The loaders alternate, so that other load on the machine affects both.
            loaders = load_with_monitor, load_with_pandas
            rates = [[measure_rate(load, layout, server_url) for load in loaders] for _ in range(REPEATS)]
            monitor_rate, pandas_rate = map(median, zip(*rates, strict=True))
            yield {
                "database": "Postgres" if server_url else "SQLite",
                "file": layout,
                "monitor, values/s": monitor_rate,
                "pandas, values/s": pandas_rate,
                "ratio": monitor_rate / pandas_rate,
            }


def measure_scaling(directory: Path, max_gigabytes: float) -> Iterator[dict[str, object]]:
    path, row_count = directory / "large.csv", 0
    path.touch()
    for fraction in (1 / 8, 1 / 2, 1):
        while path.stat().st_size < fraction * max_gigabytes * 1e9:
            chunk = pa.Table.from_pandas(generate_chunk(row_count, interval_seconds=10))
            with path.open("ab") as file:
                pyarrow.csv.write_csv(chunk, file, pyarrow.csv.WriteOptions(include_header=row_count == 0))
            row_count += CHUNK_ROWS
        yield measure_ingest_command(path, row_count * SIGNAL_COUNT, directory / f"{fraction}.db")


def measure_ingest_command(path: Path, value_count: int, database_path: Path) -> dict[str, object]:
    command = [sys.executable, "-m", "monitor", "ingest", str(path), "--timezone", "UTC", "--db", str(database_path)]
    start, peak_bytes, cpu_seconds = time.perf_counter(), 0, 0.0
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):  # the process may exit between the calls
                peak_bytes, cpu_seconds = max(peak_bytes, process.memory_info().rss), sum(process.cpu_times()[:2])
            time.sleep(0.01)
        output = process.stdout.read()
    if f"{value_count:,} new readings" not in output:
        raise RuntimeError(f"Expected {value_count:,} new readings, but `monitor ingest` printed: {output}")
    gigabytes = path.stat().st_size / 1e9
    return {
        "file, GB": gigabytes,
        "values": f"{value_count:,}",
        "seconds": time.perf_counter() - start,
        "CPU seconds": cpu_seconds,
        "CPU seconds per GB": cpu_seconds / gigabytes,
        "peak memory, MB": peak_bytes / 1e6,
    }


def measure_small_files(directory: Path, file_count: int) -> Iterator[dict[str, object]]:
    """Load the same rows from a file each, and from one file."""
    header, *lines = generate_chunk(0, interval_seconds=600)[:file_count].to_csv(index=False).splitlines(keepends=True)
    for name, texts in {"many": lines, "one": ["".join(lines)]}.items():
        paths = [directory / name / f"{index:06}.csv" for index in range(len(texts))]
        paths[0].parent.mkdir()
        for path, text in zip(paths, texts, strict=True):
            path.write_text(header + text)
            os.utime(path, (0, 0))
        with closing(Database(directory / f"{name}.db")) as database:
            yield measure_directory(database, paths, len(lines) * SIGNAL_COUNT)


def measure_directory(database: Database, paths: list[Path], value_count: int) -> dict[str, object]:
    def measure_cpu_seconds(function: Callable[[], object], repeats: int = REPEATS) -> float:
        return min(timeit.repeat(function, timer=time.process_time, repeat=repeats, number=1))

    def get_stored_bytes() -> int:
        with database.read() as connection:
            return connection.exec_driver_sql(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).scalar_one()

    def read_device() -> None:
        with database.read() as connection:
            assert (
                sum(len(read_readings(connection, "pump", f"signal_{index}")) for index in range(SIGNAL_COUNT))
                == value_count
            )

    pull_directory = partial(pull_source, database, "drop", lambda activity, fraction: None)
    with database.write() as connection:
        save_source(connection, "drop", "files", {"folder": paths[0].parent, "device": "pump", "timezone": "UTC"}, "")
    initial_bytes = get_stored_bytes()
    row = {
        "files": len(paths),
        "load, CPU seconds": measure_cpu_seconds(pull_directory, 1),
        "bytes per reading": (get_stored_bytes() - initial_bytes) / value_count,
        "read, CPU ms": 1000 * measure_cpu_seconds(read_device),
    }
    if len(paths) > 1:
        add_loaded_files(database, paths[0], IDLE_FILE_COUNT - len(paths))
        row[f"idle pass with {IDLE_FILE_COUNT:,} files, CPU seconds"] = measure_cpu_seconds(pull_directory)
    return row


def add_loaded_files(database: Database, path: Path, count: int) -> None:
    """Copy a loaded file together with its row, which is faster than loading that many files."""
    copies = [path.with_name(f"copy{index}.csv") for index in range(count)]
    for copy in copies:
        shutil.copy2(path, copy)
    with database.write() as connection:
        [file] = get_watched_files(connection, "drop", [str(path)]).values()
        save_watched_files(connection, (replace(file, path=str(copy)) for copy in copies))

"""What the speed scenarios share: their context, their results, and the time and memory of processes."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import NamedTuple

import psutil

import monitor
from benchmarks.databases import create_database_location, create_empty_database
from monitor.storage.database import Database

SEED = 12  # held out: no optimization was tuned on this plant
MEMORY_SAMPLING_SECONDS = 0.3


class MissingOptionError(Exception):
    """A scenario needs the command-line options that the message names."""


class Metric(NamedTuple):
    """A row of the report."""

    title: str
    target: str
    value: str

    def __str__(self) -> str:
        return f"{self.title}: {self.value}"


type ScenarioOutput = Iterator[Metric | str]  # a string is a detail for the log


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of `get_memory_megabytes`

    def __add__(self, other: ResourceUsage) -> ResourceUsage:
        """Return the usage of running one after the other."""
        cpu_seconds = self.cpu_seconds + other.cpu_seconds
        return ResourceUsage(self.seconds + other.seconds, cpu_seconds, max(self.megabytes, other.megabytes))

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU time, {self.megabytes:.0f} MB)"


@dataclass(frozen=True)
class BenchmarkContext:
    work_directory: Path
    postgres_url: str | None  # None for SQLite
    is_small: bool
    release_directory: Path | None  # a checkout of the release to compare with
    plant_set: Path | None  # a directory with readings/
    device_count: int  # of the largest hourly pass

    def create_location(self) -> AbstractContextManager[str]:
        return create_database_location(self.work_directory, self.postgres_url)

    def create_database(self) -> AbstractContextManager[Database]:
        return create_empty_database(self.work_directory, self.postgres_url)

    def scale_size(self, full_size: int) -> int:
        return math.ceil(full_size / 8) if self.is_small else full_size


def list_process_tree(pid: int | None = None) -> list[psutil.Process]:
    """Return the process `pid`, by default this one, and its descendants."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def get_memory_megabytes(pid: int | None = None) -> float:
    """Return the resident memory of a process tree, with its shared libraries counted once."""
    memory_infos = [process.memory_info() for process in list_process_tree(pid)]
    private_bytes = sum(info.rss - info.shared for info in memory_infos)
    return (private_bytes + max(info.shared for info in memory_infos)) / 2**20


def run_python(*arguments: object, **variables: str) -> ResourceUsage:
    """Run Python with `arguments` and the additional environment `variables`, and raise if it fails."""
    command, memory_samples, has_exited = [sys.executable, *map(str, arguments)], [0.0], Event()
    environment = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has cached bytecode

    def sample_memory(pid: int) -> None:
        while not has_exited.wait(MEMORY_SAMPLING_SECONDS):
            with suppress(psutil.Error):
                memory_samples.append(get_memory_megabytes(pid))

    cpu_start, wall_start = _get_child_cpu_seconds(), time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        Thread(target=sample_memory, args=[process.pid], daemon=True).start()
        _, log = process.communicate()
    has_exited.set()
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}: {log.decode()}")
    return ResourceUsage(time.perf_counter() - wall_start, _get_child_cpu_seconds() - cpu_start, max(memory_samples))


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_monitor(location: str, *arguments: object, checkout: Path | None = None, **variables: str) -> ResourceUsage:
    """Run `monitor` on the database at `location`: that of `checkout`, or else the one that this process imports."""
    source_directory = checkout or Path(monitor.__file__).parents[1]
    return run_python(
        "-P", "-m", "monitor", *arguments, MONITOR_DB=location, PYTHONPATH=str(source_directory), **variables
    )


def format_speedup(reference: ResourceUsage, usage: ResourceUsage) -> str:
    return f"{reference.seconds / usage.seconds:.1f}× ({usage.seconds:.1f} s against {reference.seconds:.1f})"


def format_scaling(small: ResourceUsage, large: ResourceUsage) -> str:
    return f"{large.seconds / small.seconds:.1f}× ({large.seconds:.0f} s, {large.megabytes:,.0f} MB)"

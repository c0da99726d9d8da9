"""The scenario of an hourly pass over many devices. It uses only commands, so that it also runs on the release."""

from collections.abc import Sequence
from datetime import datetime
from itertools import batched
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.databases import copy_devices
from benchmarks.speed.fleets import MIDWEEK, simulate_readings
from benchmarks.speed.measurement import (
    BenchmarkContext,
    Metric,
    ResourceUsage,
    ScenarioOutput,
    format_scaling,
    format_speedup,
    run_monitor,
)
from monitor.core.time import DAY, HOUR, WEEK

ORIGINAL_COUNT = 5
DEVICES_PER_FILE = 5000  # a file may have 50,000 signals
HISTORY = 10 * WEEK  # more than an hourly pass reads


def measure_device_scaling(context: BenchmarkContext) -> ScenarioOutput:
    count = context.scale_size(context.device_count)
    with context.create_location() as location:
        site = _CopiedSite(context, location, checkout=None)
        small, large = site.measure_pass(count // 10), site.measure_pass(count)
        yield f"{count // 10} devices: {small}; {count} devices: {large}; nothing new: {site.run_command('run')}"
        command_seconds = {
            command: median(site.run_command(command).seconds for _ in range(3)) for command in ("--help", "status")
        }
    if context.release_directory:
        with context.create_location() as location:
            reference = _CopiedSite(context, location, context.release_directory).measure_pass(count)
        yield f"the release: {reference}"
        title = f"An hourly pass over {count:,} devices: speed against the release"
        yield Metric(title, "4× or more", format_speedup(reference, large))
    yield Metric(f"The peak memory of the pass over {count:,} devices", "1 GB or less", f"{large.megabytes:,.0f} MB")
    yield Metric(f"Its time against {count // 10:,} devices", "10× or less", format_scaling(small, large))
    yield Metric("The same in CPU time", "10× or less", f"{large.cpu_seconds / small.cpu_seconds:.1f}×")
    for command, seconds in command_seconds.items():
        yield Metric(f"`monitor {command}` with those devices", "under 1 s", f"{seconds:.2f} s")


class _CopiedSite:
    """A site of five analysed devices, and copies of them."""

    def __init__(self, context: BenchmarkContext, location: str, checkout: Path | None) -> None:
        self._location, self._checkout, self._directory = location, checkout, context.work_directory
        self._readings = simulate_readings(ORIGINAL_COUNT, HISTORY, future=DAY)
        self._original_names = {name: name for name in self._readings}  # by device name
        self._loaded_until = MIDWEEK - HISTORY
        self._load_readings(MIDWEEK)
        self.run_command("run")

    def measure_pass(self, device_count: int) -> ResourceUsage:
        """Enlarge the site to `device_count`, load another hour of readings, and return the usage of `monitor run`."""
        originals: Sequence[str] = list(self._readings)
        copies = {
            f"copy {index}": originals[index % len(originals)]
            for index in range(len(self._original_names), device_count)
        }
        copy_devices(self._location, copies)
        self._original_names |= copies
        self.run_command("run")  # compares the copies with their sisters
        self._load_readings(self._loaded_until + HOUR)
        return self.run_command("run")

    def run_command(self, *arguments: object) -> ResourceUsage:
        return run_monitor(self._location, *arguments, checkout=self._checkout)

    def _load_readings(self, end: datetime) -> None:
        rows_by_original = {
            name: frame[(frame.index >= self._loaded_until) & (frame.index < end)]
            .melt(var_name="signal", ignore_index=False)
            .dropna()
            for name, frame in self._readings.items()
        }
        paths = []
        for index, devices in enumerate(batched(self._original_names.items(), DEVICES_PER_FILE, strict=False)):
            paths.append(self._directory / f"readings until {end:%Y-%m-%d %H}, part {index}.parquet")
            rows = pd.concat(rows_by_original[original].assign(device=name) for name, original in devices)
            rows.reset_index().to_parquet(paths[-1])
        self.run_command("ingest", *paths, "--device-column", "device", "--signal-column", "signal")
        self._loaded_until = end

"""The generated readings that the scenarios load."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measurement import SEED, BenchmarkContext
from monitor.core.time import DAY, WEEK, ceil_time
from monitor.simulator import simulate_plant, write_plant

type ReadingsByDevice = dict[str, pd.DataFrame]

SIGNALS_PER_DEVICE = 7
# A run scores the refit week up to its latest hour, so the middle of a week gives the average cost.
MIDWEEK = ceil_time(datetime(2025, 6, 1, tzinfo=UTC), WEEK) + 3.5 * DAY
WALK_COUNT = 3
WALK_STEP_SIZE = 0.02  # a walk moves by 4.6 in a year
NOISE_SIZE = 0.3


class FleetKind(StrEnum):
    SIMULATED = "simulated fleet"
    RANDOM_WALKS = "random walks"


def prepare_fleet(context: BenchmarkContext, kind: FleetKind) -> Path:
    """Write the fleet's CSV files unless an earlier scenario has, and return the directory that has readings/."""
    directory, days, device_count = context.work_directory / kind, context.scale_size(365), context.scale_size(16)
    if not (completion_marker := directory / "complete").exists():
        if kind is FleetKind.SIMULATED:
            write_plant(simulate_plant(SEED, days=days, device_count=device_count), directory)
        else:
            _write_random_walks(directory / "readings", days, device_count)
        completion_marker.touch()
    return directory


def simulate_readings(device_count: int, history: timedelta, future: timedelta) -> ReadingsByDevice:
    """Return readings that cover `history` before `MIDWEEK` and `future` after it."""
    start = pd.Timestamp(MIDWEEK - history).floor("D")
    plant = simulate_plant(SEED, start, days=(history + future).days + 2, device_count=device_count)
    return {device.name: device.readings for device in plant.devices}


def _write_random_walks(output_directory: Path, days: int, device_count: int) -> None:
    """Each signal is a noisy mixture of its device's slow random walks, so the data keeps leaving its earlier range."""
    output_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(SEED)
    times = pd.date_range("2025-01-01", periods=days * 144, freq="10min", tz=UTC, name="timestamp")
    for index in range(device_count):
        walks = rng.normal(0, WALK_STEP_SIZE, (len(times), WALK_COUNT)).cumsum(axis=0)
        mixtures = walks @ rng.normal(size=(WALK_COUNT, SIGNALS_PER_DEVICE))
        frame = pd.DataFrame(100 + mixtures + rng.normal(0, NOISE_SIZE, mixtures.shape), times).add_prefix("signal_")
        frame.round(2).to_csv(output_directory / f"machine-{index:02}.csv", date_format="%Y-%m-%dT%H:%M:%SZ")

"""Simulated rows of one machine. The sisters share their design and the weather, but not their demand or sensors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from monitor.simulator import DEFAULT_START
from monitor.simulator.machines import (
    MachineCondition,
    compute_true_values,
    generate_schedule,
    generate_site_conditions,
)
from monitor.simulator.models import build_machine
from monitor.simulator.random_streams import SAMPLING_INTERVAL, STEPS_PER_DAY, RandomStreams, StepSeries
from monitor.simulator.sensors import Sensor, build_sensors

_DESIGN_SPREAD = 0.05  # the standard deviation of a design constant among sisters, as a fraction of its range
_CALIBRATION_SPREAD = 0.01  # that of a sensor's gain


@dataclass(frozen=True)
class _SisterStreams(RandomStreams):
    """Draws each design constant close to that of `design`."""

    design: RandomStreams | None = None

    def draw_constant(self, name: str, low: float, high: float) -> float:
        deviation = _DESIGN_SPREAD * (high - low) * self.create_generator(name).standard_normal()
        return self.design.draw_constant(name, low, high) + deviation


class SimulatedFleet:
    """`seed` also selects the kind of machine, its stop schedule and the season."""

    def __init__(self, seed: int, days: int) -> None:
        start = DEFAULT_START + pd.Timedelta(days=int(np.random.default_rng(seed).integers(365)))
        self.times = pd.date_range(start, periods=days * STEPS_PER_DAY, freq=SAMPLING_INTERVAL)
        self.machine = build_machine(seed % 16)
        self._site = generate_site_conditions(self.times, RandomStreams(seed, len(self.times)))
        self._design = self._site.streams.create_child("design")

    def list_sensors(self, device: str) -> list[Sensor]:
        rng = self._create_streams(device).create_generator("calibration")
        sensors = build_sensors(self.machine.type, self._design)
        return [replace(sensor, scale=sensor.scale * rng.normal(1, _CALIBRATION_SPREAD)) for sensor in sensors]

    def simulate_device(
        self, device: str, defects: Mapping[str, StepSeries | float]
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the readings and the mask of running steps. `defects` has fields of `MachineCondition`."""
        streams = self._create_streams(device)
        # The sizing, which scales the demand, and the set-points are each sister's own.
        schedule = generate_schedule(self.machine, self._site, self._site.streams.create_child(device))
        values = compute_true_values(self.machine.type, schedule, MachineCondition(**defects), streams)
        readings = {
            sensor.signal.name: sensor.measure_values(values[sensor.quantity], schedule.running, streams).round(
                sensor.decimals
            )
            for sensor in self.list_sensors(device)
        }
        return pd.DataFrame(readings, self.times), schedule.running

    def _create_streams(self, device: str) -> RandomStreams:
        return _SisterStreams(**vars(self._site.streams.create_child(device)), design=self._design)

"""The catalogue of machine and sensor faults, and their random scheduling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from monitor.core.arrays import Mask
from monitor.simulator.models import FaultKind, MachineType
from monitor.simulator.random_streams import STEPS_PER_DAY, STEPS_PER_HOUR, StepSeries, find_true_slices
from monitor.simulator.sensors import PLACEHOLDER_VALUE, Sensor

_FAULT_FREE_DAYS = 24  # at the start of the simulation
_SEARCH_DAYS = 7  # how far ahead to search for a period of running that is long enough for a fault
_MAX_FAULT_DAYS = 12
_MARGIN_STEPS = 2 * STEPS_PER_HOUR  # between a fault and a start, a stop or a gap
# `schedule_faults` reads this far beyond the end, so that the number of simulated days does not affect its draws.
LOOKAHEAD_DAYS = _SEARCH_DAYS + _MAX_FAULT_DAYS + 1


@dataclass(frozen=True)
class FaultCause:
    name: str
    kind: FaultKind
    duration_hours: tuple[float, float]  # the range of a log-uniform distribution


@dataclass(frozen=True)
class MachineFaultCause(FaultCause):
    condition_field: str  # of `MachineCondition`
    magnitude_range: tuple[float, float]
    draw_shape: Callable[[int, Generator], StepSeries]
    cooldown_steps: int = 0  # the fault's last steps, in which the defect is zero but temperatures are still raised
    machine_types: tuple[MachineType, ...] = ("pump", "compressor", "fan")

    def draw_magnitudes(self, step_count: int, rng: Generator) -> StepSeries:
        magnitudes = rng.uniform(*self.magnitude_range) * self.draw_shape(step_count - self.cooldown_steps, rng)
        return np.pad(magnitudes, (0, self.cooldown_steps))


@dataclass(frozen=True)
class SensorFaultCause(FaultCause):
    corrupt_readings: Callable[[StepSeries, Sensor, Generator], StepSeries | float]


ScheduledFault = tuple[FaultCause, slice]  # the slice is in steps


def _draw_pulse(step_count: int, rng: Generator) -> StepSeries:
    return rng.uniform(0.7, 1, step_count)


def _draw_noise(step_count: int, rng: Generator) -> StepSeries:
    return rng.uniform(0.25, 1, step_count)


def _draw_plateau(step_count: int, rng: Generator) -> StepSeries:
    return np.minimum(np.arange(1, step_count + 1) / (step_count * rng.uniform(0.03, 0.25)), 1)


def _draw_drift(step_count: int, rng: Generator) -> StepSeries:
    return np.linspace(0, 1, step_count) ** rng.uniform(0.8, 1.4)


def _draw_oscillation(step_count: int, rng: Generator) -> StepSeries:
    # At least six cycles, because one or two are indistinguishable from a change in demand.
    period = min(rng.uniform(0.8, 3.5) * STEPS_PER_HOUR, step_count / 6)
    phase = np.cumsum(rng.normal(1, 0.1, step_count)) / period
    return _draw_plateau(step_count, rng) * np.sin(2 * np.pi * phase)


def _add_offset(readings: StepSeries, sensor: Sensor, rng: Generator) -> StepSeries:
    offset = sensor.scale * sensor.min_significant_error * rng.uniform(1, 2.2)
    is_negative = rng.random() < 0.5 and readings.min() > 1.5 * offset
    return readings - offset if is_negative else readings + offset


# `schedule_faults` draws an index into this list, so its order affects the simulated data.
FAULT_CAUSES: list[MachineFaultCause | SensorFaultCause] = [
    MachineFaultCause("pressure surge", "point", (0.3, 1), "blockage", (0.3, 0.6), _draw_pulse),
    MachineFaultCause("vibration burst", "point", (0.3, 1.5), "vibration", (1, 3), _draw_pulse),
    MachineFaultCause(
        "bearing running hot", "contextual", (8, 60), "friction", (0.3, 0.8), _draw_plateau, 2 * STEPS_PER_HOUR
    ),
    MachineFaultCause("leak", "contextual", (10, 96), "leak", (0.15, 0.3), _draw_plateau, STEPS_PER_HOUR),
    MachineFaultCause(
        "fouling", "collective", (90, _MAX_FAULT_DAYS * 24), "fouling", (0.4, 0.8), _draw_drift, 2 * STEPS_PER_HOUR
    ),
    MachineFaultCause("unbalance", "collective", (36, 200), "vibration", (0.7, 1.8), _draw_drift),
    MachineFaultCause("hunting control loop", "collective", (6, 36), "hunting", (0.1, 0.24), _draw_oscillation),
    MachineFaultCause(
        "cavitation", "collective", (3, 24), "cavitation", (0.12, 0.3), _draw_noise, machine_types=("pump",)
    ),
    SensorFaultCause("sensor offset", "contextual", (10, 96), _add_offset),
    SensorFaultCause("stuck sensor", "collective", (8, 60), lambda readings, *_: float(readings[0])),
    SensorFaultCause("sensor dropout to zero", "collective", (1, 10), lambda *_: 0.0),
    SensorFaultCause("sensor dropout to placeholders", "collective", (4, 24), lambda *_: PLACEHOLDER_VALUE),
]


def schedule_faults(
    machine_type: MachineType, is_observable: Mask, step_count: int, rng: Generator
) -> list[ScheduledFault]:
    """Draw about one fault a month that starts within `step_count` steps, each inside one run of `is_observable`.

    `is_observable` is True where the machine runs and is recorded. It must extend `LOOKAHEAD_DAYS` beyond `step_count`.
    """
    causes = [
        cause for cause in FAULT_CAUSES if isinstance(cause, SensorFaultCause) or machine_type in cause.machine_types
    ]
    faults: list[ScheduledFault] = []
    earliest_start = round((_FAULT_FREE_DAYS + rng.uniform(0, 24)) * STEPS_PER_DAY)
    while earliest_start < step_count:
        cause = causes[rng.integers(len(causes))]
        length = round(STEPS_PER_HOUR * np.exp(rng.uniform(*np.log(cause.duration_hours))))
        padded_length = length + 2 * _MARGIN_STEPS
        search_window = is_observable[earliest_start : earliest_start + _SEARCH_DAYS * STEPS_PER_DAY + padded_length]
        runs = find_true_slices(search_window)
        offsets = [offset for run in runs for offset in range(run.start, run.stop - padded_length)]
        if not offsets:  # draw again, so a machine that stops every night gets only short faults
            earliest_start += STEPS_PER_HOUR
            continue
        start = earliest_start + _MARGIN_STEPS + offsets[rng.integers(len(offsets))]
        if start < step_count:
            faults.append((cause, slice(start, start + length)))
        earliest_start = start + length + round(rng.uniform(4, 46) * STEPS_PER_DAY)
    return faults

"""Trials: the readings of some sisters with faults added, and the ground truth."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from benchmarks.fleet.simulation import SimulatedFleet
from monitor.core.time import DAY, HOUR, WEEK
from monitor.simulator.faults import FAULT_CAUSES, MachineFaultCause
from monitor.simulator.random_streams import STEPS_PER_DAY, STEPS_PER_HOUR

_DAY_ONE_DAYS = 60
_SISTER_DAYS, _NEW_DEVICE_DAYS = 28, 14  # the sisters' history, and the readings of a new device after it
_NEW_DEVICE_COUNT = 6  # they have no samples yet, so they do not affect each other
_FIRST_FAULT_HOUR = 6  # of a new device
_LASTING_FIELDS = ("friction", "leak", "fouling", "vibration")
# The smallest offset that is added to a real signal, by its unit. As in the simulator, it is multiplied by 1 to 2.2.
_MIN_OFFSETS = {"°C": 8.0, "bar": 0.5}
_TRUTH_COLUMNS = ["device", "role", "start", "end", "signals"]


@dataclass
class Trial:
    """`truth` has rows with the columns of truth.csv. Devices without a `scored` row are not measured."""

    readings: dict[str, pd.DataFrame] = field(default_factory=dict)
    truth: list[tuple[str, str, pd.Timestamp, pd.Timestamp, tuple[str, ...]]] = field(default_factory=list)

    def add_device(self, device: str, healthy: pd.DataFrame, readings: pd.DataFrame) -> None:
        """Add a measured device. Its fault is wherever `readings` differs from `healthy`."""
        self.readings[device] = readings
        self.truth.append((device, "scored", readings.index[0], readings.index[-1], ()))
        is_changed = (readings - healthy).abs() > 0.01 * healthy.abs().mean()
        if len(times := readings.index[is_changed.any(axis=1)]):
            self.truth.append((device, "fault", times[0], times[-1], tuple(readings.columns[is_changed.any()])))

    def build_truth(self) -> pd.DataFrame:
        return pd.DataFrame(self.truth, columns=_TRUTH_COLUMNS)


def simulate_day_one_trial(seed: int) -> Trial:
    """Simulate 4 to 16 sisters. One in five has a constant defect or a sensor offset from its first reading."""
    fleet, rng, trial = SimulatedFleet(seed, _DAY_ONE_DAYS), np.random.default_rng([seed, 1]), Trial()
    causes = [cause for cause in _list_causes(fleet) if getattr(cause, "condition_field", "") in _LASTING_FIELDS]
    causes = [cause for cause in causes if cause.kind != "point"]
    causes += [cause for cause in FAULT_CAUSES if cause.name == "sensor offset"]
    device_count = int(rng.integers(4, 17))
    for index in range(device_count):
        device = f"machine-{index}"
        readings = healthy = fleet.simulate_device(device, {})[0]
        if index < max(device_count // 5, 1):
            cause = causes[rng.integers(len(causes))]
            if isinstance(cause, MachineFaultCause):
                readings = fleet.simulate_device(device, {cause.condition_field: rng.uniform(*cause.magnitude_range)})[
                    0
                ]
            else:
                readings = _corrupt_sensor(fleet, device, healthy, cause, slice(None), rng)
        trial.add_device(device, healthy, readings)
    return trial


def simulate_new_device_trial(seed: int) -> Trial:
    """Simulate 3 to 8 sisters, and new devices that each have one of the simulator's faults in their first week."""
    fleet = SimulatedFleet(seed, _SISTER_DAYS + 7 + _NEW_DEVICE_DAYS)
    rng, causes = np.random.default_rng([seed, 2]), _list_causes(fleet)
    trial = Trial({f"machine-{i}": fleet.simulate_device(f"machine-{i}", {})[0] for i in range(rng.integers(3, 9))})
    for index in range(_NEW_DEVICE_COUNT):
        device = f"new-{index}"
        healthy, is_running = fleet.simulate_device(device, {})
        first = int((_SISTER_DAYS + rng.uniform(0, 7)) * STEPS_PER_DAY)
        steps = None
        while steps is None:  # a machine that stops every night gets only short faults
            cause = causes[rng.integers(len(causes))]
            length = round(STEPS_PER_HOUR * np.exp(rng.uniform(*np.log(cause.duration_hours))))
            steps = _draw_running_span(is_running, first, length, rng)
        if isinstance(cause, MachineFaultCause):
            magnitudes = np.zeros(len(healthy))
            magnitudes[steps] = cause.draw_magnitudes(length, rng)
            readings = fleet.simulate_device(device, {cause.condition_field: magnitudes})[0]
        else:
            readings = _corrupt_sensor(fleet, device, healthy, cause, steps, rng)
        kept = slice(first, first + _NEW_DEVICE_DAYS * STEPS_PER_DAY)
        trial.add_device(device, healthy.iloc[kept], readings.iloc[kept])
    return trial


def _list_causes(fleet: SimulatedFleet) -> list:
    return [
        cause for cause in FAULT_CAUSES if fleet.machine.type in getattr(cause, "machine_types", fleet.machine.type)
    ]


def _corrupt_sensor(fleet, device, healthy, cause, steps, rng) -> pd.DataFrame:
    sensors = fleet.list_sensors(device)
    sensor = sensors[rng.integers(len(sensors))]
    values = healthy[sensor.signal.name].to_numpy(copy=True)
    values[steps] = cause.corrupt_readings(values[steps], sensor, rng)
    return healthy.assign(**{sensor.signal.name: values})


def _draw_running_span(is_running, first, length, rng) -> slice | None:
    """Draw `length` steps of uninterrupted running within the week from step `first`, if there are any."""
    starts = np.arange(first + _FIRST_FAULT_HOUR * STEPS_PER_HOUR, first + WEEK // HOUR * STEPS_PER_HOUR - length)
    stopped_counts = np.cumsum(~is_running)
    starts = starts[stopped_counts[starts + length] == stopped_counts[starts - 1]]
    return slice(start := int(rng.choice(starts)), start + length) if len(starts) else None


def _draw_partly_running_span(is_running: np.ndarray, rng: np.random.Generator) -> slice:
    """Draw a span in the first week that has at least 10 running hours. It is empty if there is none."""
    length = round(np.exp(rng.uniform(*np.log([10, 96]))))
    starts = range(_FIRST_FAULT_HOUR, WEEK // HOUR - length)
    starts = [start for start in starts if is_running[start : start + length].sum() >= 10]
    return slice(start := int(rng.choice(starts)), start + length) if starts else slice(0)


@dataclass(frozen=True)
class RealFleet:
    """Real sisters as hourly means, with the set's truth.csv. Each trial uses a period of the readings."""

    readings: Mapping[str, pd.DataFrame]
    units: Mapping[str, str]
    is_running: Mapping[str, pd.Series]
    truth: pd.DataFrame

    def iterate_day_one_trials(self, seed: int) -> Iterator[Trial]:
        """Give one device at a time an offset, in consecutive periods."""
        rng = np.random.default_rng([seed, 3])
        for readings in self._iterate_periods(_DAY_ONE_DAYS):
            for faulty_device in readings:
                trial = Trial()
                for device, healthy in readings.items():
                    faulty = self._add_offset(healthy, slice(None), rng) if device == faulty_device else healthy
                    self._add_device(trial, device, healthy, faulty)
                yield trial

    def iterate_new_device_trials(self, seed: int) -> Iterator[Trial]:
        """Let one device at a time start late, with an offset for 10 to 96 hours in its first week."""
        rng = np.random.default_rng([seed, 4])
        for readings in self._iterate_periods(_SISTER_DAYS + _NEW_DEVICE_DAYS):
            for device, frame in readings.items():
                healthy = frame[frame.index >= frame.index[0] + _SISTER_DAYS * DAY]
                is_running = self.is_running[device].reindex(healthy.index, fill_value=False).to_numpy()
                hours = _draw_partly_running_span(is_running, rng)
                trial = Trial({name: frame for name, frame in readings.items() if name != device})
                self._add_device(trial, device, healthy, self._add_offset(healthy, hours, rng))
                yield trial

    def _iterate_periods(self, days: int) -> Iterator[dict[str, pd.DataFrame]]:
        first = max(frame.index[0] for frame in self.readings.values())
        last = min(frame.index[-1] for frame in self.readings.values())
        for start in pd.date_range(first, last - days * DAY, freq=days * DAY):
            yield {device: frame.loc[start : start + days * DAY] for device, frame in self.readings.items()}

    def _add_offset(self, healthy: pd.DataFrame, hours: slice, rng: np.random.Generator) -> pd.DataFrame:
        signal = rng.choice([signal for signal, unit in self.units.items() if unit in _MIN_OFFSETS])
        values = healthy[signal].to_numpy(copy=True)
        values[hours] += rng.choice([-1, 1]) * _MIN_OFFSETS[self.units[signal]] * rng.uniform(1, 2.2)
        return healthy.assign(**{signal: values})

    def _add_device(self, trial: Trial, device: str, healthy: pd.DataFrame, readings: pd.DataFrame) -> None:
        """The device's real faults are unscored, so that only the added ones count."""
        trial.add_device(device, healthy, readings)
        spans = self.truth[(self.truth["device"] == device) & (self.truth["role"] != "scored")]
        trial.truth += [(device, "unscored", span.start, span.end, ()) for span in spans.itertuples()]

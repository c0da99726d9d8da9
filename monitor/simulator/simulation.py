"""`simulate_plant`: runs each machine's schedule through its physics and sensors, and injects the faults."""

from collections import defaultdict

import numpy as np
import pandas as pd

from monitor.core.arrays import Mask
from monitor.errors import Refusal
from monitor.simulator.faults import (
    LOOKAHEAD_DAYS,
    MachineFaultCause,
    ScheduledFault,
    SensorFaultCause,
    schedule_faults,
)
from monitor.simulator.field import add_field_signals, apply_field_operation
from monitor.simulator.machines import (
    MachineCondition,
    OperatingSchedule,
    compute_true_values,
    generate_schedule,
    generate_site_conditions,
)
from monitor.simulator.models import DeviceSpan, Machine, SimulatedDevice, SimulatedFault, SimulatedPlant, build_machine
from monitor.simulator.random_streams import (
    SAMPLING_INTERVAL,
    STEPS_PER_DAY,
    RandomStreams,
    StepSeries,
    find_true_slices,
)
from monitor.simulator.sensors import PLACEHOLDER_VALUE, Sensor, build_sensors

DEFAULT_START = pd.Timestamp("2025-03-03", tz="UTC")
_MIN_EFFECT_SIGMAS = 4
_LOST_READING_PROBABILITY = 1 / (60 * STEPS_PER_DAY)


def simulate_plant(
    seed: int = 0,
    start: pd.Timestamp = DEFAULT_START,
    days: int = 90,
    device_count: int = 16,
    inject_faults: bool = True,
    field_conditions: bool = False,
) -> SimulatedPlant:
    """Simulate a reading every ten minutes from `start`, which is UTC unless it has a zone.

    For a fixed `seed` and `start`, more days or devices only extend the result, and `inject_faults=False` changes
    only the signals and spans that the faults list. See the module `field` for `field_conditions`.
    """
    if seed < 0 or days < 1 or device_count < 1:
        raise Refusal(
            "A simulated plant needs a seed of 0 or more, at least one day and at least one device. "
            f"Got seed={seed}, days={days} and device_count={device_count}."
        )
    start, step_count = pd.to_datetime(start, utc=True), days * STEPS_PER_DAY
    # Simulate beyond the end, so that faults, gaps and stops in progress have their true end.
    total_step_count = step_count + LOOKAHEAD_DAYS * STEPS_PER_DAY
    times = pd.date_range(start, periods=total_step_count, freq=SAMPLING_INTERVAL, name="timestamp")
    site = generate_site_conditions(times, RandomStreams(seed, total_step_count))
    is_historian_down = site.streams.draw_outages("historian", interval_days=45, hours=(1, 8))
    plant = SimulatedPlant(start, times[step_count], devices=[], faults=[], gaps=[], stops=[])
    for machine in map(build_machine, range(device_count)):
        streams = site.streams.create_child(machine.name)
        schedule = generate_schedule(machine, site, streams)
        is_missing = is_historian_down | streams.draw_outages("link", interval_days=30, hours=(0.3, 14))
        faults = []
        if inject_faults:
            is_observable = schedule.running & ~is_missing
            faults = schedule_faults(machine.type, is_observable, step_count, streams.create_generator("faults"))
        sensors = build_sensors(machine.type, streams)
        operation = apply_field_operation(machine, schedule, streams) if field_conditions else schedule
        readings, affected_signals = _generate_readings(machine, operation, sensors, faults, streams)
        signals = [sensor.signal for sensor in sensors]
        if field_conditions:
            signals += add_field_signals(readings, machine, sensors, schedule, site, streams)

        frame = pd.DataFrame(readings, index=times).iloc[:step_count].loc[~is_missing[:step_count]]
        plant.devices.append(SimulatedDevice(machine.name, machine.area.name, machine.criticality, signals, frame))
        for (cause, steps), signal_names in zip(faults, affected_signals, strict=True):
            fault_start, fault_end = times[[steps.start, steps.stop]]
            fault = SimulatedFault(machine.name, fault_start, fault_end, cause.kind, cause.name, signal_names)
            plant.faults.append(fault)
        plant.gaps.extend(_find_spans(machine.name, is_missing, start, step_count))
        plant.stops.extend(_find_spans(machine.name, ~schedule.running, start, step_count))
    return plant


def _generate_readings(
    machine: Machine,
    schedule: OperatingSchedule,
    sensors: list[Sensor],
    faults: list[ScheduledFault],
    streams: RandomStreams,
) -> tuple[dict[str, StepSeries], list[tuple[str, ...]]]:
    """Return the readings by signal name, and for each of `faults` the names of the signals that it changed."""
    healthy = compute_true_values(machine.type, schedule, MachineCondition(), streams)
    faulty = (
        compute_true_values(machine.type, schedule, _build_condition(faults, streams), streams) if faults else healthy
    )
    readings = {
        sensor.signal.name: sensor.measure_values(healthy[sensor.quantity], schedule.running, streams)
        for sensor in sensors
    }
    affected_signals = []
    for cause, steps in faults:
        signal_names = []
        if isinstance(cause, SensorFaultCause):
            rng = streams.create_generator(f"fault at {steps.start}")
            faulty_sensor = sensors[rng.integers(len(sensors))]
            values = readings[faulty_sensor.signal.name]
            values[steps] = cause.corrupt_readings(values[steps], faulty_sensor, rng)
            signal_names.append(faulty_sensor.signal.name)
        for sensor in sensors:
            effect = faulty[sensor.quantity][steps] - healthy[sensor.quantity][steps]
            # An effect within the noise is not applied at all, so that every changed signal is listed and detectable.
            if np.abs(effect).max() > _MIN_EFFECT_SIGMAS * sensor.noise_std:
                readings[sensor.signal.name][steps] += sensor.scale * effect
                signal_names.append(sensor.signal.name)
        affected_signals.append(tuple(signal_names))
    for sensor in sensors:
        rng = streams.create_generator(f"{sensor.quantity} lost")
        is_lost = rng.random(streams.step_count) < _LOST_READING_PROBABILITY
        rounded = readings[sensor.signal.name].round(sensor.decimals)
        readings[sensor.signal.name] = np.where(is_lost, PLACEHOLDER_VALUE, rounded)
    return readings, affected_signals


def _build_condition(faults: list[ScheduledFault], streams: RandomStreams) -> MachineCondition:
    magnitudes: dict[str, StepSeries] = defaultdict(lambda: np.zeros(streams.step_count))
    for cause, steps in faults:
        if isinstance(cause, MachineFaultCause):
            rng = streams.create_generator(f"fault at {steps.start}")
            magnitudes[cause.condition_field][steps] = cause.draw_magnitudes(steps.stop - steps.start, rng)
    return MachineCondition(**magnitudes)


def _find_spans(device: str, mask: Mask, start: pd.Timestamp, step_count: int) -> list[DeviceSpan]:
    """Convert the runs of True in `mask` that begin within `step_count` steps to spans."""
    return [
        DeviceSpan(device, start + run.start * SAMPLING_INTERVAL, start + run.stop * SAMPLING_INTERVAL)
        for run in find_true_slices(mask)
        if run.start < step_count
    ]

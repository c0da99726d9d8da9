"""Field conditions: healthy behaviour and logging errors that real plants have, none of which is a fault.

Compressors cycle on and off, the other machines are limited at times, and drives read slightly negative when idle.
Controllers reboot and report status codes, sensors return a register's maximum, and each device logs the weather.
"""

from dataclasses import replace

import numpy as np

from monitor.simulator.machines import OperatingSchedule, SiteConditions
from monitor.simulator.models import Machine, SimulatedSignal
from monitor.simulator.random_streams import STEPS_PER_DAY, STEPS_PER_HOUR, RandomStreams, StepSeries
from monitor.simulator.sensors import Sensor

_REGISTER_MAXIMUM = 6553.5
_CYCLE_HOURS = 0.9
_MAX_DEMAND = 0.9  # the limit's resting value, which the demand often reaches
_STOPPED_CODE = 12


def apply_field_operation(machine: Machine, schedule: OperatingSchedule, streams: RandomStreams) -> OperatingSchedule:
    """Return `schedule` with a compressor's on/off control, or with another machine's limit."""
    if machine.type != "compressor":
        return replace(schedule, demand=np.minimum(schedule.demand, _generate_limit(streams)))
    phase = np.cumsum(1 + 0.1 * streams.draw_white_noise("cycle")) / (_CYCLE_HOURS * STEPS_PER_HOUR) % 1
    is_on = phase < 0.8 * schedule.demand
    return replace(schedule, running=schedule.running & is_on, demand=np.full(len(phase), _MAX_DEMAND))


def add_field_signals(
    readings: dict[str, StepSeries],
    machine: Machine,
    sensors: list[Sensor],
    schedule: OperatingSchedule,
    site: SiteConditions,
    streams: RandomStreams,
) -> list[SimulatedSignal]:
    """Add signals and logging errors to `readings` in place, and return the new signals.

    `schedule` is the planned one, without the result of `apply_field_operation`.
    """
    flow, current = (next(sensor for sensor in sensors if sensor.quantity == name) for name in ("flow", "current"))
    readings[current.signal.name][~schedule.running & (readings[current.signal.name] > 0)] *= -1
    is_serviced = streams.draw_outages("service", interval_days=6, hours=(0.3, 3))
    extra_readings = {
        ("outdoor_temperature", "°C"): site.outdoor_temperature.round(1),
        ("wind_direction", "°"): (300 + 70 * site.streams.draw_red_noise("wind direction", 18)).round() % 360,
        ("status", ""): _STOPPED_CODE * is_serviced.astype(float),
    }
    if machine.type != "compressor":
        extra_readings["flow_limit", flow.signal.unit] = (flow.scale * _generate_limit(streams)).round(flow.decimals)
    readings |= {name: values for (name, _), values in extra_readings.items()}

    rng = streams.create_generator("register errors")
    readings[sensors[-1].signal.name][rng.random(streams.step_count) < 1 / (4 * STEPS_PER_DAY)] = _REGISTER_MAXIMUM
    is_rebooting = streams.draw_outages("reboot", interval_days=8, hours=(0.17, 0.5))
    for values in readings.values():
        values[is_rebooting] = 0
    return [SimulatedSignal(name, unit, main=False) for name, unit in extra_readings]


def _generate_limit(streams: RandomStreams) -> StepSeries:
    is_limited = streams.draw_outages("curtailment", interval_days=15, hours=(2, 48))
    return np.where(is_limited, 0.35 + 0.2 * streams.draw_levels("limit", 24), _MAX_DEMAND)

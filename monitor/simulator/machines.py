"""The machine model: weather and demand give an operating schedule, and physics gives the true values.

Flow, pressure, speed and current are fractions of their rated values, and vibration is a fraction of its normal level.
Temperatures are in °C. Every machine has a variable-speed drive that follows the demand.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitor.core.arrays import Mask
from monitor.simulator.models import Machine, MachineType, PlantArea, StopSchedule
from monitor.simulator.random_streams import STEPS_PER_HOUR, RandomStreams, StepSeries, apply_lag

_HOURS_PER_WEEK = 7 * 24
_WEEKEND_START_HOUR = 5 * 24  # Saturday 00:00, counted from Monday 00:00


@dataclass(frozen=True)
class SiteConditions:
    """The inputs that all machines share."""

    streams: RandomStreams
    hours: StepSeries  # since 00:00 on the Monday of the first week
    outdoor_temperature: StepSeries


@dataclass(frozen=True)
class OperatingSchedule:
    running: Mask
    demand: StepSeries  # fraction of rated flow
    set_point: StepSeries  # fraction of rated pressure
    outdoor_temperature: StepSeries
    room_temperature: StepSeries


@dataclass(frozen=True)
class MachineCondition:
    """The magnitude of each defect at each step, as a fraction. Zero is healthy."""

    blockage: StepSeries | float = 0.0  # flow restricted downstream
    fouling: StepSeries | float = 0.0  # resistance added to the pipes, or to a compressor's cooler
    leak: StepSeries | float = 0.0  # flow lost before the flow meter
    hunting: StepSeries | float = 0.0  # the controller's error
    cavitation: StepSeries | float = 0.0  # head lost to vapour
    friction: StepSeries | float = 0.0  # heat added in the bearing
    vibration: StepSeries | float = 0.0  # vibration added


class _OperatingPoint(NamedTuple):
    pressure: StepSeries
    speed: StepSeries
    power: StepSeries
    process_temperature: StepSeries


def generate_site_conditions(times: pd.DatetimeIndex, streams: RandomStreams) -> SiteConditions:
    start = times[0]
    start_hour = start.day_of_week * 24 + start.hour + start.minute / 60
    hours = start_hour + np.arange(len(times), dtype=float) / STEPS_PER_HOUR
    season = -np.cos(2 * np.pi * (times.day_of_year.to_numpy() + hours % 24 / 24 - 20) / 365.25)  # -1 on 20 January
    clear_sky = 1 + np.tanh(streams.draw_red_noise("cloud", 30))
    solar_heating = np.maximum(np.sin(2 * np.pi * (hours - 6.5) / 24), 0) * clear_sky * (10 + 3 * season)
    weather = 3.5 * apply_lag(streams.draw_red_noise("fronts", 90), 6) + 0.3 * streams.draw_red_noise("gusts", 1)
    return SiteConditions(streams, hours, outdoor_temperature=8 + 8 * season + apply_lag(solar_heating, 3) + weather)


def generate_schedule(machine: Machine, site: SiteConditions, streams: RandomStreams) -> OperatingSchedule:
    demand = (
        _generate_area_demand(machine.area, site) * streams.draw_constant("sizing", 0.9, 1.08)
        + 0.05 * (streams.draw_levels("operator's trim", 40) - 0.5)
        + 0.012 * streams.draw_red_noise("local users", 1.5)
    )
    room_temperature = (
        16
        + 0.4 * apply_lag(site.outdoor_temperature, 5)
        + streams.draw_constant("room", -2, 4)
        + 0.4 * streams.draw_red_noise("draughts", 8)
    )
    return OperatingSchedule(
        running=_generate_running_mask(machine.stop_schedule, site.hours, streams),
        demand=np.clip(demand, 0.25, 1.1),
        set_point=0.96 + 0.04 * np.floor(3 * streams.draw_levels("set-point", 14 * 24)),
        outdoor_temperature=site.outdoor_temperature,
        room_temperature=room_temperature,
    )


def _generate_area_demand(area: PlantArea, site: SiteConditions) -> StepSeries:
    streams = site.streams.create_child(area.name)
    jittered_hours = site.hours + 0.4 * streams.draw_red_noise("handover", 24)
    # Shifts run from 06:00 to 22:00 on weekdays.
    is_off_shift = ((jittered_hours - 6) % 24 >= 16) | (jittered_hours % _HOURS_PER_WEEK >= _WEEKEND_START_HOUR)
    product = np.floor(3 * streams.draw_levels("product", 5 * 24))  # three operating modes: 0, 1 and 2
    batch_hours = streams.draw_constant("batch hours", 6, 10) + product
    batches_per_hour = np.exp(0.35 * streams.draw_red_noise("pace", 6)) / batch_hours
    is_in_batch = np.cumsum(batches_per_hour / STEPS_PER_HOUR) % 1 < 0.7  # the remaining 30% is the changeover
    demand = (
        0.72
        + 0.08 * product
        - area.off_shift_drop * apply_lag(is_off_shift.astype(float), 0.7)
        + area.batch_swing * (is_in_batch - 0.7)
        + area.weather_gain * (site.outdoor_temperature - 12) / 10
        + 0.07 * (streams.draw_levels("orders", 9) - 0.5)
        + 0.02 * streams.draw_red_noise("throughput", 12)
    )
    return apply_lag(demand, 0.2)


def _generate_running_mask(stop_schedule: StopSchedule, hours: StepSeries, streams: RandomStreams) -> Mask:
    if stop_schedule == "never":
        return np.ones(len(hours), dtype=bool)
    running = ~streams.draw_outages("maintenance", interval_days=35, hours=(2, 36))
    # Each day's starts and stops shift by up to 0.7 hours. The offset changes at 02:00, when none is scheduled.
    day_indices = ((hours + 22) // 24).astype(int)
    offsets = streams.create_generator("lateness").uniform(-0.7, 0.7, day_indices[-1] + 1)[day_indices]
    hours_since_first_shift = (hours - offsets - 6) % _HOURS_PER_WEEK  # since Monday 06:00
    if stop_schedule == "weekends":
        running &= hours_since_first_shift < _WEEKEND_START_HOUR - 8  # until Friday 22:00
    if stop_schedule == "nights":
        running &= hours_since_first_shift % 24 < 16
    return running


def compute_true_values(
    machine_type: MachineType, schedule: OperatingSchedule, condition: MachineCondition, streams: RandomStreams
) -> dict[str, StepSeries]:
    """Return the noise-free series of each physical quantity."""
    running = schedule.running.astype(float)
    ramp = apply_lag(running, 0.1) * running  # the drive ramps up, and the machine coasts down within one step
    startup = running * (1 - apply_lag(running, 0.35))  # decays from each start
    flow = schedule.demand * (1 + condition.hunting)
    # The back pressure varies with the other consumers in the machine's network.
    back_pressure = schedule.set_point * (1 + 0.006 * streams.draw_red_noise("network", 5))
    if machine_type == "compressor":
        point = _solve_screw_compressor(schedule, flow, back_pressure, condition, streams)
    else:
        point = _solve_centrifugal_machine(machine_type, schedule, flow, back_pressure, condition, streams)

    torque = point.power / point.speed * (1 + 0.5 * startup)  # higher while the oil is cold and the pipes fill
    current = np.hypot(0.3, 0.95 * torque) * (1 + 0.005 * streams.draw_red_noise("supply voltage", 3))

    resonance = np.exp(-(((point.speed - streams.draw_constant("critical speed", 0.6, 1.0)) / 0.05) ** 2))
    vibration = 0.35 + 0.75 * point.speed**2 + 0.1 * resonance
    vibration *= 1 + 0.03 * streams.draw_red_noise("alignment", 48) + 0.8 * startup
    vibration *= 1 + condition.vibration + 6 * condition.cavitation

    heat = running * streams.draw_constant("bearing rise", 28, 42) * (0.35 + 0.45 * point.speed + 0.2 * point.power)
    heat *= 1 + 0.012 * streams.draw_red_noise("grease", 30)
    # The bearing has a time constant of 0.6 hours, and its casing one of 4 hours.
    bearing_rise, casing_rise = apply_lag(heat * (0.7 + condition.friction), 0.6), apply_lag(0.3 * heat, 4)
    process_rise = apply_lag(running * (point.process_temperature - schedule.room_temperature), 0.6)
    return {
        "flow": ramp * flow * (1 - condition.blockage - 0.5 * condition.cavitation),
        "pressure": ramp**2 * point.pressure * (1 + 0.7 * condition.blockage - condition.cavitation),
        "speed": ramp * point.speed,
        "current": running * current,
        "vibration": ramp * vibration,
        "bearing temperature": schedule.room_temperature + bearing_rise + casing_rise,
        "process temperature": schedule.room_temperature + process_rise,
    }


def _solve_centrifugal_machine(
    machine_type: MachineType,
    schedule: OperatingSchedule,
    flow: StepSeries,
    back_pressure: StepSeries,
    condition: MachineCondition,
    streams: RandomStreams,
) -> _OperatingPoint:
    """A pump or a fan runs at the speed at which its characteristic curve intersects the system curve."""
    if machine_type == "pump":
        inlet_temperature = (
            streams.draw_constant("liquid", 12, 30)
            + 0.4 * apply_lag(schedule.outdoor_temperature, 10)
            + 7 * apply_lag(schedule.demand, 2)
        )
        static_head, density = streams.draw_constant("static head", 0.35, 0.6), np.ones_like(flow)
    else:
        inlet_temperature = (
            0.7 * schedule.outdoor_temperature
            + 0.3 * schedule.room_temperature
            + streams.draw_constant("process heat", 4, 25) * apply_lag(schedule.demand, 1)
        )
        static_head, density = streams.draw_constant("static head", 0.1, 0.25), 293 / (273 + inlet_temperature)
    resistance = (1 - static_head) * (1 + condition.fouling)
    head = back_pressure * (static_head + resistance * flow**2) * (1 - condition.leak)
    total_flow = flow * (1 + 2 * condition.leak)
    droop = streams.draw_constant("droop", 0.2, 0.35)
    speed = np.sqrt((head + droop * total_flow**2) / (1 + droop))
    efficiency = 1 - 0.6 * (total_flow / speed - 1) ** 2
    return _OperatingPoint(head * density, speed, density * total_flow * head / efficiency, inlet_temperature)


def _solve_screw_compressor(
    schedule: OperatingSchedule,
    flow: StepSeries,
    back_pressure: StepSeries,
    condition: MachineCondition,
    streams: RandomStreams,
) -> _OperatingPoint:
    """A screw compressor displaces a fixed volume per revolution, and follows its set-point with a small droop."""
    pressure = back_pressure * (1.05 - 0.08 * schedule.demand) * (1 - 0.5 * condition.leak + 0.4 * condition.hunting)
    speed = 0.06 + 0.94 * flow * (1 + condition.leak) * (273 + schedule.room_temperature) / 293
    work = ((1 + 7 * pressure) ** 0.286 - 1) / (8**0.286 - 1)  # adiabatic, relative to the rated pressure ratio of 8
    power = speed * work * (0.75 + 0.25 * speed)
    rise = streams.draw_constant("outlet rise", 50, 62) * (0.55 + 0.45 * power) * (1 + 0.5 * condition.fouling)
    return _OperatingPoint(pressure, speed, power, schedule.room_temperature + rise)

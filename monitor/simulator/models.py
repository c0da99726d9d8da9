"""The simulation's result types, and the plant's layout. Times are UTC, and spans are half-open."""

from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

MachineType = Literal["pump", "compressor", "fan"]
MachineCriticality = Literal["low", "normal", "high"]
StopSchedule = Literal["never", "seldom", "weekends", "nights"]
FaultKind = Literal["point", "contextual", "collective"]


@dataclass(frozen=True)
class DeviceSpan:
    """A time span of one device. `end` is not clipped, so it can be later than the plant's last reading."""

    device: str
    start: pd.Timestamp
    end: pd.Timestamp


@dataclass(frozen=True)
class SimulatedFault(DeviceSpan):
    kind: FaultKind
    cause: str
    signals: tuple[str, ...]  # exactly the signals whose readings the fault changes


@dataclass(frozen=True)
class SimulatedSignal:
    name: str
    unit: str
    main: bool


@dataclass(frozen=True, eq=False)
class SimulatedDevice:
    name: str
    area: str
    criticality: MachineCriticality
    signals: list[SimulatedSignal]
    readings: pd.DataFrame  # one column per signal; no rows during a gap, and -9999 for a lost reading


@dataclass(frozen=True, eq=False)
class SimulatedPlant:
    start: pd.Timestamp
    end: pd.Timestamp
    devices: list[SimulatedDevice]
    faults: list[SimulatedFault]
    gaps: list[DeviceSpan]  # no readings were recorded
    stops: list[DeviceSpan]  # the machine was not running


@dataclass(frozen=True)
class PlantArea:
    """A group of machines that serve the same demand. The numbers are fractions of full load."""

    name: str
    off_shift_drop: float  # at night and at weekends
    batch_swing: float  # between a batch and its changeover
    weather_gain: float  # per 10 °C of outdoor temperature


@dataclass(frozen=True)
class Machine:
    name: str
    type: MachineType
    area: PlantArea
    stop_schedule: StopSchedule
    criticality: MachineCriticality


_UTILITIES = PlantArea("Utilities", off_shift_drop=0.16, batch_swing=0.04, weather_gain=0.0)
_COOLING = PlantArea("Cooling water", off_shift_drop=0.08, batch_swing=0.0, weather_gain=0.08)
_REACTORS = PlantArea("Reactors", off_shift_drop=0.03, batch_swing=0.22, weather_gain=0.0)
_FINISHING = PlantArea("Finishing", off_shift_drop=0.12, batch_swing=0.10, weather_gain=-0.03)

_PRODUCTION_LINE = [
    Machine("cooling-pump", "pump", _COOLING, "never", "high"),
    Machine("air-compressor", "compressor", _UTILITIES, "seldom", "high"),
    Machine("dryer-fan", "fan", _FINISHING, "weekends", "normal"),
    Machine("feed-pump", "pump", _REACTORS, "seldom", "high"),
    Machine("tower-fan", "fan", _COOLING, "seldom", "normal"),
    Machine("boiler-pump", "pump", _UTILITIES, "never", "high"),
    Machine("packing-compressor", "compressor", _FINISHING, "nights", "low"),
    Machine("transfer-pump", "pump", _REACTORS, "weekends", "normal"),
    Machine("gas-compressor", "compressor", _REACTORS, "never", "high"),
    Machine("boiler-fan", "fan", _UTILITIES, "never", "normal"),
    Machine("cooling-pump", "pump", _COOLING, "seldom", "normal"),
    Machine("dust-fan", "fan", _FINISHING, "nights", "low"),
    Machine("air-compressor", "compressor", _UTILITIES, "weekends", "normal"),
    Machine("scrubber-fan", "fan", _REACTORS, "seldom", "normal"),
    Machine("wash-pump", "pump", _FINISHING, "weekends", "low"),
    Machine("chilled-water-pump", "pump", _COOLING, "seldom", "normal"),
]


def build_machine(index: int) -> Machine:
    """Return the plant's machine number `index`. Beyond 16, the production line repeats, in areas of its own."""
    line_index, index_in_line = divmod(index, len(_PRODUCTION_LINE))
    machine = _PRODUCTION_LINE[index_in_line]
    area = replace(machine.area, name=f"{machine.area.name} {line_index + 1}") if line_index else machine.area
    return replace(machine, name=f"{machine.name}-{index + 1:02}", area=area)

"""The sensors of each machine type: their signals, scales and noise."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Mask
from monitor.simulator.models import MachineType, SimulatedSignal
from monitor.simulator.random_streams import RandomStreams, StepSeries

PLACEHOLDER_VALUE = -9999.0
_MAIN_SIGNAL_COUNT = 4


@dataclass(frozen=True)
class Sensor:
    signal: SimulatedSignal
    quantity: str  # the key of its true value in the result of `compute_true_values`
    scale: float  # converts the true value to the signal's unit
    noise_std: float  # while the machine runs, before scaling
    min_significant_error: float  # the smallest error that counts as a fault, before scaling
    decimals: int

    def measure_values(self, true_values: StepSeries, running: Mask, streams: RandomStreams) -> StepSeries:
        # Most of the noise is turbulence, so a stopped machine has 30% of it.
        noisy = true_values + self.noise_std * np.where(running, 1, 0.3) * streams.draw_white_noise(self.quantity)
        return self.scale * (noisy if self.signal.unit == "°C" else np.abs(noisy))


# quantity: (noise_std, min_significant_error)
_ACCURACY = {
    "flow": (0.008, 0.12),
    "pressure": (0.005, 0.09),
    "speed": (0.0015, 0.08),
    "current": (0.006, 0.10),
    "vibration": (0.035, 0.45),
    "bearing temperature": (0.15, 8.0),
    "process temperature": (0.15, 8.0),
}

# (quantity, signal name, unit, range of scales, decimals). The main signals come first.
_SensorSpec = tuple[str, str, str, tuple[float, float], int]
_VIBRATION: _SensorSpec = ("vibration", "vibration", "mm/s", (1.4, 3.2), 2)
_BEARING: _SensorSpec = ("bearing temperature", "bearing_temperature", "°C", (1, 1), 1)
_CURRENT: _SensorSpec = ("current", "motor_current", "A", (40, 160), 1)
_SENSOR_SPECS: dict[MachineType, list[_SensorSpec]] = {
    "pump": [
        ("flow", "flow", "m³/h", (80, 450), 1),
        ("pressure", "discharge_pressure", "bar", (4, 12), 2),
        _VIBRATION,
        _BEARING,
        _CURRENT,
        ("speed", "speed", "rpm", (1450, 1490), 0),
        ("process temperature", "liquid_temperature", "°C", (1, 1), 1),
    ],
    "compressor": [
        ("flow", "flow", "m³/h", (350, 1000), 0),
        ("pressure", "discharge_pressure", "bar", (6.5, 8.5), 2),
        _VIBRATION,
        ("process temperature", "discharge_temperature", "°C", (1, 1), 1),
        _CURRENT,
        ("speed", "speed", "rpm", (2900, 3600), 0),
        _BEARING,
    ],
    "fan": [
        ("flow", "air_flow", "m³/s", (12, 35), 1),
        ("pressure", "duct_pressure", "Pa", (900, 2400), 0),
        _VIBRATION,
        _BEARING,
        _CURRENT,
        ("speed", "speed", "rpm", (960, 990), 0),
        ("process temperature", "air_temperature", "°C", (1, 1), 1),
    ],
}


def build_sensors(machine_type: MachineType, streams: RandomStreams) -> list[Sensor]:
    sensors = []
    for index, (quantity, name, unit, scale_range, decimals) in enumerate(_SENSOR_SPECS[machine_type]):
        noise_std, min_significant_error = _ACCURACY[quantity]
        noise_std *= streams.draw_constant(f"{quantity} noise", 0.7, 1.4)
        scale = streams.draw_constant(f"rated {quantity}", *scale_range)
        signal = SimulatedSignal(name, unit, main=index < _MAIN_SIGNAL_COUNT)
        sensors.append(Sensor(signal, quantity, scale, noise_std, min_significant_error, decimals))
    return sensors

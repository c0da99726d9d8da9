"""A seeded simulation of a plant of pumps, compressors and fans, with the ground truth of its faults.

Data flows from the plant layout (`models`) through the operating schedule and the physics (`machines`) to `sensors`.
`faults` are injected into the physics or into the sensors' readings, and `field` adds the nuisances of real plants.
"""

from monitor.simulator.models import DeviceSpan, SimulatedDevice, SimulatedFault, SimulatedPlant, SimulatedSignal
from monitor.simulator.output import write_plant
from monitor.simulator.simulation import DEFAULT_START, simulate_plant

__all__ = [
    "DEFAULT_START",
    "DeviceSpan",
    "SimulatedDevice",
    "SimulatedFault",
    "SimulatedPlant",
    "SimulatedSignal",
    "simulate_plant",
    "write_plant",
]

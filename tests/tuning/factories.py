"""A pump with faults of different sizes, so that each threshold detects a different number of them."""

from monitor.core.time import HOUR
from tests.support.pumps import analyse_readings, change_settings, get_time, label_span, make_pump_readings, mask_period

FAULT_HOURS = 4
# The rise of the signal `heat`, by the fault's start.
FAULTS = {get_time(16 + 3 * index, 5): size for index, size in enumerate([0.3, 6, 0.45, 3, 0.6, 9, 0.8, 1.2])}


def make_faulty_pump(seed=0):
    readings = make_pump_readings(42, seed, minutes=60)
    for start, size in FAULTS.items():
        readings.loc[mask_period(readings, start, FAULT_HOURS), "heat"] += size
    return readings


def analyse_faulty_pump(database, *extra_detectors, labelled=False):
    """Analyse the pump with `relation` as the only voter, and return `database`."""
    change_settings(database, detectors=["relation", *extra_detectors], voters=["relation"])
    analyse_readings(database, make_faulty_pump())
    if labelled:
        for start in FAULTS:
            label_span(database, start, start + FAULT_HOURS * HOUR)
    return database

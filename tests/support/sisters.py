"""Readings of pumps that are built alike."""

import numpy as np

from tests.support.pumps import get_time, make_pump_readings

SISTERS_ONLY = {"detectors": ["sisters"], "voters": ["sisters"]}


def make_sisters(count, days, minutes=60):
    """Each has its own noise and slightly different sensors."""
    gains = np.random.default_rng(0).normal(1, 0.004, (count, 4))
    return {f"pump-{index}": make_pump_readings(days, index, minutes) * gains[index] for index in range(count)}


def add_offset(readings, signal, offset, first_day=0, last_day=1000):
    is_affected = (readings.index >= get_time(first_day)) & (readings.index < get_time(last_day))
    return readings.assign(**{signal: readings[signal] + offset * is_affected})


def select_from(readings, first_day):
    return readings[readings.index >= get_time(first_day)]

"""The simulated plant under field conditions."""

import pytest

from monitor.simulator import simulate_plant


@pytest.fixture(scope="module")
def devices():
    plant = simulate_plant(days=60, device_count=3, inject_faults=False, field_conditions=True)
    return {device.name.rpartition("-")[0]: device.readings for device in plant.devices}


def test_compressor_pauses_within_most_hours(devices):
    speed = devices["air-compressor"]["speed"].resample("h")
    assert ((speed.min() < 50) & (speed.max() > 1000)).mean() > 0.8


def test_flow_follows_lowered_limit(devices):
    pump = devices["cooling-pump"].query("flow > 0")
    limited = pump[pump["flow_limit"] < pump["flow_limit"].max()]
    assert len(limited) > 10
    assert (limited["flow"] < 1.1 * limited["flow_limit"]).all()


def test_readings_have_reboots_register_values_and_negative_idle_current(devices):
    fan = devices["dryer-fan"]
    assert (fan == 0).all(axis=1).any()
    assert (fan["air_temperature"] == 6553.5).any()
    assert -5 < fan["motor_current"][fan.index.day_of_week == 6].median() < 0

"""Fixtures for the tests of lifecycle changes."""

import pytest

from tests.support.pumps import add_overheating, get_time, make_pump_readings


@pytest.fixture
def readings():
    """Four weeks of one pump, with a fault on day 24."""
    return add_overheating(make_pump_readings(28), get_time(24))

"""Which inputs are taken as the demand that a device runs on."""

import numpy as np
import pytest

from monitor.core.time import HOUR
from monitor.pipeline.preprocessing.signal_types import SignalSeries
from monitor.pipeline.preprocessing.stop_expectation import fit_stop_expectation
from monitor.pipeline.preprocessing.stops import StopPattern


def list_demands(running_values, stopped_values):
    """Fit on 20 repeats of a run and a stop."""
    values = np.tile(np.r_[running_values, stopped_values], 20)
    is_stopped = np.tile(np.arange(len(values) // 20) >= len(running_values), 20)
    inputs = {"input": SignalSeries(values, values, values)}
    pattern = StopPattern({"power": 1.0}, observed=True)
    hours_of_week = np.arange(len(values)) % 168
    pattern = fit_stop_expectation(pattern, inputs, values * ~is_stopped, is_stopped, ~is_stopped, hours_of_week, HOUR)
    return list(pattern.demands)


@pytest.mark.parametrize(("value_before_stop", "expected"), [(30, ["input"]), (50, [])], ids=["cause", "effect"])
def test_input_is_demand_only_if_it_moves_before_stops(value_before_stop, expected):
    assert list_demands(np.r_[np.full(15, 50.0), value_before_stop], np.linspace(18, 20, 8)) == expected


@pytest.mark.parametrize(("rise_in_stop", "expected"), [(14, ["input"]), (0.1, [])], ids=["cause", "effect"])
def test_input_is_demand_only_if_it_keeps_moving_in_stops(rise_in_stop, expected):
    assert list_demands(np.r_[np.tile([48.0, 52.0], 8), 30], np.linspace(5, 5 + rise_in_stop, 8)) == expected

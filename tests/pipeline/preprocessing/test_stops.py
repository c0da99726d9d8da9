"""Which signals are taken as a device's loads."""

import numpy as np

from monitor.core.time import HOUR
from monitor.pipeline.preprocessing.signal_types import SignalSeries
from monitor.pipeline.preprocessing.stops import fit_stop_pattern

HOURS = np.arange(180 * 24)
SEASON = HOURS / len(HOURS)  # from 0 in winter to 1 in summer


def make_noise(seed):
    return np.random.default_rng(seed).normal(size=len(HOURS))


def list_loads(**values_by_signal):
    signals = {name: SignalSeries(values, values, values) for name, values in values_by_signal.items()}
    pattern = fit_stop_pattern(signals, HOUR)
    return set(pattern.idle_levels) if pattern.observed else set()


def test_warmer_season_of_the_calms_is_no_rise():
    is_calm = (SEASON > 0.6) & (HOURS % 48 < 10)
    assert list_loads(
        power=np.where(is_calm, 0, 900 + 100 * make_noise(0)),
        wind=np.where(is_calm, 2.5, 8) + 0.5 * make_noise(1),
        pitch=np.where(is_calm, 45, 5) + make_noise(2),
        vane=np.where(is_calm, 30, 5) + make_noise(3),
        outdoor=5 + 20 * SEASON + make_noise(4),
    ) == {"power"}


def test_temperature_that_rests_at_zero_in_winter_is_no_load():
    warmth = np.maximum(SEASON - 0.25, 0)
    assert not list_loads(
        temperature=20 * warmth,
        level=30 + 40 * warmth + make_noise(0),
        turbidity=5 + 20 * warmth + make_noise(1),
        acidity=8 + 0.1 * make_noise(2),
    )


def test_valve_that_is_closed_while_the_fan_runs_is_not_the_load():
    is_on = (HOURS % 24 >= 7) & (HOURS % 24 < 19)
    is_cooling = is_on & (HOURS % 72 < 24)
    loads = list_loads(
        fan=is_on * (60 + 5 * make_noise(0)),
        duct=is_on * (250 + 3 * make_noise(1)),
        valve=is_cooling * (50 + 5 * make_noise(2)),
        outdoor=15 + 10 * is_cooling + make_noise(3),
    )
    assert {"fan", "duct"} <= loads


def test_few_hours_in_which_the_motor_works_harder_are_no_stop():
    is_loaded = np.isin(HOURS, [500, 1500, 2500])
    assert not list_loads(
        **{f"unloaded_{index}": ~is_loaded * (1 + 0.05 * make_noise(index)) for index in range(3)},
        current=2 + 4 * is_loaded + 0.2 * make_noise(3),
        pressure=1 + 8 * is_loaded + 0.2 * make_noise(4),
    )

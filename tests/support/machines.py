"""Synthetic readings of machines that stop, cycle or follow the weather, and their events."""

import numpy as np
import pandas as pd

import monitor
from tests.support.pumps import HOUR, START

DETECTORS = ["relation", "forecast", "spread", "wear", "schedule"]


def run_detection(readings, **settings):
    return monitor.detect_events({"machine": readings}, {"detectors": DETECTORS} | settings)


def list_queue(readings, **settings):
    return list(run_detection(readings, **settings).events.query("status == 'candidate'").itertuples())


def make_times(days, minutes=10):
    return pd.date_range(START, periods=days * 1440 // minutes, freq=f"{minutes}min", unit="us")


def get_elapsed_hours(times):
    return np.asarray((times - START) / HOUR)


def make_turbine_readings(days, is_down=False, limit=3000.0):
    """Return a wind turbine that idles at slightly negative power in calms. `is_down` and `limit` may be arrays."""
    times = make_times(days)
    hours, noise = get_elapsed_hours(times), np.random.default_rng(0).normal(size=(5, len(times)))
    wind = (7 + 4 * np.sin(hours / 7.3) + 3 * np.sin(hours / 17.1) + 0.2 * noise[0]).clip(0.2)
    output = np.minimum(3000 * ((wind - 3.5) / 8).clip(0, 1) ** 2, limit) * np.logical_not(is_down)
    heat = pd.Series(output / 3000).ewm(halflife=9).mean().to_numpy()
    signals = {
        "wind": wind,
        "power": np.where(output > 0, output + 5 * noise[1], -8 + noise[1]),
        "limit": np.broadcast_to(limit, len(times)),
        "speed": np.where(output > 0, 600 + 10 * np.sqrt(output), 30 * wind * np.logical_not(is_down)) + noise[2] ** 2,
        "gearbox": 35 + 30 * heat + 0.3 * noise[3],
        "stator": 40 + 60 * heat + 0.5 * noise[4],
    }
    return pd.DataFrame(signals, times).round(2)


def make_mixer_readings(recipes):
    """Return hourly readings of a mixer. `recipes` has each hour's recipe, 0 to 2, and each has other relations."""
    times = make_times(len(recipes) // 24, minutes=60)
    hours, noise = get_elapsed_hours(times), np.random.default_rng(0).normal(size=(4, len(times)))
    load = 60 + 8 * np.sin(hours / 5.3) + 8 * np.sin(hours / 13.7)
    signals = {
        "flow": load * np.choose(recipes, [1, 0.6, 1.3]) + 0.5 * noise[0],
        "power": load * np.choose(recipes, [0.5, 0.7, 0.35]) + np.choose(recipes, [5, 8, 20]) + 0.3 * noise[1],
        "pressure": load * np.choose(recipes, [0.02, -0.015, 0.03]) + np.choose(recipes, [4, 6, 3]) + 0.04 * noise[2],
        "heat": load * np.choose(recipes, [0.3, 0.45, 0.2]) + np.choose(recipes, [30, 35, 50]) + 0.4 * noise[3],
    }
    return pd.DataFrame(signals, times).round(2)


def make_chiller_readings(days, is_down=False, cycle_hours=0.75):
    """Return a chiller whose compressor runs for 15 to 25 minutes of every 45, unless `is_down`."""
    times = make_times(days, minutes=5)
    hours, noise = get_elapsed_hours(times), np.random.default_rng(0).normal(size=(4, len(times)))
    duty_cycle = 0.45 + 0.1 * np.sin(hours / 5)
    is_on = (hours / cycle_hours % 1 < duty_cycle) & np.logical_not(is_down)
    signals = {
        "power": is_on * (11 + 0.1 * noise[0]),
        "current": is_on * (19 + 0.2 * noise[1]),
        "brine": 6 + 0.1 * noise[2],
        "outdoor": 50 * duty_cycle + 0.2 * noise[3],
    }
    return pd.DataFrame(signals, times).round(2)

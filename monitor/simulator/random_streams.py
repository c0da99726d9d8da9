"""Seeded random series with one value per ten-minute step.

Each random quantity has its own stream, which is drawn in time order, and every filter is causal. A simulation with
more days or devices therefore contains a smaller one exactly.

A stream's name is hashed into its seed. Changing a name changes the simulated data, and so sample_data/.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitor.core.arrays import Mask

StepSeries = NDArray[np.float64]

SAMPLING_INTERVAL = pd.Timedelta(minutes=10)
STEPS_PER_HOUR = 6
STEPS_PER_DAY = 24 * STEPS_PER_HOUR


def apply_lag(values: StepSeries, hours: float) -> StepSeries:
    """Apply a first-order low-pass filter with a time constant of `hours`."""
    alpha = 1 - np.exp(-1 / (hours * STEPS_PER_HOUR))
    return pd.Series(values).ewm(alpha=alpha, adjust=False).mean().to_numpy()


def find_true_slices(mask: Mask) -> list[slice]:
    """Return a slice for each run of True in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


@dataclass(frozen=True)
class RandomStreams:
    """The named random streams of the site, an area or a machine. The same name always gives the same draws."""

    seed: int
    step_count: int
    spawn_key: tuple[int, ...] = ()

    def create_child(self, name: str) -> RandomStreams:
        return RandomStreams(self.seed, self.step_count, (*self.spawn_key, zlib.crc32(name.encode())))

    def create_generator(self, name: str) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=self.create_child(name).spawn_key))

    def draw_constant(self, name: str, low: float, high: float) -> float:
        return self.create_generator(name).uniform(low, high)

    def draw_white_noise(self, name: str) -> StepSeries:
        return self.create_generator(name).standard_normal(self.step_count)

    def draw_red_noise(self, name: str, hours: float) -> StepSeries:
        """Draw an AR(1) process with unit variance and a correlation time of `hours`."""
        filtered_std = np.sqrt(np.tanh(0.5 / (hours * STEPS_PER_HOUR)))  # of white noise after `apply_lag`
        innovations = self.draw_white_noise(name)
        innovations[1:] /= filtered_std  # the first value is the filter's initial state, and is not attenuated
        return apply_lag(innovations, hours)

    def draw_levels(self, name: str, hours: float) -> StepSeries:
        """Draw a piecewise constant series in [0, 1) whose level changes every `hours` on average."""
        is_change = self.create_generator(f"{name} changes").random(self.step_count) < 1 / (hours * STEPS_PER_HOUR)
        level_indices = np.cumsum(is_change)
        return self.create_generator(name).random(int(level_indices[-1]) + 1)[level_indices]

    def draw_outages(self, name: str, interval_days: float, hours: tuple[float, float]) -> Mask:
        """Draw outages that start every `interval_days` on average, with log-uniform durations in the range `hours`."""
        is_start = self.create_generator(name).random(self.step_count) < 1 / (interval_days * STEPS_PER_DAY)
        starts = np.flatnonzero(is_start)
        min_hours, max_hours = hours
        exponents = self.create_generator(f"{name} lengths").random(len(starts))
        lengths = STEPS_PER_HOUR * min_hours * (max_hours / min_hours) ** exponents
        mask = np.zeros(self.step_count, dtype=bool)
        for start, length in zip(starts, lengths, strict=True):
            mask[start : start + round(length)] = True
        return mask

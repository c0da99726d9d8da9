"""Assigns hours to the operating modes that users have stated in `DeviceSettings.modes`."""

from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Mask, select_columns, shift_forward
from monitor.core.expressions import list_signals
from monitor.pipeline.preprocessing.data_checks import MIN_TRAINING_HOURS
from monitor.pipeline.preprocessing.formulas import evaluate_expression, hold_values
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.preprocessing.signal_types import MAX_HOLD
from monitor.settings.models import DeviceSettings

# Results of `assign_modes` other than an index into `DeviceSettings.modes`.
NO_MODE = -1
CHANGING = -2  # partly in a mode that has its own models, so that no model fits the hour


def assign_modes(hourly: Hourly, settings: DeviceSettings) -> NDArray[np.int8]:
    """Return each hour's mode. The first mode whose condition holds at any time in the hour decides."""
    indices = np.full(len(hourly.mean), NO_MODE, np.int8)
    for index, mode in reversed(list(enumerate(settings.modes))):
        holds_at_times, holds_throughout = evaluate_condition(mode.when, hourly, settings.step)
        indices[holds_at_times] = index if mode.treatment == "ignore" else CHANGING
        indices[holds_throughout] = index
    return indices


def mask_ignored(mode_indices: NDArray[np.int8], settings: DeviceSettings) -> Mask:
    """Mark the hours of ignored modes, given the result of `assign_modes`."""
    return np.isin(mode_indices, [index for index, mode in enumerate(settings.modes) if mode.treatment == "ignore"])


def list_unlearned_modes(mode_indices: NDArray[np.int8], is_usable: Mask, settings: DeviceSettings) -> tuple[int, ...]:
    """List the indices of the modes that have too few usable hours for models of their own, including NO_MODE."""
    separate = [index for index, mode in enumerate(settings.modes) if mode.treatment == "separate"]
    return tuple(
        index for index in (NO_MODE, *separate) if np.sum(is_usable & (mode_indices == index)) < MIN_TRAINING_HOURS
    )


def evaluate_condition(condition: str, hourly: Hourly, step: timedelta) -> tuple[Mask, Mask]:
    """Mark the hours in which `condition` holds at some time, and those in which it holds throughout.

    It is tested on each hour's lowest, highest and last readings. A signal keeps its last reading for up to MAX_HOLD,
    since set-points and state tags are often reported only when they change.
    """
    signals = list_signals(condition)
    low, high, last = (select_columns(frame, signals) for frame in (hourly.low, hourly.high, hourly.last))
    held = np.column_stack([hold_values(column, column, MAX_HOLD, step) for column in last.T])
    # A signal that reported nothing in the previous hour had its held value until its first reading in this one.
    first = np.where(np.isnan(shift_forward(last)), shift_forward(held), held)
    tables = (np.where(np.isnan(table), held, table) for table in (first, low, high, last))
    holds = np.array([evaluate_expression(condition, table) == 1 for table in tables])
    return holds.any(axis=0), holds.all(axis=0)

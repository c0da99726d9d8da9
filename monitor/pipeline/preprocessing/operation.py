"""Checks of how a device operates that need only its profile: stop lengths, demand, and known codes and inputs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from monitor.core.arrays import get_hours_of_week, select_columns, to_frame
from monitor.core.enums import Problem, State
from monitor.pipeline.preprocessing.inputs import Inputs
from monitor.pipeline.preprocessing.profile import Profile
from monitor.pipeline.preprocessing.resampling import Hourly

_NEW_INPUT_MARGIN = 0.1  # of the training range; this close to it, models still hold


@dataclass(frozen=True)
class Operation:
    """Frames of hours × signals, which are NaN in ordinary hours."""

    stop_limits: pd.DataFrame  # while stopped, for each load: `StopPattern.max_stop_steps`, or infinity
    demands: pd.DataFrame  # while stopped, for each input that calls for running: its `Demand.level`
    new_codes: pd.DataFrame  # a code signal's value, if it did not occur in training
    new_inputs: pd.DataFrame  # an input's or set-point's value, if it lies outside all those of training


def check_operation(hourly: Hourly, inputs: Inputs, profile: Profile) -> Operation:
    hours, pattern = hourly.mean.index, profile.stops
    is_idle = inputs.idle_loads.to_numpy(bool) & (inputs.states == State.OFF)[:, None] & (not profile.learning)
    is_stopped = is_idle.any(axis=1, keepdims=True)
    stop_limits = np.where(is_idle, pattern.max_stop_steps or np.inf, np.nan)

    levels, signs = np.reshape([(demand.level, demand.sign) for demand in pattern.demands.values()], (-1, 2)).T
    is_demanded = signs * select_columns(inputs.values, list(pattern.demands)) > signs * levels
    if pattern.rest_hours:
        is_demanded[np.isin(get_hours_of_week(hours), pattern.rest_hours)] = False
    demands = np.where(is_stopped & is_demanded, levels, np.nan)

    known_codes = {name: stats.codes for name, stats in profile.signal_stats.items() if stats.codes}
    new_codes = np.full((len(hours), len(known_codes)), np.nan)
    for frame in (hourly.low, hourly.last, hourly.high):
        table = select_columns(frame, list(known_codes))
        for column, (values, codes) in enumerate(zip(table.T, known_codes.values(), strict=True)):
            is_new = (values % 1 == 0) & ~np.isin(values, codes)
            new_codes[is_new, column] = values[is_new]
    return Operation(
        to_frame(stop_limits, hours, inputs.idle_loads.columns.tolist()),
        to_frame(demands, hours, list(pattern.demands)),
        to_frame(new_codes, hours, list(known_codes)),
        _find_new_inputs(hourly, inputs, profile),
    )


def _find_new_inputs(hourly: Hourly, inputs: Inputs, profile: Profile) -> pd.DataFrame:
    ranges = {
        name: stats.extremes
        for name, stats in profile.signal_stats.items()
        if stats.extremes
        and profile.is_given(name)
        and not stats.codes
        and profile.signal_types[name].kind != "counter"
    }
    low, high = np.reshape(list(ranges.values()), (-1, 2)).T
    values, margin = select_columns(hourly.mean, list(ranges)), _NEW_INPUT_MARGIN * (high - low)
    is_new = ((values < low - margin) | (values > high + margin)) & (inputs.states == State.SCORED)[:, None]
    is_sound = select_columns(inputs.problems, list(ranges)) == Problem.NONE
    return to_frame(np.where(is_new & is_sound, values, np.nan), hourly.mean.index, list(ranges))

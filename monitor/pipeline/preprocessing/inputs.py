"""Applies a profile to hourly values: the detector input, each signal's problems, and each hour's state."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Mask, mask_rows_with_values, select_codes, select_columns, to_frame
from monitor.core.enums import Problem, State
from monitor.core.time import HOUR, count_steps
from monitor.pipeline.preprocessing.corrections import correct_means, mask_trimmed_hours
from monitor.pipeline.preprocessing.data_checks import (
    MAX_FLAT_DURATION,
    detect_problems,
    mask_all_zero,
    mask_first_start,
    mask_glitches,
    mask_high_activity,
    mask_partial_dropout,
    mask_repeated_rows,
)
from monitor.pipeline.preprocessing.formulas import mask_bad_inputs
from monitor.pipeline.preprocessing.inferred_modes import InferredModes
from monitor.pipeline.preprocessing.profile import Profile, build_signal_series, find_stops
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.preprocessing.signal_types import MAX_HOLD, SignalSeries
from monitor.pipeline.preprocessing.spreads import compute_spreads
from monitor.pipeline.preprocessing.stated_modes import CHANGING, NO_MODE, assign_modes, mask_ignored
from monitor.pipeline.preprocessing.stops import mask_limited, mask_starts
from monitor.settings.models import DeviceSettings

INPUT_CONTEXT = MAX_FLAT_DURATION + MAX_HOLD  # `prepare_inputs` looks no further back than this


@dataclass(frozen=True)
class Inputs:
    """Frames of hours × signals, and the `State` of each hour."""

    values: pd.DataFrame  # see `compute_model_input`; NaN where a problem leaves no good readings
    spreads: pd.DataFrame  # see `compute_spreads`, or starts an hour on a device that cycles; NaN with a problem
    problems: pd.DataFrame
    states: NDArray[np.int8]
    idle_loads: pd.DataFrame  # for each load signal, whether it is idle in an hour that is stopped throughout
    modes: NDArray[np.int8]  # the stated ones; see `assign_modes`
    inferred_modes: NDArray[np.int8]  # indices into `InferredModes.centroids`, or 0 if the profile has none


def prepare_inputs(hourly: Hourly, profile: Profile, settings: DeviceSettings) -> Inputs:
    """Preprocess each hour causally, from that hour and earlier ones.

    Calculated signals are appended last, so that they change no state or problem.
    """
    calculated_types = {name: profile.signal_types[name] for name in profile.signal_stats if name in settings.formulas}
    if not calculated_types:
        return _prepare_measured_inputs(hourly, profile, settings)
    measured_stats = {name: stats for name, stats in profile.signal_stats.items() if name not in calculated_types}
    inputs = _prepare_measured_inputs(hourly, replace(profile, signal_stats=measured_stats), settings)
    calculated = build_signal_series(hourly, calculated_types, inputs.states == State.NO_DATA, settings.step)
    columns = [
        np.where(mask_bad_inputs(settings.formulas[name], inputs.problems), np.nan, series.values)
        for name, series in calculated.items()
    ]
    table = np.column_stack([inputs.values.to_numpy(float), *columns])
    return replace(inputs, values=to_frame(table, hourly.mean.index, [*inputs.values.columns, *calculated]))


def _prepare_measured_inputs(hourly: Hourly, profile: Profile, settings: DeviceSettings) -> Inputs:
    hours, names = hourly.mean.index, list(profile.signal_stats)
    has_reading = ~np.isnan(hourly.placeholders.to_numpy()).all(axis=1)
    signal_types = {name: profile.signal_types[name] for name in names}
    is_dropout = mask_all_zero(hourly.low.to_numpy(), hourly.high.to_numpy()) & (not profile.zero_means_stop)
    signals = build_signal_series(hourly, signal_types, is_dropout, settings.step) if names else {}
    is_off, idle_loads = find_stops(hourly, profile.signal_types, signals, profile.stops, settings)
    modes = assign_modes(hourly, settings)
    inferred_modes, is_ignored = np.zeros(len(hours), np.int8), mask_ignored(modes, settings)
    if is_ignored.any():
        idle_loads = idle_loads & ~is_ignored[:, None]  # a stop in an ignored mode is expected
    if not names:
        empty, is_bad = pd.DataFrame(index=hours), ~mask_rows_with_values(hourly.mean)
        conditions = {State.NO_DATA: ~has_reading, State.BAD_DATA: is_bad, State.OFF: is_off, State.IGNORED: is_ignored}
        problems = select_codes(
            {Problem.PLACEHOLDER: is_bad[:, None] & (hourly.placeholders.to_numpy() > 0)}, Problem.NONE
        )
        problem_frame = to_frame(problems, hours, hourly.placeholders.columns.tolist())
        states = select_codes(conditions, State.LEARNING)
        return Inputs(empty, empty, problem_frame, states, idle_loads, modes, inferred_modes)

    is_first_start = np.full(len(hours), False)
    if not (settings.running or profile.stops.observed):
        is_first_start = mask_first_start(signals, profile.signal_stats)
        is_off &= ~mask_partial_dropout(signals, profile.signal_stats, settings.step)
        is_off &= ~mask_high_activity(signals, profile.signal_stats)
    table = SignalSeries(*(np.array(columns).T for columns in zip(*signals.values(), strict=True)))
    is_active = np.array([not stats.retired for stats in profile.signal_stats.values()])
    # Forward-filled values count as readings only if every signal is slow; otherwise they would hide a silence.
    if all(signal_types[name].hold_steps for name in compress(names, is_active)):
        has_reading |= ~np.isnan(table.values).all(axis=1)

    is_raw = np.array([signal_type.is_raw for signal_type in signal_types.values()])
    trimmed = np.where(is_raw & ~is_dropout[:, None], select_columns(hourly.trimmed, names), np.nan)
    problems = _detect_all_problems(hourly, table, trimmed, profile, settings, is_dropout, ~is_off)
    problems[~has_reading] = Problem.NONE
    is_sound = (problems == Problem.NONE) & has_reading[:, None]
    values = np.where(is_sound | mask_trimmed_hours(problems, trimmed), correct_means(table, trimmed, problems), np.nan)
    for column, stats in enumerate(profile.signal_stats.values()):
        if signal_types[names[column]].kind == "setpoint":
            # Models know a set-point's effect only within its training range, and would extrapolate without bound.
            width = stats.high - stats.low
            values[:, column] = values[:, column].clip(stats.low - width, stats.high + width)
        if stats.valid_from:
            values[hours < stats.valid_from, column] = np.nan
    is_counter = np.array([signal_type.kind == "counter" for signal_type in signal_types.values()])
    values[1:][(problems[:-1] == Problem.FROZEN) & is_counter] = np.nan  # a frozen counter catches up in one step
    is_sound &= ~np.isnan(values)
    if profile.stops.cycles:
        spreads = np.where(is_sound, select_columns(hourly.starts, names) * (HOUR / settings.step), np.nan)
    else:
        extremes = table.low, table.high, select_columns(hourly.last, names)
        spreads = compute_spreads(*(np.where(is_sound, extreme, np.nan) for extreme in extremes))

    valid_count, bad_count = (
        (~np.isnan(values)).sum(axis=1),
        ((problems > Problem.SILENT) & np.isnan(values) & is_active).sum(axis=1),
    )
    rated_values = {name: stats.high for name, stats in profile.signal_stats.items()}
    conditions = {
        State.NO_DATA: ~has_reading,
        State.BAD_DATA: valid_count < np.maximum(bad_count, 1),
        State.OFF: is_off,
        State.STARTING: _mask_starting_hours(is_off, settings),
        State.IGNORED: is_ignored | (modes == CHANGING),
        State.LEARNING: is_first_start | profile.learning | np.isin(modes, profile.unlearned_modes),
        State.LIMITED: mask_limited(signals, profile.stops, rated_values) & (modes == NO_MODE),
    }
    states = select_codes(conditions, State.SCORED)
    value_frame, spread_frame, problem_frame = (to_frame(table, hours, names) for table in (values, spreads, problems))
    inputs = Inputs(value_frame, spread_frame, problem_frame, states, idle_loads, modes, inferred_modes)
    return apply_inferred_modes(inputs, profile.inferred_modes, settings)


def apply_inferred_modes(inputs: Inputs, modes: InferredModes | None, settings: DeviceSettings) -> Inputs:
    """Assign the hours of `inputs`, which have no inferred modes yet. A change of mode counts as a start."""
    if not modes:
        return inputs
    states, is_scored = inputs.states.copy(), inputs.states == State.SCORED
    indices, is_change = modes.assign_hours(inputs.values, is_scored)
    states[is_scored & (indices >= modes.learned_count)] = State.LEARNING
    states[is_scored & (is_change | _mask_starting_hours(is_change, settings))] = State.STARTING
    return replace(inputs, states=states, inferred_modes=indices)


def _mask_starting_hours(is_stopped: Mask, settings: DeviceSettings) -> Mask:
    return mask_starts(is_stopped, count_steps(settings.starting_hours * HOUR, settings.step))


def _detect_all_problems(
    hourly: Hourly,
    table: SignalSeries,
    trimmed: Floats,
    profile: Profile,
    settings: DeviceSettings,
    is_dropout: Mask,
    is_running: Mask,
) -> NDArray[np.int8]:
    """Combine the problems of single signals with those of the logger, which affect all signals at once."""
    names, signal_stats = list(profile.signal_stats), list(profile.signal_stats.values())
    placeholders = select_columns(hourly.placeholders, names)
    signal_types = [profile.signal_types[name] for name in names]
    possible_ranges = [settings.get_signal(name).possible for name in names]
    problems = detect_problems(table, placeholders, trimmed, signal_types, signal_stats, possible_ranges, is_running)
    problems[mask_repeated_rows(table, signal_stats, is_running)[:, None] & (placeholders < 1)] = Problem.FROZEN
    problems[is_dropout] = np.where(np.isnan(placeholders[is_dropout]), Problem.NONE, Problem.DROPOUT)
    is_glitch = mask_glitches(problems, select_columns(hourly.low, names), select_columns(hourly.high, names))
    is_known = np.array([stats.has_glitches for stats in signal_stats]) | (np.cumsum(is_glitch, axis=0) > 1)
    problems[is_glitch & is_known] = Problem.GLITCH
    return problems

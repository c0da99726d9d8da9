"""The device profile, fitted on training hours: each signal's type and statistics, and the stop pattern."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import compress
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter

from monitor.core.arrays import Floats, Mask, find_runs, get_hours_of_week, select_columns, to_frame
from monitor.core.enums import Problem, State
from monitor.core.time import DAY, count_steps
from monitor.detectors.quantiles import compute_quantiles
from monitor.pipeline.preprocessing.data_checks import (
    SignalStats,
    compute_signal_stats,
    mask_all_zero,
    mask_glitches,
    mask_spikes,
)
from monitor.pipeline.preprocessing.inferred_modes import InferredModes
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.preprocessing.signal_types import SignalSeries, SignalType, compute_model_input, infer_signal_type
from monitor.pipeline.preprocessing.stop_expectation import fit_stop_expectation
from monitor.pipeline.preprocessing.stops import (
    StopPattern,
    find_load_limits,
    fit_stop_pattern,
    mask_full_stops,
    mask_stops,
)
from monitor.settings.models import DeviceSettings

_MIN_VALUE_COUNT = 10  # hours with a reading, for a signal to enter the profile
_MIN_SPREAD_HOURS = 120
_DRIFT_MARGIN = 0.25  # in widths of a signal's normal range


@dataclass(frozen=True)
class Profile:
    """Stored as compressed JSON in the `models` table. The aliases are its keys."""

    signal_types: Annotated[dict[str, SignalType], Field(alias="natures")]
    signal_stats: Annotated[dict[str, SignalStats], Field(alias="habits")]  # without the ignored signals
    stops: StopPattern
    zero_means_stop: bool = False  # all signals are zero too often for that to be a logger's dropout
    learning: bool = False  # there are too few running hours to fit the detectors on
    unlearned_modes: tuple[int, ...] = ()  # see `list_unlearned_modes`

    inferred_modes: InferredModes | None = None
    switching_signals: tuple[str, ...] = ()  # on a device that cycles, those that start in most running hours

    @classmethod
    def create_empty(cls) -> Self:
        return cls({}, {}, StopPattern({}, observed=False), learning=True)

    def list_varying_signals(self) -> list[str]:
        """List the signals that detectors can be fitted on."""
        return [
            name
            for name, stats in self.signal_stats.items()
            if stats.varies and stats.is_trainable and name not in self.stops.limits
        ]

    def list_spread_signals(self) -> list[str]:
        """List the signals whose spreads are scored. On a device that cycles, their starts take that role."""
        if self.stops.cycles:
            return [name for name in self.list_varying_signals() if name in self.switching_signals]
        return [
            name
            for name in self.list_varying_signals()
            if self.signal_types[name].kind == "measurement"
            and self.signal_stats[name].spread_hours >= _MIN_SPREAD_HOURS
            and not self.is_given(name)
        ]

    def is_given(self, signal: str) -> bool:
        """Return whether `signal` is a cause of the device's behaviour, which models use but do not score."""
        return self.signal_types[signal].is_input or self.signal_types[signal].kind == "setpoint"

    def to_json(self) -> bytes:
        return _ADAPTER.dump_json(self, by_alias=True)

    def to_bytes(self) -> bytes:
        return zlib.compress(self.to_json())

    @staticmethod
    def from_bytes(data: bytes) -> Profile:
        """Read a result of `to_bytes`, or of `to_json` as release 0.1.0 stored it. Raise ValueError if damaged."""
        is_json = data.startswith(b"{")  # no zlib stream does: the low half of its first byte is 8
        try:
            return _ADAPTER.validate_json(data if is_json else zlib.decompress(data))
        except zlib.error as error:
            raise ValueError(f"Cannot decompress the profile: {error}") from error


_ADAPTER = TypeAdapter(Profile)


def fit_profile(hourly: Hourly, settings: DeviceSettings, problems: pd.DataFrame | None = None) -> Profile:
    """`problems` are those that earlier profiles found in the same hours."""
    step, last = settings.step, hourly.last.to_numpy()
    all_zero = mask_all_zero(hourly.low.to_numpy(), hourly.high.to_numpy())
    signal_types = {}
    for name, readings in zip(hourly.last.columns.tolist(), np.where(all_zero[:, None], np.nan, last).T, strict=True):
        if np.count_nonzero(~np.isnan(readings)) >= _MIN_VALUE_COUNT:
            signal_types[name] = infer_signal_type(readings, settings.get_signal(name), step)
    # Logger dropouts are rare and short, so zeros in over 5% of the hours are stops. But no stop zeroes a counter.
    has_counter = any(signal_type.kind == "counter" for signal_type in signal_types.values())
    zero_means_stop = bool(all_zero.mean() > 0.05) and not has_counter
    used_types = {name: signal_type for name, signal_type in signal_types.items() if signal_type.is_used}
    signals = build_signal_series(hourly, used_types, all_zero & (not zero_means_stop), step)
    problems = pd.DataFrame(index=hourly.mean.index) if problems is None else problems
    valid_from, with_glitches = {}, _list_signals_with_glitches(hourly, problems)
    if all_zero.any() and not zero_means_stop:
        with_glitches.update(signals)
    for name in (name for name in signals if signal_types[name].kind == "measurement"):
        is_spike = _mask_training_spikes(signals[name], select_columns(hourly.trimmed, [name])[:, 0])
        signals[name], valid_from[name] = _remove_outliers(name, signals[name], is_spike, hourly, problems, settings)
        if is_spike.any():
            with_glitches.add(name)
    signals = {name: series for name, series in signals.items() if not np.isnan(series.values).all()}
    measured = {name: series for name, series in signals.items() if name not in settings.formulas}
    if not measured:
        return Profile.create_empty()
    pattern = fit_stop_pattern(measured, step)
    is_off, idle_loads = find_stops(hourly, signal_types, signals, pattern, settings)
    is_running = ~np.isnan(last).all(axis=1) & ~all_zero & ~is_off
    inputs = {name: series for name, series in measured.items() if name not in idle_loads}
    load = select_columns(hourly.mean, idle_loads.columns.tolist()).sum(axis=1)
    is_stopped, hours_of_week = idle_loads.to_numpy(bool).any(axis=1), get_hours_of_week(hourly.mean.index)
    pattern = fit_stop_expectation(pattern, inputs, load, is_stopped, is_running, hours_of_week, step)
    signal_types |= {name: replace(signal_types[name], is_input=True) for name in list(pattern.demands)[:1]}
    setpoints = [name for name in measured if signal_types[name].kind == "setpoint"]
    pattern = replace(pattern, limits=find_load_limits(pattern, signals, setpoints))
    signal_stats = {
        name: replace(
            compute_signal_stats(series, signal_types[name], is_running, step),
            valid_from=valid_from.get(name),
            has_glitches=name in with_glitches,
        )
        for name, series in signals.items()
    }
    start_hour_counts = np.sum(select_columns(hourly.starts, list(signals))[is_running] > 0, axis=0)
    switching_signals = tuple(compress(signals, (2 * start_hour_counts > is_running.sum()) & pattern.cycles))
    return Profile(signal_types, signal_stats, pattern, zero_means_stop, switching_signals=switching_signals)


def _list_signals_with_glitches(hourly: Hourly, problems: pd.DataFrame) -> set[str]:
    names = problems.columns.tolist()
    is_glitch = mask_glitches(
        problems.to_numpy(), select_columns(hourly.low, names), select_columns(hourly.high, names)
    )
    return set(compress(names, is_glitch.any(axis=0)))


def _mask_training_spikes(series: SignalSeries, trimmed: Floats) -> Mask:
    values = series.values[~np.isnan(series.values)]
    low, high = compute_quantiles(values, [0.05, 0.95]) if len(values) else (0, 0)
    return mask_spikes(series, trimmed, low, high)


def _remove_outliers(
    name: str, series: SignalSeries, is_spike: Mask, hourly: Hourly, problems: pd.DataFrame, settings: DeviceSettings
) -> tuple[SignalSeries, datetime | None]:
    """Remove spikes and impossible values, which must not widen the signal's range.

    Impossible values that last for `relearn_days` are a new scale, and replace all earlier hours. The second result
    is when that scale begins.
    """
    present = np.flatnonzero(~np.isnan(series.values))
    if not len(present):
        return series, None
    is_impossible = select_columns(problems, [name])[:, 0] == Problem.IMPOSSIBLE
    runs = find_runs(is_impossible[present])
    lasting_runs = runs[runs[:, 1] - runs[:, 0] >= count_steps(settings.relearn_days * DAY, settings.step)]
    if len(lasting_runs):
        valid_from = hourly.mean.index[present[lasting_runs[-1, 0]]].to_pydatetime()
        is_outlier = hourly.mean.index < valid_from
    else:
        valid_from, is_outlier = None, is_spike | is_impossible
    return SignalSeries(*(np.where(is_outlier, np.nan, values) for values in series)), valid_from


def find_stops(
    hourly: Hourly,
    signal_types: Mapping[str, SignalType],
    signals: Mapping[str, SignalSeries],
    pattern: StopPattern,
    settings: DeviceSettings,
) -> tuple[Mask, pd.DataFrame]:
    """Return the hours that are off, and a frame that marks each idle load in the hours that are stopped throughout.

    `settings.running` replaces `pattern`. It needs no profile, and its signal may be an ignored one.
    """
    hours = hourly.mean.index
    if rule := settings.running:
        rule_type = {rule.signal: signal_types.get(rule.signal, SignalType("measurement", 0))}
        series = build_signal_series(hourly, rule_type, np.zeros(len(hours), bool), settings.step)[rule.signal]
        return series.low <= rule.above, to_frame(series.high[:, None] <= rule.above, hours, [rule.signal])
    is_idle = np.zeros((len(hours), len(pattern.idle_levels)), bool)
    if not pattern.idle_levels:
        return np.zeros(len(hours), bool), to_frame(is_idle, hours, [])
    is_stopped = mask_full_stops(signals, pattern)
    for column, (name, level) in enumerate(pattern.idle_levels.items()):
        is_idle[:, column] = is_stopped & (np.abs(signals[name].values) < level)
    return mask_stops(signals, pattern), to_frame(is_idle, hours, list(pattern.idle_levels))


def build_signal_series(
    hourly: Hourly, signal_types: Mapping[str, SignalType], excluded_hours: Mask, step: timedelta
) -> dict[str, SignalSeries]:
    """Transform the signals in `signal_types` according to their type, with NaN in `excluded_hours`."""
    frames = hourly.mean, hourly.low, hourly.high, hourly.last
    statistics = np.array([select_columns(frame, list(signal_types)).T for frame in frames])
    statistics[:, :, excluded_hours] = np.nan
    signals = {}
    for column, (name, signal_type) in enumerate(signal_types.items()):
        mean, low, high, last = statistics[:, column]
        if signal_type.is_raw:
            signals[name] = SignalSeries(mean, low, high)
            continue
        values = compute_model_input(mean, last, signal_type, step)
        has_range = ~np.isnan(mean) & (signal_type.kind != "counter")
        signals[name] = SignalSeries(values, np.where(has_range, low, values), np.where(has_range, high, values))
    return signals


def has_profile_drifted(
    profile: Profile, hourly: Hourly, values: pd.DataFrame, problems: pd.DataFrame, states: np.ndarray
) -> bool:
    """Return whether hours that `profile` was not fitted on call for a refit.

    `values`, `problems` and `states` are the results of `prepare_inputs` for those hours.
    """
    has_first_stop = State.OFF in states and not profile.stops.observed
    if profile.learning or profile.unlearned_modes or has_first_stop or (problems.to_numpy() > Problem.NONE).any():
        return True
    names = hourly.mean.columns.tolist()
    lows, highs = select_columns(hourly.low, names).T, select_columns(hourly.high, names).T
    scored_values = select_columns(values, names)[states == State.SCORED].T
    for name, low, high, scored in zip(names, lows, highs, scored_values, strict=True):
        signal_type, stats = profile.signal_types.get(name), profile.signal_stats.get(name)
        if np.isnan(low).all() or (signal_type and not signal_type.is_used):
            continue
        if not (signal_type and stats and stats.is_trainable):
            return True
        margin = _DRIFT_MARGIN * (stats.high - stats.low)
        lacks_spreads = signal_type.kind == "measurement" and stats.spread_hours < _MIN_SPREAD_HOURS
        has_new_spread = lacks_spreads and (high > low).any()
        if has_new_spread or ((scored < stats.low - margin) | (scored > stats.high + margin)).any():
            return True
    return False

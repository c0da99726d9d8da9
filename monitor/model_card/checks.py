"""The checks that give the card its warnings. Each warning has a fix."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Mask, find_runs, select_columns
from monitor.core.enums import Problem, State
from monitor.core.formatting import find_near_duplicates, format_count, format_duration, format_number, format_percent
from monitor.core.time import DAY, get_current_time
from monitor.model_card.fixes import (
    Fix,
    make_device_merge_fix,
    make_device_retirement_fix,
    make_settings_fix,
    make_signal_merge_fix,
    make_signal_retirement_fix,
)
from monitor.model_card.history import RecentHistory
from monitor.pipeline.events.descriptions import SignalName
from monitor.settings.models import DeviceSettings
from monitor.storage.devices import Device

_MAX_DEVICE_SILENCE = 30 * DAY
_MAX_SIGNAL_SILENCE = 14 * DAY
_MIN_STEPS = 100  # with fewer, a share or a correlation says little
_MIN_IDLE_SHARE, _MAX_IDLE_SHARE = 0.1, 0.9
_MAX_IDLE_RATIO = 0.4  # of the idle level to the running level
_MAX_GAP_SHARE = 0.1  # of the hours may lie between the two levels
_MIN_RESPONDING_SHARE = 0.3  # of the other signals must differ between idle and running hours
_MAX_LOAD_CANDIDATES = 10
_MIN_FROZEN_SHARE = 0.1
_MIN_COPY_CORRELATION = 0.999_999
_MAX_IGNORED_SHARE = 0.5
# Words and units that usually denote the weather. Readings alone cannot tell it from a signal that follows it.
_WEATHER_PATTERN = re.compile(r"(?<![a-z])(amb(ient)?|outdoor|outside|wind|rain(fall)?|irradiance|w/m[2²])(?![a-z])")


@dataclass(frozen=True)
class CardWarning:
    text: str
    fix: Fix


def check_names(device: Device, devices: Sequence[Device], signals: Sequence[str]) -> Iterator[CardWarning]:
    """Warn of names that differ only in case or Unicode form. The fix keeps the older name."""
    by_name = {other.name: other for other in sorted(devices, key=attrgetter("id"))}
    for name, original in find_near_duplicates(by_name).items():
        if device.name in (name, original):
            text = f"The names of the devices “{name}” and “{original}” differ only in case or Unicode form."
            yield CardWarning(text, make_device_merge_fix(by_name[name], by_name[original]))
    for name, original in find_near_duplicates(signals).items():
        text = f"The names of the signals “{name}” and “{original}” differ only in case or Unicode form."
        yield CardWarning(text, make_signal_merge_fix(device, name, original))


def check_delivery(device: Device) -> Iterator[CardWarning]:
    if device.is_overdue(_MAX_DEVICE_SILENCE):
        silence = format_duration(get_current_time() - device.last_reading)
        text = f"No data for {silence}. If the device is out of service, retire it."
        yield CardWarning(text, make_device_retirement_fix(device))


@dataclass(frozen=True)
class HistoryChecks:
    device: Device
    settings: DeviceSettings
    history: RecentHistory
    signal_names: Mapping[str, SignalName]  # without state tags, and retired and calculated signals
    mode_indices: NDArray[np.int8]

    def list_warnings(self) -> list[CardWarning]:
        checks = self._check_stops, self._check_silent_signals, self._check_frozen_signals, self._check_copies
        return [warning for check in (*checks, self._check_weather, self._check_modes) for warning in check()]

    def _check_stops(self) -> Iterator[CardWarning]:
        """Look among the scored hours for a low, separate level of a signal, at which much of the device differs."""
        history, signals = self.history, self._list_measurements()
        is_candidate = np.isin(history.states, (State.SCORED, State.STARTING)) & (self.mode_indices < 0)
        if self.settings.running or np.mean(history.states == State.OFF) >= _MIN_IDLE_SHARE / 2:
            return
        table = select_columns(history.values, signals)[is_candidate]
        levels = {column: level for column in range(len(signals)) if (level := _find_idle_level(table[:, column]))}
        # Loads fall furthest. Trying every signal would take time quadratic in their count.
        columns = sorted(levels, key=lambda column: levels[column] / np.nanmax(table[:, column]))[:_MAX_LOAD_CANDIDATES]
        shares = {column: _compute_responding_share(table, column, levels[column]) for column in columns}
        column = max(shares, key=lambda column: shares[column], default=None)
        if column is None or shares[column] < _MIN_RESPONDING_SHARE:
            return
        name, level = self.signal_names[signals[column]], float(f"{levels[column]:.2g}")
        idle_share = format_percent(float(np.sum(table[:, column] <= level) / len(history.states)))
        quantity = f"{format_number(level)} {name.unit}".strip()
        text = f"{name.label} is idle, under {quantity}, {idle_share} of the time, but no stop is recognised."
        changes = {"running": {"signal": signals[column], "above": level}}
        yield CardWarning(text, make_settings_fix("Treat those hours as stops", self.device, changes))

    def _check_silent_signals(self) -> Iterator[CardWarning]:
        has_reading = ~np.isnan(select_columns(self.history.hourly.mean, list(self.signal_names)))
        is_running = np.isin(self.history.states, (State.SCORED, State.LEARNING))
        for column, (signal, name) in enumerate(self.signal_names.items()):
            signal_type = self.history.profile.signal_types.get(signal)
            if signal_type and signal_type.kind == "setpoint":
                continue  # it may be reported only when it changes
            silent_from = np.flatnonzero(has_reading[:, column]).max(initial=-1) + 1
            if int(is_running[silent_from:].sum()) * self.device.step >= _MAX_SIGNAL_SILENCE:
                silence = format_duration(int(len(is_running) - silent_from) * self.device.step)
                text = f"{name.label} has had no value for {'' if silent_from else 'at least '}{silence}."
                yield CardWarning(text, make_signal_retirement_fix(self.device, signal))

    def _check_frozen_signals(self) -> Iterator[CardWarning]:
        for signal in self._list_measurements():
            is_frozen = select_columns(self.history.problems, [signal])[:, 0] == Problem.FROZEN
            if is_frozen.mean() >= _MIN_FROZEN_SHARE and len(find_runs(is_frozen)) >= 3:
                share = format_percent(float(is_frozen.mean()))
                text = (
                    f"{self.signal_names[signal].label} rests at one value {share} of the time, which counts as frozen."
                )
                changes = {f"signals.{signal}.kind": "setpoint"}
                yield CardWarning(text, make_settings_fix("Treat it as a set-point", self.device, changes))

    def _check_copies(self) -> Iterator[CardWarning]:
        signals = self._list_measurements()
        table = select_columns(self.history.values, signals)[self.history.is_scored]
        table = table[~np.isnan(table).any(axis=1)]
        if len(table) < _MIN_STEPS or len(signals) < 2:
            return
        with np.errstate(all="ignore"):
            is_copy = np.tril(np.abs(np.corrcoef(table.T)) >= _MIN_COPY_CORRELATION, k=-1)
        for index in np.flatnonzero(is_copy.any(axis=1)):
            copy, original = (self.signal_names[signals[column]].label for column in (index, is_copy[index].argmax()))
            text = f"{copy} is a copy of {original}. Each predicts the other, which hides a fault in both."
            yield CardWarning(text, make_signal_retirement_fix(self.device, signals[index]))

    def _check_weather(self) -> Iterator[CardWarning]:
        for signal in self._list_measurements():
            name, event_count = self.signal_names[signal], self.history.blamed_signals.count(signal)
            is_weather = _WEATHER_PATTERN.search(f"{name.label} {name.unit}".casefold())
            if is_weather and event_count and not self.history.profile.is_given(signal):
                text = (
                    f"{name.label} leads {format_count(event_count, 'event')}, but by its name it is the weather, "
                    "which the device does not control."
                )
                changes = {f"signals.{signal}.kind": "input"}
                yield CardWarning(text, make_settings_fix("Treat it as an input", self.device, changes))

    def _check_modes(self) -> Iterator[CardWarning]:
        modes = [mode.model_dump() for mode in self.settings.modes]
        for index, mode in enumerate(self.settings.modes):
            share = float(np.mean((self.mode_indices == index) & (self.history.states == State.IGNORED)))
            if mode.treatment == "ignore" and share > _MAX_IGNORED_SHARE:
                text = f"The mode “{mode.name}” is ignored, so {format_percent(share)} of the time is not scored."
                changes = {"modes": [*modes[:index], modes[index] | {"treatment": "separate"}, *modes[index + 1 :]]}
                yield CardWarning(text, make_settings_fix("Model it apart", self.device, changes))

    def _list_measurements(self) -> list[str]:
        profile = self.history.profile
        signals = (name for name in profile.list_varying_signals() if name in self.signal_names)
        return [name for name in signals if profile.signal_types[name].kind == "measurement"]


def _find_idle_level(values: Floats) -> float | None:
    """Return a level between two separate clusters of `values`, if the lower one is far below the other."""
    values = np.sort(values[~np.isnan(values)])
    if len(values) < _MIN_STEPS:
        return None
    # Otsu's method: the split with the highest variance between the clusters.
    low_counts, low_sums = np.arange(1, len(values)), np.cumsum(values)[:-1]
    low_means, high_means = low_sums / low_counts, (values.sum() - low_sums) / low_counts[::-1]
    split = int(np.argmax(low_counts * low_counts[::-1] * (high_means - low_means) ** 2))
    low, high = low_means[split], high_means[split]
    gap_start, gap_end = low + (high - low) / 4, high - (high - low) * 0.4
    is_separate = np.mean((values > gap_start) & (values < gap_end)) <= _MAX_GAP_SHARE * min(1, 2 * split / len(values))
    has_idle_share = _MIN_IDLE_SHARE <= split / len(values) <= _MAX_IDLE_SHARE
    return float(gap_start) if is_separate and has_idle_share and abs(low) <= _MAX_IDLE_RATIO * high else None


def _compute_responding_share(table: Floats, column: int, idle_level: float) -> float:
    """Return the share of the other columns whose median is lower in idle rows, by over their usual deviation."""
    is_idle: Mask = table[:, column] <= idle_level
    others = np.delete(table, column, axis=1)
    others = others[:, (~np.isnan(others[is_idle])).any(axis=0) & (~np.isnan(others[~is_idle])).any(axis=0)]
    if not others.size:
        return 1.0
    shifts = np.nanmedian(others[~is_idle], axis=0) - np.nanmedian(others[is_idle], axis=0)
    return float(np.mean(shifts > np.nanstd(others[~is_idle], axis=0)))

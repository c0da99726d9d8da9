"""Inference of each signal's kind, and the transformation of its hourly values into detector input."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from monitor.core.arrays import Floats
from monitor.core.time import DAY, HOUR, count_steps
from monitor.detectors.quantiles import compute_median
from monitor.settings.models import DeviceSettings, SignalKind, SignalSettings

MAX_HOLD = 7 * DAY  # the longest forward fill
_DEGREE_UNITS = frozenset({"°", "º", "deg", "degree", "degrees"})


@dataclass(frozen=True)
class SignalType:
    """Part of the stored profile. The aliases are its JSON keys."""

    kind: SignalKind
    hold_steps: Annotated[int, Field(alias="hold")]  # for how many steps a reading is forward-filled
    # The signal reports only changes, so a zero is forward-filled through a whole stop, up to MAX_HOLD.
    holds_zero: Annotated[bool, Field(alias="rests")] = False
    is_input: bool = False  # the device does not control it, like the weather; it explains other signals

    @property
    def is_used(self) -> bool:
        """Whether it is checked and scored. An angle is not, since models would take a wrap-around for a jump."""
        return self.kind not in ("ignored", "angle")

    @property
    def is_raw(self) -> bool:
        """Whether the detector input is the hourly mean itself."""
        return not (self.kind == "counter" or self.hold_steps or self.holds_zero)


class SignalSeries(NamedTuple):
    """The detector input and the extreme readings of consecutive hours. Counters and filled hours have no range."""

    values: Floats
    low: Floats
    high: Floats


def list_angles(units: Mapping[str, str], settings: DeviceSettings) -> list[str]:
    """List the signals, of those in `units`, whose stated kind or else whose unit is that of an angle."""
    signals = {name: settings.get_signal(name) for name in units}
    return [
        name
        for name, signal in signals.items()
        if (signal.kind == "angle" if signal.kind else (signal.unit or units[name]).casefold() in _DEGREE_UNITS)
    ]


def infer_signal_type(last: Floats, signal: SignalSettings, step: timedelta) -> SignalType:
    """Infer the type from each hour's last reading. `signal.kind` and `signal.hold_hours` take precedence."""
    present = np.flatnonzero(~np.isnan(last))
    intervals = np.diff(present)
    is_slow = bool(np.mean(intervals > 1) > 0.1)
    is_input = signal.kind == "input"
    kind = signal.kind if signal.kind and not is_input else _infer_kind(last[present], intervals, is_slow)
    if signal.hold_hours:
        return SignalType(kind, count_steps(signal.hold_hours * HOUR, step), is_input=is_input)
    hold_steps = min(int(2 * np.quantile(intervals, 0.98)) + 1, MAX_HOLD // step) if is_slow or kind == "slow" else 0
    intervals_after_zero = intervals[last[present[:-1]] == 0]
    holds_zero = np.sum(intervals_after_zero > 1) > max(len(intervals_after_zero) / 2, 1)
    return SignalType(kind, hold_steps, bool(holds_zero), is_input)


def _infer_kind(values: Floats, intervals: NDArray[np.intp], is_slow: bool) -> SignalKind:
    differences = np.diff(values)
    changes = differences[differences != 0]
    if len(changes) >= 24 and np.mean(changes > 0) >= 0.95:
        increments = differences[intervals == 1]
        is_integer = (values == np.round(values)).all()
        is_row_number = is_integer and len(increments) and np.mean(increments == max(np.median(increments), 1)) > 0.9
        return "ignored" if is_row_number else "counter"
    # A limit or a set-point that is moved at times rests at one value. One that rests at zero is a load or a count.
    resting_value = compute_median(values)
    is_resting = resting_value != 0 and resting_value == values.max() and np.mean(values == resting_value) >= 0.7
    if len(changes) < 0.05 * len(differences) or len(np.unique(values)) <= 3 or is_resting:
        return "setpoint"
    if _is_angle(values, changes):
        return "angle"
    return "slow" if is_slow else "measurement"


def _is_angle(values: Floats, changes: Floats) -> bool:
    """Recognize degrees that wrap around: a few changes are almost a full turn, and the rest are far smaller."""
    is_in_range = any(low <= values.min() and values.max() <= low + 360 for low in (0, -180))
    sizes = np.abs(changes)
    return bool(is_in_range and np.any(sizes > 330) and np.sum(sizes > 270) > 2 * np.sum((sizes > 135) & (sizes < 225)))


def compute_model_input(mean: Floats, last: Floats, signal_type: SignalType, step: timedelta) -> Floats:
    """Return the hourly means, converted to a rate per hour for a counter, and forward-filled as the type says."""
    if signal_type.kind == "counter":
        mean = last = _compute_counter_rates(mean, signal_type.hold_steps + 1, step)
    if not (signal_type.hold_steps or signal_type.holds_zero):
        return mean
    indices = np.arange(len(mean))
    last_present = np.maximum.accumulate(np.where(np.isnan(mean), 0, indices))
    hold_steps = np.where(signal_type.holds_zero & (last[last_present] == 0), MAX_HOLD // step, signal_type.hold_steps)
    return np.where(np.isnan(mean) & (indices - last_present <= hold_steps), last[last_present], mean)


def _compute_counter_rates(mean: Floats, max_interval: int, step: timedelta) -> Floats:
    present = np.flatnonzero(~np.isnan(mean))
    intervals = np.diff(present)
    rates = np.diff(mean[present]) / (intervals * (step / HOUR))
    is_reset = rates < 0
    is_reset[1:] |= is_reset[:-1].copy()  # the mean of the hour with a reset is meaningless, and enters two rates
    result = np.full(len(mean), np.nan)
    result[present[1:]] = np.where(is_reset | (intervals > max_interval), np.nan, rates)
    return result


def is_rate(model_input: Floats, mean: Floats) -> bool:
    """Return whether `model_input` is a counter's rate, which is recognized by rarely being equal to `mean`.

    The result is False unless `model_input` has a value in over a quarter of the hours that have a mean.
    """
    is_valid = np.isfinite(model_input) & np.isfinite(mean)
    is_dense = is_valid.sum() > 0.25 * np.isfinite(mean).sum()
    return bool(is_dense and np.isclose(model_input[is_valid], mean[is_valid], rtol=1e-3).mean() < 0.1)

"""Min-max scaling, which makes a detector independent of units and offsets, and measures of a signal's quantization."""

from dataclasses import dataclass

import numpy as np

from monitor.detectors.base import Floats
from monitor.detectors.quantiles import compute_median

MAX_SCALED_VALUE = 1e6  # in training ranges; larger values add no information, and could overflow when squared
_CONSTANT_TOLERANCE = 1e-12  # relative; hourly means of a constant differ by rounding errors up to this


@dataclass(frozen=True)
class MinMaxScaling:
    """Maps each signal's training range to [0, 1]. Any change of a signal that was constant maps to ±1.

    With the means and the standard deviations as its fields, it standardizes instead.
    """

    data_min: Floats
    data_range: Floats  # 0 for a constant signal

    @classmethod
    def fit(cls, values: Floats) -> MinMaxScaling:
        values = np.asfortranarray(values)  # reductions are faster on contiguous columns
        low, high = np.nan_to_num(np.fmin.reduce(values)), np.nan_to_num(np.fmax.reduce(values))
        return cls(low, np.where(high - low > _CONSTANT_TOLERANCE * np.abs(low), high - low, 0.0))

    def transform(self, values: Floats) -> Floats:
        scaled, is_constant = values - self.data_min, self.data_range == 0
        if is_constant.any():
            changes = scaled[:, is_constant]
            has_changed = np.abs(changes) > _CONSTANT_TOLERANCE * np.abs(self.data_min[is_constant])
            scaled[:, is_constant] = np.sign(changes) * has_changed
        scaled /= np.where(is_constant, 1, self.data_range)
        return np.clip(scaled, -MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=scaled)

    def inverse_transform(self, scaled: Floats) -> Floats:
        values = scaled * self.data_range
        values += self.data_min
        return values


def is_binary(signal: Floats) -> bool:
    """Return whether `signal` has exactly two distinct values, like a command or an on/off state."""
    return len(np.unique(signal[~np.isnan(signal)])) == 2


def compute_median_changes(scaled: Floats) -> Floats:
    """Return each signal's median non-zero absolute difference between consecutive values, or 0 for a constant.

    For a quantized signal, this is usually its quantization step.
    """
    median_changes = np.zeros(scaled.shape[1])
    for signal, column in enumerate(scaled.T):
        changes = np.abs(np.diff(column[~np.isnan(column)]))
        if len(nonzero_changes := changes[changes > 1e-9]):
            median_changes[signal] = compute_median(nonzero_changes)
    return median_changes

"""Numbers that loggers write in place of a missing value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Mask

# -9999, -9999.9, -9999.99, -99999 and so on
_CERTAIN = np.round([-(10.0**digits) + tail for digits in range(4, 10) for tail in (1, 0.1, 0.01)], 3)
# Placeholders only if they are over twice as far below zero as any real value of the signal.
_AMBIGUOUS = [-999, -999.9, -999.99, -999.25, -32767, -32768, -2147483647, -2147483648]
_OVERFLOW = 1e30  # loggers write the largest float, or 9.9e37


@dataclass
class PlaceholderDetector:
    """Finds the placeholders of one signal, whose values may arrive in several blocks."""

    lowest_value: float = 0.0  # of the real values so far

    def find_placeholders(self, values: Floats, extra_placeholders: Sequence[float] = ()) -> Mask:
        is_placeholder: Mask = (np.abs(values) >= _OVERFLOW) | np.isin(values, extra_placeholders)
        candidates = np.flatnonzero((values < -400) & ~is_placeholder)
        if len(candidates):
            rounded = np.round(values[candidates], 3)  # 32-bit loggers write -9999.900391
            is_certain, is_ambiguous = np.isin(rounded, _CERTAIN), np.isin(rounded, _AMBIGUOUS)
            self.lowest_value = min(self.lowest_value, rounded[~is_certain & ~is_ambiguous].min(initial=0))
            is_placeholder[candidates] = is_certain | (is_ambiguous & (rounded < 2 * self.lowest_value))
        return is_placeholder

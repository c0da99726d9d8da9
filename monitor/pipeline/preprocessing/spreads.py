"""The spread of an hour: how far its readings move, which its mean hides."""

from functools import reduce

import numpy as np

from monitor.core.arrays import Floats, shift_forward

_ONE_WAY_WEIGHT = 0.25  # a step or a ramp is usually a change of load, and shows in the means


def compute_spreads(low: Floats, high: Floats, last: Floats) -> Floats:
    """Return the height of each hour's largest excursion that returns, or a fraction of its range if that is more.

    An excursion that began in the previous hour counts in the hour in which it returns. The result is NaN for an
    hour whose readings are all equal, so that a higher logging rate is no anomaly.
    """
    first = shift_forward(last)
    inside = np.maximum(high - np.maximum(first, last), np.minimum(first, last) - low)
    peak_at_start = first - np.maximum(shift_forward(low), low)
    trough_at_start = np.minimum(shift_forward(high), high) - first
    spreads = reduce(np.fmax, [inside, peak_at_start, trough_at_start, _ONE_WAY_WEIGHT * (high - low)])
    return np.where(high > low, spreads, np.nan)

"""Min-max downsampling, which reduces a series for plotting without losing its spikes."""

import numpy as np
from numpy.typing import NDArray
from tsdownsample import MinMaxDownsampler

from monitor.core.arrays import Floats


def downsample_min_max(times: Floats | NDArray[np.int64], values: Floats, max_points: int) -> NDArray[np.intp]:
    """Return the sorted indices of the minimum and the maximum in each of `max_points / 2` equal time intervals.

    `times` must be sorted, `values` must contain no NaN, and `max_points` must be even. A series of at most
    `max_points` points is kept complete.
    """
    if len(values) <= max_points:
        return np.arange(len(values))
    if times[0] == times[-1]:  # MinMaxDownsampler returns nothing for an empty time range
        return np.unique([values.argmin(), values.argmax()])
    indices = MinMaxDownsampler().downsample(
        np.ascontiguousarray(times), np.ascontiguousarray(values), n_out=max_points
    )
    return np.unique(indices).astype(np.intp)

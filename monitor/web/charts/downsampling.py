"""Selects the points of a series to draw: few enough for a browser without WebGL, with all visible spikes and gaps."""

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Floats
from monitor.core.downsampling import downsample_min_max

MAX_CHART_POINTS = 1_600
GAP_INDEX = -1
_SIGNIFICANT_DECIMALS = 6  # relative to the range of a trace's values

PointIndices = NDArray[np.intp]  # indices into a series, with GAP_INDEX where its line is interrupted


def select_chart_points(seconds: Floats, values: Floats, max_step_seconds: float) -> PointIndices:
    """Return the indices of the finite points to draw, with `GAP_INDEX` where a step exceeds `max_step_seconds`.

    A series of more than `MAX_CHART_POINTS` is downsampled, and its gaps that are too narrow to see are closed.
    """
    finite_indices = np.flatnonzero(np.isfinite(values))
    times = seconds[finite_indices]
    is_downsampled = len(times) > MAX_CHART_POINTS
    if is_downsampled:
        max_step_seconds = max(max_step_seconds, (times[-1] - times[0]) / MAX_CHART_POINTS)
    before_gaps = np.flatnonzero(np.diff(times) > max_step_seconds)
    selected = downsample_min_max(times, values[finite_indices], MAX_CHART_POINTS)
    if is_downsampled:  # keep both ends of every line segment
        selected = np.unique(np.concatenate([selected, before_gaps, before_gaps + 1, [0, len(times) - 1]]))
    return np.insert(finite_indices[selected], np.searchsorted(selected, before_gaps) + 1, GAP_INDEX)


def find_isolated_points(indices: PointIndices) -> PointIndices:
    """Return the points with a gap on both sides. A line does not show them, so they need markers."""
    is_gap = np.concatenate([[True], indices == GAP_INDEX, [True]])
    return np.extract(is_gap[:-2] & is_gap[2:], indices)


def split_band_outlines(low: PointIndices, high: PointIndices) -> list[tuple[PointIndices, PointIndices]]:
    """Return a polygon for each segment between gaps: its `high` indices forwards and its `low` indices backwards."""

    def split_at_gaps(indices: PointIndices) -> list[PointIndices]:
        return [segment[segment != GAP_INDEX] for segment in np.split(indices, np.flatnonzero(indices == GAP_INDEX))]

    return [(upper, lower[::-1]) for upper, lower in zip(split_at_gaps(high), split_at_gaps(low), strict=True)]


def to_json_values(values: Floats, indices: PointIndices) -> list[float | None]:
    """Return `values[indices]` with None at gaps, rounded to the precision that the range of the values needs."""
    selected = np.asarray(values, np.float64)[indices]
    is_valid = (indices != GAP_INDEX) & np.isfinite(selected)
    valid_values = selected[is_valid]
    scale = (np.ptp(valid_values) or np.abs(valid_values).max()) if len(valid_values) else 0
    rounded = selected.round(max(_SIGNIFICANT_DECIMALS - int(np.log10(scale)), 0)) if scale else selected
    return np.where(is_valid, rounded, None).tolist()  # type: ignore[call-overload,no-any-return]

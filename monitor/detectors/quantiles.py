"""Quantiles by sorting. The results equal NumPy's to the last bit, in a third of the time or less.

NumPy's `quantile` has a fixed cost of about 50 µs, and partitions without the SIMD instructions that its `sort` uses.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_quantile(values: NDArray[np.float64], fraction: float) -> float:
    """Return `np.nanquantile` of one-dimensional `values`, which is NaN if there are none."""
    return compute_quantiles(values, [fraction])[0]


def compute_quantiles(values: NDArray[np.float64], fractions: Iterable[float]) -> list[float]:
    """Return `compute_quantile` for each of `fractions`."""
    ordered = _sort_without_nan(values)
    return [float(_interpolate_rows(ordered, fraction)) if len(ordered) else np.nan for fraction in fractions]


def compute_column_quantiles(table: NDArray[np.float64], fractions: Iterable[float]) -> NDArray[np.float64]:
    """Return `np.quantile(table, fractions, axis=0)`. `table` must have at least one row, and no NaN."""
    ordered = np.array(table, order="F")
    ordered.sort(axis=0)
    return np.array([_interpolate_rows(ordered, fraction) for fraction in fractions])


def compute_median(values: NDArray[np.float64]) -> float:
    """Return `np.nanmedian` of one-dimensional `values`, which is NaN if there are none."""
    ordered = _sort_without_nan(values)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2 if len(ordered) else np.nan


def compute_medians(table: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    """Return `np.nanmedian(table, axis)`, without a warning about slices of only NaN. `axis` must not be empty."""
    ordered, counts = np.sort(table, axis), np.count_nonzero(~np.isnan(table), axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, indices, axis) for indices in ((counts - 1) // 2, counts // 2))
    return np.asarray((low + high).squeeze(axis) / 2)


def _sort_without_nan(values: NDArray[np.float64]) -> NDArray[np.float64]:
    ordered = np.sort(values)
    return ordered[: ordered.searchsorted(np.nan)]


def _interpolate_rows(ordered: NDArray[np.float64], fraction: float) -> Any:
    index, weight = divmod((len(ordered) - 1) * fraction, 1)
    low, high = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return low + (high - low) * weight if weight < 0.5 else high - (high - low) * (1 - weight)

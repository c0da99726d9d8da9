"""The model of a device type: what each signal shows, given the device's other signals."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from monitor.core.arrays import Floats

JsonFloats = Annotated[
    Floats, PlainValidator(lambda values: np.array(values, float)), PlainSerializer(np.ndarray.tolist)
]

SENSOR_TOLERANCE = 0.03  # of the reading: sound sensors on equal machines differ by up to this much
# Each predictor is assumed to be off by this many of its standard deviations. Otherwise the model would rely on small
# differences between closely related signals, which differ from one sister to the next.
_PREDICTOR_OFFSET = 0.1
_OUTLIER_FRACTION = 0.1  # of the hours, which the second fit leaves out


@dataclass(frozen=True)
class TypeModel:
    """A multivariate normal distribution of the signals."""

    means: JsonFloats
    stds: JsonFloats  # of one device over time
    covariance: JsonFloats  # of the signals divided by `stds`

    @classmethod
    def fit(cls, tables: Floats) -> Self:
        """`tables` is devices × hours × signals. Relations are learned within devices, so offsets do not bias them."""
        with ignore_empty_slices():
            device_means = np.nanmean(tables, axis=1, keepdims=True)
            means = np.nanmedian(device_means[:, 0], axis=0)
            stds = np.nanmedian(np.nanstd(tables, axis=1), axis=0)
        stds = np.maximum(stds, np.maximum(1e-6 * np.abs(means), 1e-30))
        rows = ((tables - device_means) / stds).reshape(-1, len(means))
        rows = np.nan_to_num(rows[~np.isnan(rows).all(axis=1)]).clip(-10, 10)
        offsets = np.diag(_PREDICTOR_OFFSET**2 + (SENSOR_TOLERANCE / 3 * means / stds) ** 2)
        distances = (rows @ np.linalg.inv(rows.T @ rows / len(rows) + offsets) * rows).sum(axis=1)
        rows = rows[distances <= np.quantile(distances, 1 - _OUTLIER_FRACTION)]
        return cls(means, stds, (rows.T @ rows / len(rows) + offsets).round(4))

    def compute_residuals(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each value less what the other values of its row imply, and the leverage of those other values.

        A leverage is a squared Mahalanobis distance. Missing values are not used, and their results are NaN.
        """
        residuals, leverages = np.full((2, *rows.shape), np.nan)
        scaled = (rows - self.means) / self.stds
        patterns, pattern_indices = np.unique(np.packbits(np.isfinite(rows), axis=1), axis=0, return_inverse=True)
        for index, pattern in enumerate(patterns):
            columns = np.flatnonzero(np.unpackbits(pattern))
            precision = np.linalg.inv(self.covariance[np.ix_(columns, columns)])
            cells = np.ix_(np.flatnonzero(pattern_indices == index), columns)
            # Unlike a matrix product, einsum gives a row the same last bits however many rows there are.
            weighted = np.einsum("hi,ij->hj", scaled[cells], precision)
            residuals[cells] = weighted / np.diag(precision)
            leverages[cells] = (weighted * scaled[cells]).sum(axis=1, keepdims=True) - weighted * residuals[cells]
        return residuals * self.stds, leverages


@contextmanager
def ignore_empty_slices() -> Iterator[None]:
    """Suppress NumPy's warning about a statistic of only NaN, whose result is NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield

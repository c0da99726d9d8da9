"""The ways of running that a device's own history shows, and the assignment of hours to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Mask, find_runs, select_columns
from monitor.detectors.residual.regression import impute_missing_values
from monitor.pipeline.preprocessing.data_checks import MIN_TRAINING_HOURS
from monitor.pipeline.preprocessing.mode_search import compute_pooled_covariance, find_modes

_MAX_SIGNAL_COUNT = 40  # bounds the size of the stored covariance matrix
_MAX_FAULT_FRACTION = 0.25  # of the hours; a more common mode is no fault, whatever a label says
_MIN_COVERAGE = 0.9  # of the usable hours must have a value of a signal
_MAX_MEMBER_EXCESS = 3.0  # of a Mahalanobis distance, over its typical value
_MIN_CHANGE_STEP = 4.0  # in typical steps, of both signals that distinguish two modes
_MIN_TYPICAL_STEP = 0.01  # of a signal's standard deviation, for one that is constant within each mode


@dataclass(frozen=True)
class InferredModes:
    """Gaussian clusters with one covariance matrix. Part of the stored profile."""

    signals: list[str]
    scales: list[float]  # by signal; the fields below are of the values divided by these
    centroids: list[list[float]]  # modes × signals, the most common mode first
    covariance: list[list[float]]
    typical_steps: list[float]  # by signal, the root mean square change from hour to hour within a mode
    learned_count: int  # the first so many modes have enough hours for models; the others' hours are not scored

    def assign_hours(self, values: pd.DataFrame, is_running: Mask) -> tuple[NDArray[np.int8], Mask]:
        """Return each hour's nearest mode, and a mask of the running hours that hold a change of mode."""
        scaled, covariance = select_columns(values, self.signals) / self.scales, np.array(self.covariance)
        whitening = np.linalg.cholesky(np.linalg.inv(covariance))
        # With conditional means in place of missing values, this is the Mahalanobis distance of the other values.
        differences = (impute_missing_values(scaled - centroid, covariance) for centroid in self.centroids)
        distances = np.array([np.linalg.norm(rows @ whitening, axis=1) for rows in differences])
        # A mode without models takes only the hours that lie inside it, since a fault there would not be scored.
        unlearned = distances[self.learned_count :]
        unlearned[unlearned > np.sqrt(len(self.signals)) + _MAX_MEMBER_EXCESS] = np.inf
        indices = distances.argmin(axis=0)
        is_change = indices != np.roll(indices, 1)
        # The hour of a change holds a mixture, which may still be nearest to the old mode.
        steps = np.diff(scaled, axis=0, prepend=np.nan) / self.typical_steps
        for first, second in permutations(range(len(self.centroids)), 2):
            columns, signs = self._find_distinguishing_columns(first, second)
            is_change |= (indices == first) & (steps[:, columns] * signs > _MIN_CHANGE_STEP).all(axis=1)
        return indices.astype(np.int8), is_change & is_running & np.insert(is_running[:-1], 0, False)

    def list_distinguishing_signals(self, index: int) -> list[tuple[str, float, float]]:
        """List the two signals that set a mode furthest apart from the first, with their means in it and the first."""
        columns, _ = self._find_distinguishing_columns(0, index)
        means, first_means = (np.multiply(self.centroids[row], self.scales) for row in (index, 0))
        return [(self.signals[column], float(means[column]), float(first_means[column])) for column in columns]

    def get_identity(self) -> list[list[tuple[str, bool]]]:
        """Return a value that stays the same over refits for as long as each index means the same mode."""
        return [
            sorted((signal, bool(mean > first)) for signal, mean, first in self.list_distinguishing_signals(index))
            for index in range(1, len(self.centroids))
        ]

    def _find_distinguishing_columns(self, first: int, second: int) -> tuple[NDArray[np.intp], Floats]:
        """Return the two signals that step furthest from mode `first` to mode `second`, and their directions."""
        shifts = np.subtract(self.centroids[second], self.centroids[first]) / self.typical_steps
        columns = np.argsort(-np.abs(shifts), kind="stable")[:2]
        return columns, np.sign(shifts[columns])


def fit_inferred_modes(
    values: pd.DataFrame, signals: Sequence[str], is_usable: Mask, is_fault: Mask, step: timedelta
) -> InferredModes | None:
    """Return None if the usable hours show only one way of running. `is_fault` marks the confirmed faults."""
    table = select_columns(values, signals)
    columns = _select_columns_with_levels(table[is_usable & ~is_fault])
    is_usable = is_usable & ~np.isnan(table[:, columns]).any(axis=1)
    is_healthy = is_usable & ~is_fault
    if not (len(columns) and is_healthy.any()):
        return None
    scales = table[is_healthy][:, columns].std(axis=0) + 1e-30
    scaled = table[:, columns] / scales
    healthy_rows = scaled[is_healthy]
    faults = [scaled[first:stop][is_usable[first:stop]] for first, stop in find_runs(is_fault)]
    groups = [
        healthy_rows[is_member]
        for is_member in find_modes(healthy_rows, step)
        if is_member.mean() > _MAX_FAULT_FRACTION or not _contains_fault(healthy_rows[is_member], faults)
    ]
    if len(groups) < 2:
        return None
    steps = np.vstack([np.diff(rows, axis=0) for rows in groups])
    return InferredModes(
        [signals[column] for column in columns],
        scales.tolist(),
        [rows.mean(axis=0).tolist() for rows in groups],
        compute_pooled_covariance(groups).tolist(),
        np.maximum(np.sqrt(np.mean(steps**2, axis=0)), _MIN_TYPICAL_STEP).tolist(),
        learned_count=max(sum(len(rows) >= MIN_TRAINING_HOURS for rows in groups), 1),
    )


def _select_columns_with_levels(table: Floats) -> NDArray[np.intp]:
    """Prefer the signals that move least from hour to hour for their whole variation. They must be nearly complete."""
    movements = {}
    for column, values in enumerate(table.T):
        values = values[~np.isnan(values)]
        if len(values) > _MIN_COVERAGE * len(table) and np.ptp(values) > 0:
            movements[column] = np.abs(np.diff(values)).mean() / values.std()
    return np.sort(np.array(sorted(movements, key=movements.__getitem__)[:_MAX_SIGNAL_COUNT], np.intp))


def _contains_fault(mode_rows: Floats, faults: Sequence[Floats]) -> bool:
    """Return whether most hours of one of `faults` would be normal in the mode, whose runs then are its repeats."""
    centroid, precision = mode_rows.mean(axis=0), np.linalg.inv(compute_pooled_covariance([mode_rows]))

    def compute_distances(rows: Floats) -> Floats:
        return np.asarray(np.sum((rows - centroid) @ precision * (rows - centroid), axis=1))

    max_distance = compute_distances(mode_rows).max()
    return any(2 * np.sum(compute_distances(rows) <= max_distance) > len(rows) for rows in faults)

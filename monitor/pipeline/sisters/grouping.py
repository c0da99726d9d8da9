"""Infers device types: among devices with the same signals, those whose samples look alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.detectors.quantiles import compute_medians
from monitor.pipeline.sisters.model import SENSOR_TOLERANCE, ignore_empty_slices

# A device is similar up to these differences from the median of a type.
_MAX_LEVEL_DIFFERENCE = 0.8  # see `_compute_level_differences`
# This multiple of it applies to single signals, since shared ones such as the weather lower the average.
_MAX_SIGNAL_FACTOR = 3.0
_MAX_STD_RATIO = 1.7  # for the median signal
_MAX_CORRELATION_DIFFERENCE = 0.3  # on average
# A fault must not keep a device out of its type. So these multiples apply to last week's members, and to the devices
# that are left over beside a type of at least _MIN_CORE_SIZE.
_LENIENT_LEVEL_FACTOR, _LENIENT_FACTOR = 2.5, 1.5
_MIN_CORE_SIZE = 3
_USUAL_OFFSET = 0.3  # between sound sisters, in standard deviations of a signal over time
_FAULTY_SIGNAL_FRACTION = 1 / 8  # of a device's signals, which may be at any level


@dataclass(frozen=True)
class Behaviours:
    """Statistics of samples, with one device in each row. They are NaN for a signal that a sample lacks."""

    means: Floats
    stds: Floats
    correlations: Floats

    @classmethod
    def measure(cls, tables: Floats) -> Self:
        """`tables` is devices × hours × signals."""
        with ignore_empty_slices():
            means, stds = np.nanmean(tables, axis=1), np.nanstd(tables, axis=1)
            scaled = np.nan_to_num((tables - means[:, None]) / stds[:, None], posinf=0, neginf=0)
            products = scaled.transpose(0, 2, 1) @ scaled
            norms = np.sqrt(np.diagonal(products, axis1=1, axis2=2))
            return cls(means, stds, products / norms[:, None] / norms[:, :, None])

    def find_similar(self, members: Mask, candidates: Mask, is_lenient: Mask | bool = False) -> Mask:
        """Mark the `candidates` that behave like the median of `members`."""
        level_factors, factors = (
            np.where(np.broadcast_to(is_lenient, candidates.shape), factor, 1)
            for factor in (_LENIENT_LEVEL_FACTOR, _LENIENT_FACTOR)
        )
        result = candidates.copy()
        with ignore_empty_slices():
            means, stds, correlations = (compute_medians(values[members], axis=0) for values in vars(self).values())
            level_differences = _compute_level_differences(self.means[result], means, stds, correlations)
            result[result] = level_differences <= level_factors[result] * _MAX_LEVEL_DIFFERENCE
            std_ratios = compute_medians(np.abs(np.log(self.stds[result] / stds)), axis=1)
            result[result] = std_ratios <= factors[result] * np.log(_MAX_STD_RATIO)
            pairs = np.triu(np.ones_like(correlations, bool), 1)
            differences = np.nanmean(np.abs(self.correlations[result] - correlations)[:, pairs], axis=1)
            result[result] = ~(differences > factors[result] * _MAX_CORRELATION_DIFFERENCE)  # NaN for a single signal
        return result


def _compute_level_differences(candidate_means: Floats, means: Floats, stds: Floats, correlations: Floats) -> Floats:
    """Return the Mahalanobis distance of each row of `candidate_means`, per signal and without its farthest signals.

    Another load or other weather moves the signals as they move over time, and so adds little. Another size does not.
    """
    is_known = np.isfinite(means)
    if not is_known.any():
        return np.full(len(candidate_means), np.inf)
    means, stds = means[is_known], stds[is_known]
    # A matrix of medians may have negative eigenvalues.
    variances, directions = np.linalg.eigh(np.nan_to_num(correlations[np.ix_(is_known, is_known)]))
    offsets = np.diag(_USUAL_OFFSET**2 + (SENSOR_TOLERANCE * means / stds) ** 2)
    precision = np.linalg.inv(directions * variances.clip(0) @ directions.T + offsets)
    differences = np.nan_to_num((candidate_means[:, is_known] - means) / stds)
    scales = np.sqrt(np.diag(precision))
    faulty_count = max(round(len(means) * _FAULTY_SIGNAL_FRACTION), 1) if len(means) > 2 else 0
    rows, faulty = np.arange(len(differences))[:, None], np.empty((len(differences), 0), int)
    for _ in range(faulty_count):  # replace the farthest signals by what the others imply
        weighted = differences @ precision
        faulty = np.column_stack([faulty, (np.abs(weighted) / scales).argmax(axis=1)])
        blocks = np.linalg.pinv(precision[faulty[:, :, None], faulty[:, None]], hermitian=True)
        np.subtract.at(differences, (rows, faulty), np.matvec(blocks, weighted[rows, faulty]))
    weighted = differences @ precision
    averages = np.sqrt(np.abs(np.vecdot(weighted, differences)) / (len(means) - faulty_count))
    return np.asarray(np.maximum(averages, (np.abs(weighted) / scales).max(axis=1) / _MAX_SIGNAL_FACTOR))


def infer_types(behaviours: Behaviours, is_free: Mask, former_types: Sequence[Mask]) -> list[Mask]:
    """Return disjoint groups of at least two of the devices in `is_free`, starting from last week's `former_types`."""
    is_free, types = is_free.copy(), []

    def add_type(seeds: Mask, is_lenient: Mask | bool) -> None:
        if seeds.sum() > 1 and (members := behaviours.find_similar(seeds, is_free, is_lenient)).sum() > 1:
            types.append(members)
            is_free[members] = False

    for former in sorted(former_types, key=lambda members: -members.sum()):
        add_type(former & is_free, is_lenient=former)
    for index in range(len(is_free)):
        if is_free[index]:  # it may lie at the edge of its type, so the search is repeated from its neighbours
            add_type(behaviours.find_similar(np.arange(len(is_free)) == index, is_free), is_lenient=False)
    cores = sorted((members for members in types if members.sum() >= _MIN_CORE_SIZE), key=lambda core: -core.sum())
    # Faults are rare. Where many devices are left over, they are machines of other sizes.
    if 2 * is_free.sum() <= np.sum(cores):
        for members in cores:
            members |= behaviours.find_similar(members, is_free, is_lenient=True)
            is_free[members] = False
    return types

"""Measures how far each device of a type is from its sisters, and decides which distances are deviations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import compress
from statistics import NormalDist
from typing import Self

import numpy as np

from monitor.core.arrays import Floats
from monitor.pipeline.sisters.model import SENSOR_TOLERANCE, TypeModel, ignore_empty_slices
from monitor.pipeline.sisters.references import Deviation, DeviceHistory, NewDeviceLimits, Reference
from monitor.pipeline.sisters.samples import Sample

# The chance that one signal of some sound device is beyond the spread in one direction. It applies to the whole type,
# so that a large type gives no more false events than a small one.
_OUTLIER_PROBABILITY = 0.03
# A distance is insignificant beside these, added in squares, however closely the sisters agree.
_NOISE_FACTOR = 3.0  # × the model's hourly error
_VARIATION_FACTOR = 0.15  # × the signal's standard deviation over time
_LEVEL_FACTOR = 0.05  # × the signal's level; the tolerances of the sensor and of the machine
_RELIABLE_TYPE_SIZE = 5  # in a smaller type, the sisters may agree closely by chance
# A device is atypical if this fraction of its signals is farther out than this many insignificant distances.
_ATYPICAL_SIGNAL_FRACTION, _ATYPICAL_FACTOR = 1 / 16, 1.75
# After a device's first comparison, a deviation is a change of this many insignificant distances that ends beyond this
# fraction of the spread.
_CHANGE_FACTOR, _CHANGE_SPREAD_FRACTION = 1.5, 0.75
# A change within the signal's own operating band is left to the device's detectors, which know its past better.
_CHANGE_VARIATION_FACTOR = 2.0  # × the signal's standard deviation over time
_EXCURSION_LIMIT_FACTOR = 2.5  # × the largest excursion of a sister at the 90th percentile, for a new device
_LASTING_LIMIT_FACTOR = 1.4  # × the 1st and the 99th percentile of the sisters' hourly errors, for a new device


class TypeDistances:
    """The distances within one type in one week. Arrays are devices × signals, or have one value for each signal."""

    @classmethod
    def measure(cls, samples: Sequence[Sample]) -> Self | None:
        """Return None if no two of `samples` have a signal in common."""
        counts = Counter(signal for sample in samples for signal in sample.signals)
        signals = sorted(signal for signal, count in counts.items() if count > 1)
        return cls(samples, signals) if signals else None

    def __init__(self, samples: Sequence[Sample], signals: list[str]) -> None:
        self._samples, self._signals = samples, signals
        self._tables = np.array([sample.select_signals(self._signals) for sample in samples])
        self._model = TypeModel.fit(self._tables)
        residuals, self._leverages = self._model.compute_residuals(np.concatenate(self._tables))
        residuals = residuals.reshape(self._tables.shape)
        with ignore_empty_slices():
            medians = np.nanmedian(residuals, axis=1)
            self._centres = np.nanmedian(medians, axis=0)
            self._distances = medians - self._centres
            self._errors = residuals - medians[:, None]
            noise = 1.48 * np.nanmedian(np.nanmedian(np.abs(self._errors), axis=1), axis=0)  # as a standard deviation
        self._residuals = residuals - self._centres
        terms = _NOISE_FACTOR * noise, _VARIATION_FACTOR * self._model.stds, _LEVEL_FACTOR * self._model.means
        self._floors = np.linalg.norm(terms, axis=0)
        self._spreads = self._compute_spreads(excluded_count=1)
        self._first_limits = self._compute_first_limits()
        given_counts = Counter(signal for sample in samples for signal in sample.given)
        self._is_judged = np.array([2 * given_counts[signal] < len(samples) for signal in self._signals])

    def update_history(self, index: int, history: DeviceHistory, week: datetime) -> DeviceHistory:
        """Compare device number `index`. After a new deviation, its present distances become the usual ones."""
        is_comparable = self._is_judged & np.isfinite(self._distances[index] + self._spreads)
        distances = dict(compress(zip(self._signals, self._distances[index].tolist(), strict=True), is_comparable))
        continuing = {
            signal: deviation
            for signal, deviation in history.deviations.items()
            if signal not in distances or (distances[signal] - deviation.origin) / deviation.threshold > 1
        }
        signs = np.sign(self._distances[index])
        usual = np.array([history.usual_distances.get(signal, np.nan) for signal in self._signals])
        origins = np.fmax(usual * signs, 0)
        min_changes = np.maximum(_CHANGE_FACTOR * self._floors, _CHANGE_VARIATION_FACTOR * self._model.stds)
        change_limits = np.maximum(origins + min_changes, _CHANGE_SPREAD_FRACTION * self._spreads)
        limits = np.where(np.isnan(usual), self._first_limits, change_limits)
        # A deviation lasts until it is under half of its limit, or under a quarter of its size when it was found.
        thresholds = np.maximum((limits - origins) / 2, (np.abs(self._distances[index]) - origins) / 4)
        found = {
            self._signals[column]: Deviation(week, signs[column] * origins[column], signs[column] * thresholds[column])
            for column in self._find_deviating_columns(index, np.where(is_comparable, signs * limits, np.nan))
        }
        usual_distances = history.usual_distances | distances if found else distances | history.usual_distances
        return DeviceHistory(usual_distances, continuing | found)

    def build_reference(self, deviations: dict[str, Deviation]) -> Reference:
        return Reference(self._signals, self._model, self._centres, deviations)

    def build_new_device_reference(self) -> Reference:
        """The limits follow from the sisters' errors, and the profile is that of the most typical one."""
        excursions = [
            [sample.largest_excursions.get(name, np.nan) for name in self._signals] for sample in self._samples
        ]
        with ignore_empty_slices():
            large_excursions = np.nanquantile(excursions, 0.9, axis=0)
            tail_errors = np.abs(np.nanquantile(self._errors, [0.01, 0.99], axis=(0, 1)))
            usual_errors, rare_errors = np.nanquantile(np.abs(self._errors), [0.8, 0.997], axis=(0, 1))
            lows, highs = np.nanmedian(np.nanquantile(self._tables, [0, 1], axis=1), axis=1)
        spreads = self._compute_spreads(excluded_count=0)
        margins = np.linalg.norm([2 * rare_errors, spreads, self._floors], axis=0)
        tolerances = np.where(self._is_judged, SENSOR_TOLERANCE * self._model.means, np.nan)
        # Extrapolates the tail: 7 standard deviations for normal errors, and far more for a signal that has outliers.
        hour_limits = np.hypot(rare_errors**2 / np.maximum(usual_errors, rare_errors / 100 + 1e-30), tolerances)
        donor = self._samples[np.nan_to_num(np.abs(self._distances) / self._floors, nan=1).sum(axis=1).argmin()]
        limits = NewDeviceLimits(
            donor.profile,
            hour_limits=np.array([hour_limits, hour_limits]),
            lasting_limits=np.hypot(_LASTING_LIMIT_FACTOR * tail_errors, tolerances),
            excursion_limits=np.hypot(_EXCURSION_LIMIT_FACTOR * large_excursions, tolerances),
            spreads=spreads,
            usual_leverages=np.nanquantile(self._leverages, 0.9, axis=0),
            lows=lows - margins,
            highs=highs + margins,
        )
        return Reference(self._signals, self._model, self._centres, limits=limits)

    def _find_deviating_columns(self, index: int, limits: Floats) -> Iterator[int]:
        """Yield the signals that are beyond their signed `limits` in both halves of the sample, farthest first.

        A faulty signal distorts what it implies for the others, so they must also deviate without it.
        """
        table, residuals = self._tables[index].copy(), self._residuals[index]
        with ignore_empty_slices():
            levels = self._distances[index] / limits
        for column in sorted(np.flatnonzero(levels > 1), key=lambda column: -levels[column]):
            halves = np.array_split(residuals[~np.isnan(residuals[:, column]), column] / limits[column], 2)
            if all(np.median(half) > 1 for half in halves):
                yield int(column)
                table[:, column] = np.nan
                residuals = self._model.compute_residuals(table)[0] - self._centres

    def _compute_first_limits(self) -> Floats:
        """Return the limits of a device's first comparison.

        Faults are rare, so where most devices are atypical, they differ by design, and the limits are NaN.
        """
        far_fractions = np.mean(np.abs(self._distances) > _ATYPICAL_FACTOR * self._floors, axis=1)
        if np.mean(far_fractions >= _ATYPICAL_SIGNAL_FRACTION) > 0.5:
            return np.full(len(self._signals), np.nan)
        degrees_of_freedom = np.clip(np.isfinite(self._distances).sum(axis=0), 3, _RELIABLE_TYPE_SIZE) - 2
        return np.asarray(
            np.hypot(self._spreads, self._floors * np.sqrt((_RELIABLE_TYPE_SIZE - 2) / degrees_of_freedom))
        )

    def _compute_spreads(self, excluded_count: int) -> Floats:
        """Return the distance that sound sisters stay within, without each signal's `excluded_count` farthest devices.

        It is NaN for a signal with fewer than two remaining devices.
        """
        device_count, counts = len(self._distances), np.isfinite(self._distances).sum(axis=0) - excluded_count
        sizes = np.where(np.arange(device_count)[:, None] < counts, np.sort(np.abs(self._distances), axis=0), np.nan)
        with ignore_empty_slices():  # further faulty devices must not widen the spread
            clipped = np.minimum(sizes, np.maximum(2 * np.nanmedian(sizes, axis=0), self._floors))
            stds = np.sqrt(np.nansum(clipped**2, axis=0) / np.where(counts > 1, counts - 1, np.nan))
        return np.asarray(stds * NormalDist().inv_cdf(1 - _OUTLIER_PROBABILITY / device_count))

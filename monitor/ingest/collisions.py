"""Refuses a file that would be mixed with another machine's, because both file names give the same device name.

Two files are of different machines if most signals have other values in most hours that both cover, or if the later
one's name is generic, such as `export_2025-03-13.csv`, and they have no signal in common.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath

import numpy as np
import pandas as pd

from monitor.core.time import HOUR
from monitor.errors import Refusal
from monitor.sources.batch import Batch
from monitor.sources.files.device_names import has_generic_name
from monitor.storage.archived_hours import get_import_spans
from monitor.storage.chunks import (
    MICROSECOND,
    ReadingLayer,
    decode_chunks,
    fetch_chunks,
    from_epoch_microseconds,
    to_epoch_microseconds,
)
from monitor.storage.database import Connection
from monitor.storage.devices import Device, find_device_by_name, get_signal_units
from monitor.storage.imports import ImportRecord, ImportStats, iterate_imports_by_id

_MAX_COMPARED_SIGNALS = 8
_MAX_COMPARED_HOURS = 168  # with stored readings, which bounds the time in the publishing transaction
_MIN_COMMON_HOURS = 3  # of a short file; they must also be half of its hours
_SUFFICIENT_COMMON_HOURS = 24  # of any file; the export of a day may revise the last hours of the one before
_MIN_RESCALED_CORRELATION = 0.9999  # below 1, because of rounding
_HOUR_MICROSECONDS = HOUR // MICROSECOND


@dataclass
class _FileSample:
    """The signals of a file, and for the first few of them each hour's first value, by hours since 1970."""

    path: PurePath
    signals: set[str] = field(default_factory=set)
    hourly_values: dict[str, pd.Series] = field(default_factory=dict)

    def add_batch(self, batch: Batch) -> None:
        self.signals.add(batch.signal)
        earlier_values = self.hourly_values.get(batch.signal)
        if earlier_values is not None or len(self.hourly_values) < _MAX_COMPARED_SIGNALS:
            values = _select_hourly_values((batch.times.astype("M8[us]").view(np.int64), batch.values))
            self.hourly_values[batch.signal] = (
                values if earlier_values is None else earlier_values.combine_first(values)
            )

    @property
    def hour_range(self) -> tuple[int, int]:
        indexes = [values.index for values in self.hourly_values.values() if len(values)]
        return min((index[0] for index in indexes), default=0), max((index[-1] for index in indexes), default=0)


class CollisionCheck:
    """Checks the files of one load against each other, as in an archive, and against the stored readings."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._samples: dict[str, dict[PurePath, _FileSample]] = defaultdict(dict)  # by device

    def add_batch(self, batch: Batch) -> None:
        if path := batch.named_after:
            self._samples[batch.device].setdefault(path, _FileSample(path)).add_batch(batch)

    def check_devices(self, connection: Connection, stats_by_device: dict[str, ImportStats]) -> None:
        """Call before publishing, so that a load that ran at the same time is visible."""
        for name, samples_by_path in self._samples.items():
            samples = sorted(samples_by_path.values(), key=lambda sample: sample.hour_range)
            for earlier, later in pairwise(samples):
                _check_pair(name, later, earlier)
            stats = stats_by_device.get(name, ImportStats())
            is_mostly_known = stats.known >= 4 * (stats.new + stats.corrected)  # as a growing file is at each pull
            if not is_mostly_known and (device := find_device_by_name(connection, name)):
                for sample in samples:
                    self._check_stored_values(connection, device, sample)
                self._check_stored_signals(connection, device, samples[0])

    def _check_stored_values(self, connection: Connection, device: Device, sample: _FileSample) -> None:
        first, last = (
            to_epoch_microseconds(time) // _HOUR_MICROSECONDS for time in (device.first_reading, device.last_reading)
        )
        stored_values: dict[int, dict[str, pd.Series]] = defaultdict(dict)  # by import and signal
        for signal, values in sample.hourly_values.items():
            hours = values.loc[first:last].index
            if len(hours) < _MIN_COMMON_HOURS:
                continue
            end = from_epoch_microseconds((hours[-1] + 1) * _HOUR_MICROSECONDS) - MICROSECOND
            start = max(from_epoch_microseconds(hours[0] * _HOUR_MICROSECONDS), end - _MAX_COMPARED_HOURS * HOUR)
            stored = decode_chunks(fetch_chunks(connection, device.name, signal, (start, end)))
            for import_id in np.unique(stored.import_ids).tolist():
                readings = stored.select(stored.import_ids == import_id)
                stored_values[import_id][signal] = _select_hourly_values((readings.times, readings.values))
        for record in filter(self._is_other_file, iterate_imports_by_id(connection, stored_values)):
            pairs = _align_values(sample, stored_values[record.id])
            if _have_other_values(pairs) and not _is_correction(sample, record, pairs):
                raise _build_refusal(device.name, sample, record.origin, "have other values for the same hours")

    def _check_stored_signals(self, connection: Connection, device: Device, sample: _FileSample) -> None:
        if has_generic_name(sample.path) and sample.signals.isdisjoint(get_signal_units(connection, device.id)):
            for record in iterate_imports_by_id(connection, get_import_spans(connection, device)):
                if self._is_other_file(record):
                    raise _build_refusal(device.name, sample, record.origin, "have no signal in common")

    def _is_other_file(self, record: ImportRecord) -> bool:
        return bool(record.digest) and record.origin != self._origin


def _check_pair(device: str, sample: _FileSample, other: _FileSample) -> None:
    if _have_other_values(_align_values(sample, other.hourly_values)):
        raise _build_refusal(device, sample, str(other.path), "have other values for the same hours")
    if has_generic_name(sample.path) and sample.signals.isdisjoint(other.signals):
        raise _build_refusal(device, sample, str(other.path), "have no signal in common")


def _select_hourly_values(layer: ReadingLayer) -> pd.Series:
    """Return each hour's first value that is not NaN. Unlike timestamps, the hours of two loggers coincide."""
    times, values = layer
    indices = np.argsort(times, kind="stable")
    indices = indices[~np.isnan(values[indices])]
    hours, first_indices = np.unique(times[indices] // _HOUR_MICROSECONDS, return_index=True)
    return pd.Series(values[indices[first_indices]], hours)


def _align_values(sample: _FileSample, other_values: dict[str, pd.Series]) -> list[tuple[pd.Series, pd.Series]]:
    """Return both files' values in their common hours, for each signal that has enough of those and is not constant."""
    pairs = []
    for signal in sample.hourly_values.keys() & other_values.keys():
        values, other = sample.hourly_values[signal].align(other_values[signal], join="inner")
        min_count = np.clip(len(sample.hourly_values[signal]) / 2, _MIN_COMMON_HOURS, _SUFFICIENT_COMMON_HOURS)
        if len(values) >= min_count and np.ptp([values, other]) > 0:
            pairs.append((values, other))
    return pairs


def _have_other_values(pairs: list[tuple[pd.Series, pd.Series]]) -> bool:
    return 2 * sum((values != other).mean() > 0.5 for values, other in pairs) > len(pairs)


def _is_correction(sample: _FileSample, record: ImportRecord, pairs: list[tuple[pd.Series, pd.Series]]) -> bool:
    """Whether the file has the specific name of the file of `record`, and rescales it or covers under half of it."""
    if has_generic_name(sample.path) or not record.origin.endswith(sample.path.name):
        return False
    first_hour, last_hour = sample.hour_range
    if 2 * int(last_hour - first_hour) * HOUR < record.last_reading - record.first_reading:
        return True
    return all(_is_rescaled(values, other) for values, other in pairs)


def _is_rescaled(values: pd.Series, other: pd.Series) -> bool:
    if values.nunique() == 1 or other.nunique() == 1:  # a constant series has no correlation
        return values.nunique() == other.nunique()
    return values.corr(other) >= _MIN_RESCALED_CORRELATION


def _build_refusal(device: str, sample: _FileSample, other_origin: str, cause: str) -> Refusal:
    return Refusal(
        f"{sample.path.name} and {other_origin} would both be the device {device!r}, but {cause}. If they are of "
        "different machines, put the machine's name in each file's name, or pass it as --device. If they are of one "
        f"machine, load this file with --device {device!r}."
    )

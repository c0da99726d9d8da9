"""Compares incoming readings with the stored ones, to count what is new and to select what must be stored."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Mask
from monitor.sources.outliers import ReadingCluster
from monitor.storage.chunks import (
    STAGED_IMPORT_ID,
    ReadingLayer,
    StoredReadings,
    decode_chunks,
    fetch_chunks,
    from_epoch_microseconds,
)
from monitor.storage.database import Connection
from monitor.storage.imports import ImportStats, get_origin_import_ids
from monitor.storage.loads import ImportContext


@dataclass(frozen=True)
class ReadingDiff:
    """How one cluster of a signal's readings differs from the stored ones. `ImportStats` describes the fields."""

    signal: str
    cluster: ReadingCluster
    changed_since: datetime | None
    new: int
    corrected: int
    known: int
    superseded: int
    duplicates: int
    placeholders: int
    builds_on: frozenset[int]
    is_repeat: bool

    def add_to(self, stats: ImportStats, unit: str) -> None:
        stats.first, stats.last = min(stats.first, self.cluster.first), max(stats.last, self.cluster.last)
        stats.changed_since = min(filter(None, (stats.changed_since, self.changed_since)), default=None)
        stats.units[self.signal] = unit
        stats.new += self.new
        stats.corrected += self.corrected
        stats.known += self.known
        stats.superseded += self.superseded
        stats.duplicates += self.duplicates
        stats.placeholders += self.placeholders
        stats.builds_on |= self.builds_on
        stats.is_repeat &= self.is_repeat


class Deduplicator:
    """Compares the readings of one load with the stored ones.

    A reading that its origin has already delivered with the same value is omitted. So a growing file is stored once,
    and does not revert what another import has corrected. The new import then builds on the earlier one. Any other
    unchanged reading is stored again, so that it survives if the import that first stored it is undone.
    """

    def __init__(self, origin: str, context: ImportContext, staged_load_id: int | None = None) -> None:
        self._origin, self._context, self._staged_load_id = origin, context, staged_load_id
        self._checked_import_ids = {STAGED_IMPORT_ID}
        self._origin_import_ids: set[int] = set()

    def diff_readings(
        self,
        connection: Connection,
        device: str,
        signal: str,
        incoming: ReadingLayer,
        duplicate_times: NDArray[np.int64],
    ) -> tuple[ReadingDiff, ReadingLayer, NDArray[np.int64]]:
        """Return the diff, the readings to store, and the timestamps in their span that the current load repeated.

        `incoming` is sorted and has unique timestamps. `duplicate_times` has an entry for each reading that was dropped
        to make them unique.
        """
        times, values = incoming
        first, last = from_epoch_microseconds(times[0]), from_epoch_microseconds(times[-1])
        stored = decode_chunks(fetch_chunks(connection, device, signal, (first, last), self._staged_load_id))
        stored = stored.select(np.arange(*np.searchsorted(stored.times, [times[0], times[-1] + 1])))
        is_stored, is_current, _ = _compare_readings(stored, incoming)
        is_staged, _, _ = _compare_readings(stored.select(stored.import_ids == STAGED_IMPORT_ID), incoming)
        _, is_delivered, covering_import_ids = _compare_readings(self._select_delivered(connection, stored), incoming)

        is_delivered &= ~is_staged
        is_omitted = is_delivered & (not self._context.is_post)
        is_changed = ~is_current & ~is_omitted
        is_in_span = (duplicate_times >= times[0]) & (duplicate_times <= times[-1])
        all_duplicate_times = np.concatenate([duplicate_times[is_in_span], times[is_staged]])
        diff = ReadingDiff(
            signal,
            ReadingCluster(first, last, len(times)),
            changed_since=from_epoch_microseconds(times[is_changed.argmax()]) if is_changed.any() else None,
            new=int((~is_stored).sum()),
            corrected=int((is_changed & is_stored & ~is_staged).sum()),
            known=int((~is_changed & ~is_staged).sum()),
            superseded=int((is_omitted & ~is_current).sum()),
            duplicates=len(all_duplicate_times),
            placeholders=int(np.isnan(values).sum()),
            builds_on=frozenset(np.unique(covering_import_ids[is_omitted]).tolist()),
            is_repeat=bool(is_delivered.all() and not is_changed.any()),
        )
        return diff, (times[~is_omitted], values[~is_omitted]), all_duplicate_times

    def _select_delivered(self, connection: Connection, stored: StoredReadings) -> StoredReadings:
        """Select the readings of the imports that have the load's origin and settings."""
        if import_ids := set(np.unique(stored.import_ids).tolist()) - self._checked_import_ids:
            checksum = self._context.settings_checksum
            self._origin_import_ids |= get_origin_import_ids(connection, self._origin, checksum, import_ids)
            self._checked_import_ids |= import_ids
        return stored.select(np.isin(stored.import_ids, list(self._origin_import_ids)))


def _compare_readings(stored: StoredReadings, incoming: ReadingLayer) -> tuple[Mask, Mask, NDArray[np.int64]]:
    """Return for each incoming reading whether its time is stored, whether it changes nothing, and the import there."""
    times, values = incoming
    if not len(stored):
        return np.zeros(len(times), bool), np.zeros(len(times), bool), np.zeros(len(times), np.int64)
    current = stored.select_current()
    indices = np.searchsorted(current.times, times).clip(max=len(current) - 1)
    is_present = current.times[indices] == times
    is_unchanged = is_present & (np.isnan(values) | (current.values[indices] == values))
    return is_present, is_unchanged, current.import_ids[indices]

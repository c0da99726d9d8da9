"""Stores readings atomically, without blocking other writers for long.

A load is staged in short transactions, as chunks that no reader sees, and is then published in one transaction.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import batched
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.ingest.admission import BatchAdmission
from monitor.ingest.collisions import CollisionCheck
from monitor.ingest.deduplication import Deduplicator, ReadingDiff
from monitor.ingest.replacement import Replacement
from monitor.ingest.resolution import BatchResolver
from monitor.sources.batch import Batch
from monitor.sources.outliers import CLUSTER_GAP, MAX_CLOCK_SKEW, MIN_READING_TIME, find_outlier_spans
from monitor.sources.tags import SignalKey
from monitor.storage import schema
from monitor.storage.archived_hours import find_archived_timestamps
from monitor.storage.checkpoints import invalidate_analysis
from monitor.storage.chunk_edits import compact_chunks
from monitor.storage.chunks import (
    ReadingLayer,
    build_chunk_rows,
    concatenate_layers,
    find_current_indices,
    to_epoch_microseconds,
)
from monitor.storage.database import Database, require_role
from monitor.storage.device_registration import register_readings
from monitor.storage.devices import Device, find_device_by_name
from monitor.storage.imports import (
    DEVICE_HAS_READINGS,
    ImportStats,
    format_load_summary,
    get_devices_imported_since,
    get_devices_undone_since,
    has_overlapping_import_since,
    reset_span_of_empty_device,
)
from monitor.storage.loads import (
    ImportContext,
    discard_staged_loads,
    lock_load,
    publish_load,
    record_repeated_file,
    stage_load,
)
from monitor.storage.settings import get_site_settings, lock_site

StatsByDevice = dict[str, ImportStats]

_MAX_BUFFERED_READINGS = 4_000_000
_CHUNKS_PER_TRANSACTION = 2_000
_CLUSTER_GAP_MICROSECONDS = CLUSTER_GAP // timedelta(microseconds=1)
_chunks = schema.reading_chunks.c


def store_batches(
    database: Database,
    origin: str,
    batches: Iterable[Batch],
    live: bool = False,
    author: str = "",
    on_publish: Callable[[Connection, StatsByDevice], list[str]] = lambda connection, stats_by_device: [],
    context: ImportContext | None = None,
    replacement: Replacement | None = None,
    wait_for_turn: Callable[[], None] | None = None,
) -> StatsByDevice:
    """Store all readings in `batches`, or none if iterating over it or `on_publish` raises.

    Args:
        database: Its actor needs the role expert.
        origin: Names the file or source in the list of imports. Repeating a load of the same origin changes nothing.
        batches: Consumed lazily, so memory use does not depend on the size of the load.
        live: Whether more loads of `origin` will follow. They form one import, and its devices can become overdue.
        author: Recorded with the import.
        on_publish: Runs in the publishing transaction, and returns the report to store with the import.
        context: How the batches were read.
        replacement: Deletes the readings of `context.outdated` in the publishing transaction.
        wait_for_turn: Blocks until the concurrent loads that must precede this one have ended. The load is then refused
            if one of them has readings of the same device and time, since its statistics would be outdated.
    """
    context = context or ImportContext()
    if context.outdated and wait_for_turn:  # the earlier loads may delete readings that this one is compared with
        wait_for_turn()
    with database.write() as connection:
        require_role(connection, Role.EXPERT)
        lock_site(connection)  # waits for retention, which deletes nothing once the staged load exists
        load, resolver = _StagedLoad(database, connection, origin, live, context), BatchResolver(database, connection)
        admission = BatchAdmission(database, context, get_site_settings(connection).max_new_devices)
    collision_check = CollisionCheck(origin)
    is_published = False
    try:
        for batch in batches:
            if batch.states and wait_for_turn:  # their codes depend on the earlier loads
                wait_for_turn()
            if admitted_batch := admission.admit_batch(resolver.resolve_batch(batch)):
                load.add_batch(admitted_batch)
                collision_check.add_batch(admitted_batch)
        load.flush_buffer()
        if replacement:
            replacement.find_changed_devices(load.id)
        if wait_for_turn:
            wait_for_turn()
        with database.write() as connection:
            lock_site(connection)  # so that loads are numbered in the order in which they become visible
            load.finalize_stats(connection)
            if wait_for_turn:
                load.check_no_concurrent_overlap(connection)
            admission.finalize_stats(connection, load.stats_by_device)
            resolver.check_names(connection, load.stats_by_device)
            if not context.outdated:  # until all files are replaced, a corrected zone makes them overlap
                collision_check.check_devices(connection, load.stats_by_device)
            report = on_publish(connection, load.stats_by_device)
            has_changes = load.publish_import(connection, author, report)
            if replacement:
                replacement.delete_outdated_readings(connection)
        is_published = has_changes
    finally:
        if not is_published:
            with database.write() as connection:
                discard_staged_loads(connection, load.id)
    return dict(load.stats_by_device)


class _StagedLoad:
    """One row of `loads`, with its buffered readings and their statistics. `store_batches` shows the order of calls."""

    def __init__(
        self, database: Database, connection: Connection, origin: str, live: bool, context: ImportContext
    ) -> None:
        self._database, self._origin, self._live, self._context = database, origin, live, context
        self._started_at = get_current_time()
        self.id = stage_load(connection)
        self.stats_by_device: StatsByDevice = defaultdict(ImportStats)
        self._deduplicator = Deduplicator(origin, context, self.id)
        self._units: dict[SignalKey, str] = {}
        self._diffs_by_device: dict[str, list[ReadingDiff]] = defaultdict(list)
        self._buffer: dict[SignalKey, list[ReadingLayer]] = defaultdict(list)
        self._buffered_count = 0

    def add_batch(self, batch: Batch) -> None:
        """Buffer the readings, except those before `MIN_READING_TIME` or in the future."""
        times, values = batch.times.astype("M8[us]", copy=False).view(np.int64), batch.values
        max_time = get_current_time() + MAX_CLOCK_SKEW
        is_outlier = (times < to_epoch_microseconds(MIN_READING_TIME)) | (times > to_epoch_microseconds(max_time))
        if is_outlier.any():
            # Formatted by NumPy, because the time may be outside the range of datetime.
            first_outlier = str(times[is_outlier][0].view("M8[us]"))[:16].replace("T", " ")
            self.stats_by_device[batch.device].add_outliers(int(is_outlier.sum()), first_outlier)
            times, values = times[~is_outlier], values[~is_outlier]
        if len(times):
            key = batch.device, batch.signal
            self._units[key] = batch.unit or self._units.get(key, "")
            self._buffer[key].append((times, values))
            self._buffered_count += len(times)
        if self._buffered_count >= _MAX_BUFFERED_READINGS:
            self.flush_buffer()

    def flush_buffer(self) -> None:
        """Compare the buffered readings with the stored ones, and insert them as chunks of this load."""
        chunk_rows: list[dict[str, Any]] = []
        with self._database.read() as connection:
            devices = {name: find_device_by_name(connection, name) for name in {name for name, _ in self._buffer}}
            for (device_name, signal), layers in self._buffer.items():
                if (device := devices[device_name]) and device.final_until:
                    layers = self._drop_archived_readings(connection, device, signal, layers)
                if layers:
                    chunk_rows += self._diff_signal(connection, device_name, signal, layers)
        self._buffer.clear()
        self._buffered_count = 0
        for rows in batched(chunk_rows, _CHUNKS_PER_TRANSACTION, strict=False):
            with self._database.write() as connection:
                self._check_is_staged(connection)
                connection.execute(schema.reading_chunks.insert().values(load_id=self.id), rows)

    def finalize_stats(self, connection: Connection) -> None:
        """Delete the staged clusters that are outliers for their device, and add the others to the statistics."""
        self._check_is_staged(connection)
        devices = schema.devices.c
        for name, diffs in self._diffs_by_device.items():
            stats = self.stats_by_device[name]
            query = select(devices.first_reading, devices.last_reading)
            device_row = connection.execute(query.where(devices.name == name, DEVICE_HAS_READINGS)).first()
            stored_span = (device_row.first_reading, device_row.last_reading) if device_row else None
            clusters = [diff.cluster for diff in diffs]
            outlier_spans = find_outlier_spans(clusters, stored_span, get_current_time(), self._live)
            for span in outlier_spans:
                conditions = _chunks.load_id == self.id, _chunks.device == name, _chunks.first_reading.between(*span)
                connection.execute(schema.reading_chunks.delete().where(*conditions))
            for diff in diffs:
                if any(first <= diff.cluster.first <= last for first, last in outlier_spans):
                    stats.add_outliers(diff.cluster.count, f"{diff.cluster.first:%Y-%m-%d %H:%M}")
                else:
                    diff.add_to(stats, self._units[name, diff.signal])

    def check_no_concurrent_overlap(self, connection: Connection) -> None:
        spans = {name: (stats.first, stats.last) for name, stats in self.stats_by_device.items() if stats.has_readings}
        if has_overlapping_import_since(connection, self._started_at, spans):
            raise Refusal("Another load stored readings of the same device and time during this one. Load it again.")

    def publish_import(self, connection: Connection, author: str, report: list[str]) -> bool:
        """Make the chunks visible, and queue the analysis of changed devices. Return False for a mere repeat."""
        accepted = {name: stats for name, stats in sorted(self.stats_by_device.items()) if stats.has_readings}
        if get_devices_undone_since(connection, self._started_at) & accepted.keys():
            raise DatabaseUnavailableError(
                "An import of the same device was undone while this one was loading. Load it again."
            )
        if all(stats.is_repeat for stats in accepted.values()):
            record_repeated_file(connection, self._origin, self._context)
            return False
        import_id, is_new_import = publish_load(
            connection, self.id, self._origin, self._live, author, self._context, accepted, report
        )
        if self._context.digest and not self._live:
            new_count = sum(stats.new for stats in accepted.values())
            summary = format_load_summary(new_count, sum(stats.corrected for stats in accepted.values()), accepted)
            text = f"Loaded import {import_id}, {self._origin}: {summary}"
            record_audit_entry(connection, AuditTopic.IMPORTS, author, text)
        # `changed_since` is relative to what was stored during staging. If another import of the device was published
        # meanwhile, any reading of this load may be a change.
        concurrently_imported = get_devices_imported_since(connection, self._started_at, import_id)
        for name, stats in accepted.items():
            changed_since = stats.first if name in concurrently_imported else stats.changed_since
            if changed_since:
                reset_span_of_empty_device(connection, name, stats.first)
                device_id = register_readings(connection, name, stats.units, stats.first, stats.last, self._live)
                invalidate_analysis(connection, device_id, changed_since)
                if is_new_import:  # thousands of files may precede the analysis, which compacts after other loads
                    compact_chunks(connection, name, stats.first, stats.last)
        return True

    def _check_is_staged(self, connection: Connection) -> None:
        if not lock_load(connection, self.id):
            raise Refusal(
                "The load was discarded, because the database was restored from a backup meanwhile or the load took "
                "over a day. Nothing from it was stored. Load it again."
            )

    def _drop_archived_readings(
        self, connection: Connection, device: Device, signal: str, layers: list[ReadingLayer]
    ) -> list[ReadingLayer]:
        """Return `layers` without the readings in archived hours, whose hourly values must not change."""
        unique_times = np.unique(np.concatenate([times for times, _ in layers]))
        archived_times = unique_times[find_archived_timestamps(connection, device, signal, unique_times)]
        if len(archived_times):
            stats = self.stats_by_device[device.name]
            stats.archived += len(archived_times)
            stats.units[signal] = self._units[device.name, signal]
        return [
            (times[keep_mask], values[keep_mask])
            for times, values in layers
            if (keep_mask := ~np.isin(times, archived_times)).any()
        ]

    def _diff_signal(
        self, connection: Connection, device: str, signal: str, layers: list[ReadingLayer]
    ) -> list[dict[str, Any]]:
        """Record how one signal's buffered `layers` differ from the stored readings. Return the chunks to insert."""
        all_times, all_values = concatenate_layers(layers)
        indices = find_current_indices(all_times, all_values)
        times, values, duplicate_times = all_times[indices], all_values[indices], np.delete(all_times, indices)
        chunk_rows = []
        # Each cluster gets its own diff, because `finalize_stats` may reject it as an outlier.
        boundaries = np.flatnonzero(np.diff(times) > _CLUSTER_GAP_MICROSECONDS) + 1
        for cluster in zip(np.split(times, boundaries), np.split(values, boundaries), strict=True):
            diff, new_layer, cluster_duplicates = self._deduplicator.diff_readings(
                connection, device, signal, cluster, duplicate_times
            )
            self._diffs_by_device[device].append(diff)
            if len(new_layer[0]):
                chunk_rows += build_chunk_rows(device, signal, new_layer, cluster_duplicates)
        return chunk_rows

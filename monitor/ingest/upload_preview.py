"""A dry run of an upload: what its files contain, and which stored readings they would overwrite."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from monitor.core.formatting import format_count
from monitor.ingest.admission import BatchAdmission
from monitor.ingest.deduplication import Deduplicator
from monitor.ingest.files import FileInput, build_file_context, build_file_options
from monitor.ingest.preview import SignalPreview, SourcePreview, summarize_batches
from monitor.ingest.resolution import BatchResolver
from monitor.settings.sources import SourceSettings
from monitor.sources.batch import Batch
from monitor.sources.files import FileReport, read_file
from monitor.sources.tags import SignalKey, map_tag
from monitor.storage.chunks import find_current_indices
from monitor.storage.database import Database
from monitor.storage.imports import ImportStats, format_device_names
from monitor.storage.settings import get_site_settings


@dataclass(frozen=True)
class UploadPreview:
    file_name: str
    contents: SourcePreview
    overwrite_counts: dict[str, int]  # by device: the stored readings that would get another value
    replaced_import_ids: list[int]


def preview_upload(
    database: Database, path: Path, source: SourceSettings, origin: str, source_name: str
) -> UploadPreview:
    """Compare the file with the stored readings as `load_file` would, and store nothing."""
    with database.read() as connection:
        site, resolver = get_site_settings(connection), BatchResolver(database, connection)
    context = build_file_context(database, FileInput(path, source, site.timezone), origin, source_name)
    admission, deduplicator = BatchAdmission(database, context, site.max_new_devices), Deduplicator(origin, context)
    report = FileReport()
    stats_by_device: dict[str, ImportStats] = defaultdict(ImportStats)

    def compare_batch(batch: Batch) -> None:
        times = batch.times.astype("M8[us]").view(np.int64)
        indices = find_current_indices(times, batch.values)
        layer = times[indices], batch.values[indices]
        with database.read() as connection:
            diff, _, _ = deduplicator.diff_readings(connection, batch.device, batch.signal, layer, times[:0])
        diff.add_to(stats_by_device[batch.device], batch.unit)

    def read_batches() -> Iterator[Batch]:
        for batch in read_file(path, build_file_options(source, site.timezone), report):
            yield batch
            # States are not compared, because resolving them would store their texts.
            if (key := map_tag((batch.device, batch.signal), source)) and len(batch.times) and not batch.states:
                resolved_batch = resolver.resolve_batch(replace(batch, device=key[0], signal=key[1]))
                compare_batch(admission.admit_batch(resolved_batch) or resolved_batch)

    contents = summarize_batches(read_batches(), source)
    with database.read() as connection:
        admission.finalize_stats(connection, stats_by_device)
    unit_notes = [f"{device}: {note}" for device, stats in stats_by_device.items() for note in stats.unit_notes]
    return UploadPreview(
        path.name,
        SourcePreview(contents.signals, report.lines() + contents.lines + unit_notes),
        {device: stats.corrected for device, stats in stats_by_device.items() if stats.corrected},
        [record.id for record in context.outdated],
    )


def list_upload_warnings(previews: Sequence[UploadPreview]) -> list[str]:
    """Return a line for each file that would change stored readings, or those of another of the files."""
    lines = []
    for preview in previews:
        name, counts = preview.file_name, preview.overwrite_counts
        if preview.replaced_import_ids:
            numbers = ", ".join(map(str, preview.replaced_import_ids))
            lines.append(f"{name} was loaded before with other settings. Loading it replaces import {numbers}.")
        elif counts:
            readings = format_count(sum(counts.values()), "stored reading")
            lines.append(f"{name} will overwrite {readings} of {format_device_names(counts)} with other values.")
    return lines + [
        f"{' and '.join(names)} both have {signal} of {device} for the same period, so one may overwrite the other."
        for names, (device, signal) in _find_overlapping_files(previews).items()
    ]


def _find_overlapping_files(previews: Sequence[UploadPreview]) -> dict[tuple[str, str], SignalKey]:
    """Return pairs of names of files that give one signal for overlapping periods, each with such a signal."""
    entries_by_signal: dict[SignalKey, list[tuple[str, SignalPreview]]] = defaultdict(list)
    for preview in previews:
        for signal in preview.contents.signals:
            if signal.device:
                entries_by_signal[signal.device, signal.signal].append((preview.file_name, signal))
    overlaps: dict[tuple[str, str], SignalKey] = {}
    for key, entries in entries_by_signal.items():
        entries.sort(key=lambda entry: entry[1].first)
        for (earlier_name, earlier), (later_name, later) in pairwise(entries):
            # Daily files often share the reading at midnight, which is no cause for a warning.
            if later.first < earlier.last or later.first == earlier.first:
                overlaps.setdefault((earlier_name, later_name), key)
    return overlaps

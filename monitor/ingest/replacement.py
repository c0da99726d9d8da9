"""Replaces imports after their settings were corrected.

The data is staged with the new settings. It is then read once more with the former settings, which tells what those
had made of it. That is deleted in the transaction that publishes the load, so no reader sees both versions. Readings
that the source no longer has are kept.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.time import EPOCH, get_current_time
from monitor.ingest.admission import BatchAdmission
from monitor.ingest.rebuild import lock_named_devices, rebuild_devices
from monitor.ingest.resolution import BatchResolver
from monitor.ingest.sampling import is_sample_stored, sample_batches
from monitor.sources.batch import Batch
from monitor.storage.archived_hours import get_import_spans
from monitor.storage.chunk_edits import ReadingSelection, delete_readings, has_equal_successors
from monitor.storage.database import Connection, Database
from monitor.storage.devices import Device, find_device_by_name
from monitor.storage.imports import ImportRecord, get_import_settings, get_origin_import_ids, update_import
from monitor.storage.loads import ImportContext

BatchReader = Callable[[Mapping[str, Any]], Iterable[Batch]]  # reads the data with the given reading settings


class Replacement:
    """The replacement of `context.outdated` by one load of `origin`.

    With `devices_to_rebuild`, the names of changed devices are added to that set, and the caller must pass it to
    `rebuild_devices`. A rebuild reads all imports of a device, so one for each file would take quadratic time.
    """

    def __init__(
        self,
        database: Database,
        origin: str,
        context: ImportContext,
        author: str,
        devices_to_rebuild: set[str] | None = None,
    ) -> None:
        self._database, self._origin, self._context, self._author = database, origin, context, author
        self._devices_to_rebuild = devices_to_rebuild
        self._records: list[ImportRecord] = []
        self._selections: dict[str, list[ReadingSelection]] = defaultdict(list)  # of outdated readings, by device
        self._changed_devices: set[str] = set()

    def find_outdated_readings(self, read_batches: BatchReader) -> None:
        """Call after the data has been read with the new settings, so that nothing is deleted that they have missed."""
        outdated = self._context.outdated
        for checksum in {record.settings for record in outdated}:
            records = [record for record in outdated if record.settings == checksum]
            import_ids = [record.id for record in records]
            with self._database.read() as connection:
                settings = get_import_settings(connection, checksum)
                resolver = BatchResolver(self._database, connection)
            admission = BatchAdmission(self._database, ImportContext(outdated=outdated), sys.maxsize)
            batches = map(admission.admit_batch, map(resolver.resolve_batch, read_batches(settings)))
            for device, samples in sample_batches(filter(None, batches)).items():
                with self._database.read() as connection:
                    if is_sample_stored(connection, device, samples, import_ids):
                        self._selections[device] += [
                            ReadingSelection(device, name, sample.span, import_ids) for name, sample in samples.items()
                        ]
            self._records += records

    def find_changed_devices(self, staged_load_id: int) -> None:
        """Compare the outdated readings with the staged ones. A device whose readings are equal needs no analysis."""
        for name in self._selections:
            with self._database.read() as connection:
                successor_ids = self._get_successor_ids(connection)
                if (device := find_device_by_name(connection, name)) and not all(
                    has_equal_successors(connection, selection, successor_ids, staged_load_id)
                    for selection in self._list_selections(device)
                ):
                    self._changed_devices.add(name)

    def delete_outdated_readings(self, connection: Connection) -> None:
        """Delete what has been found, and mark the imports as replaced, in the transaction that publishes the load."""
        if not self._records:
            return
        successor_ids = self._get_successor_ids(connection)
        if not successor_ids:  # settings that give no reading at all are no correction
            return
        first = min(record.first_reading for record in self._records)
        last = max(record.last_reading for record in self._records)
        remaining_ids: set[int] = set()
        for device in lock_named_devices(connection, {name for record in self._records for name in record.units}):
            for selection in self._list_selections(device):
                delete_readings(connection, selection, successor_ids)
            remaining_ids.update(get_import_spans(connection, device, overlapping=(first, last)))
        for record in self._records:
            self._mark_replaced(connection, record, is_partial=record.id in remaining_ids)
        if self._devices_to_rebuild is None:
            rebuild_devices(connection, self._changed_devices)
        else:
            self._devices_to_rebuild |= self._changed_devices

    def _get_successor_ids(self, connection: Connection) -> set[int]:
        return get_origin_import_ids(connection, self._origin, self._context.settings_checksum)

    def _list_selections(self, device: Device) -> list[ReadingSelection]:
        """List the device's outdated readings, except those of archived hours."""
        return [
            replace(selection, span=(max(selection.span[0], device.final_until or EPOCH), selection.span[1]))
            for selection in self._selections[device.name]
        ]

    def _mark_replaced(self, connection: Connection, record: ImportRecord, is_partial: bool) -> None:
        now = get_current_time()
        undone_values = {} if is_partial else {"undone_at": now}
        update_import(connection, record.id, updated_at=now, replaced_at=now, **undone_values)
        text = f"Replaced import {record.id}, {record.origin}, after a change of settings"
        text += ", except for the readings that could not be read again" * is_partial
        record_audit_entry(connection, AuditTopic.IMPORTS, self._author, text)

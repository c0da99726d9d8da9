"""The `imports` table, which records what was loaded and is the unit of undo.

An import is one load of a file, one post, or all loads of one watched file or one server with the same settings.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, cast, exists, func, select

from monitor.core.formatting import format_count
from monitor.core.time import EPOCH, Span
from monitor.storage import schema
from monitor.storage.rows import MAX_IN_LIST_LENGTH, fetch_records

_imports, _devices = schema.imports.c, schema.devices.c
_MAX_DATETIME = datetime.max.replace(tzinfo=UTC)

IS_ACTIVE_IMPORT = _imports.undone_at.is_(None)
# A device whose readings were all undone has no signals, but remains if it has labels, events or settings.
DEVICE_HAS_READINGS = exists().where(schema.signals.c.device_id == _devices.id)


@dataclass(frozen=True)
class ImportRecord:
    """A row of `imports`."""

    id: int
    origin: str  # the path of a file, or a text such as the result of `format_source_origin`
    live: bool
    author: str
    started_at: datetime
    updated_at: datetime
    first_reading: datetime
    last_reading: datetime
    new: int
    corrected: int
    units: dict[str, dict[str, str]]  # by device, then by signal
    report: list[str]
    builds_on: list[int]  # imports of the same origin whose readings this one did not store again
    undone_at: datetime | None
    undone_by: str
    source: str
    settings: str
    digest: str
    precedence: int
    replaced_at: datetime | None

    @property
    def is_undone_by_user(self) -> bool:
        return bool(self.undone_at and not self.replaced_at)

    @property
    def outcome(self) -> str:
        """What has become of the import, or an empty string if it is intact."""
        if self.replaced_at:
            return "replaced after a change of settings" if self.undone_at else "read with earlier settings"
        return f"undone by {self.undone_by}" if self.undone_at else ""

    @property
    def summary(self) -> str:
        return format_load_summary(self.new, self.corrected, self.units)


@dataclass
class ImportStats:
    """The result of one load for one device. `units` is empty if all its readings were outliers."""

    first: datetime = _MAX_DATETIME  # of the accepted readings
    last: datetime = EPOCH
    changed_since: datetime | None = None  # the first reading that is new or corrected
    units: dict[str, str] = field(default_factory=dict)  # by signal
    unit_notes: list[str] = field(default_factory=list)  # on the signals that came in another unit than the stored
    new: int = 0
    corrected: int = 0
    known: int = 0  # readings that were already stored with the same value
    superseded: int = 0  # readings that their origin delivered before, and that another import has corrected since
    duplicates: int = 0  # readings whose timestamp occurred earlier in the same load
    placeholders: int = 0
    outliers: int = 0  # readings rejected for their timestamp
    first_outlier: str = ""
    archived: int = 0  # readings rejected because their hourly value is archived
    excess: int = 0  # readings rejected because their device has too many signals
    used_aliases: dict[str, str] = field(default_factory=dict)  # the current name for each former one in the load
    similar_device: str = ""  # for a new device, another whose name differs only in case or Unicode form
    similar_signals: dict[str, str] = field(default_factory=dict)  # likewise, by new signal
    builds_on: set[int] = field(default_factory=set)
    is_repeat: bool = True  # the same origin has loaded all readings before, and they change nothing

    @property
    def has_readings(self) -> bool:
        return self.first <= self.last

    def add_outliers(self, count: int, first_timestamp: str) -> None:
        self.outliers += count
        self.first_outlier = self.first_outlier or first_timestamp


def format_source_origin(source_name: str) -> str:
    return f"source {source_name}"


def format_load_summary(new_count: int, corrected_count: int, devices: Collection[str]) -> str:
    counts = [format_count(new_count, "new reading")] if new_count or not corrected_count else []
    counts += [format_count(corrected_count, "corrected reading")] if corrected_count else []
    return f"{' and '.join(counts)} for {format_device_names(devices)}"


def format_device_names(devices: Collection[str]) -> str:
    return next(iter(devices)) if len(devices) == 1 else f"{len(devices):,} devices"


def compute_settings_checksum(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12] if settings else ""


def get_import_settings(connection: Connection, checksum: str) -> dict[str, Any]:
    columns = schema.import_settings.c
    values: dict[str, Any] = connection.scalar(select(columns["values"]).where(columns.checksum == checksum))
    return values


def list_imports(connection: Connection, *conditions: ColumnElement[bool]) -> list[ImportRecord]:
    """Return the imports that meet all `conditions`, oldest first."""
    return fetch_records(connection, ImportRecord, select(schema.imports).where(*conditions).order_by(_imports.id))


def iterate_imports_by_id(connection: Connection, import_ids: Collection[int]) -> Iterator[ImportRecord]:
    """Yield the imports, oldest first."""
    for ids in batched(sorted(import_ids), MAX_IN_LIST_LENGTH, strict=False):
        yield from list_imports(connection, _imports.id.in_(ids))


def list_outdated_imports(connection: Connection, origin: str, settings_checksum: str) -> list[ImportRecord]:
    """Return the active imports of `origin` that are known to have been read with other settings."""
    has_other_settings = _imports.settings.not_in(("", settings_checksum))
    return list_imports(connection, _imports.origin == origin, IS_ACTIVE_IMPORT, has_other_settings)


def list_replaced_imports(connection: Connection, origin: str) -> list[ImportRecord]:
    return list_imports(connection, _imports.origin == origin, _imports.replaced_at.is_not(None))


def count_outdated_imports(connection: Connection, source_name: str, settings_checksum: str) -> int:
    """Return how many active imports a source has pulled with other settings than its current ones."""
    # Two ranges instead of `!=`, so that the index skips the many imports that are current.
    has_other_settings = (_imports.settings < settings_checksum) | (_imports.settings > settings_checksum)
    query = select(func.count()).where(_imports.source == source_name, has_other_settings, _imports.settings != "")
    return connection.scalar(query.where(_imports.live, IS_ACTIVE_IMPORT)) or 0


def list_watched_imports(connection: Connection, digest: str) -> list[ImportRecord]:
    """Return the imports, also the undone ones, of watched files whose contents last had `digest`."""
    return list_imports(connection, _imports.digest == digest, _imports.live)


def get_first_import(connection: Connection) -> ImportRecord | None:
    query = select(schema.imports).order_by(_imports.id).limit(1)
    return next(iter(fetch_records(connection, ImportRecord, query)), None)


def list_latest_imports(connection: Connection, count: int, search: str = "") -> list[ImportRecord]:
    """Return up to `count` imports with `search` in their origin, devices or signals, the last updated first."""
    has_name = cast(_imports.units, Text).icontains(json.dumps(search)[1:-1], autoescape=True)
    query = (
        select(schema.imports)
        .where(_imports.origin.icontains(search, autoescape=True) | has_name)
        .order_by(_imports.updated_at.desc(), _imports.id.desc())
        .limit(count)
    )
    return fetch_records(connection, ImportRecord, query)


def get_origin_import_ids(
    connection: Connection, origin: str, settings_checksum: str, among_ids: Collection[int] | None = None
) -> set[int]:
    """Return the active imports of `origin` with these or with unknown settings, or only those in `among_ids`."""
    query = select(_imports.id).where(_imports.origin == origin, IS_ACTIVE_IMPORT)
    query = query.where(_imports.settings.in_(("", settings_checksum)))
    if among_ids is not None:
        query = query.where(_imports.id.between(min(among_ids), max(among_ids)))
    import_ids = set(connection.scalars(query))
    return import_ids if among_ids is None else import_ids.intersection(among_ids)


def get_devices_undone_since(connection: Connection, since: datetime) -> set[str]:
    """Return the names of the devices in imports that were undone at or after `since`."""
    return _get_device_names(connection, _imports.undone_at >= since)


def get_devices_imported_since(connection: Connection, since: datetime, excluded_import_id: int) -> set[str]:
    """Return the names of the devices in other imports that were updated at or after `since`."""
    return _get_device_names(connection, _imports.updated_at >= since, _imports.id != excluded_import_id)


def has_overlapping_import_since(connection: Connection, since: datetime, spans: Mapping[str, Span]) -> bool:
    """Return whether an import that was updated at or after `since` overlaps the span of one of its devices."""
    query = select(_imports.first_reading, _imports.last_reading, _imports.units).where(_imports.updated_at >= since)
    return any(
        first <= spans[device][1] and spans[device][0] <= last
        for first, last, units in connection.execute(query)
        for device in units.keys() & spans.keys()
    )


def update_import(connection: Connection, import_id: int, **values: Any) -> None:
    connection.execute(schema.imports.update().where(_imports.id == import_id), values)


def clear_delivery_tracking(connection: Connection, source_name: str) -> None:
    """Stop expecting data for devices whose latest live import is from this source, so that none becomes overdue."""
    query = select(_imports.source, _imports.units).where(_imports.live, IS_ACTIVE_IMPORT)
    rows = connection.execute(query.order_by(_imports.updated_at))  # later imports overwrite earlier ones
    is_latest_from_source = {device: row.source == source_name for row in rows for device in row.units}
    for device in sorted(name for name, is_from_source in is_latest_from_source.items() if is_from_source):
        update = schema.devices.update().where(_devices.name == device)
        connection.execute(update, {"delivered_at": None, "delivery_seconds": None})


def reset_span_of_empty_device(connection: Connection, device: str, first_reading: datetime) -> None:
    """If the device has no readings, replace the span of its undone readings, so that new ones do not extend it."""
    update = schema.devices.update().where(_devices.name == device, ~DEVICE_HAS_READINGS)
    connection.execute(update, {"first_reading": first_reading, "last_reading": first_reading})


def _get_device_names(connection: Connection, *conditions: ColumnElement[bool]) -> set[str]:
    return {device for units in connection.scalars(select(_imports.units).where(*conditions)) for device in units}

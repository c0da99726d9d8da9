"""A load is one call of `store_batches`. Its row in `loads` is first staged, then published as part of an import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select, true

from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.devices import merge_signal_units
from monitor.storage.imports import (
    IS_ACTIVE_IMPORT,
    ImportRecord,
    ImportStats,
    compute_settings_checksum,
    get_origin_import_ids,
    iterate_imports_by_id,
    list_imports,
    update_import,
)
from monitor.storage.rows import build_insert

_LOAD_TIMEOUT = timedelta(days=1)  # an older unpublished load is treated as abandoned
_loads, _imports = schema.loads.c, schema.imports.c


@dataclass(frozen=True)
class ImportContext:
    """How a load was read, and what that implies for its import."""

    source: str = ""  # the name of the source whose settings apply
    settings: Mapping[str, Any] = field(default_factory=dict)  # from `SourceSettings.get_reading_settings`
    digest: str = ""  # of a file's contents
    is_post: bool = False  # it is an import of its own although it is live, and builds on no other
    outdated: Sequence[ImportRecord] = ()  # the same data read with other settings, whose precedence it takes

    @cached_property
    def settings_checksum(self) -> str:
        return compute_settings_checksum(self.settings)

    @property
    def precedence(self) -> int | None:
        return min((record.precedence for record in self.outdated), default=None)


def stage_load(connection: Connection) -> int:
    """Discard the abandoned loads, and return the id of a new one."""
    _discard_unpublished_loads(connection, _loads.started_at < get_current_time() - _LOAD_TIMEOUT)
    return int(
        connection.execute(
            schema.loads.insert().values(started_at=get_current_time()).returning(_loads.id)
        ).scalar_one()
    )


def lock_load(connection: Connection, load_id: int) -> bool:
    """Keep the load from being discarded until the transaction ends. Return False if it is gone."""
    return connection.scalar(select(_loads.id).where(_loads.id == load_id).with_for_update(key_share=True)) is not None


def is_load_in_progress(connection: Connection) -> bool:
    is_in_progress = _loads.published.is_(None) & (_loads.started_at >= get_current_time() - _LOAD_TIMEOUT)
    return connection.scalar(select(_loads.id).where(is_in_progress).limit(1)) is not None


def discard_staged_loads(connection: Connection, load_id: int | None = None) -> None:
    """Discard all unpublished loads, or only `load_id`."""
    _discard_unpublished_loads(connection, true() if load_id is None else _loads.id == load_id)


def publish_load(
    connection: Connection,
    load_id: int,
    origin: str,
    live: bool,
    author: str,
    context: ImportContext,
    stats_by_device: Mapping[str, ImportStats],
    report: list[str],
) -> tuple[int, bool]:
    """Add the load to the import that it continues, or to a new one. Return the import's id, and whether it is new."""
    sequence_number = (connection.scalar(select(func.max(_loads.published))) or 0) + 1
    is_continued = _imports.live, IS_ACTIVE_IMPORT, _imports.replaced_at.is_(None)
    is_same = _imports.origin == origin, _imports.settings == context.settings_checksum
    live_imports = list_imports(connection, *is_same, *is_continued) if live and not context.is_post else []
    existing = live_imports[0] if live_imports else None
    values = _sum_stats(connection, stats_by_device, existing)
    values |= {"updated_at": get_current_time(), "report": report, "source": context.source, "digest": context.digest}
    if existing:
        import_id = existing.id
        update_import(connection, import_id, **values)
    else:
        if context.settings:
            insert = build_insert(connection, schema.import_settings).on_conflict_do_nothing()
            connection.execute(insert, {"checksum": context.settings_checksum, "values": context.settings})
        values |= {"origin": origin, "live": live, "author": author, "started_at": get_current_time()}
        values |= {"settings": context.settings_checksum, "precedence": context.precedence or sequence_number}
        import_id = connection.execute(schema.imports.insert().returning(_imports.id), values).scalar_one()
    load_values = {"published": sequence_number, "import_id": import_id, "precedence": context.precedence}
    connection.execute(schema.loads.update().where(_loads.id == load_id), load_values)
    return import_id, existing is None


def record_repeated_file(connection: Connection, origin: str, context: ImportContext) -> None:
    """Have the file's latest import recognize a version that brought no new reading."""
    if context.digest and (import_ids := get_origin_import_ids(connection, origin, context.settings_checksum)):
        update_import(connection, max(import_ids), digest=context.digest)


def _discard_unpublished_loads(connection: Connection, condition: ColumnElement[bool]) -> None:
    for load_id in connection.scalars(select(_loads.id).where(condition, _loads.published.is_(None))).all():
        connection.execute(schema.reading_chunks.delete().where(schema.reading_chunks.c.load_id == load_id))
        connection.execute(schema.loads.delete().where(_loads.id == load_id))


def _sum_stats(
    connection: Connection, stats_by_device: Mapping[str, ImportStats], existing: ImportRecord | None
) -> dict[str, Any]:
    """Return the columns of `imports` that accumulate over its loads."""
    all_stats = stats_by_device.values()
    first_reading, last_reading = min(stats.first for stats in all_stats), max(stats.last for stats in all_stats)
    new_count, corrected_count = sum(stats.new for stats in all_stats), sum(stats.corrected for stats in all_stats)
    dependency_ids = {import_id for stats in all_stats for import_id in stats.builds_on}
    units: dict[str, dict[str, str]] = {}
    if existing:
        first_reading = min(first_reading, existing.first_reading)
        last_reading = max(last_reading, existing.last_reading)
        new_count += existing.new
        corrected_count += existing.corrected
        dependency_ids = dependency_ids.union(existing.builds_on) - {existing.id}
        units = existing.units
    for device, stats in stats_by_device.items():
        units[device] = merge_signal_units(units.get(device, {}), stats.units)
    return {
        "first_reading": first_reading,
        "last_reading": last_reading,
        "new": new_count,
        "corrected": corrected_count,
        "units": units,
        "builds_on": _drop_indirect_dependencies(connection, dependency_ids),
    }


def _drop_indirect_dependencies(connection: Connection, import_ids: set[int]) -> list[int]:
    """Drop the ids that a later one of `import_ids` builds on, so that each version of a growing file has one."""
    records = iterate_imports_by_id(connection, import_ids)
    indirect_ids = {other_id for record in records for other_id in record.builds_on if other_id < record.id}
    return sorted(import_ids - indirect_ids)

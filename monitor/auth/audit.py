"""The audit trail: who changed what and when. It merges `audit_entries` with the versions of labels and settings."""

import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, func, select

from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.database import require_role
from monitor.storage.settings import SETUP_AUTHOR

_FIRST_BATCH_SIZE = 128  # most callers read only the newest entries
_BATCH_GROWTH_FACTOR = 4

_Row = Row[*tuple[Any, ...]]
_Query = Select[*tuple[Any, ...]]


class AuditTopic(StrEnum):
    VERDICTS = "verdicts"
    SETTINGS = "settings"
    DEVICES = "devices"
    IMPORTS = "imports"
    ACCOUNTS = "accounts"
    LOGINS = "logins"


@dataclass(frozen=True)
class AuditEntry:
    """The fields are the columns of the audit export."""

    time: datetime
    person: str
    topic: str
    device: str
    text: str


def record_audit_entry(connection: Connection, topic: AuditTopic, author: str, text: str) -> None:
    """Call this in the transaction that makes the change, so that both are committed or neither is."""
    row = {"topic": topic, "author": author, "text": text, "created_at": get_current_time()}
    connection.execute(schema.audit_entries.insert().values(row))


def iterate_audit_trail(
    connection: Connection, topic: str | None = None, person: str | None = None, since: datetime | None = None
) -> Iterator[AuditEntry]:
    """Return the matching entries, newest first. Rows are fetched lazily, so iterate inside the transaction."""
    require_role(connection, Role.ADMIN)

    def iterate_rows(table: Table, query: _Query, person_column: ColumnElement[str]) -> Iterator[_Row]:
        query = query.add_columns(person_column.label("person")).order_by(table.c.created_at.desc(), table.c.id.desc())
        if person:
            query = query.where(person_column == person.replace("\0", ""))
        if since:
            query = query.where(table.c.created_at >= since)
        return _fetch_in_batches(connection, query)

    entries_query = select(schema.audit_entries)
    if topic:
        entries_query = entries_query.where(schema.audit_entries.c.topic == topic)
    entry_rows = iterate_rows(schema.audit_entries, entries_query, schema.audit_entries.c.author)
    streams: list[Iterator[AuditEntry]] = [
        (AuditEntry(row.created_at, row.person, row.topic, "", row.text) for row in entry_rows)
    ]
    if topic in (None, AuditTopic.VERDICTS):
        editor = func.coalesce(func.nullif(schema.labels.c.changed_by, ""), schema.labels.c.author)
        streams.append(map(_build_label_entry, iterate_rows(schema.labels, _select_label_versions(), editor)))
    if topic in (None, AuditTopic.SETTINGS):
        site_rows = iterate_rows(schema.site_settings, _select_site_versions(), schema.site_settings.c.author)
        device_rows = iterate_rows(schema.device_settings, _select_device_versions(), schema.device_settings.c.author)
        streams += [map(_build_site_entry, site_rows), filter(None, map(_build_device_entry, device_rows))]
    return heapq.merge(*streams, key=lambda entry: entry.time, reverse=True)


def _fetch_in_batches(connection: Connection, query: _Query) -> Iterator[_Row]:
    offset, batch_size = 0, _FIRST_BATCH_SIZE
    while rows := connection.execute(query.offset(offset).limit(batch_size)).all():
        yield from rows
        offset += batch_size
        batch_size *= _BATCH_GROWTH_FACTOR


# Entries from labels


def _select_label_versions() -> _Query:
    previous = schema.labels.alias("previous")
    previous_verdict = select(previous.c.verdict).where(previous.c.id == schema.labels.c.replaces_id).scalar_subquery()
    extra_columns = schema.devices.c.name.label("device"), previous_verdict.label("previous_verdict")
    return select(schema.labels, *extra_columns).join(schema.devices)


def _build_label_entry(row: _Row) -> AuditEntry:
    determiner = f"{row.author}'s" if row.changed_by else "the"
    if row.verdict is None:
        action = f"Withdrew {determiner} verdict {row.previous_verdict}"
    elif row.replaces_id is None:
        action = f"Gave the verdict {row.verdict}"
    elif row.previous_verdict is None:
        action = f"Restored {determiner} verdict {row.verdict}"
    elif row.previous_verdict == row.verdict:
        action = f"Edited {determiner} verdict {row.verdict}"
    else:
        action = f"Changed {determiner} verdict from {row.previous_verdict} to {row.verdict}"
    target = f"event {row.event_id}" if row.event_id else f"{row.start:%Y-%m-%d %H:%M} to {row.end:%Y-%m-%d %H:%M} UTC"
    note = f": {row.note}" if row.note and row.verdict else ""
    return AuditEntry(row.created_at, row.person, AuditTopic.VERDICTS, row.device, f"{action} on {target}{note}")


# Entries from settings


def _select_site_versions() -> _Query:
    return _select_settings_versions(schema.site_settings, ["values"], partition_by=[])


def _select_device_versions() -> _Query:
    query = _select_settings_versions(schema.device_settings, ["overrides", "defaults"], partition_by=["device_id"])
    return query.add_columns(schema.devices.c.name.label("device")).join_from(schema.device_settings, schema.devices)


def _select_settings_versions(table: Table, column_names: Sequence[str], partition_by: Sequence[str]) -> _Query:
    """Select all but the initial versions, with the preceding version's `column_names` as `previous_<name>`."""
    previous = table.alias("previous")
    is_same_partition = (previous.c[name] == table.c[name] for name in partition_by)
    previous_row = (
        select(previous.c.id).where(previous.c.id < table.c.id, *is_same_partition).order_by(previous.c.id.desc())
    ).limit(1)
    previous_columns = (
        previous_row.with_only_columns(previous.c[name]).label(f"previous_{name}") for name in column_names
    )
    return select(table, *previous_columns).where(table.c.author != SETUP_AUTHOR)


def _build_site_entry(row: _Row) -> AuditEntry:
    changes = _describe_changes(row.previous_values or {}, row._mapping["values"])
    return AuditEntry(row.created_at, row.person, AuditTopic.SETTINGS, "", "; ".join(changes))


def _build_device_entry(row: _Row) -> AuditEntry | None:
    """Return None for a version that only inherits new site defaults, since the site's version has an entry."""
    changes = list(_describe_changes(row.previous_overrides or {}, row.overrides))
    if row.effective is None and row.defaults == row.previous_defaults:
        changes.append("for the whole history" if changes else "Asked to rescore the whole history")
    if not changes:
        return None
    return AuditEntry(row.created_at, row.person, AuditTopic.SETTINGS, row.device, "; ".join(changes))


def _describe_changes(old_values: Mapping[str, Any], new_values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield `path: old → new` for each leaf that differs between two nested dicts."""
    for name in {**old_values, **new_values}:
        old, new = old_values.get(name), new_values.get(name)
        if isinstance(old or new, dict):
            yield from _describe_changes(old or {}, new or {}, f"{prefix}{name}.")
        elif _format_value(old) != _format_value(new):
            yield f"{prefix}{name}: {_format_value(old)} → {_format_value(new)}"


def _format_value(value: Any) -> str:
    return "not set" if value in (None, "", {}) else json.dumps(value, ensure_ascii=False)

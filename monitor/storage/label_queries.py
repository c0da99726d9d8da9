"""Reads labels: `LabelFilter`, the versions of a label, and conflicts between authors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Select, bindparam, case, exists, func, select

from monitor.core.models import Label
from monitor.core.verdicts import VERDICT_EQUIVALENTS
from monitor.storage import schema
from monitor.storage.conditions import OptionalSpan, build_device_conditions, build_span_conditions
from monitor.storage.rows import fetch_records

_SUGGESTION_LABEL_COUNT = 500  # authors, causes and tags are suggested from this many recent labels

_labels, _events = schema.labels.c, schema.events.c


@dataclass(frozen=True, kw_only=True)
class LabelWithDevice(Label):
    device: str
    device_title: str


@dataclass(frozen=True)
class LabelFilter:
    """Selects current labels: those that are neither replaced nor withdrawn. An empty field matches every label."""

    device_ids: Sequence[int] = ()
    verdicts: Sequence[str] = ()
    overlapping: OptionalSpan | None = None
    areas: Sequence[str] = ()
    on_spans: bool = False  # not given on an event

    def build_conditions(self) -> list[ColumnElement[bool]]:
        conditions = [schema.IS_CURRENT_LABEL, *build_device_conditions(schema.labels, self.device_ids, self.areas)]
        if self.verdicts:
            conditions.append(_labels.verdict.in_(self.verdicts))
        if self.on_spans:
            conditions.append(_labels.event_id.is_(None))
        return conditions + build_span_conditions(schema.labels, self.overlapping)


def count_labels(connection: Connection, label_filter: LabelFilter) -> int:
    query = select(func.count()).select_from(schema.labels).where(*label_filter.build_conditions())
    return connection.execute(query).scalar_one()


def list_newest_labels(
    connection: Connection, label_filter: LabelFilter, limit: int | None = None, offset: int = 0
) -> list[LabelWithDevice]:
    query = _select_labels_with_device().where(*label_filter.build_conditions())
    return fetch_records(connection, LabelWithDevice, query.order_by(_labels.id.desc()).limit(limit).offset(offset))


_SELECT_CURRENT_LABELS = (
    select(schema.labels)
    .where(_labels.device_id == bindparam("device_id"), schema.IS_CURRENT_LABEL)
    .order_by(_labels.id)
)


def list_current_labels(connection: Connection, device_id: int) -> list[Label]:
    """Return the device's labels that are neither replaced nor withdrawn, oldest first."""
    return fetch_records(connection, Label, _SELECT_CURRENT_LABELS, device_id=device_id)


def list_device_label_versions(connection: Connection, device_id: int) -> list[Label]:
    """Return all versions of all labels of the device, oldest first."""
    return fetch_records(
        connection, Label, select(schema.labels).where(_labels.device_id == device_id).order_by(_labels.id)
    )


def get_label_by_id(connection: Connection, label_id: int) -> Label:
    return fetch_records(connection, Label, select(schema.labels).where(_labels.id == label_id))[0]


def find_next_version_id(connection: Connection, label_id: int) -> int | None:
    next_id: int | None = connection.scalar(select(_labels.id).where(_labels.replaces_id == label_id))
    return next_id


def list_label_versions_up_to(connection: Connection, label_id: int) -> list[Label]:
    """Return the versions of a label from the first up to and including `label_id`."""
    versions = [get_label_by_id(connection, label_id)]
    while previous_id := versions[0].replaces_id:
        versions.insert(0, get_label_by_id(connection, previous_id))
    return versions


def list_label_versions(connection: Connection, label_id: int) -> list[Label]:
    """Return all versions of a label, oldest first, given the id of any of them. An unknown id gives an empty list."""
    if not 0 < label_id <= schema.MAX_ID or not connection.scalar(select(_labels.id).where(_labels.id == label_id)):
        return []
    versions = list_label_versions_up_to(connection, label_id)
    while next_id := find_next_version_id(connection, versions[-1].id):
        versions.append(get_label_by_id(connection, next_id))
    return versions


def list_label_conflicts(connection: Connection, limit: int) -> list[tuple[LabelWithDevice, Label]]:
    """Return pairs of overlapping current labels whose authors disagree, newest first.

    The first label of a pair has no event. It is omitted if it overlaps a disputed event, which shows the conflict.
    """
    other = select(schema.labels).where(schema.IS_CURRENT_LABEL).subquery()
    overlaps_disputed_event = exists().where(
        _events.device_id == _labels.device_id,
        _events.end > _labels.start,
        _events.start < _labels.end,
        _events.disputed,
        _events.merged_into.is_(None),
    )
    query = (
        select(_labels.id, other.c.id)
        .join(other, (other.c.device_id == _labels.device_id) & (other.c.end > _labels.start))
        .where(
            schema.IS_CURRENT_LABEL,
            _labels.event_id.is_(None),
            other.c.start < _labels.end,
            other.c.author != _labels.author,
            other.c.event_id.is_not(None) | (other.c.id < _labels.id),  # lists each pair once
            _normalize_verdict(_labels.verdict) != _normalize_verdict(other.c.verdict),
            ~overlaps_disputed_event,
        )
    )
    conflicts = []
    for label_id, other_id in connection.execute(query.order_by(_labels.id.desc()).limit(limit)).all():
        [label] = fetch_records(connection, LabelWithDevice, _select_labels_with_device().where(_labels.id == label_id))
        conflicts.append((label, get_label_by_id(connection, other_id)))
    return conflicts


def list_recent_label_values(connection: Connection, column: Literal["author", "cause", "tag"]) -> list[str]:
    """Return the distinct non-empty values of `column` in recent labels, for a form's suggestions."""
    query = select(_labels[column]).order_by(_labels.id.desc()).limit(_SUGGESTION_LABEL_COUNT)
    return sorted(set(connection.scalars(query)) - {""}, key=str.casefold)


def _normalize_verdict(verdict: ColumnElement[Any]) -> ColumnElement[Any]:
    return case(VERDICT_EQUIVALENTS, value=verdict, else_=verdict)


def _select_labels_with_device() -> Select[*tuple[Any, ...]]:
    device_columns = schema.devices.c.name.label("device"), schema.DEVICE_TITLE.label("device_title")
    return select(schema.labels, *device_columns).join(schema.devices)

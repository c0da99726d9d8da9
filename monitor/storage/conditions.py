"""WHERE conditions that `EventFilter` and `LabelFilter` share, for tables with `device_id`, `start` and `end`."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Table, select

from monitor.core.time import Span
from monitor.storage import schema

OptionalSpan = tuple[datetime | None, datetime | None]  # half-open; None leaves that side unbounded


def build_device_conditions(table: Table, device_ids: Sequence[int], areas: Sequence[str]) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if device_ids:
        conditions.append(table.c.device_id.in_(device_ids))
    if areas:
        ids_in_areas = select(schema.devices.c.id).where(schema.devices.c.area.in_(areas)).correlate(None)
        conditions.append(table.c.device_id.in_(ids_in_areas))
    return conditions


def build_span_conditions(
    table: Table, overlapping: OptionalSpan | None, started_in: Span | None = None
) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    overlap_start, overlap_end = overlapping or (None, None)
    if overlap_start:
        conditions.append(table.c.end > overlap_start)
    if overlap_end:
        conditions.append(table.c.start < overlap_end)
    if started_in:
        start, end = started_in
        # The condition on `end` is redundant, but lets the index on `end` skip older rows.
        conditions += [table.c.end > start, table.c.start >= start, table.c.start < end]
    return conditions

"""Queries for exports: all findings, events or labels of a device, ordered by start, with the device's name."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, select

from monitor.storage import schema
from monitor.storage.event_queries import EventFilter
from monitor.storage.label_queries import LabelFilter


def list_finding_rows(connection: Connection, device_id: int) -> Sequence[RowMapping]:
    findings = schema.findings
    return _list_rows(connection, findings, [findings.c.device_id == device_id], [findings.c.detector])


def list_event_rows(connection: Connection, device_id: int) -> Sequence[RowMapping]:
    events, conditions = schema.events, EventFilter(device_ids=[device_id]).build_conditions()
    return _list_rows(connection, events, conditions, [events.c.kind, events.c.raised_at, events.c.id])


def list_label_rows(connection: Connection, device_id: int) -> Sequence[RowMapping]:
    conditions = LabelFilter(device_ids=[device_id]).build_conditions()
    return _list_rows(connection, schema.labels, conditions, [schema.labels.c.id])


def _list_rows(
    connection: Connection, table: Table, conditions: list[ColumnElement[bool]], tie_breakers: list[ColumnElement[Any]]
) -> Sequence[RowMapping]:
    query = (
        select(table, schema.devices.c.name.label("device"))
        .join(schema.devices, schema.devices.c.id == table.c.device_id)
        .where(*conditions)
        .order_by(table.c.start, *tie_breakers)
    )
    return connection.execute(query).mappings().all()

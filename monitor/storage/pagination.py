"""Keyset pagination for the HTTP API. A page starts after the last id of the previous one, so its cost is constant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, RowMapping, Select, Table, func, select

from monitor.storage import schema
from monitor.storage.cases import CaseFilter
from monitor.storage.event_queries import EventFilter
from monitor.storage.label_queries import LabelFilter

_devices = schema.devices.c


@dataclass(frozen=True)
class PageRequest:
    """Up to `size` rows after `after_id`. Rows are ordered by id, which no later update changes."""

    size: int
    after_id: int | None = None
    descending: bool = False


def fetch_device_page(
    connection: Connection, page: PageRequest, name: str | None = None, area: str | None = None
) -> Sequence[RowMapping]:
    query = select(schema.devices)
    if name is not None:
        query = query.where(_devices.name == name)
    if area is not None:
        query = query.where(_devices.area == area)
    return _fetch_page(connection, schema.devices, query, page)


def list_signal_rows(connection: Connection, device_ids: Sequence[int]) -> Sequence[RowMapping]:
    """Return the signals for a page of devices, each device's in order of `position`."""
    query = select(schema.signals).where(schema.signals.c.device_id.in_(device_ids))
    return connection.execute(query.order_by(schema.signals.c.position)).mappings().all()


def fetch_filtered_page(
    connection: Connection, row_filter: EventFilter | LabelFilter, page: PageRequest
) -> Sequence[RowMapping]:
    """Return a page of events or labels, by the type of `row_filter`. Each row also has its device's name, `device`."""
    table = schema.events if isinstance(row_filter, EventFilter) else schema.labels
    device_name = select(_devices.name).where(_devices.id == table.c.device_id).scalar_subquery()
    query = select(table, device_name.label("device")).where(*row_filter.build_conditions())
    start = row_filter.overlapping and row_filter.overlapping[0]
    if start and (page.descending or page.after_id is None):
        # A lower bound on the id avoids a scan of all older rows. `+ 0` makes the planner find that bound with the
        # index on `end` instead of the primary key.
        recent = table.alias("recent").c
        query = query.where(table.c.id >= select(func.min(recent.id + 0)).where(recent.end > start).scalar_subquery())
    return _fetch_page(connection, table, query, page)


def fetch_case_page_ids(connection: Connection, case_filter: CaseFilter, page: PageRequest) -> list[int]:
    query = select(schema.cases.c.id).where(*case_filter.build_conditions())
    return [row["id"] for row in _fetch_page(connection, schema.cases, query, page)]


def _fetch_page(
    connection: Connection, table: Table, query: Select[*tuple[Any, ...]], page: PageRequest
) -> Sequence[RowMapping]:
    key = table.c.id
    if page.after_id is not None:
        query = query.where(key < page.after_id if page.descending else key > page.after_id)
    query = query.order_by(key.desc() if page.descending else key).limit(page.size)
    return connection.execute(query).mappings().all()

"""Groups the simultaneous events of several devices: outages, and what sisters share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import batched, chain
from typing import Any

import pandas as pd
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    and_,
    exists,
    extract,
    func,
    select,
)

from monitor.core.enums import REPEAT_REASON, Kind
from monitor.core.time import WEEK, Span, floor_time
from monitor.pipeline.events.outages import OUTAGE_TOLERANCE, Silence, assign_outage, group_silences
from monitor.pipeline.sisters.shared_conditions import SERIES_NAMES, SharedConditions
from monitor.pipeline.sisters.shared_events import START_TOLERANCE, group_shared_events
from monitor.storage import schema
from monitor.storage.comparisons import get_type_indices
from monitor.storage.database import Database
from monitor.storage.devices import get_device_by_name, lock_device
from monitor.storage.event_statuses import refresh_event_statuses
from monitor.storage.events import IS_MANAGED_BY_ANALYSIS, get_changed_columns, update_event
from monitor.storage.series import read_multiple_series
from monitor.storage.settings import lock_site

_Row = Row[*tuple[Any, ...]]
_Change = tuple[_Row, dict[str, Any]]  # an event, and new values of its columns

_CHANGES_PER_TRANSACTION = 25
_events = schema.events.c
_SELECT_WITH_DEVICE_NAME = select(schema.events, schema.devices.c.name.label("device")).join(schema.devices)
# A change of one of these columns may make the groups outdated. Verdicts and predictions do not.
_GROUPING_COLUMNS = (
    "start",
    "end",
    "outage_id",
    "outage_devices",
    "set_aside",
    "sentence",
    "merged_into",
    "settled_start",
)


def update_outage_groups(connection: Connection, since: datetime) -> None:
    """Group the simultaneous silences of any devices, and the simultaneous events of sisters, from `since` on.

    Each group has one primary event. The other events point to it with `outage_id`, which suppresses them. An event
    outside any group is suppressed if it is normal on the device's sisters.
    """
    lock_site(connection)
    for find_changes in (_find_groups, _compare_with_sisters):
        _apply_changes(connection, find_changes(connection, since))


def update_outage_groups_in_batches(database: Database, since: datetime) -> None:
    """Like `update_outage_groups`, without blocking other writers: compute on a snapshot, and store in batches.

    If another process changes one of the events meanwhile, it falls back to one transaction.
    """
    for find_changes in (_find_groups, _compare_with_sisters):
        with database.read() as connection:
            changes = [change for change in find_changes(connection, since) if get_changed_columns(*change)]
        # Primary events first, so that no event is ever suppressed by one that is not in the queue.
        changes.sort(key=lambda change: change[1].get("outage_id") is not None)
        for batch in batched(changes, _CHANGES_PER_TRANSACTION, strict=False):
            with database.write() as connection:
                lock_site(connection)
                if not _are_changes_current(connection, batch):
                    update_outage_groups(connection, since)
                    return
                _apply_changes(connection, batch)


@contextmanager
def repair_event_groups(connection: Connection, device_ids: Sequence[int]) -> Iterator[None]:
    """Regroup the members of each group in which the block deletes, moves, closes or suppresses an event of a device.

    Unlike `update_outage_groups`, it reads no series and regroups no event outside those groups. A run that analyses
    the devices again, or finds their samples gone, compares the site's events with sisters.
    """
    is_grouped = _events.outage_id.is_not(None) | (_events.outage_devices > 0)
    primary_id = func.coalesce(_events.outage_id, _events.id).label("primary_id")
    is_affected = is_grouped & _events.device_id.in_(device_ids)
    state_columns = _events.id, _events.device_id, _events.ongoing, _events.set_aside
    state_query = select(primary_id, *state_columns).where(is_affected)
    old_states, members = set(connection.execute(state_query)), defaultdict(list)
    primary_ids = select(primary_id).where(is_affected).correlate(None)
    is_member = _events.id.in_(primary_ids) | _events.outage_id.in_(primary_ids)
    for row in connection.execute(select(primary_id, _events.id, _events.start).where(is_member)):
        members[row.primary_id].append(row)
    yield
    changed_ids = {row.primary_id for row in old_states - set(connection.execute(state_query))}
    changes: list[_Change] = []
    for rows in (members[group_id] for group_id in sorted(changed_ids)):
        changes += _find_groups(connection, min(row.start for row in rows), _events.id.in_([row.id for row in rows]))
    _apply_changes(connection, changes)


def _are_changes_current(connection: Connection, changes: Sequence[_Change]) -> bool:
    """Return whether the events are as they were read, and those that they will point to are primary events."""
    primary_ids = {values["outage_id"] for _, values in changes if values.get("outage_id")}
    changed_ids = {row.id for row, _ in changes}
    query = select(schema.events).where(_events.id.in_(changed_ids | primary_ids))
    current = {row["id"]: row for row in connection.execute(query).mappings()}
    return (
        len(current) == len(changed_ids | primary_ids)
        and all(current[row.id][name] == row._mapping[name] for row, _ in changes for name in _GROUPING_COLUMNS)
        and all(current[event_id]["outage_id"] is None for event_id in primary_ids - changed_ids)
    )


def _find_groups(connection: Connection, since: datetime, *conditions: ColumnElement[bool]) -> Iterator[_Change]:
    """`conditions` restrict the events that are grouped."""
    is_eligible = and_(IS_MANAGED_BY_ANALYSIS, ~_is_in_edited_outage(), *conditions)
    return chain(
        _group_silence_rows(connection, since, is_eligible), _group_sister_rows(connection, since, is_eligible)
    )


def _apply_changes(connection: Connection, changes: Iterable[_Change]) -> None:
    updates_by_device: dict[int, list[_Change]] = defaultdict(list)
    for row, values in changes:
        if get_changed_columns(row, values):
            updates_by_device[row.device_id].append((row, values))
    for device_id, updates in sorted(updates_by_device.items()):
        lock_device(connection, device_id)
        for row, values in updates:
            update_event(connection, row, values)
        if starts := [row.start for row, values in updates if _can_change_status(row, values)]:
            refresh_event_statuses(connection, device_id, min(starts))


def _can_change_status(row: _Row, values: dict[str, Any]) -> bool:
    """A member that only gets another primary event keeps its status, and an outage may have thousands."""
    is_member, set_aside = bool(values.get("outage_id", row.outage_id)), values.get("set_aside", row.set_aside)
    return (is_member, set_aside) != (bool(row.outage_id), row.set_aside)


def _group_silence_rows(connection: Connection, since: datetime, is_eligible: ColumnElement[bool]) -> Iterator[_Change]:
    is_silence = and_(_events.silence, is_eligible)
    query = select(func.min(_events.start)).where(is_silence, _events.end >= since - OUTAGE_TOLERANCE)
    if earliest_start := connection.scalar(query):
        is_recent = _events.start >= earliest_start - 2 * OUTAGE_TOLERANCE
        rows_query = select(schema.events).join(schema.devices).where(is_silence, is_recent)
        rows_query = rows_query.order_by(_events.priority.desc(), schema.devices.c.name)
        yield from _compute_outage_columns({row.id: row for row in connection.execute(rows_query)}, earliest_start)


def _group_sister_rows(connection: Connection, since: datetime, is_eligible: ColumnElement[bool]) -> Iterator[_Change]:
    read_since = since - START_TOLERANCE
    query = _SELECT_WITH_DEVICE_NAME.where(~_events.silence, _events.end > read_since, _events.start >= read_since)
    rows = {row.id: row for row in connection.execute(query.where(is_eligible))}
    # A group that began before `read_since` has no event from `since` on, so it stays as it is.
    open_rows = [row for row in rows.values() if row.start >= since or row.outage_id is None or row.outage_id in rows]
    if open_rows:
        type_indices = get_type_indices(connection, floor_time(read_since, WEEK), max(row.start for row in open_rows))
        for event_id, columns in group_shared_events([row._asdict() for row in open_rows], type_indices).items():
            yield rows[event_id], dict(columns)


def _compare_with_sisters(connection: Connection, since: datetime) -> Iterator[_Change]:
    """Yield the process events that end after `since`, each with its `set_aside`."""

    def read_hours(device: str, span: Span) -> dict[str, pd.DataFrame]:
        return read_multiple_series(connection, get_device_by_name(connection, device), SERIES_NAMES, *span)

    query = _SELECT_WITH_DEVICE_NAME.where(_events.kind == Kind.PROCESS, _events.merged_into.is_(None))
    rows = connection.execute(query.where(_events.end > since, IS_MANAGED_BY_ANALYSIS).order_by(_events.start)).all()
    if rows:
        overlapping_rows = connection.execute(query.where(_events.end > rows[0].start)).mappings()
        type_indices = get_type_indices(connection, floor_time(rows[0].start, WEEK))
        conditions = SharedConditions(map(dict, overlapping_rows), type_indices, read_hours)
        for row in rows:
            yield row, {"set_aside": conditions.get_reason(row._asdict())}


def _is_in_edited_outage() -> ColumnElement[bool]:
    """Whether a user has edited the primary event of the silence's outage. It keeps the members that end with it."""
    primary, edited = schema.events.alias("primary_event"), schema.events.alias("edited_event")
    overrun_seconds = extract("epoch", _events.end) - extract("epoch", edited.c.settled_end)
    return exists().where(
        primary.c.id == _events.outage_id,
        edited.c.id == func.coalesce(primary.c.merged_into, primary.c.id),
        overrun_seconds <= OUTAGE_TOLERANCE.total_seconds(),
    )


def _compute_outage_columns(rows: Mapping[int, _Row], earliest_start: datetime) -> Iterator[_Change]:
    """Yield each silence's row with its outage columns. `rows` is keyed by id, in descending order of priority."""
    ranks = {event_id: rank for rank, event_id in enumerate(rows)}

    def rank_as_primary(silence: Silence) -> tuple[bool, bool, int]:
        """The current primary event stays primary, and so in the queue, unless a rule has suppressed it."""
        row = rows[silence.id]
        is_suppressed_by_rule = row.set_aside not in (None, REPEAT_REASON)
        return is_suppressed_by_rule, not row.outage_devices, ranks[row.id]

    for group in group_silences([Silence(row.id, row.start, row.end, row.ongoing) for row in rows.values()]):
        if group[-1].start < earliest_start:  # `rows` may lack the earlier members of this group
            continue
        for event_id, columns in assign_outage(group, rank_as_primary).items():
            yield rows[event_id], dict(columns)

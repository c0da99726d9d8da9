"""Queries of the outbox: waiting and closed alerts, and the delivery state of each target.

The fields of the dataclasses are column names.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.leases import ALERT_TARGET_LEASE, LeaseLostError
from monitor.storage.rows import fetch_records

MessageLine = tuple[str, str]  # the text, and the dashboard page that it links to or ""

_MAX_LOADED_ALERTS = 10_000
_targets, _alerts = schema.alert_targets.c, schema.alerts.c
_IS_WAITING = _alerts.closed_at.is_(None)


@dataclass(frozen=True)
class TargetState:
    name: str
    added_at: datetime
    digest_at: datetime  # when its last digest was enqueued
    failures: int  # consecutive failed sends
    error: str | None
    due_at: datetime | None  # the end of its backoff
    hidden_path: str | None = field(repr=False)


@dataclass(frozen=True)
class NewAlert:
    target: str
    topic: str
    level: int
    title: str
    lines: Sequence[MessageLine]
    fields: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Alert(NewAlert):
    id: int
    created_at: datetime
    attempts: int


@dataclass(frozen=True)
class TargetBacklog:
    target: str
    alerts: int  # how many are waiting
    since: datetime  # when the oldest was enqueued


@dataclass(frozen=True)
class ClosedMessage:
    """A message that was sent or abandoned. It may stand for several alerts."""

    target: str
    closed_at: datetime
    message: str  # its title
    sent: bool
    error: str | None


def get_target_states(connection: Connection) -> dict[str, TargetState]:
    return {state.name: state for state in fetch_records(connection, TargetState, select(schema.alert_targets))}


def insert_target_state(connection: Connection, name: str) -> None:
    now = get_current_time()
    connection.execute(schema.alert_targets.insert().values(name=name, added_at=now, digest_at=now))


def update_target_state(connection: Connection, name: str, **values: Any) -> None:
    connection.execute(schema.alert_targets.update().where(_targets.name == name), values)


def delete_target_state(connection: Connection, name: str) -> None:
    """Also delete the target's waiting alerts. Its closed ones stay as history."""
    connection.execute(schema.alert_targets.delete().where(_targets.name == name))
    connection.execute(schema.alerts.delete().where(_alerts.target == name, _IS_WAITING))


def acquire_target_lease(connection: Connection, name: str, owner: str) -> bool:
    """Acquire or renew the lease. Return False if another owner has it."""
    return ALERT_TARGET_LEASE.acquire(connection, name, owner)


def release_target_lease(connection: Connection, name: str, owner: str) -> None:
    """Do nothing if `owner` does not have the lease."""
    with suppress(LeaseLostError):
        ALERT_TARGET_LEASE.release(connection, name, owner)


def insert_alerts(connection: Connection, alerts: Sequence[NewAlert], **values: Any) -> None:
    """`values` are further columns, the same for all `alerts`."""
    if alerts:
        insert = schema.alerts.insert().values(created_at=get_current_time(), **values)
        connection.execute(insert, list(map(vars, alerts)))


def list_waiting_alerts(connection: Connection, target_name: str, limit: int = _MAX_LOADED_ALERTS) -> list[Alert]:
    """Return the alerts oldest first."""
    query = select(schema.alerts).where(_alerts.target == target_name, _IS_WAITING).order_by(_alerts.id).limit(limit)
    return fetch_records(connection, Alert, query)


def get_target_backlogs(connection: Connection) -> dict[str, TargetBacklog]:
    """Return the backlog of each target that has waiting alerts, by name."""
    columns = _alerts.target, func.count().label("alerts"), func.min(_alerts.created_at).label("since")
    query = select(*columns).where(_IS_WAITING).group_by(_alerts.target)
    return {backlog.target: backlog for backlog in fetch_records(connection, TargetBacklog, query)}


def record_send_attempt(connection: Connection, alert_ids: Collection[int]) -> None:
    connection.execute(schema.alerts.update().where(_alerts.id.in_(alert_ids)).values(attempts=_alerts.attempts + 1))


def close_alerts(connection: Connection, alert_ids: Collection[int], title: str, sent: bool, error: str | None) -> None:
    """Record that the alerts were sent or abandoned, as one message with `title`."""
    values = {"closed_at": get_current_time(), "message": title, "sent": sent, "error": error}
    connection.execute(schema.alerts.update().where(_alerts.id.in_(alert_ids), _IS_WAITING), values)


def list_closed_messages(connection: Connection, limit: int, target_name: str | None = None) -> list[ClosedMessage]:
    """Return the messages newest first."""
    columns = _alerts.closed_at, _alerts.target, _alerts.message, _alerts.sent, _alerts.error
    query = select(*columns).where(~_IS_WAITING).distinct()  # the alerts of one message agree in all these columns
    if target_name:
        query = query.where(_alerts.target == target_name)
    return fetch_records(connection, ClosedMessage, query.order_by(_alerts.closed_at.desc()).limit(limit))


def delete_closed_alerts(connection: Connection, closed_before: datetime) -> None:
    connection.execute(schema.alerts.delete().where(_alerts.closed_at < closed_before))


def get_served_address(connection: Connection) -> str | None:
    """Return the URL at which the dashboard was last served."""
    address: str | None = connection.scalar(select(schema.served_addresses.c.address))
    return address


def record_served_address(connection: Connection, address: str) -> None:
    connection.execute(schema.served_addresses.delete())
    connection.execute(schema.served_addresses.insert().values(address=address))

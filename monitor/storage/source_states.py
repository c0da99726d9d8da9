"""The progress of each source: its cursor, its lease, its failures and what it rejected."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from monitor.core.rejections import Rejection
from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.leases import SOURCE_LEASE
from monitor.storage.rows import build_insert, fetch_records

RejectionTotals = dict[str, dict[str, Any]]  # by cause, newest first: `count`, `example`, `since` and `until`

_MAX_REJECTION_CAUSES = 50
_states = schema.source_states.c


@dataclass(frozen=True)
class SourceState:
    """A row of `source_states`. The defaults are the state of a source that has never been pulled."""

    name: str
    cursor: dict[str, Any] = field(default_factory=dict)
    pulled_at: datetime | None = None  # the last successful pull
    due_at: datetime | None = None  # scheduled runs skip the source until then
    failures: int = 0  # consecutive failures
    error: str | None = None
    notes: list[str] = field(default_factory=list)  # newest first
    rejections: RejectionTotals | None = None
    lease_owner: str | None = None
    settings: str = ""

    @property
    def rejected_count(self) -> int:
        return sum(total["count"] for total in (self.rejections or {}).values())

    def format_rejections(self) -> list[str]:
        return [
            f"{total['until']} UTC: {Rejection(cause, total['count'], total['example'])}"
            + f" Counted since {total['since']} UTC." * (total["since"] != total["until"])
            for cause, total in (self.rejections or {}).items()
        ]


def add_rejection(totals: RejectionTotals, rejection: Rejection) -> RejectionTotals:
    now = f"{get_current_time():%Y-%m-%d %H:%M}"
    earlier = totals.get(rejection.cause, {"count": 0, "since": now})
    total = earlier | {"count": earlier["count"] + rejection.count, "example": rejection.example, "until": now}
    others = [(cause, other) for cause, other in totals.items() if cause != rejection.cause]
    return dict([(rejection.cause, total), *others][:_MAX_REJECTION_CAUSES])


def get_source_states(connection: Connection) -> dict[str, SourceState]:
    query = select(schema.source_states).order_by(_states.name)
    return {state.name: state for state in fetch_records(connection, SourceState, query)}


def acquire_source(connection: Connection, name: str, owner: str) -> SourceState | None:
    """Acquire `SOURCE_LEASE`, creating the row if needed. Return the state, or None if another owner has the lease."""
    insert = build_insert(connection, schema.source_states).values(name=name, cursor={}, notes=[])
    connection.execute(insert.on_conflict_do_nothing())
    if not SOURCE_LEASE.acquire(connection, name, owner):
        return None
    return fetch_records(connection, SourceState, select(schema.source_states).where(_states.name == name))[0]


def update_source_state(connection: Connection, name: str, **values: Any) -> None:
    """Set columns regardless of the lease. The owner of the lease uses `SOURCE_LEASE.renew` instead."""
    connection.execute(schema.source_states.update().where(_states.name == name), values)


def delete_source_state(connection: Connection, name: str) -> None:
    """Delete the cursor and the lease, so that a running pull stops and the next starts from the beginning."""
    connection.execute(schema.source_states.delete().where(_states.name == name))

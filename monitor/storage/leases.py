"""Leases, which give one process exclusive use of a row for a limited time, and the backoff between retries."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Table, Update, bindparam, or_, select

from monitor.core.identity import is_lease_abandoned
from monitor.core.time import get_current_time
from monitor.storage import schema

_MAX_BACKOFF_EXPONENT = 20  # keeps the delay within the range of timedelta


class LeaseLostError(Exception):
    """The lease was revoked or taken over, so its former owner must not store any results."""


@dataclass(frozen=True, eq=False)
class Lease[Key]:
    """The lease on each row of `table`. It expires `duration` after it was last acquired or renewed.

    Every change is a conditional UPDATE, so any number of processes may compete for a row. An owner is a name from
    `create_lease_owner`, or a worker's name. `**values` are other columns of the row to set in the same UPDATE.
    """

    table: Table
    key_column: str
    duration: timedelta
    owner_column: str = "lease_owner"
    expiry_column: str = "lease_until"

    def acquire(
        self,
        connection: Connection,
        key: Key,
        owner: str,
        *conditions: ColumnElement[bool],
        reclaim_from_worker: str | None = None,
        **values: Any,
    ) -> bool:
        """Lease the row to `owner`. Return False if it is leased to another owner, missing, or fails `conditions`.

        A lease is taken over before it expires if its worker is a dead process on this host, or is
        `reclaim_from_worker`. If `owner` already has the lease, it is renewed.
        """
        replaceable_owners = [owner]
        current_owner = self.get_owner(connection, key)
        if current_owner and is_lease_abandoned(current_owner, reclaim_from_worker):
            replaceable_owners.append(current_owner)
        is_available = or_(
            self._owner.is_(None), self._expiry < get_current_time(), self._owner.in_(replaceable_owners)
        )
        lease_values = {self.owner_column: owner} | self._build_renewal_values()
        return self._update_row(connection, key, lease_values | values, is_available, *conditions)

    def renew(self, connection: Connection, key: Key, owner: str, **values: Any) -> None:
        """Extend the lease. Raise `LeaseLostError` if `owner` no longer has it."""
        self._update_owned_row(connection, key, owner, self._build_renewal_values() | values)

    def release(self, connection: Connection, key: Key, owner: str, **values: Any) -> None:
        """End the lease. Raise `LeaseLostError` if `owner` no longer has it."""
        self._update_owned_row(connection, key, owner, self._build_release_values() | values)

    def revoke(self, connection: Connection, key: Key) -> None:
        """End the lease whoever has it. The owner's next `renew` or `release` raises `LeaseLostError`."""
        self._update_row(connection, key, self._build_release_values())

    def revoke_all(self, connection: Connection) -> None:
        connection.execute(self.table.update().values(self._build_release_values()))

    def renew_for_worker(self, connection: Connection, key: Key, worker: str) -> None:
        """Extend the lease if one of the tasks of `worker` has it."""
        self._update_row(connection, key, self._build_renewal_values(), self._is_owned_by_task_of(worker))

    def release_for_worker(self, connection: Connection, key: Key, worker: str) -> None:
        """End the lease if one of the tasks of `worker` has it."""
        self._update_row(connection, key, self._build_release_values(), self._is_owned_by_task_of(worker))

    def get_owner(self, connection: Connection, key: Key) -> str | None:
        """Return the row's owner, even if the lease has expired."""
        owner: str | None = connection.scalar(select(self._owner).where(self._key == key))
        return owner

    def get_active_owners(self, connection: Connection) -> dict[Key, str]:
        """Return the owner of each unexpired lease, by key."""
        query = select(self._key, self._owner).where(self._expiry >= get_current_time())
        return {key: owner for key, owner in connection.execute(query) if owner}

    @property
    def _key(self) -> Column[Key]:
        return self.table.c[self.key_column]

    @property
    def _owner(self) -> Column[str]:
        return self.table.c[self.owner_column]

    @property
    def _expiry(self) -> Column[datetime]:
        return self.table.c[self.expiry_column]

    def _is_owned_by_task_of(self, worker: str) -> ColumnElement[bool]:
        return self._owner.endswith(f" {worker}", autoescape=True)  # the format of `create_lease_owner`

    def _build_renewal_values(self) -> dict[str, Any]:
        return {self.expiry_column: get_current_time() + self.duration}

    def _build_release_values(self) -> dict[str, Any]:
        return {self.owner_column: None, self.expiry_column: None}

    @cached_property
    def _owned_row_update(self) -> Update:
        return self.table.update().where(
            self._key == bindparam("leased_key"), self._owner == bindparam("expected_owner")
        )

    def _update_owned_row(self, connection: Connection, key: Key, owner: str, values: dict[str, Any]) -> None:
        if not connection.execute(
            self._owned_row_update, values | {"leased_key": key, "expected_owner": owner}
        ).rowcount:
            raise LeaseLostError

    def _update_row(
        self, connection: Connection, key: Key, values: dict[str, Any], *conditions: ColumnElement[bool]
    ) -> bool:
        update = self.table.update().where(self._key == key, *conditions).values(values)
        return bool(connection.execute(update).rowcount)


DEVICE_LEASE: Lease[int] = Lease(schema.devices, "id", timedelta(minutes=10))
SOURCE_LEASE: Lease[str] = Lease(schema.source_states, "name", timedelta(minutes=10))
ALERT_TARGET_LEASE: Lease[str] = Lease(schema.alert_targets, "name", timedelta(minutes=2))
# The duration is many times one time slice of a search, so only a dead worker's lease expires.
SEARCH_LEASE: Lease[int] = Lease(schema.searches, "id", timedelta(minutes=2), "worker", "turn_until")
ALL_LEASES = (DEVICE_LEASE, SOURCE_LEASE, ALERT_TARGET_LEASE, SEARCH_LEASE)


def is_wait_over(due_at: datetime | None, max_wait: timedelta) -> bool:
    """Whether `due_at` has come. One that is over `max_wait` ahead was computed before the clock was set back."""
    return due_at is None or not timedelta(0) < due_at - get_current_time() <= max_wait


def compute_backoff(failure_count: int, initial: timedelta, maximum: timedelta) -> timedelta:
    """Return the delay after `failure_count` consecutive failures: `initial` after the first, doubling to `maximum`."""
    exponent = min(failure_count - 1, _MAX_BACKOFF_EXPONENT)
    return min(initial * 2.0**exponent, maximum)

"""Queries of tuning: searches, and tunings, which are settings that were applied and can be rolled back together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.leases import SEARCH_LEASE, LeaseLostError
from monitor.storage.rows import fetch_records

_searches = schema.searches.c
_tunings = schema.tunings.c
_events = schema.events.c
_labels = schema.labels.c
_SELECT_SEARCHES = select(*(column for column in _searches if column.name != "work"))  # `work` can be large


@dataclass(frozen=True)
class StoredSearch:
    """A row of `searches`, without its state in `work`."""

    id: int
    subject: str  # a key of SEARCH_SPACES
    device_ids: list[int]  # empty for all devices
    author: str
    created_at: datetime
    finished_at: datetime | None
    fraction: float  # the progress, in [0, 1]
    worker: str | None  # the owner of the lease
    turn_until: datetime | None  # the expiry of the lease
    lost_turns: int  # consecutive time slices that were started and not finished
    result: Any  # JSON for `parse_search_result`
    error: str | None


@dataclass(frozen=True)
class Tuning:
    """A row of `tunings`. Each device that it changed has a settings version with this id."""

    id: int
    origin: str  # "Preview", or the search that it came from
    tuned: list[str]  # the names of the changed settings
    to_history: bool  # False if it applies to new data only
    author: str
    created_at: datetime
    rolled_back_by: str | None
    rolled_back_at: datetime | None


def add_search(connection: Connection, space_name: str, device_ids: Sequence[int], author: str) -> int:
    """Insert a search and return its id. It replaces the previous search of the same space and devices."""
    if previous := find_latest_search(connection, space_name, device_ids):
        connection.execute(schema.searches.delete().where(_searches.id == previous.id))
    row = {"subject": space_name, "device_ids": sorted(device_ids), "author": author, "created_at": get_current_time()}
    return int(connection.execute(schema.searches.insert().values(row).returning(_searches.id)).scalar_one())


def find_search(connection: Connection, search_id: int) -> StoredSearch | None:
    searches = fetch_records(connection, StoredSearch, _SELECT_SEARCHES.where(_searches.id == search_id))
    return searches[0] if searches else None


def find_latest_search(connection: Connection, space_name: str, device_ids: Sequence[int]) -> StoredSearch | None:
    query = select(_searches.id, _searches.device_ids).where(_searches.subject == space_name)
    search_ids = [row.id for row in connection.execute(query) if row.device_ids == sorted(device_ids)]
    return find_search(connection, max(search_ids)) if search_ids else None


def list_unfinished_searches(connection: Connection) -> list[StoredSearch]:
    query = _SELECT_SEARCHES.where(_searches.finished_at.is_(None)).order_by(_searches.id)
    return fetch_records(connection, StoredSearch, query)


def get_search_state(connection: Connection, search_id: int) -> Any:
    """Return the JSON of the `SearchState`, or None before the first time slice and after the last."""
    return connection.scalar(select(_searches.work).where(_searches.id == search_id))


def acquire_search_lease(connection: Connection, search: StoredSearch, worker: str) -> bool:
    """Lease an unfinished search for one time slice, which counts as lost until `release_search_lease`.

    Returns False if another worker has the lease, or if `search.lost_turns` is outdated.
    """
    conditions = _searches.finished_at.is_(None), _searches.lost_turns == search.lost_turns
    return SEARCH_LEASE.acquire(connection, search.id, worker, *conditions, lost_turns=search.lost_turns + 1)


def release_search_lease(connection: Connection, search_id: int, worker: str, **values: Any) -> None:
    """Release the lease and set the columns in `values`. Do nothing if the search was aborted or taken over."""
    with suppress(LeaseLostError):
        SEARCH_LEASE.release(connection, search_id, worker, lost_turns=0, **values)


def abort_search(connection: Connection, search_id: int, error: str) -> None:
    """Finish an unfinished search with `error`. A running time slice then stores nothing."""
    SEARCH_LEASE.revoke(connection, search_id)
    update = schema.searches.update().where(_searches.id == search_id, _searches.finished_at.is_(None))
    connection.execute(update, {"work": None, "finished_at": get_current_time(), "error": error})


def add_tuning(connection: Connection, origin: str, setting_names: Sequence[str], to_history: bool, author: str) -> int:
    insert = schema.tunings.insert().values(
        origin=origin, tuned=list(setting_names), to_history=to_history, author=author, created_at=get_current_time()
    )
    return int(connection.execute(insert.returning(_tunings.id)).scalar_one())


def get_tuning(connection: Connection, tuning_id: int) -> Tuning:
    query = select(schema.tunings).where(_tunings.id == min(tuning_id, schema.MAX_ID))  # a larger id would overflow
    if tunings := fetch_records(connection, Tuning, query):
        return tunings[0]
    raise Refusal(f"There is no tuning {tuning_id}. `monitor tune --applied` lists them.")


def list_tunings(connection: Connection, limit: int | None = None) -> list[Tuning]:
    """List the newest first."""
    return fetch_records(connection, Tuning, select(schema.tunings).order_by(_tunings.id.desc()).limit(limit))


def list_tuned_device_ids(connection: Connection, tuning_id: int) -> list[int]:
    versions = schema.device_settings.c
    return sorted(connection.scalars(select(versions.device_id).where(versions.tuning_id == tuning_id).distinct()))


def mark_tuning_rolled_back(connection: Connection, tuning_id: int, author: str) -> None:
    update = schema.tunings.update().where(_tunings.id == tuning_id)
    connection.execute(update, {"rolled_back_by": author, "rolled_back_at": get_current_time()})


def reset_reviewed_events(connection: Connection, device_id: int, since: datetime) -> None:
    """Unmerge the reviewed events from `since` on, and reset each to its label's span. Manual edits are kept.

    An earlier tuning may have extended or merged such an event. If it now splits again, the longest part would
    otherwise inherit its id and verdict, whichever part was reviewed.
    """
    merge_target = schema.events.alias("merge_target")  # the event itself, if it was not merged
    target = merge_target.c
    query = (
        select(_labels.event_id, _labels.start, _labels.end)
        .join(schema.events, _events.id == _labels.event_id)
        .join(merge_target, target.id == func.coalesce(_events.merged_into, _events.id))
        .where(_labels.device_id == device_id, schema.IS_CURRENT_LABEL, _labels.start >= since)
        .where(target.start >= since, target.settled_start.is_(None))
        .where(_labels.start < target.end, _labels.end > target.start)
        .order_by(_labels.id)
    )
    for label in connection.execute(query).all():
        update = schema.events.update().where(_events.id == label.event_id, _events.settled_start.is_(None))
        values = {"start": label.start, "end": label.end, "merged_into": None}
        connection.execute(update.values(values | schema.MARK_EVENT_CHANGED))

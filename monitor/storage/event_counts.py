"""Aggregate counts of events, computed in SQL, for the fleet page, the period report and the site status."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Connection, extract, func

from monitor.core.enums import REPEAT_REASON, Severity, Status, Verdict
from monitor.core.time import get_current_time
from monitor.storage import schema
from monitor.storage.devices import RECENT_DATA_AGE
from monitor.storage.event_queries import EventFilter, build_active_condition, select_events

_REVIEW_DEADLINE = timedelta(hours=24)

_events = schema.events.c


@dataclass(frozen=True)
class CandidateCounts:
    """Counts of one device's events with the status `candidate`."""

    count: int = 0
    high: int = 0  # with high severity
    ongoing: int = 0


@dataclass(frozen=True)
class EventCounts:
    """Counts of one device's events by review outcome."""

    events: int = 0
    reviewed: int = 0
    decided: int = 0  # with a verdict other than `unsure`
    false_alarms: int = 0
    due: int = 0  # raised from live data, and either reviewed or older than `_REVIEW_DEADLINE`
    same_day: int = 0  # raised from live data, and reviewed within `_REVIEW_DEADLINE`


@dataclass(frozen=True)
class RepeatCounts:
    """Counts of the events that were predicted to repeat a false alarm."""

    set_aside: int
    spot_checks: int  # not yet reviewed
    reviewed: int
    faults: int


def count_repeats(connection: Connection) -> RepeatCounts:
    columns = (
        _count_where((_events.status == Status.SET_ASIDE) & (_events.set_aside == REPEAT_REASON)),
        _count_where(_events.status == Status.CANDIDATE),
        _count_where(_events.status == Status.REVIEWED),
        _count_where(_events.confirmed.is_(True)),
    )
    query = select_events(EventFilter(), *columns).where(_events.repeat_of.is_not(None))
    return RepeatCounts(*connection.execute(query).one())


def get_candidate_counts(connection: Connection, device_ids: Sequence[int] = ()) -> dict[int, CandidateCounts]:
    """Return the counts by device id, for the devices that have candidates. `device_ids` defaults to all."""
    candidates = EventFilter(device_ids, statuses=[Status.CANDIDATE])
    active_counts = Counter(
        connection.scalars(select_events(candidates, _events.device_id).where(build_active_condition()))
    )
    query = select_events(candidates, _events.device_id, func.count(), _count_where(_events.severity == Severity.HIGH))
    return {
        device_id: CandidateCounts(count, high_count, active_counts[device_id])
        for device_id, count, high_count in connection.execute(query.group_by(_events.device_id)).all()
    }


def count_events_by_device(connection: Connection, event_filter: EventFilter) -> dict[int, int]:
    query = select_events(event_filter, _events.device_id, func.count()).group_by(_events.device_id)
    return dict(connection.execute(query).all())


def get_active_fault_ids(connection: Connection) -> dict[int, int]:
    """Return the id of each device's newest active event that is confirmed or a repeat in a case, by device id."""
    event_filter = EventFilter(active=True, statuses=[Status.REVIEWED, Status.SET_ASIDE])
    query = select_events(event_filter, _events.device_id, func.max(_events.id)).group_by(_events.device_id)
    return dict(connection.execute(query).all())


def get_event_counts(connection: Connection, event_filter: EventFilter) -> dict[int, EventCounts]:
    """Return the counts of the events that match `event_filter` and are not suppressed, by device id."""
    is_live = _subtract_seconds(_events.created_at, _events.raised_at) < RECENT_DATA_AGE.total_seconds()
    is_due = _events.verdict.is_not(None) | (_events.created_at < get_current_time() - _REVIEW_DEADLINE)
    is_on_time = _subtract_seconds(_events.reviewed_at, _events.created_at) <= _REVIEW_DEADLINE.total_seconds()
    columns = (  # in the order of the fields of EventCounts
        func.count(),
        func.count(_events.verdict),
        _count_where(_events.verdict != Verdict.UNSURE),
        _count_where(_events.verdict.in_([Verdict.FALSE_ALARM, Verdict.NORMAL])),
        _count_where(is_live & is_due),
        _count_where(is_live & is_on_time),
    )
    query = select_events(event_filter, _events.device_id, *columns).where(_events.status != Status.SET_ASIDE)
    rows = connection.execute(query.group_by(_events.device_id))
    return {device_id: EventCounts(*values) for device_id, *values in rows}


def _count_where(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count().filter(condition)


def _subtract_seconds(later: ColumnElement[datetime], earlier: ColumnElement[datetime]) -> ColumnElement[int]:
    return extract("epoch", later) - extract("epoch", earlier)

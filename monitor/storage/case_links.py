"""Links events to cases: a confirmed event opens or joins one, and repeats of its problem join it unreviewed."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, or_, select

from monitor.core import names
from monitor.core.enums import OPEN_CASE_STATES, CaseState, Severity, Status
from monitor.core.models import Label
from monitor.core.time import DAY
from monitor.storage import schema
from monitor.storage.cases import Case, CaseFilter, get_case_events, insert_case, list_cases, update_case
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events

# The longest time from the end of a case's last event to a repeat. Once work is ordered, _MAX_GAP does not apply.
_MAX_GAP = 30 * DAY
_MAX_UNSPECIFIC_GAP = 3 * DAY  # stops and silences look alike whatever their cause
_SEVERITY_RANKS = {severity.value: rank for rank, severity in enumerate(Severity)}

_events = schema.events.c


def open_or_join_case(connection: Connection, event: StoredEvent, label: Label) -> None:
    """Link an event that `label` has just confirmed. A fault after the repair reopens its case."""
    cases = list_cases(connection, CaseFilter(device_ids=[event.device_id], states=OPEN_CASE_STATES))
    members = get_case_events(connection, cases)
    case = next((case for case in reversed(cases) if _is_same_problem(event, case, members[case.id])), None)
    if case is None:
        case_id = insert_case(
            connection,
            label.author,
            device_id=event.device_id,
            title=label.cause or event.sentence,
            signals=event.signal_names,
            symptom=event.symptom,
            owner=event.assignee,
            work_order=label.work_order,
        )
    else:
        case_id = case.id
        if case.repaired_at and event.start >= case.repaired_at:
            text = f"Reopened: event {event.id} is a fault after the repair"
            update_case(connection, case, label.author, text, state=CaseState.OPEN, repaired_at=None)
    connection.execute(schema.events.update().where(_events.id == event.id).values(case_id=case_id))


_SELECT_UNREPAIRED_CASE_IDS = select(schema.cases.c.id).where(
    schema.cases.c.device_id == bindparam("device_id"),
    or_(schema.cases.c.repaired_at.is_(None), schema.cases.c.repaired_at > bindparam("since")),
)


def update_case_links(connection: Connection, device_id: int, since: datetime) -> None:
    """Relink the device's unreviewed events, after a change to its cases or to its events from `since` on."""
    case_ids = connection.scalars(_SELECT_UNREPAIRED_CASE_IDS, {"device_id": device_id, "since": since}).all()
    if not case_ids:
        return
    cases = list_cases(connection, CaseFilter(ids=case_ids))
    linked_events = get_case_events(connection, cases)
    members = {case.id: [event for event in linked_events[case.id] if event.confirmed] for case in cases}
    for case in cases:
        if not members[case.id]:
            _discard_unused_case(connection, case)
    start = min((event.start for events in linked_events.values() for event in events), default=since)
    unreviewed = EventFilter([device_id], statuses=[Status.CANDIDATE, Status.SET_ASIDE], overlapping=(start, None))
    for event in reversed(list_newest_events(connection, unreviewed)):
        case_id = next((case.id for case in cases if _is_repeat(event, case, members[case.id])), None)
        if case_id:
            members[case_id].append(event)
        if case_id != event.case_id and event.case_id in (None, *members):
            status = Status.SET_ASIDE if case_id or event.set_aside or event.outage_id else Status.CANDIDATE
            update = schema.events.update().where(_events.id == event.id)
            connection.execute(update.values(case_id=case_id, status=status, **schema.MARK_EVENT_CHANGED))


def has_case_symptom(event: StoredEvent, case: Case) -> bool:
    is_specific = bool(event.signals) or event.silence
    return is_specific and (event.symptom, event.signal_names[:1]) == (case.symptom, case.signals[:1])


def _is_same_problem(event: StoredEvent, case: Case, members: Sequence[StoredEvent]) -> bool:
    if not has_case_symptom(event, case):
        return False
    if event.is_stop or event.silence:
        max_gap = _MAX_UNSPECIFIC_GAP
    else:
        max_gap = _MAX_GAP if case.state == CaseState.OPEN else timedelta.max
    return not members or any(max(event.start - other.end, other.start - event.end) <= max_gap for other in members)


def _is_repeat(event: StoredEvent, case: Case, members: Sequence[StoredEvent]) -> bool:
    """An event stays in the queue if it precedes the case, follows the repair, or is worse than the confirmed ones."""
    faults = [member for member in members if member.confirmed]
    if not faults or case.state == CaseState.CANCELLED or event.set_aside or event.outage_id:
        return False
    is_worse = _SEVERITY_RANKS[event.severity] > max(_SEVERITY_RANKS[fault.severity] for fault in faults)
    breaks_new_limit = names.LIMITS in event.detectors and not any(names.LIMITS in fault.detectors for fault in faults)
    is_before_repair = case.repaired_at is None or event.start < case.repaired_at
    is_in_period = event.start >= faults[0].start and is_before_repair
    return is_in_period and not (is_worse or breaks_new_limit) and _is_same_problem(event, case, members)


def _discard_unused_case(connection: Connection, case: Case) -> None:
    """Delete a case without a confirmed event, unless someone has changed it. Cancel it if a message has named it."""
    if len(case.history) > 1:
        return
    if case.notified_at:
        update_case(connection, case, "", "Cancelled: its verdict was withdrawn", state=CaseState.CANCELLED)
    else:
        is_merged_or_reviewed = or_(_events.merged_into.is_not(None), _events.verdict.is_not(None))
        connection.execute(
            schema.events.update().where(_events.case_id == case.id, is_merged_or_reviewed).values(case_id=None)
        )
        connection.execute(schema.cases.delete().where(schema.cases.c.id == case.id))

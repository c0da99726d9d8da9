"""Alerts about cases, for a maintenance system's webhook and their owners, and about events for their assignees."""

from collections.abc import Sequence

from monitor.alerts.messages import format_event_line, truncate_lines
from monitor.alerts.outbox import NewAlert, get_target_states, insert_alerts
from monitor.core.formatting import format_count
from monitor.settings.models import SiteSettings
from monitor.storage.cases import Case, CaseFilter, get_case_events, list_cases, mark_case_notified
from monitor.storage.database import Connection
from monitor.storage.event_queries import StoredEvent
from monitor.storage.settings import get_site_settings

_ASSIGNED_EVENTS_PAGE = "review?mine=1"


def list_unnotified_cases(connection: Connection, site: SiteSettings) -> list[Case]:
    return list_cases(connection, CaseFilter(unnotified=True))


def enqueue_case_alerts(connection: Connection, site: SiteSettings) -> None:
    """Enqueue the current state of each changed case. A target gets no change from before it was added."""
    cases = list_unnotified_cases(connection, site)
    target_states, events_by_case = get_target_states(connection), get_case_events(connection, cases)
    for case in cases:
        alerts = [
            _build_alert(name, case, events_by_case[case.id], site.timezone)
            for name in site.alerts.targets
            if case.changed_at >= target_states[name].added_at and _is_subscribed(site, name, case)
        ]
        insert_alerts(connection, alerts)
        mark_case_notified(connection, case)


def list_personal_targets(site: SiteSettings, person: str) -> list[str]:
    """Return the targets that are told of what is assigned to `person`: those with that name."""
    return [name for name in site.alerts.select_targets("assignments") if name.casefold() == person.casefold()]


def enqueue_assignment_alert(connection: Connection, events: Sequence[StoredEvent], author: str) -> bool:
    """Tell the common assignee of `events` that `author` has assigned them. Return whether a target will get it."""
    site = get_site_settings(connection)
    title = f"{author} has assigned {format_count(len(events), 'event')} to you"
    lines = truncate_lines([format_event_line(event, site.timezone) for event in events], _ASSIGNED_EVENTS_PAGE)
    target_names = list_personal_targets(site, events[0].assignee)
    insert_alerts(connection, [NewAlert(name, "assignments", 0, title, lines) for name in target_names])
    return bool(target_names)


def _is_subscribed(site: SiteSettings, target_name: str, case: Case) -> bool:
    target, is_owner = site.alerts.targets[target_name], target_name in list_personal_targets(site, case.owner)
    return is_owner or ("cases" in target.topics and target.covers_area(case.area))


def _build_alert(target_name: str, case: Case, events: list[StoredEvent], zone: str) -> NewAlert:
    details = {"Owner": case.owner, "Due": case.due, "Work order": case.work_order}
    summary = " ".join(f"{title}: {value}." for title, value in details.items() if value)
    lines = [(f"{case.device_title}: {case.title}. {summary}", f"cases?case={case.id}")]
    lines += [
        (f"Last change: {case.history[-1]['text']}.", ""),
        *(format_event_line(event, zone) for event in events[:1]),
    ]
    fields = {
        "case_id": case.id,
        "case_title": case.title,
        "state": case.state,
        "device": case.device,
        "area": case.area,
        "signals": case.signals,
        "owner": case.owner,
        "due": case.due and case.due.isoformat(),
        "work_order": case.work_order,
        "opened_at": case.opened_at.isoformat(),
        "repaired_at": case.repaired_at and case.repaired_at.isoformat(),
        "events": [event.id for event in events],
    }
    return NewAlert(target_name, "cases", 0, f"Case {case.id} on {case.device_title} is {case.state}", lines, fields)

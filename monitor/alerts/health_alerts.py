"""Alerts about the job itself: the failure and the recovery of the worker or of a source."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

from monitor.alerts.messages import LEVEL_BY_SEVERITY, AlertMessage, format_alert_time
from monitor.alerts.outbox import NewAlert, get_target_states, insert_alerts
from monitor.alerts.repository import (
    HealthIncident,
    get_health_incidents,
    get_last_worker_heartbeat,
    replace_health_incidents,
)
from monitor.core.enums import Severity
from monitor.core.time import get_current_time
from monitor.settings.models import SiteSettings
from monitor.status import list_running_workers
from monitor.storage.database import Connection
from monitor.storage.runs import HEARTBEAT_TIMEOUT
from monitor.storage.source_states import SourceState, get_source_states

_WORKER_GRACE_PERIOD = timedelta(minutes=1)  # for a worker to start or restart
_SOURCE_GRACE_PERIOD = timedelta(minutes=5)  # since a source's last successful pull
_MAX_CHECK_GAP = timedelta(minutes=1)  # after a longer gap between two checks, an incident's grace period restarts
_FAILURE_LEVEL = LEVEL_BY_SEVERITY[Severity.HIGH]


@dataclass(frozen=True)
class _HealthCheck:
    """The state of the worker or of a source. One that has not been tried yet is neither healthy nor failed."""

    name: str  # the key of its stored incident
    title: str
    page: str
    is_healthy: bool
    failure_message: AlertMessage | None = None
    grace_period: timedelta = timedelta(0)  # how long the failure must last before it is notified


def have_incidents_changed(connection: Connection, site: SiteSettings) -> bool:
    stored_incidents = get_health_incidents(connection)
    incidents, _ = _compute_incidents(connection, site, stored_incidents)
    return incidents != stored_incidents


def enqueue_health_alerts(connection: Connection, site: SiteSettings) -> None:
    incidents, messages = _compute_incidents(connection, site, get_health_incidents(connection))
    replace_health_incidents(connection, incidents.values())
    for target_name in site.alerts.select_targets("job"):
        alerts = [NewAlert(target_name, "job", message.level, message.title, message.lines) for message in messages]
        insert_alerts(connection, alerts)


def _compute_incidents(
    connection: Connection, site: SiteSettings, stored_incidents: Mapping[str, HealthIncident]
) -> tuple[dict[str, HealthIncident], list[AlertMessage]]:
    """Return the open incidents by name, and the messages about new failures and recoveries."""
    incidents, messages = {}, []
    for check in (_check_worker(connection, site.timezone), *_check_sources(connection, site)):
        now, incident = get_current_time(), stored_incidents.get(check.name)
        if incident and incident.told and check.is_healthy:
            text = f"{check.title} is back since {format_alert_time(now, site.timezone)}."
            messages.append(AlertMessage(f"{check.title} is back", [(text, check.page)]))
        elif incident and incident.told:
            incidents[check.name] = incident
        elif check.failure_message:
            # Time without checks does not count. Otherwise each start of the server would report its worker as dead.
            since = incident.since if incident and now - incident.seen_at <= _MAX_CHECK_GAP else now
            should_notify = now - since >= check.grace_period
            incidents[check.name] = HealthIncident(check.name, since, seen_at=now, told=should_notify)
            if should_notify:
                messages.append(check.failure_message)
    return incidents, messages


def _check_worker(connection: Connection, zone: str) -> _HealthCheck:
    check = _HealthCheck("worker", "The worker", "jobs", is_healthy=bool(list_running_workers(connection)))
    last_heartbeat = None if check.is_healthy else get_last_worker_heartbeat(connection)
    if last_heartbeat is None:  # it is running, or the site runs the job from cron
        return check
    target_states = get_target_states(connection).values()
    first_target_added_at = min((state.added_at for state in target_states), default=get_current_time())
    if last_heartbeat < first_target_added_at - HEARTBEAT_TIMEOUT:  # it had stopped before alerts were configured
        return check
    text = f"The worker was last seen at {format_alert_time(last_heartbeat, zone)}. New data is not being checked."
    message = AlertMessage("The worker is not running", [(text, check.page)], _FAILURE_LEVEL)
    return replace(check, failure_message=message, grace_period=_WORKER_GRACE_PERIOD)


def _check_sources(connection: Connection, site: SiteSettings) -> Iterator[_HealthCheck]:
    states = get_source_states(connection)
    for name in site.sources:
        state = states.get(name, SourceState(name))
        is_healthy = bool(state.pulled_at and not state.error)
        check = _HealthCheck(f"source {name}", f"Source {name}", "data?tab=Sources", is_healthy)
        is_overdue = state.pulled_at is None or get_current_time() - state.pulled_at > _SOURCE_GRACE_PERIOD
        if state.failures > 1 and is_overdue:
            if state.pulled_at:
                text = f"{check.title} was last read at {format_alert_time(state.pulled_at, site.timezone)}."
            else:
                text = f"{check.title} cannot be read."
            message = AlertMessage(f"{check.title} is failing", [(f"{text} {state.error}", check.page)], _FAILURE_LEVEL)
            check = replace(check, failure_message=message)
        yield check

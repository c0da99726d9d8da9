"""Alerts that become due with time: reminders about unreviewed events, the daily digest and the monthly report."""

from dataclasses import replace
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from monitor.alerts.messages import LEVEL_BY_SEVERITY, format_alert_time, format_event_line, truncate_lines
from monitor.alerts.outbox import (
    MessageLine,
    NewAlert,
    delete_closed_alerts,
    get_target_states,
    insert_alerts,
    update_target_state,
)
from monitor.alerts.report_alerts import build_report_alert
from monitor.alerts.repository import delete_notified_events, list_unreminded_events, save_notified_events
from monitor.alerts.watermarks import is_shelved_now
from monitor.core.enums import Status
from monitor.core.local_time import TimeFormatter
from monitor.core.time import DAY, get_current_time
from monitor.settings.alerts import AlertTarget
from monitor.settings.models import SiteSettings
from monitor.status import list_failures
from monitor.storage.database import Connection
from monitor.storage.devices import RECENT_DATA_AGE, list_devices
from monitor.storage.event_queries import EventFilter, count_events, list_events_by_ids, list_ranked_event_ids
from monitor.storage.runs import find_last_started_run

_REMINDER_DELAY = DAY
_MAX_REMINDERS_PER_CALL = 5000
_MAX_DIGEST_EVENTS = 20
_ALERT_RETENTION = 30 * DAY


def are_reminders_due(connection: Connection, site: SiteSettings) -> bool:
    return bool(list_unreminded_events(connection, get_current_time() - _REMINDER_DELAY))


def enqueue_reminders(connection: Connection, site: SiteSettings) -> None:
    """Enqueue one reminder for each event that has no verdict a day after its alert."""
    now = get_current_time()
    unreminded = list_unreminded_events(connection, now - _REMINDER_DELAY)[:_MAX_REMINDERS_PER_CALL]
    notified_at = {notified.event_id: notified.told_at or now for notified in unreminded}
    shelved_device_ids = {device.id for device in list_devices(connection) if is_shelved_now(device)}
    unreviewed_events = [
        event
        for event in list_events_by_ids(connection, list(notified_at))
        if event.status == Status.CANDIDATE and event.device_id not in shelved_device_ids
    ]
    target_states = get_target_states(connection)
    for target_name, target in site.alerts.select_targets("reminders").items():
        alerts = [
            NewAlert(
                target_name,
                "reminders",
                LEVEL_BY_SEVERITY[event.severity],
                f"Reminder: {event.device_title} has waited a day for review",
                [format_event_line(event, site.timezone)],
            )
            for event in unreviewed_events
            if target.covers_area(event.area)
            and LEVEL_BY_SEVERITY[event.severity] >= LEVEL_BY_SEVERITY[target.severity]
            and notified_at[event.id] >= target_states[target_name].added_at
        ]
        insert_alerts(connection, alerts)
    save_notified_events(connection, (replace(notified, reminded=True) for notified in unreminded))


def get_last_digest_time(site: SiteSettings) -> datetime:
    """Return the latest past occurrence of `digest_hour` in the site's zone.

    An hour that daylight saving time skips counts as the next one, and a repeated hour counts once.
    """
    now, zone = get_current_time(), ZoneInfo(site.timezone)
    today = now.astimezone(zone).date()
    digest_times = (_get_digest_time(site, day) for day in (today, today - DAY))
    return next(digest_time for digest_time in digest_times if digest_time <= now)


def list_due_digest_targets(connection: Connection, site: SiteSettings) -> list[str]:
    """Return the names of the targets whose `digest_at` is outdated, whether or not they subscribe to the digest."""
    due_at = get_last_digest_time(site)
    return sorted(name for name, state in get_target_states(connection).items() if state.digest_at < due_at)


def enqueue_digests(connection: Connection, site: SiteSettings) -> None:
    """Enqueue the due digests and, at a month's first digest hour, the report. Also delete expired alerts."""
    subscribers = site.alerts.select_targets("digest")
    time_formatter, target_states = TimeFormatter(site.timezone), get_target_states(connection)
    last_month = time_formatter.get_month_span(time_formatter.to_local(get_last_digest_time(site)).date(), -1)
    report_time = _get_digest_time(site, time_formatter.to_local(last_month[1]).date())
    for target_name in list_due_digest_targets(connection, site):
        target = site.alerts.select_targets("report").get(target_name)
        if target and target_states[target_name].digest_at < report_time:
            areas = _list_target_areas(connection, target)
            insert_alerts(connection, [build_report_alert(connection, target_name, areas, last_month, time_formatter)])
        if target := subscribers.get(target_name):
            insert_alerts(connection, [_build_digest(connection, site, target_name, target)])
        update_target_state(connection, target_name, digest_at=get_current_time())
    expired_before = get_current_time() - _ALERT_RETENTION
    delete_closed_alerts(connection, expired_before)
    delete_notified_events(connection, expired_before)


def _get_digest_time(site: SiteSettings, day: date) -> datetime:
    return datetime.combine(day, time(site.alerts.digest_hour), ZoneInfo(site.timezone)).astimezone(UTC)


def _list_target_areas(connection: Connection, target: AlertTarget) -> list[str]:
    """Filters compare areas case-sensitively and the target does not, so use the devices' spelling. Empty means all."""
    areas = {device.area for device in list_devices(connection) if target.areas and target.covers_area(device.area)}
    return sorted(areas or target.areas)


def _build_digest(connection: Connection, site: SiteSettings, target_name: str, target: AlertTarget) -> NewAlert:
    min_level = LEVEL_BY_SEVERITY[target.severity]
    queue_filter = EventFilter(
        areas=_list_target_areas(connection, target),
        severities=[severity for severity, level in LEVEL_BY_SEVERITY.items() if level >= min_level],
        statuses=[Status.CANDIDATE],
        exclude_shelved=True,
    )
    now = get_current_time()
    recent_filter = replace(queue_filter, overlapping=(now - RECENT_DATA_AGE, now + DAY))
    total_count, recent_count = count_events(connection, queue_filter), count_events(connection, recent_filter)
    top_events = list_events_by_ids(connection, list_ranked_event_ids(connection, recent_filter, _MAX_DIGEST_EVENTS))
    lines = [
        (f"Events to review: {total_count:,}. Of the last two days: {recent_count:,}.", "review"),
        _format_job_line(connection, site.timezone),  # before the events, since a long message loses its last lines
        *truncate_lines([format_event_line(event, site.timezone) for event in top_events], "review", recent_count),
    ]
    title = f"Daily digest: {total_count:,} to review, {recent_count:,} recent"
    return NewAlert(target_name, "digest", 0, title, lines)


def _format_job_line(connection: Connection, zone: str) -> MessageLine:
    """Report the last run, so that a stopped job is distinguishable from a day without events."""
    run = find_last_started_run(connection)
    if run and run.started_at:
        text = f"The last run began at {format_alert_time(run.started_at, zone)}."
    else:
        text = "The job has not run yet."
    if failure_count := len(list_failures(connection)):
        return f"{text} Failures in the job: {failure_count:,}.", "jobs"
    return text, ""

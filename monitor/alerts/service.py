"""The entry points that the job, the worker and the server call to enqueue and send alerts."""

from collections.abc import Callable

from monitor.alerts.case_alerts import enqueue_case_alerts, list_unnotified_cases
from monitor.alerts.delivery import deliver_outbox
from monitor.alerts.event_alerts import enqueue_pending_alerts, has_pending_alerts
from monitor.alerts.health_alerts import enqueue_health_alerts, have_incidents_changed
from monitor.alerts.outbox import get_target_states
from monitor.alerts.scheduled_alerts import (
    are_reminders_due,
    enqueue_digests,
    enqueue_reminders,
    list_due_digest_targets,
)
from monitor.alerts.targets import reset_target_backoffs
from monitor.settings.models import SiteSettings
from monitor.status import list_running_workers
from monitor.storage.database import Connection, Database
from monitor.storage.pause import is_site_paused
from monitor.storage.settings import get_site_settings, lock_site

_AlertStep = Callable[[Connection, SiteSettings], object]


def enqueue_event_alerts(database: Database) -> None:
    """Insert alerts about new and escalated events into the outbox, without sending them.

    Each run of the job calls it after the feedback step, which may suppress events.
    """
    if _has_active_targets(database):
        _run_if_due(database, has_pending_alerts, enqueue_pending_alerts)
        _run_if_due(database, _should_skip_backoff, lambda connection, site: reset_target_backoffs(connection))


def send_due_alerts(database: Database) -> None:
    """Enqueue health alerts, case alerts, reminders and digests that are due, then send the outbox.

    Each worker and the server call it every few seconds in a separate thread, and `monitor run` once before it exits.
    """
    if _has_active_targets(database):
        _run_if_due(database, have_incidents_changed, enqueue_health_alerts)
        _run_if_due(database, list_unnotified_cases, enqueue_case_alerts)
        _run_if_due(database, are_reminders_due, enqueue_reminders)
        _run_if_due(database, list_due_digest_targets, enqueue_digests)
        deliver_outbox(database)


def _has_active_targets(database: Database) -> bool:
    with database.read() as connection:
        return bool(get_site_settings(connection).alerts.targets) and not is_site_paused(connection)


def _should_skip_backoff(connection: Connection, site: SiteSettings) -> bool:
    """Without a worker, the next `monitor run` may be a day away, so this one retries regardless of `due_at`."""
    has_backoff = any(state.due_at for state in get_target_states(connection).values())
    return has_backoff and not list_running_workers(connection)


def _run_if_due(database: Database, is_due: _AlertStep, step: _AlertStep) -> None:
    """Evaluate `is_due` in a read transaction, so that the write lock is taken only when `step` has work."""
    with database.read() as connection:
        if not is_due(connection, get_site_settings(connection)):
            return
    with database.write() as connection:
        lock_site(connection)  # serialises processes: `step` sees what the previous one enqueued
        site = get_site_settings(connection)
        if site.alerts.targets:
            step(connection, site)

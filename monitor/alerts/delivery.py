"""Sends the outbox. Each target has its own thread and lease, so a target that hangs delays no other."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from monitor.alerts.messages import build_message
from monitor.alerts.outbox import (
    Alert,
    acquire_target_lease,
    close_alerts,
    get_served_address,
    get_target_backlogs,
    get_target_states,
    list_closed_messages,
    list_waiting_alerts,
    record_send_attempt,
    release_target_lease,
    update_target_state,
)
from monitor.alerts.report_alerts import build_report_files
from monitor.alerts.transport import SendResult, send_message
from monitor.core.identity import create_lease_owner, get_worker_name
from monitor.core.time import get_current_time
from monitor.errors import DatabaseUnavailableError
from monitor.settings.alerts import AlertSettings
from monitor.status import list_running_workers
from monitor.storage.database import Connection, Database
from monitor.storage.leases import compute_backoff, is_wait_over
from monitor.storage.settings import get_site_settings

_MAX_SEPARATE_ALERTS = 3  # more waiting alerts of one topic are sent as one message
# After this many messages within the window, a target gets one message for each rate-limited interval.
_RATE_LIMIT_MESSAGE_COUNT = 10
_RATE_LIMIT_WINDOW = timedelta(hours=1)
_RATE_LIMITED_INTERVAL = timedelta(minutes=10)
_INITIAL_BACKOFF = timedelta(seconds=15)
_MAX_BACKOFF = timedelta(minutes=15)
_MAX_ALERT_AGE = timedelta(days=7)
_POLL_INTERVAL_SECONDS = 2
_MAX_RECORD_ATTEMPTS = 3
_log = logging.getLogger(__name__)


def get_dashboard_url(connection: Connection, settings: AlertSettings) -> str:
    """Return the base URL of the links in messages."""
    return settings.address or get_served_address(connection) or "http://127.0.0.1:8501"


def deliver_outbox(database: Database) -> None:
    """Return once every target that was due has been tried.

    While it waits for a slow target, it also starts senders for the targets that have become due since.
    """
    initial_senders = senders = _start_senders(database, {})
    for thread in initial_senders.values():
        thread.join(_POLL_INTERVAL_SECONDS)
        while thread.is_alive():
            senders = _start_senders(database, senders)
            thread.join(_POLL_INTERVAL_SECONDS)
    for thread in senders.values():
        thread.join()


def _start_senders(database: Database, previous_senders: dict[str, threading.Thread]) -> dict[str, threading.Thread]:
    """Start a thread for each due target that has none running. Return the running threads by target name."""
    senders = {name: thread for name, thread in previous_senders.items() if thread.is_alive()}
    with database.read() as connection:
        due_names = [
            name
            for name in get_target_backlogs(connection)
            if name not in senders and _select_next_batch(connection, name)
        ]
    for name in due_names:
        senders[name] = threading.Thread(target=_send_backlog, args=[database, name], daemon=True)
        senders[name].start()
    return senders


def _send_backlog(database: Database, target_name: str) -> None:
    owner = create_lease_owner(get_worker_name())
    with suppress(DatabaseUnavailableError):  # the worker logs the outage, and the alerts stay in the outbox
        try:
            while _send_next_batch(database, target_name, owner):
                pass
        finally:
            with database.write() as connection:
                release_target_lease(connection, target_name, owner)


def _send_next_batch(database: Database, target_name: str, owner: str) -> bool:
    """Return whether a message was sent."""
    with database.write() as connection:
        settings = get_site_settings(connection).alerts
        if target_name not in settings.targets or not acquire_target_lease(connection, target_name, owner):
            return False
        _close_expired_alerts(connection, target_name)
        batch = _select_next_batch(connection, target_name)
        dashboard_url = get_dashboard_url(connection, settings)
        target = settings.targets[target_name].reveal_path(get_target_states(connection)[target_name].hidden_path)
    if not batch:
        return False
    message = build_message(batch)
    if batch[0].topic == "report" and message.fields:
        with database.read() as connection:
            message = replace(message, attachments=build_report_files(connection, message.fields))
    result = send_message(target, message, dashboard_url)
    if result.error:
        _log.warning("Alerts to %s: %s", target_name, result.error)
    for remaining_attempts in reversed(range(_MAX_RECORD_ATTEMPTS)):  # an unrecorded message would be sent again
        try:
            with database.write() as connection:
                _record_result(connection, target_name, batch, message.title, result)
            break
        except DatabaseUnavailableError:
            if not remaining_attempts:
                raise
            time.sleep(_POLL_INTERVAL_SECONDS)
    return result.sent


def _select_next_batch(connection: Connection, target_name: str) -> list[Alert]:
    """Return the alerts of the next message, or none while the target is backing off.

    The alert with the fewest attempts goes first, so that one that the server always rejects blocks no other.
    """
    if not is_wait_over(get_target_states(connection)[target_name].due_at, _MAX_BACKOFF):
        return []
    alerts = list_waiting_alerts(connection, target_name)
    if _is_rate_limited(connection, target_name):
        alerts = [alert for alert in alerts if alert.topic == "digest"]
    if not alerts:
        return []
    first = min(alerts, key=lambda alert: alert.attempts)
    same_topic = [alert for alert in alerts if alert.topic == first.topic]
    if first.topic in ("cases", "report"):  # each has its own fields or month, and later states must arrive last
        return same_topic[:1]
    # A failure and its recovery must arrive in order, and a newer digest replaces older ones.
    if len(same_topic) > _MAX_SEPARATE_ALERTS or first.topic in ("job", "digest"):
        return same_topic
    return [first]


def _is_rate_limited(connection: Connection, target_name: str) -> bool:
    """The limit applies only while a worker is running, since nothing else would send the delayed alerts."""
    messages = list_closed_messages(connection, _RATE_LIMIT_MESSAGE_COUNT, target_name)
    sent_times = [message.closed_at for message in messages if message.sent]  # newest first
    return (
        len(sent_times) == _RATE_LIMIT_MESSAGE_COUNT
        and get_current_time() - sent_times[-1] < _RATE_LIMIT_WINDOW
        and not is_wait_over(sent_times[0] + _RATE_LIMITED_INTERVAL, _RATE_LIMITED_INTERVAL)
        and bool(list_running_workers(connection))
    )


def _close_expired_alerts(connection: Connection, target_name: str) -> None:
    """Abandon the alerts that are older than `_MAX_ALERT_AGE` and have been tried at least once."""
    created_before = get_current_time() - _MAX_ALERT_AGE
    alerts = list_waiting_alerts(connection, target_name)
    if expired := [alert for alert in alerts if alert.attempts and alert.created_at < created_before]:
        title = expired[0].title if len(expired) == 1 else f"{len(expired):,} alerts"
        close_alerts(connection, [alert.id for alert in expired], title, sent=False, error="Given up after a week.")


def _record_result(
    connection: Connection, target_name: str, batch: Sequence[Alert], title: str, result: SendResult
) -> None:
    alert_ids = [alert.id for alert in batch]
    if result.sent:
        update_target_state(connection, target_name, failures=0, error=result.error, due_at=None)
        close_alerts(connection, alert_ids, title, sent=True, error=result.error)
    elif state := get_target_states(connection).get(target_name):  # else it was removed during the send
        failure_count = state.failures + 1
        due_at = get_current_time() + compute_backoff(failure_count, _INITIAL_BACKOFF, _MAX_BACKOFF)
        update_target_state(connection, target_name, failures=failure_count, error=result.error, due_at=due_at)
        record_send_attempt(connection, alert_ids)

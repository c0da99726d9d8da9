"""Adds, changes, removes and tests alert targets, and reports their status. The CLI and the Alerts page call it."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from monitor.alerts.delivery import get_dashboard_url
from monitor.alerts.event_alerts import mark_existing_events_notified
from monitor.alerts.messages import AlertMessage
from monitor.alerts.outbox import (
    NewAlert,
    TargetBacklog,
    delete_target_state,
    get_target_backlogs,
    get_target_states,
    insert_alerts,
    insert_target_state,
    list_closed_messages,
    update_target_state,
)
from monitor.alerts.repository import delete_notification_state
from monitor.alerts.transport import HIDDEN_PATH_MESSAGE, send_message, validate_target_url
from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.settings.alerts import TARGET_NAME_PATTERN, TARGET_NAME_RULE, AlertSettings, AlertTarget
from monitor.settings.models import validate_settings
from monitor.storage.database import Connection, Database, require_role
from monitor.storage.settings import get_site_settings, lock_site, save_site_settings

_TEST_MESSAGE = AlertMessage(
    "Test from the plant monitor", [("Alerts reach this recipient. Their links lead here:", "alerts")]
)


@dataclass(frozen=True)
class TargetStatus:
    name: str
    target: AlertTarget
    error: str | None
    retry_at: datetime | None
    backlog: TargetBacklog | None
    sent_at: datetime | None

    @property
    def state(self) -> str:
        if self.error:
            return "failing"
        return "working" if self.sent_at else "not used yet"

    @property
    def note(self) -> str | None:
        return self.error or (HIDDEN_PATH_MESSAGE if self.target.has_hidden_path else None)


def list_target_statuses(connection: Connection) -> list[TargetStatus]:
    states, backlogs = get_target_states(connection), get_target_backlogs(connection)
    statuses = []
    for name, target in sorted(_get_targets(connection).items()):
        recent_messages = list_closed_messages(connection, limit=20, target_name=name)
        sent_at = next((message.closed_at for message in recent_messages if message.sent), None)
        state, backlog = states[name], backlogs.get(name)
        statuses.append(TargetStatus(name, target, state.error, state.due_at if backlog else None, backlog, sent_at))
    return statuses


def get_target_by_name(connection: Connection, name: str) -> AlertTarget:
    _validate_name(name)
    if target := _get_targets(connection).get(name):
        return target
    raise Refusal(f"There is no recipient {name!r}. `monitor alerts list` shows them.")


def add_alert_target(connection: Connection, name: str, values: Mapping[str, Any], author: str) -> AlertTarget:
    require_role(connection, Role.ADMIN)
    lock_site(connection)
    _validate_name(name)
    if name in _get_targets(connection):
        raise Refusal(f"There is a recipient {name!r} already. Change it, or choose another name.", field="name")
    return _save_target(connection, name, values, author)


def change_alert_target(connection: Connection, name: str, values: Mapping[str, Any], author: str) -> AlertTarget:
    """Change the fields in `values`. A new URL or password ends the backoff, and receives the waiting alerts."""
    require_role(connection, Role.ADMIN)
    lock_site(connection)
    previous = get_target_by_name(connection, name)
    target = _save_target(connection, name, previous.model_dump() | dict(values), author)
    if (target.url, target.password_variable) != (previous.url, previous.password_variable):
        update_target_state(connection, name, failures=0, error=None, due_at=None)
    if target.url != previous.url:
        update_target_state(connection, name, hidden_path=None)
    return target


def remove_alert_target(connection: Connection, name: str, author: str) -> None:
    require_role(connection, Role.ADMIN)
    lock_site(connection)
    get_target_by_name(connection, name)  # raises if there is none
    remaining_targets = dict(_get_targets(connection))
    del remaining_targets[name]
    change_alert_settings(connection, {"targets": remaining_targets}, author)


def change_alert_settings(connection: Connection, values: Mapping[str, Any], author: str) -> AlertSettings:
    """Change the fields of `AlertSettings` in `values`, and return the new settings."""
    require_role(connection, Role.ADMIN)
    lock_site(connection)
    settings = validate_settings(AlertSettings, get_site_settings(connection).alerts.model_dump() | dict(values))
    save_site_settings(connection, {"alerts": settings}, author)
    _sync_target_states(connection, settings.targets.keys())
    return settings


def reset_target_backoffs(connection: Connection) -> None:
    """Make every target due now. The failure counts stay."""
    require_role(connection, Role.ADMIN)
    for name in sorted(get_target_states(connection)):
        update_target_state(connection, name, due_at=None)


def send_test_alert(database: Database, name: str) -> None:
    """Send a test message from this process, and record the result. Raise `Refusal` with the cause if it fails."""
    with database.read() as connection:
        require_role(connection, Role.ADMIN)
        target = get_target_by_name(connection, name).reveal_path(get_target_states(connection)[name].hidden_path)
        dashboard_url = get_dashboard_url(connection, get_site_settings(connection).alerts)
    result = send_message(target, _TEST_MESSAGE, dashboard_url)
    with database.write() as connection:
        update_target_state(connection, name, error=result.error)
        if result.sent:
            update_target_state(connection, name, due_at=None)
        insert_alerts(
            connection,
            [NewAlert(name, "test", 0, _TEST_MESSAGE.title, _TEST_MESSAGE.lines)],
            closed_at=get_current_time(),
            message=_TEST_MESSAGE.title,
            sent=result.sent,
            error=result.error,
        )
    if result.error:
        raise Refusal(f"The test of {name} failed. {result.error}")


def _get_targets(connection: Connection) -> dict[str, AlertTarget]:
    return get_site_settings(connection).alerts.targets


def _save_target(connection: Connection, name: str, values: Mapping[str, Any], author: str) -> AlertTarget:
    target = validate_settings(AlertTarget, values)
    validate_target_url(target)
    change_alert_settings(connection, {"targets": _get_targets(connection) | {name: target}}, author)
    return target


def _sync_target_states(connection: Connection, target_names: Set[str]) -> None:
    """Leave one state row for each of `target_names`. Notification state exists only while there is a target."""
    existing_names = get_target_states(connection).keys()
    for name in existing_names - target_names:
        delete_target_state(connection, name)
    for name in target_names - existing_names:
        insert_target_state(connection, name)
    if not target_names:
        delete_notification_state(connection)
    elif not existing_names:
        mark_existing_events_notified(connection)


def _validate_name(name: str) -> None:
    """Call before quoting `name` in a message: it may be a secret URL that was passed as the wrong argument."""
    if not TARGET_NAME_PATTERN.fullmatch(name):
        raise Refusal(TARGET_NAME_RULE, field="name")

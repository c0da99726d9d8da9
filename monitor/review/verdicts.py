"""A reviewer's actions: recording and undoing verdicts, assigning events, and shelving a device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from sqlalchemy import Connection

from monitor.auth.accounts import get_account_by_name, has_any_account, list_reviewer_names
from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.enums import Role
from monitor.core.models import Label, NewLabel
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.database import require_role
from monitor.storage.devices import get_device_by_id, lock_device, update_device
from monitor.storage.event_queries import StoredEvent, find_event
from monitor.storage.event_statuses import list_event_label_ids
from monitor.storage.label_queries import get_label_by_id, list_label_versions
from monitor.storage.labels import LABEL_TEXT_FIELDS, create_label, revise_label

MAX_SHELVING_DURATION = timedelta(days=366)


def record_verdict(
    connection: Connection, event_ids: Sequence[int], verdict: str, author: str, details: Mapping[str, Any]
) -> list[int]:
    """Label the events, replacing any earlier verdict of `author`. Return the new labels' ids, for `undo_verdicts`.

    `details` holds other fields of the label. An omitted field keeps its value from the replaced label.
    """
    require_role(connection, Role.REVIEWER)
    label_ids = []
    for event in lock_events(connection, event_ids):
        values = {"start": event.start, "end": event.end, "verdict": verdict, "event_id": event.id, **details}
        existing_label = find_author_label(list_event_labels(connection, event), author)
        if existing_label is None:
            label_ids.append(create_label(connection, NewLabel(device_id=event.device_id, author=author, **values)))
        elif replace(existing_label, **values) != existing_label:
            label_ids.append(revise_label(connection, existing_label, author, **values))
    return label_ids


def undo_verdicts(connection: Connection, label_ids: Sequence[int], person: str) -> None:
    """Restore the verdict and details of each label's previous version, or withdraw a label that has none."""
    require_role(connection, Role.REVIEWER)
    labels = [get_label_by_id(connection, label_id) for label_id in label_ids]
    for label in sorted(labels, key=lambda label: label.device_id):  # devices are locked in order of id
        latest = list_label_versions(connection, label.id)[-1]
        if not has_same_content(latest, label):
            raise Refusal("The verdict was changed since, so it was not undone. Open the event to see it.")
        previous = get_previous_version(connection, label)
        revise_label(connection, latest, person, verdict=previous.verdict, **get_label_details(previous))


def list_undoable_label_ids(connection: Connection, label_ids: Sequence[int]) -> list[int]:
    """Return those of `label_ids` whose verdict and details nobody has changed since."""
    return [
        label_id
        for label_id in label_ids
        if (versions := list_label_versions(connection, label_id))
        and has_same_content(versions[-1], get_label_by_id(connection, label_id))
    ]


def withdraw_verdict(connection: Connection, event_id: int, author: str) -> list[int]:
    """Withdraw the labels that `author` recorded on the event. Return the new versions' ids, for `undo_verdicts`."""
    require_role(connection, Role.REVIEWER)
    [event] = lock_events(connection, [event_id])
    labels = [label for label in list_event_labels(connection, event) if label.author == author and label.event_id]
    return [revise_label(connection, label, author, verdict=None) for label in labels]


def assign_events(
    connection: Connection, event_ids: Sequence[int], role: Literal["assignee", "investigator"], person: str
) -> None:
    """Make `person` the events' assignee or investigator. An empty `person` clears it."""
    require_role(connection, Role.REVIEWER)
    person = resolve_assignee(connection, person) if role == "assignee" else _sanitize_text(person)
    locked_ids = [event.id for event in lock_events(connection, event_ids)]
    update = schema.events.update().where(schema.events.c.id.in_(locked_ids))
    connection.execute(update.values({role: person, **schema.MARK_EVENT_CHANGED}))


def resolve_assignee(connection: Connection, name: str) -> str:
    """Return the account's own spelling of `name`. A site without accounts accepts any name, and "" means nobody."""
    name = _sanitize_text(name)
    if not name or not has_any_account(connection):
        return name
    account_name = get_account_by_name(connection, name).name
    if account_name not in list_reviewer_names(connection):
        raise Refusal(f"{account_name} cannot review events: the account is disabled, or has the role viewer.")
    return account_name


def shelve_device(connection: Connection, device_id: int, until: datetime, reason: str, person: str) -> None:
    """Hide the device's events from the queue until `until`. They are still detected, and reappear afterwards."""
    require_role(connection, Role.REVIEWER)
    reason, now = _sanitize_text(reason), get_current_time()
    if not reason:
        raise Refusal("Give a reason, so that others know why this device is shelved.", field="reason")
    if not now < until <= now + MAX_SHELVING_DURATION:
        raise Refusal("Shelving must end in the future, and within a year.", field="until")
    update_device(connection, device_id, shelved_until=until, shelved_reason=reason, shelved_by=person)
    name = get_device_by_id(connection, device_id).name
    text = f"Shelved {name} until {until.astimezone(UTC):%Y-%m-%d %H:%M} UTC: {reason}"
    record_audit_entry(connection, AuditTopic.SETTINGS, person, text)


def unshelve_device(connection: Connection, device_id: int, person: str) -> None:
    require_role(connection, Role.REVIEWER)
    update_device(connection, device_id, shelved_until=None, shelved_reason="", shelved_by="")
    name = get_device_by_id(connection, device_id).name
    record_audit_entry(connection, AuditTopic.SETTINGS, person, f"Unshelved {name}")


def lock_events(connection: Connection, event_ids: Sequence[int]) -> list[StoredEvent]:
    """Lock the events' devices until the transaction ends. Return the events or their merge targets, each once."""
    for device_id in sorted({event.device_id for event in _resolve_events(connection, event_ids)}):
        lock_device(connection, device_id)
    return _resolve_events(connection, event_ids)  # they may have changed while we waited for the locks


def list_event_labels(connection: Connection, event: StoredEvent) -> list[Label]:
    """Return the current labels that apply to `event`, oldest first."""
    return [get_label_by_id(connection, label_id) for label_id in list_event_label_ids(connection, event)]


def find_author_label(labels: Sequence[Label], author: str) -> Label | None:
    """Return the label that the next verdict of `author` on the event replaces. A label on a span is never replaced."""
    return next((label for label in reversed(labels) if label.author == author and label.event_id), None)


def get_previous_version(connection: Connection, label: Label) -> Label:
    """Return what an undo of `label` restores. For a first version, that is its withdrawal."""
    return get_label_by_id(connection, label.replaces_id) if label.replaces_id else replace(label, verdict=None)


def get_label_details(label: NewLabel) -> dict[str, Any]:
    """Return the fields that a reviewer enters besides the verdict."""
    return {name: getattr(label, name) for name in (*LABEL_TEXT_FIELDS, "signals")}


def has_same_content(label: Label, other: Label) -> bool:
    return (label.verdict, get_label_details(label)) == (other.verdict, get_label_details(other))


def _resolve_events(connection: Connection, event_ids: Sequence[int]) -> list[StoredEvent]:
    events = [event for event_id in event_ids if (event := find_event(connection, event_id))]
    if len(events) < len(event_ids):
        raise Refusal("Rescoring has just removed the event, so nothing was saved. Look at the list again.")
    return list({event.id: event for event in events}.values())


def _sanitize_text(text: str) -> str:
    return text.replace("\0", "").strip()  # Postgres rejects NUL in text

"""Rules, modes and maintenance windows that are created from an `expected` verdict, and removed when it is undone."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from monitor.configuration import configure_device
from monitor.core.enums import Verdict
from monitor.errors import Refusal
from monitor.settings.models import Mode, Period, Rule
from monitor.storage import schema
from monitor.storage.checkpoints import invalidate_analysis
from monitor.storage.database import Database
from monitor.storage.devices import lock_device
from monitor.storage.label_queries import list_label_versions
from monitor.storage.rows import fetch_records
from monitor.storage.settings import UNDO_AUTHOR, get_device_settings, lock_site, save_device_settings

_SETTING_BY_TYPE = {Period: "maintenance", Rule: "rules", Mode: "modes"}
_suppressions = schema.suppressions.c


@dataclass(frozen=True)
class Suppression:
    """Links an entry in a device's settings to the label that it was created from."""

    id: int
    device_id: int
    label_id: int
    setting: str  # the list that contains `entry`: "rules", "modes" or "maintenance"
    entry: dict[str, Any]


def list_suppressions(connection: Connection, device_id: int) -> list[Suppression]:
    query = select(schema.suppressions).where(_suppressions.device_id == device_id)
    return fetch_records(connection, Suppression, query)


def add_suppression(connection: Connection, label_id: int, entry: Period | Rule | Mode, author: str) -> None:
    """Add `entry` to the settings of the label's device, and link it to the label. A mode also applies to history."""
    label = list_label_versions(connection, label_id)[-1]
    lock_device(connection, label.device_id)
    if label.verdict != Verdict.EXPECTED:
        raise Refusal("The verdict is no longer Expected, so nothing was saved. Open the event to see it.")
    setting = _SETTING_BY_TYPE[type(entry)]
    new_entry = entry.model_dump(mode="json")
    entries = _list_setting_entries(connection, label.device_id, setting)
    if new_entry in entries:
        raise Refusal("The device's settings already have this entry.")
    configure_device(connection, label.device_id, {setting: [*entries, new_entry]}, author, rescore=setting == "modes")
    row = {"device_id": label.device_id, "label_id": label.id, "setting": setting, "entry": new_entry}
    connection.execute(schema.suppressions.insert().values(row))


def remove_undone_suppressions(database: Database) -> None:
    """Remove the suppressions whose label no longer has the verdict `expected`.

    The worker does this, because a reviewer may undo a verdict but may not change settings.
    """
    with database.read() as connection:
        if not _list_outdated_suppressions(connection):
            return
    with database.write() as connection:
        lock_site(connection)
        for suppression in _list_outdated_suppressions(connection):
            latest_label = list_label_versions(connection, suppression.label_id)[-1]
            if latest_label.verdict == Verdict.EXPECTED:
                update = schema.suppressions.update().where(_suppressions.id == suppression.id)
                connection.execute(update, {"label_id": latest_label.id})
            else:
                _remove_suppression(connection, suppression)


def _list_outdated_suppressions(connection: Connection) -> list[Suppression]:
    """Return the suppressions whose label has a later version."""
    query = select(schema.suppressions).join(schema.labels, schema.labels.c.replaces_id == _suppressions.label_id)
    return fetch_records(connection, Suppression, query.order_by(_suppressions.device_id, _suppressions.id))


def _remove_suppression(connection: Connection, suppression: Suppression) -> None:
    """Delete the link and its entry. An entry that an expert has since edited no longer matches, and stays."""
    device_id, setting, entry = suppression.device_id, suppression.setting, suppression.entry
    lock_device(connection, device_id)
    connection.execute(schema.suppressions.delete().where(_suppressions.id == suppression.id))
    entries = _list_setting_entries(connection, device_id, setting)
    if entry in entries:
        entries.remove(entry)
        save_device_settings(connection, device_id, {setting: entries}, UNDO_AUTHOR, rescore=setting == "modes")
        if setting == "rules" and (since := _find_first_suppressed_start(connection, device_id)):
            invalidate_analysis(connection, device_id, since)  # returns the rule's events to the queue


def _list_setting_entries(connection: Connection, device_id: int, setting: str) -> list[dict[str, Any]]:
    return list(get_device_settings(connection, device_id).model_dump(mode="json", include={setting})[setting])


def _find_first_suppressed_start(connection: Connection, device_id: int) -> datetime | None:
    events = schema.events.c
    query = select(func.min(events.start)).where(events.device_id == device_id, events.set_aside.is_not(None))
    start: datetime | None = connection.scalar(query)
    return start

"""A user's changes to a case: its owner, due date, work order and state, and the replacement of a part."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any

from monitor.core.enums import CaseState, Role
from monitor.core.formatting import format_title
from monitor.core.local_time import TimeFormatter
from monitor.core.time import EPOCH, get_current_time
from monitor.errors import Refusal
from monitor.review.verdicts import resolve_assignee
from monitor.settings.models import Replacement
from monitor.storage.case_links import update_case_links
from monitor.storage.cases import Case, find_case, get_case_events, update_case
from monitor.storage.database import Connection, require_role
from monitor.storage.devices import get_device_by_id, lock_device
from monitor.storage.settings import get_device_settings, get_site_settings, save_device_settings
from monitor.storage.signals import get_all_signal_units

CASE_FIELD_TITLES = {
    "title": "Title",
    "state": "State",
    "owner": "Owner",
    "due": "Due date",
    "work_order": "Work order",
    "repaired_at": "Repaired at",
    "replaced_signals": "Part replaced",
}
_REPAIRED_STATES = (CaseState.REPAIRED, CaseState.VERIFIED)


def change_case(connection: Connection, case_id: int, changes: Mapping[str, Any], author: str, note: str = "") -> None:
    """Set the fields of `CASE_FIELD_TITLES` that are in `changes`, and record them and `note` in the history.

    `repaired_at` exists exactly in the states repaired and verified. It defaults to the device's last reading.
    """
    case = _lock_case(connection, case_id)
    old_values = get_case_fields(connection, case)
    values = old_values | dict(changes)
    if any("\0" in text for text in (values["title"], values["work_order"], note)):
        raise Refusal("A case's text cannot hold a NUL character.")
    if not values["title"].strip():
        raise Refusal("A case needs a title.", field="title")
    if values["owner"] != case.owner:
        values["owner"] = resolve_assignee(connection, values["owner"])
    if values["state"] in _REPAIRED_STATES:
        values["repaired_at"] = values["repaired_at"] or _get_default_repair_time(connection, case)
        if values["repaired_at"] != case.repaired_at:
            _validate_repair_time(connection, case, values["repaired_at"])
    elif repair_fields := [name for name in ("repaired_at", "replaced_signals") if changes.get(name)]:
        raise Refusal(
            f"The case is {values['state']}, so it has no repair. Set it to repaired too.", field=repair_fields[0]
        )
    else:
        values |= {"repaired_at": None, "replaced_signals": []}
    _save_replacement(connection, case, values["repaired_at"], values["replaced_signals"], author)

    changed_values = {name: value for name, value in values.items() if value != old_values[name]}
    time_formatter = TimeFormatter(get_site_settings(connection).timezone)
    texts = [_describe_value(name, value, time_formatter) for name, value in changed_values.items()]
    if history_text := ". ".join(filter(None, [*texts, note.strip()])):
        changed_values.pop("replaced_signals", None)
        update_case(connection, case, author, history_text, **changed_values)
        update_case_links(connection, case.device_id, EPOCH)


def get_case_fields(connection: Connection, case: Case) -> dict[str, Any]:
    """Return the values of `CASE_FIELD_TITLES`. The models relearn `replaced_signals` from the repair on."""
    replacements = get_device_settings(connection, case.device_id).replacements
    signals = [signal for entry in replacements if entry.time == case.repaired_at for signal in entry.signals]
    return {name: signals if name == "replaced_signals" else getattr(case, name) for name in CASE_FIELD_TITLES}


def _save_replacement(
    connection: Connection, case: Case, time: datetime | None, signals: Sequence[str], author: str
) -> None:
    """Replace the case's entry in the device's setting `replacements`. A reviewer may do this, unlike other changes."""
    device_signals = get_all_signal_units(connection, case.device_id)
    if unknown_signals := [signal for signal in signals if signal not in device_signals]:
        raise Refusal(f"{case.device_title} has no signal {unknown_signals[0]!r}.", field="replaced_signals")
    replacements = get_device_settings(connection, case.device_id).replacements
    entries = [entry for entry in replacements if entry.time != case.repaired_at]
    if time and signals:
        entries.append(Replacement(time=time, signals=tuple(signals)))
    if tuple(entries) != replacements:
        save_device_settings(connection, case.device_id, {"replacements": entries or None}, author)


def _lock_case(connection: Connection, case_id: int) -> Case:
    require_role(connection, Role.REVIEWER)
    if case := find_case(connection, case_id):
        lock_device(connection, case.device_id)
    if case := find_case(connection, case_id):  # it may have changed while we waited for the lock
        return case
    raise Refusal(f"There is no case {case_id}. An unchanged case is deleted when its verdict is withdrawn.")


def _get_default_repair_time(connection: Connection, case: Case) -> datetime:
    """For a live device this is now. For loaded history, it is the end of the data."""
    device = get_device_by_id(connection, case.device_id)
    return get_current_time() if device.delivered_at else min(device.last_reading, get_current_time())


def _validate_repair_time(connection: Connection, case: Case, time: datetime) -> None:
    time_text = TimeFormatter(get_site_settings(connection).timezone).format_time(time)
    if time > get_current_time():
        raise Refusal(f"The repair, {time_text}, is in the future.", field="repaired_at")
    if (events := get_case_events(connection, [case])[case.id]) and time < events[0].start:
        raise Refusal(f"The repair, {time_text}, is before the case's first event.", field="repaired_at")


def _describe_value(name: str, value: str | date | list[str] | None, time_formatter: TimeFormatter) -> str:
    value = ", ".join(value) if isinstance(value, list) else value
    text = time_formatter.format_time(value) if isinstance(value, datetime) else str(value or "none")
    return f"{CASE_FIELD_TITLES[name]}: {format_title(text) if name == 'state' else text}"

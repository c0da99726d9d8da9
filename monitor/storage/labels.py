"""Writes labels: verdicts on a device and a span. The table is append-only, so every change is a new version."""

from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from monitor.core.enums import Role, Verdict, get_training_effect
from monitor.core.formatting import suggest_name
from monitor.core.models import Label, NewLabel
from monitor.core.time import DAY, Span, ceil_time, floor_time, get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.checkpoints import restart_analysis
from monitor.storage.database import require_role
from monitor.storage.devices import Device, lock_device
from monitor.storage.event_statuses import refresh_event_statuses
from monitor.storage.label_queries import find_next_version_id, get_label_by_id, list_label_versions_up_to
from monitor.storage.settings import get_last_rescore_time
from monitor.storage.signals import get_all_signal_units

LABEL_TEXT_FIELDS = ("note", "cause", "fix", "work_order", "tag")
_MAX_TIME_AFTER_DATA = 90 * DAY  # by which a label may outlast the readings, which can be loaded later


def create_label(connection: Connection, label: NewLabel) -> int:
    return create_labels(connection, label.device_id, [label])[0]


def create_labels(connection: Connection, device_id: int, labels: list[NewLabel]) -> list[int]:
    """Store labels of one device, refresh the statuses of the affected events, and return the labels' ids.

    A new label takes effect from the device's latest hour. `_supersede_label` decides for a later version.
    """
    require_role(connection, max(map(_get_required_role, labels)))
    device = lock_device(connection, device_id)
    refresh_since = min(label.start for label in labels)
    label_ids = []
    for label in labels:
        validate_label(connection, device, label)
        effective = device.latest_hour
        if label.replaces_id is not None:
            if find_next_version_id(connection, label.replaces_id):
                raise Refusal("Someone changed this label a moment ago. Look at it again, then repeat your change.")
            earlier_versions = list_label_versions_up_to(connection, label.replaces_id)
            refresh_since = min(refresh_since, earlier_versions[-1].start)
            effective = _supersede_label(connection, device, earlier_versions, label.verdict)
        if label.event_id is not None:
            event_start = connection.scalar(select(schema.events.c.start).where(schema.events.c.id == label.event_id))
            refresh_since = min(refresh_since, event_start or refresh_since)
        row = {field.name: getattr(label, field.name) for field in fields(NewLabel)}
        insert = schema.labels.insert().values(effective=effective, **row).returning(schema.labels.c.id)
        label_ids.append(connection.execute(insert).scalar_one())
    refresh_event_statuses(connection, device_id, refresh_since)
    return label_ids


def revise_label(connection: Connection, label: Label, person: str, **changes: Any) -> int:
    """Store the next version of `label` and return its id. `author` stays; another `person` goes in `changed_by`."""
    version_fields: dict[str, Any] = {
        "created_at": get_current_time(),
        "replaces_id": label.id,
        "changed_by": "" if person == label.author else person,
    }
    return create_label(connection, replace(label, **version_fields | changes))


def validate_span_end(device: Device, span: Span) -> None:
    """Reject an end that is probably mistyped, since the span would apply to events that nobody has seen."""
    start, end = span
    data_end = max(device.last_reading, device.latest_hour or device.last_reading)
    if end > ceil_time(max(get_current_time(), data_end), device.step) + device.step:
        raise Refusal(f"The end, {end:%Y-%m-%d}, is in the future. Check its date.", field="end")
    if end > max(start, data_end) + _MAX_TIME_AFTER_DATA:
        raise Refusal(
            f"The end, {end:%Y-%m-%d}, is long after the last data, of {data_end:%Y-%m-%d}. Check its year.",
            field="end",
        )


def validate_label(connection: Connection, device: Device, label: NewLabel) -> None:
    """A later version may keep signals that the device no longer has, and a withdrawal may keep any span."""
    is_withdrawal = label.verdict is None and label.replaces_id is not None
    if not is_withdrawal and label.verdict not in list(Verdict):
        raise Refusal(f"{label.verdict!r} is not a verdict. Use one of: {', '.join(Verdict)}.")
    if label.start >= label.end:
        raise Refusal("A label must end after it starts.", field="end")
    if not label.author.strip():
        raise Refusal("A label needs an author.")
    if any("\0" in getattr(label, name) for name in ("author", *LABEL_TEXT_FIELDS)):
        raise Refusal("A label's text cannot hold a NUL character.")
    if not is_withdrawal:
        validate_span_end(device, (label.start, label.end))
    if label.signals:
        device_signals = list(get_all_signal_units(connection, device.id))
        previous_signals = get_label_by_id(connection, label.replaces_id).signals if label.replaces_id else []
        valid_signals = {*device_signals, *previous_signals}
        for signal in label.signals:
            if signal not in valid_signals:
                raise Refusal(
                    f"{device.title} has no signal {signal!r}.{suggest_name(signal, device_signals)}", field="signals"
                )
        if len(label.signals) > max(len(valid_signals), len(previous_signals)):
            raise Refusal(f"The label names more signals than {device.title} has. Name each signal once.")


def _get_required_role(label: NewLabel) -> Role:
    """A reviewer may label an event and revise their own labels. Any other label requires an expert."""
    is_reviewer_action = not label.changed_by and (label.event_id or label.replaces_id)
    return Role.REVIEWER if is_reviewer_action else Role.EXPERT


def _supersede_label(
    connection: Connection, device: Device, earlier_versions: Sequence[Label], verdict: str | None
) -> datetime | None:
    """Invalidate the models that a new version with `verdict` outdates, and return that version's `effective` hour.

    If an earlier version had the same training effect, as after a changed note or an undo, the new version takes
    effect from the same hour. None means from the device's first hour.
    """
    rescore_time = get_last_rescore_time(connection, device.id)

    def get_effective_hour(version: Label) -> datetime | None:
        return None if version.created_at <= rescore_time else version.effective

    effect, current_version = get_training_effect(verdict), earlier_versions[-1]
    equivalent_versions = [version for version in earlier_versions if get_training_effect(version.verdict) == effect]
    if get_training_effect(current_version.verdict) != effect:
        # The effect of the current version ends, and that of the last equivalent version is restored.
        affected_hours = [
            get_effective_hour(version) or version.start
            for version in (current_version, *equivalent_versions[-1:])
            if get_training_effect(version.verdict)
        ]
        if affected_hours:
            since = device.first_hour and max(floor_time(min(affected_hours), device.step), device.first_hour)
            restart_analysis(connection, device.id, since)
    return get_effective_hour(equivalent_versions[-1]) if equivalent_versions else device.latest_hour

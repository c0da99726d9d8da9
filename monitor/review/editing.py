"""Manual edits of events: resize, split and merge. The analysis no longer changes an edited event."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from monitor.core.enums import CONFIRMING_VERDICTS, Role, get_verdict_precedence
from monitor.core.formatting import format_duration
from monitor.core.models import Label
from monitor.core.time import Span
from monitor.errors import Refusal
from monitor.pipeline.events.matching import does_label_cover_event
from monitor.review.edit_history import record_edit
from monitor.review.verdicts import list_event_labels, lock_events
from monitor.storage import schema
from monitor.storage.database import require_role
from monitor.storage.devices import get_device_by_id
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.event_statuses import refresh_event_statuses
from monitor.storage.events import merge_events_into
from monitor.storage.labels import LABEL_TEXT_FIELDS, create_label, revise_label, validate_span_end

_events = schema.events.c


def resize_event(connection: Connection, event_id: int, span: Span, person: str) -> None:
    """Set the event's span. It may not newly overlap another event of the same device and kind."""
    require_role(connection, Role.EXPERT)
    [event] = lock_events(connection, [event_id])
    if span[0] >= span[1]:
        raise Refusal("An event must end after it starts.", field="end")
    validate_span_end(get_device_by_id(connection, event.device_id), span)
    already_overlapping_ids = _get_overlapping_ids(connection, event, (event.start, event.end))
    if conflicting_ids := _get_overlapping_ids(connection, event, span) - already_overlapping_ids:
        raise Refusal(f"The span reaches into event {min(conflicting_ids)}. Merge the two, or choose a shorter span.")
    with record_edit(connection, event.device_id, "resize", [event.id]) as result_ids:
        _apply_edit(connection, event, span, person, _list_attached_labels(connection, event))
        result_ids.append(event.id)


def split_event(connection: Connection, event_id: int, split_time: datetime, person: str) -> int:
    """Split the event at `split_time`, and return the id of the later event. Both get the original's verdicts."""
    require_role(connection, Role.EXPERT)
    [event] = lock_events(connection, [event_id])
    if not event.start < split_time < event.end:
        raise Refusal("Split an event at a time inside it.")
    labels = _list_attached_labels(connection, event)
    row = connection.execute(select(schema.events).where(_events.id == event.id)).one()._asdict()
    del row["id"]
    with record_edit(connection, event.device_id, "split", [event.id]) as result_ids:
        later_id: int = connection.execute(schema.events.insert().values(row).returning(_events.id)).scalar_one()
        later_event = replace(event, id=later_id)
        _apply_edit(connection, event, (event.start, split_time), person, labels)
        for label in labels:
            _copy_label(connection, label, later_id, (split_time, event.end), person)
        _apply_edit(connection, later_event, (split_time, event.end), person, [], outage_devices=0)
        result_ids += [event.id, later_id]
    return later_id


def merge_events(connection: Connection, event_ids: Sequence[int], person: str) -> int:
    """Merge the events, and all events of their device and kind between them. Return the id of the result.

    The result has the lowest of their ids, and the severity and priority of the event with the highest priority.
    """
    require_role(connection, Role.EXPERT)
    events = lock_events(connection, event_ids)
    if len(events) < 2 or len({(event.device_id, event.kind) for event in events}) > 1:
        raise Refusal("Merge two or more events of one device and one kind.")
    span = min(event.start for event in events), max(event.end for event in events)
    overlapping_ids = _get_overlapping_ids(connection, events[0], span)
    if overlapping_ids != {event.id for event in events}:
        return merge_events(connection, sorted(overlapping_ids), person)
    target_id, *merged_ids = sorted(overlapping_ids)
    primary_event = max(events, key=lambda event: event.priority)
    labels = {label.id: label for event in events for label in list_event_labels(connection, event)}
    attached_labels = [label for _, label in sorted(labels.items()) if label.event_id]
    peak = connection.scalar(select(func.max(_events.peak)).where(_events.id.in_(overlapping_ids)))
    merged_columns = _compute_merged_columns(events, primary_event) | {"peak": peak}
    with record_edit(connection, primary_event.device_id, "merge", overlapping_ids) as result_ids:
        merged_labels = _merge_labels_by_author(connection, attached_labels, person)
        merge_events_into(connection, target_id, merged_ids)
        _apply_edit(connection, replace(primary_event, id=target_id), span, person, merged_labels, **merged_columns)
        for label in labels.values():
            # A label on a span can cover a short event and not the merged one, which must still be a fault.
            is_covering = does_label_cover_event((label.start, label.end), label.verdict, span)
            if label.verdict in CONFIRMING_VERDICTS and not (label.event_id or is_covering):
                _copy_label(connection, label, target_id, span, person)
        result_ids.append(target_id)
    return target_id


def _copy_label(connection: Connection, label: Label, event_id: int, span: Span, person: str) -> None:
    changed_by = "" if person == label.author else person
    create_label(
        connection,
        replace(label, start=span[0], end=span[1], event_id=event_id, replaces_id=None, changed_by=changed_by),
    )


def _compute_merged_columns(events: Sequence[StoredEvent], primary_event: StoredEvent) -> dict[str, Any]:
    # The primary event's signals come first, and its attribution of a signal overrides that of the other events.
    attributions = {
        attribution["signal"]: attribution
        for event in (primary_event, *events, primary_event)
        for attribution in event.signals
    }
    return {
        "raised_at": min(event.raised_at for event in events),
        "severity": primary_event.severity,
        "priority": primary_event.priority,
        "subject": primary_event.subject,
        "strength": sum(event.strength for event in events),
        "detectors": sorted({name for event in events for name in event.detectors}),
        "signals": list(attributions.values()),
        "set_aside": primary_event.set_aside if all(event.set_aside for event in events) else None,
        "outage_id": primary_event.outage_id if all(event.outage_id for event in events) else None,
        "silence": any(event.silence for event in events),
    }


def _merge_labels_by_author(connection: Connection, labels: Sequence[Label], person: str) -> list[Label]:
    """Withdraw all but one label of each author, and return the retained ones with the texts and signals of all.

    The retained label is the author's newest one with the highest precedence. The returned texts
    and signals are not stored yet.
    """
    merged_labels = []
    for author in dict.fromkeys(label.author for label in labels):
        author_labels = [label for label in labels if label.author == author]
        retained = max(author_labels, key=lambda label: (get_verdict_precedence(label.verdict), label.id))
        for label in author_labels:
            if label is not retained:
                revise_label(connection, label, person, verdict=None)
        details: dict[str, Any] = {
            name: "; ".join(dict.fromkeys(text for label in author_labels if (text := getattr(label, name))))
            for name in LABEL_TEXT_FIELDS
        }
        details["signals"] = list(dict.fromkeys(signal for label in author_labels for signal in label.signals))
        merged_labels.append(replace(retained, **details))
    return sorted(merged_labels, key=lambda label: label.id)


def _get_overlapping_ids(connection: Connection, event: StoredEvent, span: Span) -> set[int]:
    """Return the id of `event`, and those of the events of its device and kind that overlap `span`."""
    event_filter = EventFilter(device_ids=[event.device_id], kinds=[event.kind], overlapping=span)
    return {other.id for other in list_newest_events(connection, event_filter)} | {event.id}


def _list_attached_labels(connection: Connection, event: StoredEvent) -> list[Label]:
    """Return the labels that were recorded on the event. An edit does not change labels on a span."""
    return [label for label in list_event_labels(connection, event) if label.event_id]


def _apply_edit(
    connection: Connection, event: StoredEvent, span: Span, person: str, labels: Sequence[Label], **other_columns: Any
) -> None:
    """Set the span of `event` and `labels`, and mark the event as manually edited.

    `settled_start` and `settled_end` span all the time that the event, or any event merged into it, has ever covered.
    The analysis creates no other event there.
    """
    start, end = span
    covered_span_query = select(
        func.min(func.coalesce(_events.settled_start, _events.start)),
        func.max(func.coalesce(_events.settled_end, _events.end)),
    ).where((_events.id == event.id) | (_events.merged_into == event.id))
    covered_start, covered_end = connection.execute(covered_span_query).one()
    settled_start = min(covered_start, start)
    values = {
        "start": start,
        "end": end,
        "ongoing": False,
        "closed_at": end,
        "sentence": _replace_duration(event, span),
        "settled_start": settled_start,
        "settled_end": max(covered_end, end),
        "settled_by": person,
    }
    update = schema.events.update().where(_events.id == event.id)
    connection.execute(update.values(values | other_columns | schema.MARK_EVENT_CHANGED))
    for label in labels:
        revise_label(connection, label, person, start=start, end=end, event_id=event.id)
    refresh_event_statuses(connection, event.device_id, settled_start)


def _replace_duration(event: StoredEvent, span: Span) -> str:
    """Return the event's description with the duration of `span` in place of its own, if it states one."""
    prefix, old_duration, suffix = event.sentence.rpartition(f"for {format_duration(event.end - event.start)}")
    return f"{prefix}for {format_duration(span[1] - span[0])}{suffix}" if old_duration else event.sentence

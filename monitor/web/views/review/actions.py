"""Saves verdicts and assignments from the Review page, and keeps the session's stack for Undo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from monitor.alerts.case_alerts import enqueue_assignment_alert
from monitor.core.formatting import format_count, format_title
from monitor.review.verdicts import (
    assign_events,
    get_label_details,
    list_undoable_label_ids,
    lock_events,
    record_verdict,
    undo_verdicts,
)
from monitor.storage.database import Connection
from monitor.storage.event_queries import StoredEvent
from monitor.storage.label_queries import get_label_by_id
from monitor.web.session import flash_message, get_author, get_session_value, pop_draft, update_draft, write_transaction
from monitor.web.site import get_database
from monitor.web.views.review.queue import get_queue_snapshot, select_event
from monitor.web.views.verdicts.fields import (
    WITHDRAWAL_EFFECT,
    LabelFields,
    describe_verdict_effects,
    format_missing_recipient,
)


@dataclass(frozen=True)
class UndoEntry:
    """The labels that one click on a verdict created."""

    event_id: int  # the event to open after the undo
    label_ids: list[int]


def save_assignment(event_ids: Sequence[int], role: Literal["assignee", "investigator"], name: str) -> None:
    with write_transaction() as connection:
        assign_events(connection, event_ids, role, name)
        if role == "assignee" and name and name != get_author():
            is_sent = enqueue_assignment_alert(connection, lock_events(connection, event_ids), get_author())
            flash_message(f"{name} is sent a message." if is_sent else format_missing_recipient(name))


def save_event_verdict(event_id: int, fields: LabelFields, verdict: str, open_next: bool = False) -> None:
    """Save a verdict on the open event. If that fails, the event stays open and keeps its draft."""

    def finish_event() -> None:
        pop_draft(get_author(), event_id)
        if open_next:
            snapshot = get_queue_snapshot()
            with get_database().read() as connection:
                select_event(snapshot.find_next_matching_id(connection, event_id) if snapshot else None)

    save_verdict([event_id], verdict, fields.get_values(), finish_event)


def save_verdict(
    event_ids: Sequence[int], verdict: str, details: dict[str, object], on_saved: Callable[[], None] | None = None
) -> None:
    def handle_commit() -> None:
        if label_ids:
            get_undo_stack().append(UndoEntry(events[0].id, label_ids))
        if on_saved:
            on_saved()

    with write_transaction(on_commit=handle_commit) as connection:
        label_ids: list[int] = record_verdict(connection, event_ids, verdict, get_author(), details)
        events: list[StoredEvent] = lock_events(connection, event_ids)
        _flash_saved_verdict(connection, events, verdict)


def _flash_saved_verdict(connection: Connection, events: Sequence[StoredEvent], verdict: str) -> None:
    subject = f"#{events[0].id} on {events[0].device_title}" if len(events) == 1 else format_count(len(events), "event")
    summary = f"Saved {subject}: {format_title(verdict)}."
    if case_ids := sorted({event.case_id for event in events if event.case_id}):
        summary += f" See case {case_ids[0]}." if len(case_ids) == 1 else f" See {len(case_ids)} cases."
    if any(event.disputed for event in events):
        flash_message(f"{summary} Someone else judged differently; both verdicts are kept.", "warning")
    else:
        effects = (describe_verdict_effects(connection, event.device_id, event.kind)[verdict] for event in events)
        flash_message(" ".join([summary, *dict.fromkeys(effects)]))


def get_undo_stack() -> list[UndoEntry]:
    return get_session_value("undo_stack", list[UndoEntry]())


def undo_verdict() -> None:
    """Undo the newest entry, except for verdicts that were changed since. If the write fails, the entry stays."""
    if not (undo_stack := get_undo_stack()):
        return
    entry = undo_stack[-1]
    with write_transaction(on_commit=undo_stack.pop) as connection:
        label_ids = list_undoable_label_ids(connection, entry.label_ids)
        undo_verdicts(connection, label_ids, get_author())
        message = f"Undid {format_count(len(label_ids), 'verdict')}."
        if changed_count := len(entry.label_ids) - len(label_ids):
            flash_message(f"{message} Kept {changed_count} that changed since.", "warning")
        else:
            flash_message(f"{message} {WITHDRAWAL_EFFECT}")
        if label_ids and (label := get_label_by_id(connection, label_ids[0])).replaces_id is None:
            # No earlier version returns, so keep the note and details for the next verdict.
            update_draft(get_author(), label.event_id or entry.event_id, get_label_details(label))
    select_event(entry.event_id)

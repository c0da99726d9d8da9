"""The right side of the Review page: one event with its verdicts, its chart and its context."""

from collections.abc import Sequence

import streamlit as st

from monitor.core.enums import Role
from monitor.core.formatting import VERDICT_DESCRIPTIONS
from monitor.core.models import Label
from monitor.core.time import EPOCH
from monitor.feedback.classifier import PredictionReason
from monitor.feedback.repository import get_classifier_state, get_event_sample
from monitor.feedback.similarity import find_similar_events
from monitor.review.context import list_unusual_context
from monitor.review.edit_history import find_last_edit, undo_edit
from monitor.review.verdicts import find_author_label, list_event_labels, withdraw_verdict
from monitor.storage.cases import find_case
from monitor.storage.database import Connection
from monitor.storage.event_queries import EventFilter, StoredEvent, find_event, list_newest_events
from monitor.storage.label_queries import list_label_versions
from monitor.web.charts.spans import clamp_span, get_event_chart_span
from monitor.web.session import get_author, get_site, has_role, write_transaction
from monitor.web.site import get_signal_display_names
from monitor.web.templating import render_macro
from monitor.web.url_state import get_query_span
from monitor.web.views.investigation.chart import render_investigation
from monitor.web.views.review.actions import UndoEntry, get_undo_stack, undo_verdict
from monitor.web.views.review.controls import render_verdict_controls
from monitor.web.views.review.queue import QueueSnapshot, select_event
from monitor.web.views.verdicts.fields import WITHDRAWAL_EFFECT, describe_verdict_effects
from monitor.web.views.verdicts.suppressions import render_suppression_offer

_MAX_EARLIER_EVENTS = 5


def render_event_panel(connection: Connection, snapshot: QueueSnapshot, event: StoredEvent) -> None:
    labels = list_event_labels(connection, event)
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center", wrap=False, key="event-heading"):
        render_macro("event", "heading", event=event)
        render_navigation_buttons(snapshot, event.id)
    render_macro("event", "description", event=event)
    if has_role(Role.REVIEWER):
        render_verdict_controls(connection, event, labels)
    effects = describe_verdict_effects(connection, event.device_id, event.kind)
    similar_events = find_similar_events(connection, event.id)
    render_macro(
        "event", "review_status", event=event, labels=labels, effects=effects, case=find_case(connection, event.case_id)
    )
    _render_corrections(connection, event, labels)
    render_latest_suppression_offer(connection, labels)
    if not labels:
        reasons = _list_prediction_reasons(connection, event)
        render_macro("event", "prediction", event=event, reasons=reasons, similar_events=similar_events)
    _render_event_chart(connection, event)
    render_macro("event", "similar_events_table", event=event, similar_events=similar_events)
    render_macro(
        "event",
        "context_tables",
        event=event,
        signal_names=get_signal_display_names(connection, event.device_id),
        earlier_events=_list_earlier_events(connection, event),
        verdict_descriptions=VERDICT_DESCRIPTIONS,
        effects=effects,
    )


def _render_event_chart(connection: Connection, event: StoredEvent) -> None:
    device = get_site().devices[event.device_id]
    requested_span = get_query_span()
    span = clamp_span(device, requested_span) if requested_span else get_event_chart_span(device, event)
    line_container = st.container()
    chart, _ = render_investigation(connection, device, span, event, is_event_page=True, has_span_buttons=True)
    if chart.context and chart.context.entries:
        groups = list_unusual_context(chart.context, event)
        with line_container:
            render_macro("investigation", "unusual_context_line", groups=groups)
        render_macro("investigation", "unusual_context", groups=groups)


def _render_corrections(connection: Connection, event: StoredEvent, labels: Sequence[Label]) -> None:
    """Offer to withdraw the user's own verdict, and to undo the event's last edit."""

    def handle_withdraw() -> None:
        def handle_commit() -> None:
            get_undo_stack().append(UndoEntry(event.id, label_ids))

        with write_transaction(f"Withdrawn. {WITHDRAWAL_EFFECT}", on_commit=handle_commit) as connection:
            label_ids: list[int] = withdraw_verdict(connection, event.id, get_author())

    def handle_undo_edit(edit_id: int) -> None:
        with write_transaction("The edit is undone") as connection:
            undo_edit(connection, event.id, edit_id, get_author())

    can_withdraw = has_role(Role.REVIEWER) and find_author_label(labels, get_author())
    edit = find_last_edit(connection, event) if event.settled_by and has_role(Role.EXPERT) else None
    if not (can_withdraw or edit):
        return
    with st.container(horizontal=True, gap="xsmall"):
        if can_withdraw:
            st.button("Withdraw my verdict", f"withdraw-{event.id}", on_click=handle_withdraw, size="small")
        if edit:
            st.button(
                f"Undo the {edit.action}", f"edit-{edit.id}", on_click=handle_undo_edit, args=[edit.id], size="small"
            )


def _list_prediction_reasons(connection: Connection, event: StoredEvent) -> list[PredictionReason]:
    state = get_classifier_state(connection) if event.chance is not None else None
    if state is None or state.classifier is None:
        return []
    return state.classifier.list_reasons(get_event_sample(connection, event.id))


def _list_earlier_events(connection: Connection, event: StoredEvent) -> list[tuple[StoredEvent, list[Label]]]:
    """Return the device's latest events that started before `event`, each with its labels."""
    event_filter = EventFilter(device_ids=[event.device_id], started_in=(EPOCH, event.start))
    return [
        (earlier_event, list_event_labels(connection, earlier_event) if earlier_event.verdict else [])
        for earlier_event in list_newest_events(connection, event_filter, _MAX_EARLIER_EVENTS)
    ]


def render_navigation_buttons(snapshot: QueueSnapshot, event_id: int | None) -> None:
    """Draw Undo and, if an event is open, Back and Skip, which open its neighbours in the queue."""
    if has_role(Role.REVIEWER):
        st.button("Undo", "undo", on_click=undo_verdict, disabled=not get_undo_stack(), shortcut="U", size="medium")
    if event_id is None:
        return
    for label, shortcut, offset in (("Back", "K", -1), ("Skip", "J", 1)):
        target_id = snapshot.get_adjacent_id(event_id, offset)
        st.button(
            label,
            key=label,
            on_click=select_event,
            args=(target_id,),
            disabled=not target_id,
            shortcut=shortcut,
            size="medium",
        )


def render_latest_suppression_offer(connection: Connection, labels: Sequence[Label]) -> None:
    """Offer a suppression for the newest of the open event's `labels`.

    If it has none, use this session's latest verdict on a single event, because saving that opened the next event.
    """
    undo_stack = get_undo_stack()
    if not labels and undo_stack and len(undo_stack[-1].label_ids) == 1:
        labels = list_label_versions(connection, undo_stack[-1].label_ids[0])
    if labels:
        label = labels[-1]
        render_suppression_offer(connection, label, find_event(connection, label.event_id) if label.event_id else None)

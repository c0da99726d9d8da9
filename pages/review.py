"""The Review page: the queue of events, beside the event that the URL parameter `event` selects."""

import streamlit as st

from monitor.storage.event_queries import find_event
from monitor.web.session import create_form_key, get_author, get_draft, pop_draft, update_draft
from monitor.web.site import get_database
from monitor.web.templating import render_notice
from monitor.web.views.data.page import render_welcome_if_empty
from monitor.web.views.review.controls import open_bulk_dialog
from monitor.web.views.review.event import (
    render_event_panel,
    render_latest_suppression_offer,
    render_navigation_buttons,
)
from monitor.web.views.review.queue import (
    render_empty_queue,
    render_queue,
    render_review_tabs,
    resolve_queue_position,
    select_event,
)
from monitor.web.views.review.queue_filters import render_queue_filters


def render_missing_event(event_id: int) -> None:
    text = f"There is no event {event_id}. An untouched event goes when a new analysis no longer finds it."
    if note := get_draft(get_author(), event_id).get("note"):
        text += f" Your note was: {note}"
    render_notice(text, link=("review", "Open the queue"))


render_welcome_if_empty()
queue_column, event_column = st.container(key="review-columns").columns([27, 73], gap="medium")
with get_database().read() as connection:
    with queue_column.container(gap="xsmall"):
        render_review_tabs(connection, "review")
        selection = render_queue_filters(connection)
        snapshot, event_id = resolve_queue_position(connection, selection)
        event = find_event(connection, event_id) if event_id else None
        if event and event_id and event.id != event_id:  # `event_id` was merged into `event`
            update_draft(get_author(), event.id, pop_draft(get_author(), event_id))
            select_event(event.id)
        render_queue(connection, snapshot, event.id if event else None)
    with event_column.container(gap="xsmall", key="event-panel"):
        if event:
            render_event_panel(connection, snapshot, event)
        else:
            with st.container(horizontal=True, horizontal_alignment="right"):
                render_navigation_buttons(snapshot, None)
            render_latest_suppression_offer(connection, [])
            if event_id:
                render_missing_event(event_id)
            else:
                render_empty_queue(connection, selection)
if checked_event_ids := st.session_state["checked_event_ids"]:
    open_bulk_dialog(checked_event_ids, create_form_key("bulk"))

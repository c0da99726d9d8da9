"""The controls that judge or assign the open event, or several events at once."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from monitor.core.models import Label
from monitor.review.verdicts import find_author_label, get_label_details
from monitor.storage.database import Connection
from monitor.storage.event_queries import StoredEvent, list_events_by_ids
from monitor.web.session import get_author, get_draft, get_query_int, get_site, update_draft
from monitor.web.site import get_database, get_signal_display_names
from monitor.web.templating import render_macro
from monitor.web.views.review.actions import save_assignment, save_event_verdict, save_verdict
from monitor.web.views.review.queue import select_event
from monitor.web.views.review.shelving import render_shelving_form
from monitor.web.views.verdicts.fields import EVENT_VERDICTS, LabelFields, render_person_select, render_verdict_buttons


def render_verdict_controls(connection: Connection, event: StoredEvent, labels: Sequence[Label]) -> None:
    author = get_author()
    user_label = find_author_label(labels, author)
    initial_values = (get_label_details(user_label) if user_label else {}) | get_draft(author, event.id)
    # Widget keys contain the event id, so that a late click or a half-typed note cannot apply to the next event.
    fields = LabelFields(f"details-{event.id}", initial_values, partial(update_draft, author, event.id))
    with st.container(horizontal=True, gap="xsmall", key="verdicts"):
        render_verdict_buttons(
            f"verdict-{event.id}",
            EVENT_VERDICTS,
            current_verdict=user_label.verdict if user_label else None,
            on_click=partial(save_event_verdict, event.id, fields, open_next=True),
        )
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center", key="verdict-details"):
        # The note is not in a fragment: a click on a verdict also ends the typing, and would rerun only the fragment.
        fields.render_note_field(placeholder="Note, saved with your verdict", label_visibility="collapsed")
        with st.popover("Cause and fix"), st.container(width=440):
            fields.render_detail_fields(connection, get_signal_display_names(connection, event.device_id))
        if user_label:
            st.button("Save note", on_click=save_event_verdict, args=(event.id, fields, user_label.verdict))
        is_investigating = event.investigator == author
        st.button(
            "Looking into it",
            f"investigate-{event.id}",
            on_click=save_assignment,
            args=([event.id], "investigator", "" if is_investigating else author),
            type="primary" if is_investigating else "secondary",
        )
        with st.popover("More"):
            _render_assignee_select(connection, [event.id], f"assignee-{event.id}-{event.assignee}", event.assignee)
            render_shelving_form(get_site().devices[event.device_id])


@st.dialog("Several events at once", width="medium", on_dismiss="rerun")
def open_bulk_dialog(event_ids: Sequence[int], key: str) -> None:
    """Give one verdict to all of `event_ids`, or assign them to one person."""
    fields = LabelFields(key)
    with get_database().read() as connection:
        render_macro("event", "bulk_event_list", events=list_events_by_ids(connection, event_ids))
        fields.render_note_field()
        fields.render_detail_fields(connection, {})
        with st.container(horizontal=True, gap="xsmall"):
            verdict = render_verdict_buttons("bulk", EVENT_VERDICTS)
        is_assigned = _render_assignee_select(connection, event_ids, f"{key}-assignee", "")
    # An empty field must not erase the value in an existing label.
    details = {name: value for name, value in fields.get_values().items() if value}
    if verdict:
        save_verdict(event_ids, verdict, details)
        if get_query_int("event") in event_ids:
            select_event(None)
    elif is_assigned:
        for event_id in event_ids:
            update_draft(get_author(), event_id, details)
        if (open_id := get_query_int("event")) in event_ids:  # its fields exist, and would keep their own values
            st.session_state.update({f"details-{open_id}-{name}": value for name, value in details.items()})
    if verdict or is_assigned:
        st.rerun()


def _render_assignee_select(connection: Connection, event_ids: Sequence[int], key: str, assignee: str) -> bool:
    """Return whether the user has selected a name. The selection is saved at once."""
    selected_name = render_person_select(
        connection,
        "Assign to",
        key=key,
        placeholder=assignee or "Pick a person",
        on_change=lambda: save_assignment(event_ids, "assignee", st.session_state[key] or ""),
    )
    if assignee:
        st.button("Remove the assignment", on_click=save_assignment, args=(event_ids, "assignee", ""), type="tertiary")
    return selected_name is not None

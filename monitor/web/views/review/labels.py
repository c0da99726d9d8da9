"""The Labels page: its three tabs, one label's history and correction, and the import of labels from a file."""

from typing import Any

import streamlit as st

from monitor.core.enums import Role, Verdict
from monitor.core.formatting import format_count, format_title
from monitor.core.models import Label
from monitor.feedback.service import get_feedback_status
from monitor.review.verdicts import get_label_details, list_event_labels
from monitor.storage.database import Connection
from monitor.storage.event_queries import EventFilter, count_events, find_event, list_newest_events
from monitor.storage.label_queries import (
    LabelFilter,
    count_labels,
    list_label_conflicts,
    list_label_versions,
    list_newest_labels,
)
from monitor.storage.labels import revise_label
from monitor.transfer.imports import import_label_file
from monitor.web.forms import Form, read_uploaded_file, render_table_uploader
from monitor.web.session import flash_message, get_author, get_site, has_role, write_transaction
from monitor.web.site import get_signal_display_names
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import render_pager, render_url_multiselect
from monitor.web.views.verdicts.fields import WITHDRAWAL_EFFECT, LabelFields, describe_verdict_effects
from monitor.web.views.verdicts.suppressions import render_suppression_offer
from monitor.web.widgets.devices import render_device_filter

_LABEL_PAGE_SIZE = 20
_DISPUTE_PAGE_SIZE = 10
_MAX_LABEL_CONFLICTS = 50


def render_label_filters() -> LabelFilter:
    with st.container(horizontal=True, gap="xsmall"):
        device_ids = render_device_filter(get_site())
        verdicts = render_url_multiselect(
            "Verdict",
            "verdict",
            list(Verdict),
            format_title,
            placeholder="All verdicts",
            label_visibility="collapsed",
            width=260,
        )
    return LabelFilter(device_ids, verdicts)


def render_label_list(connection: Connection, label_filter: LabelFilter) -> None:
    table_container = st.container()
    page = render_pager(count_labels(connection, label_filter), _LABEL_PAGE_SIZE)
    labels = list_newest_labels(connection, label_filter, _LABEL_PAGE_SIZE, page.start)
    with table_container:
        render_macro("labels", "label_table", labels=labels)


def render_disagreements(connection: Connection) -> None:
    """List the disputed events, and then the pairs of overlapping labels with conflicting verdicts."""
    event_filter = EventFilter(disputed=True)
    table_container = st.container()
    page = render_pager(count_events(connection, event_filter), _DISPUTE_PAGE_SIZE, "disputes_page")
    events = list_newest_events(connection, event_filter, _DISPUTE_PAGE_SIZE, page.start)
    with table_container:
        render_macro(
            "labels",
            "disagreement_table",
            disputes=[(event, list_event_labels(connection, event)) for event in events],
            conflicts=list_label_conflicts(connection, _MAX_LABEL_CONFLICTS),
        )


def render_feedback_status(connection: Connection) -> None:
    status = get_feedback_status(connection)
    if status.staleness_warning:
        render_notice(status.staleness_warning, link=("jobs", "Jobs"))
    render_macro("labels", "feedback_status", status=status)


def render_label_panel(connection: Connection, label_id: int) -> None:
    """Show a label's versions. Its author can edit it; its author or an expert can withdraw or restore it."""
    versions = list_label_versions(connection, label_id)
    if not versions:
        render_notice(f"There is no label {label_id}.", link=("labels", "See all labels"))
        return
    latest = versions[-1]
    render_macro("labels", "label_history", versions=versions, device=get_site().devices[latest.device_id])
    is_author = latest.author == get_author()
    if not has_role(Role.REVIEWER if is_author else Role.EXPERT):
        return
    render_suppression_offer(connection, latest, find_event(connection, latest.event_id or 0))
    if latest.verdict is None:  # withdrawn
        st.button("Restore the label", on_click=_save_revision, args=(latest, {"verdict": versions[-2].verdict}))
        return
    if is_author:
        _render_revision_form(connection, latest)
    else:
        st.caption("Only its author can reword a label. To differ, give a verdict of your own.")
    st.button("Withdraw the label", on_click=_save_revision, args=(latest, {"verdict": None}))


def _render_revision_form(connection: Connection, label: Label) -> None:
    key = f"label-{label.id}"
    fields = LabelFields(key, get_label_details(label))

    def handle_submit() -> None:
        _save_revision(label, {"verdict": st.session_state[f"{key}-verdict"], **fields.get_values()})

    with st.form(key, width=720):
        verdicts = list(Verdict)
        index = verdicts.index(Verdict(str(label.verdict)))
        st.selectbox("Verdict", verdicts, index, format_title, key=f"{key}-verdict")
        fields.render_note_field()
        fields.render_detail_fields(connection, get_signal_display_names(connection, label.device_id))
        st.form_submit_button("Save a new version", type="primary", on_click=handle_submit)


def _save_revision(label: Label, changes: dict[str, Any]) -> None:
    with write_transaction() as connection:
        revise_label(connection, label, get_author(), **changes)
        verdict = changes["verdict"]
        effect = describe_verdict_effects(connection, label.device_id)[verdict] if verdict else WITHDRAWAL_EFFECT
        flash_message(f"Saved. The earlier versions stay in the history. {effect}")


def render_label_import_form() -> None:
    form = Form(default_field="file", outcome="Nothing was imported.")
    with st.form("import", border=False, clear_on_submit=True, width=380):
        file = render_table_uploader(form, "CSV or Excel, with the columns device, start, end and verdict")
        if st.form_submit_button("Import the labels"):
            with write_transaction(form=form) as connection:
                result = import_label_file(connection, *read_uploaded_file(file), get_author())
                new_labels = format_count(result.new_count, "new label")
                flash_message(
                    f"Imported {new_labels}; {result.changed_count} changed; {result.existing_count} already here"
                )

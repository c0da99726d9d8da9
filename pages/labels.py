"""The Labels page: all labels, disagreements and what was learned or, with the URL parameter `label`, one label."""

import streamlit as st

from monitor.core.enums import Role
from monitor.transfer.page_exports import build_labels_frame
from monitor.web.session import get_query_int, has_role
from monitor.web.site import get_database
from monitor.web.url_state import render_url_tabs
from monitor.web.views.data.page import render_welcome_if_empty
from monitor.web.views.review.labels import (
    render_disagreements,
    render_feedback_status,
    render_label_filters,
    render_label_import_form,
    render_label_list,
    render_label_panel,
)
from monitor.web.views.review.queue import render_review_tabs
from monitor.web.widgets.exports import render_export_menu

render_welcome_if_empty()
with get_database().read() as connection:
    render_review_tabs(connection, "labels")
    if (label_id := get_query_int("label")) is not None:
        render_label_panel(connection, label_id)
        st.stop()

    heading = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    heading.title("Labels")
    list_tab, disagreements_tab, feedback_tab = render_url_tabs(["All labels", "Disagreements", "What was learned"])
    with list_tab:  # drawn even when it is closed, because the export uses its filter
        label_filter = render_label_filters()
        render_label_list(connection, label_filter)
    if disagreements_tab.open:
        with disagreements_tab:
            render_disagreements(connection)
    if feedback_tab.open:
        with feedback_tab:
            render_feedback_status(connection)

with heading:
    if has_role(Role.EXPERT):
        with st.popover("Import", icon=":material/upload:"):
            render_label_import_form()
    render_export_menu(labels=lambda connection: build_labels_frame(connection, label_filter))

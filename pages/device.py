"""The Device page: one device's signals, scores, events and labels on one time axis; its model card; its lifecycle."""

import streamlit as st

from monitor.core.enums import Role
from monitor.transfer.page_exports import build_events_frame, build_hourly_values_frame
from monitor.web.charts.views import list_findings_without_event
from monitor.web.session import get_site, has_role
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import bind_to_url, get_query_choice, render_pager
from monitor.web.views.data.page import render_welcome_if_empty
from monitor.web.views.device.lifecycle import render_manage_view
from monitor.web.views.device.model_card import render_model_view
from monitor.web.views.device.span_picker import get_requested_event, render_span_picker
from monitor.web.views.fleet.rows import list_fleet_rows
from monitor.web.views.investigation.chart import render_investigation
from monitor.web.views.investigation.span_dialog import render_span_suppression_offer
from monitor.web.views.review.shelving import render_shelving_form
from monitor.web.widgets.devices import render_device_picker
from monitor.web.widgets.exports import render_export_menu
from monitor.web.widgets.progress import render_first_analysis_progress

OTHER_VIEWS = {"Model": render_model_view, "Manage": render_manage_view}
EVENT_PAGE_SIZE = 15
FINDING_PAGE_SIZE = 10

render_welcome_if_empty()
site = get_site()
with get_database().read() as connection:
    heading = st.container(horizontal=True, vertical_alignment="center")
    with heading:
        device = render_device_picker()
        [fleet_row] = list_fleet_rows(connection, site, only_device=device)
        render_macro("device", "heading", row=fleet_row)
        view = get_query_choice("view", OTHER_VIEWS, "Chart")
        view_options = bind_to_url("view", view)
        st.segmented_control(
            "View", ["Chart", *OTHER_VIEWS], required=True, label_visibility="collapsed", **view_options
        )
        if fleet_row.is_shelved or has_role(Role.REVIEWER):
            with st.popover("Shelved" if fleet_row.is_shelved else "Shelve"):
                render_shelving_form(device)
    if fleet_row.hint:
        render_notice(fleet_row.hint, fleet_row.level or "info")
    if device.state is None:
        render_first_analysis_progress()

if view in OTHER_VIEWS:
    OTHER_VIEWS[view](device)
    st.stop()

with get_database().read() as connection:
    render_span_suppression_offer(connection, device)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        span = render_span_picker(connection, device)
    event = get_requested_event(connection, device)
    chart, signals = render_investigation(connection, device, span, event)

with heading:
    render_export_menu(
        span,
        device.title,
        events=lambda connection: build_events_frame(connection, chart.events),
        values=lambda connection: build_hourly_values_frame(connection, device, signals, span),
    )

events_container = st.container()
events = chart.events[render_pager(len(chart.events), EVENT_PAGE_SIZE, "events_page")]
with events_container:
    render_macro("components", "events_section", title="Events in this span", events=events, with_device=False)

findings = list_findings_without_event(chart)
findings_container = st.container()
page = render_pager(len(findings), FINDING_PAGE_SIZE, "findings_page")
with findings_container:
    render_macro("device", "findings_section", findings=findings[page], total_count=len(findings))

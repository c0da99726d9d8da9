"""The Reports page: a period's figures against those of the period before, its timeline and its events."""

import streamlit as st

from monitor.reports.metrics import list_metrics
from monitor.reports.period import build_period_report
from monitor.storage.event_queries import count_events, list_newest_events
from monitor.transfer.period_report import build_event_timeline
from monitor.web.session import get_site
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.url_state import get_query_choice, render_pager
from monitor.web.views.data.page import render_welcome_if_empty
from monitor.web.views.reports import (
    LIST_NAMES,
    build_metric_urls,
    render_period_picker,
    render_report_files,
    render_report_list,
)
from monitor.web.widgets.devices import render_area_filter, render_device_filter

TIMELINE_PAGE_SIZE = 16
EVENT_PAGE_SIZE = 20

render_welcome_if_empty()
site = get_site()
heading = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
heading.title("Reports")
with st.container(horizontal=True, gap="xsmall"):
    period = render_period_picker()
    areas = render_area_filter(site, width=220)
    device_ids = render_device_filter(site)

with get_database().read() as connection:
    report = build_period_report(connection, period, areas, device_ids)
    if list_name := get_query_choice("list", LIST_NAMES, None):
        render_report_list(report, list_name)
        st.stop()
    render_macro(
        "reports", "period_summary", report=report, metrics=list_metrics(report), urls=build_metric_urls(report)
    )

    timeline_container = st.container()
    page = render_pager(len(report.devices), TIMELINE_PAGE_SIZE, "timeline_page")
    devices = [row.device for row in report.devices[page]]
    with timeline_container:
        timeline = build_event_timeline(connection, devices, period, site.time_formatter)
        render_macro("reports", "timeline_section", timeline=timeline)

    events_container = st.container()
    page = render_pager(count_events(connection, report.event_filter), EVENT_PAGE_SIZE, "events_page")
    with events_container:
        events = list_newest_events(connection, report.event_filter, EVENT_PAGE_SIZE, page.start)
        render_macro("components", "events_section", title="Events", events=events, with_device=True)

with heading:
    render_report_files(report)

"""The Reports page: the choice of its period, the links of its tiles, and its files."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span
from monitor.reports.faults import FaultSpan
from monitor.reports.months import list_report_months, select_default_month
from monitor.reports.period import COUNTED_STATUSES, PeriodReport
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import list_newest_events
from monitor.transfer.page_exports import build_events_frame
from monitor.transfer.period_report import (
    build_causes_frame,
    build_device_metrics_frame,
    build_report_workbook,
    render_period_report,
)
from monitor.web.session import get_site
from monitor.web.site import PERIOD_PRESET_DAYS, dates_to_span, get_database, get_recent_span, span_to_dates
from monitor.web.templating import render_macro
from monitor.web.url_state import bind_to_url, bind_url_choice, build_url, get_query, get_query_dates, render_pager
from monitor.web.widgets.exports import build_file_name, render_export_menu
from monitor.web.widgets.times import render_date_range

LIST_NAMES = ("faults", "downtime")

_MONTH_PERIOD, _CUSTOM_PERIOD = "Month", "Dates"
_LIST_PAGE_SIZE = 50


def render_period_picker() -> Span:
    """Return the period of the URL parameters `period`, `month` and `dates`; by default the last complete month."""
    site = get_site()
    months = list_report_months(list(site.devices.values()), site.time_formatter)
    options = [*([_MONTH_PERIOD] if months else []), *PERIOD_PRESET_DAYS, _CUSTOM_PERIOD]
    binding = bind_url_choice("period", options, options[0])
    choice = st.segmented_control(
        "Period", options, required=True, size="large", label_visibility="collapsed", **binding
    )
    if choice == _MONTH_PERIOD:
        month = st.selectbox(
            "Month",
            months,
            format_func=lambda name: f"{site.time_formatter.to_local(months[name][0]):%B %Y}",
            label_visibility="collapsed",
            width=200,
            **bind_url_choice("month", months, select_default_month(months, site.time_formatter)),
        )
        return months[month]
    if choice in PERIOD_PRESET_DAYS:
        return get_recent_span(site, PERIOD_PRESET_DAYS[choice])
    default_dates = span_to_dates(site, get_recent_span(site, 30))
    binding = bind_to_url("dates", get_query_dates("dates") or default_dates)
    return dates_to_span(site, render_date_range(label_visibility="collapsed", width=220, **binding) or default_dates)


def build_metric_urls(report: PeriodReport) -> dict[str, str]:
    """Return, by a metric's name, the URL of the list that it counts."""
    scope = {"area": report.event_filter.areas, "device": report.event_filter.device_ids}
    build_review_url = partial(
        build_url, "review", dates=span_to_dates(get_site(), report.period), shelved=True, **scope
    )
    return {
        "Events": build_review_url(status=COUNTED_STATUSES),
        "Faults": build_url("reports", **get_query() | {"list": "faults"}),
        "Downtime": build_url("reports", **get_query() | {"list": "downtime"}),
        "Open cases": build_url("cases", id=report.current.open_case_ids),
    }


def render_report_list(report: PeriodReport, name: str) -> None:
    """List what the tile `name`, one of `LIST_NAMES`, counts. Not every fault is an event that Review could show."""
    rows: list[tuple[Device, Span, FaultSpan | None]] = []
    for figures in report.devices:
        if name == "faults":
            rows += [(figures.device, fault.span, fault) for fault in figures.reliability.faults]
        else:
            rows += [(figures.device, span, None) for span in figures.reliability.unplanned_spans]
    table_container = st.container()
    page = render_pager(len(rows), _LIST_PAGE_SIZE)
    with table_container:
        back_url = build_url("reports", **get_query("list", "page"))
        render_macro(
            "reports",
            "counted_list",
            name=name,
            rows=rows[page],
            total_count=len(rows),
            report=report,
            back_url=back_url,
        )


def render_report_files(report: PeriodReport) -> None:
    time_formatter = get_site().time_formatter

    def build_file(serialize: Callable[[Connection, PeriodReport, TimeFormatter], str | bytes]) -> str | bytes:
        with get_database().read() as connection:
            return serialize(connection, report, time_formatter)

    for label, serialize, suffix, icon in (
        ("Printable report", render_period_report, ".html", ":material/print:"),
        ("Workbook", build_report_workbook, ".xlsx", ":material/table:"),
    ):
        file_name = build_file_name("Equipment report", report.period, suffix)
        st.download_button(label, partial(build_file, serialize), file_name, on_click="ignore", icon=icon)
    render_export_menu(
        report.period,
        events=lambda connection: build_events_frame(connection, list_newest_events(connection, report.event_filter)),
        devices=lambda connection: build_device_metrics_frame(report),
        causes=lambda connection: build_causes_frame(report),
    )

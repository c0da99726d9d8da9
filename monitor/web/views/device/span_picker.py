"""The Device page: the controls for the span of its chart."""

from datetime import date

import streamlit as st

from monitor.core.time import DAY, Span
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import StoredEvent, find_event
from monitor.web.charts.spans import clamp_span, get_chart_end, get_event_chart_span, scale_span, shift_span
from monitor.web.session import get_query_int, get_site
from monitor.web.site import span_to_dates
from monitor.web.url_state import get_query_span, get_query_time, set_query_span

_SPAN_LENGTHS = {"Day": DAY, "Week": 7 * DAY, "Month": 30 * DAY, "Quarter": 91 * DAY, "Year": 365 * DAY}


def render_span_picker(connection: Connection, device: Device) -> Span:
    """Return the span that the URL selects, and draw the controls that change it."""
    site = get_site()
    span = clamp_span(device, _get_requested_span(connection, device))
    dates_key = f"dates-{device.id}-{span}"

    def handle_length_change() -> None:
        if length := _SPAN_LENGTHS.get(st.session_state["length"]):
            _set_chart_span(device, (span[1] - length, span[1]))

    def handle_dates_change() -> None:
        dates: tuple[date, ...] = st.session_state[dates_key]
        if len(dates) == 2:  # one date means that the user is still selecting the range
            _set_chart_span(device, site.time_formatter.get_day_span(*dates))

    st.session_state["length"] = next(
        (title for title, length in _SPAN_LENGTHS.items() if length == span[1] - span[0]), None
    )
    st.segmented_control(
        "Length",
        _SPAN_LENGTHS,
        key="length",
        on_change=handle_length_change,
        size="large",
        label_visibility="collapsed",
    )
    st.date_input(
        "Dates",
        span_to_dates(site, span),
        min_value=site.time_formatter.to_local(device.first_reading).date() - DAY,
        max_value=site.time_formatter.to_local(get_chart_end(device)).date(),
        key=dates_key,
        on_change=handle_dates_change,
        format="YYYY-MM-DD",
        label_visibility="collapsed",
        width=200,
    )
    targets = {"Earlier": shift_span(span, -0.8), "Later": shift_span(span, 0.8), "Zoom out": scale_span(span, 3)}
    for label, target in targets.items():
        st.button(label, on_click=_set_chart_span, args=(device, target), disabled=clamp_span(device, target) == span)
    return span


def _set_chart_span(device: Device, span: Span) -> None:
    """Store the span in the URL, so that a copied link shows the same chart."""
    set_query_span(clamp_span(device, span))


def _get_requested_span(connection: Connection, device: Device) -> Span:
    """Use the URL's `from` and `to`, else the week around `at`, else the span of `event`, else the last month."""
    if span := get_query_span():
        return span
    if center := get_query_time("at"):
        return center - 3 * DAY, center + 4 * DAY
    if event := get_requested_event(connection, device):
        return scale_span(get_event_chart_span(device, event), 1.5)
    return get_chart_end(device) - _SPAN_LENGTHS["Month"], get_chart_end(device)


def get_requested_event(connection: Connection, device: Device) -> StoredEvent | None:
    event = find_event(connection, get_query_int("event") or 0)
    return event if event and event.device_id == device.id else None

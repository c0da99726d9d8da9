"""The chart that Review and Device share, with the choices of what it shows. The URL holds them all."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

import streamlit as st

from monitor.core.enums import Kind
from monitor.core.time import DAY, WEEK, Span
from monitor.pipeline.events.descriptions import SignalName
from monitor.pipeline.registry import DETECTOR_SPECS, get_detector_title
from monitor.storage.database import Connection
from monitor.storage.device_types import list_sisters
from monitor.storage.devices import Device
from monitor.storage.event_queries import StoredEvent
from monitor.storage.settings import get_device_settings
from monitor.web.charts.options import MAX_CHART_SIGNALS, ChartOptions
from monitor.web.charts.scatter import Coloring, build_scatter_figure
from monitor.web.charts.signals import select_device_signals, select_event_signals
from monitor.web.charts.spans import scale_span
from monitor.web.charts.views import Chart, build_device_chart
from monitor.web.session import get_query_int, get_site
from monitor.web.site import get_signal_display_names
from monitor.web.templating import render_macro
from monitor.web.url_state import (
    bind_to_url,
    bind_url_choice,
    get_query_choices,
    get_query_span,
    render_url_checkbox,
    render_url_multiselect,
    set_query_span,
)
from monitor.web.views.investigation.span_dialog import mark_span, render_span_dialog
from monitor.web.widgets.charts import render_chart, render_scatter_chart

_MAX_OVERLAID_DEVICES = 8
# Whole weeks keep a weekly schedule aligned.
_EARLIER_OFFSETS = {"A day": DAY, "A week": WEEK, "4 weeks": 4 * WEEK, "A year": 52 * WEEK}
_AVERAGING_TITLES = {"step": "Each step", "day": "24 h means"}
_MIN_SMOOTHED_LENGTH, _MAX_UNSMOOTHED_LENGTH = 2 * WEEK, 60 * DAY


def render_investigation(
    connection: Connection,
    device: Device,
    span: Span,
    event: StoredEvent | None,
    *,
    is_event_page: bool = False,
    has_span_buttons: bool = False,
) -> tuple[Chart, Sequence[str]]:
    """Draw the chart with its toolbar, and return it with its signals. It opens on the signals of `event`, if any."""
    signal_names = get_signal_display_names(connection, device.id)
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        signals = _render_signal_picker(connection, device, signal_names, event)
        options = replace(_render_options(connection, device, signals), is_smoothed=_render_averaging(span, event))
        shows_scatter = len(signal_names) > 1 and st.toggle(
            "X against Y", **bind_to_url("xy", bool(get_query_int("xy")))
        )
        if has_span_buttons:
            st.button("Zoom out", on_click=set_query_span, args=[scale_span(span, 3)], size="small")
            st.button("Reset", on_click=set_query_span, args=[None], disabled=not get_query_span(), size="small")
    focused_event = event if is_event_page else None
    with st.container():  # keeps the position of the chart's element, which would otherwise be drawn again
        if shows_scatter:
            other_devices = options.other_devices or list_sisters(connection, device.id)[:_MAX_OVERLAID_DEVICES]
            _render_scatter(connection, [device, *other_devices], span, signal_names, signals, focused_event)

    chart = build_device_chart(connection, device, span, get_site().time_formatter, options, focused_event)
    chart_id = f"event {focused_event.id}" if focused_event else f"device {device.id}"
    render_chart(chart, "chart", chart_id, mark_span)
    render_macro("investigation", "chart_legend", chart=chart, options=options)
    render_span_dialog(device, signals)
    return chart, signals


def _render_signal_picker(
    connection: Connection, device: Device, signal_names: Mapping[str, SignalName], event: StoredEvent | None
) -> list[str]:
    """Return the signals of the URL parameter `show`, or else the default ones."""
    signals = get_query_choices("show", signal_names)[:MAX_CHART_SIGNALS]
    if not signals and event:
        signals = select_event_signals(connection, device, signal_names, event)
    signals = signals or select_device_signals(connection, device, signal_names)
    with st.popover("Signals", size="small"), st.container(width=420):
        st.multiselect(
            "Signals to chart",
            signal_names,
            format_func=lambda signal: signal_names[signal].label,
            max_selections=MAX_CHART_SIGNALS,
            **bind_to_url("show", signals),
        )
    return signals


def _render_options(connection: Connection, device: Device, signals: list[str]) -> ChartOptions:
    site = get_site()
    detectors = [name for name in get_device_settings(connection, device.id).detectors if name in DETECTOR_SPECS]
    with st.popover("Compare", size="small"), st.container(width=340):
        shows_sisters = render_url_checkbox("Sister devices", "sisters")
        sisters = list_sisters(connection, device.id) if shows_sisters else []
        if shows_sisters and not sisters:
            st.caption("This device has no sisters. Choose other devices instead.")
        other_ids = render_url_multiselect(
            "Other devices", "with", site.devices, site.get_unique_title, placeholder="None"
        )
        earlier_binding = bind_url_choice("earlier", _EARLIER_OFFSETS, None)
        earlier = st.pills("The same device, earlier by", _EARLIER_OFFSETS, **earlier_binding)
        shows_residuals = render_url_checkbox("Residuals: actual less predicted", "residuals")
        unfolds_detectors = render_url_checkbox("Each detector's score and threshold", "scores")
        explaining_detector = st.selectbox(
            "Explain by a detector",
            detectors,
            None,
            get_detector_title,
            placeholder="The one that saw it",
            **bind_url_choice("explain", detectors, None),
        )
    other_devices = {other.id: other for other in (*map(site.devices.__getitem__, other_ids), *sisters)}
    other_devices.pop(device.id, None)
    return ChartOptions(
        signals,
        explaining_detector,
        list(other_devices.values())[:_MAX_OVERLAID_DEVICES],
        _EARLIER_OFFSETS[earlier] if earlier else None,
        shows_residuals,
        unfolds_detectors,
    )


def _render_averaging(span: Span, event: StoredEvent | None) -> bool:
    """Return whether to draw 24-hour means. That is the default on a long chart, unless it would hide the event."""
    if span[1] - span[0] < _MIN_SMOOTHED_LENGTH:
        return False
    is_default = span[1] - span[0] > _MAX_UNSMOOTHED_LENGTH and not (
        event and (event.is_stop or event.kind == Kind.DATA)
    )
    binding = bind_url_choice("mean", _AVERAGING_TITLES, "day" if is_default else "step")
    choice = st.segmented_control(
        "Means",
        _AVERAGING_TITLES,
        required=True,
        format_func=_AVERAGING_TITLES.__getitem__,
        label_visibility="collapsed",
        size="small",
        **binding,
    )
    return bool(choice == "day")


def _render_scatter(
    connection: Connection,
    devices: Sequence[Device],
    span: Span,
    signal_names: Mapping[str, SignalName],
    charted_signals: Sequence[str],
    event: StoredEvent | None,
) -> None:
    """By default, plot the first charted signal against the second, which is usually the load or an input."""

    def render_axis_picker(name: str, options: list[str], default: str) -> str:
        binding = bind_url_choice(name, options, default)
        signal: str = st.selectbox(
            name.upper(), options, format_func=lambda signal: signal_names[signal].label, width=230, **binding
        )
        return signal

    with st.container(horizontal=True, vertical_alignment="bottom"):
        y_signal = render_axis_picker("y", list(signal_names), charted_signals[0])
        x_options = [signal for signal in signal_names if signal != y_signal]
        x_default = next((signal for signal in charted_signals if signal != y_signal), x_options[0])
        x_signal = render_axis_picker("x", x_options, x_default)
        colorings: tuple[Coloring, ...] = get_args(Coloring)
        binding = bind_url_choice("color", colorings, "event")
        coloring = st.segmented_control("Colour by", colorings, required=True, format_func=str.capitalize, **binding)
    axes = {signal: signal_names[signal] for signal in (x_signal, y_signal)}
    render_scatter_chart(
        build_scatter_figure(connection, devices, span, axes, coloring or "event", event, get_site().time_formatter)
    )

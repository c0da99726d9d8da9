"""The dialog that a drag over a chart opens: it measures, zooms, labels or searches a span, and edits its events."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import streamlit as st

from monitor.core.enums import Kind, Role, Verdict
from monitor.core.formatting import format_title
from monitor.core.models import NewLabel
from monitor.core.time import Span
from monitor.errors import Refusal
from monitor.feedback.span_search import MAX_OTHER_DEVICES, find_similar_spans
from monitor.review.editing import merge_events, resize_event, split_event
from monitor.review.statistics import compute_span_statistics
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.label_queries import list_label_versions
from monitor.storage.labels import create_label
from monitor.web.charts.spans import MAX_CHART_STEPS, clamp_span
from monitor.web.forms import Form, format_refusal
from monitor.web.session import create_form_key, get_author, get_site, has_role, is_first_page_run, write_transaction
from monitor.web.site import get_database, get_signal_display_names
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import get_query, set_query_span
from monitor.web.views.verdicts.fields import LabelFields, describe_verdict_effects, render_verdict_buttons
from monitor.web.views.verdicts.suppressions import render_suppression_offer
from monitor.web.widgets.times import render_span_fields

_SPAN_VERDICTS = [
    Verdict.FAULT,
    Verdict.SENSOR_FAULT,
    Verdict.NORMAL,
    Verdict.EXPECTED,
    Verdict.NEW_NORMAL,
    Verdict.FALSE_ALARM,
    Verdict.UNSURE,
]
_MAX_SPAN_EVENTS = 100
_MAX_EDITABLE_EVENTS = 3  # a span with more events offers only to merge them
_MARKED_SPAN_KEY = "marked_span"


@dataclass(frozen=True)
class _MarkedSpan:
    span: Span
    key: str  # the prefix of its dialog's widget keys
    query: dict[str, object]  # the URL's parameters when it was marked


def render_span_suppression_offer(connection: Connection, device: Device) -> None:
    """Offer a suppression for the label that this session last saved on a dragged span, if that is on `device`."""
    versions = list_label_versions(connection, st.session_state.get("span_label_id", 0))
    if versions and versions[-1].device_id == device.id:
        render_suppression_offer(connection, versions[-1], None)


def mark_span(span: Span) -> None:
    """Open the dialog on `span`. It stays open through reruns, until it is dismissed or saved, or the URL changes."""
    st.session_state[_MARKED_SPAN_KEY] = _MarkedSpan(span, create_form_key("span"), get_query())


def render_span_dialog(device: Device, charted_signals: Sequence[str]) -> None:
    marked: _MarkedSpan | None = st.session_state.get(_MARKED_SPAN_KEY)
    if marked is None:
        return
    if is_first_page_run() or marked.query != get_query():
        _close_dialog(marked.key)
        return
    # `on_dismiss` causes a rerun, which removes the fields. Without it, the next dialog would at first show them.
    dialog = st.dialog("Marked span", width="medium", on_dismiss=partial(_close_dialog, marked.key))
    dialog(_render_dialog_content)(device, marked.span, charted_signals, marked.key)


def _close_dialog(key: str) -> None:
    """A dismissal and the next drag can reach the server in one rerun, so leave a dialog with another `key` open."""
    if (marked := st.session_state.get(_MARKED_SPAN_KEY)) and marked.key == key:
        del st.session_state[_MARKED_SPAN_KEY]


def _write_and_close(form: Form, message: str) -> AbstractContextManager[Connection]:
    return write_transaction(message, form=form, on_commit=partial(st.session_state.pop, _MARKED_SPAN_KEY, None))


def _render_dialog_content(device: Device, dragged_span: Span, charted_signals: Sequence[str], key: str) -> None:
    form = Form()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        span = render_span_fields(form, dragged_span, key)
        if st.button("Zoom in", icon=":material/zoom_in:", disabled=span[0] >= span[1]):
            set_query_span(clamp_span(device, span))
            _close_dialog(key)
            st.rerun()
    render_macro("device", "span_summary", span=span, device=device)
    with get_database().read() as connection:
        event_filter = EventFilter(device_ids=[device.id], overlapping=span)
        events = list_newest_events(connection, event_filter, _MAX_SPAN_EVENTS)[::-1]
        if timedelta() < span[1] - span[0] <= MAX_CHART_STEPS * device.step:
            _render_statistics(connection, device, span, charted_signals)
    if st.toggle("Find similar spans", key=f"{key}-search"):
        _render_similar_span_search(device, span, events, charted_signals)
    elif has_role(Role.EXPERT):
        _render_label_form(form, device, span, key)
        if events:
            _render_event_editing(form, events, span)


def _render_statistics(connection: Connection, device: Device, span: Span, signals: Sequence[str]) -> None:
    signal_names = get_signal_display_names(connection, device.id)
    statistics = compute_span_statistics(connection, device, span, signals)
    render_macro("investigation", "span_statistics", rows=zip(map(signal_names.get, signals), statistics, strict=True))


def _render_similar_span_search(
    device: Device, span: Span, events: Sequence[StoredEvent], charted_signals: Sequence[str]
) -> None:
    """By default, compare the primary signals of the span's `events`, or `charted_signals` if there are none."""
    with get_database().read() as connection:
        signal_names = get_signal_display_names(connection, device.id)
        primary_signals = [event.signals[0]["signal"] for event in events if event.signals]
        defaults = [signal for signal in dict.fromkeys(primary_signals or charted_signals) if signal in signal_names]
        signals = st.multiselect(
            "Compare these signals", signal_names, defaults, lambda signal: signal_names[signal].label
        )
        include_other_devices = st.checkbox(f"Also on up to {MAX_OTHER_DEVICES} other devices that have them", True)
        try:
            matches = find_similar_spans(connection, device, span, signals, include_other_devices)
            render_macro("device", "similar_spans_table", matches=matches)
        except Refusal as refusal:
            render_notice(format_refusal(refusal))


def _render_label_form(form: Form, device: Device, span: Span, key: str) -> None:
    fields = LabelFields(key)
    with get_database().read() as connection:
        effects = describe_verdict_effects(connection, device.id)
        fields.render_note_field()
        with st.expander("Signals, keyword, cause and fix"):
            fields.render_detail_fields(connection, get_signal_display_names(connection, device.id))
    with st.container(horizontal=True, gap="xsmall"):
        verdict = render_verdict_buttons("span", _SPAN_VERDICTS)
    if verdict:
        label = NewLabel(
            device_id=device.id, start=span[0], end=span[1], verdict=verdict, author=get_author(), **fields.get_values()
        )
        with _write_and_close(form, f"Saved: {format_title(verdict)}. {effects[verdict]}") as connection:
            st.session_state["span_label_id"] = create_label(connection, label)


def _render_event_editing(form: Form, events: Sequence[StoredEvent], span: Span) -> None:
    """Offer to merge the events of each kind, and to resize each event to `span` or split it at an end of `span`."""
    st.subheader("Or correct the events in it")
    for kind in Kind:
        event_ids = [event.id for event in events if event.kind == kind]
        if len(event_ids) > 1 and st.button(f"Merge the {len(event_ids)} {kind} events"):
            with _write_and_close(form, "The events are merged") as connection:
                merge_events(connection, event_ids, get_author())
    if len(events) > _MAX_EDITABLE_EVENTS:
        return
    for event in events:
        render_macro("components", "event_line", event=event)
        with st.container(horizontal=True, gap="xsmall"):
            if st.button("Use the span as its bounds", f"resize-{event.id}"):
                with _write_and_close(form, "The bounds are changed") as connection:
                    resize_event(connection, event.id, span, get_author())
            for split_time in dict.fromkeys(span):
                if event.start < split_time < event.end:
                    _render_split_button(event, split_time)


def _render_split_button(event: StoredEvent, split_time: datetime) -> None:
    if st.button(f"Split at {get_site().time_formatter.format_time(split_time)}", f"split-{event.id}-{split_time}"):
        with _write_and_close(Form(), "The event is split") as connection:
            split_event(connection, event.id, split_time, get_author())

"""The Quality tab: each signal's gaps, frozen spans and bad readings."""

from datetime import timedelta

import streamlit as st

from monitor.core.names import PROBLEMS
from monitor.core.time import DAY, Span, get_current_time
from monitor.pipeline.preprocessing.quality import list_bad_reading_hours, summarize_quality
from monitor.storage.readings import count_duplicate_timestamps, read_readings
from monitor.storage.series import read_series
from monitor.web.session import get_site
from monitor.web.site import PERIOD_PRESET_DAYS, get_database, get_signal_display_names
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import bind_url_choice, render_pager
from monitor.web.widgets.devices import render_device_picker

_SIGNALS_PER_PAGE = 15


def render_quality_tab() -> None:
    if not get_site().devices:
        render_notice("There are no readings yet.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        device = render_device_picker()
        period = st.segmented_control(
            "Period",
            PERIOD_PRESET_DAYS,
            required=True,
            label_visibility="collapsed",
            **bind_url_choice("period", PERIOD_PRESET_DAYS, "30 days"),
        )
    # For an overdue live device, the time since its last reading counts as a gap.
    end = get_current_time() if device.is_overdue(timedelta(0)) else device.last_reading + timedelta(seconds=1)
    span = max(end - PERIOD_PRESET_DAYS[period] * DAY, device.first_reading), end
    table_container = st.container()  # above the pager, which must be rendered first to select the rows
    with get_database().read() as connection:
        display_names = get_signal_display_names(connection, device.id)
        duplicate_counts = count_duplicate_timestamps(connection, device.name, *span)
        problems, rows = read_series(connection, device, PROBLEMS, *span), []
        for signal in list(display_names)[render_pager(len(display_names), _SIGNALS_PER_PAGE)]:
            quality = summarize_quality(read_readings(connection, device.name, signal, *span), span)
            bad_hours = list_bad_reading_hours(problems, signal, device.step)
            rows.append((display_names[signal], quality, bad_hours, duplicate_counts.get(signal, 0)))
    with table_container:
        render_macro("data", "quality_table", device=device, rows=rows, span=span, select_longest=_select_longest_spans)


def _select_longest_spans(spans: list[Span], count: int) -> list[Span]:
    return sorted(spans, key=lambda span: span[1] - span[0], reverse=True)[:count]

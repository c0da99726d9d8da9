"""The tabs Device, Signals and Maintenance. A field's label is its `title` in `monitor.settings.models`."""

from functools import partial
from typing import Any, Literal, get_args

import streamlit as st

from monitor.settings.models import DeviceSettings, Period, SignalKind, SignalSettings, validate_settings
from monitor.web.forms import Form
from monitor.web.page_text import get_setting_title
from monitor.web.session import get_site
from monitor.web.site import span_to_dates
from monitor.web.templating import render_macro
from monitor.web.views.settings.changes import (
    AUTOMATIC_KIND,
    NUMBER_COLUMN_TITLES,
    build_signal_rows,
    diff_signal_rows,
    drop_unchanged_values,
)
from monitor.web.views.settings.editor import (
    SettingsEditor,
    render_literal_select,
    render_number_setting,
    render_remove_button,
)
from monitor.web.widgets.times import MIN_INPUT_TIME

_STEP_MINUTES_OPTIONS = (1, 5, 10, 15, 30, 60, 120, 240, 360)
_MAX_NAME_LENGTH = 100
_MAX_UNSCROLLED_ROWS = 30


def render_general_form(editor: SettingsEditor) -> None:
    settings, form = editor.settings, Form()
    with st.form(editor.make_widget_key("general"), border=False):
        left, middle, right = st.columns(3)
        label = left.text_input(
            get_setting_title("label"), settings.label, _MAX_NAME_LENGTH, placeholder=editor.device.name
        )
        values: dict[str, Any] = {
            "label": label.strip(),
            "area": middle.text_input(get_setting_title("area"), settings.area, _MAX_NAME_LENGTH).strip(),
        }
        with right:
            values["criticality"] = render_literal_select(
                settings, "criticality", "Raises or lowers its events in the queue."
            )
        left, middle, _ = st.columns(3)
        step_options = sorted({*_STEP_MINUTES_OPTIONS, settings.step_minutes})
        values["step_minutes"] = form.render_field(
            "step_minutes",
            st.selectbox,
            get_setting_title("step_minutes"),
            step_options,
            step_options.index(settings.step_minutes),
            help="Readings are averaged over it. A change analyses the whole history again.",
            parent=left,
        )
        values["silence_hours"] = render_number_setting(form, middle, settings, "silence_hours")
        values |= _render_stop_fields(editor, form)
        values |= _render_training_fields(settings, form)
        editor.render_save_button(form, partial(drop_unchanged_values, settings, values))


def _render_stop_fields(editor: SettingsEditor, form: Form) -> dict[str, Any]:
    running = editor.settings.running
    left, middle, right = st.columns(3)
    options = ["", *editor.units]
    signal = left.selectbox(
        "It runs while this signal…",
        options,
        index=options.index(running.signal) if running and running.signal in options else 0,
        format_func=lambda option: editor.get_signal_title(option) or "Infer stops from the data",
    )
    above = middle.number_input("…is above", value=float(running.above if running else 0), format="%g")
    return {
        "running": {"signal": signal, "above": above} if signal else None,
        "starting_hours": render_number_setting(form, right, editor.settings, "starting_hours"),
    }


def _render_training_fields(settings: DeviceSettings, form: Form) -> dict[str, Any]:
    site, period = get_site(), settings.healthy_period
    left, middle, right = st.columns(3)
    values: dict[str, Any] = {
        "relearn_days": render_number_setting(form, left, settings, "relearn_days"),
        "quarantine_days": render_number_setting(form, middle, settings, "quarantine_days"),
    }
    stored_dates = span_to_dates(site, (period.start, period.end)) if period else ()
    dates = form.render_field(
        "healthy_period",
        st.date_input,
        "Learn only from this healthy period",
        list(stored_dates),
        MIN_INPUT_TIME,
        parent=right,
        format="YYYY-MM-DD",
    )
    if dates != stored_dates:  # otherwise a stored period that does not start and end at midnight would change
        span = site.time_formatter.get_day_span(dates[0], dates[-1]) if dates else None
        values["healthy_period"] = span and {"start": span[0], "end": span[1]}
    return values


def render_signals_form(editor: SettingsEditor) -> None:
    rows, config = build_signal_rows(editor.settings, editor.units), st.column_config
    columns = {
        "signal": config.TextColumn("Signal", disabled=True),
        "label": config.TextColumn(get_setting_title("label", SignalSettings)),
        "unit": config.TextColumn(get_setting_title("unit", SignalSettings)),
        "main": config.CheckboxColumn(get_setting_title("main", SignalSettings)),
        "kind": config.SelectboxColumn(
            get_setting_title("kind", SignalSettings), options=[AUTOMATIC_KIND, *get_args(SignalKind)], required=True
        ),
        # A NumberColumn would silently discard "4,5".
        **{column: config.TextColumn(title, alignment="right") for column, title in NUMBER_COLUMN_TITLES.items()},
    }
    with st.form(editor.make_widget_key("signals"), border=False):
        st.caption(
            "Double-click a cell to change it. A reading past a limit raises an event; an impossible one is bad data. "
            "A slow signal's last reading stands for its hold."
        )
        form, key = Form(default_field="signals"), editor.make_widget_key("signal-table")
        height: Literal["content", "auto"] = "content" if len(rows) <= _MAX_UNSCROLLED_ROWS else "auto"
        edited_rows = form.render_field(
            "signals",
            lambda _: st.data_editor(
                rows, hide_index=True, column_config=columns, placeholder="", height=height, key=key
            ),
            "Signals",
        )
        editor.render_save_button(form, partial(diff_signal_rows, rows, edited_rows, editor.units))


def render_maintenance_form(editor: SettingsEditor) -> None:
    st.caption("Events inside a maintenance window are set aside. One in the past is applied to its hours.")
    windows = editor.read_current_settings().maintenance
    for index, window in enumerate(windows):
        with st.container(horizontal=True, vertical_alignment="center", width=900):
            render_macro("settings", "maintenance_item", window=window)
            render_remove_button(editor, "maintenance", windows, index)
    with st.form(editor.make_widget_key("maintenance"), width=900):
        form, window_values = Form(default_field="end"), {}
        for name, label, column in zip(("start", "end"), ("From", "To"), st.columns(2), strict=True):
            local_time = form.render_field(
                name,
                st.datetime_input,
                f"{label}, in the site's zone",
                None,
                MIN_INPUT_TIME,
                parent=column,
                format="YYYY-MM-DD",
            )
            window_values[name] = local_time and get_site().time_formatter.to_utc(local_time)
        window_values["reason"] = st.text_input("Reason", max_chars=200, placeholder="Bearing change").strip()
        editor.render_save_button(
            form,
            lambda: {"maintenance": [*windows, validate_settings(Period, window_values)]},
            "Add the window",
            rescore=False,
        )

"""The Cases page: the list of cases, and one case with its form, its chart and its history."""

import re
from datetime import date, datetime
from functools import partial
from typing import Any

import streamlit as st

from monitor.alerts.case_alerts import list_personal_targets
from monitor.core.enums import OPEN_CASE_STATES, CaseState, Role
from monitor.core.formatting import format_title
from monitor.core.time import get_current_time
from monitor.review.cases import CASE_FIELD_TITLES, change_case, get_case_fields
from monitor.storage.cases import Case, CaseFilter, get_case_events, list_cases
from monitor.storage.database import Connection
from monitor.storage.settings import get_site_settings
from monitor.transfer.case_sheet import CaseSheet, read_case_sheet, render_case_sheet
from monitor.transfer.exports import build_cases_frame
from monitor.web.charts.spans import clamp_span
from monitor.web.forms import Form
from monitor.web.session import (
    create_form_key,
    get_author,
    get_form_baseline,
    get_site,
    has_role,
    reset_form_baseline,
    write_transaction,
)
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.url_state import bind_to_url, get_query_choices, get_query_span, render_pager, render_url_checkbox
from monitor.web.views.investigation.chart import render_investigation
from monitor.web.views.verdicts.fields import format_missing_recipient, render_person_select
from monitor.web.widgets.devices import render_area_filter, render_device_filter
from monitor.web.widgets.exports import render_export_menu
from monitor.web.widgets.times import MIN_INPUT_TIME

_PAGE_SIZE = 25
_MAX_TEXT_LENGTH = 2_000


def render_case_list(connection: Connection) -> None:
    """List the cases by due date. Without the URL parameters `state` and `id`, list the open ones."""
    site = get_site()
    toolbar = st.container(horizontal=True, gap="xsmall", vertical_alignment="center")
    with toolbar:
        case_ids = [int(text) for text in st.query_params.get_all("id") if re.fullmatch("[0-9]{1,18}", text)]
        default_states = [] if case_ids else list(OPEN_CASE_STATES)
        binding = bind_to_url("state", get_query_choices("state", CaseState) or default_states)
        states = st.pills(
            "State",
            list(CaseState),
            selection_mode="multi",
            format_func=format_title,
            label_visibility="collapsed",
            **binding,
        )
        case_filter = CaseFilter(
            ids=case_ids,
            states=states,
            areas=render_area_filter(site, width=200),
            device_ids=render_device_filter(site),
            owner=get_author() if render_url_checkbox("Mine", "mine") else "",
        )
        cases = sorted(list_cases(connection, case_filter), key=lambda case: (case.due or date.max, -case.id))
        render_export_menu(cases=partial(build_cases_frame, cases=cases))
    table_container = st.container()
    visible_cases = cases[render_pager(len(cases), _PAGE_SIZE)]
    with table_container:
        today = site.time_formatter.to_local(get_current_time()).date()
        events = get_case_events(connection, visible_cases)
        render_macro("cases", "case_table", cases=visible_cases, events=events, today=today)


def render_case(connection: Connection, case: Case) -> None:
    time_formatter, sheet = get_site().time_formatter, read_case_sheet(connection, case)

    def build_sheet() -> str:
        with get_database().read() as connection:
            return render_case_sheet(connection, case, time_formatter)

    with st.container(horizontal=True, vertical_alignment="center"):
        render_macro("cases", "heading", sheet=sheet)
        file_name = f"case-{case.id}.html"
        st.download_button(
            "Printable sheet", build_sheet, file_name, "text/html", on_click="ignore", icon=":material/print:"
        )
    if has_role(Role.REVIEWER):
        _render_case_form(connection, sheet)
    else:
        render_macro("cases", "facts", sheet=sheet)
    render_macro("cases", "recovery", sheet=sheet)
    if sheet.span:
        device = get_site().devices[case.device_id]
        span = clamp_span(device, get_query_span() or sheet.span)
        render_investigation(connection, device, span, sheet.events[0], has_span_buttons=True)
    render_macro("cases", "records", sheet=sheet)


def _render_case_form(connection: Connection, sheet: CaseSheet) -> None:
    """Only changed fields are saved, so a concurrent change to another field stays."""
    form_name, titles = f"case-{sheet.case.id}", CASE_FIELD_TITLES
    key, initial = get_form_baseline(form_name, (create_form_key("case"), get_case_fields(connection, sheet.case)))
    values: dict[str, Any] = {}
    form = Form()
    with st.form(key):
        with st.container(horizontal=True):
            title = form.render_field(
                "title", st.text_input, titles["title"], initial["title"], _MAX_TEXT_LENGTH, key=f"{key}-title"
            )
            values["title"] = title.strip()
            values["state"] = st.segmented_control(
                titles["state"],
                list(CaseState),
                default=initial["state"],
                required=True,
                format_func=format_title,
                key=f"{key}-state",
                wrap=True,
            )
        owner_column, due_column, order_column = st.columns(3)
        with owner_column:
            owner = render_person_select(
                connection, titles["owner"], initial["owner"], key=f"{key}-owner", placeholder="Nobody"
            )
        values["owner"] = owner or ""
        st.session_state.setdefault(f"{key}-due", initial["due"])  # only a field without a default can be cleared
        values["due"] = due_column.date_input(titles["due"], None, format="YYYY-MM-DD", key=f"{key}-due")
        values["work_order"] = order_column.text_input(
            titles["work_order"], initial["work_order"], _MAX_TEXT_LENGTH, key=f"{key}-order"
        ).strip()
        if initial["owner"] and not list_personal_targets(get_site_settings(connection), initial["owner"]):
            render_macro("components", "caption", text=format_missing_recipient(initial["owner"]))
        time_column, signals_column, note_column = st.columns(3)
        with time_column:
            values["repaired_at"] = _render_repair_time(form, initial["repaired_at"], key)
        values["replaced_signals"] = form.render_field(
            "replaced_signals",
            st.multiselect,
            titles["replaced_signals"],
            sheet.signal_names,
            [signal for signal in initial["replaced_signals"] if signal in sheet.signal_names],
            lambda signal: sheet.signal_names[signal].label,
            key=f"{key}-signals",
            placeholder="Signals to relearn",
            parent=signals_column,
            help="The models learn the new level of these signals from the 13 days after the repair.",
        )
        note = note_column.text_input("Note", max_chars=_MAX_TEXT_LENGTH, key=f"{key}-note")
        if st.form_submit_button("Save the case", type="primary"):
            changes = {name: value for name, value in values.items() if value != initial[name]}
            on_commit = partial(reset_form_baseline, form_name)
            with write_transaction("The case is saved", form=form, on_commit=on_commit) as write_connection:
                change_case(write_connection, sheet.case.id, changes, get_author(), note)


def _render_repair_time(form: Form, stored_time: datetime | None, key: str) -> datetime | None:
    time_formatter = get_site().time_formatter
    local_time = stored_time and time_formatter.to_local(stored_time).replace(tzinfo=None, second=0, microsecond=0)
    entered = form.render_field(
        "repaired_at",
        st.datetime_input,
        CASE_FIELD_TITLES["repaired_at"],
        local_time,
        MIN_INPUT_TIME,
        format="YYYY-MM-DD",
        step=60,
        key=f"{key}-time",
        help="If empty, now.",
    )
    return stored_time if entered in (local_time, None) else time_formatter.to_utc(entered)

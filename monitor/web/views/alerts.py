"""The Alerts page: the status of each target, the forms that configure them, and waiting and sent messages."""

import zlib
from functools import partial
from typing import Any

import streamlit as st

from monitor.alerts.delivery import get_dashboard_url
from monitor.alerts.outbox import get_target_backlogs, list_closed_messages, list_waiting_alerts
from monitor.alerts.targets import (
    add_alert_target,
    change_alert_settings,
    change_alert_target,
    list_target_statuses,
    remove_alert_target,
    reset_target_backoffs,
    send_test_alert,
)
from monitor.core.enums import Severity
from monitor.errors import Refusal
from monitor.settings.alerts import ALERT_TOPICS, AlertTarget
from monitor.storage.settings import get_site_settings
from monitor.web.forms import Form, format_refusal
from monitor.web.session import flash_message, get_author, get_session_value, get_site, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice

_TOPIC_TITLES = {
    "events": "Events",
    "reminders": "Reminders",
    "digest": "Daily digest",
    "job": "Stopped worker or source",
    "cases": "Cases",
    "assignments": "Own cases and events",
    "report": "Monthly report",
}
_SEVERITY_TITLES = {Severity.LOW: "All", Severity.MEDIUM: "Medium and high", Severity.HIGH: "High"}
_MAX_WAITING_ALERTS_PER_TARGET = 5
_MAX_CLOSED_MESSAGES = 50
_EXAMPLE_URL = "mailto://relay?from=monitor@example.com&to=crew@example.com"
_SAVE_COUNT_KEY = "alert_target_save_count"


@st.fragment(run_every=5)
def render_target_list() -> None:
    with get_database().read() as connection:
        statuses = list_target_statuses(connection)
    render_macro(
        "alerts", "target_table", statuses=statuses, topic_titles=_TOPIC_TITLES, severity_titles=_SEVERITY_TITLES
    )


@st.fragment(run_every=5)
def render_alert_messages() -> None:
    with get_database().read() as connection:
        backlogs = [
            (backlog, list_waiting_alerts(connection, backlog.target, _MAX_WAITING_ALERTS_PER_TARGET))
            for backlog in get_target_backlogs(connection).values()
        ]
        closed_messages = list_closed_messages(connection, _MAX_CLOSED_MESSAGES)
    render_macro("alerts", "message_tables", backlogs=backlogs, closed_messages=closed_messages)


def render_target_editor() -> None:
    """Show the form of the target that the query parameter `target` names, or else the form for a new one."""
    name = st.query_params.get("target", "")
    with get_database().read() as connection:
        targets = get_site_settings(connection).alerts.targets
    if target := targets.get(name):
        with st.container(horizontal=True, vertical_alignment="center"):
            render_macro("alerts", "target_heading", name=name)
            if st.button("Send a test"):
                _send_test(name)
            st.button("Send what waits", on_click=_retry_targets)
            with st.popover("Remove"):
                st.button("Remove it, and what waits for it", on_click=_remove_target, args=[name])
        _render_target_form(name, target)
    else:
        if targets:
            render_notice("Choose a recipient to test, change or remove it.")
        with st.expander("Add a recipient", expanded=not targets):
            _render_target_form(None, AlertTarget(url="MONITOR_SECRET_NONE"))  # only its defaults are shown


def _render_target_form(existing_name: str | None, target: AlertTarget) -> None:
    # Streamlit retains a widget's value by key. A new key resets the form after a save or another user's change.
    checksum = zlib.crc32(f"{existing_name}{target}".encode())
    key = f"target-{get_session_value(_SAVE_COUNT_KEY, 0)}-{checksum}"
    form = Form(default_field="url")
    with st.form(key, border=False, enter_to_submit=False):
        with st.container(horizontal=True):
            # Any of these fields may hold a secret that was pasted by mistake.
            render_field = partial(form.render_field, is_secret=True)
            name = existing_name or render_field("name", st.text_input, "Name", key=f"{key}-name", width=200).strip()
            url = render_field(
                "url",
                st.text_input,
                "URL, or the variable that holds it",
                target.url if existing_name else "",
                key=f"{key}-url",
                placeholder=_EXAMPLE_URL,
            )
            password_variable = render_field(
                "password_variable",
                st.text_input,
                "Password variable",
                target.password_variable,
                key=f"{key}-password",
                placeholder="None",
                width=260,
            )
        render_macro("alerts", "url_help")
        filters = _render_filter_fields(form, target, key)
        is_submitted = st.form_submit_button("Save", type="primary")
    if is_submitted:
        values = {"url": url.strip(), "password_variable": password_variable.strip(), **filters}
        _save_target(form, name, values, is_new=existing_name is None)


def _render_filter_fields(form: Form, target: AlertTarget, form_key: str) -> dict[str, Any]:
    """Return the entered `areas`, `severity` and `topics`."""
    area_options = sorted({*get_site().areas, *target.areas})
    with st.container(horizontal=True):
        areas = st.multiselect("Areas", area_options, target.areas, key=f"{form_key}-areas", placeholder="All areas")
        severity = st.selectbox(
            "Severity",
            list(Severity),
            index=list(Severity).index(target.severity),
            format_func=_SEVERITY_TITLES.__getitem__,
            key=f"{form_key}-severity",
            width=200,
        )
    topics = form.render_field(
        "topics",
        st.pills,
        "Sends",
        ALERT_TOPICS,
        selection_mode="multi",
        default=list(target.topics),
        format_func=_TOPIC_TITLES.__getitem__,
        key=f"{form_key}-topics",
        wrap=True,
    )
    return {"areas": areas, "severity": severity, "topics": topics}


def _save_target(form: Form, name: str, values: dict[str, Any], is_new: bool) -> None:
    def open_saved_target() -> None:
        st.session_state[_SAVE_COUNT_KEY] += 1
        st.query_params["target"] = name

    save = add_alert_target if is_new else change_alert_target
    success_message = "The recipient is saved. Send it a test."
    with write_transaction(success_message, form=form, on_commit=open_saved_target) as connection:
        if not values["topics"]:
            raise Refusal("Choose what the recipient is sent, or remove it.", field="topics")
        save(connection, name, values, get_author())


def _send_test(name: str) -> None:
    try:
        with st.spinner("Sending"):
            send_test_alert(get_database(), name)
        flash_message("The test was sent.")
    except Refusal as refusal:
        flash_message(format_refusal(refusal), "error")
    st.rerun()


def _retry_targets() -> None:
    with write_transaction("What waits is tried again within seconds.") as connection:
        reset_target_backoffs(connection)


def _remove_target(name: str) -> None:
    with write_transaction("The recipient is removed.") as connection:
        remove_alert_target(connection, name, get_author())


def render_alert_settings() -> None:
    with get_database().read() as connection:
        settings = get_site_settings(connection).alerts
        dashboard_url = get_dashboard_url(connection, settings)
    key = f"alerts-{zlib.crc32(f'{settings.address}{settings.digest_hour}'.encode())}"
    form = Form()
    with st.expander("Links and the daily digest"), st.form(key, border=False):
        with st.container(horizontal=True):
            label = "Where people open this dashboard"
            address = form.render_field(
                "address", st.text_input, label, settings.address, key=f"{key}-address", placeholder=dashboard_url
            )
            hour = st.selectbox(
                "Digest at, in site time", range(24), settings.digest_hour, "{:02}:00".format, f"{key}-hour", width=200
            )
        if st.form_submit_button("Apply"):
            with write_transaction("Saved", form=form) as connection:
                change_alert_settings(connection, {"address": address.strip(), "digest_hour": hour}, get_author())

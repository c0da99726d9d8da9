"""The forms of the Types page."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from monitor.core.enums import Role
from monitor.lifecycle.device_types import assign_type, change_type_settings, rename_type, split_type
from monitor.settings.models import DeviceSettings, validate_settings
from monitor.storage.device_types import DeviceType
from monitor.storage.devices import Device
from monitor.storage.runs import request_run
from monitor.storage.settings import get_site_settings
from monitor.transfer.signal_table import build_signal_table, import_signal_table
from monitor.web.forms import Form, read_uploaded_file, render_table_uploader
from monitor.web.session import flash_message, get_author, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.url_state import bind_url_choice
from monitor.web.views.settings.changes import drop_unchanged_values
from monitor.web.views.settings.editor import render_literal_select
from monitor.web.widgets.exports import render_export_menu

_FORM_WIDTH = 560


def render_type_editor(device_types: Sequence[DeviceType]) -> None:
    st.subheader("Change a type")
    types_by_name = {entry.name: entry for entry in device_types}
    binding = bind_url_choice("type", types_by_name, device_types[0].name)
    device_type = types_by_name[st.selectbox("Type", types_by_name, width=_FORM_WIDTH, **binding)]
    name = device_type.name
    rename_tab, split_tab, settings_tab = st.container(width=_FORM_WIDTH).tabs(["Name", "Split", "Settings"])
    with rename_tab, st.form(f"rename-{name}", border=False):
        form = Form(default_field="type")
        new_name = form.render_field("type", st.text_input, "New name", max_chars=100)
        _render_submit_button(form, "Rename", rename_type, name, new_name)
    with split_tab, st.form(f"split-{name}", border=False):
        form = Form(default_field="type")
        devices = _render_device_select(form, "Devices to move", [member.device for member in device_type.members])
        new_name = form.render_field("type", st.text_input, "Name of their new type", max_chars=100)
        _render_submit_button(form, "Split", split_type, name, new_name, devices)
    with settings_tab:
        _render_settings_form(name)


def _render_settings_form(type_name: str) -> None:
    with get_database().read() as connection:
        settings = validate_settings(DeviceSettings, get_site_settings(connection).get_inherited_settings(type_name))
    with st.form(f"settings-{type_name}", border=False):
        values: dict[str, Any] = {
            "compare_with_sisters": st.checkbox("Compare these devices with each other", settings.compare_with_sisters)
        }
        values["criticality"] = render_literal_select(settings, "criticality")
        _render_submit_button(Form(), "Save", change_type_settings, type_name, drop_unchanged_values(settings, values))


def render_assign_form() -> None:
    st.subheader("State a type")
    with st.form("assign", border=False, width=_FORM_WIDTH):
        form = Form(default_field="type")
        devices = _render_device_select(form, "Devices that are built alike", list(get_site().devices.values()))
        name = form.render_field("type", st.text_input, "Name of a new or existing type", max_chars=100)
        _render_submit_button(form, "Give them this type", assign_type, name, devices)


def render_signal_table() -> None:
    st.subheader("Signal settings")
    st.caption("One table has the names, kinds and limits of all signals, by type and device. An empty cell inherits.")
    render_export_menu(signals=build_signal_table)
    if not has_role(Role.EXPERT):
        return
    with st.form("signal-table", border=False, clear_on_submit=True, width=_FORM_WIDTH):
        form = Form(default_field="file", outcome="Nothing was imported.")
        file = render_table_uploader(form, "The edited table, as CSV or Excel")
        if st.form_submit_button("Import the table"):
            with write_transaction(form=form) as connection:
                flash_message(import_signal_table(connection, *read_uploaded_file(file), get_author()))
                request_run(connection, get_author())


def _render_device_select(form: Form, label: str, devices: Sequence[Device]) -> list[Device]:
    devices_by_id = {device.id: device for device in devices}
    device_ids = form.render_field(
        "devices", st.multiselect, label, devices_by_id, format_func=get_site().get_unique_title
    )
    return [devices_by_id[device_id] for device_id in device_ids]


def _render_submit_button(form: Form, label: str, change: Callable[..., None], *arguments: object) -> None:
    """On a click, call `change(connection, *arguments, author)` and request a run."""
    if st.form_submit_button(label, type="primary"):
        with write_transaction("Saved. The next run compares the sisters again.", form=form) as connection:
            change(connection, *arguments, get_author())
            request_run(connection, get_author())

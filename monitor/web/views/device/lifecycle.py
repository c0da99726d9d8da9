"""The Manage view of the Device page: renames, merges, retires and deletes the device, a signal or a span."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from monitor.core.enums import Role
from monitor.core.time import DAY
from monitor.errors import Refusal
from monitor.lifecycle.aliases import remove_device_alias, remove_signal_alias
from monitor.lifecycle.devices import (
    delete_device,
    describe_device_deletion,
    describe_device_merge,
    merge_devices,
    rename_device,
)
from monitor.lifecycle.retirement import reinstate_device, retire_device, set_signal_retired
from monitor.lifecycle.signals import (
    delete_signal,
    describe_signal_deletion,
    describe_signal_merge,
    merge_signals,
    rename_signal,
)
from monitor.lifecycle.spans import delete_span, describe_span_deletion
from monitor.storage.aliases import get_device_aliases, get_signal_aliases
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_signal_units
from monitor.storage.runs import request_run
from monitor.storage.settings import get_device_settings
from monitor.web.forms import Form, format_refusal
from monitor.web.session import flash_message, get_author, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import bind_url_choice

# Makes a change when it is called with a connection and the keyword `author`, and returns what it did.
Change = Callable[..., str]

_WIDTH = 900
_FIELD_WIDTH = 320


def render_manage_view(device: Device) -> None:
    if not has_role(Role.EXPERT):
        render_notice("Only an expert or an admin can rename, merge or retire a device, and only an admin can delete.")
        return
    with get_database().read() as connection:
        signals = list(get_signal_units(connection, device.id))
    with st.container(border=True, width=_WIDTH, key="manage-device"):
        _render_device_section(device)
    if device.retired_at or not signals:
        return
    with st.container(border=True, width=_WIDTH, key="manage-signal"):
        _render_signal_section(device, signals)
    if has_role(Role.ADMIN):
        with st.container(border=True, width=_WIDTH, key="manage-readings"):
            _render_span_section(device, signals)


def apply_change(change: Change, form: Form | None = None) -> None:
    """Make the change and rerun the page, or show why it was refused."""
    with write_transaction(form=form or Form()) as connection:
        flash_message(change(connection, author=get_author()))
        request_run(connection, get_author())


@st.dialog("This cannot be undone", width="medium", on_dismiss="rerun")
def open_confirmation_dialog(action: str, describe_effects: Callable[[Connection], list[str]], change: Change) -> None:
    try:
        with get_database().read() as connection:
            render_macro("lifecycle", "effect_list", effects=describe_effects(connection))
    except Refusal as refusal:
        render_notice(format_refusal(refusal), "error")
        return
    with st.container(horizontal=True):
        is_confirmed = st.button(action, type="primary")
        if st.button("Cancel"):
            st.rerun()
    if is_confirmed:
        apply_change(change)


def _render_device_section(device: Device) -> None:
    site, key = get_site(), f"manage-{device.id}-{device.name}"
    st.subheader("The device")
    _render_rename_form("New name of the device", device.name, key, partial(rename_device, device_id=device.id))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        other_ids = [other.id for other in site.devices.values() if other.id != device.id and not other.retired_at]
        target_id = st.selectbox(
            "Merge the device into", other_ids, None, site.get_unique_title, key=f"{key}-target", width=_FIELD_WIDTH
        )
        if st.button("Merge…", f"{key}-merge", disabled=target_id is None) and target_id:
            open_confirmation_dialog(
                "Merge the devices",
                partial(describe_device_merge, source=device, target=site.devices[target_id]),
                partial(_merge_and_select_target, source_id=device.id, target_id=target_id),
            )
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Reinstate the device" if device.retired_at else "Retire the device"):
            apply_change(partial(reinstate_device if device.retired_at else retire_device, device_id=device.id))
        if has_role(Role.ADMIN) and st.button("Delete the device…"):
            describe_effects = partial(describe_device_deletion, device=device)
            open_confirmation_dialog("Delete the device", describe_effects, partial(delete_device, device_id=device.id))
        st.caption("A retired device keeps its history, is not analysed, and raises nothing.")
    with get_database().read() as connection:
        aliases = {alias: name for alias, name in get_device_aliases(connection).items() if name == device.name}
    _render_aliases(aliases, remove_device_alias, key)


def _merge_and_select_target(connection: Connection, source_id: int, target_id: int, author: str) -> str:
    text = merge_devices(connection, source_id, target_id, author)
    st.query_params["id"] = str(target_id)
    return text


def _render_signal_section(device: Device, signals: list[str]) -> None:
    st.subheader("A signal")
    signal = st.selectbox(
        "Signal to change", signals, width=_FIELD_WIDTH, **bind_url_choice("signal", signals, signals[0])
    )
    key = f"manage-{device.id}-signal-{signal}"
    arguments: dict[str, Any] = {"device_id": device.id, "signal": signal}
    with get_database().read() as connection:
        is_retired = get_device_settings(connection, device.id).get_signal(signal).kind == "ignored"
        aliases = get_signal_aliases(connection, device.name)
    _render_rename_form("New name of the signal", signal, key, partial(rename_signal, **arguments))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        others = [other for other in signals if other != signal]
        target = st.selectbox("Merge the signal into", others, None, key=f"{key}-target", width=_FIELD_WIDTH)
        if st.button("Merge…", f"{key}-merge", disabled=target is None) and target:
            describe_effects = partial(describe_signal_merge, device=device, signal=signal, target=target)
            open_confirmation_dialog(
                "Merge the signals", describe_effects, partial(merge_signals, target=target, **arguments)
            )
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Reinstate the signal" if is_retired else "Retire the signal"):
            apply_change(partial(set_signal_retired, is_retired=not is_retired, **arguments))
        if has_role(Role.ADMIN) and st.button("Delete the signal…"):
            describe_effects = partial(describe_signal_deletion, device=device, signal=signal)
            open_confirmation_dialog("Delete the signal", describe_effects, partial(delete_signal, **arguments))
        st.caption("Any change to a signal has the history analysed again.")
    _render_aliases(aliases, partial(remove_signal_alias, device_id=device.id), key)


def _render_span_section(device: Device, signals: list[str]) -> None:
    time_formatter, key = get_site().time_formatter, f"manage-{device.id}-span"
    st.subheader("A span of readings")
    earliest, latest = (
        time_formatter.to_local(time).replace(tzinfo=None)
        for time in (device.first_reading - DAY, device.last_reading + DAY)
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        start, end = (
            st.datetime_input(
                f"{label}, in the site's zone", None, earliest, latest, format="YYYY-MM-DD", key=f"{key}-{label}"
            )
            for label in ("From", "To")
        )
        selected_signals = st.multiselect("Of these signals", signals, placeholder="All", key=f"{key}-signals")
        if st.button("Delete the readings…", disabled=not (start and end)) and start and end:
            span = time_formatter.to_utc(start), time_formatter.to_utc(end)
            open_confirmation_dialog(
                "Delete the readings",
                partial(describe_span_deletion, device=device, span=span, signals=selected_signals),
                partial(delete_span, device_id=device.id, span=span, signals=selected_signals),
            )


def _render_rename_form(label: str, name: str, key: str, rename: Change) -> None:
    form = Form(default_field="new_name")
    with st.form(f"{key}-rename", border=False):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            new_name = form.render_field("new_name", st.text_input, label, name, width=_FIELD_WIDTH)
            is_submitted = st.form_submit_button("Rename")
        if is_submitted:
            apply_change(partial(rename, new_name=new_name), form)


def _render_aliases(aliases: dict[str, str], remove_alias: Change, key: str) -> None:
    for index, (alias, name) in enumerate(aliases.items()):
        with st.container(horizontal=True, vertical_alignment="center"):
            render_macro("lifecycle", "alias_item", alias=alias, name=name)
            if st.button("Remove the former name", f"{key}-remove-alias-{index}", type="tertiary"):
                apply_change(partial(remove_alias, alias=alias))

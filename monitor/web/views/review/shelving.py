"""The form that shelves a device."""

import streamlit as st

from monitor.core.enums import Role
from monitor.core.time import DAY, HOUR, get_current_time
from monitor.review.verdicts import shelve_device, unshelve_device
from monitor.storage.devices import Device
from monitor.web.forms import Form
from monitor.web.session import get_author, get_site, has_role, write_transaction
from monitor.web.site import is_device_shelved
from monitor.web.templating import render_macro
from monitor.web.views.review.queue import discard_queue_snapshot

_MAX_REASON_LENGTH = 200
_SHELVING_DURATIONS = {
    "8 hours": 8 * HOUR,
    "1 day": DAY,
    "3 days": 3 * DAY,
    "1 week": 7 * DAY,
    "1 month": 30 * DAY,
    "3 months": 91 * DAY,
}


def render_shelving_form(device: Device) -> None:
    """Draw the form that keeps the device's events out of the queue for a time or, if it is shelved, ends that."""
    key, form, time_formatter = f"shelve-{device.id}", Form(), get_site().time_formatter

    def handle_unshelve() -> None:
        with write_transaction(f"{device.title} is back in the queue") as connection:
            unshelve_device(connection, device.id, get_author())

    if is_device_shelved(device):
        render_macro("verdict_form", "shelved_notice", device=device)
        if has_role(Role.REVIEWER):
            st.button("Put the device back in the queue", on_click=handle_unshelve)
        return
    with st.form(key, border=False):
        reason = form.render_field(
            "reason",
            st.text_input,
            "Reason to shelve the device",
            key=f"{key}-reason",
            max_chars=_MAX_REASON_LENGTH,
            placeholder="Overhaul, known fault…",
        )
        duration = st.selectbox("Shelve for", _SHELVING_DURATIONS, index=1, key=f"{key}-duration")
        day = form.render_field(
            "until", st.date_input, "Or until the start of this day", None, key=f"{key}-day", format="YYYY-MM-DD"
        )
        st.caption("Its events are still found, and join the queue when the time is up.")
        if st.form_submit_button("Shelve the device"):
            until = time_formatter.get_midnight(day) if day else get_current_time() + _SHELVING_DURATIONS[duration]
            message = f"{device.title} is shelved until {time_formatter.format_time(until)}"
            with write_transaction(message, form=form, on_commit=discard_queue_snapshot) as connection:
                shelve_device(connection, device.id, until, reason, get_author())

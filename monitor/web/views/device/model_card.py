"""The Model view of the Device page: the model card, with a button for each warning's fix."""

import zlib

import streamlit as st

from monitor.core.enums import Role
from monitor.model_card.card import build_model_card, is_analysis_pending
from monitor.model_card.checks import CardWarning
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_device_by_id, has_device
from monitor.web.session import has_role
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.views.data.upload import FIRST_UPLOAD_PARAMETER, render_upload_results
from monitor.web.views.device.lifecycle import apply_change, open_confirmation_dialog
from monitor.web.widgets.progress import get_job_progress


def render_model_view(device: Device) -> None:
    if FIRST_UPLOAD_PARAMETER in st.query_params:
        render_upload_results()
    with get_database().read() as connection:
        card = build_model_card(connection, device)
    render_macro("model_card", "summary", card=card)
    if card.is_outdated and device.state:  # the page itself shows the progress of a first analysis
        _poll_analysis(device)
    for index, warning in enumerate(card.warnings):
        _render_warning(warning, f"fix-{device.id}-{zlib.crc32(warning.fix.command.encode())}-{index}")
    if card.signals:
        render_macro("model_card", "mode_table", modes=card.modes, device=device)
        render_macro("model_card", "signal_table", signals=card.signals, device=device)


def _render_warning(warning: CardWarning, key: str) -> None:
    fix = warning.fix

    def apply_fix(connection: Connection, author: str) -> str:
        fix.apply(connection, author)
        return "Done"

    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        render_notice(warning.text, "warning")
        is_clicked = has_role(Role.EXPERT) and st.button(fix.title, key)
    if is_clicked and fix.describe_effects:
        open_confirmation_dialog(fix.title, fix.describe_effects, apply_fix)
    elif is_clicked:
        apply_change(apply_fix)


@st.fragment(run_every=2)
def _poll_analysis(device: Device) -> None:
    """Show the job's progress, and rerun the page once the card can be built."""
    with get_database().read() as connection:
        if not (
            has_device(connection, device.id)
            and is_analysis_pending(connection, get_device_by_id(connection, device.id))
        ):
            st.rerun()
        render_macro("components", "job_progress", **get_job_progress(connection))

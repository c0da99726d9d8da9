"""The Applied tab: the tunings that can be rolled back."""

import streamlit as st

from monitor.core.enums import Role
from monitor.storage.settings import list_settings_versions
from monitor.tuning.changes import roll_back_tuning, split_versions_at_tuning
from monitor.tuning.repository import list_tuned_device_ids, list_tunings
from monitor.web.session import flash_message, get_author, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import render_pager
from monitor.web.views.settings.history import describe_setting_changes

_TUNINGS_PER_PAGE = 10


def flash_applied(tuning_id: int) -> None:
    flash_message(f"Applied as tuning {tuning_id}. You can roll it back under Applied.")


def render_applied_tab() -> None:
    """List the tunings, newest first. Each shows the changes on its first device."""

    def roll_back(tuning_id: int) -> None:
        with write_transaction(f"Tuning {tuning_id} is rolled back. The next run restores the events.") as connection:
            roll_back_tuning(connection, tuning_id, get_author())

    site = get_site()
    list_container = st.container()  # above the pager
    with get_database().read() as connection:
        tunings = list_tunings(connection)
        if not tunings:
            render_notice("No tuning has been applied yet. Each one will be listed here, and can be rolled back.")
        for tuning in tunings[render_pager(len(tunings), _TUNINGS_PER_PAGE)]:
            device_id, *other_device_ids = list_tuned_device_ids(connection, tuning.id)
            previous, applied, _ = split_versions_at_tuning(list_settings_versions(connection, device_id), tuning.id)
            with list_container.container(horizontal=True, vertical_alignment="center", width=1000):
                render_macro(
                    "tuning",
                    "applied_tuning",
                    tuning=tuning,
                    device=site.devices[device_id],
                    other_device_count=len(other_device_ids),
                    changes=describe_setting_changes(previous.settings, applied.settings, site.time_formatter),
                )
                if has_role(Role.EXPERT) and not tuning.rolled_back_at:
                    st.button("Roll back", key=f"roll-back-{tuning.id}", on_click=roll_back, args=(tuning.id,))

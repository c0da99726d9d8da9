"""The Tuning page's tab for the settings that the whole site, or all devices of a type, inherit."""

from functools import partial

import streamlit as st

from monitor.configuration import configure_site
from monitor.core.enums import Role
from monitor.lifecycle.device_types import change_type_settings
from monitor.settings.models import DeviceSettings, SiteSettings, validate_settings
from monitor.storage.device_types import list_device_types
from monitor.storage.runs import request_run
from monitor.storage.settings import get_site_settings
from monitor.web.forms import Form
from monitor.web.page_text import get_setting_title
from monitor.web.session import get_author, get_form_baseline, has_role, reset_form_baseline, write_transaction
from monitor.web.site import get_database
from monitor.web.url_state import bind_url_choice
from monitor.web.views.settings.changes import drop_unchanged_values
from monitor.web.views.settings.editor import render_literal_select

_FORM_NAME = "defaults"
_WIDTH = 460


def render_defaults_tab() -> None:
    with get_database().read() as connection:
        site = get_form_baseline(_FORM_NAME, get_site_settings(connection))
        type_names = [device_type.name for device_type in list_device_types(connection)]
    type_name = st.selectbox(
        "Defaults of",
        ["", *type_names],
        format_func=lambda name: f"The type {name}" if name else "The whole site",
        width=_WIDTH,
        **bind_url_choice("type", type_names, ""),
    )
    inherited = validate_settings(DeviceSettings, site.get_inherited_settings(type_name))
    with st.form(f"{_FORM_NAME}-{type_name}", border=False, width=_WIDTH):
        sensitivity = render_literal_select(inherited, "sensitivity", "For devices without a choice of their own.")
        changes = drop_unchanged_values(inherited, {"sensitivity": sensitivity})
        if not type_name:
            learns = st.checkbox(
                get_setting_title("learn_from_verdicts", SiteSettings),
                site.learn_from_verdicts,
                help="Ranks the queue by earlier verdicts, and sets near-certain repeats of false alarms aside.",
            )
            changes |= drop_unchanged_values(site, {"learn_from_verdicts": learns})
        can_save = has_role(Role.EXPERT if type_name else Role.ADMIN)
        if st.form_submit_button("Save", type="primary", disabled=not can_save):
            on_commit = partial(reset_form_baseline, _FORM_NAME)
            with write_transaction("Saved", form=Form(), on_commit=on_commit) as connection:
                if type_name:
                    change_type_settings(connection, type_name, changes, get_author())
                else:
                    configure_site(connection, changes, get_author())
                request_run(connection, get_author())

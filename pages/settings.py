"""The Settings page: a device's settings with their change history, and the site's settings."""

import streamlit as st

from monitor.storage.settings import list_settings_versions
from monitor.web.session import get_site
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.url_state import render_url_tabs
from monitor.web.views.settings.device_forms import render_general_form, render_maintenance_form, render_signals_form
from monitor.web.views.settings.editor import render_form_tabs
from monitor.web.views.settings.expressions import render_formulas_form, render_modes_form
from monitor.web.views.settings.history import describe_settings_history
from monitor.web.views.settings.site_form import render_site_form
from monitor.web.widgets.devices import render_device_picker
from monitor.web.widgets.tabs import has_been_opened

DEVICE_FORMS = {
    "Device": render_general_form,
    "Signals": render_signals_form,
    "Formulas": render_formulas_form,
    "Modes": render_modes_form,
    "Maintenance": render_maintenance_form,
}
MAX_HISTORY_VERSIONS = 50

if st.query_params.get("tab") in ("Detectors", "Rules"):  # in 0.1.0, these tabs were on this page
    st.switch_page("pages/tuning.py", query_params=st.query_params.to_dict())

with st.container(horizontal=True, vertical_alignment="center"):
    st.title("Settings", width="content")
    device = render_device_picker() if get_site().devices else None

if device is None:
    render_site_form()
else:
    *form_tabs, history_tab, site_tab = render_url_tabs([*DEVICE_FORMS, "Changes", "Whole site"])
    render_form_tabs(device, form_tabs, DEVICE_FORMS)
    if history_tab.open:
        with history_tab, get_database().read() as connection:
            versions = list_settings_versions(connection, device.id)
            # One extra version is the baseline for the changes of the oldest one that is listed.
            history = describe_settings_history(versions[-MAX_HISTORY_VERSIONS - 1 :], get_site().time_formatter)
            render_macro("settings", "history_table", history=history[:MAX_HISTORY_VERSIONS])
    if has_been_opened(site_tab, "Whole site"):
        with site_tab:
            render_site_form()

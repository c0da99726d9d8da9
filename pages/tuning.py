"""The Tuning page: all that decides which events are raised, with previews, a search, and a comparison of detectors."""

import streamlit as st

from monitor.web.url_state import bind_url_choice, render_url_tabs
from monitor.web.views.data.page import render_welcome_if_empty
from monitor.web.views.settings.editor import render_form_tabs
from monitor.web.views.tuning.applied import render_applied_tab
from monitor.web.views.tuning.defaults import render_defaults_tab
from monitor.web.views.tuning.device_forms import render_detectors_form, render_rules_form
from monitor.web.views.tuning.preview import render_preview_tab
from monitor.web.views.tuning.results import render_results_tab
from monitor.web.views.tuning.search import render_search_tab
from monitor.web.widgets.devices import render_device_picker

WHOLE_SITE = "Whole site"
SCOPES = [WHOLE_SITE, "This device"]
DEVICE_FORMS = {"Detectors": render_detectors_form, "Rules": render_rules_form}

render_welcome_if_empty()
with st.container(horizontal=True, vertical_alignment="center"):
    st.title("Tuning", width="content")
    device = render_device_picker()

preview_tab, *form_tabs, defaults_tab, search_tab, results_tab, applied_tab = render_url_tabs(
    ["Preview", *DEVICE_FORMS, "Defaults", "Search", "Results", "Applied"]
)
render_form_tabs(device, form_tabs, DEVICE_FORMS)
if preview_tab.open:
    with preview_tab:
        render_preview_tab(device)
if defaults_tab.open:
    with defaults_tab:
        render_defaults_tab()
for tab, render_tab in ((search_tab, render_search_tab), (results_tab, render_results_tab)):
    if tab.open:
        with tab:
            toolbar = st.container(horizontal=True, vertical_alignment="center")
            scope = toolbar.segmented_control(
                "Devices",
                SCOPES,
                required=True,
                label_visibility="collapsed",
                **bind_url_choice("scope", SCOPES, WHOLE_SITE),
            )
            render_tab([] if scope == WHOLE_SITE else [device.id], toolbar)
if applied_tab.open:
    with applied_tab:
        render_applied_tab()

"""The Alerts page: targets, waiting alerts and sent messages."""

import streamlit as st

from monitor.core.enums import Role
from monitor.web.session import has_role
from monitor.web.templating import render_notice
from monitor.web.views.alerts import (
    render_alert_messages,
    render_alert_settings,
    render_target_editor,
    render_target_list,
)

st.title("Alerts")
render_target_list()
if has_role(Role.ADMIN):
    render_target_editor()
    render_alert_settings()
else:
    render_notice("An admin sets where alerts go.")
render_alert_messages()

"""The Types page: which devices are sisters, a type's settings, and the table of signal settings."""

import streamlit as st

from monitor.core.enums import Role
from monitor.storage.device_types import list_device_types
from monitor.web.session import has_role
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.views.settings.device_types import render_assign_form, render_signal_table, render_type_editor

st.title("Types")
with get_database().read() as connection:
    device_types = list_device_types(connection)
render_macro("device_types", "type_table", device_types=device_types)
if has_role(Role.EXPERT):
    if device_types:
        render_type_editor(device_types)
    render_assign_form()
else:
    render_notice("An expert or an admin can name, split and switch off types.")
render_signal_table()

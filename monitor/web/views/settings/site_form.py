"""The form of the site's settings."""

import math
from functools import partial

import streamlit as st

from monitor.configuration import configure_site
from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.settings.models import SiteSettings
from monitor.storage.settings import get_site_settings
from monitor.web.forms import Form
from monitor.web.page_text import get_setting_title
from monitor.web.session import get_author, get_form_baseline, has_role, reset_form_baseline, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_notice
from monitor.web.views.data.source_fields import TIMEZONE_NAMES
from monitor.web.views.settings.changes import drop_unchanged_values
from monitor.web.views.settings.editor import render_number_setting, render_optional_number


def render_site_form() -> None:
    with get_database().read() as connection:
        settings = get_form_baseline("site", get_site_settings(connection))
    if not has_role(Role.ADMIN):
        render_notice("Only an admin can change the site's settings.")
    form = Form()
    with st.form("site-settings", border=False, width=460):
        timezones = list(dict.fromkeys([*TIMEZONE_NAMES, settings.timezone]))
        timezone = st.selectbox(
            get_setting_title("timezone", SiteSettings), timezones, timezones.index(settings.timezone)
        )
        pass_minutes = render_number_setting(form, st.container(), settings, "pass_minutes")
        retention_days = form.render_field(
            "keep_readings_days",
            render_optional_number,
            get_setting_title("keep_readings_days", SiteSettings),
            settings.keep_readings_days,
            f"retention-{settings.keep_readings_days}",
            step=30,
            placeholder="For ever",
        )
        st.caption("Older readings are deleted, and cannot be brought back. Hourly values, events and labels stay.")
        is_deletion_confirmed = st.checkbox("Yes, delete the readings that are older")
        if not st.form_submit_button("Save", type="primary", disabled=not has_role(Role.ADMIN)):
            return
        shortens_retention = retention_days is not None and retention_days < (settings.keep_readings_days or math.inf)
        if shortens_retention and not is_deletion_confirmed:
            message = "Tick the box below to have older readings deleted, or empty the days."
            form.show_errors(Refusal(message, field="keep_readings_days"))
            return
        values = {
            "timezone": timezone,
            "pass_minutes": pass_minutes,
            "keep_readings_days": retention_days,
        }
        changes = drop_unchanged_values(settings, values)
        with write_transaction("Saved", form=form, on_commit=partial(reset_form_baseline, "site")) as connection:
            configure_site(connection, changes, get_author())

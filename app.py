"""The dashboard's ASGI application: its pages, HTTP routes and middleware. `monitor serve` runs it."""

import streamlit as st
from starlette.middleware import Middleware

from monitor.core.enums import Role
from monitor.web.auth.middleware import AuthMiddleware
from monitor.web.layout import render_script_error, run_dashboard
from monitor.web.routes import ROUTES
from monitor.web.session import has_role


def main() -> None:
    run_dashboard(
        {
            "": [
                st.Page("pages/fleet.py", title="Fleet", default=True),
                st.Page("pages/review.py", title="Review"),
                st.Page("pages/cases.py", title="Cases", visibility="hidden"),
                st.Page("pages/labels.py", title="Labels", visibility="hidden"),
                st.Page("pages/device.py", title="Device"),
                st.Page("pages/reports.py", title="Reports"),
                st.Page("pages/reports.py", title="Reports", url_path="history", visibility="hidden"),  # its 0.1.0 URL
                st.Page("pages/help.py", title="Help", visibility="hidden"),
            ],
            "Admin": [
                st.Page("pages/data.py", title="Data"),
                st.Page("pages/settings.py", title="Settings"),
                st.Page("pages/device_types.py", title="Types", url_path="types"),
                st.Page("pages/tuning.py", title="Tuning"),
                st.Page("pages/jobs.py", title="Jobs"),
                st.Page("pages/alerts.py", title="Alerts"),
                st.Page(
                    "pages/accounts.py", title="Accounts", visibility="visible" if has_role(Role.ADMIN) else "hidden"
                ),
            ],
        }
    )


app = st.App(main, routes=ROUTES, middleware=[Middleware(AuthMiddleware)], on_script_error=render_script_error)

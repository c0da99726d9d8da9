"""The Accounts page: user accounts, API tokens and the audit trail."""

import streamlit as st

from monitor.core.enums import Role
from monitor.web.session import has_role
from monitor.web.templating import render_notice
from monitor.web.url_state import render_independent_tabs
from monitor.web.views.accounts import render_accounts_tab, render_audit_tab, render_tokens_tab

st.title("Accounts")
if has_role(Role.ADMIN):
    render_independent_tabs(
        {"People": render_accounts_tab, "Tokens": render_tokens_tab, "Audit trail": render_audit_tab}
    )
else:
    render_notice("Accounts, tokens and the audit trail are for admins.")

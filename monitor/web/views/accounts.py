"""The Accounts page, for admins: user accounts, API tokens and the audit trail."""

from functools import partial
from itertools import islice

import streamlit as st

from monitor.auth.accounts import (
    Account,
    create_account,
    list_accounts,
    revoke_account_sessions,
    set_account_disabled,
    set_account_password,
    set_account_role,
)
from monitor.auth.audit import AuditTopic, iterate_audit_trail
from monitor.auth.credentials import MIN_PASSWORD_LENGTH
from monitor.auth.tokens import Token, create_api_token, list_api_tokens, revoke_api_token
from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.transfer.exports import build_audit_frame
from monitor.web.forms import Form
from monitor.web.session import get_author, get_query_int, get_session_value, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import bind_to_url, bind_url_choice, render_pager
from monitor.web.widgets.exports import render_export_menu

_ROLE_DESCRIPTIONS = {
    Role.VIEWER: "reads and exports",
    Role.REVIEWER: "also gives verdicts",
    Role.EXPERT: "also labels, tunes, loads data",
    Role.ADMIN: "also runs the site",
}
_PASSWORD_HINT = f"At least {MIN_PASSWORD_LENGTH} characters"
_AUDIT_PAGE_SIZE = 100
_MAX_AUDIT_PAGES = 1_000


def render_accounts_tab() -> None:
    """List the accounts, above a form for the one in the URL parameter `account`, or else for a new one."""
    with get_database().read() as connection:
        accounts = list_accounts(connection)
    render_macro("accounts", "account_table", accounts=accounts)
    selected_account = next((account for account in accounts if account.id == get_query_int("account")), None)
    with st.container(border=True):
        if selected_account:
            _render_edit_account_form(selected_account)
        else:
            _render_new_account_form(is_first=not accounts)


def _render_new_account_form(is_first: bool) -> None:
    key, form = f"account-{get_session_value('account_form_version', 0)}", Form()
    st.markdown("**Make the first account**" if is_first else "**Add an account**")
    with st.form(key, border=False):
        left, middle, right = st.columns(3)
        name = form.render_field("name", st.text_input, "Name", parent=left, key=f"{key}-name", autocomplete="off")
        with middle:
            password, repeated_password = _render_password_fields(form, key, "password", _PASSWORD_HINT)
        with right:
            role = _render_role_select(form, Role.ADMIN if is_first else Role.VIEWER, key, disabled=is_first)
        is_submitted = st.form_submit_button("Add the account", type="primary")
    if is_submitted:
        with write_transaction("The account is made.", form=form, on_commit=_reset_account_form) as connection:
            _check_repeated_password(password, repeated_password)
            create_account(connection, name.strip(), password, role, get_author())


def _render_edit_account_form(account: Account) -> None:
    key, form = f"account-{account.id}-{account.role}-{get_session_value('account_form_version', 0)}", Form()
    render_macro("accounts", "account_heading", account=account)
    with st.form(key, border=False):
        left, middle, _ = st.columns(3)
        with left:
            role = _render_role_select(form, account.role, key)
        with middle:
            password, repeated_password = _render_password_fields(form, key, "new password", "Empty: it stays")
        with st.container(horizontal=True):
            is_submitted = st.form_submit_button("Save", type="primary")
            st.form_submit_button("Sign out everywhere", on_click=_sign_out_account, args=[account])
            st.form_submit_button("Enable" if account.disabled else "Disable", on_click=_toggle_account, args=[account])
    if is_submitted:
        with write_transaction("The account is saved.", form=form, on_commit=_reset_account_form) as connection:
            _check_repeated_password(password, repeated_password)
            if role != account.role:
                set_account_role(connection, account.name, role, get_author())
            if password:
                set_account_password(connection, account.name, password, get_author())


def _render_password_fields(form: Form, key: str, noun: str, hint: str) -> tuple[str, str]:
    render_field = partial(form.render_field, type="password")
    return (
        render_field("password", st.text_input, noun.capitalize(), key=f"{key}-password", placeholder=hint),
        render_field("repeated_password", st.text_input, f"Repeat the {noun}", key=f"{key}-repeated"),
    )


def _check_repeated_password(password: str, repeated_password: str) -> None:
    if password != repeated_password:
        raise Refusal("The two passwords differ. Type them again.", field="repeated_password")


def _render_role_select(form: Form, default: Role, key: str, disabled: bool = False) -> Role:
    role: Role = form.render_field(
        "role",
        st.selectbox,
        "Role",
        Role,
        index=default.value,
        format_func=lambda role: f"{role.label.capitalize()}: {_ROLE_DESCRIPTIONS[role]}",
        key=f"{key}-role",
        disabled=disabled,
    )
    return role


def _reset_account_form() -> None:
    """The version is part of the widgets' keys, so Streamlit discards their values."""
    st.session_state["account_form_version"] += 1


def _sign_out_account(account: Account) -> None:
    with write_transaction(f"{account.name} is signed out.") as connection:
        revoke_account_sessions(connection, account.name, get_author())


def _toggle_account(account: Account) -> None:
    message = f"{account.name} can sign in." if account.disabled else f"{account.name} is disabled."
    with write_transaction(message) as connection:
        set_account_disabled(connection, account.name, not account.disabled, get_author())


def render_tokens_tab() -> None:
    """List the API tokens, above a form for a new one. The URL parameter `revoke` asks to confirm a revocation."""
    with get_database().read() as connection:
        tokens = list_api_tokens(connection)
    with st.container():
        if secret := st.session_state.pop("new_token_secret", None):
            render_notice("Copy the token now. It cannot be shown again.", "warning")
            st.code(secret, language=None)
        if token_to_revoke := next((token for token in tokens if token.id == get_query_int("revoke")), None):
            _render_revoke_confirmation(token_to_revoke)
    render_macro("accounts", "token_table", tokens=tokens)
    _render_token_form()


def _render_token_form() -> None:
    key, form = f"token-{get_session_value('token_form_version', 0)}", Form()

    def show_secret() -> None:
        st.session_state["new_token_secret"] = secret
        st.session_state["token_form_version"] += 1

    with st.form(key):
        st.markdown("**Add a token**")
        left, middle, right = st.columns(3)
        hint = "The program that will use it"
        name = form.render_field(
            "name", st.text_input, "Name", parent=left, key=f"{key}-name", placeholder=hint, autocomplete="off"
        )
        with middle:
            role = _render_role_select(form, Role.VIEWER, key)
        days = form.render_field(
            "days",
            st.number_input,
            "Days",
            value=None,
            step=1,
            parent=right,
            key=f"{key}-days",
            placeholder="Until it is revoked",
        )
        if st.form_submit_button("Add the token", type="primary"):
            with write_transaction(form=form, on_commit=show_secret) as connection:
                secret = create_api_token(connection, name.strip(), role, days, get_author())


def _render_revoke_confirmation(token: Token) -> None:
    with st.container(border=True):
        render_notice(f"Programs that use the token {token.name} will be refused from now on.")
        with st.container(horizontal=True):
            st.button("Revoke the token", type="primary", on_click=_revoke_token, args=[token])
            st.button("Keep it", on_click=_close_revoke_confirmation)


def _close_revoke_confirmation() -> None:
    st.query_params.pop("revoke", None)


def _revoke_token(token: Token) -> None:
    _close_revoke_confirmation()
    with write_transaction("The token is revoked.") as connection:
        revoke_api_token(connection, token.name, get_author())


def render_audit_tab() -> None:
    with get_database().read() as connection:
        actor_names = [account.name for account in list_accounts(connection)]
        actor_names += [token.actor.name for token in list_api_tokens(connection)]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        topic_binding = bind_url_choice("topic", AuditTopic, None)
        topic = st.selectbox("Topic", AuditTopic, None, str.capitalize, placeholder="All", width=200, **topic_binding)
        person = st.query_params.get("person", "").replace("\0", "") or None  # Postgres rejects NUL in text
        options = dict.fromkeys(filter(None, [*actor_names, person]))
        st.selectbox(
            "Person",
            options,
            None,
            placeholder="Anyone",
            accept_new_options=True,
            width=240,
            **bind_to_url("person", person),
        )
        render_export_menu(audit=lambda connection: build_audit_frame(iterate_audit_trail(connection, topic, person)))
    # The entries are not counted. One beyond the requested page makes the pager offer the next.
    limit = min(get_query_int("page") or 1, _MAX_AUDIT_PAGES) * _AUDIT_PAGE_SIZE + 1
    with get_database().read() as connection:
        entries = list(islice(iterate_audit_trail(connection, topic, person), limit))
    table_container = st.container()
    page = render_pager(len(entries), _AUDIT_PAGE_SIZE)
    with table_container:
        render_macro("accounts", "audit_table", entries=entries[page])

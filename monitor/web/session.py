"""The state of one browser tab: its user, site snapshot, query parameters, flash message and unsaved drafts."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

import streamlit as st

from monitor.auth.credentials import MAX_NAME_LENGTH
from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.storage.database import Connection
from monitor.web.auth.principal import get_principal
from monitor.web.forms import Form, format_refusal
from monitor.web.site import SiteSnapshot, get_database, read_site_snapshot

NAME_COOKIE = "monitor_name"
_MAX_SNAPSHOT_AGE_SECONDS = 2
_MAX_QUERY_INT_DIGITS = 18  # always fits a signed 64-bit column

# Label fields that are typed but not saved yet, by (author, event id). They are not in `st.session_state`, because a
# reload starts a new session.
_drafts: dict[tuple[str, int], dict[str, Any]] = {}


def get_author() -> str:
    """Return the name to record with verdicts and settings.

    It is the account's name. Without accounts, it is the name entered in this browser, or else the server's OS user.
    """
    principal = get_principal()
    if principal.is_authenticated:
        return principal.actor.name
    return get_entered_name() or principal.actor.name


def get_entered_name() -> str:
    """Return the sanitized value of the "Your name" field, which a cookie keeps between sessions."""
    name: str = st.session_state.get("name", unquote(st.context.cookies.get(NAME_COOKIE, "")))
    return "".join(filter(str.isprintable, name)).strip()[:MAX_NAME_LENGTH]


def has_role(role: Role) -> bool:
    """Whether the user has at least `role`. This only hides controls: the functions that write enforce the role."""
    return get_principal().actor.role >= role


def get_session_value[Value](key: str, default: Value) -> Value:
    """Return `st.session_state[key]`, after setting it to `default` if it is missing."""
    value: Value = st.session_state.setdefault(key, default)
    return value


def create_form_key(name: str) -> str:
    """Return a new prefix for the widget keys of a dialog, so that it shows nothing from an earlier one."""
    return f"{name}-{uuid4().hex}"


def get_form_baseline[Value](form_name: str, current_value: Value) -> Value:
    """Return the value that the form first showed, so that another user's save does not reset what is typed in it.

    `current_value` becomes the baseline when the page is opened, and after `reset_form_baseline`.
    """
    baseline: Value = get_session_value("form_baselines", dict[str, Any]()).setdefault(form_name, current_value)
    return baseline


def reset_form_baseline(form_name: str) -> None:
    st.session_state.get("form_baselines", {}).pop(form_name, None)


def get_site() -> SiteSnapshot:
    """Return the snapshot that was read at the start of the latest full run of the page."""
    site: SiteSnapshot = st.session_state["site"]
    return site


def get_refreshed_site(connection: Connection) -> SiteSnapshot:
    """Return a current snapshot for a fragment that reruns on a timer. During a full run, it reuses the page's."""
    site = get_site()
    is_current = time.monotonic() - site.read_at < _MAX_SNAPSHOT_AGE_SECONDS
    return site if is_current else read_site_snapshot(connection)


def is_first_page_run() -> bool:
    """Whether the user has just opened this page, as opposed to a rerun that one of its widgets caused."""
    return bool(st.session_state["is_first_page_run"])


def get_query_int(name: str) -> int | None:
    """Return the URL's query parameter `name`, or None if it is missing or not a non-negative integer."""
    text = st.query_params.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_QUERY_INT_DIGITS else None


def flash_message(message: str, level: str = "success") -> None:
    """Show `message` for a few seconds on the next run of the page. `level` is "success", "warning" or "error"."""
    st.session_state["message"] = message, level


def pop_flash_message() -> tuple[str, str]:
    """Remove and return the pending (message, level). Both are empty if there is none."""
    pending: tuple[str, str] = st.session_state.pop("message", ("", ""))
    return pending


@contextmanager
def write_transaction(
    success_message: str = "", *, form: Form | None = None, on_commit: Callable[[], object] | None = None
) -> Iterator[Connection]:
    """Open a write transaction as the current user, and report its outcome on the page.

    A `Refusal` from the block or from the commit rolls the transaction back, and is shown instead of being raised.
    After a commit, `success_message` is flashed and `on_commit` is called. The block can call `flash_message` itself if
    the text depends on its result; a `Refusal` discards that message.

    In a widget's callback, pass no `form`: the error is flashed, and Streamlit reruns the page anyway. In the body of a
    form or dialog, pass its `form`: it stays open with its values and errors, and a commit ends with `st.rerun()`.
    """
    try:
        with get_database().write() as connection:
            yield connection
    except Refusal as refusal:
        if form:
            pop_flash_message()
            form.show_errors(refusal)
        else:
            flash_message(format_refusal(refusal), "error")
        return
    if success_message:
        flash_message(success_message)
    if on_commit:
        on_commit()
    if form:
        st.rerun()


def get_draft(author: str, event_id: int) -> dict[str, Any]:
    """Return the label fields that `author` has typed for the event and not saved with a verdict yet."""
    return _drafts.get((author, event_id), {})


def update_draft(author: str, event_id: int, label_fields: dict[str, Any]) -> None:
    if label_fields:
        _drafts[author, event_id] = get_draft(author, event_id) | label_fields


def pop_draft(author: str, event_id: int) -> dict[str, Any]:
    return _drafts.pop((author, event_id), {})

"""`Principal`, the user or token behind a request: how it is authenticated, and how pages and routes get it."""

import json
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

from starlette.requests import HTTPConnection
from starlette.types import Scope
from streamlit import config
from streamlit.runtime.scriptrunner import get_script_run_ctx

from monitor.auth.accounts import has_any_account
from monitor.auth.sessions import find_session_actor
from monitor.auth.tokens import find_valid_token, record_token_use
from monitor.core.enums import Role
from monitor.core.identity import get_local_user
from monitor.errors import DatabaseUnavailableError, ForbiddenError
from monitor.storage.database import Actor, Database
from monitor.web.auth.policy import get_server_policy, is_loopback

LOGIN_COOKIE = "monitor_login"
_PRINCIPAL_HEADER = "x-monitor-principal"  # internal: carries the principal from the middleware to Streamlit
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")


@dataclass(frozen=True)
class Principal:
    actor: Actor
    is_authenticated: bool  # False for the local user of a site that has no accounts


_request_principal: ContextVar[Principal] = ContextVar("request_principal")


@cache
def get_unrestricted_database() -> Database:
    """Return a database that checks no roles, for authentication only. Elsewhere use `web.site.get_database`."""
    return Database()


def authenticate_by_cookie(request: HTTPConnection) -> Principal | None:
    """Return the owner of the login cookie. While there are no accounts, a local request is an admin without one."""
    with get_unrestricted_database().read() as connection:
        if (secret := request.cookies.get(LOGIN_COOKIE)) and (actor := find_session_actor(connection, secret)):
            return Principal(actor, is_authenticated=True)
        if _is_local_request(request) and not has_any_account(connection):
            return Principal(Actor(get_local_user(), Role.ADMIN), is_authenticated=False)
    return None


def authenticate_by_token(secret: str) -> Principal | None:
    database = get_unrestricted_database()
    with database.read() as connection:
        token = find_valid_token(connection, secret)
    if token is None:
        return None
    if not token.is_use_recorded:
        # A full disk must not block read requests.
        with suppress(DatabaseUnavailableError), database.write() as connection:
            record_token_use(connection, token)
    return Principal(token.actor, is_authenticated=True)


def _is_local_request(request: HTTPConnection) -> bool:
    is_forwarded = any(header in request.headers for header in _PROXY_HEADERS)
    client_host = request.client.host if request.client else ""
    return get_server_policy().is_local and is_loopback(client_host) and not is_forwarded


def register_principal_header() -> None:
    """Make Streamlit store the principal in each tab's session, and resume a session only for the same principal."""
    config.set_option("server.trustedUserHeaders", {_PRINCIPAL_HEADER: _PRINCIPAL_HEADER})


def set_principal(scope: Scope, principal: Principal) -> None:
    """Set what `get_principal` returns for this request. A principal header that the client sent is discarded."""
    _request_principal.set(principal)
    header_name = _PRINCIPAL_HEADER.encode()
    header_value = json.dumps([principal.actor.name, principal.actor.role, principal.is_authenticated]).encode()
    other_headers = [(name, value) for name, value in scope["headers"] if name != header_name]
    scope["headers"] = [*other_headers, (header_name, header_value)]


def get_principal() -> Principal:
    """Return the current principal, or raise `ForbiddenError` if there is none.

    Pages, callbacks and fragments get it from their Streamlit session. API routes and deferred downloads get it from
    their request.
    """
    script_context = get_script_run_ctx(suppress_warning=True)
    if script_context and isinstance(header_value := script_context.user_info.get(_PRINCIPAL_HEADER), str):
        name, role, is_authenticated = json.loads(header_value)
        return Principal(Actor(name, Role(role)), is_authenticated)
    if script_context is None and (principal := _request_principal.get(None)):
        return principal
    raise ForbiddenError("Nobody is signed in. Reload the page.")

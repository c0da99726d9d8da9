"""Routes to sign in by password or single sign-on, sign out, and change a password.

They are plain HTML forms, because only an HTTP response, and no Streamlit page, can set an HttpOnly cookie.
"""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode

from anyio import CapacityLimiter, to_thread
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from monitor.auth.accounts import get_account_by_name, has_any_account
from monitor.auth.credentials import MIN_PASSWORD_LENGTH, ThrottledError
from monitor.auth.external_accounts import create_external_session
from monitor.auth.sessions import WrongPasswordError, change_account_password, create_session, delete_session
from monitor.errors import DatabaseUnavailableError, ForbiddenError, Refusal
from monitor.transfer.templating import create_template_environment
from monitor.web.auth.oidc_settings import read_oidc_settings
from monitor.web.auth.policy import get_server_policy
from monitor.web.auth.principal import LOGIN_COOKIE, authenticate_by_cookie, get_principal, get_unrestricted_database

if TYPE_CHECKING:
    from monitor.web.auth.oidc_client import OidcClient

_CALLBACK_PATH = "/login/callback"
_FLOW_COOKIE = "monitor_sign_on"
_FLOW_SECONDS = 900
_MAX_FORM_BYTES = 16_384
_MAX_CLIENT_ADDRESS_LENGTH = 64
_ICON_PATH = Path(__file__).parents[1] / "assets" / "icon.svg"
_template_environment = create_template_environment(Path(__file__).with_name("templates"))
_hashing_limiter = CapacityLimiter(2)  # each password hash uses 64 MB of memory


def show_sign_in_page(request: Request) -> Response:
    try:
        if authenticate_by_cookie(request):
            return RedirectResponse(_get_next_url(request.query_params), 303)
        with get_unrestricted_database().read() as connection:
            has_accounts = has_any_account(connection)
    except DatabaseUnavailableError as refusal:
        return _render_refusal(request, "login", refusal, name="")
    no_accounts_message = "There are no accounts yet. Make the first on the server, with `monitor users add NAME`."
    return _render_form(request, "login", name="", error="" if has_accounts else no_accounts_message)


async def handle_sign_in(request: Request) -> Response:
    name, password = await _read_form_fields(request, "name", "password")
    try:
        return await _start_session(request, _get_next_url(request.query_params), create_session, name, password)
    except Refusal as refusal:
        return _render_refusal(request, "login", refusal, name=name)


async def start_single_sign_on(request: Request) -> Response:
    """Redirect to the provider. A cookie ties its answer to this browser."""
    browser_url = get_server_policy().get_browser_url(request.headers["host"])
    try:
        provider_url, flow = await _get_oidc_client().start_flow(f"{browser_url}{_CALLBACK_PATH}")
    except Refusal as refusal:
        return _render_refusal(request, "login", refusal, name="")
    response = RedirectResponse(provider_url, 303)
    cookie = urlencode(flow | {"next": _get_next_url(request.query_params)})
    is_https = browser_url.startswith("https")
    response.set_cookie(_FLOW_COOKIE, cookie, _FLOW_SECONDS, path=_CALLBACK_PATH, secure=is_https, httponly=True)
    return response


async def finish_single_sign_on(request: Request) -> Response:
    flow = dict(parse_qsl(request.cookies.get(_FLOW_COOKIE, "")))
    try:
        identity = await _get_oidc_client().finish_flow(flow, request.query_params)
        is_https = flow["redirect_uri"].startswith("https")
        response = await _start_session(
            request, _get_next_url(flow), create_external_session, identity, is_https=is_https
        )
    except Refusal as refusal:
        response = _render_refusal(request, "login", refusal, name="")
    response.delete_cookie(_FLOW_COOKIE, _CALLBACK_PATH, httponly=True)
    return response


async def handle_password_page(request: Request) -> Response:
    principal = get_principal()
    if not principal.is_authenticated:
        return RedirectResponse("/accounts", 303)
    name = principal.actor.name
    if not await to_thread.run_sync(_has_password, name):
        return _render_form(request, "password", name=name, error="", is_external=True)
    if request.method != "POST":
        return _render_form(request, "password", name=name, error="", is_done="done" in request.query_params)

    password, new_password, repeated_password = await _read_form_fields(request, "password", "new", "again")
    try:
        if new_password != repeated_password:
            raise Refusal("The two new passwords differ. Type them again.")
        return await _start_session(request, "/password?done", change_account_password, name, password, new_password)
    except Refusal as refusal:
        if isinstance(refusal, WrongPasswordError):  # its text is for the sign-in form, where the name can be wrong too
            refusal = WrongPasswordError("The present password is wrong.")
        return _render_refusal(request, "password", refusal, name=name, is_done=False)


def handle_sign_out(request: Request) -> Response:
    """Delete the cookie even if the session cannot be deleted from the database."""
    try:
        with get_unrestricted_database().write() as connection:
            delete_session(connection, request.cookies.get(LOGIN_COOKIE, ""))
    except DatabaseUnavailableError as refusal:
        response = _render_refusal(request, "login", refusal, name="")
    else:
        response = RedirectResponse("/login", 303)
    response.delete_cookie(LOGIN_COOKIE, httponly=True)
    return response


AUTH_ROUTES = [
    Route("/login", show_sign_in_page),
    Route("/login", handle_sign_in, methods=["POST"], max_body_size=_MAX_FORM_BYTES),
    Route("/login/oidc", start_single_sign_on),
    Route(_CALLBACK_PATH, finish_single_sign_on),
    Route("/password", handle_password_page, methods=["GET", "POST"], max_body_size=_MAX_FORM_BYTES),
    Route("/logout", handle_sign_out, methods=["POST"]),
]


@cache
def _get_oidc_client() -> OidcClient:
    if (settings := read_oidc_settings()) is None:
        raise Refusal("Single sign-on is not set up.")
    from monitor.web.auth.oidc_client import OidcClient  # its dependencies are optional

    return OidcClient(settings)


async def _start_session(
    request: Request, next_url: str, create_secret: Callable[..., str], *credentials: object, is_https: bool = False
) -> Response:
    """Redirect to `next_url` with a new login cookie.

    Its value is `create_secret(database, *credentials, client_address, lifetime)`, which runs in a thread.
    """
    lifetime = timedelta(hours=get_server_policy().login_hours)
    client_host = request.client.host if request.client else ""
    client_address = "".join(filter(str.isprintable, client_host))[:_MAX_CLIENT_ADDRESS_LENGTH]
    call = partial(create_secret, get_unrestricted_database(), *credentials, client_address, lifetime)
    secret = await to_thread.run_sync(call, limiter=_hashing_limiter)

    response = RedirectResponse(next_url, 303)
    is_https |= request.headers.get("origin", request.scope["scheme"]).startswith("https")
    # With SameSite=Strict, a link in an alert would arrive without the cookie.
    response.set_cookie(
        LOGIN_COOKIE, secret, int(lifetime.total_seconds()), secure=is_https, httponly=True, samesite="lax"
    )
    return response


def _has_password(name: str) -> bool:
    with get_unrestricted_database().read() as connection:
        return get_account_by_name(connection, name).has_password


async def _read_form_fields(request: Request, *names: str) -> list[str]:
    async with request.form(max_files=0) as form:
        return [str(form.get(name, "")) for name in names]


def _get_next_url(parameters: Mapping[str, str]) -> str:
    """Return the parameter `next` if it is a path on this server, and otherwise "/". This prevents open redirects."""
    next_url = parameters.get("next", "")
    return next_url if re.match(r"/[\w?]", next_url) else "/"


def _render_refusal(request: Request, template_name: str, refusal: Refusal, **context: Any) -> Response:
    if isinstance(refusal, DatabaseUnavailableError):  # its text names the database
        message = "The database is temporarily unavailable. Try again in a moment."
        return _render_form(request, template_name, 503, error=message, **context)
    if isinstance(refusal, ThrottledError):
        response = _render_form(request, template_name, 429, error=str(refusal), **context)
        response.headers["Retry-After"] = str(refusal.seconds)
        return response
    status = 403 if isinstance(refusal, WrongPasswordError | ForbiddenError) else 422
    return _render_form(request, template_name, status, error=str(refusal), **context)


def _render_form(request: Request, template_name: str, status: int = 200, **context: Any) -> Response:
    context |= {
        "icon": _ICON_PATH.read_text(encoding="utf-8"),
        "next_url": _get_next_url(request.query_params),
        "has_single_sign_on": read_oidc_settings() is not None,
        "min_password_length": MIN_PASSWORD_LENGTH,
    }
    return HTMLResponse(_template_environment.get_template(f"{template_name}.html").render(context), status)

"""ASGI middleware that checks the Host, the Origin and the login or token of every request."""

import asyncio
from urllib.parse import urlencode

from anyio import CapacityLimiter, to_thread
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.core.enums import Role
from monitor.errors import ForbiddenError, Refusal
from monitor.storage.database import check_role
from monitor.web.auth.policy import get_server_policy
from monitor.web.auth.principal import (
    Principal,
    authenticate_by_cookie,
    authenticate_by_token,
    register_principal_header,
    set_principal,
)

_PUBLIC_METHODS_BY_PATH = {
    "/api/health": ("GET", "HEAD"),
    "/login": ("GET", "HEAD", "POST"),
    "/login/oidc": ("GET",),
    "/login/callback": ("GET",),
}
_PASSWORD_PATHS = ("/login", "/password")
_SECURITY_HEADERS = {
    # The browser must load nothing from other hosts, and must not show the pages in a frame.
    "Content-Security-Policy": "default-src 'self' blob: data: 'unsafe-inline' 'unsafe-eval'; "
    "base-uri 'self'; form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_REAUTHENTICATION_SECONDS = 3
_POLICY_VIOLATION_CODE = 1008  # a WebSocket close code
# Separate from the default thread limiter, so that slow API requests cannot block authentication.
_authentication_limiter = CapacityLimiter(8)


class _UnauthenticatedError(Refusal):
    """The request has no valid login or token."""


class AuthMiddleware:
    """Rejects a request that fails a check. Otherwise sets its principal, and adds security headers to the response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        register_principal_header()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request, send = HTTPConnection(scope), _add_response_headers(send)
        is_public = scope.get("method") in _PUBLIC_METHODS_BY_PATH.get(scope["path"], ())
        try:
            _check_host_and_origin(request)
            _check_password_encryption(request)
            principal = None if is_public else await _authenticate_request(request)
        except Refusal as refusal:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": _POLICY_VIOLATION_CODE})
            return await _build_error_response(request, refusal)(scope, receive, send)
        if principal:
            set_principal(scope, principal)
        if principal and scope["type"] == "websocket":
            # The origin is checked above. Streamlit's check would query an external service for the public IP address.
            del MutableHeaders(scope=scope)["origin"]
            websocket = _ReauthenticatingWebSocket(request, principal, receive, send)
            receive, send = websocket.receive_message, websocket.send_message
        return await self._app(scope, receive, send)


class _ReauthenticatingWebSocket:
    """Closes a WebSocket once its login has ended, or its user's name or role has changed.

    The login is checked before each incoming message, and every `_REAUTHENTICATION_SECONDS` while none arrives.
    """

    def __init__(self, request: HTTPConnection, principal: Principal, receive: Receive, send: Send) -> None:
        self._request = request
        self._principal = principal
        self._receive = receive
        self._send = send
        self._is_closed = False

    async def receive_message(self) -> Message:
        next_message = asyncio.ensure_future(self._receive())
        try:
            while True:
                completed, _ = await asyncio.wait([next_message], timeout=_REAUTHENTICATION_SECONDS)
                if completed and next_message.result()["type"] != "websocket.receive":  # a connect or disconnect
                    return next_message.result()
                if not await self._has_same_principal():
                    await self.send_message({"type": "websocket.close", "code": _POLICY_VIOLATION_CODE})
                    return {"type": "websocket.disconnect", "code": _POLICY_VIOLATION_CODE}
                if completed:
                    return next_message.result()
        finally:
            next_message.cancel()

    async def send_message(self, message: Message) -> None:
        if self._is_closed:
            return
        self._is_closed = message["type"] == "websocket.close"
        try:
            await self._send(message)
        except OSError:  # the client has disconnected, which the next `receive_message` reports
            self._is_closed = True

    async def _has_same_principal(self) -> bool:
        try:
            return await _authenticate_request(self._request) == self._principal
        except Refusal:
            return False


def _check_host_and_origin(request: HTTPConnection) -> None:
    policy, host = get_server_policy(), request.headers.get("host", "")
    if not (policy.allows_host(host) and policy.allows_origin(request.headers.get("origin"), host)):
        raise ForbiddenError(
            "The request's Host or Origin header is not an address of this dashboard. To add an address, "
            "start `monitor serve` with --public-url and the URL as the browser shows it."
        )


def _check_password_encryption(request: HTTPConnection) -> None:
    """Refuse the form as well as its submission, so that no password is sent in the first place."""
    if request.scope["path"] in _PASSWORD_PATHS and not get_server_policy().allows_password(request.headers):
        raise ForbiddenError(
            "This connection is not encrypted, so passwords are not accepted. Open the dashboard's https:// address. "
            "If this is that address, the proxy must send the header X-Forwarded-Proto."
        )


async def _authenticate_request(request: HTTPConnection) -> Principal:
    """Accept a bearer token for the API, and a login cookie for any path."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if _is_api_request(request) and scheme.lower() == "bearer":
        principal = await to_thread.run_sync(authenticate_by_token, secret.strip(), limiter=_authentication_limiter)
        if principal is None:
            raise _UnauthenticatedError(
                "The token is unknown, revoked or expired. Create another with `monitor tokens add NAME`."
            )
        return principal

    principal = await to_thread.run_sync(authenticate_by_cookie, request, limiter=_authentication_limiter)
    if principal is None:
        raise _UnauthenticatedError(
            "Sign in at /login. For /api/ and /metrics, a program can send `Authorization: Bearer TOKEN` instead."
        )
    if request.scope["path"].startswith("/_stcore/upload_file"):
        check_role(principal.actor, Role.EXPERT)
    return principal


def _is_api_request(request: HTTPConnection) -> bool:
    path: str = request.scope["path"]
    return request.scope["type"] == "http" and (path.startswith("/api/") or path == "/metrics")


def _build_error_response(request: HTTPConnection, refusal: Refusal) -> Response:
    """Return JSON for the API, a redirect for a browser that is not signed in, and otherwise plain text."""
    if isinstance(refusal, _UnauthenticatedError):
        status, message, headers = 401, str(refusal), {"WWW-Authenticate": "Bearer"}
    elif isinstance(refusal, ForbiddenError):
        status, message, headers = 403, str(refusal), {}
    else:  # the refusal's text names the database, which an unauthenticated client must not see
        status, message, headers = 503, "The database is temporarily unavailable. Try again in a moment.", {}
    if _is_api_request(request):
        return JSONResponse({"error": message}, status, headers)
    if status == 401 and "text/html" in request.headers.get("accept", ""):
        return RedirectResponse(_build_login_url(request), 303)
    return PlainTextResponse(message, status, headers)


def _build_login_url(request: HTTPConnection) -> str:
    """The parameter `next` leads back to the requested page after the sign-in."""
    requested_url = f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
    if request.scope["method"] == "GET" and requested_url != "/":
        return f"/login?{urlencode({'next': requested_url})}"
    return "/login"


def _add_response_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.update(_SECURITY_HEADERS)
            # Proxies must cache nothing, and browsers only static assets.
            is_static = "immutable" in headers.get("Cache-Control", "")
            headers["Cache-Control"] = "private, max-age=31536000, immutable" if is_static else "no-store"
        await send(message)

    return send_with_headers

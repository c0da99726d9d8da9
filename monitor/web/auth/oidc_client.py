"""The OpenID Connect authorization code flow with PKCE. Authlib validates the tokens."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from secrets import compare_digest
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from monitor.auth.external_accounts import ExternalIdentity
from monitor.errors import Refusal
from monitor.web.auth.oidc_settings import OidcSettings

_TIMEOUT_SECONDS = 15
_NAME_CLAIMS = ("preferred_username", "email", "name", "sub")
_log = logging.getLogger(__name__)


class OidcClient:
    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": settings.scope, "code_challenge_method": "S256", "timeout": _TIMEOUT_SECONDS},
        )

    async def start_flow(self, redirect_uri: str) -> tuple[str, dict[str, str]]:
        """Return the provider's sign-in URL, and the values that the browser must bring to `finish_flow`."""
        with _convert_provider_errors():
            flow = await self._client.create_authorization_url(redirect_uri)
        return flow.pop("url"), flow | {"redirect_uri": redirect_uri}

    async def finish_flow(self, flow: Mapping[str, str], response: Mapping[str, str]) -> ExternalIdentity:
        """`response` is the query with which the provider has redirected the browser."""
        is_complete = all(flow.get(name) for name in ("state", "nonce", "code_verifier", "redirect_uri"))
        if not (is_complete and compare_digest(flow["state"].encode(), response.get("state", "").encode())):
            raise Refusal("The sign-in has expired, or was started in another browser. Start it again.")
        if "code" not in response:
            _log.warning("The sign-on provider answered %r.", response.get("error", "")[:100])
            raise Refusal("The sign-on provider did not sign you in.")
        with _convert_provider_errors():
            token = await self._client.fetch_access_token(
                flow["redirect_uri"], code=response["code"], code_verifier=flow["code_verifier"]
            )
            if (claims := await self._client.parse_id_token(token, flow["nonce"])) is None:
                raise ValueError("the response has no ID token")
            has_all_claims = self._settings.groups_claim in claims and _NAME_CLAIMS[0] in claims
            if not has_all_claims and "userinfo_endpoint" in self._client.server_metadata:
                claims = await self._client.userinfo(token=token | {"userinfo": claims}) | claims
        name = next(str(claims[claim]) for claim in _NAME_CLAIMS if claims.get(claim))
        return ExternalIdentity(f"{claims['iss']} {claims['sub']}", name, self._settings.find_role(claims))


@contextmanager
def _convert_provider_errors() -> Iterator[None]:
    """The details go to the log, since anybody can open the sign-in page."""
    try:
        yield
    except (AuthlibBaseError, httpx2.HTTPError, ValueError) as error:
        _log.warning("Single sign-on failed with %s: %s", type(error).__name__, error)
        raise Refusal("Single sign-on failed. Try again; the server's log has the cause.") from None

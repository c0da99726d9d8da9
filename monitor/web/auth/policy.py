"""`ServerPolicy`: the hosts, origins and passwords that the server accepts, and the lifetime of a login.

This module must not import Streamlit: `monitor serve` validates its options before that slow import.
"""

import json
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address

from monitor.errors import Refusal

_POLICY_VARIABLE = "MONITOR_SERVER_POLICY"
_HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d{1,5})?")
_DEFAULT_PORT_SUFFIXES = {"http": ":80", "https": ":443"}


@dataclass(frozen=True)
class ServerPolicy:
    host: str = "127.0.0.1"  # the address to listen on
    public_urls: tuple[str, ...] = ()  # from `normalize_public_url`
    login_hours: int = 12
    unencrypted_login: bool = False  # accept passwords that have crossed the network without TLS

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach the server. Only a local server may run without accounts."""
        return is_loopback(self.host) and not self.public_urls

    @property
    def can_accept_passwords(self) -> bool:
        """Whether the users for whom the server is started have a way to sign in."""
        has_tls_proxy = any(url.startswith("https:") for url in self.public_urls)
        return self.is_local or has_tls_proxy or self.unencrypted_login

    def allows_password(self, headers: Mapping[str, str]) -> bool:
        """Whether the browser that sent `headers` uses TLS or runs on this machine, or `unencrypted_login` is set.

        The headers need no trust: a client that forges them exposes only its own password.
        """
        host = headers.get("host", "")
        forwarded_scheme = headers.get("x-forwarded-proto", "").partition(",")[0]
        # Only a POST has an Origin. For a GET, the scheme is the proxy's, or else that of the matching public URL.
        scheme = forwarded_scheme or ("https" if f"https://{host.lower()}" in self.public_urls else "http")
        browser_scheme, _, browser_host = headers.get("origin", f"{scheme}://{host}").partition("://")
        return self.unencrypted_login or browser_scheme == "https" or is_loopback(_parse_host_name(browser_host))

    def allows_host(self, host_header: str) -> bool:
        """Check the Host header against DNS rebinding. An IP address cannot be rebound, so any is accepted."""
        name = _parse_host_name(host_header)
        if is_loopback(name) or self._is_public_name(name):
            return True
        if not name or is_loopback(self.host):
            return False
        return _parse_ip_address(name) is not None or name in (self.host.lower(), socket.gethostname().lower())

    def allows_origin(self, origin: str | None, host_header: str) -> bool:
        """Check the Origin header against cross-site requests. A proxy may rewrite Host, but does not change Origin."""
        is_direct = origin == f"http://{host_header}" and not self._is_public_name(_parse_host_name(host_header))
        return origin is None or is_direct or origin in self.public_urls

    def get_browser_url(self, host_header: str) -> str:
        """Return the address at which the browser sees the server. A proxy may have rewritten `host_header`."""
        name = _parse_host_name(host_header)
        matches = [url for url in self.public_urls if name == _parse_host_name(url.partition("://")[2])]
        return next(iter([*matches, *self.public_urls]), f"http://{host_header}")

    def export_to_environment(self) -> None:
        """Pass the policy to `get_server_policy`. It goes through the environment, as `app.py` takes no arguments."""
        os.environ[_POLICY_VARIABLE] = json.dumps(asdict(self))

    def _is_public_name(self, name: str) -> bool:
        return any(name == _parse_host_name(url.partition("://")[2]) for url in self.public_urls)


@cache
def get_server_policy() -> ServerPolicy:
    """Return the policy that was exported to the environment, or the default, which is local."""
    fields = json.loads(os.environ.get(_POLICY_VARIABLE, "{}"))
    return ServerPolicy(**fields | {"public_urls": tuple(fields.get("public_urls", ()))})


def normalize_public_url(url: str) -> str:
    """Return `url` as browsers send it in the Origin header: in lower case, with no default port or final slash."""
    scheme, _, host = url.lower().removesuffix("/").partition("://")
    if scheme not in _DEFAULT_PORT_SUFFIXES or not _parse_host_name(host):
        # The message omits the value, which could contain a password.
        raise Refusal(
            "--public-url takes a URL such as https://monitor.example.com, with an optional port and no path. "
            "Give the dashboard its own host name or port."
        )
    return f"{scheme}://{host.removesuffix(_DEFAULT_PORT_SUFFIXES[scheme])}"


def is_loopback(name: str) -> bool:
    address = _parse_ip_address(name)
    return address.is_loopback if address else name.lower() == "localhost"


def _parse_ip_address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None


def _parse_host_name(host: str) -> str:
    """Return the name or IP address in `host[:port]`, in lower case, or "" if it is malformed."""
    match = _HOST_PATTERN.fullmatch(host.lower())
    return (match["ipv6"] or match["name"]) if match else ""

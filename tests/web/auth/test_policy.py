"""The Host and Origin checks of `ServerPolicy`."""

import socket

import pytest

from monitor.errors import Refusal
from monitor.web.auth.policy import ServerPolicy, normalize_public_url

PROXY_POLICY = ServerPolicy(
    public_urls=(
        normalize_public_url("HTTPS://Monitor.example:443/"),
        normalize_public_url("https://other.example:8443"),
    )
)


def test_allowed_hosts_depend_on_listen_address_and_public_urls():
    loopback = ["localhost", "127.0.0.1:8501", "[::1]:8501"]
    network = ["192.0.2.7:8501", "[2001:db8::7]", socket.gethostname()]
    public = ["monitor.example", "MONITOR.example:443", "other.example"]
    invalid = ["", "[::", "evil.example", "127.0.0.1.example", "monitor.example.net", "a@localhost", "localhost/x"]
    for policy, expected in (
        (ServerPolicy(), loopback),
        (ServerPolicy("0.0.0.0"), loopback + network),
        (PROXY_POLICY, loopback + public),
    ):
        assert list(filter(policy.allows_host, loopback + network + public + invalid)) == expected


def test_origin_check_holds_with_and_without_rewritten_host():
    for host in ("monitor.example", "127.0.0.1:8501"):
        assert PROXY_POLICY.allows_origin("https://monitor.example", host)
        assert PROXY_POLICY.allows_origin("https://other.example:8443", host)
        for origin in ("null", "", "http://monitor.example", "https://other.example", "http://127.0.0.1:1"):
            assert not PROXY_POLICY.allows_origin(origin, host)


@pytest.mark.parametrize("url", ["monitor.example", "ftp://a", "https://", "https://a/plant", "https://me:pw@a"])
def test_refuses_malformed_public_url(url):
    with pytest.raises(Refusal, match="such as https://"):
        normalize_public_url(url)


@pytest.mark.parametrize(
    ("headers", "is_encrypted"),
    [
        ({"host": "127.0.0.1:8501"}, True),
        ({"host": "monitor.example"}, True),
        ({"host": "192.0.2.7:8501", "x-forwarded-proto": "https"}, True),
        ({"host": "192.0.2.7:8501", "origin": "https://monitor.example"}, True),
        ({"host": "192.0.2.7:8501"}, False),
        ({"host": "monitor.example:8501"}, False),
        ({"host": "monitor.example", "x-forwarded-proto": "http"}, False),
        ({"host": "127.0.0.1:8501", "origin": "http://monitor.example"}, False),
    ],
)
def test_password_requires_encryption_or_opt_in(headers, is_encrypted):
    assert PROXY_POLICY.allows_password(headers) == is_encrypted
    assert ServerPolicy("0.0.0.0", unencrypted_login=True).allows_password(headers)

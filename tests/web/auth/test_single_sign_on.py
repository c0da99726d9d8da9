"""Single sign-on, against the OpenID Certified provider from the npm package oidc-provider."""

import re
import shutil
import subprocess
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urljoin

import pytest

from monitor.core.enums import Role
from monitor.core.paths import PROJECT_ROOT
from monitor.storage.database import Database
from tests.support.browser import run_dashboard_server
from tests.support.clients import ServerClient, add_test_account
from tests.support.commands import get_cli_error, start_process
from tests.support.loading import run_monitor
from tests.support.postgres import find_free_port

PROVIDER_PACKAGE = "oidc-provider@9.13.3"
VARIABLES = {
    "CLIENT_ID": "monitor",
    "CLIENT_SECRET": "client-secret",
    "EXPERTS": "engineers",
    "VIEWERS": "staff, guests",
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory, port, provider_port = tmp_path_factory.mktemp("sign_on"), find_free_port(), find_free_port()
    assert shutil.which("npm"), "The provider needs Node.js and npm."
    subprocess.run(["npm", "install", "--silent", "--no-audit", "--prefix", directory, PROVIDER_PACKAGE], check=True)
    script = shutil.copy(PROJECT_ROOT / "tests" / "support" / "oidc_provider.mjs", directory)
    issuer, redirect_uri = f"http://127.0.0.1:{provider_port}", f"http://127.0.0.1:{port}/login/callback"
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        start_process("node", script, provider_port, redirect_uri, stdout=subprocess.PIPE) as provider,
        closing(Database(directory / "site.db")) as database,
    ):
        assert any("listening" in line for line in provider.stdout)
        for name, value in (VARIABLES | {"ISSUER": issuer}).items():
            monkeypatch.setenv(f"MONITOR_OIDC_{name}", value)
        add_test_account(database, "root")
        with run_dashboard_server(database, "--no-worker", port=port) as url:
            yield SimpleNamespace(database=database, url=url, issuer=issuer)


def authorize_user(site, subject, name, groups, next_url="/"):
    """Sign in at the provider. Return the dashboard's client, and the callback that the provider redirects it to."""
    client, provider = ServerClient(site.url), ServerClient("")
    provider.get(f"{site.issuer}/users", params={"sub": subject, "name": name, "groups": groups})
    url = client.get("/login/oidc", params={"next": next_url}).headers["Location"]
    while not url.startswith(f"{site.url}/"):
        response = provider.get(url)
        if response.status_code == 200:  # the form for the login, and then for the consent
            prompt = re.search(r'name="prompt" value="(\w+)"', response.text)[1]
            response = provider.post(url, {"prompt": prompt, "login": subject, "password": "any"})
        url = urljoin(url, response.headers["Location"])
    return client, url.removeprefix(site.url)


def sign_on_user(site, *arguments):
    """Return the caller's name and role, or else the text of the refusal."""
    client, callback = authorize_user(site, *arguments)
    response, caller = client.get(callback), client.get("/api/me")
    return tuple(caller.json().values()) if caller.ok else re.search(r'role="alert">(.*?)<', response.text)[1]


def test_groups_decide_role_at_each_sign_in_and_subject_decides_account(site):
    assert 'href="/login/oidc?' in ServerClient(site.url).get("/login").text
    client, callback = authorize_user(site, "1", "ann", "staff,engineers", "/review?event=7")
    assert client.get(callback).headers["Location"] == "/review?event=7"
    assert client.get("/api/me").json() == {"name": "ann", "role": "expert"}
    assert "<form" not in client.get("/password").text
    assert ServerClient(site.url).sign_in("ann", "").status_code == 403
    assert sign_on_user(site, "1", "renamed", "guests") == ("ann", "viewer")
    assert "no group" in sign_on_user(site, "1", "ann", "others")
    assert client.get("/api/me").status_code == 401
    assert "from expert to viewer" in run_monitor(site.database, "audit")


def test_user_without_group_gets_no_account_and_disabled_one_stays_out(site):
    assert "no group" in sign_on_user(site, "2", "visitor", "")
    assert "visitor" not in run_monitor(site.database, "users")
    assert sign_on_user(site, "2", "visitor", "guests") == ("visitor", "viewer")
    run_monitor(site.database, "users", "disable", "visitor")
    assert "disabled" in sign_on_user(site, "2", "visitor", "guests")


def test_equal_name_gets_an_existing_account_only_after_link_command(site):
    add_test_account(site.database, "Bo", Role.REVIEWER)
    assert "Another account" in sign_on_user(site, "3", "bo", "engineers")
    run_monitor(site.database, "users", "link", "bo")
    assert sign_on_user(site, "3", "bo", "engineers") == ("Bo", "expert")
    assert ServerClient(site.url).sign_in("bo").status_code == 403
    assert "Another account" in sign_on_user(site, "4", "bo", "engineers")


@pytest.mark.parametrize("field", ["state", "nonce", "code_verifier"])
def test_callback_is_refused_if_it_belongs_to_another_flow(site, field):
    client, callback = authorize_user(site, "5", "cy", "staff")
    assert ServerClient(site.url).get(callback).status_code == 422
    (cookie,) = (cookie for cookie in client.cookies if cookie.name == "monitor_sign_on")
    cookie.value = urlencode(dict(parse_qsl(cookie.value.strip('"'))) | {field: "x" * 48})
    assert (client.get(callback).status_code, client.get("/api/me").status_code) == (422, 401)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"CLIENT_SECRET": ""}, "CLIENT_SECRET"), ({"ISSUER": "http://id.example"}, "https://"), ({}, "Name a group")],
)
def test_serve_refuses_incomplete_settings(monkeypatch, changes, expected):
    for name, value in (VARIABLES | {"ISSUER": "https://id.example", "EXPERTS": "", "VIEWERS": ""} | changes).items():
        monkeypatch.setenv(f"MONITOR_OIDC_{name}", value)
    assert expected in get_cli_error("serve")

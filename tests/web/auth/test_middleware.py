"""`AuthMiddleware` and the sign-in routes, on a running server."""

import re
from contextlib import closing
from types import SimpleNamespace

import pytest
from streamlit.web.server.starlette import starlette_routes
from websockets.exceptions import ConnectionClosed, InvalidStatus

from monitor.auth.accounts import get_account_by_name, set_account_disabled, set_account_role
from monitor.auth.audit import iterate_audit_trail
from monitor.core.enums import Role
from monitor.core.identity import get_worker_name
from monitor.core.paths import PROJECT_ROOT
from monitor.core.time import get_current_time
from monitor.errors import ForbiddenError
from monitor.storage import schema
from monitor.storage.database import Database
from monitor.storage.runs import record_heartbeat
from monitor.web.routes import PLOTLY_PATH
from monitor.web.site import get_database
from tests.support.browser import run_dashboard_server
from tests.support.clients import PASSWORD, ServerClient, add_test_account, add_test_token, request_page
from tests.support.loading import run_monitor
from tests.support.pumps import run_statement

PUBLIC_URL = "https://monitor.example"
PAGE_PATHS = ["/", *(f"/{path.stem}" for path in (PROJECT_ROOT / "pages").glob("*.py"))]
STREAMLIT_PATHS = [
    f"/{path}" for name, path in vars(starlette_routes).items() if "ROUTE_" in name and type(path) is str
]
OTHER_PATHS = [PLOTLY_PATH, "/static/js/index.js", "/favicon.png", "/auth/login", "/password", "/logout", "/metrics"]
API_PATHS = [
    f"/api/{path}" for path in ("devices", "readings", "events", "labels", "me", "openapi.json", "health/", "x")
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with a public URL. Its first account was created during an earlier run, which `first_run` records."""
    with closing(Database(tmp_path_factory.mktemp("site") / "site.db")) as database:
        with run_dashboard_server(database, "--no-worker") as url:
            first_run, client = {}, ServerClient(url)
            first_run["role"] = client.get("/api/me").json()["role"]
            first_run["forwarded status"] = client.get("/api/me", headers={"X-Forwarded-For": "192.0.2.7"}).status_code
            with client.open_websocket() as websocket:
                request_page(websocket, "accounts")
                add_test_account(database, "root")
                first_run["with account"] = client.get("/api/me").status_code, is_websocket_closed(websocket)
            client.sign_in("root")
        with run_dashboard_server(
            database, "--no-worker", "--public-url", PUBLIC_URL, "--login-hours", "2"
        ) as client.url:
            yield SimpleNamespace(database=database, url=client.url, root=client, first_run=first_run)


def is_websocket_closed(websocket):
    try:
        request_page(websocket, "accounts")
    except ConnectionClosed:
        return True
    return False


def sign_in_new_account(site, name, role):
    add_test_account(site.database, name, role)
    client = ServerClient(site.url)
    assert client.sign_in(name).status_code == 303
    return client


@pytest.mark.slow
def test_first_account_enables_authentication_on_running_server(site):
    assert site.first_run == {"role": "admin", "forwarded status": 401, "with account": (401, True)}


def test_alert_links_use_public_url(site):
    assert f"Links lead to {PUBLIC_URL}\n" in run_monitor(site.database, "alerts", "settings")


def test_only_health_and_login_are_public_after_restart(site):
    client = ServerClient(site.url)
    assert len(STREAMLIT_PATHS) > 10
    for path in PAGE_PATHS + STREAMLIT_PATHS + OTHER_PATHS + API_PATHS + ["/login/", "/api/health/%2e%2e/me"]:
        assert {client.request(method, path).status_code for method in ("GET", "POST", "PUT", "OPTIONS")} == {401}, path
    assert client.put("/login").status_code == client.post("/api/health").status_code == 401
    with pytest.raises(InvalidStatus, match="403"), client.open_websocket():
        pass
    assert client.get("/api/health").status_code == client.get("/login").status_code == 200
    assert site.root.get("/api/me").json() == {"name": "root", "role": "admin"}


def test_sign_in_redirects_to_requested_page_but_not_to_other_sites(site):
    client = ServerClient(site.url)
    login_url = client.get("/review?event=7&a=%26", headers={"Accept": "text/html"}).headers["Location"]
    response = client.sign_in("ROOT", path=login_url)
    assert response.headers["Location"] == "/review?event=7&a=%26"
    assert response.headers["Set-Cookie"].partition("; ")[2] == "HttpOnly; Max-Age=7200; Path=/; SameSite=lax"
    for external_url in ("//other.example", "/\\other.example", "https://other.example", "/\t/other.example"):
        assert client.get("/login", params={"next": external_url}).headers["Location"] == "/"


def test_behind_proxy_cookie_is_secure_and_throttling_is_per_client(site):
    def try_sign_in(client_address, password=PASSWORD, origin=PUBLIC_URL):
        headers = {"Host": "monitor.example", "Origin": origin, "X-Forwarded-For": client_address}
        return ServerClient(site.url).sign_in("root", password, **headers)

    assert [try_sign_in("192.0.2.1", "<guess>").status_code for _ in range(6)] == [403] * 5 + [429]
    assert 0 < int(try_sign_in("192.0.2.1").headers["Retry-After"]) <= 900
    assert "Secure" in try_sign_in("192.0.2.2").headers["Set-Cookie"]
    assert "Set-Cookie" not in try_sign_in("192.0.2.2", origin="https://other.example").headers
    with site.database.read() as connection:
        assert next(iterate_audit_trail(connection)).text == "Signed in from 192.0.2.2"
    with site.root.open_websocket(Origin=PUBLIC_URL) as websocket:
        assert not is_websocket_closed(websocket)
    assert ServerClient(site.url).sign_in("root", "x" * 20_000).status_code == 413
    assert "<b>" not in ServerClient(site.url).sign_in('"><b>').text


@pytest.mark.parametrize("scenario", ["signed out", "expired", "disabled", "demoted"])
def test_websocket_closes_when_login_ends_or_role_changes(site, scenario):
    client = sign_in_new_account(site, scenario, Role.ADMIN)
    with client.open_websocket() as websocket:
        session_id, text = request_page(websocket, "accounts")
        assert "Last signed in" in text
        cookies = client.cookies.copy()
        if scenario == "signed out":
            client.post("/logout")
        with site.database.write() as connection:
            if scenario == "expired":
                has_account_id = schema.login_sessions.c.account_id == get_account_by_name(connection, scenario).id
                connection.execute(
                    schema.login_sessions.update().where(has_account_id), {"expires_at": get_current_time()}
                )
            set_account_disabled(connection, scenario, scenario == "disabled", "test")
            set_account_role(connection, scenario, Role.EXPERT if scenario == "demoted" else Role.ADMIN, "test")
        assert is_websocket_closed(websocket)
    client.cookies = cookies
    assert client.get("/").status_code == (200 if scenario == "demoted" else 401)
    if scenario == "demoted":
        with client.open_websocket(session_id=session_id) as websocket:
            new_session_id, text = request_page(websocket, "accounts")
        assert (new_session_id != session_id, "are for admins" in text) == (True, True)


def test_viewer_cannot_upload_or_spoof_principal(site):
    viewer = sign_in_new_account(site, "viewer", Role.VIEWER)
    response = viewer.put("/_stcore/upload_file/a/b")
    assert (response.status_code, "role expert" in response.text) == (403, True)
    with viewer.open_websocket(**{"X-Monitor-Principal": '["root", 3, true]'}) as websocket:
        assert "are for admins" in request_page(websocket, "accounts")[1]
    assert viewer.get("/api/me").headers["Cache-Control"] == "no-store"


def test_token_authenticates_api_requests_only(site):
    client = ServerClient(site.url, add_test_token(site.database, "mes", Role.ADMIN))
    assert [client.get(path).status_code for path in ("/api/me", "/metrics", "/", "/media/a")] == [200, 200, 401, 401]
    assert site.root.get("/api/me", headers={"Authorization": "Bearer pm_wrong"}).status_code == 401


@pytest.mark.slow
def test_get_database_is_forbidden_outside_request():
    with pytest.raises(ForbiddenError, match="Nobody is signed in"):
        get_database()


def test_sign_in_form_is_refused_when_tls_proxy_is_bypassed(site):
    client, host = ServerClient(site.url), "monitor.example:8501"
    for response in (client.get("/login", headers={"Host": host}), client.sign_in("root", Host=host)):
        assert (response.status_code, "not encrypted" in response.text) == (403, True)
    assert not client.cookies


def test_docker_health_check_fails_without_worker(site):
    (path,) = re.findall(r"urlopen\('http://127.0.0.1:8501(.*)'", (PROJECT_ROOT / "deploy" / "Dockerfile").read_text())
    assert ServerClient(site.url).get(path).status_code == 503
    run_statement(site.database, record_heartbeat, get_worker_name(), "CPU")
    assert ServerClient(site.url).get(path).status_code == 200

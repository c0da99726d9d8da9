"""Clients, tokens and passwords of every release work with the current server."""

import pytest

from tests.released.release import assert_contains
from tests.support.browser import run_dashboard_server
from tests.support.clients import ServerClient

PROSE_KEYS = ("description", "summary")


@pytest.mark.slow
def test_server_accepts_released_credentials_and_clients(release, location):
    account = release.manifest["account"]
    with run_dashboard_server(location, "--no-worker") as url:
        assert ServerClient(url).sign_in(account["name"], account["password"]).status_code == 303
        client = ServerClient(url, release.manifest["token"])
        for path, expected in release.read_json("responses.json").items():
            assert_contains(client.get(path).json(), expected, path)
        openapi = client.get("/api/openapi.json").json()

    released_openapi = release.read_json("openapi.json")
    for section in ("paths", "components"):
        assert_contains(normalize_openapi(openapi[section]), normalize_openapi(released_openapi[section]), section)


def normalize_openapi(value):
    """Drop prose, and turn the lists that may grow into objects, so that `assert_contains` allows additions."""
    if isinstance(value, list):
        return [normalize_openapi(item) for item in value]
    if not isinstance(value, dict):
        return value
    normalized = {}
    for key, item in value.items():
        if key == "parameters":
            normalized[key] = {parameter["name"]: normalize_openapi(parameter) for parameter in item}
        elif key in ("enum", "required") and isinstance(item, list):
            normalized[key] = dict.fromkeys(item)
        elif not (key in PROSE_KEYS and isinstance(item, str)):
            normalized[key] = normalize_openapi(item)
    return normalized

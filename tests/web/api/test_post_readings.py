"""POST /api/readings, on a running server without accounts."""

import json
from contextlib import closing
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from monitor.storage.database import Database
from monitor.storage.imports import list_latest_imports
from monitor.web.api.readings import MAX_READINGS_BODY_BYTES
from tests.support.browser import run_dashboard_server
from tests.support.loading import add_source, get_time_ago, read_stored_readings, read_stored_values, run_monitor
from tests.support.pumps import run_query

TIMESTAMP = get_time_ago(hours=1).isoformat()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        closing(Database(tmp_path_factory.mktemp("site") / "site.db")) as database,
        run_dashboard_server(database, "--no-worker") as url,
    ):
        yield SimpleNamespace(database=database, url=url)


def post_readings(server, body, query="", **headers):
    """Post a string as it is, and any other `body` as JSON. Return the status and the response text."""
    data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
    request = Request(f"{server.url}/api/readings{query}", data, {"Content-Type": "application/json"} | headers)
    try:
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def make_reading(device, **overrides):
    return {"device": device, "signal": "flow", "timestamp": TIMESTAMP, "value": 1.5} | overrides


def test_post_is_idempotent_and_reports_outlier_timestamps(server):
    outliers = [make_reading("pump", timestamp=timestamp) for timestamp in ("2000-01-01T00:00Z", "2099-01-01")]
    first, second = (json.loads(post_readings(server, [make_reading("pump"), *outliers])[1]) for _ in range(2))
    assert (first["new"], first["set_aside"], second["new"], second["known"]) == (1, 2, 0, 1)
    assert read_stored_values(server.database) == [1.5]
    assert post_readings(server, [make_reading("unset", timestamp="2000-01-01T00:00Z")])[0] == 422


def test_each_post_is_an_import_of_its_own(server):
    for hours, value in enumerate([1, 2, 300, 4], 2):
        post_readings(server, [make_reading("press", timestamp=get_time_ago(hours=hours).isoformat(), value=value)])
    run_monitor(server.database, "undo", run_query(server.database, list_latest_imports, 9, "PRESS")[1].id)
    assert read_stored_values(server.database, device="press") == [4, 2, 1]


def test_every_posted_value_is_stored_or_counted(server):
    times = [get_time_ago(hours=hours).isoformat() for hours in (5, 4, 3, 2)]
    body = [
        {"device": "oven", "timestamp": time, "power": value, "serial": "A-17"}
        for time, value in zip(times, ["12,5", "12.5 kW", None, "1500 W"], strict=True)
    ]
    result = json.loads(post_readings(server, body)[1])
    assert read_stored_values(server.database, "power", "oven") == [12.5, 12.5, None, 1.5]
    assert (result["new"], result["placeholders"], result["set_aside"]) == (4, 1, 4)
    assert "'serial' 4 times" in result["notes"][0]
    assert "converted from W" in result["notes"][1]


def test_accepts_csv_and_settings_of_named_source(server):
    csv_body = f"time;flow\n{TIMESTAMP};2,5\n"
    assert post_readings(server, csv_body, "?device=fan", **{"Content-Type": "text/csv"})[0] == 200
    add_source(server.database, "files", pattern="{device}.{signal}")
    tagged_body = {"readings": [{"tag": "mill.flow", "ts": TIMESTAMP, "value": 3}]}
    assert post_readings(server, tagged_body, "?source=plant")[0] == 200
    assert read_stored_values(server.database, device="fan") == [2.5]
    assert read_stored_values(server.database, device="mill") == [3]
    assert post_readings(server, [make_reading("a")], "?source=other")[0] == 404


@pytest.mark.parametrize(
    "invalid_reading", [make_reading("b", timestamp="soon"), make_reading(""), {"device": "b", "flow": 1}, 5]
)
def test_one_invalid_reading_rejects_request(server, invalid_reading):
    readings_before = read_stored_readings(server.database)
    status, text = post_readings(server, [make_reading("b"), invalid_reading])
    assert (status, "Nothing was stored" in text) == (422, True)
    assert read_stored_readings(server.database) == readings_before


def test_rejects_posts_from_web_pages(server):
    for origin in ("http://127.0.0.1:1", "null", server.url):
        assert post_readings(server, [make_reading("page")], Origin=origin)[0] == 403
    for form_type in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
        assert post_readings(server, [make_reading("page")], **{"Content-Type": form_type})[0] == 415
    assert read_stored_values(server.database, device="page") == []


@pytest.mark.slow
def test_rejects_body_above_size_limit(server):
    assert post_readings(server, " " * (MAX_READINGS_BODY_BYTES + 1))[0] == 413

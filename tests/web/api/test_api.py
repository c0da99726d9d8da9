"""The HTTP API on a running server. test_post_readings.py covers POST /api/readings."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from monitor.alerts.outbox import NewAlert, insert_alerts, update_target_state
from monitor.alerts.targets import add_alert_target
from monitor.auth.tokens import list_api_tokens
from monitor.core.enums import Role
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from monitor.storage.database import Database
from monitor.storage.events import merge_events_into
from tests.support.browser import run_dashboard_server
from tests.support.clients import ServerClient, add_test_account, add_test_token
from tests.support.events import add_device, add_event, at_hour
from tests.support.loading import read_stored_readings

UNUSUAL_NAME = 'line/1 "ø"'


def populate_database(database):
    times = np.datetime64("2025-03-03", "us") + np.r_[0:30, 200:220] * np.timedelta64(13, "h")
    values = np.where(np.arange(50) == 7, np.nan, np.arange(50.0))
    store_batches(database, "first", [Batch(UNUSUAL_NAME, signal, times, values, "bar") for signal in ("b", "a")])
    store_batches(database, "correction", [Batch(UNUSUAL_NAME, "a", times[10:20], -values[10:20])])
    with database.write() as connection:
        pump, fan = add_device(connection), add_device(connection, "fan", area="North")
        event_ids = [
            add_event(connection, (pump, fan)[index % 2], at_hour(90 - 9 * index), 2, severity="high")
            for index in range(9)
        ]
        merge_events_into(connection, event_ids[0], [event_ids[8]])
    return event_ids


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Database(tmp_path_factory.mktemp("site") / "site.db")) as database:
        event_ids = populate_database(database)
        add_test_account(database, "root")
        with run_dashboard_server(database, "--no-worker") as url:
            clients = {role.label: ServerClient(url, add_test_token(database, role.label, role)) for role in Role}
            yield SimpleNamespace(database=database, url=url, event_ids=event_ids, **clients)


def fetch_all_items(site, resource, **query):
    """Follow the cursors, and return the items of all pages."""
    page = site.viewer.get(f"/api/{resource}", params=query).json()
    assert 0 < len(page["items"]) <= query.get("limit", 1000) or "cursor" not in query
    return page["items"] + (fetch_all_items(site, resource, **query | {"cursor": page["next"]}) if page["next"] else [])


def test_paginates_and_filters_devices_and_events(site):
    assert [device["name"] for device in fetch_all_items(site, "devices", limit=1)] == [UNUSUAL_NAME, "pump", "fan"]
    assert fetch_all_items(site, "devices", area="North")[0]["signals"] == [{"name": "flow", "unit": "m³/h"}]
    for query, expected in (
        ({}, site.event_ids[:8]),
        ({"newest_first": True}, site.event_ids[7::-1]),
        ({"device": "fan", "severity": "high"}, site.event_ids[1::2]),
        ({"start": at_hour(74).isoformat(), "end": at_hour(90).isoformat()}, site.event_ids[1:2]),
        ({"kind": "data"}, []),
    ):
        assert [event["id"] for event in fetch_all_items(site, "events", limit=2, **query)] == expected
    merge_target = site.viewer.get(f"/api/events/{site.event_ids[8]}").json()
    assert (merge_target["id"], merge_target["start"]) == (site.event_ids[0], "2025-03-06T18:00:00Z")


@pytest.mark.parametrize("limit", [7, 50, 1000])
def test_paginates_readings_across_gaps_and_corrections(site, limit):
    def fetch_readings(**query):
        items = fetch_all_items(site, "readings", device=UNUSUAL_NAME, limit=limit, **query)
        return [(item["signal"], item["timestamp"], item["value"]) for item in items]

    stored_readings = read_stored_readings(site.database)
    expected = [
        (name, f"{time:%Y-%m-%dT%H:%M:%SZ}", value)
        for name in "ab"
        for time, value in stored_readings[UNUSUAL_NAME, name].items()
    ]
    assert fetch_readings() == expected
    assert fetch_readings(signal="b", start=expected[3][1], end=expected[40][1]) == expected[53:90]


def test_verdicts_and_labels_check_roles_and_are_idempotent(site):
    verdict_path = f"/api/events/{site.event_ids[2]}/verdict"
    verdict = {"verdict": "fault", "note": "seal", "signals": ["flow"]}
    span = {"device": "fan", "start": "2025-03-20T02:00+02:00", "end": "2025-03-21T00:00Z", "verdict": "normal"}
    assert site.viewer.post(verdict_path, json=verdict).status_code == 403
    assert site.reviewer.post("/api/labels", json=span).status_code == 403
    assert site.reviewer.post("/api/readings", json=[]).status_code == 403
    assert site.admin.post("/api/labels", json=span, headers={"Origin": site.url}).status_code == 403
    site.reviewer.post(verdict_path, json=verdict)
    event_label, repeated_event_label = (
        site.reviewer.post(verdict_path, json={"verdict": "expected"}).json() for _ in range(2)
    )
    span_label, repeated_span_label = (site.expert.post("/api/labels", json=span).json() for _ in range(2))
    assert (event_label["author"], event_label["note"], span_label["start"]) == (
        "token:reviewer",
        "seal",
        "2025-03-20T00:00:00Z",
    )
    assert (
        fetch_all_items(site, "labels", limit=1)
        == [event_label, span_label]
        == [repeated_event_label, repeated_span_label]
    )
    assert [event["verdict"] for event in fetch_all_items(site, "events", status="reviewed")] == ["expected"]
    assert site.reviewer.delete(f"/api/labels/{span_label['id']}").status_code == 403
    assert [site.reviewer.delete(f"/api/labels/{event_label['id']}").status_code for _ in range(2)] == [204, 204]
    assert fetch_all_items(site, "labels") == [span_label]


def test_invalid_request_gets_status_and_cause(site):
    for path, (status, cause) in {
        "events?devise=pump": (422, "devise"),
        "events?device=Pump": (404, "Did you mean 'pump'?"),
        "events?device=a%00": (422, "device"),
        "events?start=2025-03-03T00:00": (422, "timezone"),
        "labels?end=0001-01-01T00:00%2B10:00": (422, "end"),
        "events?limit=1001": (422, "1000"),
        "events?cursor=-1": (422, "cursor"),
        "events/99": (404, "no event 99"),
        f"events/{2**70}": (422, "event_id"),
        "readings?device=pump&signal=x": (404, "no signal 'x'"),
        "readings?device=pump&cursor=é": (422, "cursor"),
        "docs": (404, "openapi.json"),
    }.items():
        response = site.viewer.get(f"/api/{path}")
        assert (response.status_code, cause in response.json()["error"]) == (status, True), path
    span = {"device": "fan", "start": "2025-04-02T00:00Z", "end": "2025-04-03T00:00Z", "verdict": "fault"}
    for invalid_fields in (
        {"end": span["start"]},
        {"author": "ann"},
        {"note": "\ud800"},
        {"\ud800": 1},
        {"signals": ["x"]},
    ):
        assert site.expert.post("/api/labels", json=span | invalid_fields).status_code == 422
    assert "Content-Type" in site.expert.post("/api/labels", data="{}").json()["error"]
    assert site.expert.post("/api/labels", json=span | {"note": " " * 2**20}).status_code == 413
    assert "not an option" in site.expert.post("/api/readings?folder=.", json=[]).json()["error"]


@pytest.mark.slow
def test_serves_openapi_description_and_metrics(site):
    with site.database.write() as connection:
        add_alert_target(connection, "teams", {"url": "MONITOR_SECRET_UNSET"}, "test")
        insert_alerts(connection, [NewAlert("teams", "job", 0, "Held", [])])
        update_target_state(connection, "teams", error="Away")
    description = site.viewer.get("/api/openapi.json").json()
    operations = [operation for path in description["paths"].values() for operation in path.values()]
    assert [operation["operationId"] for operation in operations if "security" not in operation] == ["health"]
    assert "Reading" in description["components"]["schemas"]
    families = {
        family.name: family.samples for family in text_string_to_metric_families(site.viewer.get("/metrics").text)
    }
    candidate_counts = {sample.labels["device"]: sample.value for sample in families["monitor_events_to_review"]}
    assert (candidate_counts[UNUSUAL_NAME], candidate_counts["fan"], families["monitor_worker_running"][0].value) == (
        0,
        4,
        0,
    )
    for name in ("monitor_target_failing", "monitor_alerts_waiting"):
        assert [(sample.labels, sample.value) for sample in families[name]] == [({"target": "teams"}, 1)]
    with site.database.read() as connection:
        assert next(token for token in list_api_tokens(connection) if token.name == "viewer").used_at


def test_fault_verdict_opens_a_case_that_a_reviewer_can_change(site):
    with site.database.write() as connection:
        event_id = add_event(connection, 2, at_hour(400), 2, signals=[{"signal": "flow", "direction": "above"}])
    site.reviewer.post(f"/api/events/{event_id}/verdict", json={"verdict": "fault"})
    path = f"/api/cases/{site.viewer.get(f'/api/events/{event_id}').json()['case_id']}"
    change = {"state": "ordered", "due": "2030-01-02", "work_order": "WO-1", "owner": "root"}
    assert site.viewer.patch(path, json=change).status_code == 403
    assert site.reviewer.patch(path, json={"owner": "nobody"}).status_code == 422
    assert site.reviewer.patch("/api/cases/999", json=change).status_code == 404
    assert (change | {"events": [event_id]}).items() <= site.reviewer.patch(path, json=change).json().items()
    assert fetch_all_items(site, "cases", state="ordered", device="pump") == [site.viewer.get(path).json()]

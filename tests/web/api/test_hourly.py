"""/api/hourly, on a running server without accounts."""

import re
from contextlib import closing

import pandas as pd
import pytest

from monitor.core.paths import PROJECT_ROOT
from monitor.storage.database import Database
from tests.support.browser import run_dashboard_server
from tests.support.clients import ServerClient
from tests.support.loading import run_monitor
from tests.support.pumps import add_overheating, analyse_readings, enable_detectors, get_time, make_pump_readings

pytestmark = pytest.mark.slow

HEALTHY_READINGS = make_pump_readings(18).assign(volume=lambda readings: (readings["flow"] / 3).cumsum())
FAULT_SPAN = {"start": get_time(16).isoformat(), "end": get_time(16, 6).isoformat()}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with closing(Database(tmp_path_factory.mktemp("site") / "site.db")) as database:
        run_monitor(database, "settings", "formulas.doubled=flow * 2", "signals.doubled.unit=l/s")
        analyse_readings(enable_detectors(database), add_overheating(HEALTHY_READINGS, get_time(16)))
        with run_dashboard_server(database, "--no-worker") as url:
            yield ServerClient(url)


@pytest.fixture
def get_page(client):
    return lambda **query: client.get("/api/hourly", params={"device": "pump"} | query).json()


def get_healthy_means(signal):
    return HEALTHY_READINGS[signal].resample("h").mean()[get_time(16) : get_time(16, 5)]


def test_expected_values_during_fault_are_the_healthy_ones(get_page):
    items, healthy = pd.DataFrame(get_page(signal="heat", **FAULT_SPAN)["items"]), get_healthy_means("heat")
    assert pd.to_datetime(items["timestamp"]).tolist() == healthy.index.tolist()
    assert items["value"].tolist() == pytest.approx((healthy + 12).tolist())
    assert items["expected"].tolist() == pytest.approx(healthy.tolist(), abs=0.5)
    assert set(items["detector"]) == {"relation"}


def test_counter_is_given_as_its_rate(get_page):
    items = pd.DataFrame(get_page(signal="volume", **FAULT_SPAN)["items"])
    assert items["value"].tolist() == pytest.approx(get_healthy_means("flow").tolist(), rel=0.05)
    assert set(items["unit"]) == {"/h"}


def test_calculated_signal_has_values_and_its_stated_unit(get_page):
    items = pd.DataFrame(get_page(signal="doubled", **FAULT_SPAN)["items"])
    assert items["value"].tolist() == pytest.approx((2 * get_healthy_means("flow")).tolist())
    assert set(items["unit"]) == {"l/s"}


def test_urls_of_the_grafana_recipe_return_the_documented_columns(client):
    manual = (PROJECT_ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    for variable, time in {"from": get_time(15), "to": get_time(18)}.items():
        manual = manual.replace(f"${{__{variable}:date:iso}}", f"{time:%FT%T}.254Z")  # Grafana includes milliseconds
    hours, events = (client.get(path).json()["items"] for path in re.findall(r"example.com(/api/\S+)", manual))
    assert {"timestamp", "value", "expected"} <= hours[0].keys()
    assert {"start", "end", "sentence"} <= events[0].keys()


def test_pages_cover_history_once_and_learning_hours_have_no_expected_value(get_page):
    first_page = get_page(signal="heat", limit=400)
    last_page = get_page(signal="heat", limit=400, cursor=first_page["next"])
    assert (first_page["items"] + last_page["items"], last_page["next"]) == (get_page(signal="heat")["items"], None)
    assert (first_page["items"][0]["expected"], first_page["items"][0]["detector"]) == (None, None)
    assert get_page(signal="heat", start=get_time(99).isoformat()) == {"items": [], "next": None}
    assert "has no signal" in get_page(signal="other")["error"]

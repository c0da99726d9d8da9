"""The workflow of docs/guide/first-week.md on real turbines: an event, its cause, a case, a repair, the report."""

import re
from contextlib import closing
from datetime import UTC, datetime

import pandas as pd
import pytest
from playwright.sync_api import expect

from monitor.storage.database import Database
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.worker.run import run_job
from tests.support.browser import (
    expect_open_event,
    get_button,
    navigate_to,
    run_dashboard_server,
    select_option,
    wait_until_idle,
)
from tests.support.pumps import change_settings, enable_detectors, load_readings, run_query

PHONE_VIEWPORT = {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def turbines(shared_data, tmp_path_factory):
    """Three turbines from July to late November 2012. WT81 stood still from 20 October to 5 November."""
    with closing(Database(tmp_path_factory.mktemp("turbines") / "site.db")) as database:
        change_settings(enable_detectors(database), timezone="UTC")
        for name in ("WT80", "WT81", "WT83"):
            frame = pd.read_parquet(shared_data / "plants" / "turbines" / "readings" / f"{name}.parquet")
            readings = frame.set_index("timestamp").sort_index().loc["2012-07-01":"2012-11-20"].astype(float)
            load_readings(database, readings.rename(columns=lambda column: column.partition(" [")[0]), name)
            change_settings(database, name, type="turbine")
        assert run_job(database) == []
        with run_dashboard_server(database, "--no-worker") as url:
            stop_filter = EventFilter([2], kinds=["process"], overlapping=(datetime(2012, 11, 1, tzinfo=UTC),) * 2)
            [stop] = run_query(database, list_newest_events, stop_filter)
            yield url, stop


def test_stop_leads_through_sisters_and_alarm_log_to_case_repair_and_report(turbines, shared_data, open_page, tmp_path):
    url, stop = turbines
    page = open_page(url, "/data?tab=Alarm logs")
    page.locator("input[type=file]").set_input_files(shared_data / "plants" / "turbines" / "alarm_log.csv")
    expect(page.get_by_role("button", name="Remove alarm_log.csv")).to_be_visible()
    get_button(page, "Import the log").click()
    expect(page.get_by_text("new entries on 3 devices")).to_contain_text("unknown device 'WT82'")

    page.goto("/review?q=WT81+stopped&group=1")
    page.locator(f".item[data-event='{stop.id}'] a").click()
    expect_open_event(page, stop.id)
    expect(page.locator(".chart .annotation")).to_contain_text(["Active power", "Wind speed"])
    get_button(page, "Compare").click()
    page.get_by_text("Sister devices").click()
    expect(page.locator(".legend")).to_contain_text("WT80, WT83")
    page.reload()
    expect(page.locator(".legend")).to_contain_text("WT80, WT83")
    expect(page.get_by_role("table", name="Unusual alarms").locator("tr").first).to_contain_text("Freq. conv. communi.")
    expect(page.get_by_role("note", name="Nearest unusual alarms")).to_contain_text("Freq. conv. communi.")
    page.get_by_text("X against Y").click()
    expect(page.get_by_role("img", name="One signal against")).to_contain_text(
        re.compile("(?=.*In this event)(?=.*Wind speed)")
    )
    wait_until_idle(page)
    get_button(page, "Cause and fix").click()
    page.get_by_label("Cause", exact=True).fill("Converter link")
    page.keyboard.press("Escape")
    get_button(page, "Fault").click()
    expect(page.get_by_role("status")).to_contain_text("See case 1")

    navigate_to(page, "Cases")
    page.get_by_role("link", name="Converter link").click()
    select_option(page, "Owner", "night shift")
    page.get_by_label("Work order").fill("WO-81")
    page.get_by_role("radio", name="Repaired").click()
    page.get_by_test_id("stDateTimeInput").get_by_role("spinbutton").first.click()
    page.keyboard.type("201211051200")
    page.keyboard.press("Escape")
    get_button(page, "Save the case").click()
    expect(page.get_by_role("region", name="After the repair")).to_contain_text("repair: back to normal")
    wait_until_idle(page)
    page.get_by_role("radio", name="Verified").click()
    get_button(page, "Save the case").click()
    expect(page.get_by_role("table", name="Notes and changes")).to_contain_text(re.compile("Verified.*WO-81", re.S))
    with page.expect_download() as download:
        get_button(page, "Printable sheet").click()
    download.value.save_as(tmp_path / "case.html")

    for month, open_case_count in (("2012-10", "1"), ("2012-11", "0")):
        page.goto(f"/reports?month={month}&device=2")
        expect(page.get_by_role("group", name="Faults").locator(".value")).to_have_text("1")
        expect(page.get_by_role("group", name="Open cases").locator(".value")).to_have_text(open_case_count)
    november_hours = (stop.end - datetime(2012, 11, 1, tzinfo=UTC)).total_seconds() / 3600
    expect(page.get_by_role("group", name="Downtime").locator(".value")).to_have_text(f"{november_hours:.0f} h")
    for tile, expected_text in (("Downtime", f"{november_hours:.0f}"), ("Faults", "Converter link")):
        page.get_by_role("group", name=tile).get_by_role("link").click()
        expect(page.get_by_role("table", name=tile, exact=True).locator("tbody tr")).to_contain_text([expected_text])
        page.get_by_role("link", name="Back to the report").click()

    page.goto((tmp_path / "case.html").as_uri())
    expect(page.locator("body")).to_contain_text(re.compile("Converter link.*night shift.*WO-81", re.S))
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1


def test_event_link_on_a_phone_shows_verdicts_chart_and_menu(turbines, open_page):
    url, stop = turbines
    page = open_page(url, f"/review?event={stop.id}", viewport=PHONE_VIEWPORT)
    expect_open_event(page, stop.id)
    for locator in (page.locator(".sentence"), get_button(page, "Unsure"), page.get_by_role("link", name="Help")):
        expect(locator).to_be_in_viewport(ratio=1)
    expect(page.locator(".chart")).to_be_in_viewport()
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
    page.get_by_test_id("stExpandSidebarButton").click()
    page.get_by_test_id("stSidebar").get_by_role("link", name="Fleet").click()
    expect(page.get_by_role("table", name="Fleet")).to_be_visible()

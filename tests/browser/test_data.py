"""The Data page in a browser: uploads, sources, imports and data quality."""

import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from monitor.ingest.sources import get_source_by_name
from tests.support.browser import expect_field_error, get_button, run_dashboard_server, select_option, wait_until_idle
from tests.support.files import make_csv, make_timestamps
from tests.support.loading import (
    add_source,
    get_time_ago,
    read_stored_readings,
    read_stored_values,
    run_monitor,
    write_old_file,
)
from tests.support.pumps import run_query

MARKUP_INJECTION = "<img src=x onerror=alert(1)> **b**"


def write_daily_export(path, day):
    rows = [
        f"{day}/02/2025 {time};{hour},5;Bad;7" for hour, time in enumerate(make_timestamps(20, time_format="%H:%M"))
    ]
    return write_old_file(path, "\n".join([f"Time;P1.flow [m³/h];P1.{MARKUP_INJECTION};spare", *rows, ""]))


def upload_file(page, path):
    page.locator("input[type=file]").set_input_files(path)
    expect(page.get_by_role("button", name=f"Remove {path.name}")).to_be_visible()


def fill_field(page, label, text):
    field = page.get_by_label(label, exact=True)
    wait_until_idle(page)
    expect(field).to_have_count(1)  # during a run, a field that has moved exists twice
    field.fill(text)
    field.blur()
    wait_until_idle(page)


def test_upload_is_previewed_corrected_saved_as_source_and_undone(empty_site, open_page, tmp_path):
    with run_dashboard_server(empty_site, "--no-worker") as url:
        page = open_page(url, "/data", viewport={"width": 1366, "height": 1300})
        upload_file(page, write_daily_export(tmp_path / "first.csv", "03"))
        expect_field_error(page, "Date order", "order of day, month and year")
        select_option(page, "Date order", "Day first")
        expect(page.get_by_text("3 signals on first")).to_be_visible()
        page.get_by_text("More ways to correct").click()
        fill_field(page, "Tag pattern", "{device}.{signal}")
        expect(page.get_by_text("3 signals on 2 devices")).to_be_visible()
        expect(page.locator(".chart")).to_have_attribute("data-drawn", "preview")
        page.locator(".dvn-scroller").click(position={"x": 75, "y": 116}, delay=100)  # the third row's "Load"
        expect(page.get_by_text("2 signals on P1, 3 Feb 2025 00:00 – 19:00 in Australia/Sydney")).to_be_visible()
        select_option(page, "Source", "scada")
        wait_until_idle(page)
        page.screenshot(path=tmp_path / "preview.png")
        assert read_stored_readings(empty_site) == {}
        get_button(page, "Load the file").click()
        expect(page.get_by_text("40 new readings for P1")).to_be_visible()

        page = open_page(url, "/data")
        upload_file(page, write_daily_export(tmp_path / "second.csv", "04"))
        select_option(page, "Source", "scada")
        expect(page.get_by_text("2 signals on P1, 4 Feb 2025")).to_be_visible()
        get_button(page, "Load the file").click()
        expect(page.get_by_text("40 new readings for P1")).to_be_visible()

        page.get_by_role("tab", name="Quality").click()
        expect(page.get_by_role("row").filter(has_text="flow")).to_contain_text("90.6%")
        expect(page.get_by_role("row").filter(has_text=MARKUP_INJECTION)).to_contain_text("0.0%")
        page.get_by_role("tab", name="Imports").click()
        page.get_by_role("row").filter(has_text="first.csv").get_by_role("link", name="Undo").click()
        expect(get_button(page, "Undo the import")).to_be_visible()
        page.screenshot(path=tmp_path / "undo.png")
        get_button(page, "Undo the import").click()
        expect(page.get_by_role("row").filter(has_text="first.csv")).to_contain_text("Undone by")
        assert len(read_stored_values(empty_site, device="P1")) == 20


def test_sql_source_is_added_tested_pulled_and_shows_its_failure(empty_site, open_page, tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "log.db", isolation_level=None)) as logger_database,
        run_dashboard_server(empty_site) as url,
    ):
        logger_database.execute("CREATE TABLE pump (at TEXT, flow REAL)")
        logger_database.executemany(
            "INSERT INTO pump VALUES (?, ?)", [(get_time_ago(hours=hour).isoformat(), hour) for hour in range(9)]
        )
        page = open_page(url, "/data?tab=Sources", viewport={"width": 1366, "height": 1100})
        post_script = (
            "fetch('/api/readings', {method: 'POST', headers: {'Content-Type': 'application/json'}, body: '[]'})"
        )
        assert page.evaluate(f"{post_script}.then(answer => answer.status)") == 403
        page.get_by_text("SQL database").click()
        expect(page.get_by_label("Table", exact=True)).to_be_visible()
        wait_until_idle(page)  # until then, the folder's form remains, which also has a field "Time column"
        fields = {"Name": "log", "URL": f"sqlite:///{tmp_path}/log.db", "Table": "pump", "Time column": "when"}
        for label, text in fields.items():
            fill_field(page, label, text)
        get_button(page, "Test").click()
        expect_field_error(page, "Time column", "Its columns are: at, flow")
        fill_field(page, "Time column", "at")
        get_button(page, "Test").click()
        expect(page.get_by_text("9 readings of 1 signal on pump")).to_be_visible()
        expect(page.locator(".chart")).to_have_attribute("data-drawn", "preview")
        page.screenshot(path=tmp_path / "tested.png")
        get_button(page, "Save").click()
        expect(page.get_by_role("table", name="Sources")).to_contain_text("Working")
        assert len(read_stored_values(empty_site)) == 9

        logger_database.execute("DROP TABLE pump")
        page.get_by_role("link", name="log", exact=True).click()
        get_button(page, "Pull now").click()
        expect(page.get_by_role("table", name="Sources")).to_contain_text("The database has no table")


def test_upload_in_wrong_timezone_warns_and_awaits_analysis(empty_site, open_page, tmp_path):
    run_monitor(empty_site, "settings", "timezone=UTC")
    rows = [f"27.10.2024 {hour:02}:00;{index},5" for index, hour in enumerate([1, 2, 2, 3])]
    with run_dashboard_server(empty_site, "--no-worker") as url:
        page = open_page(url, "/data")
        upload_file(page, write_old_file(tmp_path / "pump.csv", "\n".join(["Zeit;flow", *rows, ""])))
        get_button(page, "Load the file").click()
        expect(page.get_by_text("3 new readings for pump")).to_contain_text("some values were left out")
        expect(page.get_by_text("when summer time ends")).to_contain_text("not on UTC")
        page.screenshot(path=tmp_path / "warning.png")
        page.goto("/")
        expect(page.locator(".figure", has_text="Devices monitored")).to_contain_text("1 not analysed yet")


def test_upload_offers_site_timezone_keeps_devices_apart_and_previews_an_overwrite(empty_site, open_page, tmp_path):
    watched_source = add_source(empty_site, "files", "watched", folder=tmp_path)
    paths = [
        write_old_file(tmp_path / "uploads" / f"{name}.csv", make_csv("time,flow", values))
        for name, values in {"a": [1, 2, 3], "b": [4, 5, 6], "c": [7, 8, 9]}.items()
    ]
    with run_dashboard_server(empty_site, "--no-worker") as url:
        page = open_page(url, "/data", viewport={"width": 1366, "height": 1300})
        page.locator("input[type=file]").set_input_files(paths)
        expect(page.get_by_text("The site's time zone is")).to_contain_text("Australia/Sydney")
        get_button(page, "Set the site's zone").click()
        expect(page.get_by_text("00:00 – 02:00 in America/Los_Angeles")).to_be_visible()

        page.locator(".dvn-scroller").dblclick(position={"x": 400, "y": 48}, delay=100)  # the first row's "Device"
        page.locator("#portal textarea").fill("pump")
        page.keyboard.press("Enter")
        expect(page.get_by_text("1 signal on pump")).to_be_visible()
        select_option(page, "Preview of", "b.csv")
        expect(page.get_by_text("1 signal on b")).to_be_visible()
        fill_field(page, "Device of this file", "c")
        expect(page.locator(".notice.warning")).to_contain_text("b.csv and c.csv both have flow of c")
        page.screenshot(path=tmp_path / "overlap.png")
        fill_field(page, "Device of this file", "fan")
        get_button(page, "Load the files").click()
        expect(page.get_by_text("3 new readings for c")).to_be_visible()
        assert [read_stored_values(empty_site, device=name)[0] for name in ("pump", "fan", "c")] == [1, 4, 7]

        page.goto("/data")
        upload_file(page, paths[1])
        select_option(page, "Source", "watched")
        expect(page.get_by_text("apply to this upload only")).to_be_visible()
        fill_field(page, "Device", "pump")
        expect(page.locator(".notice.warning")).to_contain_text("b.csv will overwrite 3 stored readings of pump")
        page.screenshot(path=tmp_path / "overwrite.png")
        get_button(page, "Load the file").click()
        expect(page.get_by_text("3 corrected readings for pump")).to_be_visible()
        assert run_query(empty_site, get_source_by_name, "watched") == watched_source

"""The workflows of docs/guide/manager.md: the Fleet, Reports and Jobs pages, exports and the printable report."""

import re

import pandas as pd
from playwright.sync_api import expect

from monitor.configuration import configure_device, configure_site
from monitor.core.time import DAY, get_current_time
from monitor.review.verdicts import assign_events, record_verdict
from monitor.storage.devices import get_device_by_id, get_signal_units, update_device
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.storage.runs import record_processor_use
from tests.support.browser import expect_open_event, get_button, navigate_to, run_dashboard_server, wait_until_idle
from tests.support.events import add_device, add_event

# A spreadsheet formula, Markdown, HTML, an emoji code and LaTeX.
MARKUP_TEXT = '=1+1 **b** <img src="/x.png"> ![i](/y.png) <a href="/z">a</a> :smile: $x$'


def download_file(page, name, path):
    with page.expect_download() as download:
        get_button(page, name).click()
    download.value.save_as(path)
    return path


def test_fleet_and_reports_show_metrics_and_export_them(plant, url, open_page, tmp_path):
    with plant.write() as connection:
        events = list_newest_events(connection, EventFilter(statuses=["candidate"]))
        record_verdict(connection, [event.id for event in events[:3]], "fault", "day shift", {"cause": "Bearing"})
        record_verdict(connection, [events[3].id], "false_alarm", "day shift", {})
    page = open_page(url, "/")
    expect(page.get_by_role("table", name="Fleet").locator("tbody tr")).to_have_count(3)
    expect(page.locator(".heat-map .cell")).to_have_count(3 * 28)
    expect(page.get_by_role("link", name="Events to review")).to_contain_text(str(len(events) - 4))
    expect(page.get_by_text("The worker is not running.")).to_be_in_viewport()

    navigate_to(page, "Reports")
    page.get_by_text("90 days").click()
    expect(page.get_by_role("group", name="Events").locator(".value")).to_have_text(str(len(events)))
    expect(page.get_by_role("group", name="False alarms").locator(".value")).to_have_text("25%")
    expect(page.get_by_role("group", name="Reviewed the same day")).to_contain_text("No live event")
    expect(page.get_by_role("table", name="Faults by cause")).to_have_text("Bearing 3")
    expect(page.get_by_role("group", name="Timeline").locator(".span")).to_have_count(len(events))
    wait_until_idle(page)

    report = download_file(page, "Printable report", tmp_path / "report.html")
    get_button(page, "Export").click()
    sheet = pd.read_excel(download_file(page, "Events as Excel", tmp_path / "events.xlsx"), engine="calamine")
    assert sheet["Number"].tolist() == [event.id for event in events]
    assert sheet["Cause"].tolist()[:3] == ["Bearing"] * 3
    page.keyboard.press("Escape")

    page.get_by_role("group", name="Timeline").locator(f"[href$='={events[0].id}']").click()
    expect_open_event(page, events[0].id)
    page.go_back()
    expect(page.get_by_role("group", name="Timeline").locator(".span")).to_have_count(len(events))
    page.get_by_role("group", name="Faults").get_by_role("link").click()
    expect(page.get_by_role("table", name="Faults", exact=True).locator("tbody tr")).to_contain_text(["Bearing"] * 3)
    with plant.write() as connection:
        update_device(connection, 1, delivered_at=get_current_time() - 2 * DAY, delivery_seconds=600)
    expect(page.get_by_text("Data is stale.")).to_be_in_viewport()

    page.goto(report.as_uri())
    expect(page.get_by_role("table", name="Events").locator("tbody tr")).to_have_count(len(events))
    expect(page.locator("script, [src], [href]")).to_have_count(0)


def test_markup_in_user_text_is_shown_literally(plant, url, open_page, tmp_path):
    def expect_literal_text(locator):
        expect(locator).to_contain_text(MARKUP_TEXT)
        expect(page.locator("[src$='x.png'], [src$='y.png'], a[href$='/z'], .katex")).to_have_count(0)

    with plant.write() as connection:
        signal = next(iter(get_signal_units(connection, 1)))
        changes = {
            "label": MARKUP_TEXT,
            "area": MARKUP_TEXT,
            f"signals.{signal}": {"label": MARKUP_TEXT, "unit": MARKUP_TEXT},
        }
        configure_device(connection, 1, changes | {"rules": [{"name": MARKUP_TEXT, "min_hours": 1}]}, MARKUP_TEXT)
        event_id = add_event(
            connection, 1, get_device_by_id(connection, 1).latest_hour - 2 * DAY, 40, sentence=MARKUP_TEXT
        )
        record_verdict(
            connection, [event_id], "fault", MARKUP_TEXT, dict.fromkeys(["note", "cause", "tag"], MARKUP_TEXT)
        )
        assign_events(connection, [event_id], "assignee", MARKUP_TEXT)
    page = open_page(url, f"/review?event={event_id}")
    expect_open_event(page, event_id)
    for selector in (".sentence", ".chart .infolayer", "[aria-label=Verdicts]"):
        expect_literal_text(page.locator(selector))
    page.locator(".chart").hover(position={"x": 800, "y": 34})
    expect_literal_text(page.locator(".chart .tooltip"))
    get_button(page, "Fault").click()
    expect_literal_text(page.get_by_role("status"))

    for title in ("Fleet", "Cases", "Labels"):
        navigate_to(page, title)
        expect_literal_text(page.get_by_role("table", name=title))
    page.goto("/history?period=30 days")  # its URL in 0.1.0
    expect_literal_text(page.get_by_role("table", name="Faults by cause"))
    wait_until_idle(page)
    report = download_file(page, "Printable report", tmp_path / "report.html")
    get_button(page, "Export").click()
    assert (
        MARKUP_TEXT
        in pd.read_excel(download_file(page, "Events as Excel", tmp_path / "e.xlsx"), engine="calamine")["Note"][0]
    )
    assert (
        f"'{MARKUP_TEXT}" in pd.read_csv(download_file(page, "Events as CSV", tmp_path / "e.csv"))["sentence"].tolist()
    )
    page.goto("/settings?id=1&tab=Rules")
    expect_literal_text(page.locator(".notice"))
    page.goto(report.as_uri())
    expect_literal_text(page.get_by_role("table", name="Events"))


def test_jobs_page_lists_processors_of_neural_detector(plant, url, open_page):
    with plant.write() as connection:
        record_processor_use(connection, "server", "CPU")
    neural_card = open_page(url, "/jobs").locator(".figure", has_text="Neural work")
    expect(neural_card).to_have_text(re.compile(r"Neural workCPU\s+on server, last used"))
    with plant.write() as connection:
        record_processor_use(connection, "server", "GPU <b>T4</b>")
    expect(neural_card).to_contain_text(
        re.compile(r"CPU and GPU\s+CPU on server, .*GPU <b>T4</b> on server, last used")
    )


def test_first_settings_version_is_described_as_defaults(empty_site, open_page):
    with empty_site.write() as connection:
        configure_site(connection, {"detectors": None}, "test")
        add_device(connection)
    with run_dashboard_server(empty_site, "--no-worker") as url:
        changes = open_page(url, "/settings?tab=Changes").get_by_role("table", name="Changes")
        expect(changes).to_contain_text("Began with the default settings")
        # Stopping the server while the page still preloads Plotly would raise a JavaScript error.
        changes.page.wait_for_function("() => window.Plotly")

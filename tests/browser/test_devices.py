"""The model card, the Manage view, and stating modes and formulas."""

from playwright.sync_api import expect

from monitor.storage.devices import get_device_by_name, get_signal_units
from monitor.storage.settings import get_device_settings
from monitor.worker.run import run_job
from tests.support.browser import expect_open_event, get_button, run_dashboard_server, select_option, wait_until_idle
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    enable_detectors,
    get_time,
    list_events_at,
    make_pump_readings,
    mask_period,
    run_query,
)


def enter_text(page, label, text):
    wait_until_idle(page)
    field = page.get_by_role("textbox", name=label, exact=True).filter(visible=True)
    field.fill(text)
    field.press("Enter")


def test_expert_corrects_and_manages_a_device(empty_site, open_page):
    database = enable_detectors(empty_site)
    readings = add_overheating(make_pump_readings(35), get_time(29))
    limit = 2500.0 - 700 * mask_period(readings, get_time(29), 6)
    analyse_readings(database, readings.assign(**{"Power limit": limit, "<b>copy</b>": 2 * readings["flow"]}))
    [event] = list_events_at(database, get_time(29), kind="process")
    with run_dashboard_server(database, "--no-worker") as url:
        page = open_page(url, f"/review?event={event.id}")
        expect_open_event(page, event.id)
        get_button(page, "Expected").click()
        expect(page.get_by_role("note", name="Expected")).to_contain_text("whenever Power limit is under 2,450?")
        wait_until_idle(page)
        get_button(page, "Make a mode").click()
        expect(page.get_by_role("dialog")).to_contain_text("holds for 6 hours")
        get_button(page, "Save the mode").click()
        expect(page.get_by_role("note", name="Expected")).to_contain_text("It has a mode")

        page.goto("/settings?id=1&tab=Formulas")
        enter_text(page, "Formula", "heat - presure")
        expect(page.get_by_role("alert").filter(has_text="no signal 'presure'")).to_be_visible()
        enter_text(page, "Formula", "heat - pressure")
        enter_text(page, "Name", "rise")
        expect(page.get_by_text("rise = heat - pressure has a value in 100%")).to_be_visible()
        get_button(page, "Save the formula").click()
        expect(get_button(page, "Remove")).to_be_visible()

        page.goto("/device?id=1&view=Model")
        expect(page.get_by_text("waiting for its analysis")).to_be_visible()
        assert run_job(database) == []
        expect(page.get_by_role("table", name="Signals")).to_contain_text("= heat - pressure")
        expect(page.get_by_role("table", name="Modes")).to_contain_text("`Power limit` < 2450")
        expect(page.get_by_text("<b>copy</b> is a copy of flow")).to_be_visible()
        get_button(page, "Retire the signal").click()
        expect(page.get_by_text("waiting for its analysis")).to_be_visible()
        assert run_query(database, get_device_settings, 1).get_signal("<b>copy</b>").kind == "ignored"

        page.get_by_text("Manage", exact=True).click()
        enter_text(page, "New name of the device", "feed pump")
        expect(page.get_by_text("Readings that arrive as “pump” are stored as “feed pump”.")).to_be_visible()
        wait_until_idle(page)
        select_option(page, "Signal to change", "heat")
        expect(page.get_by_label("New name of the signal").last).to_have_value("heat")
        wait_until_idle(page)
        get_button(page, "Delete the signal…").click()
        expect(page.get_by_role("dialog")).to_contain_text("2,520 readings")
        get_button(page, "Delete the signal").click()
        expect(page.get_by_role("status")).to_contain_text("Deleted the signal heat")
        assert "heat" not in run_query(database, get_signal_units, 1)
        wait_until_idle(page)
        get_button(page, "Retire the device").click()
        expect(get_button(page, "Reinstate the device")).to_be_visible()
        assert run_query(database, get_device_by_name, "feed pump").retired_at

        page.goto(f"/review?event={event.id}")  # its leading signal no longer exists
        expect_open_event(page, event.id)
        page.goto("/device?id=1&view=Manage")
        get_button(page, "Delete the device…").click()
        get_button(page, "Delete the device").click()
        expect(get_button(page, "Load the sample plant")).to_be_visible()

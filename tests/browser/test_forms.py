"""A form's error stands beside its field, and a view's choices are in its URL."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from monitor.auth.accounts import list_accounts
from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.time import get_current_time
from monitor.storage.devices import get_device_by_id
from tests.browser.conftest import SITE_TIMEZONE
from tests.support.browser import expect_field_error, get_button, select_option, wait_until_idle
from tests.support.pumps import run_query


def type_date(page, day):
    page.get_by_test_id("stPopoverBody").get_by_role("spinbutton").first.click()
    page.keyboard.type(f"{day:%Y%m%d}")
    page.get_by_label("Reason to shelve").click()


def test_errors_name_label_and_value_beside_their_fields(plant, url, open_page, tmp_path):
    page = open_page(url, "/settings")
    page.get_by_label("Hours without data").fill("-2")
    page.get_by_label("Days until an unconfirmed").fill("3")
    get_button(page, "Save").click()
    expect_field_error(page, "Hours without data that make an event", "-2 should be greater than 0")
    expect_field_error(page, "Days until an unconfirmed event is the new normal", "3 should be greater")

    page.goto("/accounts")
    page.get_by_label("Name", exact=True).fill("first admin")
    page.get_by_label("Password", exact=True).fill("one long password")
    page.get_by_label("Repeat the password").fill("one long passwort")
    get_button(page, "Add the account").click()
    expect_field_error(page, "Repeat the password", "The two passwords differ")
    expect(page.locator("body")).not_to_contain_text("one long")
    assert run_query(plant, list_accounts) == []

    page.goto("/data")
    (tmp_path / "pump.csv").write_text('time,flow\n2025-01-01 00:00,"1,234"\n2025-01-01 01:00,"1,235"\n')
    page.locator("input[type=file]").set_input_files(tmp_path / "pump.csv")
    expect_field_error(page, "Decimal separator", "Set “Decimal separator” to Point")  # it is in a closed expander
    expect(page.locator("body")).not_to_contain_text("--decimal")


def test_shelves_until_midnight_of_a_date_and_refuses_a_past_one(plant, url, open_page):
    today = get_current_time().astimezone(ZoneInfo(SITE_TIMEZONE)).replace(hour=0, minute=0, second=0, microsecond=0)
    past_day, future_day = today - timedelta(days=2), today + timedelta(days=10)
    page = open_page(url, "/device?id=1&view=Manage")
    get_button(page, "Shelve").click()
    page.get_by_label("Reason to shelve").fill("Overhaul")
    type_date(page, past_day)
    get_button(page, "Shelve the device").click()
    expect_field_error(page, "Or until the start of this day", f"“{past_day:%F}”: Shelving must end in the future")
    type_date(page, future_day)
    get_button(page, "Shelve the device").click()
    expect(page.get_by_role("status")).to_contain_text("is shelved until")
    assert run_query(plant, get_device_by_id, 1).shelved_until == future_day


def test_filters_and_page_number_survive_reload_and_back(plant, url, open_page):
    with plant.write() as connection:
        for number in range(130):
            record_audit_entry(connection, AuditTopic.SETTINGS, "night shift", f"Change {number}.")
    page = open_page(url, "/accounts?tab=Audit trail&person=night shift")
    rows = page.get_by_role("tabpanel").locator("tbody tr")
    expect(rows).to_have_count(100)
    page.get_by_role("button", name="Next page").click()
    expect(rows).to_have_count(30)
    page.reload()
    expect(rows).to_have_count(30)
    select_option(page, "Topic", "Settings")
    expect(rows).to_have_count(100)  # another filter starts at its first page
    expect(page).to_have_url(re.compile("topic=settings"))
    page.go_back()
    expect(rows).to_have_count(30)

    page.goto("/data?tab=Quality")
    page.get_by_role("radio", name="7 days").click()
    expect(page).to_have_url(re.compile("period=7"))
    wait_until_idle(page)
    page.reload()
    expect(page.get_by_role("radio", name="7 days")).to_be_checked()

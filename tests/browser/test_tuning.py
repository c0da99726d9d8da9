"""The Tuning page, in a browser."""

import pandas as pd
from playwright.sync_api import expect

from monitor.core.paths import PROJECT_ROOT
from monitor.storage.devices import get_device_by_name
from monitor.storage.settings import get_device_settings, get_site_settings
from monitor.transfer.imports import import_label_file
from monitor.tuning.repository import find_search
from monitor.worker.run import run_job
from tests.support.browser import get_button, wait_until_idle
from tests.support.pumps import change_settings, run_query, run_statement


def test_expert_previews_applies_rolls_back_searches_and_downloads(plant, url, open_page):
    faults = pd.read_csv(PROJECT_ROOT / "sample_data" / "truth.csv").query("role == 'fault'").assign(verdict="fault")
    label_csv = faults[["device", "start", "end", "verdict", "note"]].to_csv(index=False).encode()
    run_statement(plant, import_label_file, "truth.csv", label_csv, "simulator")
    device_id = run_query(plant, get_device_by_name, "cooling-pump-01").id

    page = open_page(url, f"/tuning?id={device_id}")
    detected_card = page.get_by_role("group", name="Labelled faults found")
    expect(detected_card).to_contain_text("of 2")
    page.get_by_text("Add a rule", exact=True).click()
    for size, error_count in ("3", 1), ("", 0):
        page.get_by_label("Least size").fill(size)
        page.get_by_label("Least size").press("Enter")
        expect(page.get_by_text("Only for events led by “Any”: a size is in one")).to_have_count(error_count)
    page.get_by_label("Least length, in hours").fill("12")
    page.get_by_label("Least length, in hours").press("Enter")
    expect(detected_card).to_contain_text("1 kept, 1 lost")
    expect(page.get_by_role("table", name="Labelled faults that would be lost")).to_contain_text("pressure surge")
    assert run_query(plant, get_device_settings, device_id).rules == ()
    wait_until_idle(page)
    get_button(page, "Apply").click()
    expect(page.get_by_text("Applied as tuning 1")).to_be_visible()
    assert run_query(plant, get_device_settings, device_id).rules[0].min_hours == 12

    page.get_by_role("tab", name="Applied").click()
    expect(page.get_by_role("group", name="Tuning 1")).to_contain_text("An event must last 12 h")
    get_button(page, "Roll back").click()
    expect(page.get_by_role("group", name="Tuning 1")).to_contain_text("Rolled back")
    assert run_query(plant, get_device_settings, device_id).rules == ()

    page.get_by_role("tab", name="Search").click()
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.get_by_text("The search needs a worker")).to_be_visible()
    while not run_query(plant, find_search, 1).finished_at:
        assert run_job(plant, scheduled=True) == []
    expect(page.get_by_role("status").filter(has_text="Keep the present")).to_contain_text("may well be luck")

    page.get_by_role("tab", name="Results").click()
    expect(page.get_by_role("table", name="Detectors")).to_contain_text(f"of {len(faults)}")
    with page.expect_download() as download:
        get_button(page, "Labelled data set").click()
    assert pd.read_parquet(download.value.path())["label"].nunique() == len(faults)

    change_settings(plant, keep_readings_days=400)
    page.goto("/settings?tab=Whole+site")
    for days, expected_message, expected_days in ("60", "Nothing was saved", 400), ("", "Saved", None):
        page.get_by_label("Days to keep readings").fill(days)
        get_button(page, "Save").click()
        expect(page.get_by_text(expected_message, exact=not days)).to_be_visible()
        assert run_query(plant, get_site_settings).keep_readings_days == expected_days

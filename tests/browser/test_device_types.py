from playwright.sync_api import expect

from monitor.storage.settings import get_device_settings
from monitor.worker.run import run_job
from tests.support.browser import get_button, run_dashboard_server, select_option, wait_until_idle
from tests.support.pumps import change_settings, load_readings, run_query
from tests.support.sisters import SISTERS_ONLY, add_offset, make_sisters


def test_expert_names_and_switches_off_a_type_and_imports_signal_settings(empty_site, open_page, tmp_path):
    change_settings(empty_site, **SISTERS_ONLY)
    for device, readings in make_sisters(4, 15).items():
        load_readings(empty_site, add_offset(readings, "heat", 9 * (device == "pump-2")), device)
    assert run_job(empty_site) == []
    with run_dashboard_server(empty_site, "--no-worker") as address:
        page = open_page(address, "types")
        table = page.get_by_role("table", name="Types")
        expect(table).to_contain_text("pump-2: heat")
        page.get_by_label("New name").fill("<b>Feed</b> *pumps*")
        get_button(page, "Rename").click()
        expect(table).to_contain_text("<b>Feed</b> *pumps*")
        wait_until_idle(page)
        page.screenshot(path=tmp_path / "types.png")

        page.get_by_role("tab", name="Settings").click()
        page.get_by_text("Compare these devices with each other").click()
        get_button(page, "Save").click()
        expect(table).to_contain_text("Switched off")

        page.goto("tuning?tab=Defaults")
        select_option(page, "Defaults of", "The type")
        expect(page.get_by_text("Learn from verdicts")).to_have_count(0)
        select_option(page, "Events the team", "Fewest")
        get_button(page, "Save").click()
        expect(page.get_by_role("status")).to_contain_text("Saved")
        assert run_query(empty_site, get_device_settings, 1).sensitivity == "fewest"

        page.goto("types")
        (tmp_path / "signals.csv").write_text("type,signal,limits_high\n<b>Feed</b> *pumps*,heat,90\n")
        page.locator("input[type=file]").set_input_files(tmp_path / "signals.csv")
        expect(page.get_by_text("signals.csv")).to_be_visible()
        wait_until_idle(page)
        get_button(page, "Import the table").click()
        expect(page.get_by_text("Changed 1 of 1 row.")).to_be_visible()

"""A new user's first steps, with a running worker."""

from playwright.sync_api import expect

from tests.support.browser import get_button, navigate_to, run_dashboard_server, wait_for_open_event


def test_loading_sample_plant_into_empty_database_leads_to_model_card_and_first_event(empty_site, open_page):
    with run_dashboard_server(empty_site) as url:
        page = open_page(url, "/review")
        get_button(page, "Load the sample plant").click()
        expect(page.get_by_role("table", name="Signals")).to_contain_text("measurement")
        expect(page.get_by_text("new readings for cooling-pump-01")).to_be_visible()
        page.get_by_role("link", name="to review").click()
        wait_for_open_event(page)

        navigate_to(page, "Jobs")
        expect(page.get_by_text("It uses a GPU where there is one")).to_be_visible()
        get_button(page, "Run now").click()
        expect(page.get_by_role("table", name="Past runs")).to_contain_text("Asked by")
        expect(page.get_by_text("The worker is not running.")).to_have_count(0)

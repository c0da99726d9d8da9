from playwright.sync_api import expect

from monitor.core.time import DAY, HOUR, floor_time, get_current_time
from tests.support.browser import get_button, run_dashboard_server, wait_for_open_event, wait_until_idle
from tests.support.commands import wait_until
from tests.support.pumps import add_overheating, change_settings, load_readings, make_pump_readings
from tests.support.receivers import serve_mailbox, serve_webhook


def test_admin_configures_targets_and_follows_alert_link_to_event(empty_site, open_page, tmp_path):
    change_settings(empty_site, **{"signals.heat.limits.high": 63.5})
    with serve_mailbox() as mailbox, serve_webhook() as webhook, run_dashboard_server(empty_site) as address:
        page = open_page(address, "alerts")

        def add_target(name, url):
            page.get_by_label("Name", exact=True).fill(name)
            page.get_by_label("URL, or the variable").fill(url)
            get_button(page, "Save").click()

        add_target("crew", "mailtos://me:hunter2@127.0.0.1")
        expect(page.get_by_text("leave the password out")).to_be_visible()
        add_target("crew", mailbox.build_url())
        get_button(page, "Send a test").click()
        expect(page.get_by_role("table", name="Messages")).to_contain_text("Test from the plant monitor")
        page.get_by_role("link", name="Add another").click()
        page.get_by_text("Add a recipient").click()
        wait_until_idle(page)
        webhook.status = 404
        add_target("tickets", webhook.url)
        expect(page.get_by_role("table", name="Recipients")).to_contain_text("tickets")

        end = floor_time(get_current_time(), HOUR)
        load_readings(
            empty_site, add_overheating(make_pump_readings(2, start=end - 2 * DAY), end - 9 * HOUR), "<b>pump</b> *7*"
        )
        (mail,) = wait_until(lambda: [mail for _, mail in mailbox.mails if "event" in mail["Subject"]])
        expect(page.get_by_role("table", name="Waiting")).to_contain_text("<b>pump</b> *7*")
        expect(page.get_by_text("Alerts do not reach the recipient tickets.")).to_be_visible()
        page.screenshot(path=tmp_path / "stuck.png")
        description, link = mail.get_content().splitlines()
        assert "above its limit" in description
        assert link == f"{address}/review?event={wait_for_open_event(open_page(address, link))}"

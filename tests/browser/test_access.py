"""Accounts, sign-in, roles, tokens and the audit trail, in a browser."""

from playwright.sync_api import expect

from monitor.auth.accounts import set_account_role
from monitor.core.enums import Role
from tests.support.browser import get_button, navigate_to, select_option, wait_for_open_event, wait_until_idle
from tests.support.clients import PASSWORD, ServerClient
from tests.support.commands import wait_until

REVIEWER_NAME = "<b>Bo</b> **x**"  # must be rendered as neither HTML nor Markdown


def submit_account_form(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    for label in ("Password", "Repeat the password"):
        page.get_by_label(label, exact=True).fill(PASSWORD)
    get_button(page, "Add the account").click()


def sign_in(page, name, password=PASSWORD):
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


def test_account_lifecycle_from_first_admin_to_audit_export(plant, url, open_page, tmp_path):
    admin = open_page(url, "/accounts")
    submit_account_form(admin, "ann")
    sign_in(admin, "ann")
    select_option(admin, "Role", "Reviewer")
    submit_account_form(admin, REVIEWER_NAME)
    expect(admin.get_by_role("row").filter(has_text=REVIEWER_NAME)).to_contain_text("Reviewer")
    admin.get_by_role("link", name="ann", exact=True).click()
    get_button(admin, "Disable").click()
    expect(admin.get_by_text("ann is the last admin")).to_be_visible()
    admin.screenshot(path=tmp_path / "people.png")

    page = open_page(url, "/review")
    sign_in(page, REVIEWER_NAME)
    event_id = wait_for_open_event(page)
    get_button(page, "Fault").click()
    admin.get_by_role("tab", name="Tokens").click()
    admin.get_by_placeholder("The program that will use it").fill("mes")
    get_button(admin, "Add the token").click()
    api_client = ServerClient(url, admin.get_by_test_id("stCode").inner_text().strip())
    (label,) = wait_until(lambda: api_client.get("/api/labels").json()["items"])
    assert (label["author"], label["event_id"]) == (REVIEWER_NAME, event_id)
    admin.screenshot(path=tmp_path / "tokens.png")
    admin.get_by_role("link", name="Revoke").click()
    get_button(admin, "Revoke the token").click()
    expect(admin.get_by_text("There are no tokens")).to_be_visible()
    assert api_client.get("/api/labels").status_code == 401

    with plant.write() as connection:
        set_account_role(connection, REVIEWER_NAME, Role.VIEWER, "test")
    expect(page.locator(".person")).to_contain_text("Signed in as viewer")
    navigate_to(page, "Data")
    expect(page.get_by_text("An admin sets the sources up.")).to_be_visible()
    page.locator(".person summary").click()
    page.screenshot(path=tmp_path / "menu.png")
    page.get_by_role("link", name="Change your password").click()
    for label, text in {"Present": PASSWORD, "New password,": "four blue valves", "again": "four blue valves"}.items():
        page.get_by_label(label).fill(text)
    page.screenshot(path=tmp_path / "password.png")
    page.get_by_role("button", name="Change the password").click()
    page.get_by_role("link", name="Back to the dashboard").click()
    page.locator(".person summary").click()
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, REVIEWER_NAME)
    expect(page.get_by_role("alert")).to_contain_text("password is wrong")

    admin.get_by_role("tab", name="Audit trail").click()
    expect(admin.get_by_role("row").filter(has_text=f"Gave the verdict fault on event {event_id}")).to_contain_text(
        REVIEWER_NAME
    )
    wait_until_idle(admin)
    get_button(admin, "Export").click()
    with admin.expect_download() as download:
        get_button(admin, "Audit as CSV").click()
    assert "Changed their own password" in download.value.path().read_text(encoding="utf-8")
    assert ServerClient(url).get(download.value.url.removeprefix(url)).status_code == 401

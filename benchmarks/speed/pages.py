"""Times each page in Chromium, from the click to the first painted frame with its content."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

TIMEOUT_MS = 300_000
IDLE_SELECTOR = "[data-test-script-state=notRunning]"
MENU_SELECTOR = "[data-testid=stHeader], [data-testid=stTopNavPopover], .page-tabs"
ADMIN_PAGES = ("Tuning", "Data", "Jobs", "Alerts", "Settings", "Accounts")
CONTENT_SELECTORS = {
    "Review": ".chart[data-drawn^=event]",
    "Cases": ".st-key-page-cases .page-tabs",
    "Labels": ".st-key-page-labels [role=tabpanel] .pm",
    "Device": ".chart[data-drawn^=device]",
    "Reports": ".timeline",
    "Tuning": ".st-key-page-tuning [role=tabpanel] button",
    "Data": ".st-key-page-data button",
    "Jobs": ".st-key-page-jobs .figures",
    "Alerts": ".st-key-page-alerts .pm",
    "Settings": ".st-key-page-settings input[type=number]",
    "Accounts": ".st-key-page-accounts [role=tabpanel] button",
    "Fleet": ".fleet",
}
# Clicks `target`, and returns the seconds until all `selectors` match and one more frame is painted.
TIME_CLICK_SCRIPT = """async (target, {selectors, timeoutMs}) => {
    const start = performance.now(), waitForFrame = () => new Promise(requestAnimationFrame);
    target.click();
    while (!selectors.every((selector) => document.querySelector(selector))) {
        if (performance.now() - start > timeoutMs) throw new Error(`Timed out waiting for ${selectors}`);
        await waitForFrame();
    }
    await waitForFrame();
    return (performance.now() - start) / 1000;
}"""
# Returns the id of the event under review once its chart is drawn.
OPEN_EVENT_SCRIPT = """() => {
    const id = document.querySelector('.sentence')?.dataset.event;
    return id && document.querySelector('.chart')?.dataset.drawn === `event ${id}` && id;
}"""


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    from playwright.sync_api import sync_playwright  # only this scenario needs the `dev` extra

    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable_path:
        raise SystemExit("Chromium is not on the PATH. `make system-packages` installs it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=["--disable-gpu", "--disable-webgl"])


def open_signed_in_page(browser: Browser, url: str, name: str, password: str) -> Page:
    page = browser.new_context(base_url=url, viewport={"width": 1600, "height": 800}).new_page()
    page.set_default_timeout(TIMEOUT_MS)
    page.request.post("/login", form={"name": name, "password": password})
    return page


def time_pages(page: Page) -> Iterator[tuple[str, float]]:
    """Load the app, open each page and give one verdict. Yield each action's title and seconds."""

    def build_script_argument(selector: str) -> dict[str, object]:
        return {"selectors": [selector, IDLE_SELECTOR], "timeoutMs": TIMEOUT_MS}

    start = time.perf_counter()
    page.goto("/")
    page.locator(CONTENT_SELECTORS["Fleet"]).wait_for()
    yield "Loading the app", time.perf_counter() - start
    page.wait_for_function("() => window.Plotly")
    for title, selector in CONTENT_SELECTORS.items():
        if title in ADMIN_PAGES:
            page.get_by_test_id("stHeader").get_by_text("Admin").filter(visible=True).click()
        link = page.locator(MENU_SELECTOR).get_by_role("menuitem" if title in ADMIN_PAGES else "link", name=title)
        yield title, link.evaluate(TIME_CLICK_SCRIPT, build_script_argument(selector))
        if title == "Review":
            argument = build_script_argument(_get_next_event_selector(page))
            verdict_button = page.locator(".st-key-verdicts button").first
            yield "Verdict to next event", verdict_button.evaluate(TIME_CLICK_SCRIPT, argument)
            # Undo it, so that each round sees the same queue.
            previous_event_selector = _get_next_event_selector(page)
            page.keyboard.press("u")
            page.locator(previous_event_selector).wait_for()
        page.locator(IDLE_SELECTOR).wait_for(state="attached")


def _get_next_event_selector(page: Page) -> str:
    """Return a selector that matches once the chart shows another event than it does now."""
    event_id = page.wait_for_function(OPEN_EVENT_SCRIPT).json_value()
    page.locator(IDLE_SELECTOR).wait_for(state="attached")
    return f".chart[data-drawn]:not([data-drawn='event {event_id}'])"

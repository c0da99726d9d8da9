"""Runs `monitor serve` in a subprocess, and drives its pages in headless Chromium."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

from tests.support.postgres import find_free_port

BROWSER_TIMEOUT_MS = 60_000  # generous for a loaded machine; only a failing test waits this long
expect.set_options(timeout=BROWSER_TIMEOUT_MS)


@contextmanager
def run_dashboard_server(database_file, *options, port=None):
    """Yield the server's URL. Afterwards, assert that it exited with status 0 and logged no traceback."""
    port = port or find_free_port()
    command = [sys.executable, "-m", "monitor", "serve", "--db", str(database_file), "--port", str(port), *options]
    with tempfile.TemporaryDirectory() as working_directory:
        process = subprocess.Popen(command, cwd=working_directory, stderr=subprocess.PIPE, text=True)
        try:
            assert any("in a browser" in line for line in process.stderr), "the server did not start"
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
            log = process.communicate(timeout=60)[1]
            print(log, end="", file=sys.stderr)
    assert "Traceback" not in log
    assert process.returncode == 0


@contextmanager
def launch_chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Chromium is not on the PATH. `make test` installs it."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-webgl"])


def new_page(browser, url, **options):
    context = browser.new_context(base_url=url, **{"viewport": {"width": 1366, "height": 768}} | options)
    context.set_default_timeout(BROWSER_TIMEOUT_MS)
    return context.new_page()


def wait_until_idle(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def navigate_to(page, title):
    """Open a page through the menu. Cases and Labels are under Review, and the other pages under Admin."""
    header = page.get_by_test_id("stHeader")
    if title in ("Fleet", "Review", "Device", "Reports"):
        header.get_by_role("link", name=title).click()
    elif title in ("Cases", "Labels"):
        navigate_to(page, "Review")
        page.get_by_role("navigation", name="Review pages").get_by_role("link", name=title).click()
    else:
        header.get_by_text("Admin").filter(visible=True).click()
        page.get_by_role("menuitem", name=title).click()


def get_button(page, name):
    """Match by text: Streamlit adds shortcuts and icons to the accessible name, and a hidden copy for a tooltip."""
    return page.locator(f'button:has(:text-is("{name}"))').filter(visible=True)


def wait_for_open_event(page):
    """Wait until the open event's chart is drawn, and return the event's id."""
    page.wait_for_function(
        """() => {
            const id = document.querySelector('.sentence')?.dataset.event;
            return id && document.querySelector('.chart')?.dataset.drawn === `event ${id}`;
        }"""
    )
    wait_until_idle(page)
    return int(page.locator(".sentence").get_attribute("data-event"))


def expect_open_event(page, event_id):
    expect(page.locator(".chart")).to_have_attribute("data-drawn", f"event {event_id}")
    wait_until_idle(page)


def drag_on_chart(page, start, end):
    """Drag the mouse across the chart from the time `start` to the time `end`."""
    chart = page.locator(".chart[data-drawn]")
    expect(chart).to_be_visible()
    wait_until_idle(page)
    box, axis = chart.bounding_box(), chart.evaluate("chart => ({...chart.dataset})")
    # Measure the time axis on a horizontal grid line, so that the test does not rely on chart.js's own margins.
    left, right = chart.locator(".gridlayer [class*=y][class*=grid].crisp").first.evaluate(
        "line => { const box = line.getBoundingClientRect(); return [box.left, box.right]; }"
    )

    def time_to_x(time):
        fraction = (time.timestamp() - float(axis["start"])) / (float(axis["end"]) - float(axis["start"]))
        return left + fraction * (right - left)

    page.mouse.move(time_to_x(start), box["y"] + 160)
    page.mouse.down()
    page.mouse.move(time_to_x(end), box["y"] + 170, steps=4)
    page.mouse.up()


def select_option(page, label, text):
    """Type `text` into a select box, and click the first option that contains it."""
    field = page.get_by_role("combobox", name=label).filter(visible=True)
    option = page.get_by_role("option").filter(has_text=text).first
    # The list can close while the page still changes, as after leaving another field, so open it again if needed.
    for timeout_ms in (10_000, 10_000, BROWSER_TIMEOUT_MS):
        field.click()
        field.fill("")
        field.fill(text)
        try:
            option.click(timeout=timeout_ms)
        except PlaywrightTimeoutError:
            continue
        return
    raise AssertionError(f"The select box {label!r} has no option {text!r}")


def expect_field_error(page, label, text):
    """Expect an error with `label` and `text` in the element that directly follows the field `label`."""
    field = page.get_by_test_id("stElementContainer").filter(has=page.get_by_text(label, exact=True))
    error = field.locator("+ * .field-error")
    expect(error).to_contain_text(label)
    expect(error).to_contain_text(text)
    expect(error).to_be_visible()
    wait_until_idle(page)


def enter_user_name(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Your name").press("Enter")
    page.wait_for_function("() => document.cookie.includes('monitor_name=')")
    expect(page.get_by_label("Your name")).not_to_be_focused()
    wait_until_idle(page)

"""The workflows of docs/guide/engineer.md: the queue, an event's chart, and verdicts."""

import re

from playwright.sync_api import expect

from monitor.core.identity import get_local_user
from monitor.core.time import HOUR, get_current_time
from monitor.review.verdicts import unshelve_device
from monitor.storage.event_queries import EventFilter, find_event, list_newest_events
from monitor.storage.label_queries import LabelFilter, list_newest_labels
from tests.support.browser import (
    drag_on_chart,
    enter_user_name,
    expect_field_error,
    expect_open_event,
    get_button,
    run_dashboard_server,
    select_option,
    wait_for_open_event,
    wait_until_idle,
)
from tests.support.events import add_event
from tests.support.postgres import find_free_port


def list_queue_ids(page):
    return [int(item.get_attribute("data-event")) for item in page.locator(".item[data-event]").all()]


def read_labels(plant):
    with plant.read() as connection:
        return list_newest_labels(connection, LabelFilter())[::-1]


def open_backlog(page):
    page.get_by_role("radio", name="Older").click()
    expect(page.locator(".st-key-queue-counts")).not_to_contain_text("older")
    expect(page.locator(".item[data-event]").nth(3)).to_be_visible()
    expect_open_event(page, list_queue_ids(page)[0])
    return list_queue_ids(page)


def test_verdict_with_details_persists_across_server_restart(plant, open_page):
    port = find_free_port()
    with plant.read() as connection:
        event = max(list_newest_events(connection, EventFilter(kinds=["process"])), key=lambda event: event.priority)
    with run_dashboard_server(plant, "--no-worker", port=port) as url:
        page = open_page(url, "/review")
        open_backlog(page)
        page.goto(f"/review?event={event.id}")
        assert wait_for_open_event(page) == event.id
        expect(page.get_by_role("heading", name=event.sentence)).to_be_in_viewport(ratio=1)
        expect(get_button(page, "Unsure")).to_be_in_viewport(ratio=1)
        expect(page.locator(".chart .subplot.xy2 .js-line").first).to_be_in_viewport(ratio=0.99)
        expect(page.locator(".chart")).to_contain_text(event.signals[0]["signal"])
        expect(page.locator(".chart")).to_contain_text("× threshold")

        drag_on_chart(page, event.start, event.start + 12 * HOUR)
        expect(page.get_by_role("table", name="Statistics")).to_contain_text(event.signals[0]["signal"])
        get_button(page, "Zoom in").click()
        expect(page.get_by_text("Raw readings")).to_be_visible()
        expect(get_button(page, "Reset")).to_be_enabled()

        page.get_by_label("Note").fill("Seal leaking")
        get_button(page, "Cause and fix").click()
        page.get_by_label("Cause", exact=True).fill("Worn seal")  # without Enter
        page.get_by_label("Fix", exact=True).fill("New seal")
        page.get_by_label("Work order").fill("WO-17")
        page.get_by_label("Work order").press("Enter")
        expect(page.get_by_label("Work order")).not_to_be_focused()
        wait_until_idle(page)
        page.keyboard.press("1")
        expect(page.get_by_role("status")).to_contain_text(f"Saved #{event.id}")
    with run_dashboard_server(plant, "--no-worker", port=port):
        page.goto(f"/review?event={event.id}")
        expect(page.get_by_role("group", name="Verdicts")).to_contain_text(
            re.compile(f"Fault.*{get_local_user()}.*Seal leaking.*Worn seal.*New seal.*WO-17", re.S)
        )
        wait_until_idle(page)
        get_button(page, "Withdraw my verdict").click()
        expect(page.get_by_role("group", name="Verdicts")).to_have_count(0)
        wait_until_idle(page)
        page.get_by_role("link", name="Show on the device").click()
        expect(page.locator(".chart")).to_have_attribute("data-drawn", f"device {event.device_id}")
        expect(page.locator(".chart .annotation").first).to_contain_text(event.signals[0]["signal"])


def test_queue_supports_shortcuts_undo_bulk_verdicts_assignment_and_shelving(plant, url, open_page):
    page = open_page(url, "/review")
    first, second, third, fourth, *_ = queue_ids = open_backlog(page)

    page.get_by_label("Note").press_sequentially("Pump 1")
    page.keyboard.press("Enter")
    page.keyboard.press("4")
    expect_open_event(page, second)
    assert [(label.event_id, label.verdict, label.note) for label in read_labels(plant)] == [
        (first, "false_alarm", "Pump 1")
    ]
    page.get_by_text("What the verdicts mean").scroll_into_view_if_needed()
    page.keyboard.press("u")
    expect_open_event(page, first)
    expect(page.locator(".sentence")).to_be_in_viewport()
    assert read_labels(plant) == []

    # A more urgent event arrives while a note with a digit in it is half typed.
    page.get_by_label("Note").press("End")
    page.keyboard.type(" is ")
    with plant.write() as connection:
        open_event = find_event(connection, first)
        urgent_id = add_event(connection, open_event.device_id, open_event.start - 9 * HOUR, 2, priority=99)
    expect(get_button(page, "Show 1 new")).to_be_visible()
    page.keyboard.type("noisy")
    assert (list_queue_ids(page), wait_for_open_event(page), read_labels(plant)) == (queue_ids, first, [])
    get_button(page, "Looking into it").click()
    expect(page.get_by_text("is looking into it")).to_be_visible()
    get_button(page, "Show 1 new").click()
    expect(page.locator(".item[data-event]").first).to_have_attribute("data-event", str(urgent_id))
    assert wait_for_open_event(page) == first

    # A checked box stays checked when another event is opened.
    page.get_by_label(f"Tick event {second}", exact=True).check()
    page.locator(f".item[data-event='{third}'] a").click()
    expect_open_event(page, third)
    page.get_by_label(f"Tick event {third}", exact=True).check()
    page.get_by_role("button", name="Judge or assign the ticked").click()
    expect(get_button(page.get_by_role("dialog"), "Expected")).to_be_visible()
    page.keyboard.press("1")  # must not give a verdict on the event behind the dialog
    get_button(page.get_by_role("dialog"), "Expected").click()
    expect(page.get_by_role("status")).to_contain_text("Saved 2 events")
    assert {(label.event_id, label.verdict) for label in read_labels(plant)} == {
        (second, "expected"),
        (third, "expected"),
    }
    expect(page.locator(".item input:checked")).to_have_count(0)
    wait_until_idle(page)

    page.locator(f".item[data-event='{fourth}'] a").click()
    expect_open_event(page, fourth)
    page.get_by_label(f"Tick event {fourth}", exact=True).check()
    page.get_by_role("button", name="Judge or assign the ticked").click()
    page.get_by_role("dialog").get_by_label("Note").fill("Check the seal")
    select_option(page, "Assign to", "night shift")
    expect(page.get_by_text("Assigned to night shift")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_label("Note")).to_have_value("Check the seal")
    wait_until_idle(page)
    get_button(page, "More").click()
    get_button(page, "Shelve the device").click()
    expect_field_error(page, "Reason to shelve the device", "Give a reason")
    page.get_by_label("Reason to shelve").fill("Overhaul")
    get_button(page, "Shelve the device").click()
    expect(page.locator(".st-key-queue-counts")).to_contain_text("shelved")
    expect(page.locator(f".item[data-event='{fourth}']")).to_have_count(0)

    page.goto(f"/review?event={first}")
    expect(page.get_by_label("Note")).to_have_value("Pump 1 is noisy")

    # Opening an event near the end of a long queue keeps the scroll position.
    with plant.write() as connection:
        *_, low_priority_id, _ = (
            add_event(connection, open_event.device_id, get_current_time() - hours * HOUR, 1, priority=-hours)
            for hours in range(1, 15)
        )
        unshelve_device(connection, open_event.device_id, "test")
    page.goto("/review")
    wait_for_open_event(page)
    queue = page.get_by_role("list", name="Queue")
    scroll_top = queue.evaluate("queue => { queue.scrollTop = queue.scrollHeight; return queue.scrollTop; }")
    # Playwright's `click` scrolls the queue itself when it retries.
    page.locator(f".item[data-event='{low_priority_id}'] a").dispatch_event("click")
    expect_open_event(page, low_priority_id)
    assert queue.evaluate("queue => queue.scrollTop") == scroll_top > 0


def test_conflicting_verdicts_of_two_users_are_shown_as_dispute(plant, url, open_page):
    with plant.read() as connection:
        event = list_newest_events(connection, EventFilter(statuses=["candidate"]))[0]
    day_page = open_page(url, f"/review?event={event.id}", permissions=["clipboard-read", "clipboard-write"])
    wait_for_open_event(day_page)
    enter_user_name(day_page, "day shift")
    day_page.get_by_role("link", name="Copy link").click()
    expect(day_page.get_by_text("Link copied")).to_be_visible()
    night_page = open_page(url, day_page.evaluate("navigator.clipboard.readText()"))
    assert wait_for_open_event(night_page) == event.id
    enter_user_name(night_page, "équipe de nuit")

    get_button(day_page, "Fault").click()
    expect(day_page.get_by_role("status")).to_contain_text("Saved")
    get_button(night_page, "False alarm").click()
    expect(night_page.get_by_role("status")).to_contain_text("Someone else judged differently")
    assert [(label.author, label.verdict) for label in read_labels(plant)] == [
        ("day shift", "fault"),
        ("équipe de nuit", "false_alarm"),
    ]
    night_page.goto("/labels")
    expect(night_page.get_by_label("Your name")).to_have_value("équipe de nuit")
    night_page.get_by_role("tab", name="Disagreements").click()
    night_page.get_by_role("link", name=f"#{event.id},").click()
    expect(night_page.get_by_role("group", name="Verdicts")).to_contain_text(
        re.compile("disagree.*day shift.*nuit", re.S)
    )

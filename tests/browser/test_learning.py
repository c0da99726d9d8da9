"""The effects of verdicts, repeats, similar events and the classifier's reasons, in a browser."""

import re

from playwright.sync_api import expect

from monitor.core.time import DAY, HOUR
from monitor.feedback.service import update_predictions
from monitor.review.verdicts import record_verdict
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.storage.settings import get_device_settings
from tests.support.browser import drag_on_chart, expect_open_event, get_button, wait_until_idle
from tests.support.events import add_event
from tests.support.loading import run_monitor


def test_pages_show_verdict_effects_repeats_similar_events_and_probability(plant, url, open_page):
    with plant.write() as connection:
        process_events = list_newest_events(connection, EventFilter(kinds=["process"]))
        top_event = max(process_events, key=lambda event: event.priority)
        similar_fields = {"signals": top_event.signals, "subject": top_event.subject, "sentence": "<b>Again</b>"}
        first_id, second_id = (
            add_event(connection, top_event.device_id, top_event.start - day * DAY, 2, **similar_fields)
            for day in (9, 8)
        )
        record_verdict(connection, [first_id, second_id], "false_alarm", "night", {"cause": "Flush", "fix": "None"})
        repeat_id = add_event(connection, top_event.device_id, top_event.start + 90 * DAY, 2, **similar_fields)
    update_predictions(plant)

    page = open_page(url, f"/review?event={top_event.id}")
    expect_open_event(page, top_event.id)
    get_button(page, "Expected").click()
    expect(page.get_by_role("status")).to_contain_text("These hours count as normal from the next model update.")
    expect(page.get_by_role("note", name="Expected")).to_be_visible()
    wait_until_idle(page)
    get_button(page, "Make a rule").click()
    get_button(page, "Save the rule").click()
    expect(page.get_by_role("note", name="Expected")).to_contain_text("It has a rule")
    with plant.read() as connection:
        assert get_device_settings(connection, top_event.device_id).rules[0].signal == top_event.subject
    wait_until_idle(page)

    page.get_by_role("link", name="1 repeat of false alarms set aside").click()
    expect_open_event(page, repeat_id)
    expect(page.get_by_role("note", name="From earlier verdicts")).to_contain_text(f"no fault: event {first_id}")
    expect(page.get_by_role("table", name="Similar events")).to_contain_text("<b>Again</b>")
    expect(page.get_by_role("table", name="Similar events")).to_contain_text("Cause: Flush")

    page.goto(f"/device?id={top_event.device_id}&event={top_event.id}")
    drag_on_chart(page, top_event.start - 30 * HOUR, top_event.start - 6 * HOUR)
    page.get_by_text("Find similar spans").click()
    page.get_by_role("table", name="Similar spans").get_by_role("link").first.click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.wait_for_url("**from=**")

    with plant.write() as connection:
        for day in range(40):
            signal, verdict = ("heat", "fault") if day % 2 else ("speed", "expected")
            event_id = add_event(
                connection, top_event.device_id, top_event.start - (100 + day) * DAY, 2, subject=signal
            )
            record_verdict(connection, [event_id], verdict, "night", {"fix": "Cleaned"})
        likely_fault_id = add_event(connection, top_event.device_id, top_event.start + 91 * DAY, 2, subject="heat")
    update_predictions(plant)
    page.goto(f"/review?event={likely_fault_id}")
    feedback_note = page.get_by_role("note", name="From earlier verdicts")
    expect(feedback_note).to_contain_text(re.compile(r"[6-9]\d% likely real\.\s+For: verdicts on"))
    expect(feedback_note).to_contain_text(re.compile(r"on this device:\s+Fault\s+Fix: Cleaned"))


def test_status_warns_of_new_verdict_until_predictions_are_updated(plant, url, open_page):
    with plant.write() as connection:
        record_verdict(connection, [list_newest_events(connection, EventFilter())[0].id], "fault", "night", {})
    page = open_page(url, "/labels")
    page.get_by_role("tab", name="What was learned").click()
    expect(page.get_by_text("not counted yet")).to_be_visible()
    assert "not counted yet" in run_monitor(plant, "learning")
    update_predictions(plant)
    page.reload()
    page.get_by_role("tab", name="What was learned").click()
    expect(page.get_by_role("group", name="What verdicts have taught")).to_contain_text("1, of which 1 confirm")
    expect(page.get_by_text("not counted yet")).to_be_hidden()
    assert "not counted yet" not in run_monitor(plant, "learning")

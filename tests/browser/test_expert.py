"""The workflows of docs/guide/expert.md: labelling spans, editing events, and the Settings page."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from monitor.configuration import configure_device
from monitor.core.time import HOUR
from monitor.storage.devices import get_signal_units
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.storage.label_queries import list_current_labels
from monitor.storage.settings import get_device_settings
from tests.support.browser import (
    drag_on_chart,
    expect_field_error,
    get_button,
    navigate_to,
    select_option,
    wait_until_idle,
)

DST_END = datetime(2025, 4, 5, 16, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


def make_device_url(device_id, start, end):
    return f"/device?id={device_id}&from={start.timestamp():.0f}&to={end.timestamp():.0f}"


def submit_dialog(page, name, expected_message):
    page.get_by_role("dialog").get_by_role("button", name=name).filter(visible=True).first.click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("status")).to_contain_text(expected_message)
    wait_until_idle(page)


def test_dragged_span_is_stored_across_dst_end_and_labels_export_and_import(plant, url, open_page, tmp_path):
    page = open_page(url, make_device_url(1, DST_END - 6 * HOUR, DST_END + 6 * HOUR))
    expect(page.locator(".chart")).to_contain_text("6 Apr 2025")
    # Both ends of `ambiguous_span` are 02:30 local time. `enclosing_span` is dragged from right to left.
    ambiguous_span = DST_END - 30 * MINUTE, DST_END + 30 * MINUTE
    enclosing_span = DST_END - 4 * HOUR, DST_END + 3 * HOUR

    drag_on_chart(page, *ambiguous_span)
    page.get_by_text("Signals, keyword, cause and fix").click()
    page.get_by_label("Work order").fill("Abandoned")
    page.get_by_label("Work order").press("Enter")
    page.get_by_role("dialog").get_by_label("Close").click()
    drag_on_chart(page, *ambiguous_span)
    expect(page.get_by_role("dialog")).to_contain_text("02:30 AEDT – 02:30 AEST")
    wait_until_idle(page)
    expect(page.get_by_label("Note")).to_have_count(1)
    page.get_by_label("Note").fill("Missed knock")
    for expected_note_count in (0, 1):
        page.get_by_text("Find similar spans").click()
        expect(page.get_by_label("Note")).to_have_count(expected_note_count)
    page.get_by_text("Signals, keyword, cause and fix").click()
    page.get_by_label("Keyword").fill("cavitation")
    select_option(page, "Signals", "vibration")
    page.get_by_text("Marked span").click()
    submit_dialog(page, "Sensor fault", "Saved: Sensor fault")
    drag_on_chart(page, *reversed(enclosing_span))
    wait_until_idle(page)
    expect(page.get_by_label("Note")).to_have_value("")
    submit_dialog(page, "Normal", "Saved: Normal")
    with plant.read() as connection:
        first_label, second_label = list_current_labels(connection, 1)
    assert (first_label.start, first_label.end, first_label.note, first_label.tag, first_label.signals) == (
        *ambiguous_span,
        "Missed knock",
        "cavitation",
        ["vibration"],
    )
    assert first_label.work_order == ""
    assert (second_label.start, second_label.end, second_label.verdict, second_label.tag) == (
        *enclosing_span,
        "normal",
        "",
    )

    navigate_to(page, "Labels")
    expect(page.get_by_role("table", name="Labels")).to_be_visible()
    wait_until_idle(page)
    get_button(page, "Export").click()
    with page.expect_download() as download:
        get_button(page, "Labels as CSV").click()
    (tmp_path / "labels.csv").write_bytes(download.value.path().read_bytes().replace(b"Missed knock", b"Second look"))
    page.keyboard.press("Escape")
    page.get_by_role("row").filter(has_text="Missed knock").get_by_role("link", name="History").click()
    get_button(page, "Withdraw the label").click()
    expect(page.get_by_role("table", name="History").locator("tbody tr")).to_contain_text(["Withdrawn", "Sensor fault"])
    page.get_by_role("link", name="All labels").click()
    get_button(page, "Import").click()
    page.locator("input[type=file]").set_input_files(tmp_path / "labels.csv")
    expect(page.get_by_role("button", name="Remove labels.csv")).to_be_visible()
    get_button(page, "Import the labels").click()
    expect(page.get_by_role("status")).to_contain_text("Imported 1 new label; 0 changed; 1 already here")


def test_resizes_splits_and_merges_event_then_edits_settings(plant, url, open_page):
    def read_event_spans():
        with plant.read() as connection:
            event_filter = EventFilter([event.device_id], kinds=["process"], overlapping=(start, end))
            return [
                (stored_event.start, stored_event.end)
                for stored_event in reversed(list_newest_events(connection, event_filter))
            ]

    with plant.read() as connection:
        event = max(
            list_newest_events(connection, EventFilter(kinds=["process"])), key=lambda event: event.end - event.start
        )
    start, split_time, end = event.start - 2 * HOUR, event.start + 3 * HOUR, event.start + 6 * HOUR
    page = open_page(url, make_device_url(event.device_id, start - 2 * HOUR, end + 2 * HOUR))
    drag_on_chart(page, start, end)
    submit_dialog(page, "Use the span as its bounds", "bounds are changed")
    assert read_event_spans() == [(start, end)]
    drag_on_chart(page, split_time, end + HOUR)
    submit_dialog(page, "Split at", "split")
    assert read_event_spans() == [(start, split_time), (split_time, end)]
    drag_on_chart(page, split_time + HOUR, split_time - HOUR)
    submit_dialog(page, "Merge the 2 process events", "merged")
    assert read_event_spans() == [(start, end)]
    page.goto(f"/review?event={event.id}")
    get_button(page, "Undo the merge").click()
    expect(get_button(page, "Undo the split")).to_be_visible()
    assert read_event_spans() == [(start, split_time), (split_time, end)]

    # Typed text survives a visit to another tab and a colleague's save, and does not revert that save.
    page.goto(f"/settings?id={event.device_id}")
    page.get_by_label("Name on screen").fill("Main unit")
    page.get_by_label("Hours without data").fill("")
    page.keyboard.type("4,5")
    with plant.write() as connection:
        configure_device(connection, event.device_id, {"area": "Hall 2"}, "colleague")
    page.get_by_role("tab", name="Changes").click()
    expect(page.get_by_role("table", name="Changes")).to_contain_text("Hall 2")
    page.get_by_role("tab", name="Device").click()
    expect(page.get_by_label("Name on screen")).to_have_value("Main unit")
    wait_until_idle(page)
    get_button(page, "Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")

    page.goto(f"/settings?id={event.device_id}&tab=Rules")  # its URL in 0.1.0
    page.get_by_label("Name of a new rule").fill("Long enough")
    get_button(page, "Add the rule").click()
    expect(page.get_by_text("Nothing was saved")).to_contain_text("a rule needs")
    page.get_by_label("Least length").fill("4")
    get_button(page, "Add the rule").click()
    expect(page.get_by_text("must last 4 h")).to_be_visible()

    page.get_by_role("tab", name="Detectors").click()
    expect(page.get_by_text("Raises events").first).to_be_visible()

    navigate_to(page, "Settings")
    page.get_by_role("tab", name="Signals").click()
    table = page.get_by_test_id("data-grid-canvas")
    expect(page.get_by_test_id("glide-cell-1-0")).to_be_attached()
    wait_until_idle(page)
    box = table.bounding_box()
    page.mouse.click(box["x"] + 30, box["y"] + 50)
    expect(page.get_by_test_id("glide-cell-0-0")).to_have_attribute("aria-selected", "true")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_test_id("glide-cell-1-0")).to_have_attribute("aria-selected", "true")
    page.keyboard.press("Enter")
    page.locator("#portal textarea").fill("Outlet")
    page.keyboard.press("Enter")
    expect(page.get_by_test_id("glide-cell-1-0")).to_have_text("Outlet")
    get_button(page, "Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    wait_until_idle(page)
    page.get_by_role("tab", name="Maintenance").click()
    get_button(page, "Add the window").click()
    expect_field_error(page, "From, in the site's zone", "this is required")
    wait_until_idle(page)
    for field, digits in zip(
        page.get_by_test_id("stDateTimeInput").all(), ("202504010000", "202504020000"), strict=True
    ):
        field.get_by_role("spinbutton").first.click()
        page.keyboard.type(digits)
        page.keyboard.press("Escape")
    get_button(page, "Add the window").click()
    expect(page.get_by_role("status")).to_contain_text("are analysed again")
    page.get_by_role("tab", name="Whole site").click()
    expect(page.get_by_label("Minutes between")).to_have_value("5")
    page.get_by_role("tab", name="Changes").click()
    expect(page.get_by_role("table", name="Changes")).to_contain_text("Outlet")
    with plant.read() as connection:
        settings = get_device_settings(connection, event.device_id)
        first_signal = next(iter(get_signal_units(connection, event.device_id)))
    assert (settings.label, settings.area, settings.rules[0].min_hours) == ("Main unit", "Hall 2", 4)
    assert (settings.get_signal(first_signal).label, settings.silence_hours) == ("Outlet", 4.5)

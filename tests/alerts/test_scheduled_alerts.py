import io
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from monitor.alerts.targets import change_alert_settings, change_alert_target
from monitor.core.time import get_current_time
from monitor.storage.events import merge_events_into
from tests.support.alerts import hours_ago
from tests.support.pumps import change_settings, on_sqlite, read_rows, run_statement
from tests.support.receivers import serve_mailbox


def test_unreviewed_event_gets_one_reminder_after_a_day(alert_site, webhook, clock):
    run_statement(alert_site.database, change_alert_target, "hook", {"topics": ["reminders"]}, "test")
    older, newer = alert_site.add_event(age_hours=30), alert_site.add_event()
    reviewed, _ = alert_site.add_event("fan"), alert_site.add_event("mill")
    alert_site.enqueue_and_send()
    alert_site.add_target("added later", webhook.url, topics=["reminders"])
    alert_site.update_events(reviewed, status="reviewed", verdict="fault")
    alert_site.save_device("mill", shelved_until=get_current_time() + timedelta(days=9))
    run_statement(alert_site.database, merge_events_into, older, [newer])
    alert_site.update_events(older, end=hours_ago(0))
    titles_by_step = []
    for hours in (23, 1, 1, 24):
        clock.advance_time(hours=hours)
        alert_site.enqueue_and_send()
        titles_by_step.append(webhook.pop_titles())
    assert titles_by_step == [[], ["Reminder: pump has waited a day for review"], [], []]


@on_sqlite
@pytest.mark.parametrize(
    ("hour", "start", "expected"),
    [
        (7, datetime(2025, 3, 28, 9, tzinfo=UTC), ["03-29 06", "03-30 05"]),
        (2, datetime(2025, 3, 28, 23, tzinfo=UTC), ["03-29 01", "03-30 01"]),  # daylight saving time skips this hour
        (2, datetime(2025, 10, 25, 9, tzinfo=UTC), ["10-26 00", "10-27 01"]),  # it repeats this hour
    ],
)
def test_digest_is_sent_once_a_day_at_local_digest_hour(alert_site, webhook, clock, hour, start, expected):
    clock.time = start
    change_settings(alert_site.database, timezone="Europe/Berlin")
    run_statement(alert_site.database, change_alert_settings, {"digest_hour": hour}, "test")
    alert_site.add_target("daily", webhook.url, topics=["digest"])
    sent = []
    for _ in range(47):
        alert_site.send_alerts()
        sent += [f"{get_current_time():%m-%d %H}" for _ in webhook.pop_posts()]
        clock.advance_time(hours=1)
    assert sent == expected


def test_digest_counts_queue_of_target_and_lists_recent_events(alert_site, webhook, clock):
    run_statement(alert_site.database, change_alert_target, "hook", {"topics": ["digest"], "areas": ["Roof"]}, "test")
    recent = alert_site.add_event("fan", area="Roof")
    alert_site.add_event("fan", age_hours=500, area="Roof")
    alert_site.add_event("fan", age_hours=9, area="Roof", status="set_aside")
    alert_site.add_event("pump")
    alert_site.enqueue_and_send()
    clock.advance_time(days=1)
    alert_site.send_alerts()
    (post,) = webhook.pop_posts()
    assert post["title"] == "Daily digest: 2 to review, 1 recent"
    assert (post["message"].count("event="), post["message"].endswith(f"event={recent}")) == (1, True)
    assert "The job has not run yet." in post["message"]
    clock.advance_time(days=40)
    alert_site.send_alerts()
    assert len(webhook.pop_posts()) == 1
    assert len(read_rows(alert_site.database, "alerts")) == 1
    assert read_rows(alert_site.database, "alerted_events") == []


@on_sqlite
def test_report_is_sent_once_at_first_digest_hour_of_each_month(alert_site, webhook, clock):
    clock.time = datetime(2025, 3, 31, 9, tzinfo=UTC)
    alert_site.add_target("manager", webhook.url, topics=["report"])
    alert_site.add_event(age_hours=30, hours=5, detectors=["operation"], status="reviewed", verdict="unsure")
    sent = []
    for _ in range(8):
        clock.advance_time(hours=8)
        alert_site.send_alerts()
        sent += [(f"{get_current_time():%m-%d %H}", post) for post in webhook.pop_posts()]
    [(sent_at, post)] = sent
    assert (sent_at, post["title"]) == ("04-01 09", "Equipment report, March 2025")
    assert "pump: down for 5 h" in post["message"]
    assert "/reports?month=2025-03" in post["message"]
    assert not post["attachments"]


@on_sqlite
@pytest.mark.parametrize(("size_limit", "expected_suffixes"), [(2**20, ["html", "xlsx"]), (5_000, [])])
def test_monthly_mail_has_the_report_attached_if_the_server_takes_it(alert_site, clock, size_limit, expected_suffixes):
    clock.time = datetime(2025, 3, 31, 9, tzinfo=UTC)
    with serve_mailbox(data_size_limit=size_limit) as mailbox:
        alert_site.add_target("manager", mailbox.build_url(), topics=["report"])
        alert_site.add_event(age_hours=30, hours=5, detectors=["operation"], status="reviewed", verdict="unsure")
        clock.advance_time(days=1)
        alert_site.send_alerts()
    [(_, mail)] = mailbox.mails
    files = {part.get_filename(): part.get_payload(decode=True) for part in mail.iter_attachments()}
    assert list(files) == [f"Equipment-report-2025-03.{suffix}" for suffix in expected_suffixes]
    assert "pump: down for 5 h" in mail.get_body().get_content().replace("&nbsp;", " ")
    if files:
        printable, workbook = files.values()
        assert b"March 2025" in printable
        devices = pd.read_excel(io.BytesIO(workbook), "Devices", engine="calamine")
        assert devices["Unplanned downtime hours"].tolist() == [5]

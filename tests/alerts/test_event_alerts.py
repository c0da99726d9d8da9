from datetime import timedelta

from monitor.alerts.outbox import record_served_address
from monitor.alerts.targets import change_alert_target
from monitor.core.time import get_current_time
from monitor.storage.event_groups import update_outage_groups
from monitor.storage.events import merge_events_into
from monitor.storage.runs import start_run
from monitor.storage.settings import save_device_settings
from tests.support.alerts import AlertSite, hours_ago
from tests.support.pumps import dump_tables, on_sqlite, run_statement


def test_event_is_notified_once_and_again_only_above_its_highest_severity(alert_site, webhook):
    run_statement(alert_site.database, record_served_address, "http://127.0.0.1:9000")
    event = alert_site.add_event(area="Boilers", severity="medium")
    alert_site.enqueue_and_send()
    (post,) = webhook.pop_posts()
    assert post["title"] == "pump: process event of medium severity"
    assert post["message"] == (
        "pump (Boilers): flow unusual, for 2 hours; also speed. Severity medium, began 2025-03-28 07:00 UTC.\n"
        f"http://127.0.0.1:9000/review?event={event}"
    )
    titles_by_step = []
    for severity in ("medium", "low", "medium", "high", "medium", "high"):
        alert_site.update_events(event, severity=severity)
        alert_site.enqueue_and_send()
        titles_by_step.append(webhook.pop_titles())
    assert titles_by_step == [[], [], [], ["Worse: pump: process event of high severity"], [], []]


def test_merges_splits_and_new_ids_raise_no_alert(alert_site, webhook):
    first, second = (
        alert_site.add_event(age_hours=30, severity="low"),
        alert_site.add_event(age_hours=3, severity="medium"),
    )
    alert_site.enqueue_and_send()
    assert len(webhook.pop_posts()) == 2
    run_statement(alert_site.database, merge_events_into, first, [second])
    alert_site.update_events(first, end=hours_ago(0), severity="medium")
    alert_site.enqueue_and_send()
    alert_site.delete_event(first)
    split_events = alert_site.add_event(age_hours=29, hours=5), alert_site.add_event(age_hours=6, hours=6)
    alert_site.enqueue_and_send()
    assert webhook.pop_posts() == []
    alert_site.update_events(split_events[1], severity="high")
    alert_site.enqueue_and_send()
    assert "Severity high, up from medium" in webhook.pop_posts()[0]["message"]


@on_sqlite
def test_overlapping_events_with_different_subjects_are_notified_separately(alert_site, webhook):
    for values in ({}, *({"kind": "data", "signals": [{"signal": name}]} for name in ("flow", "heat"))):
        alert_site.add_event(**values)
        alert_site.enqueue_and_send()
        assert len(webhook.pop_posts()) == 1


@on_sqlite
def test_targets_are_filtered_by_area_severity_and_topic(alert_site, webhook):
    alert_site.add_target("boilers", f"{webhook.url}/area", areas=["boilers"])
    alert_site.add_target("urgent", f"{webhook.url}/high", severity="high")
    alert_site.add_target("digest", f"{webhook.url}/daily", topics=["digest"])

    def send_and_list_paths():
        webhook.request_paths.clear()
        alert_site.enqueue_and_send()
        return sorted(webhook.request_paths)

    event = alert_site.add_event("fan", area="Roof")
    assert send_and_list_paths() == ["/"]
    alert_site.add_event("burner", area="Boilers")
    assert send_and_list_paths() == ["/", "/area"]
    alert_site.update_events(event, severity="high")
    assert send_and_list_paths() == ["/", "/high"]
    run_statement(alert_site.database, change_alert_target, "boilers", {"areas": []}, "test")
    assert send_and_list_paths() == []


def test_existing_event_reaches_first_target_only_when_it_escalates(clock, database, webhook):
    alert_site = AlertSite(database)
    event = alert_site.add_event(ongoing=True)
    tables_before = dump_tables(database)
    alert_site.enqueue_and_send()
    assert dump_tables(database) == tables_before
    alert_site.add_target("hook", webhook.url, topics=["events", "reminders"])
    clock.advance_time(hours=25)
    alert_site.update_events(event, end=hours_ago(0))
    alert_site.enqueue_and_send()
    assert webhook.pop_posts() == []
    alert_site.update_events(event, severity="high")
    alert_site.enqueue_and_send()
    assert webhook.pop_titles() == ["Worse: pump: process event of high severity"]


@on_sqlite
def test_alert_waits_for_feedback_step_of_concurrent_run(alert_site, webhook):
    for worker in ("here:1:1", "there:1:1"):
        run_statement(alert_site.database, start_run, worker, "schedule", True)
    repeat, real = alert_site.add_event("fan"), alert_site.add_event()
    alert_site.enqueue_and_send()
    alert_site.update_events(repeat, status="set_aside", set_aside="repeat", unassessed=0)
    alert_site.update_events(real, unassessed=0)
    alert_site.enqueue_and_send()
    assert webhook.pop_titles() == ["pump: process event of medium severity"]


@on_sqlite
def test_old_suppressed_and_dismissed_events_raise_no_alert(alert_site, webhook):
    alert_site.add_event("old", age_hours=60, ongoing=True)
    suppressed = alert_site.add_event("short", status="set_aside", set_aside="too short")
    alert_site.add_event("labelled", status="reviewed", verdict="fault")
    notified_events = [alert_site.add_event(name) for name in ("dismissed", "confirmed")]
    alert_site.enqueue_and_send()
    assert len(webhook.pop_posts()) == 2
    for event, verdict in zip(notified_events, ("false_alarm", "fault"), strict=True):
        alert_site.update_events(event, status="reviewed", verdict=verdict, severity="high")
    alert_site.update_events(suppressed, status="candidate", set_aside=None)
    alert_site.enqueue_and_send()
    assert sorted(webhook.pop_titles()) == [
        "Worse: confirmed: process event of high severity",
        "short: process event of medium severity",
    ]


@on_sqlite
def test_shelved_device_notifies_only_events_that_outlast_shelving(alert_site, webhook, clock):
    alert_site.save_device("pump", shelved_until=get_current_time() + timedelta(hours=1))
    alert_site.add_event(age_hours=30)
    ongoing_event = alert_site.add_event(ongoing=True)
    alert_site.enqueue_and_send()
    clock.advance_time(hours=2)
    alert_site.enqueue_and_send()
    assert webhook.pop_posts() == []
    alert_site.update_events(ongoing_event, end=hours_ago(0))
    alert_site.enqueue_and_send()
    (post,) = webhook.pop_posts()
    assert post["message"].endswith(f"event={ongoing_event}")


@on_sqlite
def test_late_readings_raise_alerts_and_rescoring_does_not(alert_site, webhook):
    device = alert_site.save_device("pump")
    alert_site.enqueue_and_send()
    late = alert_site.add_event(age_hours=10)
    alert_site.enqueue_and_send()
    assert len(webhook.pop_posts()) == 1
    run_statement(alert_site.database, save_device_settings, device, {}, "test", rescore=True)
    alert_site.update_events(late, severity="high")
    alert_site.add_event(age_hours=40)
    alert_site.enqueue_and_send()
    assert webhook.pop_posts() == []


def test_outage_is_one_alert_per_target_and_device_that_stays_silent_gets_its_own(alert_site, webhook, clock):
    alert_site.add_target("roof", f"{webhook.url}/roof", areas=["Roof"], topics=["events"])
    delivery = {"last_reading": hours_ago(3), "delivered_at": hours_ago(3), "delivery_seconds": 60}
    for name in ("a", "b", "c"):
        alert_site.save_device(name, **delivery)
    silences = [alert_site.add_silence("b")]
    alert_site.enqueue_and_send()
    assert webhook.pop_posts() == []  # the other devices are overdue too
    silences += [alert_site.add_silence("a"), alert_site.add_silence("c", area="Roof")]
    run_statement(alert_site.database, update_outage_groups, hours_ago(3))
    alert_site.enqueue_and_send()
    assert sorted(webhook.request_paths) == ["/", "/roof"]
    assert all("No data from 3 devices at once" in post["message"] for post in webhook.pop_posts())
    silences.append(alert_site.add_silence("d"))  # by another worker, which has yet to group it
    alert_site.enqueue_and_send()
    alert_site.update_events(*silences[:3], ongoing=False)
    clock.advance_time(hours=3)
    alert_site.update_events(silences[3], end=hours_ago(0))
    run_statement(alert_site.database, update_outage_groups, hours_ago(6))
    alert_site.enqueue_and_send()
    alert_site.enqueue_and_send()
    assert webhook.pop_titles() == ["d: data event of low severity"]

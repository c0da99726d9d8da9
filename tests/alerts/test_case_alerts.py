from datetime import date

from monitor.alerts.case_alerts import enqueue_assignment_alert
from monitor.review.cases import change_case
from monitor.review.verdicts import assign_events, lock_events, record_verdict, undo_verdicts
from tests.support.pumps import run_statement


def test_webhook_gets_each_change_with_fields_and_owner_gets_own_cases(alert_site, webhook):
    database = alert_site.database
    alert_site.add_target("cmms", webhook.url, topics=["cases"])
    for name in ("Night", "day"):
        alert_site.add_target(name, webhook.url, topics=["assignments"])
    run_statement(database, record_verdict, [alert_site.add_event()], "fault", "day", {"work_order": "WO-7"})
    alert_site.send_alerts()
    [post] = webhook.pop_posts()
    assert {
        "case_id": 1,
        "device": "pump",
        "state": "open",
        "work_order": "WO-7",
        "events": [1],
    }.items() <= post.items()

    run_statement(database, change_case, 1, {"owner": "night", "due": date(2030, 1, 2)}, "day")
    for expected_count in (2, 0):  # the webhook and the owner, once
        alert_site.send_alerts()
        assert [(post["owner"], post["due"]) for post in webhook.pop_posts()] == [
            ("night", "2030-01-02")
        ] * expected_count


def test_case_that_was_sent_is_cancelled_when_its_verdict_is_undone(alert_site, webhook):
    alert_site.add_target("cmms", webhook.url, topics=["cases"])
    label_ids = run_statement(alert_site.database, record_verdict, [alert_site.add_event()], "fault", "day", {})
    alert_site.send_alerts()
    run_statement(alert_site.database, undo_verdicts, label_ids, "day")
    alert_site.send_alerts()
    assert webhook.pop_titles() == ["Case 1 on pump is open", "Case 1 on pump is cancelled"]


def test_assignee_is_told_of_assigned_events_if_a_target_has_the_name(alert_site, webhook):
    alert_site.add_target("Night", webhook.url, topics=["assignments"])
    event_ids = [alert_site.add_event(), alert_site.add_event("fan")]
    for assignee, is_sent in (("day", False), ("night", True)):
        with alert_site.database.write() as connection:
            assign_events(connection, event_ids, "assignee", assignee)
            assert enqueue_assignment_alert(connection, lock_events(connection, event_ids), "foreman") == is_sent
    alert_site.send_alerts()
    [post] = webhook.pop_posts()
    assert post["title"] == "foreman has assigned 2 events to you"
    assert all(f"review?event={event_id}" in post["message"] for event_id in event_ids)

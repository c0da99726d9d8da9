import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from monitor.alerts import transport
from monitor.alerts.outbox import acquire_target_lease, list_closed_messages
from monitor.storage.database import Database
from monitor.web.layout import list_banners
from monitor.web.site import read_site_snapshot
from tests.support.alerts import AlertSite
from tests.support.commands import start_process, wait_until
from tests.support.pumps import on_sqlite, run_query, run_statement
from tests.support.receivers import serve_webhook


def list_banner_headlines(database):
    with database.read() as connection:
        return [banner.headline for banner in list_banners(connection, read_site_snapshot(connection))]


@on_sqlite
def test_many_alerts_become_one_message_with_highest_severity_first(alert_site, webhook):
    for number in range(25):
        alert_site.add_event(f"pump {number}", severity="high" if number == 24 else "low")
    alert_site.enqueue_and_send()
    (post,) = webhook.pop_posts()
    assert post["title"] == "25 alerts about events, 1 of them high"
    assert post["message"].startswith("pump 24: ")
    assert (post["message"].count("event="), post["message"].count("And 5 more.")) == (20, 1)
    assert [message.message for message in run_query(alert_site.database, list_closed_messages, 9)] == [post["title"]]


@on_sqlite
def test_rate_limit_applies_only_while_a_worker_runs(alert_site, webhook, clock):
    for number in range(14):
        clock.advance_time(seconds=20)
        alert_site.record_heartbeat()
        alert_site.add_event(f"pump {number}")
        alert_site.enqueue_and_send()
    assert len(webhook.pop_posts()) == 10
    clock.advance_time(minutes=10)
    alert_site.record_heartbeat()
    alert_site.send_alerts()
    assert webhook.pop_titles() == ["4 alerts about events"]
    clock.advance_time(minutes=1)
    alert_site.add_event("fan")
    alert_site.enqueue_and_send()
    assert webhook.pop_titles() == ["fan: process event of medium severity"]


def test_failure_is_reported_and_retried_with_backoff(alert_site, webhook, clock):
    webhook.status = 503
    alert_site.add_event()
    alert_site.enqueue_alerts()
    attempt_seconds = []
    for seconds in range(0, 121, 15):
        alert_site.send_alerts()
        attempt_seconds += [seconds] * len(webhook.request_paths)
        webhook.request_paths.clear()
        clock.advance_time(seconds=15)
    assert attempt_seconds == [0, 15, 45, 105]
    status = alert_site.get_status("hook")
    assert (status.state, status.error) == ("failing", "The server answered with HTTP status 503.")
    assert "Alerts do not reach the recipient hook." in list_banner_headlines(alert_site.database)
    webhook.status = 200
    alert_site.enqueue_and_send()  # without a worker, a run ignores the backoff
    assert len(webhook.pop_posts()) == 1
    assert (alert_site.get_status("hook").state, alert_site.get_status("hook").backlog) == ("working", None)
    assert "Alerts do not reach the recipient hook." not in list_banner_headlines(alert_site.database)


@on_sqlite
def test_alert_is_closed_as_unsent_after_a_week(alert_site, webhook, clock):
    webhook.status = 404
    alert_site.add_event()
    alert_site.enqueue_and_send()
    clock.advance_time(days=8)
    alert_site.send_alerts()
    [message] = run_query(alert_site.database, list_closed_messages, 9)
    assert (message.sent, message.error) == (False, "Given up after a week.")


@pytest.mark.slow
def test_concurrent_workers_send_no_message_twice(alert_site, webhook):
    def run_worker(_):
        with closing(Database(alert_site.database.location)) as database:
            AlertSite(database).enqueue_and_send()

    alert_site.add_target("second", webhook.url)
    with ThreadPoolExecutor(6) as pool:
        for names in ("ab", "cd", "ef"):
            for name in names:
                alert_site.add_event(name)
            list(pool.map(run_worker, range(6)))
    assert sorted(webhook.pop_titles()) == [f"{name}: process event of medium severity" for name in "aabbccddeeff"]


@pytest.mark.slow
def test_message_is_resent_after_its_sender_is_killed(database, webhook):
    alert_site = AlertSite(database)
    alert_site.add_target("hook", webhook.url.replace("http", "json") + "?rto=90", topics=["events"])
    alert_site.add_event()
    alert_site.enqueue_alerts()
    webhook.may_respond.clear()
    with start_process(sys.executable, "-m", "monitor", "alerts", "retry", "--db", database.location):
        wait_until(lambda: webhook.request_paths)
        alert_site.send_alerts()
        assert len(webhook.request_paths) == 1
    webhook.may_respond.set()
    alert_site.send_alerts()
    alert_site.send_alerts()
    assert (len(webhook.request_paths), alert_site.get_status("hook").backlog) == (2, None)


@on_sqlite
def test_lease_of_another_machine_expires(alert_site, webhook, clock):
    alert_site.add_event()
    assert run_statement(alert_site.database, acquire_target_lease, "hook", "0 elsewhere:1:1")
    alert_site.enqueue_and_send()
    assert webhook.pop_posts() == []
    clock.advance_time(minutes=2)
    alert_site.send_alerts()
    assert len(webhook.pop_posts()) == 1


@on_sqlite
def test_hanging_target_blocks_neither_other_targets_nor_enqueueing(alert_site, webhook):
    with ThreadPoolExecutor(1) as pool, serve_webhook() as slow_webhook:
        slow_webhook.may_respond.clear()
        alert_site.add_target("a slow one", slow_webhook.url.replace("http", "json") + "?rto=90")
        alert_site.add_event("first")
        alert_site.enqueue_alerts()
        sending = pool.submit(alert_site.send_alerts)
        wait_until(lambda: slow_webhook.request_paths and webhook.posts)
        alert_site.add_event("second")
        alert_site.enqueue_alerts()
        wait_until(lambda: len(webhook.posts) == 2)
        assert (sending.done(), slow_webhook.posts) == (False, [])
        slow_webhook.may_respond.set()
        sending.result()
        assert slow_webhook.pop_titles() == webhook.pop_titles()


@on_sqlite
def test_send_timeout_counts_as_failure(alert_site, webhook, monkeypatch):
    monkeypatch.setattr(transport, "SEND_TIMEOUT_SECONDS", 0.2)
    webhook.may_respond.clear()
    alert_site.add_event()
    alert_site.enqueue_and_send()
    # The HTTP client's timeout and that of the whole delivery expire together, so either may report it.
    assert re.search("did not finish|did not answer in time", alert_site.get_status("hook").error)


@on_sqlite
def test_backoff_ends_when_clock_is_set_back(alert_site, webhook, clock):
    webhook.status = 503
    alert_site.add_event()
    alert_site.enqueue_and_send()
    webhook.status = 200
    clock.advance_time(hours=-1)
    alert_site.send_alerts()
    assert len(webhook.pop_posts()) == 1

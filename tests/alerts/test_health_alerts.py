import pytest

from monitor.alerts.targets import change_alert_target
from monitor.core.identity import get_worker_name
from monitor.ingest.sources import delete_source
from monitor.storage.runs import start_run, unregister_worker
from monitor.worker.executors.inline import InlineExecutor
from monitor.worker.run import run_job
from monitor.worker.scheduler import ScheduledWorker
from tests.support.loading import add_source, pull_source
from tests.support.pumps import on_sqlite, run_statement


@pytest.fixture
def poll_health(alert_site, webhook, clock):
    """A function that sends alerts `count` times, 30 s apart, and returns the titles that the webhook received."""
    run_statement(alert_site.database, change_alert_target, "hook", {"topics": ["job"]}, "test")

    def poll_repeatedly(count):
        for _ in range(count):
            clock.advance_time(seconds=30)
            alert_site.send_alerts()
        return webhook.pop_titles()

    return poll_repeatedly


def test_dead_worker_and_its_recovery_are_notified_once(alert_site, poll_health):
    alert_site.record_heartbeat()
    assert poll_health(3) == []
    assert poll_health(6) == ["The worker is not running"]
    alert_site.record_heartbeat()
    assert poll_health(1) == ["The worker is back"]


@on_sqlite
def test_restart_and_site_without_worker_raise_no_alert(alert_site, poll_health, clock):
    run_statement(alert_site.database, start_run, get_worker_name(), "command", False)
    assert poll_health(6) == []
    run_statement(alert_site.database, start_run, get_worker_name(), "schedule", True)
    assert poll_health(1) == []
    clock.advance_time(hours=9)  # the server was stopped too, and starts shortly before its worker
    assert poll_health(1) == []
    alert_site.record_heartbeat()
    assert poll_health(1) == []
    run_statement(alert_site.database, unregister_worker, get_worker_name())
    assert poll_health(4) == ["The worker is not running"]


def test_alert_reports_when_idle_worker_was_stopped(alert_site, webhook, poll_health, clock):
    run_job(alert_site.database, scheduled=True)
    clock.advance_time(minutes=4)
    ScheduledWorker(alert_site.database, InlineExecutor())._unregister_worker()
    for _ in range(3):
        alert_site.send_alerts()
        clock.advance_time(seconds=40)
    [post] = webhook.pop_posts()
    assert "last seen at 2025-03-28 09:14 UTC" in post["message"]


def test_failing_source_and_its_recovery_are_notified(alert_site, poll_health, tmp_path):
    (directory := tmp_path / "drop").mkdir()
    add_source(alert_site.database, "files", folder=str(directory))
    pull_source(alert_site.database)
    directory.rmdir()
    assert [pull_source(alert_site.database).state for _ in range(2)] == ["failed"] * 2
    assert poll_health(9) == []
    assert poll_health(4) == ["Source plant is failing"]
    directory.mkdir()
    add_source(alert_site.database, "files", timezone="UTC")
    assert poll_health(1) == []
    pull_source(alert_site.database)
    assert poll_health(2) == ["Source plant is back"]
    run_statement(alert_site.database, delete_source, "plant", "test")
    assert poll_health(1) == []

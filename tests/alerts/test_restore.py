from tests.support.alerts import AlertSite
from tests.support.loading import run_monitor
from tests.support.pumps import on_sqlite


def test_alerts_sent_after_backup_are_not_resent_after_restore(clock, webhook, new_database, tmp_path):
    alert_site, file = AlertSite(new_database()), tmp_path / "site.backup"
    alert_site.add_target("hook", webhook.url, topics=["events", "reminders", "digest"])
    alert_site.save_device("fan")
    alert_site.add_event("pump")
    alert_site.enqueue_alerts()
    run_monitor(alert_site.database, "backup", file)
    alert_site.send_alerts()
    clock.advance_time(hours=25)
    alert_site.add_event("fan", age_hours=5)
    alert_site.enqueue_and_send()
    assert len(webhook.pop_posts()) == 4  # two events, a reminder and a digest

    run_monitor(alert_site.database, "restore", file, "--replace")
    alert_site.add_event("fan", age_hours=5)  # detected again after the source is re-read
    alert_site.enqueue_and_send()
    assert webhook.pop_posts() == []
    clock.advance_time(hours=2)
    alert_site.add_event("fan", age_hours=1, hours=1)
    alert_site.enqueue_and_send()
    assert webhook.pop_titles() == ["fan: process event of medium severity"]


@on_sqlite
def test_restored_copy_sends_no_alerts_until_resumed(alert_site, webhook, new_database, tmp_path):
    run_monitor(alert_site.database, "backup", backup_path := tmp_path / "site.backup")
    copy = AlertSite(new_database())
    run_monitor(copy.database, "restore", backup_path, "--replace")
    copy.add_event("pump")
    copy.enqueue_and_send()
    assert webhook.pop_posts() == []
    run_monitor(copy.database, "resume")
    copy.enqueue_and_send()
    assert webhook.pop_titles() == ["pump: process event of medium severity"]

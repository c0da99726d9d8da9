from contextlib import closing, nullcontext

import pytest
from sqlalchemy import NullPool, create_engine, select

from monitor.alerts.delivery import deliver_outbox
from monitor.alerts.outbox import NewAlert, insert_alerts
from monitor.alerts.targets import (
    add_alert_target,
    change_alert_settings,
    change_alert_target,
    remove_alert_target,
    reset_target_backoffs,
    send_test_alert,
)
from monitor.core.enums import Role
from monitor.errors import ForbiddenError
from monitor.settings.alerts import AlertTarget
from monitor.storage import schema
from monitor.storage.database import Actor, Database
from monitor.storage.engines import parse_database_url
from tests.released.release import list_releases
from tests.support.loading import run_monitor
from tests.support.pumps import dump_tables, on_sqlite, read_rows, run_statement

SECRET = "s3cr3tT0ken"


@on_sqlite
def test_literal_secret_is_refused_and_not_echoed(database):
    tables_before = dump_tables(database)
    for arguments in (
        ["crew", f"mailtos://me:{SECRET}@127.0.0.1?from=a@example.com"],
        ["crew", f"mailtos://me:{SECRET}/x@127.0.0.1?from=a@example.com"],
        ["crew", f"mailtos://me:12/{SECRET}@127.0.0.1?from=a@example.com"],
        ["crew", f"mailtos://127.0.0.1?user=me&pass={SECRET}"],
        ["crew", f"mailtos://127.0.0.1?from=a@example.com;pass={SECRET}"],
        ["crew", f"slack://T000/B000/{SECRET}"],
        ["crew", f"https://hooks.slack.com/services/T000/B000/{SECRET}"],
        ["crew", f"https://127.0.0.1/hook?sig={SECRET}"],
        ["crew", f"json://127.0.0.1/hook?+Authorization={SECRET}"],
        ["crew", f"json://{SECRET}@127.0.0.1/hook"],
        ["crew", SECRET],
        ["crew", "mailtos://me@127.0.0.1", "--password-variable", SECRET],
        [f"https://127.0.0.1/{SECRET}", "http://127.0.0.1/hook"],
    ):
        assert SECRET not in run_monitor(database, "alerts", "add", *arguments, code=1)
    assert dump_tables(database) == tables_before


@on_sqlite
def test_invalid_or_insecure_target_is_refused(database):
    login = ("--password-variable", "MONITOR_SECRET_MAIL")
    assert "could read" in run_monitor(database, "alerts", "add", "a", "mailto://me@127.0.0.1", *login, code=1)
    assert "needs a user" in run_monitor(database, "alerts", "add", "a", "mailtos://127.0.0.1", *login, code=1)
    assert "from=" in run_monitor(database, "alerts", "add", "a", "mailto://127.0.0.1?to=a@example.com", code=1)
    assert "give the address" in run_monitor(database, "alerts", "settings", "--address", "monitor:8501", code=1)


def test_commands_add_test_change_and_remove_target(database, webhook, monkeypatch):
    output = run_monitor(
        database, "alerts", "add", "crew", "MONITOR_SECRET_HOOK", "--area", "Roof", "--severity", "high"
    )
    assert "MONITOR_SECRET_HOOK is not set here" in output
    assert "No device is in the area 'Roof'" in output
    assert "already" in run_monitor(database, "alerts", "add", "crew", webhook.url, code=1)
    assert "is not set" in run_monitor(database, "alerts", "test", "crew", code=1)
    assert "crew (failing) MONITOR_SECRET_HOOK" in run_monitor(database, "alerts")
    monkeypatch.setenv("MONITOR_SECRET_HOOK", f"{webhook.url}/{SECRET}")
    run_monitor(database, "alerts", "settings", "--address", "https://monitor.example.com/")
    run_monitor(database, "alerts", "change", "crew", "--area", "", "--topic", "events")
    run_monitor(database, "alerts", "test", "crew")
    assert webhook.pop_posts()[0]["message"].endswith("\nhttps://monitor.example.com/alerts")
    listing = run_monitor(database, "alerts", "list")
    assert "(working) MONITOR_SECRET_HOOK\n  events; severity high and above; all areas" in listing
    assert run_monitor(database, "alerts", "sent").count("Test from the plant monitor") == 2
    assert SECRET not in repr(dump_tables(database))
    run_monitor(database, "alerts", "remove", "crew")
    assert "no recipient 'crew'" in run_monitor(database, "alerts", "remove", "crew", code=1)
    history = [list(row._mapping["values"]["alerts"]["targets"]) for row in read_rows(database, "site_settings")]
    assert history[-5:] == [[], ["crew"], ["crew"], ["crew"], []]


@on_sqlite
def test_only_admin_may_configure_and_test_targets(alert_site, webhook):
    expert, tables_before = (
        alert_site.database.with_actor(Actor("expert", Role.EXPERT)),
        dump_tables(alert_site.database),
    )
    for function, *arguments in (
        (add_alert_target, "other", {"url": webhook.url}, "expert"),
        (change_alert_target, "hook", {"severity": "high"}, "expert"),
        (remove_alert_target, "hook", "expert"),
        (change_alert_settings, {"digest_hour": 3}, "expert"),
        (reset_target_backoffs,),
    ):
        with pytest.raises(ForbiddenError):
            run_statement(expert, function, *arguments)
    with pytest.raises(ForbiddenError):
        send_test_alert(expert, "hook")
    assert (dump_tables(alert_site.database), webhook.request_paths) == (tables_before, [])


@pytest.mark.parametrize(
    ("path", "is_accepted"),
    [
        *((path, True) for path in ("", "/hook", "/CMMS/hook", "/api/v2/WorkOrders/", "/plant-3/alerts.php")),
        *((path, False) for path in ("/hook/kqzvwmxtrplbn", "/api/webhook/red-fox-jumps", "/ab12/cd34/ef56")),
    ],
)
def test_url_path_is_stored_only_if_too_short_for_a_token(path, is_accepted):
    with nullcontext() if is_accepted else pytest.raises(ValueError, match="may hold a token"):
        AlertTarget(url=f"https://127.0.0.1{path}")


def test_stored_token_is_hidden_by_upgrade_and_its_alerts_still_arrive(new_location, webhook, tmp_path):
    token, settings_table = "kqzvwmxtrplbn", schema.site_settings
    list_releases()[0].install_database(location := new_location())
    with create_engine(parse_database_url(location), poolclass=NullPool).begin() as connection:
        for version_id, values in connection.execute(select(settings_table.c["id", "values"])).all():
            if target := values["alerts"]["targets"].get("crew"):
                target["url"] = f"{webhook.url}/hook/{token}"
                connection.execute(settings_table.update().where(settings_table.c.id == version_id), {"values": values})

    with closing(Database(location)) as database, closing(Database(new_location())) as copy:
        run_monitor(database, "alerts", "change", "crew", "--severity", "high")
        run_monitor(database, "alerts", "test", "crew")
        run_statement(database, insert_alerts, [NewAlert("crew", "events", 3, "Title", [("Text", "")])])
        deliver_outbox(database)
        assert set(webhook.request_paths) == {f"/hook/{token}"}
        assert len(webhook.posts) > 1
        output = run_monitor(database, "alerts") + run_monitor(database, "audit") + run_monitor(database, "settings")
        assert (token in output, f"{webhook.url}/…" in output, "backups omit it" in output) == (False, True, True)

        run_monitor(database, "backup", tmp_path / "site.backup")
        run_monitor(copy, "restore", tmp_path / "site.backup")
        assert token not in repr(dump_tables(copy))
        assert "backups omit it" in run_monitor(copy, "alerts", "test", "crew", code=1)

        run_monitor(database, "alerts", "change", "crew", "--url", "MONITOR_SECRET_HOOK")
        assert token not in repr(dump_tables(database))

import pytest

from monitor.core.enums import Role
from monitor.errors import ForbiddenError, Refusal
from monitor.storage.database import Actor
from monitor.storage.settings import get_device_settings, list_settings_versions
from tests.support.pumps import change_settings, dump_tables, load_readings, make_pump_readings, on_sqlite, run_query


@pytest.fixture
def site_database(database):
    load_readings(database, make_pump_readings(1).rename(columns={"heat": "TI.101.pv"}))
    load_readings(database, make_pump_readings(1)[["flow"]], "meter")
    return database


def test_device_override_takes_precedence_until_reset_to_none(site_database):
    change_settings(site_database, sensitivity="fewer")
    change_settings(site_database, "pump", sensitivity="normal")
    change_settings(site_database, sensitivity="most")
    assert [run_query(site_database, get_device_settings, device_id).sensitivity for device_id in (1, 2)] == [
        "normal",
        "most",
    ]
    change_settings(site_database, "pump", sensitivity=None)
    assert run_query(site_database, get_device_settings, 1).sensitivity == "most"
    assert [version.author for version in run_query(site_database, list_settings_versions, 1)] == [
        "setup",
        *["test"] * 4,
    ]


def test_dotted_name_changes_only_the_nested_value(site_database):
    change_settings(site_database, "pump", **{"signals.TI.101.pv.limits.high": 90, "signals.flow.main": False})
    change_settings(site_database, "pump", **{"signals.TI.101.pv.limits.low": 10})
    change_settings(site_database, "pump", **{"running.signal": "flow", "running.above": 5})
    settings = run_query(site_database, get_device_settings, 1)
    assert settings.get_signal("TI.101.pv").limits.model_dump() == {"low": 10, "high": 90}
    assert (settings.get_signal("flow").main, settings.running.above) == (False, 5)


def test_site_default_may_name_a_signal_that_some_devices_lack(site_database):
    change_settings(site_database, **{"signals.pressure.limits.high": 9})
    change_settings(site_database, "meter", **{"area": "Yard", "signals.flow.unit": "l/s"})
    assert run_query(site_database, get_device_settings, 2).area == "Yard"


def test_unchanged_value_adds_no_version(site_database):
    for _ in range(2):
        tables_before = dump_tables(site_database)
        change_settings(site_database, "pump", area="Yard")
        change_settings(site_database, sensitivity="fewer", timezone="Europe/Paris")
    assert dump_tables(site_database) == tables_before


@on_sqlite
@pytest.mark.parametrize(
    ("device", "changes", "message"),
    [
        ("pump", {"sensitivty": "fewer"}, "Did you mean 'sensitivity'"),
        (None, {"sensitivty": None}, "no setting 'sensitivty'"),
        ("pump", {"timezone": "UTC"}, "timezone: no such setting"),
        ("pump", {"area": "Yard", "signals.flw.main": False}, "no signal 'flw'"),
        ("pump", {"rules": [{"name": "both", "agree": ["flow", "sped"]}]}, "no signal 'sped'"),
        ("pump", {"detectors": ["relation", "dbskan"]}, "Did you mean 'dbscan'"),
        ("pump", {"detectors": ["health"], "voters": ["health"]}, "no fault would be found"),
        (None, {"detectors": ["relation"]}, "runs on meter has a vote"),
        (None, {"timezone.name": "x"}, "Give its whole value"),
        (None, {"step_minutes": 7}, "divide a day"),
        (None, {"alerts.targets": {}}, "`monitor alerts`"),
        ("pump", {"peaks.flw.window": 20}, "no signal 'flw'"),
    ],
)
def test_rejected_change_stores_nothing(site_database, device, changes, message):
    change_settings(site_database, "meter", voters=["dbscan"])
    tables_before = dump_tables(site_database)
    with pytest.raises(Refusal, match=message):
        change_settings(site_database, device, **changes)
    assert dump_tables(site_database) == tables_before


@on_sqlite
def test_device_settings_require_an_expert_and_site_settings_an_admin(site_database):
    reviewer, expert = (site_database.with_actor(Actor("someone", role)) for role in (Role.REVIEWER, Role.EXPERT))
    change_settings(expert, "pump", **{"peaks.TI.101.pv.window": 50})
    assert run_query(site_database, get_device_settings, 1).peaks["TI.101.pv"].window == 50
    for database, device in (reviewer, "pump"), (expert, None):
        with pytest.raises(ForbiddenError):
            change_settings(database, device, sensitivity="most")

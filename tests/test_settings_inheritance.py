"""Settings pass from the site to a type and on to a device, key by key."""

import pytest
from sqlalchemy import select

from monitor.configuration import configure_type
from monitor.errors import Refusal
from monitor.settings.models import DeviceSettings
from monitor.storage import schema
from monitor.storage.migrations import allow_table_rebuilds, upgrade_schema
from monitor.storage.settings import get_device_settings
from tests.support.pumps import change_settings, dump_tables, load_readings, make_pump_readings, on_sqlite, run_query


@pytest.fixture
def site_database(database):
    for name in ("pump", "spare"):
        load_readings(database, make_pump_readings(1).rename(columns={"heat": "TI.101"}), name)
    change_settings(database, "pump", type="Feed pumps")
    return database


def change_type_settings(database, **changes):
    with database.write() as connection:
        configure_type(connection, "Feed pumps", changes, "test")


def get_settings(database, device_id=1):
    return run_query(database, get_device_settings, device_id)


def test_device_inherits_single_keys_from_its_type_and_the_site(site_database):
    change_settings(site_database, "pump", **{"signals.TI.101.limits.low": 5, "threshold_factors.wear": 3})
    change_type_settings(site_database, **{"signals.TI.101.limits.high": 90, "sensitivity": "more"})
    change_settings(
        site_database, **{"signals.TI.101.limits.high": 120, "signals.flow.unit": "l/s", "threshold_factors.peaks": 2}
    )
    pump, spare = get_settings(site_database), get_settings(site_database, 2)
    assert (pump.get_signal("TI.101").limits.bounds, pump.get_signal("flow").unit) == ((5, 90), "l/s")
    assert (pump.sensitivity, pump.threshold_factors) == ("more", {"peaks": 2, "wear": 3})
    assert (spare.sensitivity, spare.get_signal("TI.101").limits.high) == ("normal", 120)

    change_settings(site_database, "pump", type=None)
    assert get_settings(site_database).get_signal("TI.101").limits.bounds == (5, 120)


@on_sqlite
def test_null_inherits_again_and_a_whole_value_removes_inherited_keys(site_database):
    change_type_settings(site_database, **{"signals.flow.limits": {"low": 1, "high": 9}, "peaks.flow.window": 70})
    change_settings(site_database, "pump", **{"signals.flow": {"unit": "l/s", "main": True}, "peaks": {}})
    change_settings(site_database, "pump", **{"signals.flow.limits.low": 2})
    change_type_settings(site_database, **{"signals.flow.main": False})
    settings = get_settings(site_database)
    flow = settings.get_signal("flow")
    assert (flow.limits.low, flow.limits.high, flow.unit, flow.main, settings.peaks) == (2, None, "l/s", False, {})

    change_settings(site_database, "pump", **{"signals.flow.limits": None})
    assert get_settings(site_database).get_signal("flow").limits.bounds == (1, 9)


@on_sqlite
def test_change_to_part_of_an_unkeyed_setting_keeps_its_inherited_parts(site_database):
    change_type_settings(site_database, running={"signal": "flow", "above": 1})
    change_settings(site_database, "pump", **{"running.above": 5})
    assert get_settings(site_database).running.model_dump() == {"signal": "flow", "above": 5}


@on_sqlite
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"signals.flow.limits.low": 50}, "conflicts with the settings of pump.*low must be under high"),
        ({"signals.flw.main": False}, "type has no signal 'flw'"),
        ({"type": "Other"}, "not a setting of a device type"),
        ({"timezone": "UTC"}, "not a setting of a device type"),
        ({"voters": []}, "no fault would be found"),
        ({"signals.flow.main": {"a": 1}}, "signals.flow.main"),
    ],
)
def test_rejected_type_change_stores_nothing(site_database, changes, message):
    change_settings(site_database, "pump", **{"signals.flow.limits.high": 9})
    tables_before = dump_tables(site_database)
    with pytest.raises(Refusal, match=message):
        change_type_settings(site_database, **changes)
    assert dump_tables(site_database) == tables_before


def test_migration_keeps_the_meaning_of_settings_that_replaced_the_site_defaults(database):
    defaults = {
        "signals": {"flow": {"main": False, "limits": {"high": 9}}, "heat": {"unit": "K"}},
        "peaks": {"flow": {"window": 70}},
        "threshold_factors": {"wear": 2},
    }
    own = {"signals": {"flow": {"limits": {"low": 0}}, "speed": {"label": "N"}}, "peaks": {}, "threshold_factors": {}}
    overrides = DeviceSettings(**own).model_dump(mode="json", include=set(own))
    load_readings(database, make_pump_readings(1))
    with database.write() as connection, allow_table_rebuilds(connection):
        (device,) = connection.execute(select(schema.devices)).mappings()
        (version,) = connection.execute(select(schema.device_settings)).mappings()
        schema.metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        upgrade_schema(connection, "0001")
        connection.execute(schema.devices.insert(), {key: value for key, value in device.items() if value is not None})
        connection.execute(schema.device_settings.insert(), {**version, "overrides": overrides, "defaults": defaults})
        upgrade_schema(connection)
        assert connection.scalar(select(schema.device_settings.c.overrides))["signals"]["speed"] == {"label": "N"}
    assert get_settings(database) == DeviceSettings(**own)

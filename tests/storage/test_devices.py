from datetime import timedelta

import pytest

from monitor.errors import Refusal
from monitor.storage import device_registration, devices
from monitor.storage.device_registration import register_readings
from monitor.storage.devices import get_device_by_id, get_device_by_name, get_signal_units, list_devices, update_device
from tests.support.pumps import HOUR, get_time, load_readings, make_pump_readings, on_sqlite, run_query, run_statement


def test_signals_retain_their_order_and_last_non_empty_unit(database):
    run_statement(database, register_readings, "pump", {"b": "bar", "a": "K"}, get_time(1), get_time(2), False)
    run_statement(database, register_readings, "pump", {"c": "", "a": "°C", "b": ""}, get_time(0), get_time(1), False)
    device = run_query(database, get_device_by_name, "pump")
    assert list(run_query(database, get_signal_units, device.id).items()) == [("b", "bar"), ("a", "°C"), ("c", "")]
    assert (device.first_reading, device.last_reading) == (get_time(0), get_time(2))


def test_cached_device_list_reflects_every_update(database):
    run_statement(database, register_readings, "pump", {"flow": ""}, get_time(1), get_time(2), False)
    for values in ({}, {"label": "Feed pump"}, {"latest_hour": get_time(2)}, {"latest_hour": None}):
        with database.write() as connection:
            update_device(connection, 1, state="off", **values)
        assert run_query(database, list_devices) == [run_query(database, get_device_by_id, 1)]


def test_unknown_device_name_suggests_a_similar_one(database):
    load_readings(database, make_pump_readings(1))
    with pytest.raises(Refusal, match="Did you mean 'pump'"):
        run_query(database, get_device_by_name, "PMP")


@on_sqlite
@pytest.mark.parametrize(
    ("interval_hours", "silent_hours", "expected"),
    [([24] * 3, 30, False), ([24] * 3, 40, True), ([1] * 3, 4, True), ([1] * 3, 2, False), ([1, 1, 40, 1], 4, True)],
)
def test_overdue_threshold_follows_the_measured_delivery_interval(
    database, monkeypatch, interval_hours, silent_hours, expected
):
    now = get_time(0)
    for module in (devices, device_registration):
        monkeypatch.setattr(module, "get_current_time", lambda: now)
    for hours in [0, *interval_hours]:
        now += hours * HOUR
        run_statement(database, register_readings, "pump", {"flow": ""}, now, now, True)
    now += silent_hours * HOUR
    assert run_query(database, get_device_by_name, "pump").is_overdue(3 * HOUR) == expected


def test_old_readings_from_a_live_source_are_not_a_delivery(database):
    load_readings(database, make_pump_readings(1), live=True)
    assert not run_query(database, get_device_by_name, "pump").is_overdue(timedelta(0))
    assert run_query(database, get_device_by_name, "pump").delivered_at is None

"""Loading the simulated plant of `monitor demo`."""

from datetime import timedelta

import pytest

from monitor.core.time import get_current_time
from monitor.ingest import demo
from monitor.ingest.demo import feed_demo_plant, has_non_demo_data
from monitor.storage import loads
from monitor.storage.devices import list_devices
from monitor.storage.settings import get_device_settings
from tests.support.pumps import load_readings, make_pump_readings, on_sqlite, read_export, run_query


@pytest.mark.slow
@on_sqlite
def test_feeding_appends_readings_without_changing_earlier_ones(database, monkeypatch):
    monkeypatch.setattr(demo, "DEMO_HISTORY", timedelta(days=2))
    with monkeypatch.context() as patch:
        for module in (demo, loads):
            patch.setattr(module, "get_current_time", lambda: get_current_time() - timedelta(days=1))
        feed_demo_plant(database)
    earlier_readings = read_export(database, "readings")
    feed_demo_plant(database)
    later_readings = read_export(database, "readings")
    assert get_current_time() - timedelta(hours=1) < later_readings["timestamp"].max() <= get_current_time()
    assert len(later_readings) > len(earlier_readings) == len(later_readings.merge(earlier_readings))
    assert [bool(device.area and device.delivered_at) for device in run_query(database, list_devices)] == [True] * 16
    assert not has_non_demo_data(database)
    device_settings = run_query(database, get_device_settings, 1)
    assert device_settings.label == "Air compressor 02"
    assert device_settings.get_signal("discharge_temperature").label == "Discharge temperature"


def test_detects_non_demo_data(database):
    assert not has_non_demo_data(database)
    load_readings(database, make_pump_readings(1))
    assert has_non_demo_data(database)

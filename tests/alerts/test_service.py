"""Alerts from end to end, with real readings, detectors and commands."""

import pytest

from monitor.core.time import DAY, HOUR, floor_time, get_current_time
from tests.support.loading import run_monitor
from tests.support.pumps import add_overheating, make_pump_readings, on_sqlite, read_export, select_before


@pytest.mark.slow
@on_sqlite
def test_recent_readings_raise_alerts_but_history_and_rescoring_do_not(site, webhook, tmp_path):
    end = floor_time(get_current_time(), HOUR)
    readings = make_pump_readings(45, start=end - 45 * DAY)
    for start in (end - 10 * DAY, end - 5 * HOUR):
        readings = add_overheating(readings, start, 3)
    readings = add_overheating(readings, end - 40 * HOUR, 2)
    run_monitor(site, "alerts", "add", "hook", webhook.url, "--topic", "events")

    def ingest_and_run(new_readings=None, *options):
        if new_readings is not None:
            new_readings.rename_axis("time").to_csv(tmp_path / "pump.csv")
            run_monitor(site, "ingest", tmp_path / "pump.csv")
        run_monitor(site, "run", "--processes", 0, *options)
        return webhook.pop_posts()

    recent = readings[readings.index >= end - 35 * DAY]
    assert ingest_and_run(select_before(recent, end - 3 * DAY)) == []
    assert len(read_export(site, "events")) == 1
    run_monitor(site, "settings", "--device", "pump", 'rules=[{"name": "long", "min_hours": 100}]')
    assert ingest_and_run(select_before(recent, end - 8 * HOUR)) == []
    run_monitor(site, "settings", "--device", "pump", "rules=null", "--rescore")
    assert ingest_and_run() == []
    assert list(read_export(site, "events")["status"]) == ["candidate"] * 2
    (post,) = ingest_and_run(recent)
    assert "heat" in post["message"]
    assert post["message"].endswith(f"/review?event={read_export(site, 'events')['id'].max()}")
    assert ingest_and_run(select_before(readings, end - 35 * DAY)) == []
    run_monitor(site, "settings", "--device", "pump", "criticality=high", "step_minutes=30")
    assert ingest_and_run() == []
    assert ingest_and_run(None, "--detector", "forecast") == []

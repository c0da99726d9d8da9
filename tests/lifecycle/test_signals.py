"""Renaming, merging, retiring and deleting signals, and deleting spans of readings."""

import numpy as np
import pytest

from monitor.ingest.retention import delete_expired_readings
from monitor.storage.settings import get_device_settings
from monitor.worker.run import run_job
from tests.support.loading import read_stored_readings, run_monitor
from tests.support.pumps import (
    analyse_readings,
    assert_same_results,
    change_settings,
    drop_period,
    get_time,
    label_span,
    list_events_at,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    run_query,
    select_before,
)


def make_settings(signal):
    quoted = f"`{signal}`" if " " in signal else signal
    return {
        f"signals.{signal}.limits.high": 200,
        "rules": [{"name": "Long", "signal": signal, "min_hours": 2}],
        "modes": [{"name": "Cold", "when": f"{quoted} < 5"}],
        "formulas.rise": f"{quoted} - pressure",
    }


def archive_readings(database):
    change_settings(database, keep_readings_days=30)
    delete_expired_readings(database)


@pytest.mark.parametrize("is_archived", [False, True])
def test_rename_follows_into_events_labels_and_settings(site, new_site, readings, is_archived):
    expected = new_site()
    for database, signal in ((site, "heat"), (expected, "oil temp")):
        change_settings(database, **make_settings(signal))  # inherited from the site
        analyse_readings(database, readings.rename(columns={"heat": signal}))
        [event] = list_events_at(database, get_time(24))
        label_span(database, get_time(24), get_time(24, 6), signals=[signal], event_id=int(event.id))
    if is_archived:
        archive_readings(site)
    run_monitor(site, "signals", "rename", "pump", "heat", "oil temp")
    for name, columns in (("events", ["id", "signals", "sentence", "verdict"]), ("labels", ["signals"])):
        assert read_export(site, name)[columns].equals(read_export(expected, name)[columns])

    change_settings(expected, rescore=True)
    later = make_pump_readings(1, start=get_time(28))
    analyse_readings(site, later)
    analyse_readings(expected, later.rename(columns={"heat": "oil temp"}))
    assert_same_results(site, expected)
    assert run_query(site, get_device_settings, 1) == run_query(expected, get_device_settings, 1)


@on_sqlite
@pytest.mark.parametrize("is_archived", [False, True])
def test_merge_joins_a_tag_that_changed_its_name(site, new_site, readings, is_archived):
    load_readings(site, select_before(readings, get_time(10)))
    analyse_readings(site, readings[readings.index >= get_time(10)].rename(columns={"flow": "Flow"}))
    if is_archived:
        archive_readings(site)
    run_monitor(site, "signals", "retire", "pump", "Flow")
    run_monitor(site, "signals", "merge", "pump", "Flow", "flow", "--yes")
    assert run_job(site) == []
    expected = new_site()
    analyse_readings(expected, readings)
    assert_same_results(site, expected)


@on_sqlite
def test_label_file_with_former_names_adds_no_duplicate(site, readings, tmp_path):
    load_readings(site, readings)
    label_span(site, get_time(3), get_time(4), signals=["heat"])
    run_monitor(site, "export", "labels", "--out", tmp_path / "labels.csv")
    run_monitor(site, "signals", "rename", "pump", "heat", "oil temp")
    run_monitor(site, "devices", "rename", "pump", "feed pump")
    run_monitor(site, "import-labels", tmp_path / "labels.csv")
    assert read_export(site, "labels")[["device", "signals"]].to_numpy().tolist() == [["feed pump", "oil temp"]]


@on_sqlite
def test_refuses_changes_that_would_corrupt_or_empty_a_device(site, tmp_path):
    path = tmp_path / "pump.csv"
    path.write_text("time,a [bar],b [psi]\n2024-03-21 00:00,1.5,20\n2024-03-21 01:00,2.5,30\n")
    run_monitor(site, "ingest", path)
    for arguments, message in (
        (["signals", "merge", "pump", "a", "b", "--yes"], "both bar and psi"),
        (["signals", "merge", "pump", "a", "a", "--yes"], "into itself"),
        (["signals", "rename", "pump", "a", "b"], "already has a signal"),
        (["signals", "rename", "pump", "c", "d"], "no signal 'c'"),
        (["delete-readings", "pump", "2024-01-01", "2025-01-01", "--yes"], "Delete the device instead"),
        (["delete-readings", "pump", "2023-01-01", "2023-02-01", "--yes"], "no such readings"),
        (["delete-readings", "pump", "2024-03-22", "2024-03-21", "--yes"], "must end after"),
        (["signals", "delete", "pump", "a"], "Aborted"),
    ):
        assert message in run_monitor(site, *arguments, code=1)
    run_monitor(site, "signals", "delete", "pump", "a", "--yes")
    assert "only signal" in run_monitor(site, "signals", "delete", "pump", "b", "--yes", code=1)


@on_sqlite
def test_retired_signal_raises_no_event_until_it_is_reinstated(site, readings):
    readings.loc[get_time(22) :, "pressure"] = np.nan
    analyse_readings(site, readings)
    for command, event_count in (("retire", 0), ("reinstate", 1)):
        run_monitor(site, "signals", command, "pump", "pressure")
        assert run_job(site) == []
        assert len(read_export(site, "events", kind="data")) == event_count


def test_deleted_signal_leaves_the_results_of_a_device_without_it(site, new_site, readings):
    load_readings(site, readings)
    change_settings(site, "pump", **make_settings("current"))
    assert run_job(site) == []
    output = run_monitor(site, "signals", "delete", "pump", "current", "--yes")
    assert "2,016 readings" in output
    assert "rules, signals, modes, formulas" in output
    assert run_job(site) == []
    expected = new_site()
    analyse_readings(expected, readings.drop(columns="current"))
    assert_same_results(site, expected)


@pytest.mark.parametrize("signals", [[], ["heat"]])
def test_deleted_span_raises_no_event_for_its_gap(site, readings, signals):
    analyse_readings(site, readings)
    options = [f"--signal={signal}" for signal in signals]
    output = run_monitor(
        site, "delete-readings", "pump", get_time(23, 20).isoformat(), "2024-03-24 10:00", *options, "--yes"
    )
    assert output.startswith(f"{42 * (len(signals) or 4)} readings of")
    assert run_job(site) == []
    assert list(read_export(site, "events")["set_aside"]) == ["The readings were deleted"]
    stored = read_stored_readings(site)
    assert list(stored["pump", "heat"]) == list(drop_period(readings, get_time(23, 20), 14).index)
    assert len(stored["pump", "flow"]) == len(readings) - (0 if signals else 42)


@on_sqlite
def test_deleted_span_removes_archived_hours(site, readings):
    analyse_readings(site, readings)
    archive_readings(site)
    run_monitor(site, "delete-readings", "pump", get_time(3).isoformat(), get_time(4).isoformat(), "--yes")
    assert run_job(site) == []
    assert read_export(site, "hourly", signal="flow")["value"].count() == 27 * 24 - 1

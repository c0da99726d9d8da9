"""Deleting readings after `keep_readings_days`, and protecting the hourly values that are then archived."""

import pandas as pd
import pytest

from monitor.errors import Refusal
from monitor.ingest import retention
from monitor.ingest.retention import delete_expired_readings
from monitor.ingest.staging import store_batches
from monitor.ingest.undo import undo_import
from monitor.sources.batch import Batch
from monitor.storage.devices import get_device_by_name
from monitor.storage.imports import list_latest_imports
from monitor.worker.run import run_job
from tests.support.loading import run_monitor
from tests.support.pumps import (
    add_overheating,
    assert_same_results,
    change_settings,
    dump_tables,
    enable_detectors,
    get_time,
    label_event,
    list_events_at,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    read_rows,
    run_query,
    run_statement,
    select_before,
)

HISTORY = add_overheating(make_pump_readings(42), get_time(24))
HISTORY.index += pd.Timedelta(minutes=7)  # so that each hourly value depends on the last reading of the hour before
FIRST_RETAINED, ARCHIVED_UNTIL = get_time(28), get_time(29)


@pytest.fixture(autouse=True)
def fixed_clock_and_small_batches(monkeypatch):
    monkeypatch.setattr(retention, "get_current_time", lambda: get_time(61))
    monkeypatch.setattr(retention, "_CHUNKS_PER_TRANSACTION", 5)


@pytest.fixture
def site_pair(new_database):
    """A site that keeps 30 days of readings, and one that keeps all."""
    retention_site, reference_site = (enable_detectors(new_database()) for _ in range(2))
    change_settings(retention_site, keep_readings_days=30)
    return retention_site, reference_site


@pytest.fixture
def retention_site(database):
    change_settings(enable_detectors(database), keep_readings_days=30)
    return database


def load_frame(database, origin, frame):
    times = frame.index.to_numpy("M8[us]")
    store_batches(database, origin, [Batch("pump", name, times, frame[name].to_numpy()) for name in frame])
    return run_query(database, list_latest_imports, 1)[0].id


def load_and_analyse(databases, origin, frame):
    for database in databases:
        import_id = load_frame(database, origin, frame)
        assert run_job(database) == []
    return import_id


def get_first_stored_hour(database):
    return read_export(database, "readings")["timestamp"].min().floor("h")


@pytest.mark.slow
def test_deletes_expired_readings_and_keeps_results_through_a_rescore(site_pair):
    load_and_analyse(site_pair, "history", HISTORY)
    assert [get_first_stored_hour(site) for site in site_pair] == [FIRST_RETAINED, get_time(0)]
    for site in site_pair:
        label_event(site, list_events_at(site, get_time(24))[0])
        change_settings(site, "pump", rescore=True, sensitivity="more")
        assert run_job(site) == []
    assert_same_results(*site_pair)
    assert read_export(site_pair[0], "events")["status"].tolist().count("reviewed") == 1


@pytest.mark.slow
@on_sqlite
def test_repeated_file_and_correction_leave_archived_hours_unchanged(site_pair, tmp_path):
    retention_site, reference_site = site_pair
    file = tmp_path / "pump.csv"
    HISTORY.to_csv(file, index_label="time")
    select_before(HISTORY, get_time(9)).to_csv(tmp_path / "old.csv", index_label="time")
    for site in site_pair:
        run_monitor(site, "ingest", file)
        assert run_job(site) == []
    before = dump_tables(retention_site)
    assert f"left out {29 * 72 * 4:,} readings" in run_monitor(retention_site, "ingest", file)
    assert f"left out {9 * 72 * 4:,} readings" in run_monitor(
        retention_site, "ingest", tmp_path / "old.csv", "--device", "pump"
    )
    assert dump_tables(retention_site) == before

    correction = (HISTORY + 0.01)[mask_period(HISTORY, get_time(27), 96)]
    import_id = load_and_analyse([retention_site], "correction", correction)
    load_and_analyse([reference_site], "correction", correction[correction.index >= ARCHIVED_UNTIL])
    assert_same_results(*site_pair)
    for site in site_pair:
        run_statement(site, undo_import, import_id, "test")
        assert run_job(site) == []
    assert_same_results(*site_pair)
    assert len(read_export(retention_site, "hourly")) == 4 * (42 * 24 - 1)


@pytest.mark.slow
@on_sqlite
def test_older_history_and_new_signals_fill_archived_period_and_can_be_undone(site_pair):
    load_and_analyse(site_pair, "history", make_pump_readings(42))
    older_id = load_and_analyse(site_pair, "older", make_pump_readings(8, seed=1, start=get_time(-8)))
    extra_id = load_and_analyse(
        site_pair, "extra", make_pump_readings(42, seed=2)[["flow"]].rename(columns={"flow": "extra"})
    )
    assert get_first_stored_hour(site_pair[0]) == FIRST_RETAINED
    assert_same_results(*site_pair)
    for site in site_pair:
        for import_id in (older_id, extra_id):
            run_statement(site, undo_import, import_id, "test")
        assert run_job(site) == []
    assert_same_results(*site_pair)
    assert run_query(site_pair[0], get_device_by_name, "pump").first_reading == get_time(0)


@on_sqlite
def test_refuses_undo_and_step_change_that_need_deleted_readings(retention_site):
    history_id = load_frame(retention_site, "history", HISTORY)
    correction_id = load_and_analyse([retention_site], "correction", select_before(HISTORY, get_time(3)) + 1)
    before = dump_tables(retention_site)
    for import_id, other_id in (history_id, correction_id), (correction_id, history_id):
        assert f"shared with import {other_id}" in run_monitor(retention_site, "undo", import_id, code=1)
    assert dump_tables(retention_site) == before

    hourly = read_export(retention_site, "hourly")
    for device_option in ([], ["--device", "pump"]):
        assert "Set step_minutes=60" in run_monitor(
            retention_site, "settings", *device_option, "step_minutes=30", code=1
        )
    assert run_job(retention_site) == []
    assert read_export(retention_site, "hourly").equals(hourly)


@on_sqlite
def test_undoing_the_only_import_deletes_the_device_and_its_archive(retention_site):
    run_statement(
        retention_site, undo_import, load_and_analyse([retention_site], "history", make_pump_readings(9)), "test"
    )
    assert [read_rows(retention_site, name) for name in ("devices", "series_chunks", "dropped_spans")] == [[]] * 3


def test_retention_waits_for_resampling_and_for_loads_in_progress(retention_site, monkeypatch):
    load_frame(retention_site, "history", make_pump_readings(16))
    delete_expired_readings(retention_site)
    assert get_first_stored_hour(retention_site) == get_time(0)
    change_settings(retention_site, keep_readings_days=None)
    run_job(retention_site)
    change_settings(retention_site, keep_readings_days=30)

    def run_retention_during_load():
        delete_expired_readings(retention_site)
        assert get_first_stored_hour(retention_site) == get_time(0)
        raise Refusal("interrupted")
        yield

    with pytest.raises(Refusal, match="interrupted"):
        store_batches(retention_site, "slow", run_retention_during_load())
    load_frame(retention_site, "correction", make_pump_readings(1, seed=1, start=get_time(9)))
    delete_expired_readings(retention_site)
    assert get_first_stored_hour(retention_site) == get_time(7)
    run_job(retention_site)
    assert get_first_stored_hour(retention_site) == get_time(14)  # the last hour is not finished

    load_frame(retention_site, "older", make_pump_readings(2, start=get_time(-20)))
    delete_expired_readings(retention_site)
    assert get_first_stored_hour(retention_site) == get_time(-20)
    run_job(retention_site)
    assert get_first_stored_hour(retention_site) == get_time(14)
    assert len(read_rows(retention_site, "loads")) == 1

    monkeypatch.setattr(retention_site, "write", None)  # with nothing to delete, it opens no write transaction
    delete_expired_readings(retention_site)

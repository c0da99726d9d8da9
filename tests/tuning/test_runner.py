"""Running searches in time slices, and the commands `tune` and `evaluate`."""

import json
import subprocess
import sys
from unittest.mock import Mock

import pytest

from monitor.cli.tuning import SEARCH_SPACE_NAMES
from monitor.core.identity import get_worker_name
from monitor.errors import Refusal
from monitor.storage.devices import list_devices
from monitor.storage.runs import is_run_requested
from monitor.storage.settings import get_device_settings
from monitor.tuning import runner
from monitor.tuning.evaluation import evaluate_detectors
from monitor.tuning.replay import read_device_history
from monitor.tuning.repository import acquire_search_lease, find_search, get_search_state
from monitor.tuning.runner import cancel_search, parse_search_result, request_search, run_pending_searches
from monitor.tuning.search_spaces import SEARCH_SPACES
from monitor.worker.run import RunInterrupted, run_job
from tests.support.commands import get_cli_error, get_cli_output
from tests.support.pumps import (
    analyse_readings,
    change_settings,
    enable_detectors,
    get_time,
    label_span,
    make_pump_readings,
    on_sqlite,
    run_query,
    run_statement,
    select_before,
)
from tests.tuning.factories import FAULTS, analyse_faulty_pump, make_faulty_pump


def ignore_progress(activity, fraction):
    pass


def request_threshold_search(database, author="tester"):
    return run_statement(database, request_search, "thresholds", [], author)


def run_threshold_search(database, get_worker=get_worker_name):
    """Return the finished search and its number of time slices."""
    search_id, slice_count = request_threshold_search(database), 0
    while not (search := run_query(database, find_search, search_id)).finished_at:
        run_pending_searches(database, get_worker(), ignore_progress)
        slice_count += 1
    return search, slice_count


def evaluate_all_devices(database):
    return run_query(database, evaluate_detectors, run_query(database, list_devices))


def test_command_offers_every_search_space():
    assert tuple(SEARCH_SPACES) == SEARCH_SPACE_NAMES


@pytest.mark.slow
@on_sqlite
def test_search_predicts_metrics_after_applying_its_point(database):
    db_option = ("--db", database.location)
    analyse_faulty_pump(database, "peaks", "dbscan", labelled=True)
    results = json.loads(get_cli_output(*db_option, "tune", "--json"))
    for space_name, row_name in ("dbscan", "dbscan"), ("peaks", "peaks"), ("thresholds", "queue"):
        points = results[space_name]["points"]
        for point_name in "now", str(len(points) - 1):
            if point_name != "now":
                get_cli_output(*db_option, "tune", space_name, "--point", point_name)
                assert run_job(database) == []
            row, point = json.loads(get_cli_output(*db_option, "evaluate", "--json"))[row_name], points[point_name]
            assert row["faults"] == len(FAULTS)
            # The queue keeps its reviewed events, even those that the new thresholds would miss.
            if space_name != "thresholds" or point_name == "now":
                assert (row["found"], row["candidates"]) == (point["found"], point["candidates"])
    settings = run_query(database, get_device_settings, 1)
    assert settings.dbscan_radius
    assert set(settings.peaks) == {"flow", "current", "pressure", "heat"}
    assert "peaks on 1 device" in get_cli_output(*db_option, "tune", "--applied")
    get_cli_output(*db_option, "tune", "--roll-back", 2)
    assert run_query(database, get_device_settings, 1).peaks == {}


@on_sqlite
def test_evaluation_excludes_detector_enabled_later_until_rescoring(database):
    analyse_readings(enable_detectors(database), select_before(make_faulty_pump(), get_time(30)))
    analyse_readings(enable_detectors(database, "forecast"), make_faulty_pump())
    evaluation = evaluate_all_devices(database)
    assert list(evaluation.rows) == ["queue", "relation", "health"]
    assert "Sudden change has not scored the whole history" in evaluation.exclusion_reasons[0]
    change_settings(database, rescore=True)
    run_job(database)
    assert "forecast" in evaluate_all_devices(database).rows


def test_search_does_not_raise_threshold_factor_above_two():
    factors = {"relation": 0.7, "forecast": 2, "wear": 3}
    doubled = SEARCH_SPACES["thresholds"].build_value(factors, dict.fromkeys(factors, 2))
    assert doubled == {"relation": 1.4, "forecast": 2, "wear": 3}


def test_time_slices_of_different_workers_give_same_result_and_request_run(database, monkeypatch):
    single_search, slice_count = run_threshold_search(analyse_faulty_pump(database, labelled=True))
    assert (slice_count, run_query(database, is_run_requested)) == (1, False)
    monkeypatch.setattr(runner, "TIME_SLICE_SECONDS", 0)
    worker_names = (f"host-{number}:1:1" for number in range(1000))
    sliced_search, slice_count = run_threshold_search(database, worker_names.__next__)
    assert slice_count > 5
    assert sliced_search.result == single_search.result
    assert run_query(database, is_run_requested)


def test_lease_of_live_worker_is_respected_and_lease_of_dead_worker_is_taken_over(database):
    search_id = request_threshold_search(analyse_faulty_pump(database, labelled=True))
    assert request_threshold_search(database, "another") == search_id

    def read_search():
        return run_query(database, find_search, search_id)

    def interrupt_search(activity, fraction):
        raise RunInterrupted

    with pytest.raises(RunInterrupted):
        run_pending_searches(database, get_worker_name(), interrupt_search)
    assert run_query(database, get_search_state, search_id)["samples"]
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other_worker:
        search = read_search()
        assert run_statement(database, acquire_search_lease, search, get_worker_name(other_worker.pid))
        assert not run_statement(database, acquire_search_lease, search, "third-host:1:1")
        run_job(database, scheduled=True)
        assert not read_search().finished_at
        other_worker.kill()
    run_job(database, scheduled=True)
    assert parse_search_result(read_search()).front.fault_count == len(FAULTS)


@on_sqlite
def test_search_ends_after_three_lost_time_slices_or_when_cancelled(database):
    search_id = request_threshold_search(analyse_faulty_pump(database, labelled=True))
    for _ in range(3):
        run_statement(database, acquire_search_lease, run_query(database, find_search, search_id), get_worker_name())
    run_pending_searches(database, get_worker_name(), ignore_progress)
    assert "died 3 times in a row" in run_query(database, find_search, search_id).error

    def cancel_during_time_slice(activity, fraction):
        run_statement(database, cancel_search, search_id, "Ann")

    search_id = request_threshold_search(database)
    run_pending_searches(database, get_worker_name(), cancel_during_time_slice)
    search = run_query(database, find_search, search_id)
    assert (search.error, search.result) == ("Ann stopped the search.", None)


@on_sqlite
def test_without_labels_recall_is_null_and_search_is_refused(database):
    db_option = ("--db", database.location)
    assert "no readings yet" in get_cli_error(*db_option, "evaluate")
    analyse_faulty_pump(database)
    queue_row = json.loads(get_cli_output(*db_option, "evaluate", "--json"))["queue"]
    assert queue_row["recall"] is None
    assert queue_row["candidates"] > 0
    assert "needs at least 4 labelled faults, and has none" in get_cli_error(*db_option, "tune")
    for day in range(4):  # before the first scored hour
        label_span(database, get_time(day), get_time(day, 2))
    assert "within the scored hours, and has none" in get_cli_error(*db_option, "tune", "thresholds")
    assert "all scored by `peaks`" in get_cli_error(*db_option, "tune", "peaks")
    assert "no finished search" in get_cli_error(*db_option, "tune", "peaks", "--point", 1)


@on_sqlite
def test_radius_search_reports_errors_other_than_a_small_radius(database, monkeypatch):
    analyse_readings(enable_detectors(database, "dbscan"), make_pump_readings(24))
    with database.read() as connection:
        compute_alarms = SEARCH_SPACES["dbscan"].create_alarm_function(read_device_history(connection, 1))
        assert len(compute_alarms(1e-9)) == 1
        monkeypatch.setattr("monitor.detectors.dbscan.DBSCANDetector.fit", Mock(side_effect=MemoryError("no memory")))
        with pytest.raises(Refusal, match="MemoryError: no memory"):
            compute_alarms(0.5)

"""A run of the job with failing detectors and devices, interruptions, and other workers."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from threading import get_ident
from types import SimpleNamespace

import pytest

from monitor.analysis import device as device_analysis
from monitor.analysis.device import DeviceAnalysis
from monitor.core.enums import Stage
from monitor.core.time import get_current_time
from monitor.detectors import BaseDetector, PeakDetector
from monitor.pipeline.registry import DETECTOR_SPECS, DetectorSpec
from monitor.status import WORKER_STOPPED_MESSAGE, get_site_status
from monitor.storage import schema
from monitor.storage.checkpoints import list_effective_models, save_models
from monitor.storage.devices import update_device
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.runs import list_unfinished_runs, record_heartbeat, start_run
from monitor.worker import run, task_runner
from monitor.worker.run import RunInterrupted, run_job
from tests.support.commands import get_cli_output, start_process
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    change_settings,
    drop_period,
    dump_tables,
    get_time,
    list_events_at,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    read_rows,
    run_query,
    run_statement,
    select_before,
)

FAULTY_READINGS = add_overheating(make_pump_readings(18), get_time(16))
REMOTE_WORKER = "another-machine:1:1"


@pytest.fixture
def slow_detector(monkeypatch):
    """Replace the neural detector with a cheap one in the slow stage."""
    spec = DetectorSpec("Slow", PeakDetector, refit_weeks=1, stage=Stage.SLOW)
    monkeypatch.setitem(DETECTOR_SPECS, "tcga", spec)


def break_detector(patch, name):
    fit, detector_class = BaseDetector.fit, type(DETECTOR_SPECS[name].factory())

    def fail_in_detector(self, *arguments, **options):
        if type(self) is detector_class:
            raise MemoryError("out of memory")
        return fit(self, *arguments, **options)

    patch.setattr(BaseDetector, "fit", fail_in_detector)


def get_state_at(database, time, device="pump"):
    return read_export(database, "states", device=device, timestamp=time)["state"].item()


def test_fast_stage_events_are_stored_before_slow_stage_starts(new_site, slow_detector):
    site, row_counts = new_site("tcga"), []
    for name in ("a", "b"):
        load_readings(site, FAULTY_READINGS, name)

    def count_at_slow_stage_start(activity, fraction):
        if activity.startswith("Neural") and not row_counts:
            row_counts.append(
                (len(list_events_at(site, get_time(16, 1))), len(read_export(site, "scores", detector="tcga")))
            )

    run_job(site, progress=count_at_slow_stage_start)
    assert row_counts == [(2, 0)]
    assert set(read_export(site, "scores", detector="tcga")["device"]) == {"a", "b"}


@pytest.mark.slow
@on_sqlite
def test_scheduled_run_analyses_new_readings_between_slow_time_slices(new_site, slow_detector, monkeypatch):
    site, reference_site, activities = new_site("tcga"), new_site("tcga"), []
    load_readings(site, FAULTY_READINGS, "a")
    clock = [0.0]
    for module in (run, task_runner):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def load_during_slow_stage(activity, fraction):
        if activity.startswith("Neural"):
            clock[0] += 100
            load_readings(site, FAULTY_READINGS, "b")
        activities.append(activity)

    assert run_job(site, progress=load_during_slow_stage, scheduled=True) == []
    assert "Neural scoring of a" in activities[activities.index("Scoring b") :]
    for name in ("a", "b"):
        analyse_readings(reference_site, FAULTY_READINGS, name)
    assert_same_results(site, reference_site)


@pytest.mark.parametrize("name", ["peaks", "tcga"])
def test_failing_detector_is_isolated_reported_and_retried(new_site, slow_detector, monkeypatch, name):
    site, reference_site = new_site(name), new_site(name)
    load_readings(site, FAULTY_READINGS)
    with monkeypatch.context() as patch:
        break_detector(patch, name)
        assert run_job(site) == run_job(site) == [f"pump: {name} failed: MemoryError: out of memory"]
    assert list_events_at(site, get_time(16, 1))
    assert run_query(site, get_site_status).devices[0].state == get_state_at(site, get_time(17)) == "failed"
    assert get_state_at(site, get_time(2)) == "learning"
    assert run_job(site) == []
    assert run_query(site, get_site_status).failures == []
    analyse_readings(reference_site, FAULTY_READINGS)
    assert_same_results(site, reference_site)


@on_sqlite
def test_failure_is_cleared_when_detector_is_removed_from_settings(new_site, monkeypatch):
    site = new_site("peaks")
    load_readings(site, select_before(FAULTY_READINGS, get_time(17)))
    break_detector(monkeypatch, "peaks")
    assert run_job(site)
    change_settings(site, detectors=["relation"])
    analyse_readings(site, FAULTY_READINGS)
    assert get_state_at(site, get_time(17, 5)) == "scored"


@on_sqlite
def test_failure_of_override_detector_is_reported_by_that_run_only(site, monkeypatch):
    load_readings(site, FAULTY_READINGS)
    break_detector(monkeypatch, "peaks")
    assert "peaks failed" in run_job(site, detector_override=["peaks"])[0]
    assert run_job(site) == []
    assert get_state_at(site, get_time(17)) == "scored"


@pytest.mark.parametrize("function_name", ["score_period", "build_events"])
def test_failing_device_is_isolated_reported_and_retried(site, monkeypatch, function_name):
    load_readings(site, FAULTY_READINGS.rename(columns={"heat": "poison"}), "broken")
    load_readings(site, FAULTY_READINGS, "healthy")
    original_function = getattr(device_analysis, function_name)

    def fail_on_poison(plan, series_cache, *rest):
        if "poison" in series_cache.read_hourly(get_time(17), get_time(17, 1)).mean:
            raise ZeroDivisionError("division by zero")
        return original_function(plan, series_cache, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(device_analysis, function_name, fail_on_poison)
        assert run_job(site) == ["broken: analysis failed: ZeroDivisionError: division by zero"]
    assert [device.state for device in run_query(site, get_site_status).devices] == ["failed", "scored"]
    assert get_state_at(site, get_time(17), "broken") == "failed"
    assert [event.device for event in list_events_at(site, get_time(16, 1))] == ["healthy"]
    assert run_job(site) == []
    assert [device.state for device in run_query(site, get_site_status).devices] == ["scored", "scored"]


@on_sqlite
def test_device_recovers_from_failure_in_slow_stage(new_site, slow_detector, monkeypatch):
    site = new_site("tcga")
    load_readings(site, FAULTY_READINGS)
    with monkeypatch.context() as patch:
        patch.setattr(DeviceAnalysis, "run_slow_stage", lambda *_: 1 / 0)
        assert run_job(site)
    assert run_job(site) == []
    assert len(read_export(site, "scores", detector="tcga"))


@on_sqlite
def test_corrupt_model_of_earlier_week_is_refitted_identically(new_site):
    site = new_site("peaks")
    analyse_readings(site, select_before(make_pump_readings(30), get_time(29)))
    expected_models = read_rows(site, "models")
    is_peaks_model = schema.models.c.name == "peaks"
    assert max(model.effective for model in expected_models if model.name == "peaks") < get_time(28)
    with site.write() as connection:
        connection.execute(schema.models.update().where(is_peaks_model), {"data": b"PK"})
    analyse_readings(site, make_pump_readings(30))
    assert read_rows(site, "models") == expected_models


@on_sqlite
def test_unreadable_model_is_refitted(new_site):
    site, reference_site = new_site(), new_site()
    analyse_readings(site, select_before(FAULTY_READINGS, get_time(15)))
    stored_models = run_query(site, list_effective_models, 1, ["profile", "relation"], get_time(0), get_time(15))
    assert {model.name for model in stored_models} == {"profile", "relation"}
    run_statement(site, save_models, 1, [replace(model, data=b"{}") for model in stored_models])
    for database in (site, reference_site):
        analyse_readings(database, FAULTY_READINGS)
    assert_same_results(site, reference_site)


@on_sqlite
def test_status_lists_processors_of_neural_work(new_site, slow_detector, monkeypatch):
    """A stub replaces torch, so that the test needs no GPU."""
    site, host = new_site(), socket.gethostname()
    cuda = SimpleNamespace(is_initialized=lambda: False, get_device_name=lambda: "NVIDIA L4")
    monkeypatch.setattr(task_runner, "sys", SimpleNamespace(modules={"torch": SimpleNamespace(cuda=cuda)}))
    analyse_readings(site, make_pump_readings(1))
    assert "Neural:   nothing has run yet" in get_cli_output("status", "--db", site.location)
    change_settings(site, detectors=["relation", "tcga"])
    analyse_readings(site, make_pump_readings(2))
    cuda.is_initialized = lambda: True
    analyse_readings(site, make_pump_readings(3))
    output = get_cli_output("status", "--db", site.location)
    assert f"Neural:   CPU on {host}, last used " in output
    assert f"; GPU (NVIDIA L4) on {host}, last used " in output


@pytest.mark.slow
def test_interrupted_run_is_resumed(new_site):
    site, reference_site = new_site(), new_site()
    for database in (site, reference_site):
        for name in "abc":
            load_readings(
                database, drop_period(make_pump_readings(3), get_time(1), 6) if name < "c" else FAULTY_READINGS, name
            )

    def interrupt_run(activity, fraction):
        if activity == "Scoring c" and fraction > 0.8:
            raise RunInterrupted

    with pytest.raises(RunInterrupted):
        run_job(site, progress=interrupt_run)
    assert [device.lease_owner for device in read_rows(site, "devices")] == [None] * 3
    assert run_job(site) == run_job(reference_site) == []
    assert_same_results(site, reference_site)


@pytest.mark.slow
def test_library_loaded_during_run_gets_one_thread():
    script = (
        "from monitor.worker import run; from monitor.storage.database import Database\n"
        "run.SourcePulls.wait = lambda *_, **__: not print(__import__('torch').get_num_threads())\n"
        "run.run_job(Database())"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"


def test_only_named_devices_are_analysed(site):
    for name in "ab":
        load_readings(site, make_pump_readings(2), name)
    run_job(site, ["b", "b"])
    assert [(device.state, device.up_to_date) for device in run_query(site, get_site_status).devices] == [
        ("waiting", False),
        ("learning", True),
    ]


@pytest.mark.slow
def test_two_workers_share_devices_and_store_no_result_twice(new_site, monkeypatch):
    shared_site, reference_site = new_site(), new_site()
    for database in (shared_site, reference_site):
        for name in "abcd":
            load_readings(database, drop_period(FAULTY_READINGS, get_time(17), 6), name)
    run_job(reference_site)
    monkeypatch.setattr(run, "get_worker_name", lambda: f"another-machine:{get_ident()}:1")
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: run_job(shared_site), range(2))) == [[], []]
    for export_name in ("scores", "findings"):
        assert read_export(shared_site, export_name).equals(read_export(reference_site, export_name))
    assert sorted(read_export(shared_site, "events")["status"]) == sorted(
        read_export(reference_site, "events")["status"]
    )


def test_leased_device_is_skipped_by_scheduled_run_and_awaited_by_command(site):
    load_readings(site, make_pump_readings(2))
    run_statement(site, DEVICE_LEASE.acquire, 1, REMOTE_WORKER)
    run_job(site, scheduled=True)
    assert read_export(site, "states").empty

    def release_when_awaited(activity, fraction):
        if activity.startswith("Waiting"):
            run_statement(site, DEVICE_LEASE.release, 1, REMOTE_WORKER)

    run_job(site, progress=release_when_awaited)
    assert len(read_export(site, "states"))


def test_expired_lease_is_taken_over(site):
    load_readings(site, make_pump_readings(2))
    run_statement(
        site, update_device, 1, lease_owner=REMOTE_WORKER, lease_until=get_current_time() - timedelta(seconds=1)
    )
    run_job(site, scheduled=True)
    assert len(read_export(site, "states"))


def test_lease_of_dead_local_worker_is_taken_over_at_once(site):
    load_readings(site, make_pump_readings(2))
    script = "from monitor.core.identity import get_worker_name; print(get_worker_name(), flush=True); input()"
    with start_process(sys.executable, "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        other_worker = process.stdout.readline().strip()
        run_statement(site, DEVICE_LEASE.acquire, 1, other_worker)
        run_statement(site, record_heartbeat, other_worker, "in 2 processes")
        run_job(site, scheduled=True)
        run_statement(site, start_run, other_worker, "schedule", False)
        assert read_export(site, "states").empty
        assert run_query(site, get_site_status).worker_running
    status = run_query(site, get_site_status)
    assert (status.worker_running, status.failures) == (False, [WORKER_STOPPED_MESSAGE])
    run_job(site, scheduled=True)
    assert len(read_export(site, "states"))
    assert not run_query(site, list_unfinished_runs)


def test_nothing_is_stored_after_lease_is_lost(site):
    load_readings(site, FAULTY_READINGS)
    tables_at_takeover = []

    def take_over(activity, fraction):
        if fraction > 0.5 and not tables_at_takeover:
            run_statement(site, update_device, 1, lease_owner=REMOTE_WORKER)
            tables_at_takeover.append(dump_tables(site))

    assert run_job(site, progress=take_over, scheduled=True) == []
    assert [dump_tables(site)] == tables_at_takeover
    assert read_export(site, "scores").empty


@on_sqlite
def test_lease_is_renewed_during_long_batch(site, monkeypatch):
    load_readings(site, FAULTY_READINGS)
    monkeypatch.setattr(run, "_LEASE_RENEWAL_INTERVAL_SECONDS", 0)
    expiry_times = []
    run_job(
        site, progress=lambda _, fraction: fraction and expiry_times.append(read_rows(site, "devices")[0].lease_until)
    )
    assert len(set(expiry_times)) == len(expiry_times) > 1


@pytest.mark.parametrize(
    ("live", "hours_since_delivery", "is_silent"), [(True, 8, True), (True, 1, False), (False, 8, False)]
)
def test_silence_is_measured_against_clock_only_for_live_sources(site, live, hours_since_delivery, is_silent):
    readings = make_pump_readings(2, start=get_current_time() - timedelta(days=2, hours=8))
    load_readings(site, readings, live=live)
    if live:
        delivered_at = get_current_time() - timedelta(hours=hours_since_delivery)
        run_statement(site, update_device, 1, delivered_at=delivered_at, delivery_seconds=600)
    run_job(site)
    assert list(read_export(site, "events")["ongoing"]) == [True] * is_silent
    assert run_query(site, get_site_status).devices[0].state == ("no data" if is_silent else "learning")

    analyse_readings(site, make_pump_readings(1, start=readings.index[-1])[: get_current_time()])
    assert read_export(site, "events").empty

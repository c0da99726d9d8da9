"""The scheduled worker, and the supervisor that runs it beside the server."""

import os
import subprocess
import sys
import threading
import time
from datetime import datetime, timedelta

import pytest

from monitor.core.time import HOUR, get_current_time
from monitor.status import get_site_status
from monitor.storage.runs import is_run_requested, list_unfinished_runs, request_run
from monitor.worker import scheduler, supervisor
from monitor.worker.executors.inline import InlineExecutor
from monitor.worker.supervisor import supervise_worker
from tests.support.commands import MONITOR_COMMAND, get_cli_output, invoke_cli, start_process, wait_until
from tests.support.pumps import (
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    read_rows,
    run_query,
    run_statement,
)


def get_analysed_names(database):
    return {device.name for device in run_query(database, get_site_status).devices if device.last_run}


@pytest.mark.slow
@on_sqlite
def test_worker_handles_files_requests_and_new_readings_and_stops_cleanly(site, tmp_path):
    directory = tmp_path / "watched"
    directory.mkdir()

    def write_file(name):
        make_pump_readings(2).to_csv(directory / f"{name}.csv", index_label="time")
        os.utime(directory / f"{name}.csv", (0, 0))

    write_file("first")
    get_cli_output("watch", directory, "--db", site.location)
    with start_process(*MONITOR_COMMAND, "worker", "--db", site.location, stderr=subprocess.PIPE) as worker:
        wait_until(lambda: "first" in get_analysed_names(site))
        assert run_query(site, get_site_status).worker_running
        write_file("second")
        run_statement(site, request_run, "tester")
        wait_until(lambda: "second" in get_analysed_names(site))
        load_readings(site, make_pump_readings(2), "third")
        wait_until(lambda: "third" in get_analysed_names(site))
        worker.terminate()
        assert "Traceback" not in worker.communicate(timeout=60)[1]
    assert worker.returncode == 0
    assert "asked by tester" in [run.trigger for run in read_rows(site, "runs")]
    assert read_rows(site, "workers") == run_query(site, list_unfinished_runs) == []
    assert not run_query(site, is_run_requested)
    assert len(read_export(site, "states", device="second")) == 47


@on_sqlite
def test_supervisor_retries_worker_that_cannot_start(site, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(supervisor, "build_module_command", lambda _: [str(tmp_path / "missing")])
    monkeypatch.setattr(supervisor, "_RESTART_DELAY_SECONDS", 0.05)
    with supervise_worker(site):
        wait_until(lambda: caplog.text.count("Starting another") > 1)


@on_sqlite
def test_supervisor_replaces_worker_without_heartbeat(site, monkeypatch, caplog):
    monkeypatch.setattr(
        supervisor, "build_module_command", lambda _: [sys.executable, "-c", "import time; time.sleep(99)"]
    )
    monkeypatch.setattr(supervisor, "_POLLS_PER_HEARTBEAT_CHECK", 1)
    monkeypatch.setattr(supervisor, "_MAX_FAILED_HEARTBEAT_CHECKS", 2)
    monkeypatch.setattr(supervisor, "_RESTART_DELAY_SECONDS", 0)
    with supervise_worker(site):
        wait_until(lambda: "Starting another" in caplog.text)
    assert "heartbeat has stopped" in caplog.text


@on_sqlite
def test_worker_sends_alerts_during_run_and_exits_when_run_is_stuck(site, monkeypatch):
    alerts_sent, run_released, exits = threading.Event(), threading.Event(), []
    monkeypatch.setattr(scheduler, "_HEARTBEAT_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(scheduler, "_MAX_HEARTBEATS_WITHOUT_PROGRESS", 10)
    monkeypatch.setattr(scheduler, "send_due_alerts", lambda database: alerts_sent.set())
    monkeypatch.setattr(scheduler, "run_job", lambda *_, **__: run_released.wait(60) and [])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("monitor.cli.run._SHUTDOWN_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr("os._exit", lambda code: (exits.append((code, alerts_sent.wait(60))), run_released.set()))
    assert "no progress" in invoke_cli("worker", "--db", site.location).stderr
    assert exits == [(1, True)]


@on_sqlite
def test_periodic_jobs_continue_after_clock_is_set_back(site, monkeypatch):
    call_times, offset = [], timedelta(0)

    class ShiftedDatetime(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + offset

    def record_call(database):
        nonlocal offset
        call_times.append(get_current_time())
        offset = -HOUR

    for module_name in ("monitor.core.time", "apscheduler.schedulers.base"):
        monkeypatch.setattr(f"{module_name}.datetime", ShiftedDatetime)
    monkeypatch.setattr(scheduler, "_ALERT_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(scheduler, "send_due_alerts", record_call)
    deadline = time.monotonic() + 30
    worker = scheduler.ScheduledWorker(site, InlineExecutor())
    worker.run_until(lambda: len(call_times) > 3 or time.monotonic() > deadline)
    assert sum(call_time < call_times[0] for call_time in call_times) >= 3

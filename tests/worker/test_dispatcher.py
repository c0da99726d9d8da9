"""The order of a run's tasks and steps."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from monitor.analysis import device
from monitor.core.enums import Stage
from monitor.core.time import WEEK, get_current_time
from monitor.detectors import PeakDetector
from monitor.errors import DatabaseUnavailableError
from monitor.pipeline.registry import DETECTOR_SPECS, DetectorSpec
from monitor.status import WORKER_STOPPED_MESSAGE, get_site_status
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.runs import list_unfinished_runs, start_run, update_run
from monitor.worker import dispatcher, run
from monitor.worker.executors.inline import InlineExecutor
from monitor.worker.run import run_job
from monitor.worker.task import TaskResult, TaskStatus
from tests.support.commands import get_cli_error
from tests.support.pumps import (
    analyse_readings,
    assert_same_results,
    get_time,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    read_rows,
    run_query,
    run_statement,
    select_before,
)

pytestmark = on_sqlite

STEP_FUNCTION_NAMES = ["update_predictions", "enqueue_event_alerts", "delete_expired_readings", "run_pending_searches"]


class RecordingExecutor(InlineExecutor):
    """Records the device id and the status of each fast-stage task in `order`."""

    def __init__(self, on_task_done=lambda: None):
        self.order, self.on_task_done = [], on_task_done

    def submit(self, database, task, on_progress):
        future = super().submit(database, task, on_progress)
        if task.stage is Stage.FAST:
            self.order.append((task.device_id, future.result().status))
            self.on_task_done()
        return future


def test_devices_with_least_work_go_first_and_alerts_precede_backfills(site, monkeypatch):
    for name, days in (("a", 12), ("b", 9), ("c", 2)):
        load_readings(site, make_pump_readings(days), name)
    executor = RecordingExecutor()
    monkeypatch.setattr(run, "enqueue_event_alerts", lambda _: executor.order.append(("alerts", None)))
    run_job(site, executor=executor)
    assert [step for step, _ in executor.order][:5] == [3, "alerts", 2, 1, "alerts"]


def test_long_stage_enqueues_alerts_periodically(site, monkeypatch):
    for name in "abc":
        load_readings(site, make_pump_readings(1), name)
    executor, task_counts = RecordingExecutor(), set()
    monkeypatch.setattr(run, "_POSTPROCESS_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(run, "enqueue_event_alerts", lambda _: task_counts.add(len(executor.order)))
    run_job(site, executor=executor)
    assert task_counts >= {1, 2, 3}


@pytest.mark.slow
def test_backfill_pauses_for_live_device_with_same_results(new_site, monkeypatch):
    site, reference_site, clock = new_site(), new_site(), [0.0]
    for database in (site, reference_site):
        load_readings(database, make_pump_readings(36), "long")
    analyse_readings(reference_site, make_pump_readings(1), "live")

    def load_live_readings():
        clock[0] += 100
        load_readings(site, make_pump_readings(1), "live")

    monkeypatch.setattr(device, "_BATCH", 2 * WEEK)
    monkeypatch.setattr(run, "_TIME_SLICE_SECONDS", 0)
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(dispatcher, "time", SimpleNamespace(monotonic=lambda: 0))
    executor = RecordingExecutor(load_live_readings)
    assert run_job(site, scheduled=True, executor=executor) == []
    assert executor.order[:2] == [(1, TaskStatus.PAUSED), (2, TaskStatus.DONE)]
    assert_same_results(site, reference_site)


def test_progress_continues_after_paused_task(site):
    class PausingExecutor(InlineExecutor):
        def submit(self, database, task, on_progress):
            if len(paused_futures) == 2:
                return super().submit(database, task, on_progress)
            on_progress(0.5)
            paused_futures.append(future := Future())
            future.set_result(TaskResult(TaskStatus.PAUSED))
            return future

    paused_futures, fractions = [], []
    load_readings(site, make_pump_readings(1), "a")
    run_job(
        site,
        progress=lambda activity, fraction: fractions.append(fraction) if activity == "Scoring a" else None,
        executor=PausingExecutor(),
    )
    assert fractions[:5] == [0, 0.5, 0.5, 0.75, 0.75]
    assert fractions == sorted(fractions)


def test_live_device_does_not_wait_for_long_task(site, monkeypatch):
    blocked_future = Future()

    class BlockingExecutor(InlineExecutor):
        def submit(self, database, task, on_progress):
            if task.device_id == 1 and not blocked_future.done():
                return blocked_future
            future = super().submit(database, task, on_progress)
            if not blocked_future.done():
                blocked_future.set_result(TaskResult(TaskStatus.CANCELLED))
            return future

    for name in "ab":
        load_readings(site, make_pump_readings(1), name)
    monkeypatch.setattr(dispatcher, "_LONG_TASK_SECONDS", 0)
    assert run_job(site, executor=BlockingExecutor()) == []
    assert set(read_export(site, "states")["device"]) == {"a", "b"}


def test_idle_slot_runs_slow_stage_during_last_backfill(new_site, monkeypatch):
    monkeypatch.setitem(DETECTOR_SPECS, "tcga", DetectorSpec("Slow", PeakDetector, stage=Stage.SLOW))
    site, blocked_future, order = new_site("tcga"), Future(), []

    class TwoSlotExecutor(InlineExecutor):
        """The first task of device 2 runs until a slow task has started."""

        def get_slot_count(self, stage):
            return 2

        def submit(self, database, task, on_progress):
            order.append((task.device_id, task.stage))
            if task.device_id == 2 and not blocked_future.done():
                return blocked_future
            if task.stage is Stage.SLOW and not blocked_future.done():
                blocked_future.set_result(TaskResult(TaskStatus.CANCELLED))
            return super().submit(database, task, on_progress)

    for name, days in (("a", 15), ("b", 16)):
        load_readings(site, make_pump_readings(days), name)
    assert run_job(site, executor=TwoSlotExecutor()) == []
    assert order[:4] == [(1, Stage.FAST), (2, Stage.FAST), (1, Stage.SLOW), (2, Stage.FAST)]
    assert set(read_export(site, "scores", detector="tcga")["device"]) == {"a", "b"}


@pytest.mark.parametrize("failing_name", STEP_FUNCTION_NAMES)
def test_failing_step_is_reported_and_stops_no_other(site, monkeypatch, failing_name):
    load_readings(site, make_pump_readings(1))
    called = set()
    for name in set(STEP_FUNCTION_NAMES) - {failing_name}:
        monkeypatch.setattr(run, name, lambda *_, name=name: called.add(name))
    with monkeypatch.context() as patch:
        patch.setattr(run, failing_name, lambda *_: 1 / 0)
        [failure] = run_job(site, scheduled=True)
    assert failure.endswith("failed: ZeroDivisionError: division by zero")
    assert (len(called), run_query(site, get_site_status).failures) == (3, [failure])
    assert len(read_export(site, "states"))
    assert run_job(site, scheduled=True) == []


def test_run_command_sends_alerts_after_analysis(site, monkeypatch):
    load_readings(site, make_pump_readings(1))
    monkeypatch.setattr("monitor.alerts.service.send_due_alerts", lambda _: {}[len(read_export(site, "states"))])
    assert "Sending alerts failed: KeyError: 23" in get_cli_error("run", "--processes", 0, "--db", site.location)


def test_database_outage_is_not_stored_as_detector_failure(site, monkeypatch):
    analyse_readings(site, select_before(make_pump_readings(18), get_time(17)))
    load_readings(site, make_pump_readings(18))

    def raise_unavailable(*_):
        raise DatabaseUnavailableError("gone")

    monkeypatch.setattr("monitor.detectors.BaseDetector.explain", raise_unavailable)
    with pytest.raises(DatabaseUnavailableError):
        run_job(site)
    assert run_query(site, get_site_status).failures == []
    assert run_query(site, DEVICE_LEASE.get_active_owners) == {}


def test_remote_run_is_closed_after_lease_duration(site):
    live_run_id, expired_run_id = (
        run_statement(site, start_run, f"far:{number}:1", "schedule", False) for number in (1, 2)
    )
    run_statement(site, update_run, expired_run_id, seen_at=get_current_time() - DEVICE_LEASE.duration)
    run_job(site)
    assert [run.id for run in run_query(site, list_unfinished_runs)] == [live_run_id]
    assert read_rows(site, "runs")[1].failures == [WORKER_STOPPED_MESSAGE]

"""The backoff of a detector that times out or crashes. A fake executor reports that; fault injection causes it."""

from concurrent.futures import Future
from datetime import timedelta

import pytest

from monitor.core.enums import Stage
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage.runs import expire_timeout_backoffs, get_timeout_records
from monitor.worker.executors.inline import InlineExecutor
from monitor.worker.run import run_job
from monitor.worker.task import TaskResult, TaskStatus
from tests.support.commands import get_cli_output
from tests.support.pumps import (
    change_settings,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_rows,
    run_query,
    run_statement,
)


class FailingExecutor(InlineExecutor):
    """Returns `status` for each fast-stage task of `device_ids` in which `detector` is not disabled."""

    def __init__(self, device_ids, detector="peaks", status=TaskStatus.TIMED_OUT):
        self.device_ids, self.detector, self.status = device_ids, detector, status
        self.failed_device_ids, self.task_count = [], 0

    def submit(self, database, task, on_progress):
        self.task_count += 1
        if (
            task.stage is Stage.SLOW
            or task.device_id not in self.device_ids
            or self.detector in task.disabled_detectors
        ):
            return super().submit(database, task, on_progress)
        self.failed_device_ids.append(task.device_id)
        future = Future()
        future.set_result(TaskResult(self.status, failed_detector=self.detector, reason="It hung."))
        return future


def add_devices(site, count):
    for number in range(count):
        load_readings(site, make_pump_readings(1), f"pump-{number}")
    return site


def list_backoff_hours(site):
    return [round((row.retry_at - get_current_time()) / timedelta(hours=1), 1) for row in read_rows(site, "stalls")]


def test_backoff_doubles_up_to_a_day_and_submits_no_task(new_site):
    site, executor, backoff_hours = add_devices(new_site("peaks"), 1), FailingExecutor({1}), []
    for _ in range(7):
        run_statement(site, expire_timeout_backoffs)
        [failure] = run_job(site, executor=executor)
        backoff_hours += list_backoff_hours(site)
    assert backoff_hours == [1, 2, 4, 8, 16, 24, 24]
    task_count = executor.task_count
    assert run_job(site, executor=executor) == [failure]
    assert executor.task_count == task_count
    get_cli_output("run", "--retry", "--processes", 0, "--db", site.location)
    assert read_rows(site, "stalls") == []


@on_sqlite
def test_detector_is_disabled_for_run_after_three_consecutive_timeouts(new_site):
    site, executor = add_devices(new_site("peaks"), 5), FailingExecutor(range(9))
    failures = run_job(site, executor=executor)
    assert ["not tried" in failure for failure in failures] == [False] * 3 + [True] * 2
    assert run_job(site, executor=executor) == failures
    assert executor.failed_device_ids == [1, 2, 3]
    assert list_backoff_hours(site) == [1, 1, 1, 0.5, 0.5]


@on_sqlite
def test_non_consecutive_timeouts_do_not_disable_detector_for_run(new_site):
    failures = run_job(add_devices(new_site("peaks"), 6), executor=FailingExecutor({1, 2, 4, 5}))
    assert [failure.partition(":")[0] for failure in failures] == ["pump-0", "pump-1", "pump-3", "pump-4"]


@on_sqlite
def test_timeout_is_cleared_when_detector_is_removed_from_settings(new_site):
    site = add_devices(new_site("peaks"), 1)
    assert run_job(site, executor=FailingExecutor({1}))
    change_settings(site, detectors=["relation"])
    assert run_job(site) == []


@on_sqlite
def test_crash_outside_detector_fails_device_after_one_retry(site):
    executor = FailingExecutor({1}, None, TaskStatus.CRASHED)
    [failure] = run_job(add_devices(site, 2), executor=executor)
    assert failure.startswith("pump-0: analysis failed: It hung.")
    assert run_job(site, executor=executor) == [failure]
    assert executor.failed_device_ids == [1, 1]
    run_statement(site, expire_timeout_backoffs)
    assert run_job(site) == []
    assert not run_query(site, get_timeout_records)


@on_sqlite
def test_crashes_on_every_device_abort_run(site):
    with pytest.raises(Refusal, match="keeps failing"):
        run_job(add_devices(site, 4), executor=FailingExecutor(range(9), None, TaskStatus.CRASHED))

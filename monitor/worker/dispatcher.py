"""Submits the pending devices of a run to its executor, and processes the results."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from monitor.analysis.backlog import PendingDevice
from monitor.core.enums import Stage
from monitor.core.identity import is_lease_abandoned
from monitor.core.time import EPOCH
from monitor.storage.database import Database
from monitor.storage.devices import has_device
from monitor.storage.leases import DEVICE_LEASE
from monitor.worker.circuit_breaker import CircuitBreaker
from monitor.worker.executors.base import Executor
from monitor.worker.task import Task, TaskResult, TaskStatus

_LONG_TASK_SECONDS = 10  # once every running task is older than this, a live device gets one extra slot
_POLL_INTERVAL_SECONDS = 0.2
_BACKGROUND_SLICE_SECONDS = 2.0  # bounds how long the end of a queue waits for its background tasks

_TaskQueue = deque[PendingDevice]


@dataclass
class _RunningTask:
    pending: PendingDevice
    task: Task
    queue: _TaskQueue  # the queue that it came from
    is_background: bool  # it fills an idle slot, and does not count as progress
    started_at: float
    future: Future[TaskResult] = field(default_factory=Future)


class Dispatcher:
    """Keeps the executor's slots filled, with at most one task for each device.

    `create_task` receives a device and its disabled detectors. With `wait_for_leases`, the dispatcher waits for a
    device that another worker has leased; otherwise it skips the device.
    """

    def __init__(
        self,
        database: Database,
        executor: Executor,
        worker: str,
        create_task: Callable[[PendingDevice, dict[str, str]], Task],
        on_progress: Callable[[str, float], None],
        wait_for_leases: bool,
    ) -> None:
        self._database = database
        self._executor = executor
        self._worker = worker
        self._create_task = create_task
        self._on_progress = on_progress
        self._wait_for_leases = wait_for_leases
        self._thread = threading.current_thread()
        self._skipped_devices: list[PendingDevice] = []  # leased by other workers
        self._task_fractions: dict[tuple[int, Stage], float] = {}  # by device id and stage
        self._finished_count = self._total_count = 0

        self.circuit_breaker = CircuitBreaker(database)
        self.running_tasks: dict[int, _RunningTask] = {}  # by device id
        self.analysed_device_ids: set[int] = set()
        self.failed_stages: set[tuple[int, Stage]] = set()  # device id and stage
        self.events_changed_since: datetime | None = None
        self.has_orphaned_work = False  # a task came back unfinished after its `run_queue` call had returned

    def reset_progress(self, finished_count: int, total_count: int) -> None:
        self._finished_count, self._total_count = finished_count, total_count

    def run_queue(
        self,
        pending_devices: Sequence[PendingDevice],
        should_stop: Callable[[float], bool],
        list_background_devices: Callable[[], Sequence[PendingDevice]] = tuple,
    ) -> list[PendingDevice]:
        """Analyse `pending_devices`, which are of one stage, in order. Return those that are unfinished.

        `should_stop` is polled with the seconds since the last submit. When it returns True, tasks keep running, and
        a later call collects their results. While the last tasks run, idle slots work on `list_background_devices()`
        in short slices.
        """
        last_submit_at = time.monotonic()
        available, leased = self._split_by_lease(pending_devices)
        queue = deque(available)
        background_queue: _TaskQueue | None = None  # listed when the first slot is idle
        if not self._wait_for_leases:
            self._skipped_devices += leased
            leased = []
        while True:
            submitted = [running.pending for running in self.running_tasks.values() if running.queue is queue]
            has_background_task = any(running.queue is background_queue for running in self.running_tasks.values())
            is_finished = not (queue or leased or submitted or has_background_task)
            if is_finished or should_stop(time.monotonic() - last_submit_at):
                return [*queue, *leased, *submitted]
            if leased and not queue:
                available, leased = self._split_by_lease(leased)
                queue += available
            slot_count = self._executor.get_slot_count(pending_devices[0].stage) if queue or self.running_tasks else 0
            next_device = next((pending for pending in queue if pending.device.id not in self.running_tasks), None)
            has_idle_slot = bool(submitted) and not queue and len(self.running_tasks) < slot_count
            if has_idle_slot and background_queue is None:
                background_queue = self._create_background_queue(list_background_devices())
            if has_idle_slot and background_queue and self._can_start_in_background(background_queue[0]):
                self._submit_task(background_queue.popleft(), background_queue, is_background=True)
            elif next_device and self._has_free_slot(next_device, slot_count):
                queue.remove(next_device)
                self._submit_task(next_device, queue)
                last_submit_at = time.monotonic()
                leased += self._collect_results(queue, timeout=0)
            elif self.running_tasks:
                self._report_activity(submitted[0] if submitted else self._get_oldest_task().pending)
                leased += self._collect_results(queue, timeout=_POLL_INTERVAL_SECONDS)
            else:
                blocker = "a Dask worker" if queue else f"another worker to finish {leased[0].device.title}"
                self._on_progress(f"Waiting for {blocker}", self._compute_fraction())
                time.sleep(_POLL_INTERVAL_SECONDS)

    def wait_for_running_tasks(self, should_stop: Callable[[float], bool]) -> None:
        """Collect the tasks that earlier calls of `run_queue` left running."""
        while self.running_tasks and not should_stop(0):
            pending = self._get_oldest_task().pending
            self._executor.get_slot_count(pending.stage)  # raises if the cluster has gone
            self._report_activity(pending)
            self._collect_results(deque(), timeout=_POLL_INTERVAL_SECONDS)

    def have_other_workers_finished(self) -> bool:
        """Return whether none of the skipped devices is still leased."""
        unique_devices = {pending.device.id: pending for pending in self._skipped_devices}
        _, self._skipped_devices = self._split_by_lease(list(unique_devices.values()))
        return not self._skipped_devices

    def _split_by_lease(
        self, pending_devices: Sequence[PendingDevice]
    ) -> tuple[list[PendingDevice], list[PendingDevice]]:
        """Return the devices that are available, and those that another live worker has leased."""
        if not pending_devices:
            return [], []
        with self._database.read() as connection:
            owners = DEVICE_LEASE.get_active_owners(connection)
        leased_ids = {device_id for device_id, owner in owners.items() if not is_lease_abandoned(owner, self._worker)}
        return (
            [pending for pending in pending_devices if pending.device.id not in leased_ids],
            [pending for pending in pending_devices if pending.device.id in leased_ids],
        )

    def _create_background_queue(self, pending_devices: Sequence[PendingDevice]) -> _TaskQueue:
        available, _ = self._split_by_lease(pending_devices)
        return deque(pending for pending in available if pending.device.id not in self.running_tasks)

    def _can_start_in_background(self, pending: PendingDevice) -> bool:
        """A cluster may have fewer slots for the stage of `pending` than for that of the queue."""
        task_count = sum(running.task.stage is pending.stage for running in self.running_tasks.values())
        return task_count < self._executor.get_slot_count(pending.stage)

    def _get_oldest_task(self) -> _RunningTask:
        return next(iter(self.running_tasks.values()))

    def _has_free_slot(self, pending: PendingDevice, slot_count: int) -> bool:
        if len(self.running_tasks) == slot_count and pending.is_live:
            last_started_at = max((running.started_at for running in self.running_tasks.values()), default=math.inf)
            return time.monotonic() - last_started_at > _LONG_TASK_SECONDS
        return len(self.running_tasks) < slot_count

    def _submit_task(self, pending: PendingDevice, queue: _TaskQueue, is_background: bool = False) -> None:
        device_id = pending.device.id
        task = self._create_task(pending, self.circuit_breaker.get_disabled_detectors(device_id))
        if is_background:
            task = replace(task, time_slice_seconds=_BACKGROUND_SLICE_SECONDS)
        # Register it first: an inline executor runs the task inside `submit`, and its lease must be renewed meanwhile.
        self.running_tasks[device_id] = running = _RunningTask(pending, task, queue, is_background, time.monotonic())
        self._report_activity(pending)
        fraction_at_pause = self._task_fractions.get((device_id, pending.stage), 0)
        on_progress = partial(self._record_task_progress, pending, fraction_at_pause)
        running.future = self._executor.submit(self._database, task, on_progress)

    def _collect_results(self, current_queue: _TaskQueue, timeout: float) -> list[PendingDevice]:
        """Process the tasks that finish within `timeout` seconds. Return the devices whose leases must be awaited."""
        done_futures, _ = wait([running.future for running in self.running_tasks.values()], timeout, FIRST_COMPLETED)
        finished_tasks = [running for running in self.running_tasks.values() if running.future in done_futures]
        leased: list[PendingDevice] = []
        for running in finished_tasks:
            task, result = running.task, running.future.result()
            del self.running_tasks[task.device_id]
            if result.status is not TaskStatus.PAUSED:
                self._task_fractions.pop((task.device_id, task.stage), None)
            is_lease_unavailable = result.status is TaskStatus.LEASE_UNAVAILABLE
            if is_lease_unavailable and self._has_device(task.device_id):
                (leased if self._wait_for_leases else self._skipped_devices).append(running.pending)
            elif not is_lease_unavailable and self._process_result(task, result):
                running.queue.appendleft(running.pending)
                self.has_orphaned_work |= running.queue is not current_queue
            elif running.queue is current_queue:
                self._finished_count += 1
        return leased

    def _process_result(self, task: Task, result: TaskResult) -> bool:
        """Return whether the device must be submitted again."""
        self.analysed_device_ids.add(task.device_id)
        if result.status in (TaskStatus.DONE, TaskStatus.PAUSED):
            change_times = self.events_changed_since, result.events_changed_since
            self.events_changed_since = min(filter(None, change_times), default=None)
            self.circuit_breaker.record_completion(task, result)
            if result.has_failure and result.status is TaskStatus.DONE:
                self.failed_stages.add((task.device_id, task.stage))
            return result.status is TaskStatus.PAUSED
        self.events_changed_since = EPOCH  # the task may have stored events of any time before it was terminated
        with self._database.write() as connection:
            DEVICE_LEASE.release_for_worker(connection, task.device_id, self._worker)
        return result.status is TaskStatus.CANCELLED or self.circuit_breaker.record_failure(task, result)

    def _has_device(self, device_id: int) -> bool:
        """Undoing an import may delete a device during the run."""
        with self._database.read() as connection:
            return has_device(connection, device_id)

    def _record_task_progress(self, pending: PendingDevice, fraction_at_pause: float, fraction: float) -> None:
        """`fraction` is of the work that remained when the task was resumed. An executor's thread may call this."""
        self._task_fractions[pending.device.id, pending.stage] = fraction_at_pause + (1 - fraction_at_pause) * fraction
        if threading.current_thread() is self._thread:
            self._report_activity(pending)

    def _report_activity(self, pending: PendingDevice) -> None:
        if pending.is_prefit_only:
            activity = "Next week's models of"
        else:
            activity = "Neural scoring of" if pending.stage is Stage.SLOW else "Scoring"
        self._on_progress(f"{activity} {pending.device.title}", self._compute_fraction())

    def _compute_fraction(self) -> float:
        running_fraction = sum(
            self._task_fractions.get((device_id, running.task.stage), 0)
            for device_id, running in self.running_tasks.items()
            if not running.is_background
        )
        return min((self._finished_count + running_fraction) / max(self._total_count, 1), 1)

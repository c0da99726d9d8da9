"""Runs one task, in whichever process an executor chooses: lease the device, analyse it, store failures, release it."""

import logging
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from monitor.analysis.device import DeviceAnalysis
from monitor.core import names
from monitor.core.enums import Stage
from monitor.core.identity import create_lease_owner
from monitor.core.models import Checkpoint
from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.pipeline.registry import get_detector_stage
from monitor.storage.checkpoints import get_checkpoints, save_checkpoints
from monitor.storage.database import Database
from monitor.storage.devices import get_device_by_id
from monitor.storage.leases import DEVICE_LEASE, LeaseLostError
from monitor.storage.runs import has_run, record_processor_use
from monitor.worker.task import Task, TaskProgressCallback, TaskResult, TaskStatus

_CPU = "CPU"
_log = logging.getLogger(__name__)


class Stalled(Exception):
    """Raised in place of a call to a disabled detector. The class name is part of the stored error."""


# These two derive from BaseException to pass the handler that stores an exception as a detector's failure.
class _TaskPaused(BaseException):
    pass


class _DatabaseOutage(BaseException):
    """Wraps a `DatabaseUnavailableError` from a detector call."""


def run_task(
    database: Database, task: Task, on_progress: TaskProgressCallback, on_detector_call: Callable[[str], None]
) -> TaskResult:
    """Analyse the task's device. A failure of the analysis is stored, not raised.

    `on_detector_call` receives a detector's name before each call of it, and "" afterwards.
    """
    owner = create_lease_owner(task.worker)
    with database.write() as connection:
        if not DEVICE_LEASE.acquire(connection, task.device_id, owner, reclaim_from_worker=task.worker):
            return TaskResult(TaskStatus.LEASE_UNAVAILABLE)
        if get_device_by_id(connection, task.device_id).retired_at:  # it was retired after the task was queued
            DEVICE_LEASE.release(connection, task.device_id, owner)
            return TaskResult(TaskStatus.DONE)
    execution = _TaskExecution(database, task, owner, on_progress, on_detector_call)
    try:
        events_changed_since, error = execution.run_stage()
        processor = _get_torch_processor()
        called_detectors = execution.attempted_detectors - task.disabled_detectors.keys()
        with database.write() as connection:
            DEVICE_LEASE.release(connection, task.device_id, owner)
            checkpoints = get_checkpoints(connection, task.device_id)
            if checkpoints.get(names.ANALYSIS, Checkpoint()).error != error:
                save_checkpoints(connection, task.device_id, {names.ANALYSIS: Checkpoint(error=error)})
            if processor and Stage.SLOW in map(get_detector_stage, called_detectors):
                record_processor_use(connection, socket.gethostname(), processor)
    except LeaseLostError:
        return TaskResult(TaskStatus.LEASE_UNAVAILABLE)
    failed_detectors = [name for name, checkpoint in checkpoints.items() if checkpoint.error and name != names.ANALYSIS]
    return TaskResult(
        TaskStatus.PAUSED if execution.is_paused and not error else TaskStatus.DONE,
        events_changed_since,
        has_failure=bool(error) or task.stage in map(get_detector_stage, failed_detectors),
        attempted_detectors=frozenset(execution.attempted_detectors),
        uses_gpu=processor not in (None, _CPU),
    )


class _TaskExecution:
    """Applies a task's time slice and disabled detectors to the analysis."""

    def __init__(
        self,
        database: Database,
        task: Task,
        owner: str,
        on_progress: TaskProgressCallback,
        on_detector_call: Callable[[str], None],
    ) -> None:
        self._database = database
        self._task = task
        self._on_progress = on_progress
        self._on_detector_call = on_detector_call
        self._analysis = DeviceAnalysis(database, task.device_id, owner, task.detector_override, self._guard_detector)
        self._deadline = time.monotonic() + task.time_slice_seconds
        self._checkpoints_at_deadline: dict[str, Checkpoint] | None = None
        self.is_paused = False
        self.attempted_detectors: set[str] = set()

    def run_stage(self) -> tuple[datetime | None, str | None]:
        """Return the time from which events were rebuilt, and the error if the analysis as a whole failed."""
        try:
            if self._task.stage is Stage.SLOW:
                return self._analysis.run_slow_stage(self._on_progress, self._should_pause), None
            return self._analysis.run_fast_stage(self._report_progress_or_pause), None
        except _TaskPaused:
            self.is_paused = True
            return None, None
        except _DatabaseOutage as outage:
            raise outage.args[0] from None
        except LeaseLostError, DatabaseUnavailableError:
            raise
        except Exception as cause:
            _log.debug("Device %s failed", self._task.device_id, exc_info=True)
            return None, f"{type(cause).__name__}: {cause}"

    def _should_pause(self) -> bool:
        self.is_paused = time.monotonic() > self._deadline
        return self.is_paused

    def _report_progress_or_pause(self, fraction: float) -> None:
        """Pause the fast stage just after its first commit past the deadline, so that each task makes progress."""
        self._on_progress(fraction)
        if time.monotonic() > self._deadline:
            with self._database.read() as connection:
                checkpoints = get_checkpoints(connection, self._task.device_id)
            if self._checkpoints_at_deadline is None:
                self._checkpoints_at_deadline = checkpoints
            elif checkpoints != self._checkpoints_at_deadline:
                raise _TaskPaused

    @contextmanager
    def _guard_detector(self, detector_name: str) -> Iterator[None]:
        self.attempted_detectors.add(detector_name)
        if detector_name in self._task.disabled_detectors:
            raise Stalled(self._task.disabled_detectors[detector_name])
        self._on_detector_call(detector_name)
        try:
            yield
        except DatabaseUnavailableError as error:
            raise _DatabaseOutage(error) from None
        except SystemExit as error:
            raise RuntimeError(f"It called sys.exit({error.code!r}).") from error
        finally:
            self._on_detector_call("")


def _get_torch_processor() -> str | None:
    """Return the name of the CPU or GPU that torch uses in this process, or None if torch is not loaded."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    return f"GPU ({torch.cuda.get_device_name()})" if torch.cuda.is_initialized() else _CPU


class DatabaseCache:
    """Keeps an analysis subprocess's database open between the tasks of one run."""

    def __init__(self) -> None:
        self._database: Database | None = None
        self._verified_key: tuple[str, int, str] | None = None

    def get_database(self, location: str, task: Task) -> Database:
        """Raise `Refusal` if the database lacks the task's run, as when a Dask worker has another MONITOR_DB."""
        key = location, task.run_id, task.worker
        if self._database and self._verified_key == key:
            return self._database
        if self._database:
            self._database.close()
        self._database, self._verified_key = Database(location, for_analysis=True), None
        with self._database.read() as connection:
            if not has_run(connection, task.run_id, task.worker):
                raise Refusal(f"{self._database} on {socket.gethostname()} is not the database of this run.")
        self._verified_key = key
        return self._database

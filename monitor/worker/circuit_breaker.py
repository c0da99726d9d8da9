"""Disables a detector that times out or crashes its process.

It is disabled on that device with exponential backoff, and after failing on several devices in a row, on all devices
for the rest of the run. A failure outside any detector is recorded under `names.ANALYSIS`, and suspends the device.
"""

from collections import Counter
from datetime import timedelta

from monitor.core import names
from monitor.core.models import Checkpoint
from monitor.core.time import HOUR, get_current_time
from monitor.errors import Refusal
from monitor.storage.checkpoints import save_checkpoints
from monitor.storage.database import Database
from monitor.storage.leases import compute_backoff
from monitor.storage.runs import TimeoutRecord, delete_timeout_records, get_timeout_records, save_timeout_record
from monitor.worker.task import Task, TaskResult, TaskStatus

_INITIAL_BACKOFF = timedelta(hours=1)
_MAX_BACKOFF = timedelta(days=1)
_MAX_CONSECUTIVE_FAILURES = 3  # of one detector, across devices
_DISABLED_FOR_RUN_REASON = "It was not tried, since it hung or died on several other devices."


class CircuitBreaker:
    """The counters last for one run. The backoffs are stored."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._crash_counts: Counter[tuple[int, str]] = Counter()  # by device id and detector
        self._consecutive_failures: Counter[str] = Counter()  # by detector
        self._disabled_for_run: set[str] = set()
        self.reload_records()

    def reload_records(self) -> None:
        with self._database.read() as connection:
            self._records = get_timeout_records(connection)

    def get_disabled_detectors(self, device_id: int) -> dict[str, str]:
        """Return the reason for each detector that must not be called on the device."""
        backing_off = {
            name: record.reason for name, record in self._records[device_id].items() if record.is_backing_off
        }
        return dict.fromkeys(self._disabled_for_run, _DISABLED_FOR_RUN_REASON) | backing_off

    def record_failure(self, task: Task, result: TaskResult) -> bool:
        """Record a crash or a timeout, and return whether the device's analysis can continue.

        Raise `Refusal` if several tasks in a row have failed outside any detector.
        """
        name = result.failed_detector or names.ANALYSIS
        if result.status is TaskStatus.CRASHED:
            self._crash_counts[task.device_id, name] += 1
            if self._crash_counts[task.device_id, name] == 1:  # the process may have been killed from outside
                return True
        previous = self._records[task.device_id].get(name)
        failure_count = previous.strikes + 1 if previous else 1
        backoff = compute_backoff(failure_count, _INITIAL_BACKOFF, _MAX_BACKOFF)
        reason = f"{result.reason} It is tried again after {backoff / HOUR:g} h, or by `monitor run --retry`."
        self._save_record(task.device_id, name, TimeoutRecord(failure_count, reason, get_current_time() + backoff))

        self._consecutive_failures[name] += 1
        if self._consecutive_failures[name] >= _MAX_CONSECUTIVE_FAILURES:
            if name == names.ANALYSIS:
                raise Refusal(f"Analysing keeps failing. {result.reason} Check the machine's memory and the log.")
            self._disabled_for_run.add(name)
        return name != names.ANALYSIS

    def record_completion(self, task: Task, result: TaskResult) -> None:
        """Clear the records of the detectors that returned, and start a backoff for those disabled for this run."""
        records = self._records[task.device_id]
        returned = {names.ANALYSIS, *result.attempted_detectors} - task.disabled_detectors.keys()
        for name in returned:
            del self._consecutive_failures[name]
        if recovered := returned & records.keys():
            with self._database.write() as connection:
                delete_timeout_records(connection, task.device_id, recovered)
            for name in recovered:
                del records[name]

        for name in self._disabled_for_run & result.attempted_detectors & task.disabled_detectors.keys():
            record = records.get(name)
            if not (record and record.is_backing_off):
                # The failure count does not rise, so it is retried here before it is on the devices where it failed.
                failure_count = record.strikes if record else 0
                retry_at = get_current_time() + compute_backoff(failure_count, _INITIAL_BACKOFF, _MAX_BACKOFF)
                self._save_record(
                    task.device_id, name, TimeoutRecord(failure_count, _DISABLED_FOR_RUN_REASON, retry_at)
                )

    def _save_record(self, device_id: int, name: str, record: TimeoutRecord) -> None:
        self._records[device_id][name] = record
        with self._database.write() as connection:
            # A detector's error is stored by the next task. A suspended device gets no task, so store its error here.
            if save_timeout_record(connection, device_id, name, record) and name == names.ANALYSIS:
                save_checkpoints(connection, device_id, {name: Checkpoint(error=record.reason)})

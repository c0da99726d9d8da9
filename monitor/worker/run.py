"""One run of the job. Its steps are:

1. ingest: pull the sources
2. analysis: resample, score and build events for each device with pending work; then compare sisters
3. grouping of outages, and of the events that sisters share
4. feedback: apply what was learned from verdicts to the new events
5. alerts: enqueue alerts about them
6. retention: delete expired readings
7. tuning: continue the requested searches, in a scheduled run only

Steps 1 to 5 repeat in rounds until no device has pending work. In a scheduled run, a round gives backfills and slow
detectors one time slice, so that they do not delay new readings. Steps 3 to 5 also run during a long analysis.
"""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from threadpoolctl import threadpool_limits

from monitor.alerts.service import enqueue_event_alerts
from monitor.analysis.backlog import PendingDevice, list_pending_devices
from monitor.analysis.sisters import update_comparisons
from monitor.core.enums import Stage
from monitor.core.identity import get_worker_name
from monitor.core.process import SINGLE_THREAD_ENVIRONMENT
from monitor.core.time import EPOCH, get_current_time
from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.feedback.service import update_predictions
from monitor.ingest.polling import SourcePulls
from monitor.ingest.retention import delete_expired_readings
from monitor.pipeline.registry import validate_detector_names
from monitor.reports.trends import update_trends
from monitor.status import WORKER_STOPPED_MESSAGE, is_run_abandoned, list_failure_messages
from monitor.storage.database import Connection, Database
from monitor.storage.devices import RECENT_DATA_AGE
from monitor.storage.event_groups import update_outage_groups_in_batches
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.runs import list_unfinished_runs, pop_ungrouped_since, record_run_progress, start_run, update_run
from monitor.tuning.runner import run_pending_searches
from monitor.worker.dispatcher import Dispatcher
from monitor.worker.executors.base import Executor
from monitor.worker.executors.inline import InlineExecutor
from monitor.worker.steps import (
    ENQUEUE_ALERTS_STEP,
    FEEDBACK_STEP,
    RETENTION_STEP,
    SISTERS_STEP,
    TRENDS_STEP,
    TUNING_STEP,
    WHOLE_RUN_STEP,
    record_step_error,
    run_step,
)
from monitor.worker.task import Task

RunProgressCallback = Callable[[str, float], None]  # receives the current activity and the completed fraction

_TIME_SLICE_SECONDS = 20.0  # of backfills or slow detectors, before live devices are served again
_PROGRESS_INTERVAL_SECONDS = 1
_LEASE_RENEWAL_INTERVAL_SECONDS = 30
_POSTPROCESS_INTERVAL_SECONDS = 30


class RunInterrupted(BaseException):
    """Raised by a progress callback to end the run. Committed results stay."""


def run_job(
    database: Database,
    device_names: Sequence[str] = (),
    detector_override: Sequence[str] = (),
    progress: RunProgressCallback = lambda activity, fraction: None,
    scheduled: bool = False,
    executor: Executor | None = None,
) -> list[str]:
    """Run the job until no work is pending, and return the messages of the current failures.

    `device_names` limits the analysis to those devices, and `detector_override` builds the events from those detectors
    alone. A `scheduled` run skips a device that another worker has leased; any other run waits for it. By default,
    devices are analysed in the calling thread.
    """
    validate_detector_names(detector_override)
    detector_override = tuple(dict.fromkeys(detector_override))
    job_run = _JobRun(database, device_names, detector_override, progress, scheduled, executor or InlineExecutor())
    try:
        # `threadpool_limits` affects only loaded libraries. The variables cover those that load later, such as torch.
        os.environ.update(SINGLE_THREAD_ENVIRONMENT)
        with threadpool_limits(1):
            return job_run.run_steps()
    except BaseException as cause:
        job_run.record_abort(cause)
        raise


class _JobRun:
    def __init__(
        self,
        database: Database,
        device_names: Sequence[str],
        detector_override: tuple[str, ...],
        on_progress: RunProgressCallback,
        is_scheduled: bool,
        executor: Executor,
    ) -> None:
        self._database = database
        self._device_names = device_names
        self._detector_override = detector_override
        self._on_progress = on_progress
        self._is_scheduled = is_scheduled
        self._executor = executor
        self._worker = get_worker_name()
        self._dispatcher = Dispatcher(
            database,
            executor,
            self._worker,
            create_task=self._create_task,
            on_progress=self._report_progress,
            wait_for_leases=not is_scheduled,
        )
        self._time_slice_deadline = math.inf
        self._progress_recorded_at = 0.0
        self._leases_renewed_at = self._postprocessed_at = time.monotonic()
        self._max_slow_device_count = 0
        with database.write() as connection:
            trigger = "schedule" if is_scheduled else "command"
            self._run_id = start_run(connection, self._worker, trigger, claim_request=is_scheduled)

    def run_steps(self) -> list[str]:
        has_pending_work = True
        while has_pending_work:
            pulls = SourcePulls(self._database, self._is_scheduled)
            have_pulls_ended = pulls.wait(self._report_progress, with_timeout=True)
            has_pending_work = self._run_analysis_round()
            if not (have_pulls_ended or self._is_scheduled):  # a later scheduled run analyses what they bring
                pulls.wait(self._report_progress)
                has_pending_work = self._run_analysis_round()
        run_step(self._database, TRENDS_STEP, update_trends)
        run_step(self._database, RETENTION_STEP, delete_expired_readings)
        if self._is_scheduled:
            run_step(self._database, TUNING_STEP, self._run_searches)
        record_step_error(self._database, WHOLE_RUN_STEP, None)
        with self._database.read() as connection:
            failures = list_failure_messages(connection, self._device_names)
        self._record_finish(failures, ungrouped_since=self._dispatcher.events_changed_since)
        return failures

    def _run_analysis_round(self) -> bool:
        """Analyse live devices, then backfills, then the slow stage. Return whether another round is needed."""
        dispatcher = self._dispatcher
        dispatcher.has_orphaned_work = False
        fast_devices = self._list_pending_devices(Stage.FAST)
        live_devices = [pending for pending in fast_devices if pending.is_live]
        backfills = [pending for pending in fast_devices if not pending.is_live]
        dispatcher.reset_progress(0, len(fast_devices))

        started_at = time.monotonic()
        unfinished_live_devices = dispatcher.run_queue(live_devices, self._should_leave_live_devices)
        if self._is_scheduled:
            # Long-running work gets at least half of the time, however many live devices there are.
            now = time.monotonic()
            self._time_slice_deadline = now + max(_TIME_SLICE_SECONDS, now - started_at)
        if live_devices and backfills:
            self._postprocess_events()

        list_slow_devices = partial(self._list_pending_devices, Stage.SLOW)
        if dispatcher.run_queue(backfills, self._is_time_slice_over, list_slow_devices) or self._compare_sisters():
            return True
        self._postprocess_events(is_analysis_complete=not unfinished_live_devices)

        busy_ids = {pending.device.id for pending in unfinished_live_devices}
        slow_devices = [pending for pending in list_slow_devices() if pending.device.id not in busy_ids]
        if slow_devices:
            # Count against the largest backlog so far, so that the progress does not restart in each round.
            self._max_slow_device_count = max(self._max_slow_device_count, len(slow_devices))
            dispatcher.reset_progress(self._max_slow_device_count - len(slow_devices), self._max_slow_device_count)
            if dispatcher.run_queue(slow_devices, self._is_time_slice_over):
                return True

        had_running_tasks = bool(dispatcher.running_tasks)
        dispatcher.wait_for_running_tasks(self._is_time_slice_over)
        if slow_devices:
            self._postprocess_events(is_analysis_complete=not unfinished_live_devices)
        return bool(unfinished_live_devices) or had_running_tasks or dispatcher.has_orphaned_work

    def _compare_sisters(self) -> bool:
        """Return whether any week was compared. Some devices may then be pending again."""
        first_weeks = []

        def compare_sisters(database: Database) -> None:
            first_weeks.append(update_comparisons(database, partial(self._report_progress, SISTERS_STEP)))

        run_step(self._database, SISTERS_STEP, compare_sisters)
        if any(first_weeks):  # the types decide which events are grouped
            times = [self._dispatcher.events_changed_since, *first_weeks]
            self._dispatcher.events_changed_since = min(filter(None, times))
        return any(first_weeks)

    def _postprocess_events(self, is_analysis_complete: bool = False) -> None:
        """Run steps 3 to 5 on the events that the analysis has stored."""
        self._group_outages(is_analysis_complete)
        run_step(self._database, FEEDBACK_STEP, update_predictions)
        run_step(self._database, ENQUEUE_ALERTS_STEP, enqueue_event_alerts)
        self._postprocessed_at = time.monotonic()

    def _group_outages(self, is_analysis_complete: bool) -> None:
        """Group recent outages at once, and older ones only when every device has been analysed.

        An outage keeps the primary event that it was first given. Waiting makes that choice independent of the order
        in which the devices finish.
        """
        dispatcher = self._dispatcher
        is_analysis_complete = is_analysis_complete and dispatcher.have_other_workers_finished()
        with self._database.write() as connection:
            self._close_abandoned_runs(connection)
            since = dispatcher.events_changed_since
            if is_analysis_complete:
                since = min(filter(None, (since, pop_ungrouped_since(connection))), default=None)
            elif since:
                since = max(since, get_current_time() - RECENT_DATA_AGE)
        if since:
            update_outage_groups_in_batches(self._database, since)
        if is_analysis_complete:
            dispatcher.events_changed_since = None

    def _close_abandoned_runs(self, connection: Connection) -> None:
        """Finish the runs of dead workers and this worker's earlier ones, so that `pop_ungrouped_since` sees them."""
        for run in list_unfinished_runs(connection):
            if run.id != self._run_id and (run.worker == self._worker or is_run_abandoned(run)):
                update_run(
                    connection, run.id, finished_at=get_current_time(), activity="", failures=[WORKER_STOPPED_MESSAGE]
                )

    def _run_searches(self, database: Database) -> None:
        run_pending_searches(database, self._worker, self._report_progress)

    def _list_pending_devices(self, stage: Stage) -> list[PendingDevice]:
        """A stage that has failed in this run is repeated only for new readings."""
        self._dispatcher.circuit_breaker.reload_records()
        with self._database.read() as connection:
            pending_devices = list_pending_devices(connection, self._device_names, self._detector_override, stage)
        return [
            pending
            for pending in pending_devices
            if pending.has_changes or (pending.device.id, stage) not in self._dispatcher.failed_stages
        ]

    # Callbacks of the dispatcher

    def _create_task(self, pending: PendingDevice, disabled_detectors: dict[str, str]) -> Task:
        return Task(
            run_id=self._run_id,
            worker=self._worker,
            device_id=pending.device.id,
            stage=pending.stage,
            detector_override=self._detector_override,
            time_slice_seconds=_TIME_SLICE_SECONDS,
            disabled_detectors=disabled_detectors,
        )

    def _should_leave_live_devices(self, seconds_since_submit: float) -> bool:
        """A scheduled run moves on when no task has started for a time slice, as when a detector hangs."""
        self._postprocess_if_due()
        return self._is_scheduled and seconds_since_submit > _TIME_SLICE_SECONDS

    def _is_time_slice_over(self, seconds_since_submit: float) -> bool:
        self._postprocess_if_due()
        return time.monotonic() > self._time_slice_deadline

    def _postprocess_if_due(self) -> None:
        if time.monotonic() - self._postprocessed_at > _POSTPROCESS_INTERVAL_SECONDS:
            self._postprocess_events()

    def _report_progress(self, activity: str, fraction: float) -> None:
        """Also renews the leases of the running tasks, which cannot do so during a long fit."""
        self._on_progress(activity, fraction)
        if time.monotonic() - self._progress_recorded_at > _PROGRESS_INTERVAL_SECONDS:
            self._progress_recorded_at = time.monotonic()
            device_count = len(self._dispatcher.analysed_device_ids)
            with self._database.write_volatile() as connection:
                record_run_progress(connection, self._run_id, activity, fraction, device_count)
        if time.monotonic() - self._leases_renewed_at > _LEASE_RENEWAL_INTERVAL_SECONDS:
            self._leases_renewed_at = time.monotonic()
            for device_id in self._dispatcher.running_tasks:
                with self._database.write_volatile() as connection:
                    DEVICE_LEASE.renew_for_worker(connection, device_id, self._worker)

    # The end of the run

    def record_abort(self, cause: BaseException) -> None:
        """Stop the running tasks, release their leases, and store `cause` as the run's failure."""
        if self._dispatcher.running_tasks:
            self._executor.close()
        with suppress(DatabaseUnavailableError):  # the next run then closes this one and takes over its leases
            for device_id in self._dispatcher.running_tasks:
                with self._database.write() as connection:
                    DEVICE_LEASE.release_for_worker(connection, device_id, self._worker)
            is_refusal = isinstance(cause, Refusal)
            self._record_finish([str(cause) if is_refusal else "The run was cut short."], ungrouped_since=EPOCH)
            if self._is_scheduled and isinstance(cause, Exception):
                record_step_error(self._database, WHOLE_RUN_STEP, str(cause) if is_refusal else repr(cause))

    def _record_finish(self, failures: list[str], ungrouped_since: datetime | None) -> None:
        """`ungrouped_since` is the time from which a later run must group outages."""
        with self._database.write() as connection:
            update_run(
                connection,
                self._run_id,
                finished_at=get_current_time(),
                ungrouped_since=ungrouped_since,
                activity="",
                fraction=1.0,
                devices=len(self._dispatcher.analysed_device_ids),
                failures=failures,
            )

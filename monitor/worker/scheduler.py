"""The scheduled worker: it runs the job every few minutes, and at once on new readings or on request."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC

from apscheduler.schedulers.background import BackgroundScheduler

from monitor.alerts.repository import record_final_heartbeat
from monitor.alerts.service import send_due_alerts
from monitor.core.identity import get_worker_name
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.ingest.polling import SubscriptionListeners
from monitor.storage.checkpoints import get_changed_device_ids
from monitor.storage.database import Database
from monitor.storage.runs import is_run_requested, record_heartbeat, unregister_worker
from monitor.storage.settings import get_site_settings
from monitor.worker.executors.base import Executor
from monitor.worker.run import RunInterrupted, run_job
from monitor.worker.steps import SEND_ALERTS_STEP, run_step

_POLL_INTERVAL_SECONDS = 2
_HEARTBEAT_INTERVAL_SECONDS = 10
_ALERT_INTERVAL_SECONDS = 10
_MIN_RUN_GAP_SECONDS = 10  # between two runs that only new readings trigger
_REFUSAL_RETRY_SECONDS = 10
_ERROR_RETRY_SECONDS = 30
# Half an hour. It counts heartbeats instead of reading a clock, so that a suspended machine does not count as stuck.
_MAX_HEARTBEATS_WITHOUT_PROGRESS = 180
_log = logging.getLogger(__name__)


class ScheduledWorker:
    """`feeds` are called before each run, to load readings that come from none of the site's sources."""

    def __init__(self, database: Database, executor: Executor, feeds: Sequence[Callable[[], None]] = ()) -> None:
        self._database = database
        self._executor = executor
        self._feeds = feeds
        self._stop_requested = threading.Event()
        self._last_run_started_at: float | None = None
        self._ignore_changes_until = 0.0
        self._logged_failures: list[str] = []
        self._heartbeats_without_progress = 0

    @property
    def is_stuck(self) -> bool:
        """Whether the run hangs in code that no time limit covers, such as a source or a search."""
        return self._heartbeats_without_progress >= _MAX_HEARTBEATS_WITHOUT_PROGRESS

    def run_until(self, should_stop: Callable[[], bool]) -> None:
        """Run the periodic jobs, each in its own thread, and block until `should_stop` returns True."""
        # By default APScheduler drops a call that is a second late, and warns whenever a job outlasts its interval.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True})
        listeners = SubscriptionListeners(self._database, self._stop_requested)
        for job, interval in (
            (self._record_heartbeat, _HEARTBEAT_INTERVAL_SECONDS),
            (self._send_alerts, _ALERT_INTERVAL_SECONDS),
            (self._run_job_if_due, _POLL_INTERVAL_SECONDS),
            (listeners.start_missing_listeners, _POLL_INTERVAL_SECONDS),
        ):
            scheduler.add_job(
                self._run_and_log_errors, "interval", [job], seconds=interval, next_run_time=get_current_time()
            )
        scheduler.start()
        try:
            while not should_stop():
                time.sleep(0.2)
                _reschedule_after_clock_change(scheduler)
        finally:
            self._stop_requested.set()
            scheduler.shutdown()
            listeners.join()
            self._run_and_log_errors(self._unregister_worker)

    def _run_job_if_due(self) -> None:
        self._heartbeats_without_progress = 0
        with self._database.read() as connection:
            interval_seconds = 60 * get_site_settings(connection).pass_minutes
            is_requested = is_run_requested(connection)
            has_changes = bool(get_changed_device_ids(connection))
        now = time.monotonic()
        is_interval_over = self._last_run_started_at is None or now - self._last_run_started_at >= interval_seconds
        is_due = is_interval_over or is_requested
        if not (is_due or (has_changes and now > self._ignore_changes_until)):
            return

        self._last_run_started_at = None  # if the run raises, the next poll repeats it
        for feed in self._feeds:
            feed()
        failures = run_job(self._database, progress=self._record_progress, scheduled=True, executor=self._executor)
        self._last_run_started_at = now
        self._log_new_failures(failures)
        with self._database.read() as connection:
            if get_changed_device_ids(connection):  # they are failing or leased by another worker, so do not spin
                self._ignore_changes_until = time.monotonic() + _ERROR_RETRY_SECONDS
            elif not is_due:  # a busy source would trigger runs back to back
                self._ignore_changes_until = time.monotonic() + _MIN_RUN_GAP_SECONDS

    def _log_new_failures(self, failures: list[str]) -> None:
        for failure in failures:
            if failure not in self._logged_failures:
                _log.warning("%s", failure)
        self._logged_failures = failures

    def _record_progress(self, activity: str, fraction: float) -> None:
        self._heartbeats_without_progress = 0
        if self._stop_requested.is_set():
            raise RunInterrupted

    def _record_heartbeat(self) -> None:
        self._heartbeats_without_progress += 1
        with self._database.write_volatile() as connection:
            record_heartbeat(connection, get_worker_name(), self._executor.title)

    def _send_alerts(self) -> None:
        run_step(self._database, SEND_ALERTS_STEP, send_due_alerts)

    def _unregister_worker(self) -> None:
        with self._database.write() as connection:
            record_final_heartbeat(connection, get_worker_name())
            unregister_worker(connection, get_worker_name())

    def _run_and_log_errors(self, job: Callable[[], None]) -> None:
        """After an error, sleep before returning, which delays the next call of `job`."""
        try:
            job()
        except RunInterrupted:
            pass
        except Refusal as refusal:
            _log.warning("%s Trying again.", refusal)
            self._stop_requested.wait(_REFUSAL_RETRY_SECONDS)
        except Exception:
            _log.exception("The job failed. Trying again.")
            self._stop_requested.wait(_ERROR_RETRY_SECONDS)


def _reschedule_after_clock_change(scheduler: BackgroundScheduler) -> None:
    """APScheduler plans by the wall clock. If that is set back, each job would wait until the clock has caught up."""
    for job in scheduler.get_jobs():
        if job.next_run_time > get_current_time() + 2 * job.trigger.interval:
            job.modify(next_run_time=get_current_time())

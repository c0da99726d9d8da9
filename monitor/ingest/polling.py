"""Pulls all sources, each in its own thread, so that a slow one holds up neither the others nor the analysis."""

import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress

from monitor.errors import DatabaseUnavailableError
from monitor.ingest.pull import MAX_BACKOFF, ProgressCallback, pull_source
from monitor.settings.sources import SOURCE_KINDS, SourceKind
from monitor.storage.database import Database
from monitor.storage.leases import LeaseLostError, is_wait_over
from monitor.storage.pause import is_site_paused
from monitor.storage.settings import get_site_settings
from monitor.storage.source_states import get_source_states

_STALL_TIMEOUT_SECONDS = 10  # without progress of any pull, before the analysis starts
_SCHEDULED_TIMEOUT_SECONDS = 60  # in total, before a scheduled run analyses while a long backfill continues
_PROGRESS_INTERVAL_SECONDS = 0.2
_JOIN_TIMEOUT_SECONDS = 5


class SourcePulls:
    """One concurrent pull of every source that has a location.

    A `scheduled` run skips the sources that are not due, and the subscriptions, which `SubscriptionListeners` pulls.
    A pull that outlasts this object continues in the background, and its lease keeps later runs from repeating it.
    """

    def __init__(self, database: Database, scheduled: bool) -> None:
        self._database, self._is_scheduled, self._is_cancelled = database, scheduled, False
        self._started_at = self._progressed_at = time.monotonic()
        self._progress: tuple[str, float] | None = None
        self._running: dict[Future[None], str] = {}
        for name, kind in _get_pullable_sources(database, only_due=scheduled).items():
            if not (scheduled and kind.is_subscription):
                future: Future[None] = Future()
                self._running[future] = name
                # Not an executor, whose threads would keep the process from exiting while a server does not answer.
                threading.Thread(target=self._run_pull, args=[name, future], daemon=True).start()

    def wait(self, on_progress: ProgressCallback, with_timeout: bool = False) -> bool:
        """Wait for the pulls, and return whether all have ended. If `on_progress` raises, they are cancelled."""
        try:
            while self._running and not (with_timeout and self._is_timed_out()):
                for future in wait(self._running, _PROGRESS_INTERVAL_SECONDS).done:
                    del self._running[future]
                    future.result()
                if self._running or self._progress:
                    on_progress(*self._progress or (f"Reading {', '.join(self._running.values())}", 0.0))
        except BaseException:
            self._is_cancelled = True
            wait(self._running, _JOIN_TIMEOUT_SECONDS)
            raise
        return not self._running

    def _is_timed_out(self) -> bool:
        now = time.monotonic()
        is_stalled = now - self._progressed_at > _STALL_TIMEOUT_SECONDS
        return is_stalled or (self._is_scheduled and now - self._started_at > _SCHEDULED_TIMEOUT_SECONDS)

    def _run_pull(self, name: str, future: Future[None]) -> None:
        try:
            pull_source(self._database, name, self._record_progress)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    def _record_progress(self, activity: str, fraction: float) -> None:
        if self._is_cancelled:
            raise LeaseLostError  # which ends a pull without recording a failure
        self._progress, self._progressed_at = (activity, fraction), time.monotonic()


class SubscriptionListeners:
    """Keeps one thread connected to each subscription, until `stop_event` is set.

    Polling would lose data: a broker queues a limited number of messages, and does not record when they arrived.
    """

    def __init__(self, database: Database, stop_event: threading.Event) -> None:
        self._database, self._stop_event = database, stop_event
        self._threads: dict[str, threading.Thread] = {}

    def start_missing_listeners(self) -> None:
        """Start a thread for each due subscription that has none running. The worker calls this periodically."""
        for name, kind in _get_pullable_sources(self._database, only_due=True).items():
            if kind.is_subscription and not (name in self._threads and self._threads[name].is_alive()):
                self._threads[name] = threading.Thread(target=self._run_listener, args=[name], daemon=True)
                self._threads[name].start()

    def join(self) -> None:
        for thread in self._threads.values():
            thread.join(_JOIN_TIMEOUT_SECONDS)

    def _run_listener(self, name: str) -> None:
        with suppress(DatabaseUnavailableError):  # the worker logs the outage, and restarts the listener
            pull_source(self._database, name, lambda activity, fraction: None, lambda: not self._stop_event.is_set())


def _get_pullable_sources(database: Database, only_due: bool) -> dict[str, SourceKind]:
    """Return the kind of each source that has a location, by name."""
    with database.read() as connection:
        if is_site_paused(connection):
            return {}
        sources, states = get_site_settings(connection).sources, get_source_states(connection)
    skipped_names = {name for name, state in states.items() if only_due and not is_wait_over(state.due_at, MAX_BACKOFF)}
    return {
        name: SOURCE_KINDS[source.kind]
        for name, source in sources.items()
        if source.location and name not in skipped_names
    }

"""Runs `monitor worker` as a subprocess of the web server, and replaces it when it exits or freezes."""

import logging
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from monitor.core.identity import get_worker_name
from monitor.core.process import build_module_command, get_import_environment
from monitor.errors import DatabaseUnavailableError
from monitor.storage.database import Database
from monitor.storage.runs import list_live_workers

_RESTART_DELAY_SECONDS = 3
_TERMINATE_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.2
_POLLS_PER_HEARTBEAT_CHECK = 50
_MAX_FAILED_HEARTBEAT_CHECKS = 9
_log = logging.getLogger(__name__)


@contextmanager
def supervise_worker(database: Database, options: Sequence[str] = ()) -> Iterator[None]:
    """Keep one worker running until the block ends. `options` are added to its command line."""
    command = [*build_module_command("monitor"), "worker", "--parent", get_worker_name(), *options]
    # The URL may contain a password, and other users can read a command line but not an environment.
    environment = os.environ | get_import_environment() | {"MONITOR_DB": database.location}
    stop_requested = threading.Event()

    def restart_until_stopped() -> None:
        while not stop_requested.is_set():
            try:
                exit_reason = f"ended with code {_run_worker(command, environment, database, stop_requested)}"
            except Exception as error:  # such as no memory to start it, which must not end the supervision
                exit_reason = f"failed: {error}"
            if not stop_requested.wait(_RESTART_DELAY_SECONDS):
                _log.warning("The worker %s. Starting another.", exit_reason)

    thread = threading.Thread(target=restart_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()


def _run_worker(
    command: list[str], environment: dict[str, str], database: Database, stop_requested: threading.Event
) -> int:
    """Return the worker's exit code."""
    with subprocess.Popen(command, env=environment) as process:
        try:
            _wait_while_healthy(process, database, stop_requested)
        finally:
            _terminate_process(process)
    return process.returncode


def _wait_while_healthy(process: subprocess.Popen[bytes], database: Database, stop_requested: threading.Event) -> None:
    """Return when `process` has exited, its heartbeat has stopped, or `stop_requested` is set."""
    failed_check_count = 0
    while failed_check_count < _MAX_FAILED_HEARTBEAT_CHECKS:
        for _ in range(_POLLS_PER_HEARTBEAT_CHECK):
            if process.poll() is not None or stop_requested.wait(_POLL_INTERVAL_SECONDS):
                return
        with suppress(DatabaseUnavailableError, psutil.NoSuchProcess), database.read() as connection:
            # On Windows, a virtual environment's Python is a launcher, and the worker is its child.
            pids = [process.pid, *(child.pid for child in psutil.Process(process.pid).children())]
            worker_names = set(map(get_worker_name, pids))
            has_heartbeat = any(worker.name in worker_names for worker in list_live_workers(connection))
            failed_check_count = 0 if has_heartbeat else failed_check_count + 1
    _log.warning("The worker's heartbeat has stopped.")


def _terminate_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_TERMINATE_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()

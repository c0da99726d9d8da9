"""The executor that runs tasks on a Dask cluster. Dask's workers connect to the database themselves."""

import logging
import os
import socket
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

from monitor.core.enums import Stage
from monitor.errors import Refusal
from monitor.storage.database import Database
from monitor.worker.executors.base import Executor
from monitor.worker.executors.process_pool import ProcessPool
from monitor.worker.task import DEFAULT_TIME_LIMIT, Task, TaskProgressCallback, TaskResult, TaskStatus

_GPU_RESOURCE = "GPU"  # as in `dask worker --resources GPU=1`
_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 2
_NO_WORKER_TIMEOUT_SECONDS = 30  # longer than a Dask nanny takes to restart its worker
_SHARED_DATABASE_HINT = (
    "Each Dask worker must reach the same database: Postgres, named by MONITOR_DB in the worker's environment, "
    "or a SQLite file if all run on one machine."
)
_process_pool = ProcessPool()  # used only where this module is loaded in a Dask worker

_RemoteFuture = Future[TaskResult | Refusal]


class DaskExecutor(Executor):
    title = "on a Dask cluster"

    def __init__(self, address: str, time_limit: int = DEFAULT_TIME_LIMIT) -> None:
        self._address = address
        self._time_limit = time_limit
        self._client: Any = None
        self._thread_count = self._gpu_count = 0
        self._polled_at = self._worker_seen_at = 0.0
        self._gpu_futures: list[_RemoteFuture] = []

    def get_slot_count(self, stage: Stage) -> int:
        """Raise `Refusal` if the scheduler cannot be reached, or has had no workers for 30 s."""
        self._refresh_if_due()
        return self._gpu_count if stage is Stage.SLOW and self._gpu_count else self._thread_count

    def submit(self, database: Database, task: Task, on_progress: TaskProgressCallback) -> Future[TaskResult]:
        self._refresh_if_due()
        resources = {_GPU_RESOURCE: 1} if task.stage is Stage.SLOW and self._gpu_count else None
        sqlite_host = socket.gethostname() if database.is_sqlite else None
        # Never send the password: Dask's traffic is not encrypted by default, and it logs a failed task's arguments.
        arguments = database.location_without_password, sqlite_host, _get_package_version(), task, self._time_limit
        dask_executor = self._client.get_executor(pure=False, resources=resources)
        remote_future: _RemoteFuture = dask_executor.submit(_run_on_dask_worker, *arguments)
        local_future: Future[TaskResult] = Future()
        remote_future.add_done_callback(lambda _: _forward_result(remote_future, local_future))
        if resources:
            self._gpu_futures = [future for future in self._gpu_futures if not future.done()] + [remote_future]
        return local_future

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _refresh_if_due(self) -> None:
        if self._client is None:
            self._connect_client()
        if time.monotonic() - self._polled_at > _POLL_INTERVAL_SECONDS:
            self._poll_workers()

    def _connect_client(self) -> None:
        try:
            distributed = import_module("distributed")
        except ImportError:
            raise Refusal("A Dask cluster takes the extra `dask`: pip install 'plant-monitor[dask]'.") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs a lost scheduler with tracebacks
        try:
            self._client = distributed.Client(self._address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise Refusal(
                f"Cannot reach a Dask scheduler at {self._address}: {error}. Start one, or leave out --dask."
            ) from None
        self._polled_at, self._worker_seen_at = 0.0, time.monotonic()

    def _poll_workers(self) -> None:
        if self._client.status != "running":  # the scheduler may have been restarted since the last run
            self.close()
            self._connect_client()
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        self._thread_count = sum(worker["nthreads"] for worker in workers)
        self._gpu_count = sum(
            min(int(worker["resources"].get(_GPU_RESOURCE, 0)), worker["nthreads"]) for worker in workers
        )
        now = time.monotonic()
        if workers or now - self._polled_at > _NO_WORKER_TIMEOUT_SECONDS:  # a long gap in polling restarts the timeout
            self._worker_seen_at = now
        self._polled_at = now
        if now - self._worker_seen_at > _NO_WORKER_TIMEOUT_SECONDS:
            raise Refusal(f"The Dask cluster at {self._address} has no workers. Start one, or leave out --dask.")
        if not self._gpu_count:
            for future in self._gpu_futures:
                future.cancel()  # it would wait for a GPU indefinitely; the dispatcher submits it again


def _forward_result(remote_future: _RemoteFuture, local_future: Future[TaskResult]) -> None:
    from distributed import KilledWorker

    if remote_future.cancelled():
        local_future.set_result(TaskResult(TaskStatus.CANCELLED))
    elif isinstance(error := remote_future.exception(), KilledWorker):
        local_future.set_result(TaskResult(TaskStatus.CRASHED, reason="Each Dask worker that took it up died."))
    elif error:
        hint = "Install this release of plant-monitor on its scheduler and workers."
        local_future.set_exception(Refusal(f"The Dask cluster cannot run the job: {error!r}. {hint}"))
    elif isinstance(result := remote_future.result(), Refusal):
        local_future.set_exception(result)
    else:
        local_future.set_result(result)


@cache
def _get_package_version() -> str:
    with suppress(ImportError):
        return version("plant-monitor")
    return "unknown"


def _run_on_dask_worker(
    location: str, sqlite_host: str | None, client_version: str, task: Task, time_limit: int
) -> TaskResult | Refusal:
    """Run `task` in a subprocess, which unlike Dask's thread can be killed and has its own random state."""
    host, worker_version = socket.gethostname(), _get_package_version()
    if worker_version != client_version:
        return Refusal(
            f"The Dask worker on {host} has plant-monitor {worker_version}, not {client_version}. Install the same."
        )
    if sqlite_host not in (None, host):
        return Refusal(
            f"The Dask worker on {host} cannot share a SQLite file on {sqlite_host}. {_SHARED_DATABASE_HINT}"
        )
    if not sqlite_host:
        location = os.environ.get("MONITOR_DB") or location
    try:
        return _process_pool.run_task(location, task, time_limit, on_progress=lambda fraction: None)
    except Refusal as refusal:
        return type(refusal)(f"The Dask worker on {host} cannot use the database. {refusal} {_SHARED_DATABASE_HINT}")

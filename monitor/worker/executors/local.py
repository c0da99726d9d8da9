"""The executor that runs tasks in subprocesses on this machine."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from monitor.core.enums import Stage
from monitor.worker.executors.base import Executor
from monitor.worker.executors.process_pool import ProcessPool
from monitor.worker.task import DEFAULT_TIME_LIMIT, Task, TaskProgressCallback, TaskResult

if TYPE_CHECKING:
    from monitor.storage.database import Database


class LocalExecutor(Executor):
    """Each running task has a thread that waits for its subprocess."""

    def __init__(self, process_count: int, time_limit: int = DEFAULT_TIME_LIMIT) -> None:
        self.title = "in 1 process" if process_count == 1 else f"in {process_count} processes"
        self._process_count = process_count
        self._time_limit = time_limit
        self._create_pools()

    def warm_up(self) -> None:
        """Start one subprocess, whose imports then overlap the caller's. More would compete with those for cores."""
        if self._process_count > 1:
            self._process_pool.start_idle_process()

    def get_slot_count(self, stage: Stage) -> int:
        return self._process_count

    def submit(self, database: Database, task: Task, on_progress: TaskProgressCallback) -> Future[TaskResult]:
        return self._thread_pool.submit(
            self._process_pool.run_task, database.location, task, self._time_limit, on_progress
        )

    def close(self) -> None:
        self._process_pool.close()
        self._thread_pool.shutdown(cancel_futures=True)
        self._create_pools()

    def _create_pools(self) -> None:
        # The extra thread serves a live device while every slot has a long-running task.
        self._thread_pool = ThreadPoolExecutor(self._process_count + 1)
        self._process_pool = ProcessPool()

"""The executor that runs tasks in the calling thread. It has no time limit, so a detector that hangs blocks the run."""

from concurrent.futures import Future

from monitor.core.enums import Stage
from monitor.storage.database import Database
from monitor.worker.executors.base import Executor
from monitor.worker.task import Task, TaskProgressCallback, TaskResult
from monitor.worker.task_runner import run_task


class InlineExecutor(Executor):
    title = "in its own process"

    def get_slot_count(self, stage: Stage) -> int:
        return 1

    def submit(self, database: Database, task: Task, on_progress: TaskProgressCallback) -> Future[TaskResult]:
        future: Future[TaskResult] = Future()
        future.set_result(run_task(database, task, on_progress, on_detector_call=lambda detector_name: None))
        return future

    def close(self) -> None:
        pass

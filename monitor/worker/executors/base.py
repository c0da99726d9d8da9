"""The interface through which a run submits tasks."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import TYPE_CHECKING

from monitor.core.enums import Stage
from monitor.worker.task import Task, TaskProgressCallback, TaskResult

if TYPE_CHECKING:
    from monitor.storage.database import Database  # `warm_up` is meant to precede the import of SQLAlchemy


class Executor(ABC):
    """An implementation starts processes and opens connections only when a run first needs them."""

    title = ""  # says where devices are analysed, as in "on a Dask cluster"

    def warm_up(self) -> None:  # noqa: B027 (most executors have nothing to prepare)
        """Begin the slow part of the start-up in the background, for a caller that is about to submit tasks."""

    @abstractmethod
    def get_slot_count(self, stage: Stage) -> int:
        """Return how many tasks of `stage` can currently run at once."""

    @abstractmethod
    def submit(self, database: Database, task: Task, on_progress: TaskProgressCallback) -> Future[TaskResult]:
        """Start `task`. `on_progress` may be called from any thread, or never."""

    @abstractmethod
    def close(self) -> None:
        """Terminate the running tasks and release all resources. The executor remains usable."""

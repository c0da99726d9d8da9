"""Creates the executor that the command-line options select."""

from monitor.core.resources import get_default_process_count
from monitor.worker.executors.base import Executor
from monitor.worker.executors.local import LocalExecutor


def create_executor(process_count: int | None, dask_address: str | None, time_limit: int) -> Executor:
    """`dask_address` takes precedence. A `process_count` of None selects the default, and 0 means inline."""
    # Only `LocalExecutor` is imported up front: it must be able to warm up before pandas and SQLAlchemy are loaded.
    if dask_address:
        from monitor.worker.executors.cluster import DaskExecutor

        return DaskExecutor(dask_address, time_limit)
    if process_count == 0:
        from monitor.worker.executors.inline import InlineExecutor

        return InlineExecutor()
    return LocalExecutor(process_count or get_default_process_count(), time_limit)

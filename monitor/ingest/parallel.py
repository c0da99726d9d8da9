"""Loads many files on all cores, with the same result as one after the other.

Each process reads and stages a whole file, and then waits for its turn to publish it. If an earlier file turns out to
affect the result, the file is loaded again in its turn.
"""

import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from monitor.core.process import exit_with_parent
from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.ingest.files import FileImportResult, load_file
from monitor.storage.database import Database

_MIN_PARALLEL_BYTES = 4 * 2**20  # of all files; fewer are loaded before the processes have started
_MIN_PARALLEL_FILES = 50  # of any size
_POLL_INTERVAL_SECONDS = 0.002
# A forked process shares the imported modules, which take longer to import than a year of readings takes to load.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"

FileOutcome = FileImportResult | Refusal
FileProgressCallback = Callable[[Path, float], None]  # receives the current file and the completed fraction of all


@dataclass(frozen=True)
class FileLoader:
    """The arguments of `load_file` that all files share."""

    options: Mapping[str, Any]
    author: str
    source_name: str

    def load_path(
        self,
        database: Database,
        path: Path,
        on_progress: Callable[[float], None],
        wait_for_turn: Callable[[], None] | None = None,
    ) -> FileImportResult:
        arguments = database, path, self.options, on_progress
        return load_file(*arguments, author=self.author, source_name=self.source_name, wait_for_turn=wait_for_turn)

    def load_or_refuse(self, database: Database, path: Path, on_progress: Callable[[float], None]) -> FileOutcome:
        """Return a `Refusal` that concerns only this file, and raise one that concerns the database."""
        try:
            return self.load_path(database, path, on_progress)
        except DatabaseUnavailableError:
            raise
        except Refusal as refusal:
            return refusal


def load_files(
    database: Database, paths: Sequence[Path], loader: FileLoader, on_progress: FileProgressCallback
) -> Generator[FileOutcome]:
    """Load `paths` in order, and yield the outcome of each. The caller must not have started other threads."""
    if (process_count := _choose_process_count(paths)) > 1:
        yield from _load_in_processes(database, paths, loader, on_progress, process_count)
        return
    for index, path in enumerate(paths):
        yield loader.load_or_refuse(database, path, partial(_report_file_progress, on_progress, paths, index))


def _report_file_progress(on_progress: FileProgressCallback, paths: Sequence[Path], index: int, done: float) -> None:
    on_progress(paths[index], (index + done) / len(paths))


def _choose_process_count(paths: Sequence[Path]) -> int:
    total_bytes = sum(path.stat().st_size for path in paths if path.exists())
    if len(paths) < 2 or (total_bytes < _MIN_PARALLEL_BYTES and len(paths) < _MIN_PARALLEL_FILES):
        return 1
    from monitor.core.resources import get_default_process_count

    return min(get_default_process_count(), len(paths))


class _LoadCancelled(BaseException):
    """The command has been interrupted, or an earlier file has failed with an error that ends it."""


class _LoadOrder:
    """Whose turn it is, in shared memory. It uses no lock, which a killed process could leave acquired."""

    def __init__(self) -> None:
        self._next_index = multiprocessing.RawValue("q", 0)
        self._is_cancelled = multiprocessing.RawValue("b", False)

    def wait_for_turn(self, index: int) -> None:
        while self._next_index.value != index and not self._is_cancelled.value:
            time.sleep(_POLL_INTERVAL_SECONDS)
        self.check_not_cancelled()

    def end_turn(self, index: int) -> None:
        self._next_index.value = index + 1

    def cancel_loads(self) -> None:
        self._is_cancelled.value = True

    def check_not_cancelled(self) -> None:
        if self._is_cancelled.value:
            raise _LoadCancelled


def _load_in_processes(
    database: Database, paths: Sequence[Path], loader: FileLoader, on_progress: FileProgressCallback, process_count: int
) -> Generator[FileOutcome]:
    database.close()  # a forked process must not inherit a connection; the next transaction opens a new one
    order, context = _LoadOrder(), multiprocessing.get_context(_START_METHOD)
    executor = ProcessPoolExecutor(process_count, context, _start_process, (database.location, loader, order))
    try:
        futures = [executor.submit(_load_in_turn, index, path) for index, path in enumerate(paths)]
        for index, future in enumerate(futures):
            _report_file_progress(on_progress, paths, index, 0)
            yield future.result()
    except BrokenProcessPool:
        raise Refusal(
            "A process ended while it was loading a file. Check the machine's memory, and run the command again: "
            "a file that has been loaded changes nothing."
        ) from None
    finally:
        order.cancel_loads()
        executor.shutdown(cancel_futures=True)


_process_state: tuple[Database, FileLoader, _LoadOrder]


def _start_process(location: str, loader: FileLoader, order: _LoadOrder) -> None:
    global _process_state
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C also reaches the parent, which cancels the loads
    exit_with_parent()
    _process_state = Database(location), loader, order


def _load_in_turn(index: int, path: Path) -> FileOutcome:
    database, loader, order = _process_state

    def check_not_cancelled(fraction: float) -> None:
        order.check_not_cancelled()

    try:
        try:
            outcome: FileOutcome = loader.load_path(
                database, path, check_not_cancelled, partial(order.wait_for_turn, index)
            )
        except Refusal:  # an earlier file may have caused it, so only the second attempt counts
            order.wait_for_turn(index)
            outcome = loader.load_or_refuse(database, path, check_not_cancelled)
    except BaseException:
        order.wait_for_turn(index)  # the earlier files are still stored
        order.cancel_loads()
        raise
    order.end_turn(index)
    return outcome

"""The entry point of an analysis subprocess, which `executors.process_pool` starts.

It reads pickled `(database location, Task)` pairs from standard input, and writes pickled messages to standard output:

- `float`: the completed fraction of the task
- `str`: the name of the detector that is being called, or "" when the call has returned
- `TaskResult` or `Refusal`: the end of the task
"""

import os
import pickle
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import BinaryIO

from monitor.core.process import configure_logging, exit_with_parent, suspend_garbage_collection
from monitor.errors import Refusal
from monitor.worker.task import Task

_RequestQueue = SimpleQueue[tuple[str, Task]]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C also reaches the parent, which kills this process
    # Move the pipes to other descriptors, so that a plug-in that reads or prints cannot corrupt the messages.
    request_pipe, message_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: _RequestQueue = SimpleQueue()
    threading.Thread(target=_read_requests, args=[request_pipe, requests], daemon=True).start()
    exit_with_parent()
    configure_logging()

    def send_message(message: object) -> None:
        try:
            pickle.dump(message, message_pipe)
            message_pipe.flush()
        except OSError:  # the parent has exited
            os._exit(0)

    _run_tasks(requests, send_message)


def _read_requests(request_pipe: BinaryIO, requests: _RequestQueue) -> None:
    """Runs in a thread, so that the end of the pipe ends the process even during a task."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(request_pipe))
    os._exit(0)


def _run_tasks(requests: _RequestQueue, send_message: Callable[[object], None]) -> None:
    with suspend_garbage_collection():
        from monitor.worker.task_runner import DatabaseCache, run_task

    database_cache = DatabaseCache()
    while True:
        location, task = requests.get()
        try:
            database = database_cache.get_database(location, task)
            send_message(run_task(database, task, lambda fraction: send_message(float(fraction)), send_message))
        except Refusal as refusal:
            send_message(refusal)


if __name__ == "__main__":
    main()

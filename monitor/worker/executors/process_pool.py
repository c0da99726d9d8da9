"""A pool of analysis subprocesses, which are reused between tasks and killed when a task times out.

`ProcessPoolExecutor` cannot terminate a single task, and fails every task when one process dies.
"""

import os
import pickle
import subprocess
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

import psutil

from monitor.core.enums import Stage
from monitor.core.process import (
    MALLOC_ENVIRONMENT,
    SINGLE_THREAD_ENVIRONMENT,
    build_module_command,
    get_import_environment,
)
from monitor.errors import Refusal
from monitor.worker.task import (
    DEFAULT_TIME_LIMIT,
    SLOW_TIME_LIMIT_FACTOR,
    Task,
    TaskProgressCallback,
    TaskResult,
    TaskStatus,
)

_TICK_SECONDS = 1.0  # one second of a time limit; tests shorten it
_EXIT_TIMEOUT_SECONDS = 5
# An idle process above this is replaced, since Python seldom returns memory. A CUDA build of torch needs 500 MB.
_MAX_IDLE_BYTES = 750 * 2**20
_MAX_BYTES_FOR_NEXT_RUN = 400 * 2**20  # so that torch, which only fits need, does not stay loaded for the whole week


class ProcessPool:
    """Thread-safe. It has no size limit: each concurrent `run_task` call gets a process."""

    def __init__(self) -> None:
        self._idle_processes: list[_AnalysisProcess] = []
        self._busy_processes: set[_AnalysisProcess] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def run_task(self, location: str, task: Task, time_limit: int, on_progress: TaskProgressCallback) -> TaskResult:
        """Run `task` on the database at `location`, and block until it ends."""
        with self._lock:
            if self._is_closed:
                return TaskResult(TaskStatus.CANCELLED)
            process = self._pop_or_start_process(task.run_id)
            self._busy_processes.add(process)
        try:
            return process.run_task(location, task, time_limit, on_progress)
        finally:
            with self._lock:
                self._busy_processes.remove(process)
                if process.is_reusable(_MAX_IDLE_BYTES) and not self._is_closed:
                    self._idle_processes.append(process)
                else:
                    process.close()

    def start_idle_process(self) -> None:
        with self._lock:
            self._idle_processes.append(_AnalysisProcess())

    def close(self) -> None:
        """Kill every process. That is safe at any point, since a task commits each of its steps atomically."""
        with self._lock:
            self._is_closed = True
            for process in (*self._idle_processes, *self._busy_processes):
                process.close()
            self._idle_processes.clear()

    def _pop_or_start_process(self, run_id: int) -> _AnalysisProcess:
        while self._idle_processes:
            process = self._idle_processes.pop()
            # One that died while idle must not count as a crash of the next task.
            if process.is_alive() if process.last_run_id == run_id else process.is_reusable(_MAX_BYTES_FOR_NEXT_RUN):
                return process
            process.close()
        return _AnalysisProcess()


class _AnalysisProcess:
    """Exchanges the messages of `subprocess_main` over standard input and output, which no other user can access."""

    def __init__(self) -> None:
        command = build_module_command("monitor.worker.subprocess_main")
        environment = MALLOC_ENVIRONMENT | dict(os.environ) | get_import_environment() | SINGLE_THREAD_ENVIRONMENT
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._messages: SimpleQueue[object] = SimpleQueue()
        self._uses_gpu = False
        self.last_run_id: int | None = None
        threading.Thread(target=self._read_messages, daemon=True).start()

    def run_task(self, location: str, task: Task, time_limit: int, on_progress: TaskProgressCallback) -> TaskResult:
        assert self._process.stdin
        self.last_run_id = task.run_id
        with suppress(OSError, ValueError):  # the process has died, which the loop below reports
            pickle.dump((location, task), self._process.stdin)
            self._process.stdin.flush()
        detector_time_limit = time_limit * SLOW_TIME_LIMIT_FACTOR if task.stage is Stage.SLOW else time_limit
        running_detector = None
        while True:
            # A short `time_limit` applies only to detectors, not to imports and queries.
            timeout = detector_time_limit if running_detector else max(time_limit, DEFAULT_TIME_LIMIT)
            match self._receive_message(timeout):
                case float(fraction):
                    on_progress(fraction)
                case str(detector_name):
                    running_detector = detector_name or None
                case TaskResult() as result:
                    self._uses_gpu |= result.uses_gpu
                    return result
                case Refusal() as refusal:
                    raise refusal
                case TaskStatus.TIMED_OUT:
                    self.close()
                    reason = f"It was ended after {timeout} s of silence."
                    return TaskResult(TaskStatus.TIMED_OUT, failed_detector=running_detector, reason=reason)
                case TaskStatus.CRASHED:
                    with suppress(subprocess.TimeoutExpired):  # its own exit code tells a crash from an OOM kill
                        self._process.wait(_EXIT_TIMEOUT_SECONDS)
                    self.close()
                    reason = f"Its process ended with code {self._process.returncode}."
                    return TaskResult(TaskStatus.CRASHED, failed_detector=running_detector, reason=reason)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def is_reusable(self, max_bytes: int) -> bool:
        with suppress(psutil.NoSuchProcess):
            if self.is_alive():
                memory = psutil.Process(self._process.pid).memory_info()
                private_bytes = memory.rss - getattr(memory, "shared", 0)
                # CUDA alone exceeds the limit, and takes seconds to initialise.
                return self._uses_gpu or private_bytes < max_bytes
        return False

    def close(self) -> None:
        """Kill the process and its descendants."""
        assert self._process.stdin
        if self.is_alive():
            with suppress(psutil.NoSuchProcess):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()
            self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _receive_message(self, timeout: int) -> object:
        """Return the next message, `TaskStatus.CRASHED` if the process has exited, or else `TaskStatus.TIMED_OUT`."""
        # Count ticks instead of reading a clock, so that the time in which the machine is suspended is no timeout.
        for tick in range(1, timeout + 1):
            with suppress(Empty):
                return self._messages.get(timeout=_TICK_SECONDS)
            if tick < timeout and not self.is_alive():  # a descendant is holding the pipe open
                return TaskStatus.CRASHED
        return TaskStatus.TIMED_OUT

    def _read_messages(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._messages.put(pickle.load(pipe))
        self._messages.put(TaskStatus.CRASHED)

"""Runs `monitor` commands in a forked process that reports its current phase.

The fork server has already imported the product, so a restart is cheap and a kill interrupts real work.
"""

import io
import multiprocessing
import os
import signal
import time
from collections import Counter
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from monitor.cli import main
from monitor.detectors import BaseDetector
from monitor.storage.database import Database

RUN_PHASES = ("fitting", "scoring", "storing")  # "storing" is any write transaction of a run
PHASES = ("loading", *RUN_PHASES, "other")
_PRELOADED_MODULES = ["__main__", __name__, "monitor.worker.run", "monitor.ingest.sources", "psycopg", "tqdm"]
_DEFAULT_DETECTOR_MODULES = ["monitor.detectors.neural.tcga_residual", "monitor.detectors.dbscan", "torch._dynamo"]


class CommandProcess:
    """Runs `commands` in order until one fails. `max_file_size` sets RLIMIT_FSIZE, in bytes."""

    def __init__(self, environment, site, commands, max_file_size=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED_MODULES + ([] if environment.is_small else _DEFAULT_DETECTOR_MODULES))
        self._phase_index, self._success_count = context.RawValue("i"), context.RawValue("i")
        self._receiver, sender = context.Pipe(duplex=False)
        commands = [["--db", site.location, *map(str, command)] for command in commands]
        self._process = context.Process(
            target=_run_commands, args=[commands, self._phase_index, self._success_count, sender, max_file_size]
        )
        self._process.start()
        self._receiver.recv()  # wait until it has started

    @property
    def phase(self):
        return PHASES[self._phase_index.value]

    @property
    def success_count(self):
        return self._success_count.value

    @property
    def was_killed(self):
        return self._process.exitcode == -signal.SIGKILL

    def wait_or_kill(self, should_kill=lambda seconds_by_phase: False):
        """Wait until the process exits, or kill it when `should_kill` says so. Return the seconds in each phase."""
        seconds_by_phase = Counter()
        while self._process.is_alive():
            polled_at = time.monotonic()
            self._process.join(0.001)
            seconds_by_phase[self.phase] += time.monotonic() - polled_at
            if should_kill(seconds_by_phase):
                self._process.kill()
                self._process.join()
        return seconds_by_phase

    def wait_for_error(self):
        """Wait until the process exits. Return the output of the command that failed, or None if all succeeded."""
        self._process.join()
        assert self._process.exitcode == 0, "a command raised an unhandled exception"
        return self._receiver.recv()


def _run_commands(commands, phase_index, success_count, sender, max_file_size):
    @contextmanager
    def enter_phase(phase):
        previous_index = phase_index.value
        if PHASES[previous_index] not in ("loading", "fitting"):  # these two include their nested phases
            phase_index.value = PHASES.index(phase)
        try:
            yield
        finally:
            phase_index.value = previous_index

    @contextmanager
    def write_in_phase(database, write=Database.write):
        with enter_phase("storing"), write(database) as connection:
            yield connection

    Database.write = write_in_phase
    BaseDetector.fit = enter_phase("fitting")(BaseDetector.fit)
    BaseDetector.explain = enter_phase("scoring")(BaseDetector.explain)
    os.setsid()
    if max_file_size:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    sender.send("started")
    for command in commands:
        phase_index.value = PHASES.index("loading" if "ingest" in command else "other")
        output = io.StringIO()
        try:
            with redirect_stdout(output), redirect_stderr(output):
                main(command)
        except SystemExit as system_exit:
            if system_exit.code:
                sender.send(output.getvalue()[-2000:])
                return
        success_count.value += 1
    sender.send(None)

"""Runs `monitor` commands, in this process for speed or as a subprocess, and waits for conditions."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
from click.testing import CliRunner

from monitor.cli import main

MONITOR_COMMAND = (sys.executable, "-m", "monitor")


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def get_cli_output(*arguments):
    """Return the standard output of a command that must succeed."""
    result = invoke_cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def get_cli_error(*arguments):
    """Return the standard error of a command that must fail."""
    result = invoke_cli(*arguments)
    assert result.exit_code != 0
    return result.stderr


@contextmanager
def start_process(*command, **options):
    """Yield the `Popen` of `command`, and kill it when the block ends."""
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout=90):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.1)
    return result


def wait_for_exit(processes, timeout=90):
    """Wait until each `psutil.Process` has exited. A zombie counts as exited."""

    def has_exited(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_exited, processes)), timeout)

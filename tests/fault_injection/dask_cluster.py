"""Starts a Dask scheduler and workers on the loopback interface."""

import sys

from tests.fault_injection.environment import wait_for
from tests.support.postgres import find_free_port

_DASK_COMMAND = (sys.executable, "-m", "dask")
_LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def start_scheduler(environment, port=None):
    """Return the scheduler's process and address."""
    port = port or find_free_port()
    scheduler = environment.start_process(*_DASK_COMMAND, "scheduler", *_LOOPBACK_OPTIONS, "--port", port)
    wait_for(lambda: "Scheduler at" in scheduler.read_output())
    return scheduler, f"tcp://127.0.0.1:{port}"


def start_workers(environment, address, *option_lists, **variables):
    """Start one single-threaded worker for each of `option_lists`, with the environment `variables`."""
    command = (*_DASK_COMMAND, "worker", address, *_LOOPBACK_OPTIONS, "--nthreads", 1, "--no-nanny")
    workers = [
        environment.start_process(*command, "--local-directory", environment.directory, *options, **variables)
        for options in option_lists
    ]
    wait_for(lambda: all("Registered to" in worker.read_output() for worker in workers))
    return workers

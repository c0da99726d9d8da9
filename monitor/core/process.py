"""Command line and environment of subprocesses, and the start-up of a process. Standard library only."""

import ctypes
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The matrices are too small to gain from threads, and a single thread makes floating-point sums reproducible.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
# Make glibc reuse freed blocks of up to 32 MiB. By default it returns each array of a year's hourly values to the
# kernel, which must then zero new pages for the next array.
MALLOC_ENVIRONMENT = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TOP_PAD_"], str(32 * 2**20))
_PR_SET_PDEATHSIG = 1


def build_module_command(module: str) -> list[str]:
    # -P keeps a directory named `monitor` in the working directory from shadowing the package.
    return [sys.executable, "-P", "-m", module]


def get_import_environment() -> dict[str, str]:
    """Return the environment variables that give a subprocess this process's `sys.path`."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def exit_with_parent() -> None:
    """On Linux, have the kernel kill this process when its parent exits, even if native code holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Wrap large imports: disable the collector, and exempt the imported objects from later collections.

    Modules are never garbage, and scanning them takes a fifth of the start-up time, and as long again at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def configure_logging() -> None:
    """Log warnings to standard error, and with MONITOR_DEBUG also this package's debug messages."""
    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    if os.environ.get("MONITOR_DEBUG"):
        logging.getLogger("monitor").setLevel(logging.DEBUG)

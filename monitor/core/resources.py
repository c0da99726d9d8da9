"""How many processes this machine, or this container, has cores and memory for."""

from contextlib import suppress
from pathlib import Path

import psutil
from joblib import cpu_count  # unlike os.cpu_count, it respects a container's CPU quota

_BYTES_PER_PROCESS = 2**30  # the peak of a neural fit, or of a load with a full buffer
_RESERVED_BYTES = 2**30  # for the parent process and the web server
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_default_process_count() -> int:
    """Return one process for each core, but no more than the memory allows, and at least 1."""
    return max(min(int(cpu_count()), (get_memory_limit() - _RESERVED_BYTES) // _BYTES_PER_PROCESS), 1)


def get_memory_limit() -> int:
    """Return the bytes of physical memory, or the lowest limit of this process's control groups if that is less."""
    limits = [psutil.virtual_memory().total]
    for path in _list_cgroup_limit_files():
        with suppress(OSError, ValueError):  # the file is missing, or contains "max"
            limits.append(int(path.read_text(encoding="ascii")))
    return min(limits)


def _list_cgroup_limit_files() -> list[Path]:
    """In cgroup v2, the limits of a group's ancestors also apply. A v1 container has its own group as the root."""
    paths = [_CGROUP_ROOT / "memory" / "memory.limit_in_bytes"]
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text(encoding="utf-8").splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
                paths += [_CGROUP_ROOT / directory / "memory.max" for directory in (group, *group.parents)]
    return paths

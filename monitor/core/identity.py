"""Names of workers, lease owners and the local user, and liveness checks of workers on this host."""

import getpass
import socket
import sys
import uuid

import psutil

_START_TIME_TOLERANCE_SECONDS = 2


def get_worker_name(pid: int | None = None) -> str:
    """Return `host:pid:start_time` of a process, by default the current one.

    The start time distinguishes the process from a later one that reuses its pid.
    """
    process = psutil.Process(pid)
    return f"{socket.gethostname()}:{process.pid}:{round(_get_start_time(process))}"


def create_lease_owner(worker: str) -> str:
    """Return `token worker`, which is unique to one acquisition of a lease.

    With the random token, an abandoned task cannot write after another task of the same worker has taken the lease.
    """
    return f"{uuid.uuid4().hex} {worker}"


def is_lease_abandoned(owner: str, worker: str | None = None) -> bool:
    """Return whether the lease of `owner` may be taken before it expires.

    That is so if its process on this host has died, or if it belongs to the calling `worker`: a worker never runs two
    tasks on one device, so such a lease is left over from an earlier task.
    """
    owner_worker = owner.split(" ", 1)[-1]
    return owner_worker == worker or is_dead_local_process(owner_worker)


def is_dead_local_process(worker: str) -> bool:
    """Return whether `worker` names a process of this host that has exited. For another host, return False."""
    host, *process_fields = worker.rsplit(":", 2)
    if host != socket.gethostname():
        return False
    pid, start_time = process_fields
    try:
        process = psutil.Process(int(pid))
        if process.status() == psutil.STATUS_ZOMBIE:
            return True
        return abs(_get_start_time(process) - int(start_time)) > _START_TIME_TOLERANCE_SECONDS  # the pid was reused
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def _get_start_time(process: psutil.Process) -> float:
    """Return seconds since boot on Linux, where `create_time` shifts when the clock is set; else a Unix time."""
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def get_local_user() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container's uid may have no user name
        return "local user"

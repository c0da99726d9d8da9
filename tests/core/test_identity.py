import sys

import psutil
import pytest

from monitor.core.identity import get_worker_name, is_dead_local_process


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux does a process's start time shift with the clock")
def test_clock_change_does_not_make_process_look_dead(monkeypatch):
    name, boot_time = get_worker_name(), psutil.boot_time()
    monkeypatch.setattr("psutil._pslinux.boot_time", lambda: boot_time + 3600)
    assert get_worker_name() == name
    assert not is_dead_local_process(name)


def test_process_with_reused_pid_counts_as_dead():
    host_and_pid, _, start_time = get_worker_name().rpartition(":")
    assert is_dead_local_process(f"{host_and_pid}:{int(start_time) - 10}")

"""Commands, analysis subprocesses and workers receive SIGKILL."""

import random
import signal
from collections import Counter

import psutil

from monitor.storage.leases import DEVICE_LEASE
from monitor.worker.run import run_job
from tests.fault_injection.environment import (
    DEFAULT_DETECTORS,
    FAULTY_DETECTORS,
    FIRST_PUMP_SIGNAL_COUNT,
    TIMEOUT_SECONDS,
    assert_terminates_cleanly,
    wait_for,
    with_variants,
)
from tests.fault_injection.subprocesses import RUN_PHASES, CommandProcess
from tests.support.commands import wait_for_exit
from tests.support.postgres import find_free_port
from tests.support.pumps import run_query

pytestmark = with_variants("small-sqlite")


def test_random_kills_do_not_change_results(environment):
    """Repeat `ingest` and `run` after each kill until they finish, on new databases until each phase has its kills."""
    kills_per_phase, detectors = (2, ("relation",)) if environment.is_small else (25, DEFAULT_DETECTORS)
    generator, kill_counts = random.Random(0), Counter()
    commands = [["ingest", file] for file in environment.files] + [["run", "--processes", 0]]
    baseline = CommandProcess(environment, environment.create_site(detectors, []), commands)
    expected_seconds = baseline.wait_or_kill()
    assert baseline.wait_for_error() is None

    def make_kill_condition(phase):
        delay = generator.uniform(0, expected_seconds[phase] / 3)
        return lambda seconds_by_phase: kill_counts[phase] < kills_per_phase and seconds_by_phase[phase] > delay

    while any(kill_counts[phase] < kills_per_phase for phase in ("loading", *RUN_PHASES)):
        site, success_count = environment.create_site(detectors, []), 0
        while success_count < len(commands):
            if success_count < len(environment.files):
                target_phase, next_commands = "loading", commands[success_count:-1]
            else:
                target_phase, next_commands = min(RUN_PHASES, key=kill_counts.__getitem__), commands[-1:]
            process = CommandProcess(environment, site, next_commands)
            seconds_by_phase = process.wait_or_kill(make_kill_condition(target_phase))
            if process.was_killed:
                kill_counts[process.phase] += 1  # it may have left `target_phase` by then
            else:
                assert process.wait_for_error() is None
                # The delay was too long. The baseline's times may include Numba's compilation.
                expected_seconds[target_phase] = max(seconds_by_phase[target_phase], expected_seconds[target_phase] / 4)
            success_count += process.success_count
            environment.assert_files_loaded_atomically(site, success_count, detectors)
        environment.assert_matches_reference(site, detectors)
    print(f"Kills by phase: {dict(kill_counts)}")


def test_killed_subprocess_is_retried_and_none_outlives_killed_run(environment):
    site = environment.create_site(FAULTY_DETECTORS)
    environment.inject_fault("hang", FIRST_PUMP_SIGNAL_COUNT)
    run = environment.start_monitor(site, "run", "--processes", 2)
    psutil.Process(wait_for(environment.list_faulted_pids)[0]).kill()
    wait_for(lambda: len(environment.list_faulted_pids()) == 2)
    descendants = psutil.Process(run.pid).children(recursive=True)
    assert not any(site.location in argument for process in descendants for argument in process.cmdline())
    run.kill()
    wait_for_exit(descendants)
    environment.clear_fault()
    assert run_job(site) == []
    environment.assert_matches_reference(site, FAULTY_DETECTORS)


def test_server_replaces_its_worker_and_takes_it_down_on_exit(environment):
    """Each signal arrives during a fit. The full variant also freezes a worker, and kills a server."""
    site = environment.create_site(FAULTY_DETECTORS)

    def start_server(fault):
        environment.inject_fault(fault)
        return environment.start_monitor(site, "serve", "--port", find_free_port(), MONITOR_PROCESSES="1")

    def wait_for_fitting_worker():
        earlier_fault_count = len(environment.list_faulted_pids())
        new_pids = wait_for(lambda: environment.list_faulted_pids()[earlier_fault_count:])
        return psutil.Process(new_pids[0]).parent()

    server = start_server("block")
    for signal_number in [signal.SIGKILL] if environment.is_small else [signal.SIGKILL, signal.SIGSTOP]:
        worker = wait_for_fitting_worker()
        worker_tree = [worker, *worker.children()]
        worker.send_signal(signal_number)
        wait_for_exit(worker_tree, TIMEOUT_SECONDS)
    wait_for_fitting_worker()
    assert_terminates_cleanly(server)
    assert not run_query(site, DEVICE_LEASE.get_active_owners)
    if not environment.is_small:
        server = start_server("hang")
        worker = wait_for_fitting_worker()
        worker_tree = [worker, *worker.children()]
        server.kill()
        wait_for_exit(worker_tree)
        assert not run_query(site, DEVICE_LEASE.get_active_owners)
    environment.clear_fault()
    assert run_job(site) == []
    environment.assert_matches_reference(site, FAULTY_DETECTORS)

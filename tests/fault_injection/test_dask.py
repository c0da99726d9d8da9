"""A Dask worker or the scheduler is killed. tests/worker/executors/test_cluster.py covers both in the normal suite."""

import psutil

from monitor.status import list_failure_messages
from tests.fault_injection.dask_cluster import start_scheduler, start_workers
from tests.fault_injection.environment import FAULTY_DETECTORS, TIMEOUT_SECONDS, is_idle, wait_for, with_variants
from tests.support.commands import wait_for_exit
from tests.support.postgres import find_free_port
from tests.support.pumps import read_rows, run_query

pytestmark = with_variants(soak=("small-sqlite", "full-sqlite", "full-postgres"))


def test_other_dask_worker_takes_over_from_killed_one(environment):
    detectors = (*FAULTY_DETECTORS, "tcga")
    _, address = start_scheduler(environment)
    killed_worker, _ = start_workers(environment, address, [], [])
    site = environment.create_site(detectors)
    environment.inject_fault("block")
    run = environment.start_monitor(site, "run", "--dask", address)
    wait_for(lambda: len(set(environment.list_faulted_pids())) == 2)
    [analysis_process] = psutil.Process(killed_worker.pid).children()
    killed_worker.kill()
    wait_for_exit([analysis_process])
    environment.clear_fault()
    assert run.wait(TIMEOUT_SECONDS) == 0, run.read_output()
    environment.assert_matches_reference(site, detectors)
    expected_processors = [row.name for row in read_rows(environment.get_reference_site(detectors), "processors")]
    assert [row.name for row in read_rows(site, "processors")] == expected_processors != []


def test_worker_resumes_after_dask_scheduler_restarts(environment):
    port, site = find_free_port(), environment.create_site(FAULTY_DETECTORS)
    scheduler, address = start_scheduler(environment, port)
    start_workers(environment, address, [])
    environment.inject_fault("block")
    worker = environment.start_monitor(site, "worker", "--dask", address)
    wait_for(environment.list_faulted_pids)
    scheduler.kill()
    [failure] = wait_for(lambda: run_query(site, list_failure_messages))
    assert "Dask" in failure
    environment.clear_fault()
    start_scheduler(environment, port)
    start_workers(environment, address, [])  # Dask's workers exit with their scheduler
    wait_for(lambda: is_idle(site) and not run_query(site, list_failure_messages))
    worker.terminate()
    assert worker.wait(TIMEOUT_SECONDS) == 0, worker.read_output()
    environment.assert_matches_reference(site, FAULTY_DETECTORS)

"""A real Dask scheduler with two workers, of which one declares a GPU."""

import socket
from contextlib import closing

import psutil
import pytest

from monitor.core.enums import Stage
from monitor.errors import Refusal
from monitor.status import list_failure_messages
from monitor.storage.database import Database
from monitor.storage.runs import start_run
from monitor.worker.executors import cluster
from monitor.worker.executors.cluster import DaskExecutor, _get_package_version, _run_on_dask_worker
from monitor.worker.run import run_job
from monitor.worker.task import Task, TaskStatus
from tests.fault_injection.dask_cluster import start_scheduler, start_workers
from tests.fault_injection.environment import FAULTY_DETECTORS, create_environment
from tests.support.commands import wait_for_exit, wait_until
from tests.support.postgres import find_free_port
from tests.support.pumps import load_readings, make_pump_readings, on_sqlite, run_query, run_statement


def test_routes_gpu_tasks_and_handles_loss_of_workers_and_scheduler(postgres, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0)
    with create_environment(postgres.replace("monitor@", "monitor:hush-hush@"), is_small=True) as environment:
        site, other_site = environment.create_site(FAULTY_DETECTORS), environment.create_site(FAULTY_DETECTORS)
        scheduler, address = start_scheduler(environment)
        cpu_worker, gpu_worker = start_workers(
            environment, address, [], ["--resources", "GPU=1"], MONITOR_DB=site.location
        )
        executor = environment.exit_stack.enter_context(closing(DaskExecutor(address)))
        assert (executor.get_slot_count(Stage.FAST), executor.get_slot_count(Stage.SLOW)) == (2, 1)

        run_id = run_statement(site, start_run, "here:1:1", "command", False)
        slow_task = Task(run_id, "here:1:1", 1, Stage.SLOW, (), 20)
        for future in [executor.submit(site, slow_task, print) for _ in range(4)]:
            assert future.result(60).status is TaskStatus.DONE
        assert not psutil.Process(cpu_worker.pid).children()
        [process] = psutil.Process(gpu_worker.pid).children()

        def kill_gpu_worker_during_fit(activity, fraction):
            if process.pid in environment.list_faulted_pids() and gpu_worker.poll() is None:
                gpu_worker.kill()
                wait_for_exit([process])
                environment.clear_fault()

        environment.inject_fault("block")
        assert run_job(site, progress=kill_gpu_worker_during_fit, executor=executor) == []
        assert gpu_worker.wait(1)
        environment.assert_matches_reference(site, FAULTY_DETECTORS)
        assert executor.submit(site, slow_task, print).result(60).status is TaskStatus.DONE  # no GPU is left

        with pytest.raises(Refusal, match=r"is not the database of this run\. Each Dask worker must reach"):
            run_job(other_site, executor=executor)
        assert "hush-hush" not in scheduler.read_output() + cpu_worker.read_output() + gpu_worker.read_output()

        cpu_worker.kill()
        wait_until(lambda: executor.get_slot_count(Stage.FAST) == 0)
        monkeypatch.setattr(cluster, "_NO_WORKER_TIMEOUT_SECONDS", 1)
        with pytest.raises(Refusal, match="has no workers"):
            run_job(other_site, executor=executor)

        scheduler.kill()
        monkeypatch.setattr(cluster, "_NO_WORKER_TIMEOUT_SECONDS", 600)
        monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
        with pytest.raises(Refusal, match="Cannot reach a Dask scheduler"):
            run_job(other_site, executor=executor)


@pytest.mark.parametrize("new_location", ["postgres"], indirect=True)
def test_location_sent_to_cluster_has_no_password(new_location):
    location = new_location().replace("postgresql", "postgresql+psycopg")
    location_with_password = f"{location.replace('monitor@', 'monitor:hush@')}?password=hush&sslmode=disable"
    with closing(Database(location_with_password)) as database:
        assert database.location_without_password == f"{location}?sslmode=disable"


def test_dask_worker_refuses_remote_sqlite_file_and_other_version(tmp_path):
    task, file, version = Task(1, "here:1:1", 1, Stage.FAST, (), 20), tmp_path / "plant.db", _get_package_version()
    assert "cannot share a SQLite file on far" in str(_run_on_dask_worker(str(file), "far", version, task, 9))
    assert "not 0.0.0" in str(_run_on_dask_worker(str(file), socket.gethostname(), "0.0.0", task, 9))
    with pytest.raises(Refusal, match="No such file"):
        Database(file, for_analysis=True)
    assert not file.exists()


@on_sqlite
def test_unreachable_scheduler_is_reported_until_a_run_succeeds(site, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    executor = DaskExecutor(f"127.0.0.1:{find_free_port()}")
    assert run_job(site, scheduled=True, executor=executor) == []  # without pending work, it does not connect
    load_readings(site, make_pump_readings(2))
    with pytest.raises(Refusal, match="Cannot reach a Dask scheduler"):
        run_job(site, scheduled=True, executor=executor)
    assert "Cannot reach" in run_query(site, list_failure_messages)[0]
    assert run_job(site) == []

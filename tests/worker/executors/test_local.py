from contextlib import closing

import psutil
import pytest

from monitor.core.enums import Stage
from monitor.worker.circuit_breaker import CircuitBreaker
from monitor.worker.executors import process_pool
from monitor.worker.executors.factory import create_executor
from monitor.worker.executors.local import LocalExecutor
from monitor.worker.run import run_job
from tests.support.commands import wait_for_exit
from tests.support.pumps import get_time, load_readings, make_pump_readings, on_sqlite, read_export, select_before


def list_analysis_pids():
    running = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child.pid for child in running if "monitor.worker.subprocess_main" in child.cmdline()]


@on_sqlite
def test_subprocess_starts_lazily_and_is_reused_until_it_dies_or_exceeds_memory_limit(site, monkeypatch):
    with closing(LocalExecutor(2)) as executor:

        def analyse_until(day):
            load_readings(site, select_before(make_pump_readings(5), get_time(day)))
            assert run_job(site, executor=executor) == []
            assert len(read_export(site, "states")) == day * 24 - 1
            return list_analysis_pids()

        assert run_job(site, executor=executor) == list_analysis_pids() == []
        [first_pid] = analyse_until(1)
        assert analyse_until(2) == [first_pid]
        psutil.Process(first_pid).kill()
        wait_for_exit([psutil.Process(first_pid)])
        monkeypatch.setattr(
            CircuitBreaker, "record_failure", lambda *_: pytest.fail("an idle process's death was counted as a crash")
        )
        [second_pid] = analyse_until(3)
        assert second_pid != first_pid
        monkeypatch.setattr(process_pool, "_MAX_BYTES_FOR_NEXT_RUN", 1)
        assert analyse_until(4) not in ([], [second_pid])
        monkeypatch.setattr(process_pool, "_MAX_IDLE_BYTES", 1)
        assert analyse_until(5) == []


@on_sqlite
def test_process_started_by_warm_up_runs_the_first_task(site):
    with closing(LocalExecutor(2)) as executor:
        executor.warm_up()
        load_readings(site, make_pump_readings(1))
        [pid] = list_analysis_pids()
        assert run_job(site, executor=executor) == []
        assert list_analysis_pids() == [pid]


@pytest.mark.slow
@on_sqlite
def test_subprocess_is_reusable_after_all_default_detectors(new_database):
    with closing(LocalExecutor(1)) as executor:
        database = new_database()
        load_readings(database, make_pump_readings(28))
        assert run_job(database, executor=executor) == []
        assert "tcga" in set(read_export(database, "scores")["detector"])
        assert len(list_analysis_pids()) == 1


def test_process_count_option_selects_the_slots(monkeypatch):
    monkeypatch.setattr("monitor.worker.executors.factory.get_default_process_count", lambda: 5)
    assert [create_executor(count, None, 9).get_slot_count(Stage.FAST) for count in (None, 3, 0)] == [5, 3, 1]

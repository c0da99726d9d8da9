"""A detector raises, exits, crashes its process, or never returns."""

from contextlib import closing

import psutil

from monitor.storage.runs import expire_timeout_backoffs
from monitor.worker.executors import process_pool
from monitor.worker.executors.local import LocalExecutor
from monitor.worker.run import run_job
from tests.fault_injection.environment import FAULTY_DETECTORS, FIRST_PUMP_SIGNAL_COUNT, with_variants
from tests.support.pumps import read_export, read_rows, run_statement

EXPECTED_ERROR_BY_FAULT = {
    "raise": "ArithmeticError: injected fault",
    "exit": "sys.exit(3)",
    "crash": "ended with code 70",
    "hang": "ended after 300 s",
}


@with_variants("small-sqlite")
def test_failing_detector_is_isolated_and_recovers(environment, monkeypatch):
    reference_scores = read_export(environment.get_reference_site(FAULTY_DETECTORS), "scores")
    is_affected = (reference_scores["device"] == "pump-0") & (reference_scores["detector"] == "faulty")
    unaffected_scores = reference_scores[~is_affected].reset_index(drop=True)

    def shorten_timeout_while_hanging(activity, fraction):
        """Speed up the timeout only while the detector hangs, so that no healthy call can exceed it."""
        new_pids = environment.list_faulted_pids()[earlier_fault_count:]
        is_hanging = fault == "hang" and any(map(psutil.pid_exists, new_pids))
        monkeypatch.setattr(process_pool, "_TICK_SECONDS", 0.001 if is_hanging and environment.is_small else 1)

    with closing(LocalExecutor(1 if environment.is_small else 2)) as executor:
        for fault, expected_error in EXPECTED_ERROR_BY_FAULT.items():
            site = environment.create_site(FAULTY_DETECTORS)
            earlier_fault_count = len(environment.list_faulted_pids())
            environment.inject_fault(fault, FIRST_PUMP_SIGNAL_COUNT)
            [failure] = run_job(site, progress=shorten_timeout_while_hanging, executor=executor)
            assert failure.startswith("pump-0: faulty failed")
            assert expected_error in failure
            assert read_export(site, "scores").equals(unaffected_scores)

            # An exception is retried in each run. A crash or a timeout starts a backoff.
            fault_count = len(environment.list_faulted_pids())
            assert run_job(site, executor=executor) == [failure]
            assert len(environment.list_faulted_pids()) == fault_count + (fault in ("raise", "exit"))

            environment.clear_fault()
            run_statement(site, expire_timeout_backoffs)
            assert run_job(site, executor=executor) == read_rows(site, "stalls") == []
            environment.assert_matches_reference(site, FAULTY_DETECTORS)

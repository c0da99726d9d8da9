"""Several workers, or many reviewers, use one database at once."""

import os
import random
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil

from monitor.core.time import get_current_time
from monitor.review.verdicts import record_verdict
from monitor.storage.devices import update_device
from monitor.storage.leases import DEVICE_LEASE
from monitor.worker.run import run_job
from tests.fault_injection.environment import (
    FAULTY_DETECTORS,
    TIMEOUT_SECONDS,
    assert_same_exports,
    assert_terminates_cleanly,
    is_idle,
    load_files,
    wait_for,
    with_variants,
)
from tests.support.pumps import dump_tables, get_time, read_export, read_rows, run_query, run_statement, select_before


@with_variants("small-postgres")
def test_three_workers_share_devices(environment):
    site = environment.create_site(FAULTY_DETECTORS)
    environment.inject_fault("block")
    workers = [environment.start_monitor(site, "worker", "--processes", 1) for _ in range(3)]
    wait_for(lambda: len(read_rows(site, "workers")) == 3)
    wait_for(lambda: len(set(environment.list_faulted_pids())) == min(3, len(environment.files)))
    environment.clear_fault()
    wait_for(lambda: is_idle(site))
    for worker in workers:
        assert_terminates_cleanly(worker)
    environment.assert_matches_reference(site, FAULTY_DETECTORS)


@with_variants("small-postgres")
def test_frozen_run_stores_nothing_after_its_lease_expires(environment):
    early_readings = {name: select_before(readings, get_time(17)) for name, readings in environment.readings.items()}
    site = environment.create_site(FAULTY_DETECTORS, environment.write_files("early", early_readings))
    environment.inject_fault("block")
    frozen_run = environment.start_monitor(site, "run", "--processes", 1)
    wait_for(environment.list_faulted_pids)
    with site.write():  # otherwise it might freeze holding SQLite's write lock, which only its exit releases
        os.killpg(frozen_run.pid, signal.SIGSTOP)
        wait_for(lambda: psutil.Process(frozen_run.pid).status() == psutil.STATUS_STOPPED)
    environment.clear_fault()
    [leased_device_id] = run_query(site, DEVICE_LEASE.get_active_owners)
    if environment.is_small:
        run_statement(site, update_device, leased_device_id, lease_until=get_current_time() - timedelta(seconds=1))
    while run_query(site, DEVICE_LEASE.get_active_owners):
        time.sleep(5)

    load_files(site, environment.files)
    assert run_job(site, scheduled=True) == []
    environment.assert_matches_reference(site, FAULTY_DETECTORS)
    expected_tables = dump_tables(site)
    os.killpg(frozen_run.pid, signal.SIGCONT)
    # Postgres terminates a session that stays idle in a transaction, and the run then fails.
    assert frozen_run.wait(TIMEOUT_SECONDS) == 0 or "is not available" in frozen_run.read_output()
    assert dump_tables(site) == expected_tables


@with_variants("small-sqlite")
def test_no_verdict_is_lost_while_history_is_loaded_and_analysed(environment):
    detectors = ("relation",)
    recent_start = get_time(1 if environment.is_small else 7)  # before the outage, so that there is an event
    recent_readings = {name: frame[frame.index >= recent_start] for name, frame in environment.readings.items()}
    recent_files = environment.write_files("recent", recent_readings)
    site = environment.create_site(detectors, recent_files)
    reference_site = environment.create_site(detectors, recent_files, sqlite_directory=environment.directory)
    for database in (site, reference_site):
        assert run_job(database) == []
        run_statement(database, record_verdict, read_export(database, "events")["id"].tolist(), "fault", "first", {})
    event_ids = read_export(site, "events")["id"].tolist()
    stop_requested, latencies = threading.Event(), []

    def record_verdicts(reviewer_index):
        """Record at least one verdict. Return the id and the note of each label."""
        generator, labels = random.Random(reviewer_index), []
        while not (stop_requested.wait(generator.uniform(0, 4)) and labels):
            author, note = f"reviewer {reviewer_index}", f"{reviewer_index}/{len(labels)}"
            event_id, started_at = generator.choice(event_ids), time.monotonic()
            [label_id] = run_statement(site, record_verdict, [event_id], "fault", author, {"note": note})
            latencies.append(time.monotonic() - started_at)
            labels.append((label_id, note))
        return labels

    reviewer_count = 4 if environment.is_small else 20
    with ThreadPoolExecutor(reviewer_count) as pool:
        futures = [pool.submit(record_verdicts, index) for index in range(reviewer_count)]
        try:
            for command in (["ingest", *environment.files], ["run", "--processes", 2]):
                process = environment.start_monitor(site, *command)
                assert process.wait() == 0, process.read_output()
        finally:
            stop_requested.set()
    stored_labels = {(label.id, label.note) for label in read_rows(site, "labels") if label.author != "first"}
    assert stored_labels == {label for future in futures for label in future.result()}
    load_files(reference_site, environment.files)
    assert run_job(reference_site) == []
    assert_same_exports(site, reference_site)
    print(f"{len(latencies)} verdicts; median {statistics.median(latencies):.2f} s, maximum {max(latencies):.2f} s")

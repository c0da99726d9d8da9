"""The database crashes, runs out of disk space, or holds corrupt models."""

import os
import random
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.errors import DatabaseUnavailableError
from monitor.storage import schema
from monitor.worker.run import run_job
from tests.fault_injection.environment import (
    DEFAULT_DETECTORS,
    FAULTY_DETECTORS,
    assert_terminates_cleanly,
    is_idle,
    load_files,
    wait_for,
    with_variants,
)
from tests.fault_injection.subprocesses import CommandProcess
from tests.support.postgres import run_postgres_server
from tests.support.pumps import get_time, label_span, read_rows, select_before


def add_neutral_label(site):
    """Add a label that changes no result, and return its id."""
    return label_span(site, get_time(1), get_time(2), "unsure", "pump-0")


@with_variants("small-postgres", soak=["full-postgres"])
def test_worker_survives_postgres_crashes(environment):
    """A dedicated server crashes just after each load and label: first during a fit, then at random times."""
    server, generator = environment.exit_stack.enter_context(run_postgres_server()), random.Random(0)
    site = environment.create_site(FAULTY_DETECTORS, environment.files[:1], server.url)
    environment.inject_fault("block")
    worker = environment.start_monitor(site, "worker", "--processes", 2)
    wait_for(environment.list_faulted_pids)
    label_ids = []
    for crash_index, file in enumerate(environment.files[1:]):
        load_files(site, [file])
        if crash_index > 0:
            wait_for(lambda: any(device.lease_owner for device in read_rows(site, "devices")) or is_idle(site))
            time.sleep(generator.uniform(0, 0.5))
        label_ids.append(add_neutral_label(site))
        server.crash()
        environment.clear_fault()
        time.sleep(1)
        server.start()
    wait_for(lambda: is_idle(site))
    assert_terminates_cleanly(worker)
    assert "is not available" in worker.read_output()
    assert [label.id for label in read_rows(site, "labels")] == label_ids
    environment.assert_matches_reference(site, FAULTY_DETECTORS)


@with_variants("small-sqlite")
def test_full_disk_is_refused_and_loses_nothing(environment):
    """Repeat `ingest` and `run` with 30% more space each time, until they succeed.

    The full variant fills a tmpfs, which needs root. The small one limits the size of the SQLite file instead.
    """
    detectors = ("relation",)
    commands = [["ingest", file] for file in environment.files] + [["run", "--processes", 0]]
    with ExitStack() as exit_stack:
        disk = None if environment.is_small else exit_stack.enter_context(mount_tmpfs())
        server = exit_stack.enter_context(run_postgres_server(disk)) if environment.postgres_url else None
        site = environment.create_site(detectors, [], server and server.url, None if server else disk)
        exit_stack.callback(site.close)
        success_count, free_bytes, refused_commands, label_ids = 0, 40_000, [], []
        while success_count < len(commands):
            with fill_disk(disk, free_bytes) if disk else nullcontext():
                max_file_size = None if disk else free_bytes
                process = CommandProcess(environment, site, commands[success_count:], max_file_size)
                if error := process.wait_for_error():
                    assert "is not available" in error or "Cannot open" in error
                    refused_commands.append("ingest" if process.phase == "loading" else "run")
                success_count += process.success_count
                if success_count:
                    with suppress(DatabaseUnavailableError):
                        label_ids.append(add_neutral_label(site))
            if server:  # Postgres shuts down when it has no space for its write-ahead log
                server.crash()
                server.start()
            environment.assert_files_loaded_atomically(site, success_count, detectors)
            free_bytes = int(free_bytes * 1.3)
        assert set(refused_commands) == {"ingest", "run"}
        assert {label.id for label in read_rows(site, "labels")} >= set(label_ids)
        environment.assert_matches_reference(site, detectors)
    print(f"{len(refused_commands)} refusals")


@contextmanager
def mount_tmpfs():
    with TemporaryDirectory() as directory:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", directory], check=True)
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(disk, free_bytes):
    usage, filler_path = os.statvfs(disk), disk / "filler"
    with filler_path.open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, usage.f_bavail * usage.f_frsize - free_bytes)
    try:
        yield
    finally:
        filler_path.unlink()


@with_variants("small-postgres")
def test_corrupt_models_are_refitted_identically(environment):
    """Every model is corrupted, in a different way on each device, before the last day's readings arrive."""
    detectors = ("relation",) if environment.is_small else DEFAULT_DETECTORS
    last_day = get_time(environment.day_count - 1)
    early_readings = {name: select_before(readings, last_day) for name, readings in environment.readings.items()}
    site = environment.create_site(detectors, environment.write_files("early", early_readings))
    assert run_job(site) == []
    corruption_by_device_id = {1: flip_bit_in_digit, 2: lambda data: data[:99], 3: lambda data: b""}
    models = read_rows(site, "models")
    with site.write() as connection:
        for model in models:
            key_conditions = [column == model._mapping[column] for column in schema.models.primary_key]
            corrupt_data = corruption_by_device_id[model.device_id](model.data)
            connection.execute(schema.models.update().where(*key_conditions), {"data": corrupt_data})
    load_files(site, environment.files)
    assert run_job(site) == []
    environment.assert_matches_reference(site, detectors)
    assert read_rows(site, "models") == read_rows(environment.get_reference_site(detectors), "models")
    print(f"{len(models)} models")


def flip_bit_in_digit(data):
    """The result is another digit, so a JSON model still parses and only its checksum reveals the change."""
    index = re.search(rb"[2-9]", data).start()
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]

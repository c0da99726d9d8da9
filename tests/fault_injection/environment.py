"""What the fault-injection scenarios share: readings in files, databases, a reference run, and subprocesses."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from unittest.mock import patch

import pandas as pd
import psutil
import pytest

from monitor.analysis.backlog import list_pending_devices
from monitor.core.enums import Stage
from monitor.core.process import get_import_environment
from monitor.errors import DatabaseUnavailableError
from monitor.ingest.files import load_file
from monitor.pipeline.registry import DETECTOR_SPECS, register_plugins
from monitor.storage.database import Database
from monitor.storage.devices import list_devices
from monitor.storage.runs import list_unfinished_runs
from monitor.worker.run import run_job
from tests.fault_injection.faulty_detector import CONTROL_DIRECTORY_VARIABLE, FAULT_FILE, PID_FILE, FaultyDetector
from tests.support.commands import MONITOR_COMMAND, wait_for_exit, wait_until
from tests.support.postgres import execute_admin_statement
from tests.support.pumps import (
    RESULT_EXPORTS,
    add_overheating,
    change_settings,
    drop_period,
    get_time,
    make_pump_readings,
    read_export,
    run_query,
)

DEFAULT_DETECTORS = ()
FAULTY_DETECTORS = ("relation", "faulty")
FIRST_PUMP_SIGNAL_COUNT = 5  # the other pumps have 4, so a fault can be limited to pump-0
TIMEOUT_SECONDS = 600  # only a failing scenario waits this long


def with_variants(default=None, soak=("full-sqlite", "full-postgres")):
    """Parametrize a scenario's `environment` with variants named SIZE-DATABASE.

    The variant `default` is part of the normal suite. Those in `soak` run only with `make test-faults`.
    """
    variants = [default] if default else []
    variants += [pytest.param(variant, marks=pytest.mark.soak) for variant in soak]
    return pytest.mark.parametrize("environment", variants, indirect=True)


class FaultEnvironment:
    """Two pumps with 18 days of readings if `is_small`, else three with 30. Without `postgres_url` it uses SQLite."""

    def __init__(self, directory, exit_stack, postgres_url, is_small):
        self.directory = directory
        self.exit_stack = exit_stack
        self.postgres_url = postgres_url
        self.is_small = is_small
        self.day_count = 18 if is_small else 30
        self.readings = {f"pump-{index}": self._make_readings(index) for index in range(2 if is_small else 3)}
        self.files = self.write_files("all", self.readings)
        self._reference_sites = {}
        self._processes = []

    def _make_readings(self, index):
        """Each pump overheats every 11 days, and all share one outage."""
        readings = drop_period(make_pump_readings(self.day_count, seed=index), get_time(8), 6)
        for day in range(16, self.day_count, 11):
            readings = add_overheating(readings, get_time(day, index))
        if index == 0:
            return readings.assign(speed=make_pump_readings(self.day_count, seed=99)["flow"] * 14)
        return readings

    def write_files(self, directory_name, readings_by_device):
        directory = self.directory / directory_name
        directory.mkdir(exist_ok=True)
        for device, readings in readings_by_device.items():
            readings.to_csv(directory / f"{device}.csv", index_label="time")
        return [directory / f"{device}.csv" for device in readings_by_device]

    def create_site(self, detectors, files=None, postgres_url=None, sqlite_directory=None):
        """Return a new database with `files` loaded, by default all. The last two arguments override its location."""
        name = f"fault_{uuid.uuid4().hex}"
        postgres_url = postgres_url or self.postgres_url
        if postgres_url and not sqlite_directory:
            execute_admin_statement(postgres_url, f"CREATE DATABASE {name}")
            location = f"{postgres_url}/{name}"
        else:
            location = (sqlite_directory or self.directory) / f"{name}.db"
        site = self.exit_stack.enter_context(closing(Database(location)))
        change_settings(site, **({"detectors": list(detectors), "voters": ["relation"]} if detectors else {}))
        load_files(site, self.files if files is None else files)
        return site

    def get_reference_site(self, detectors):
        """Return a SQLite database with the results of a run without faults."""
        if detectors not in self._reference_sites:
            self._reference_sites[detectors] = site = self.create_site(detectors, sqlite_directory=self.directory)
            assert run_job(site) == []
            assert len(read_export(site, "events", kind="process")) >= len(self.files)
        return self._reference_sites[detectors]

    def assert_matches_reference(self, site, detectors):
        assert_same_exports(site, self.get_reference_site(detectors))

    def assert_files_loaded_atomically(self, site, acknowledged_count, detectors):
        """The first `acknowledged_count` files are stored, and each other one is either complete or absent."""
        device_names = {device.name for device in run_query(site, list_devices)}
        assert device_names >= {file.stem for file in self.files[:acknowledged_count]}
        if device_names:
            reference = read_export(self.get_reference_site(detectors), "readings")
            expected = reference[reference["device"].isin(device_names)].reset_index(drop=True)
            assert read_export(site, "readings").equals(expected)

    def inject_fault(self, kind, signal_count=None):
        """Make each fit of the faulty detector fail, or only those on a device with `signal_count` signals."""
        temporary_path = self.directory / f"{FAULT_FILE}.new"  # a reader must never see a partial file
        temporary_path.write_text(json.dumps({"kind": kind, "signal_count": signal_count}))
        temporary_path.replace(self.directory / FAULT_FILE)

    def clear_fault(self):
        (self.directory / FAULT_FILE).unlink(missing_ok=True)

    def list_faulted_pids(self):
        """Return the pid of each fit that has triggered a fault, oldest first."""
        return [int(line) for line in (self.directory / PID_FILE).read_text().split()]

    def start_process(self, *command, **variables):
        """Start `command` in a new process group, with the environment `variables`. It is killed at the end."""
        log_file = self.exit_stack.enter_context(TemporaryFile("w+"))  # noqa: SIM115
        process = _LoggedProcess(list(map(str, command)), log_file, os.environ | get_import_environment() | variables)
        self.exit_stack.callback(process.kill_tree)
        self._processes.append(process)
        return process

    def start_monitor(self, site, *arguments, **variables):
        return self.start_process(*MONITOR_COMMAND, *arguments, MONITOR_DB=site.location, **variables)

    def print_process_outputs(self):
        for process in self._processes:
            print("Output of", *process.args, f"\n{process.read_output()[-3000:]}", file=sys.stderr)


class _LoggedProcess(subprocess.Popen):
    def __init__(self, arguments, log_file, variables):
        self._log_file = log_file
        super().__init__(arguments, stdout=log_file, stderr=log_file, env=variables, start_new_session=True)

    def read_output(self):
        return os.pread(self._log_file.fileno(), 10**7, 0).decode()  # a seek would move the process's write position

    def kill_tree(self):
        if self.poll() is None:
            for process in (*psutil.Process(self.pid).children(recursive=True), self):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.wait()


@contextmanager
def create_environment(postgres_url=None, is_small=False):
    """Yield a `FaultEnvironment`, with the detector `faulty` installed for this process and its subprocesses."""
    with TemporaryDirectory() as directory_name, ExitStack() as exit_stack:
        directory = Path(directory_name)
        (directory / PID_FILE).touch()
        dist_info = directory / "plugin" / "faulty-1.dist-info"
        dist_info.mkdir(parents=True)
        (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
        entry_point = f"faulty = {FaultyDetector.__module__}:{FaultyDetector.__name__}"
        (dist_info / "entry_points.txt").write_text(f"[monitor.detectors]\n{entry_point}\n")
        repository_root = Path(__file__).parents[2]
        exit_stack.enter_context(patch.object(sys, "path", [*sys.path, str(dist_info.parent), str(repository_root)]))
        exit_stack.enter_context(patch.dict(os.environ, {CONTROL_DIRECTORY_VARIABLE: directory_name}))
        exit_stack.enter_context(patch.dict(DETECTOR_SPECS))
        register_plugins()
        yield FaultEnvironment(directory, exit_stack, postgres_url, is_small)


def wait_for(condition):
    """`wait_until` with the scenarios' longer timeout."""
    return wait_until(condition, TIMEOUT_SECONDS)


def load_files(site, files):
    for file in files:
        load_file(site, file, {})


def is_idle(site):
    """Return whether the database is available, no device has pending work, and no run is in progress."""
    with suppress(DatabaseUnavailableError), site.read() as connection:
        has_pending_work = any(list_pending_devices(connection, (), (), stage) for stage in Stage)
        return not (has_pending_work or list_unfinished_runs(connection))
    return False


def assert_same_exports(site, expected_site):
    """Compare exactly, except for event ids, which depend on the order in which devices finish."""
    for export_name in ("readings", *RESULT_EXPORTS):
        actual = _remove_event_ids(read_export(site, export_name))
        expected = _remove_event_ids(read_export(expected_site, export_name))
        pd.testing.assert_frame_equal(actual, expected, check_exact=True, obj=export_name)


def _remove_event_ids(frame):
    if "id" not in frame:
        return frame
    references = {f"Same outage as event {row.id}": f"{row.device} {row.start}" for row in frame.itertuples()}
    return frame.assign(set_aside=frame["set_aside"].replace(references)).drop(columns="id")


def assert_terminates_cleanly(process):
    """After SIGTERM, `process` exits with 0, logs no traceback, and leaves no descendant."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    assert process.wait(TIMEOUT_SECONDS) == 0, process.read_output()
    assert "Traceback" not in process.read_output(), process.read_output()
    wait_for_exit(descendants)

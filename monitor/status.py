"""The status of the site, its devices and its sources.

`monitor status` must return within a second, so nothing that this module imports may import pandas.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from monitor.core.enums import State
from monitor.core.formatting import format_count
from monitor.core.identity import is_dead_local_process
from monitor.core.time import get_current_time
from monitor.storage.checkpoints import get_changed_device_ids, get_checkpoint_errors
from monitor.storage.database import Connection
from monitor.storage.devices import Device, list_devices
from monitor.storage.event_counts import CandidateCounts, get_candidate_counts
from monitor.storage.imports import compute_settings_checksum, count_outdated_imports
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.runs import (
    Processor,
    Run,
    WorkerRecord,
    find_last_started_run,
    get_job_failures,
    list_live_workers,
    list_processors,
)
from monitor.storage.settings import get_site_settings
from monitor.storage.source_states import SourceState, get_source_states
from monitor.storage.watched_files import list_incomplete_files

WAITING_STATE = "waiting"  # the state of a device that has not been analysed yet
_STEP_TITLES = {"The pass": "The run"}  # by the stored name of a step of the job
RETIRED_STATE = "retired"  # stored in `devices.state`
WORKER_STOPPED_MESSAGE = "The worker was stopped during a run."  # stored in `runs.failures`
_MAX_MESSAGE_LENGTH = 1_000


# The site and its devices. The fields of these two classes are the keys of `status --json`.


@dataclass(frozen=True)
class DeviceStatus:
    name: str
    state: str  # of the latest hour
    last_data: datetime
    last_run: datetime | None
    up_to_date: bool  # it has no pending changes
    candidates: int
    failures: list[str]


@dataclass(frozen=True)
class SiteStatus:
    timezone: str
    worker_running: bool
    last_run: Run | None
    processors: list[Processor]  # on which neural detectors have run
    devices: list[DeviceStatus]
    failures: list[str]
    set_aside: dict[str, int]  # by source: the values that its server delivered and that were not stored


def get_site_status(connection: Connection) -> SiteStatus:
    failures = list_failures(connection)
    messages_by_device: dict[str | None, list[str]] = defaultdict(list)
    for failure in failures:
        messages_by_device[failure.device].append(failure.message)
    candidate_counts = get_candidate_counts(connection)
    changed_device_ids = get_changed_device_ids(connection)

    def build_device_status(device: Device) -> DeviceStatus:
        device_messages = messages_by_device[device.name]
        return DeviceStatus(
            name=device.name,
            state=State.FAILED.label if device_messages else device.state or WAITING_STATE,
            last_data=device.last_reading,
            last_run=device.last_run,
            up_to_date=device.id not in changed_device_ids,
            candidates=candidate_counts.get(device.id, CandidateCounts()).count,
            failures=device_messages,
        )

    last_run = _find_last_run(connection)
    site_messages = [failure.message for failure in failures]
    if last_run and WORKER_STOPPED_MESSAGE in last_run.failures:
        site_messages.append(WORKER_STOPPED_MESSAGE)
    return SiteStatus(
        timezone=get_site_settings(connection).timezone,
        worker_running=bool(list_running_workers(connection)),
        last_run=last_run,
        processors=list_processors(connection),
        devices=[build_device_status(device) for device in list_devices(connection)],
        failures=site_messages,
        set_aside={
            name: state.rejected_count for name, state in get_source_states(connection).items() if state.rejections
        },
    )


def list_running_workers(connection: Connection) -> list[WorkerRecord]:
    """Return the workers with a recent heartbeat, except those whose process on this host has died."""
    return [worker for worker in list_live_workers(connection) if not is_dead_local_process(worker.name)]


def is_run_abandoned(run: Run) -> bool:
    """Return whether the worker of an unfinished run is dead. On another host, it is once its leases have expired."""
    if not (run.worker and run.seen_at):
        return False
    return get_current_time() - run.seen_at > DEVICE_LEASE.duration or is_dead_local_process(run.worker)


def _find_last_run(connection: Connection) -> Run | None:
    """Return the last started run. An abandoned run is reported as finished with a failure."""
    run = find_last_started_run(connection)
    if run and not run.finished_at and is_run_abandoned(run):
        return replace(run, finished_at=run.started_at, activity="", failures=[WORKER_STOPPED_MESSAGE])
    return run


# Failures


@dataclass(frozen=True)
class Failure:
    device: str | None  # the device's name; None for a source, a watched file, or a step that serves all devices
    message: str


def list_failures(connection: Connection) -> list[Failure]:
    """Return the current failures of sources, watched files, the run's steps and devices, in that order."""
    source_states = get_source_states(connection)
    failures = [Failure(None, f"Source {name}: {state.error}") for name, state in source_states.items() if state.error]
    failures += [Failure(None, file.failure) for file in list_incomplete_files(connection) if file.failure]
    failures += [
        Failure(None, f"{_STEP_TITLES.get(step, step)} failed: {error}")
        for step, error in get_job_failures(connection).items()
    ]
    if errors_by_device := get_checkpoint_errors(connection):
        failures += [
            Failure(device.name, f"{device.name}: {step} failed: {error}")
            for device in list_devices(connection)
            for step, error in errors_by_device.get(device.id, {}).items()
        ]
    return [replace(failure, message=_truncate_message(failure.message)) for failure in failures]


def list_failure_messages(connection: Connection, device_names: Sequence[str] = ()) -> list[str]:
    """Return the messages of all failures, or only those of the devices in `device_names`."""
    failures = list_failures(connection)
    return [failure.message for failure in failures if not device_names or failure.device in device_names]


def _truncate_message(message: str) -> str:
    # SQLAlchemy appends the statement and all its parameters to an error's message.
    return message.partition("\n[SQL: ")[0][:_MAX_MESSAGE_LENGTH]


# Sources


@dataclass(frozen=True)
class SourceStatus:
    name: str
    kind: str
    location: str  # a URL or a directory; empty for a source that only holds options for uploaded files
    state: str  # "failed", "working", "waiting" (for its first pull) or "on request" (it has no location)
    pulled_at: datetime | None
    retry_at: datetime | None
    failures: list[str]
    notes: list[str]
    rejected_count: int  # of the values that a server delivered and that were not stored


def list_source_statuses(connection: Connection) -> list[SourceStatus]:
    """Return the status of each configured source, in order of name."""
    source_states, all_files = get_source_states(connection), list_incomplete_files(connection)
    site, statuses = get_site_settings(connection), []
    for name, source in sorted(site.sources.items()):
        source_state = source_states.get(name, SourceState(name))
        files = [file for file in all_files if file.source == name]
        failures = [source_state.error] if source_state.error else []
        failures += [file.failure for file in files if file.failure]
        notes = [
            f"{Path(file.path).name} is not finished; the rest follows when it is." for file in files if file.unfinished
        ]
        notes += [file.error for file in files if file.error and file.ignored]
        checksum = compute_settings_checksum(source.get_reading_settings(site.timezone))
        if outdated_count := count_outdated_imports(connection, name, checksum):
            notes.append(
                f"Earlier settings still apply to {format_count(outdated_count, 'import')}. Readings that the source "
                "no longer has, or whose hours are archived, stay as they are unless their import is undone."
            )
        status = SourceStatus(
            name=name,
            kind=source.kind,
            location=source.location,
            state=_classify_source(source_state, source.location, has_failures=bool(failures)),
            pulled_at=source_state.pulled_at,
            retry_at=source_state.due_at if source_state.error else None,
            failures=failures,
            notes=source_state.format_rejections() + notes + source_state.notes,
            rejected_count=source_state.rejected_count,
        )
        statuses.append(status)
    return statuses


def _classify_source(source_state: SourceState, location: str, has_failures: bool) -> str:
    if has_failures:
        return "failed"
    if source_state.pulled_at:
        return "working"
    return "waiting" if location else "on request"

"""The workers' own records: runs, heartbeats, processors in use, detector timeouts, and failed steps."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, func, select

from monitor.core.enums import Role
from monitor.core.time import EPOCH, get_current_time
from monitor.storage import schema
from monitor.storage.database import require_role
from monitor.storage.devices import has_device
from monitor.storage.rows import fetch_records, upsert_rows

HEARTBEAT_TIMEOUT = timedelta(seconds=45)
MAX_STORED_RUNS = 2_000
_WORKER_RETENTION = timedelta(days=30)
_PROCESSOR_RETENTION = timedelta(days=14)  # a GPU may be used only for the weekly refit

_runs, _workers, _processors = schema.runs.c, schema.workers.c, schema.processors.c
_timeouts, _job_failures = schema.timeout_records.c, schema.job_failures.c


# Runs


@dataclass(frozen=True)
class Run:
    """One run of the job, or a request for one if `worker` is None. The fields are keys of `status --json`."""

    id: int
    trigger: str
    worker: str | None
    requested_at: datetime
    started_at: datetime | None
    seen_at: datetime | None  # the last heartbeat
    finished_at: datetime | None
    activity: str
    fraction: float
    devices: int
    failures: list[str]


def request_run(connection: Connection, author: str) -> None:
    """Request a run from the worker, unless a request is already pending."""
    require_role(connection, Role.REVIEWER)
    if not is_run_requested(connection):
        insert = schema.runs.insert().values(trigger=f"asked by {author}", requested_at=get_current_time(), failures=[])
        connection.execute(insert)


def is_run_requested(connection: Connection) -> bool:
    return connection.scalar(select(_runs.id).where(_runs.worker.is_(None)).limit(1)) is not None


def start_run(connection: Connection, worker: str, trigger: str, claim_request: bool) -> int:
    """Record the start of a run and return its id. With `claim_request`, a pending request becomes this run."""
    new_run_id = (connection.scalar(select(func.max(_runs.id))) or 0) + 1
    is_expired = (_runs.id <= new_run_id - MAX_STORED_RUNS) & _runs.finished_at.is_not(None)
    connection.execute(schema.runs.delete().where(is_expired))
    now = get_current_time()
    # Until the run finishes and overwrites `ungrouped_since`, it may have changed any event.
    values = {"worker": worker, "started_at": now, "seen_at": now, "ungrouped_since": EPOCH}
    if claim_request:
        claim = schema.runs.update().where(_runs.worker.is_(None)).values(values).returning(_runs.id)
        if request_ids := sorted(connection.scalars(claim)):
            run_id, *duplicate_ids = request_ids  # concurrent requests can each insert a row
            connection.execute(schema.runs.delete().where(_runs.id.in_(duplicate_ids)))
            return int(run_id)
    insert = schema.runs.insert().values(trigger=trigger, requested_at=now, failures=[], **values)
    return int(connection.execute(insert.returning(_runs.id)).scalar_one())


def update_run(connection: Connection, run_id: int, **values: Any) -> None:
    connection.execute(schema.runs.update().where(_runs.id == run_id), values)


def record_run_progress(connection: Connection, run_id: int, activity: str, fraction: float, device_count: int) -> None:
    """Record a heartbeat with the run's progress. This also reopens a run that another worker closed as abandoned."""
    update_run(
        connection,
        run_id,
        activity=activity,
        fraction=fraction,
        devices=device_count,
        seen_at=get_current_time(),
        finished_at=None,
        ungrouped_since=EPOCH,
        failures=[],
    )


def has_run(connection: Connection, run_id: int, worker: str) -> bool:
    return connection.scalar(select(_runs.id).where(_runs.id == run_id, _runs.worker == worker)) is not None


def pop_ungrouped_since(connection: Connection) -> datetime | None:
    """Clear `ungrouped_since` of all finished runs and return its minimum.

    The caller must be an unfinished run, and group outages from that time on. If it fails, its own row asks for that.
    """
    query = select(_runs.id, _runs.ungrouped_since).where(
        _runs.ungrouped_since.is_not(None), _runs.finished_at.is_not(None)
    )
    rows = connection.execute(query.order_by(_runs.id)).all()
    for row in rows:
        update_run(connection, row.id, ungrouped_since=None)
    return min((row.ungrouped_since for row in rows), default=None)


def list_recent_runs(connection: Connection, limit: int) -> list[Run]:
    return fetch_records(connection, Run, select(schema.runs).order_by(_runs.id.desc()).limit(limit))


def find_last_started_run(connection: Connection) -> Run | None:
    query = select(schema.runs).where(_runs.started_at.is_not(None)).order_by(_runs.started_at.desc()).limit(1)
    return next(iter(fetch_records(connection, Run, query)), None)


def list_unfinished_runs(connection: Connection) -> list[Run]:
    query = select(schema.runs).where(_runs.worker.is_not(None), _runs.finished_at.is_(None))
    return fetch_records(connection, Run, query)


# Workers


@dataclass(frozen=True)
class WorkerRecord:
    name: str
    seen_at: datetime  # the last heartbeat
    executor: str


def record_heartbeat(connection: Connection, worker: str, executor: str) -> None:
    now = get_current_time()
    connection.execute(schema.workers.delete().where(_workers.seen_at < now - _WORKER_RETENTION))
    upsert_rows(connection, schema.workers, [{"name": worker, "seen_at": now, "executor": executor}])


def unregister_worker(connection: Connection, worker: str) -> None:
    connection.execute(schema.workers.delete().where(_workers.name == worker))


def list_live_workers(connection: Connection) -> list[WorkerRecord]:
    """Return the workers with a heartbeat within `HEARTBEAT_TIMEOUT`."""
    query = select(schema.workers).where(_workers.seen_at > get_current_time() - HEARTBEAT_TIMEOUT)
    return fetch_records(connection, WorkerRecord, query)


# Processors


@dataclass(frozen=True)
class Processor:
    """A CPU or GPU on which a neural detector has run. The fields are keys of `status --json`."""

    host: str
    name: str  # "CPU", or "GPU" followed by its model
    used_at: datetime

    @property
    def kind(self) -> str:
        return self.name.split()[0]


def record_processor_use(connection: Connection, host: str, name: str) -> None:
    now = get_current_time()
    connection.execute(schema.processors.delete().where(_processors.used_at < now - _PROCESSOR_RETENTION))
    upsert_rows(connection, schema.processors, [{"host": host, "name": name, "used_at": now}])


def list_processors(connection: Connection) -> list[Processor]:
    return fetch_records(connection, Processor, select(schema.processors).order_by(_processors.host, _processors.name))


# Detector timeouts


@dataclass(frozen=True)
class TimeoutRecord:
    """A detector timed out or crashed its process on a device, and is skipped there until `retry_at`."""

    strikes: int  # consecutive failures
    reason: str
    retry_at: datetime

    @property
    def is_backing_off(self) -> bool:
        return get_current_time() < self.retry_at


def get_timeout_records(connection: Connection) -> dict[int, dict[str, TimeoutRecord]]:
    """Return the records by device id and detector name. Any other device id gives an empty dict."""
    records: dict[int, dict[str, TimeoutRecord]] = defaultdict(dict)
    for row in connection.execute(select(schema.timeout_records)):
        records[row.device_id][row.name] = TimeoutRecord(row.strikes, row.reason, row.retry_at)
    return records


def save_timeout_record(connection: Connection, device_id: int, name: str, record: TimeoutRecord) -> bool:
    """Store `record`, or return False if the device has been deleted."""
    if not has_device(connection, device_id):
        return False
    upsert_rows(connection, schema.timeout_records, [{"device_id": device_id, "name": name, **vars(record)}])
    return True


def delete_timeout_records(connection: Connection, device_id: int, names: Collection[str]) -> None:
    delete = schema.timeout_records.delete().where(_timeouts.device_id == device_id, _timeouts.name.in_(names))
    connection.execute(delete)


def expire_timeout_backoffs(connection: Connection) -> None:
    """Let the next run retry every skipped detector."""
    connection.execute(schema.timeout_records.update().values(retry_at=get_current_time()))


# Failed steps of a run that belong to no device or source


def get_job_failures(connection: Connection) -> dict[str, str]:
    """Return the errors by step name."""
    rows = connection.execute(select(schema.job_failures).order_by(_job_failures.part))
    return {row.part: row.error for row in rows}


def save_job_failure(connection: Connection, step_name: str, error: str | None) -> None:
    """Store the step's error, or clear it if `error` is None."""
    if error is None:
        connection.execute(schema.job_failures.delete().where(_job_failures.part == step_name))
    else:
        upsert_rows(connection, schema.job_failures, [{"part": step_name, "error": error}])

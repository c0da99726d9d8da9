"""Runs the steps of the job that belong to no device. A step's failure is stored, and stops no other step."""

import logging
from collections.abc import Callable

from monitor.errors import Refusal
from monitor.storage.database import Database
from monitor.storage.runs import get_job_failures, save_job_failure

# These titles are stored as the keys of `job_failures`. After a rename, a stored failure would never be cleared.
WHOLE_RUN_STEP = "The pass"
SISTERS_STEP = "Comparing sisters"
FEEDBACK_STEP = "Learning from verdicts"
ENQUEUE_ALERTS_STEP = "Raising alerts"
SEND_ALERTS_STEP = "Sending alerts"
RETENTION_STEP = "Dropping old readings"
TRENDS_STEP = "Computing trends"
TUNING_STEP = "Tuning"

_log = logging.getLogger(__name__)


def run_step(database: Database, title: str, step: Callable[[Database], None]) -> None:
    """Call `step`, and store its exception under `title` instead of raising it. Success clears the stored error."""
    error = None
    try:
        step(database)
    except Exception as cause:
        _log.debug("%s failed", title, exc_info=True)
        error = str(cause) if isinstance(cause, Refusal) else f"{type(cause).__name__}: {cause}"
    record_step_error(database, title, error)


def record_step_error(database: Database, title: str, error: str | None) -> None:
    """Store `error`, or clear the stored one if it is None. The write lock is taken only for a change."""
    with database.read() as connection:
        if get_job_failures(connection).get(title) == error:
            return
    with database.write() as connection:
        save_job_failure(connection, title, error)

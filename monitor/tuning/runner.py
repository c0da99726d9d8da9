"""Requests, runs and cancels searches, and applies a point of a result.

A search runs in time slices between runs of the job. A worker leases the search for one slice, and stores its state at
the end. Any worker can run the next slice, and a killed worker loses only its current one.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from pydantic import TypeAdapter

from monitor.core.enums import CONFIRMING_VERDICTS, Role
from monitor.core.formatting import format_count
from monitor.core.spans import merge_overlapping_spans
from monitor.core.time import get_current_time
from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.storage.database import Connection, Database, require_role
from monitor.storage.devices import list_devices
from monitor.storage.label_queries import list_current_labels
from monitor.storage.runs import request_run
from monitor.storage.settings import get_all_device_settings, lock_site
from monitor.tuning.changes import apply_tuning
from monitor.tuning.replay import AnalysisPendingError
from monitor.tuning.repository import (
    StoredSearch,
    abort_search,
    acquire_search_lease,
    add_search,
    find_latest_search,
    get_search_state,
    list_unfinished_searches,
    release_search_lease,
)
from monitor.tuning.search_state import SearchResult, SearchState, advance_search, describe_fault_shortage

# Called with a description of the activity and the progress in [0, 1]. It may raise to interrupt the search.
SearchProgressCallback = Callable[[str, float], None]

TIME_SLICE_SECONDS = 12  # the last trial can overrun this, so a slice delays the next run by up to about 20 s
_MAX_LOST_TIME_SLICES = 3  # in a row
_STATE_ADAPTER = TypeAdapter(SearchState)
_RESULT_ADAPTER = TypeAdapter(SearchResult)
_logger = logging.getLogger(__name__)


def request_search(connection: Connection, space_name: str, device_ids: Sequence[int], author: str) -> int:
    """Queue a search over `device_ids`, or over all devices if that is empty, and return its id.

    If the same search is already unfinished, return its id instead.
    """
    require_role(connection, Role.EXPERT)
    if shortage := describe_fault_shortage(count_labelled_faults(connection, device_ids)):
        raise Refusal(shortage)
    lock_site(connection)
    existing = find_latest_search(connection, space_name, device_ids)
    if existing and not existing.finished_at:
        return existing.id
    return add_search(connection, space_name, device_ids, author)


def count_labelled_faults(connection: Connection, device_ids: Sequence[int]) -> int:
    """Count on `device_ids`, or on all devices if that is empty. Overlapping labels count as one fault."""
    count = 0
    for device_id in _resolve_device_ids(connection, device_ids):
        labels = list_current_labels(connection, device_id)
        spans = ((label.start, label.end) for label in labels if label.verdict in CONFIRMING_VERDICTS)
        count += len(merge_overlapping_spans(spans))
    return count


def cancel_search(connection: Connection, search_id: int, author: str) -> None:
    require_role(connection, Role.EXPERT)
    abort_search(connection, search_id, f"{author} stopped the search.")


def parse_search_result(search: StoredSearch) -> SearchResult:
    return _RESULT_ADAPTER.validate_python(search.result)


def apply_search_point(connection: Connection, search: StoredSearch, point_number: int, author: str) -> int:
    """Apply a point of a finished search to its devices, and return the tuning's id. The first point is number 1."""
    result = parse_search_result(search)
    space, points = result.space, result.front.points
    if not 1 <= point_number <= len(points):
        raise Refusal(f"The search has no point {point_number}. It has {format_count(len(points), 'point')}.")
    options = result.get_trial_options(points[point_number - 1].trial)
    settings_by_device = get_all_device_settings(connection)
    changes = {}
    for device_id in result.base_values_by_device.keys() & settings_by_device.keys():
        value = space.build_value(result.base_values_by_device[device_id], options)
        changes[device_id] = {space.setting: space.merge_with_current(settings_by_device[device_id], value)}
    return apply_tuning(connection, changes, f"Search: {space.title}", author)


def run_pending_searches(database: Database, worker: str, report_progress: SearchProgressCallback) -> None:
    """Run one time slice of the oldest search that can proceed, and request another run if work remains.

    This is the last step of each scheduled run of the job.
    """
    with database.read() as connection:
        searches = list_unfinished_searches(connection)
    for search in searches:
        try:
            has_run = run_search_time_slice(database, search, worker, report_progress)
        except AnalysisPendingError:  # another worker is analysing a device, and resumes the search after that
            continue
        if has_run:
            with database.write() as connection:
                if list_unfinished_searches(connection):
                    request_run(connection, search.author)
            return


def run_search_time_slice(
    database: Database, search: StoredSearch, worker: str, report_progress: SearchProgressCallback
) -> bool:
    """Run one time slice, and store the state, the result or the error. Return False if another worker has the lease.

    `AnalysisPendingError`, `DatabaseUnavailableError` and interruptions propagate, and leave the search unfinished.
    """
    with database.write() as connection:
        if not acquire_search_lease(connection, search, worker):
            return False
        if search.lost_turns >= _MAX_LOST_TIME_SLICES:
            error = f"The search's worker died {_MAX_LOST_TIME_SLICES} times in a row. Search fewer devices at once."
            abort_search(connection, search.id, error)
            return True
        state_json = get_search_state(connection, search.id)
        device_ids = _resolve_device_ids(connection, search.device_ids)

    state = SearchState(search.subject, device_ids)
    result_json = error_message = None
    try:
        # If a device was deleted since, as by undoing its import, the search restarts.
        if state_json and (stored_state := _STATE_ADAPTER.validate_python(state_json)).device_ids <= set(device_ids):
            state = stored_state
        if _advance_until_deadline(database, state, report_progress):
            result_json = _RESULT_ADAPTER.dump_python(state.build_result(), mode="json", by_alias=True)
    except AnalysisPendingError, DatabaseUnavailableError:
        raise
    except Exception as exception:
        _logger.debug("Search %d failed", search.id, exc_info=True)
        is_refusal = isinstance(exception, Refusal)
        error_message = str(exception) if is_refusal else f"{type(exception).__name__}: {exception}"
    finally:
        _save_time_slice(database, search.id, worker, state, result_json, error_message)
    return True


def _advance_until_deadline(database: Database, state: SearchState, report_progress: SearchProgressCallback) -> bool:
    """Return whether the search was completed within the time slice."""
    deadline = time.monotonic() + TIME_SLICE_SECONDS
    with closing(advance_search(database, state)) as progress_updates:
        for progress in progress_updates:
            report_progress(f"Searching: {state.space.title}", progress)
            if time.monotonic() >= deadline:
                return False
    return True


def _save_time_slice(
    database: Database, search_id: int, worker: str, state: SearchState, result_json: Any, error_message: str | None
) -> None:
    """Release the lease. With a result or an error, finish the search; otherwise store `state`."""
    values: dict[str, Any]
    if error_message is not None:
        values = {"error": error_message, "work": None, "finished_at": get_current_time()}
    elif result_json is not None:
        values = {"result": result_json, "work": None, "finished_at": get_current_time()}
    else:
        values = {"work": _STATE_ADAPTER.dump_python(state, mode="json", by_alias=True)}
    with database.write() as connection:
        release_search_lease(connection, search_id, worker, fraction=state.progress, **values)


def _resolve_device_ids(connection: Connection, device_ids: Sequence[int]) -> list[int]:
    """Return those of `device_ids` that still exist, or if it is empty, the ids of all that are not retired."""
    return [
        device.id
        for device in list_devices(connection)
        if (device.id in device_ids if device_ids else not device.retired_at)
    ]

"""One pull of one source, under its lease. A failure is recorded, and the source is retried with backoff."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pkgutil import resolve_name
from typing import Any

from monitor.core.identity import create_lease_owner, get_worker_name
from monitor.core.rejections import Note, Rejection
from monitor.core.time import get_current_time
from monitor.errors import DatabaseUnavailableError
from monitor.ingest.replacement import Replacement
from monitor.ingest.report import format_import_stats, list_source_notes
from monitor.ingest.staging import StatsByDevice, store_batches
from monitor.settings.sources import MAX_HISTORY_DAYS, SOURCE_KINDS, HistorianSettings, SourceSettings
from monitor.sources.base import PullContext, PullResult, describe_source_error, read_source
from monitor.sources.batch import Batch
from monitor.storage.database import Connection, Database
from monitor.storage.imports import format_source_origin, list_outdated_imports
from monitor.storage.leases import SOURCE_LEASE, LeaseLostError, compute_backoff
from monitor.storage.loads import ImportContext
from monitor.storage.settings import get_site_settings, lock_site
from monitor.storage.source_states import SourceState, acquire_source, add_rejection
from monitor.storage.spool import SourceSpool, delete_spooled_blocks

ProgressCallback = Callable[[str, float], None]  # receives a description of the activity, and its completed fraction

MAX_BACKOFF = timedelta(minutes=30)
_INITIAL_BACKOFF = timedelta(seconds=15)
_LEASE_RENEWAL_INTERVAL_SECONDS = 30
_HISTORY_MARGIN_DAYS = 3  # a change of zone moves a reading by up to 26 hours
_MAX_NOTES = 10
_logger = logging.getLogger(__name__)


def pull_source(
    database: Database, name: str, on_progress: ProgressCallback, keep_listening: Callable[[], bool] | None = None
) -> None:
    """Store the source's new readings, unless another worker has its lease. A failure is recorded, not raised.

    A subscription also waits for further readings while `keep_listening` returns True.
    """
    owner = create_lease_owner(get_worker_name())
    with database.write() as connection:
        lock_site(connection)  # serializes with changes of the source's settings
        site = get_site_settings(connection)
        state = acquire_source(connection, name, owner) if name in site.sources else None
    if state is None:
        return
    source = site.sources[name]
    kind = SOURCE_KINDS[source.kind]
    context = PullContext(state.cursor, site.timezone, keep_listening, spool=SourceSpool(database, name, owner))
    pull = SourcePull(database, source, state, owner, context, on_progress)
    try:
        puller: Callable[[SourcePull], None] = resolve_name(kind.puller)
        puller(pull)
        with database.write() as connection:
            due_at = get_current_time() + kind.min_pull_interval if kind.min_pull_interval else None
            pull.record_success(connection, due_at=due_at)
    except LeaseLostError:
        pass  # the source was changed, removed or rewound, or another worker took it over
    except DatabaseUnavailableError:
        raise
    except Exception as error:
        _logger.debug("%s failed with %s", name, type(error).__name__)  # the error's text may contain the password
        pull.record_failure(describe_source_error(error, source))
    finally:
        with suppress(LeaseLostError), database.write() as connection:
            SOURCE_LEASE.release(connection, name, owner)


def pull_from_reader(pull: SourcePull) -> None:
    """The default `SourceKind.puller`: store each page that the kind's reader yields."""
    if isinstance(pull.source, HistorianSettings):  # only a historian can be read again
        _prepare_replacement(pull, pull.source)
    with closing(read_source(pull.source, pull.context)) as results:
        if pull.import_context.outdated:
            _replace_outdated_imports(pull, results)
            return
        for result in results:
            pull.store_result(result)
            pull.report_progress(f"Reading {pull.name}", result.progress)


def _prepare_replacement(pull: SourcePull, source: HistorianSettings) -> None:
    """If the source has imports with other settings, have `pull` read their entire period again."""
    checksum = pull.import_context.settings_checksum
    with pull.database.read() as connection:
        records = list_outdated_imports(connection, format_source_origin(pull.name), checksum)
    if outdated := [record for record in records if not record.replaced_at]:
        history = get_current_time() - min(record.first_reading for record in outdated)
        history_days = max(source.history_days, min(history.days + _HISTORY_MARGIN_DAYS, MAX_HISTORY_DAYS))
        pull.source = source.model_copy(update={"history_days": history_days})
        pull.import_context = replace(pull.import_context, outdated=outdated)
        if pull.cursor_settings != checksum:  # a change of the site's zone does not reset the cursor
            pull.context = replace(pull.context, cursor={})


def _replace_outdated_imports(pull: SourcePull, results: Iterable[PullResult]) -> None:
    """Store all `results` as one load, whose publication also deletes the readings that they replace."""
    origin = format_source_origin(pull.name)
    replacement = Replacement(pull.database, origin, pull.import_context, pull.name)
    summary = PullResult([], pull.context.cursor)

    def read_former_batches(reading_settings: Mapping[str, Any]) -> Iterator[Batch]:
        source = pull.source.with_reading_settings(reading_settings)
        with closing(read_source(source, replace(pull.context, cursor={}))) as former_results:
            for result in former_results:
                yield from result.batches
                pull.report_progress(f"Replacing the earlier readings of {pull.name}", result.progress)

    def read_batches() -> Iterator[Batch]:
        nonlocal summary
        for result in results:
            yield from result.batches
            summary = PullResult([], result.cursor, summary.notes + result.notes)
            pull.report_progress(f"Reading {pull.name}", result.progress)
        try:
            replacement.find_outdated_readings(read_former_batches)
        except DatabaseUnavailableError, LeaseLostError:
            raise
        except Exception as error:  # the current settings work, so this is no failure; the next pull tries again
            cause = describe_source_error(error, pull.source)
            pull.add_notes([f"The earlier readings are not replaced yet, since the former settings fail: {cause}"])

    store_batches(
        pull.database,
        origin,
        read_batches(),
        live=True,
        author=pull.name,
        on_publish=lambda connection, stats_by_device: pull.save_cursor(summary, connection, stats_by_device),
        context=pull.import_context,
        replacement=replacement,
    )


class SourcePull:
    """One pull of a leased source: the argument of `SourceKind.puller`. Each write of its state renews the lease."""

    def __init__(
        self,
        database: Database,
        source: SourceSettings,
        state: SourceState,
        owner: str,
        context: PullContext,
        on_progress: ProgressCallback,
    ) -> None:
        self.database, self.name, self.source, self.context = database, state.name, source, context
        self.import_context = ImportContext(state.name, source.get_reading_settings(context.timezone))
        self.cursor_settings = state.settings
        self._owner, self._failure_count, self._notes = owner, state.failures, state.notes
        self._rejections = state.rejections or {}
        self._on_progress, self._renewed_at = on_progress, time.monotonic()

    def store_result(self, result: PullResult) -> None:
        """Publish the readings and save the cursor in one transaction, so that neither is ever ahead of the other."""
        save_cursor = partial(self.save_cursor, result)
        if result.batches:
            origin = format_source_origin(self.name)
            store_batches(self.database, origin, result.batches, True, self.name, save_cursor, self.import_context)
        else:
            with self.database.write() as connection:
                save_cursor(connection, {})

    def add_notes(self, notes: Iterable[Note]) -> None:
        """Add messages for the user. They are stored with the next write of the state."""
        for note in notes:
            if isinstance(note, Rejection):
                self._rejections = add_rejection(self._rejections, note)
                continue
            other_notes = [dated_note for dated_note in self._notes if not dated_note.endswith(note)]
            self._notes = [f"{get_current_time():%Y-%m-%d %H:%M} UTC: {note}", *other_notes][:_MAX_NOTES]

    def report_progress(self, activity: str, fraction: float) -> None:
        self.keep_lease()
        self._on_progress(activity, fraction)

    def keep_lease(self) -> None:
        """Renew the lease if that is due. Call it regularly during work that does not write the state."""
        if time.monotonic() - self._renewed_at >= _LEASE_RENEWAL_INTERVAL_SECONDS:
            with self.database.write() as connection:
                self.update_state(connection)

    def update_state(self, connection: Connection, **columns: Any) -> None:
        """Raises `LeaseLostError` if the source was changed or taken over."""
        SOURCE_LEASE.renew(
            connection, self.name, self._owner, notes=self._notes, rejections=self._rejections, **columns
        )
        self._renewed_at = time.monotonic()

    def record_success(self, connection: Connection, **other_columns: Any) -> None:
        self._failure_count = 0
        self.update_state(connection, pulled_at=get_current_time(), failures=0, error=None, **other_columns)

    def record_failure(self, message: str) -> None:
        failure_count = self._failure_count + 1
        due_at = get_current_time() + compute_backoff(failure_count, _INITIAL_BACKOFF, MAX_BACKOFF)
        with suppress(LeaseLostError), self.database.write() as connection:
            self.update_state(connection, failures=failure_count, error=message, due_at=due_at)

    def save_cursor(self, result: PullResult, connection: Connection, stats_by_device: StatsByDevice) -> list[str]:
        """Save the cursor and the notes of `result`, and return the report for its import."""
        self.add_notes(result.notes + list_source_notes(stats_by_device))
        self.update_state(connection, cursor=result.cursor, settings=self.import_context.settings_checksum)
        if result.last_block_id:
            delete_spooled_blocks(connection, self.name, result.last_block_id)
        if self.context.keep_listening:  # the pull does not end, so each result counts as a success
            self.record_success(connection)
        return [*map(str, result.notes), *format_import_stats(stats_by_device, self.context.timezone)]

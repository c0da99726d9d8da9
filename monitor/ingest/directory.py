"""The puller and the previewer of file sources: they read a watched directory, and never move or change a file."""

import time
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path

from monitor.core.formatting import escape_surrogates
from monitor.core.time import get_current_time
from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.ingest.files import FileInput, store_file
from monitor.ingest.moved_files import MovedFileIndex
from monitor.ingest.preview import SourcePreview, preview_file
from monitor.ingest.pull import SourcePull
from monitor.ingest.rebuild import rebuild_devices
from monitor.ingest.report import format_load_notes
from monitor.settings.sources import SourceSettings
from monitor.sources.files import EmptyTableError
from monitor.sources.files.directory import (
    DirectoryEntry,
    compute_file_digest,
    get_file_fingerprint,
    is_prose_file,
    list_data_files,
    scan_directory,
)
from monitor.storage.database import Connection
from monitor.storage.imports import ImportRecord, list_outdated_imports, list_replaced_imports, list_watched_imports
from monitor.storage.leases import LeaseLostError
from monitor.storage.settings import lock_site
from monitor.storage.watched_files import (
    WatchedFile,
    delete_watched_files,
    get_watched_files,
    get_watched_fingerprints,
    save_watched_files,
)

_COPY_CHECK_SECONDS = 2  # a new file must be unchanged for this long, or it is treated as a copy in progress
_MAX_GROWING_AGE_SECONDS = 2 * 86_400  # a slow logger's buffer can hold back half a line for many hours
_FILES_PER_BATCH = 100  # whose devices are rebuilt, and whose rows are saved, together


def pull_directory(pull: SourcePull) -> None:
    """Load the new and changed files. An invalid file's error is stored until the file or the settings change."""
    try:
        entries = {escape_surrogates(entry.path): entry for entry in scan_directory(pull.source.location)}
    except OSError as error:
        raise Refusal(
            f"Cannot read the folder {error.filename}: {error.strerror}. Check its path and permissions."
        ) from None
    suffix = f"/{pull.import_context.settings_checksum}"
    with pull.database.read() as connection:
        fingerprints = get_watched_fingerprints(connection, pull.name)
        changed_paths = [
            path for path, entry in entries.items() if fingerprints.get(path) != entry.fingerprint + suffix
        ]
        deleted_paths = fingerprints.keys() - entries.keys()
        previous_files = get_watched_files(
            connection, pull.name, fingerprints.keys() & {*changed_paths, *deleted_paths}
        )
    loader = _WatchedFileLoader(pull, previous_files)
    changed_paths.sort(key=lambda path: entries[path].sort_key)
    for paths in batched(changed_paths, _FILES_PER_BATCH, strict=False):
        files = [loader.update_file(path, entries[path], entries[path].fingerprint + suffix) for path in paths]
        if updated_files := [file for file in files if file is not previous_files.get(file.path)]:
            with pull.database.write() as connection:
                loader.rebuild_devices(connection)
                pull.update_state(connection)
                save_watched_files(connection, updated_files)
    if deleted_paths:
        with pull.database.write() as connection:
            delete_watched_files(connection, pull.name, deleted_paths)


def preview_directory(source: SourceSettings, site_timezone: str) -> SourcePreview:
    """Preview the directory's newest file."""
    if not source.location:
        raise Refusal("This source has no folder to test. Upload a file to see how it is read.")
    newest_path = next(
        (path for path in reversed(list_data_files(Path(source.location))) if not is_prose_file(path)), None
    )
    return (
        preview_file(newest_path, source, site_timezone)
        if newest_path
        else SourcePreview(lines=["The folder is empty."])
    )


class _WatchedFileLoader:
    """Loads the files of one pull. `previous_files` has the rows of the paths that have changed or are gone."""

    def __init__(self, pull: SourcePull, previous_files: dict[str, WatchedFile]) -> None:
        self._pull, self._previous_files = pull, previous_files
        self._settings_checksum = pull.import_context.settings_checksum
        self._moved_files = MovedFileIndex(pull.database, previous_files.values())
        self._devices_to_rebuild: set[str] = set()

    def rebuild_devices(self, connection: Connection) -> None:
        """Rebuild the devices whose readings were replaced. Call it in the transaction that saves the files' rows."""
        if self._devices_to_rebuild:
            lock_site(connection)
            rebuild_devices(connection, self._devices_to_rebuild)
            self._devices_to_rebuild.clear()

    def update_file(self, stored_path: str, entry: DirectoryEntry, fingerprint: str) -> WatchedFile:
        """Load the file if necessary, and return its row. A failure is returned as `error`, not raised."""
        self._pull.keep_lease()
        path, previous = Path(entry.path), self._previous_files.get(stored_path)
        file = WatchedFile(self._pull.name, stored_path, fingerprint, get_current_time())
        if entry.error:
            return replace(file, error=escape_surrogates(entry.error), ignored=True)
        age_seconds = time.time() - entry.modified_at
        may_be_growing = age_seconds < _MAX_GROWING_AGE_SECONDS
        if previous and previous.fingerprint == fingerprint and may_be_growing:
            return previous  # an unchanged, unfinished file is read again only when it is too old to grow
        if previous is None and _is_being_copied(path, entry.fingerprint, age_seconds):
            # The next pull loads it in any case, so that a file that never stops growing is not skipped forever.
            return replace(file, fingerprint="", unfinished=True)
        try:
            digest = compute_file_digest(path)
            if earlier := self._moved_files.find_earlier_version(path, entry.fingerprint, digest, previous):
                origin = earlier.origin or ("" if earlier.path == stored_path else earlier.path)
                file = replace(file, origin=origin, digest=earlier.digest)
            return self._load_file(path, file, digest, earlier, may_be_growing)
        except DatabaseUnavailableError, LeaseLostError:
            raise
        except Exception as error:
            return _record_error(path, file, error, may_be_growing)

    def _load_file(
        self, path: Path, file: WatchedFile, digest: str, earlier: WatchedFile | None, may_be_growing: bool
    ) -> WatchedFile:
        """`earlier` is the row of the same file before it changed or moved."""
        pull, file = self._pull, replace(file, digest=digest)
        former_checksum = earlier.settings_checksum if earlier else ""
        is_loaded = earlier and (earlier.digest, former_checksum, earlier.error) == (
            digest,
            self._settings_checksum,
            None,
        )
        if earlier and is_loaded and (may_be_growing or not earlier.unfinished):
            return replace(file, unfinished=earlier.unfinished)
        origin = file.origin or escape_surrogates(str(path.resolve()))
        with pull.database.read() as connection:
            versions = [record for record in list_watched_imports(connection, digest) if record.origin == origin]
            outdated = list_outdated_imports(connection, origin, self._settings_checksum)
            replaced = list_replaced_imports(connection, origin)
        if former_checksum != self._settings_checksum:  # an interrupted pull may have replaced it without a rebuild
            self._devices_to_rebuild.update(
                name for record in replaced if record.settings == former_checksum for name in record.units
            )
        if versions and versions[-1].is_undone_by_user and versions[-1].settings == self._settings_checksum:
            note = f"{Path(file.path).name} stays out, because import {versions[-1].id} of it was undone."
            return replace(file, error=note, ignored=True)
        outdated = [record for record in outdated if self._is_replaced(record, former_checksum)]
        original_path = Path(file.origin) if file.origin else None
        file_input = FileInput(path, pull.source, pull.context.timezone, may_be_growing, original_path)
        context = replace(pull.import_context, digest=digest, outdated=outdated)
        on_progress = partial(pull.report_progress, f"Loading {Path(file.path).name}")
        result = store_file(
            pull.database,
            file_input,
            origin,
            context,
            on_progress,
            live=True,
            author=pull.name,
            devices_to_rebuild=self._devices_to_rebuild,
        )
        rejected_rows = [f"{Path(file.path).name}: {line}" for line in result.report.format_rejected_rows()]
        pull.add_notes(rejected_rows + format_load_notes(result.stats_by_device))
        return replace(file, unfinished=may_be_growing and result.report.is_last_line_truncated)

    def _is_replaced(self, record: ImportRecord, former_checksum: str) -> bool:
        """Whether a load replaces `record`, which has the same origin and other settings."""
        if record.replaced_at and former_checksum == self._settings_checksum:
            return False  # its remaining readings were already missing from the file when the settings changed
        # An import by `monitor ingest` counts only if the source had its settings, and thus relied on its readings.
        return record.live or record.source == self._pull.name or record.settings == former_checksum


def _is_being_copied(path: Path, fingerprint: str, age_seconds: float) -> bool:
    """Wait until the file's last change is `_COPY_CHECK_SECONDS` old, and return whether it changed meanwhile."""
    if age_seconds >= _COPY_CHECK_SECONDS:
        return False
    time.sleep(_COPY_CHECK_SECONDS - max(age_seconds, 0))
    try:
        return get_file_fingerprint(path) != fingerprint
    except OSError:
        return True


def _record_error(path: Path, file: WatchedFile, error: Exception, may_be_growing: bool) -> WatchedFile:
    if isinstance(error, OSError) or isinstance(error.__cause__, OSError):  # a locked file or a lost share
        file = replace(file, fingerprint="")  # so that the next pull retries
    elif is_prose_file(path):
        return replace(file, error=f"{Path(file.path).name} is skipped: it has no table of readings.", ignored=True)
    message = str(error) if isinstance(error, Refusal) else f"{file.path}: {type(error).__name__}: {error}"
    is_unfinished = may_be_growing and isinstance(error, EmptyTableError)
    return replace(file, error=escape_surrogates(message), unfinished=is_unfinished)

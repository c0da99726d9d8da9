"""Recognizes a watched file at another path, so that moving, renaming or copying it is not another import."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from monitor.sources.files import get_default_device
from monitor.sources.files.directory import compute_prefix_digests, get_digest_size
from monitor.storage.database import Database
from monitor.storage.imports import list_watched_imports
from monitor.storage.watched_files import WatchedFile


class MovedFileIndex:
    """Finds a file among `departed_files`, the rows whose path is gone or has changed, or among the imports.

    Equal contents are not enough, because two idle devices write equal files. The modification time, which a move
    preserves, or the device in the name must be equal too.
    """

    def __init__(self, database: Database, departed_files: Collection[WatchedFile]) -> None:
        self._database, self._departed_files = database, departed_files
        self._files_by_fingerprint: dict[tuple[str, str], list[WatchedFile]] = defaultdict(list)
        for file in departed_files:
            # Release 0.1.0 stored no digest, so the name stands in for it.
            self._files_by_fingerprint[file.file_fingerprint, file.digest or Path(file.path).name].append(file)

    def find_earlier_version(
        self, path: Path, fingerprint: str, digest: str, previous: WatchedFile | None
    ) -> WatchedFile | None:
        """Return the row of the file that is now at `path`, whose own row is `previous`. None if the file is new."""
        if previous and (previous.digest == digest or previous.file_fingerprint == fingerprint):
            return previous
        candidates = (
            self._files_by_fingerprint[fingerprint, digest] or self._files_by_fingerprint[fingerprint, path.name]
        )
        if candidates:
            # Of equal files, the one whose path is most alike: pump/a.csv for archive/pump/a.csv.
            return max(candidates, key=lambda file: len({*Path(file.path).parts} & {*path.parts}))
        if previous and (previous.digest or not previous.unfinished):
            return previous
        return self._find_grown_file(path) or self._find_imported_file(path, digest) or previous

    @cached_property
    def _files_by_device(self) -> dict[str, dict[int, dict[str, WatchedFile]]]:
        """By default device, then by size, then by digest."""
        index: dict[str, dict[int, dict[str, WatchedFile]]] = defaultdict(lambda: defaultdict(dict))
        for file in self._departed_files:
            if file.digest:
                index[get_default_device(Path(file.path))][get_digest_size(file.digest)][file.digest] = file
        return index

    def _find_grown_file(self, path: Path) -> WatchedFile | None:
        """Find a file that was appended to and then moved, as a logger does when it starts the next one."""
        files_by_size = self._files_by_device[get_default_device(path)]
        digests = reversed(compute_prefix_digests(path, files_by_size))
        return next(filter(None, (files_by_size[get_digest_size(digest)].get(digest) for digest in digests)), None)

    def _find_imported_file(self, path: Path, digest: str) -> WatchedFile | None:
        """Find a file that has no row: a copy, one that was absent for a while, or one of another source."""
        with self._database.read() as connection:
            records = list_watched_imports(connection, digest)
        for record in reversed(records):
            if get_default_device(Path(record.origin)) == get_default_device(path):
                return WatchedFile(record.source, record.origin, "", record.updated_at)
        return None

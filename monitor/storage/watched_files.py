"""The state of each file in a watched directory."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import batched

from sqlalchemy import Connection, bindparam, case, select

from monitor.storage import schema
from monitor.storage.rows import MAX_IN_LIST_LENGTH, fetch_records, upsert_rows

_files = schema.watched_files.c


@dataclass(frozen=True)
class WatchedFile:
    """A row of `watched_files`: the result of the last attempt to load a file. The schema describes the columns."""

    source: str
    path: str
    fingerprint: str  # "SIZE:MODIFIED/SETTINGS_CHECKSUM"; empty to force another attempt
    tried_at: datetime
    unfinished: bool = False
    error: str | None = None
    origin: str = ""
    digest: str = ""
    ignored: bool = False

    @property
    def file_fingerprint(self) -> str:
        return self.fingerprint.partition("/")[0]

    @property
    def settings_checksum(self) -> str:
        return self.fingerprint.partition("/")[2]

    @property
    def failure(self) -> str | None:
        return None if self.unfinished or self.ignored else self.error


def get_watched_fingerprints(connection: Connection, source: str) -> dict[str, str]:
    """Return the fingerprint of each of the source's files by path, and an empty one for an unfinished file."""
    query = select(_files.path, case((_files.unfinished, ""), else_=_files.fingerprint)).where(_files.source == source)
    return dict(connection.execute(query).all())


def get_watched_files(connection: Connection, source: str, paths: Collection[str]) -> dict[str, WatchedFile]:
    query = select(schema.watched_files).where(_files.source == source)
    return {
        file.path: file
        for path_batch in batched(paths, MAX_IN_LIST_LENGTH, strict=False)
        for file in fetch_records(connection, WatchedFile, query.where(_files.path.in_(path_batch)))
    }


def list_incomplete_files(connection: Connection) -> list[WatchedFile]:
    """Return the files of all sources that failed, are ignored or are unfinished."""
    query = select(schema.watched_files).where(_files.error.is_not(None) | _files.unfinished).order_by(_files.path)
    return fetch_records(connection, WatchedFile, query)


def save_watched_files(connection: Connection, files: Iterable[WatchedFile]) -> None:
    upsert_rows(connection, schema.watched_files, list(map(vars, files)))


def delete_watched_files(connection: Connection, source: str, paths: Collection[str] | None = None) -> None:
    """Delete the rows of `paths`, or all rows of the source if that is None."""
    delete = schema.watched_files.delete().where(_files.source == source)
    if paths is None:
        connection.execute(delete)
    elif paths:
        connection.execute(delete.where(_files.path == bindparam("deleted")), [{"deleted": path} for path in paths])

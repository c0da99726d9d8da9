"""The backup file: a ZIP archive with `manifest.json` and one Arrow stream per table. ZIP's CRCs detect corruption."""

import os
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
from pydantic import BaseModel

from monitor.errors import Refusal

_MANIFEST_NAME = "manifest.json"
_TEMPORARY_SUFFIX = ".monitor-partial"
_MAX_TEMPORARY_FILE_AGE_SECONDS = 86_400
# Depending on where a file is corrupt, zipfile and Pydantic raise any of these.
_CORRUPTION_ERRORS = (BadZipFile, KeyError, ValueError, EOFError, RuntimeError, zlib.error, OSError)


class Manifest(BaseModel):
    """The contents of `manifest.json`."""

    program: Literal["plant-monitor"] = "plant-monitor"
    revision: str  # of the schema
    taken_at: datetime
    rows: dict[str, int]  # the row count, by table name
    last_ids: dict[str, int]  # the highest id ever generated, by table name


# Writing


@contextmanager
def create_archive(path: Path) -> Iterator[ZipFile]:
    """Yield an archive that atomically replaces `path` once it is complete and synced. Only its owner can read it."""
    if path.exists() and not is_backup_file(path):
        raise Refusal(f"{path} exists and is not a backup, so it is not replaced. Choose another name.")
    try:
        _delete_stale_temporary_files(path.parent)
        descriptor, temporary_name = tempfile.mkstemp(_TEMPORARY_SUFFIX, ".", path.parent)
        temporary_path = Path(temporary_name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                with ZipFile(file, "w") as archive:
                    yield archive
                file.flush()
                os.fsync(descriptor)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror or error}. No backup was made.") from None


def write_archive_table(
    archive: ZipFile, table_name: str, arrow_schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> int:
    """Write one table and return its row count."""
    row_count = 0
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with (
        archive.open(_get_member_name(table_name), "w", force_zip64=True) as member,
        pa.ipc.new_stream(member, arrow_schema, options=options) as stream,
    ):
        for batch in batches:
            stream.write_batch(batch)
            row_count += len(batch)
    return row_count


def write_manifest(archive: ZipFile, manifest: Manifest) -> None:
    archive.writestr(_MANIFEST_NAME, manifest.model_dump_json(indent=1))


def _delete_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files of backups that were killed."""
    for path in directory.glob(f".*{_TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _MAX_TEMPORARY_FILE_AGE_SECONDS:
                path.unlink()


# Reading


def is_backup_file(path: Path) -> bool:
    with suppress(*_CORRUPTION_ERRORS), ZipFile(path) as archive:
        return bool(_read_manifest(archive))
    return False


@contextmanager
def open_archive(path: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    """Verify every checksum and yield the archive, so that a corrupt file is rejected before anything is restored."""
    with path.open("rb") as file:
        try:
            archive = ZipFile(file)
            manifest = _read_manifest(archive)
            missing_members = set(map(_get_member_name, manifest.rows)) - set(archive.namelist())
            if missing_members or archive.testzip():
                raise BadZipFile
        except _CORRUPTION_ERRORS:
            raise Refusal(
                f"{path} is damaged or cut short, or `monitor backup` did not write it. Use another backup."
            ) from None
        yield archive, manifest


def read_archive_table(archive: ZipFile, table_name: str) -> Iterator[pa.RecordBatch]:
    with archive.open(_get_member_name(table_name)) as member:
        yield from pa.ipc.open_stream(member)


def _read_manifest(archive: ZipFile) -> Manifest:
    return Manifest.model_validate_json(archive.read(_MANIFEST_NAME))


def _get_member_name(table_name: str) -> str:
    return f"tables/{table_name}.arrows"

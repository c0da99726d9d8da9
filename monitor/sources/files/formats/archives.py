"""Unpacks zip and gzip archives, within the size limits."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from lzma import LZMAError
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

from monitor.errors import Refusal
from monitor.sources.files import limits
from monitor.sources.files.report import FileReport

try:
    from compression.zstd import ZstdError
except ImportError:  # in a Python built without Zstandard, zipfile raises RuntimeError instead
    ZstdError = RuntimeError  # type: ignore[assignment,misc]

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})
DATA_FILE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".txt", ".dat", ".lvm", ".parquet", ".zip", ".gz"}
DATA_FILE_SUFFIXES |= {".json", ".jsonl", ".ndjson"}
IGNORED_NAME_PREFIXES = (".", "~$")  # hidden files, macOS metadata and Excel's lock files
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, LZMAError, ZstdError, EOFError, RuntimeError, ValueError)

_GZIP_SIGNATURE = b"\x1f\x8b"
_ZIP_SIGNATURE = b"PK\x03\x04"
_EMPTY_ZIP_SIGNATURE = b"PK\x05\x06"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PARQUET_SIGNATURE = b"PAR1"
_RATIO_EXEMPT_BYTES = 128 * 2**20  # up to this unpacked size, `limits.MAX_COMPRESSION_RATIO` does not apply


@dataclass(frozen=True)
class UnpackedFile:
    """A file on disk: the input file itself, or one that was extracted from it."""

    path: Path
    name: str  # for messages
    original_path: PurePath  # the default device name comes from it
    progress_start: float = 0.0  # the overall progress at which this file begins
    progress_weight: float = 1.0  # the fraction of the overall progress that this file accounts for

    def has_signature(self, *signatures: bytes) -> bool:
        with self.path.open("rb") as file:
            return file.read(8).startswith(signatures)

    def is_parquet(self) -> bool:
        return self.has_signature(_PARQUET_SIGNATURE)

    def is_workbook(self) -> bool:
        if not self.has_signature(_ZIP_SIGNATURE):
            return self.has_signature(_XLS_SIGNATURE)
        # Office Open XML and OpenDocument workbooks are zip files with one of these entries.
        with zipfile.ZipFile(self.path) as archive:
            return not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())


def unpack_files(path: Path, report: FileReport, original_path: Path | None = None) -> Iterator[UnpackedFile]:
    """Yield the data files in the archive `path`, or `path` itself if it is no archive.

    An extracted file exists only until the iterator advances.
    """
    size = path.stat().st_size
    if size > limits.MAX_BYTES:
        raise Refusal(f"{path.name} is over the limit of {limits.MAX_BYTES >> 30} GB. Split it into several files.")
    max_bytes = min(limits.MAX_BYTES, max(size * limits.MAX_COMPRESSION_RATIO, _RATIO_EXEMPT_BYTES))
    unpacker = _Unpacker(path.name, max_bytes, report)
    try:
        file = UnpackedFile(path, path.name, original_path or path.absolute())
        yield from unpacker.unpack_recursively(file, depth=0)
    except (*ZIP_ERRORS, gzip.BadGzipFile) as error:
        raise Refusal(
            f"{path.name} is damaged, incomplete or password-protected ({error}). Copy or export it again."
        ) from error


@dataclass
class _Unpacker:
    """Extracts one input file, and counts the bytes of all nesting levels against one limit."""

    input_name: str
    remaining_bytes: int
    report: FileReport

    def unpack_recursively(self, file: UnpackedFile, depth: int) -> Iterator[UnpackedFile]:
        is_gzip = file.has_signature(_GZIP_SIGNATURE)
        is_zip = file.has_signature(_ZIP_SIGNATURE, _EMPTY_ZIP_SIGNATURE) and not file.is_workbook()
        if not is_gzip and not is_zip:
            yield file
            return
        if depth == limits.MAX_ARCHIVE_DEPTH:
            raise Refusal(
                f"{file.name} is nested more than {limits.MAX_ARCHIVE_DEPTH} archives deep. "
                "Unpack it and load the files."
            )
        with TemporaryDirectory() as directory:
            target = Path(directory) / "member"
            if is_gzip:
                self._extract_stream(gzip.GzipFile(file.path), target)
                yield from self.unpack_recursively(replace(file, path=target), depth + 1)
                return
            with zipfile.ZipFile(file.path) as archive:
                entries = self._list_data_entries(archive, file.name)
                for index, entry in enumerate(entries):
                    self._extract_stream(archive.open(entry), target)
                    weight = file.progress_weight / len(entries)
                    name = f"{file.name}/{entry.filename}"
                    member_path = PurePosixPath(file.original_path.stem, entry.filename.replace("\\", "/"))
                    member = UnpackedFile(target, name, member_path, file.progress_start + index * weight, weight)
                    yield from self.unpack_recursively(member, depth + 1)

    def _extract_stream(self, stream: IO[bytes] | gzip.GzipFile, target: Path) -> None:
        with stream, target.open("wb") as output:
            while chunk := stream.read(2**20):
                self.remaining_bytes -= len(chunk)
                if self.remaining_bytes < 0:
                    raise Refusal(
                        f"{self.input_name} unpacks to over {limits.MAX_BYTES >> 30} GB or "
                        f"{limits.MAX_COMPRESSION_RATIO} times its size, which is the limit. "
                        "Unpack it yourself and load the files."
                    )
                output.write(chunk)

    def _list_data_entries(self, archive: zipfile.ZipFile, archive_name: str) -> list[zipfile.ZipInfo]:
        if len(archive.infolist()) > limits.MAX_ARCHIVE_FILES:
            raise Refusal(f"{archive_name} is over the limit of {limits.MAX_ARCHIVE_FILES:,} files. Unpack it first.")
        entries = []
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            entry_path = PurePosixPath(entry.filename)
            if entry.filename.endswith("/") or entry_path.name.startswith(IGNORED_NAME_PREFIXES):
                continue
            if entry_path.suffix.lower() in DATA_FILE_SUFFIXES:
                entries.append(entry)
            else:
                self.report.add_note(f"Skipped {entry.filename!r} in {archive_name}: its file type is not supported.")
        return entries

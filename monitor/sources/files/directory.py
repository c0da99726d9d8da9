"""Lists the data files in a directory, and identifies a file's version by its metadata or its contents."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from monitor.sources.files.formats.archives import DATA_FILE_SUFFIXES, IGNORED_NAME_PREFIXES

_SYSTEM_DIRECTORIES = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
_HASH_BLOCK_BYTES = 2**20
_PROSE_SAMPLE_BYTES = 2**16
_MAX_PROSE_DIGIT_FRACTION = 0.15  # a table of readings is about half digits


@dataclass(slots=True)
class DirectoryEntry:
    """A data file, or with `error` a file or subdirectory that cannot be read."""

    path: str  # not a `Path`, whose construction takes longer than the system call
    fingerprint: str = ""
    modified_at: float = 0.0
    error: str = ""

    @property
    def sort_key(self) -> tuple[float, list[str]]:
        """Oldest first, so that corrections in a later file take precedence.

        The modification times of files that were copied together are in arbitrary order, so within a minute the path
        decides.
        """
        return self.modified_at // 60, self.path.split(os.sep)  # noqa: PTH206


def scan_directory(directory: str | Path) -> Iterator[DirectoryEntry]:
    """Yield the entries below `directory` in any order. Raises `OSError` only if it cannot be read itself."""
    suffixes = tuple(DATA_FILE_SUFFIXES)
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(IGNORED_NAME_PREFIXES) or entry.name in _SYSTEM_DIRECTORIES:
                continue
            try:
                if entry.is_dir(follow_symlinks=False):
                    yield from scan_directory(entry.path)
                elif entry.name.lower().endswith(suffixes) and entry.is_file():
                    stat = entry.stat()
                    yield DirectoryEntry(entry.path, _format_fingerprint(stat), stat.st_mtime)
            except FileNotFoundError:
                continue
            except OSError as error:
                yield DirectoryEntry(entry.path, error=f"Cannot read {entry.path}: {error.strerror}.")


def list_directory_entries(directory: Path) -> list[DirectoryEntry]:
    return sorted(scan_directory(directory), key=lambda entry: entry.sort_key)


def list_data_files(directory: Path) -> list[Path]:
    """List the readable data files below `directory`, oldest first."""
    return [Path(entry.path) for entry in list_directory_entries(directory) if not entry.error]


def is_prose_file(path: Path) -> bool:
    """Whether a file that could not be loaded is a text such as readme.txt or config.json, and not a faulty export."""
    if path.suffix.lower() not in (".txt", ".json"):
        return False
    try:
        with path.open("rb") as file:
            sample = file.read(_PROSE_SAMPLE_BYTES).replace(b"\0", b"")  # UTF-16 has a zero byte beside each digit
    except OSError:
        return False
    return sum(map(sample.count, b"0123456789")) < _MAX_PROSE_DIGIT_FRACTION * len(sample)


def get_file_fingerprint(path: Path) -> str:
    return _format_fingerprint(path.stat())


def compute_file_digest(path: Path) -> str:
    """Return the size and the hash of the file's contents, as "SIZE:HASH"."""
    return compute_prefix_digests(path, [path.stat().st_size])[0]


def compute_prefix_digests(path: Path, sizes: Iterable[int]) -> list[str]:
    """Return the digests that the file had at each of `sizes`, provided that it has only been appended to since."""
    digests, hasher, position = [], hashlib.sha256(), 0
    with path.open("rb") as file:
        for size in sorted(sizes):
            while block := file.read(min(size - position, _HASH_BLOCK_BYTES)):
                hasher.update(block)
                position += len(block)
            digests.append(f"{size}:{hasher.hexdigest()[:32]}")
    return digests


def get_digest_size(digest: str) -> int:
    return int(digest.partition(":")[0])


def _format_fingerprint(stat: os.stat_result) -> str:
    return f"{stat.st_size}:{stat.st_mtime_ns}"

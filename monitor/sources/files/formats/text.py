"""Opens a file as text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import charset_normalizer

from monitor.errors import Refusal
from monitor.sources.files import limits
from monitor.sources.files.formats.archives import UnpackedFile
from monitor.sources.files.sheet import TableNotFoundError

ASSUMED_ENCODING = "cp1252"  # it decodes almost any bytes, so text in another code page passes for it
_ENCODINGS = ["utf_8", "utf_16", ASSUMED_ENCODING]  # in order of preference


def detect_encoding(data: bytes) -> str | None:
    """Return the first of UTF-8, UTF-16 and Windows-1252 that decodes `data`."""
    # charset_normalizer ranks by similarity to prose, which units and tags lack. threshold=100 accepts every match.
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    return next((name for name in _ENCODINGS if any(name in match.could_be_from_charset for match in matches)), None)


def detect_file_encoding(file: UnpackedFile) -> str:
    with file.path.open("rb") as stream:
        # Only non-ASCII bytes distinguish the encodings, and the first one can be anywhere in the file.
        while (sample := stream.read(2**20)) and sample.isascii():
            pass
        if stream.read(1) and b"\0" not in sample:
            sample = sample.rstrip(bytes(range(128, 256))) or sample  # it may end inside a multi-byte character
    if encoding := detect_encoding(sample):
        return encoding
    raise TableNotFoundError(
        f"{file.name} is neither a workbook, a Parquet file nor text in UTF-8, UTF-16 or Windows-1252. "
        "If it is text, name its encoding with --encoding."
    )


@contextmanager
def open_text(file: UnpackedFile, encoding: str) -> Iterator[io.TextIOWrapper]:
    try:
        with file.path.open(encoding=encoding) as stream:
            yield stream
    except UnicodeError as error:
        raise Refusal(
            f"{file.name} cannot be decoded as {encoding} ({error}). Name its encoding with --encoding."
        ) from error


def read_line(stream: io.TextIOWrapper, file_name: str, line: int) -> str:
    text = stream.readline(limits.MAX_LINE_LENGTH + 1)
    check_line_lengths(text, file_name, line)
    return text


def check_line_lengths(text: str, file_name: str, first_line: int) -> None:
    start = 0
    while len(text) - start > limits.MAX_LINE_LENGTH:
        end = text.rfind("\n", start, start + limits.MAX_LINE_LENGTH + 1)
        if end < 0:
            line = first_line + text.count("\n", 0, start)
            raise Refusal(
                f"{file_name}, line {line}: the line is over the limit of {limits.MAX_LINE_LENGTH:,} characters. "
                "Export a table with one row per line."
            )
        start = end + 1

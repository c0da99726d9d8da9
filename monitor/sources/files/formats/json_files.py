"""Opens a JSON or JSON Lines file as a sheet, with a row for each record and a column for each key."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from monitor.errors import Refusal
from monitor.sources.files import limits
from monitor.sources.files.formats.archives import UnpackedFile
from monitor.sources.files.formats.json_records import Record, extract_records
from monitor.sources.files.formats.text import open_text, read_line
from monitor.sources.files.report import FileReport
from monitor.sources.files.sheet import RowBlock, Sheet, SheetRow, TableNotFoundError, build_blocks, format_float
from monitor.sources.files.structure.column_names import is_time_name

_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{])')

_RecordReader = Callable[[], Iterator[tuple[int, Record]]]  # yields each record with its line or its number


def open_json(file: UnpackedFile, encoding: str, report: FileReport) -> Sheet | None:
    """Return None for other text, which may begin with a line such as [Header] or with one line of JSON."""
    with open_text(file, encoding) as stream:
        start = stream.read(limits.HEAD_CHARACTERS).lstrip("\ufeff \t\n")
    if not _JSON_START.match(start):
        return None
    first_line, _, rest = start.partition("\n")
    if rest.strip() and _is_json(first_line):
        if not rest.lstrip().startswith(("{", "[")):
            return None
        return _build_sheet(file, partial(_read_line_records, file, encoding, report), "line")
    records = list(enumerate(_read_document_records(file, encoding), 1))
    return _build_sheet(file, lambda: iter(records), "record")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError, RecursionError:
        return False
    return True


def _read_document_records(file: UnpackedFile, encoding: str) -> list[Record]:
    if file.path.stat().st_size > limits.MAX_JSON_BYTES:
        raise Refusal(
            f"{file.name} is over the limit of {limits.MAX_JSON_BYTES >> 20} MB for JSON. Save it as JSON Lines or CSV."
        )
    with open_text(file, encoding) as stream:
        return _parse_records(stream.read(), file.name)


def _read_line_records(file: UnpackedFile, encoding: str, report: FileReport) -> Iterator[tuple[int, Record]]:
    with open_text(file, encoding) as stream:
        line = 0
        while text := read_line(stream, file.name, line := line + 1):
            if not text.endswith("\n") and text.strip() and not _is_json(text):
                report.is_last_line_truncated = True
                report.add_note(f"Skipped line {line}: it is incomplete, as in a file still being written.")
            elif text.strip():
                yield from ((line, record) for record in _parse_records(text, file.name, line))


def _parse_records(text: str, file_name: str, line: int | None = None) -> list[Record]:
    """Parse one JSON value: the entire file, or its `line`, which is an item of the list that the lines form."""
    try:
        content = json.loads(text.lstrip("\ufeff"))
        return [record for record in extract_records([content] if line else content) if record]
    except (ValueError, RecursionError) as error:
        line = line or getattr(error, "lineno", None)
        location, cause = f"{file_name}, line {line}" if line else file_name, getattr(error, "msg", error)
        raise Refusal(f"{location}: invalid JSON ({cause}). Correct it, or export it again.") from None


def _build_sheet(file: UnpackedFile, read_records: _RecordReader, row_noun: str) -> Sheet:
    """Read all records once, since a key can first appear in any of them. The names are row 0."""
    names: dict[str, None] = {}
    last_line, record_count = 1, 0
    for line, record in read_records():
        names.update(dict.fromkeys(record))
        last_line, record_count = line, record_count + 1
        if len(names) > limits.MAX_COLUMNS:
            raise Refusal(f"{file.name} is over the limit of {limits.MAX_COLUMNS:,} keys. Split the file.")

    # A file of settings or metadata is one record, and any date in it has a name such as "created".
    if not names or (record_count == 1 and not any(map(_is_time_key, names))):
        raise TableNotFoundError(f"{file.name} has no records with a time and a value. Check the export.")

    def read_rows() -> Iterator[SheetRow]:
        for line, record in read_records():
            yield SheetRow(line, [_format_value(name, record[name]) if name in record else "" for name in names])

    def read_blocks(_first_line: int, width: int) -> Iterator[RowBlock]:
        return build_blocks(read_rows(), width, lambda line: min(1.0, line / last_line))

    head = [SheetRow(0, list(map(_format_text, names))), *islice(read_rows(), limits.HEAD_ROWS)]
    return Sheet(file.name, head, read_blocks, row_noun=row_noun)


def _is_time_key(path: str) -> bool:
    return any(map(is_time_name, path.split(".")))


def _format_value(name: str, value: Any) -> str:
    if value is None:
        return "null" if name.lower() == "value" else ""  # in a wide record, null is an empty cell
    return format_float(value) if isinstance(value, float) else _format_text(str(value))


def _format_text(text: str) -> str:
    return text.encode(errors="replace").decode().strip()  # JSON can escape a lone surrogate, which Arrow rejects

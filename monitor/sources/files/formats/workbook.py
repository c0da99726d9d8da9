"""Opens the worksheets of Excel and OpenDocument workbooks as sheets."""

import io
import os
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import MAXYEAR, datetime, timedelta
from functools import partial
from itertools import islice
from typing import BinaryIO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from monitor.errors import Refusal
from monitor.sources.files import limits
from monitor.sources.files.formats.archives import ZIP_ERRORS, UnpackedFile
from monitor.sources.files.sheet import RowBlock, Sheet, SheetRow, build_blocks, format_float

# Auto-filled times accumulate floating-point error. A time this close to a full second is rounded to it.
_ROUNDING_MICROSECONDS = 5_000
_LOCAL_HEADER_TIME_OFFSET = 10  # bytes
_SHEET_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')  # the last cell's column and row


def open_workbook(file: UnpackedFile) -> Iterator[Sheet]:
    with file.path.open("rb") as stream:
        for worksheet in read_worksheets(stream, file.name):
            with _translate_errors(file.name):
                head = list(islice(_read_rows(worksheet), limits.HEAD_ROWS))
            read_blocks = partial(_read_blocks, file.name, worksheet)
            yield Sheet(f"{file.name}, sheet {worksheet.name!r}", head, read_blocks, tab_name=worksheet.name)


def read_worksheets(stream: BinaryIO, file_name: str) -> Iterator[CalamineSheet]:
    """Yield the worksheets one at a time. Refuses a workbook that is damaged or over the size limits."""
    with _translate_errors(file_name):
        _check_size(stream, file_name)
        workbook = CalamineWorkbook.from_filelike(_align_zip_timestamps(stream))
    for metadata in workbook.sheets_metadata:
        if metadata.typ == SheetTypeEnum.WorkSheet:
            with _translate_errors(file_name):
                worksheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            yield worksheet


@contextmanager
def _translate_errors(file_name: str) -> Iterator[None]:
    """Turn the errors that a damaged workbook causes into a `Refusal`."""
    try:
        yield
    except BaseException as error:
        # A Rust panic in calamine raises PanicException, a BaseException that cannot be imported.
        if not isinstance(error, (CalamineError, *ZIP_ERRORS)) and type(error).__name__ != "PanicException":
            raise
        raise Refusal(
            f"{file_name} cannot be read as a workbook ({error}). Save it again, with no password, as .xlsx or CSV."
        ) from error


def _check_size(stream: BinaryIO, file_name: str) -> None:
    """Calamine allocates a sheet's entire bounding rectangle, and aborts the process if the allocation fails."""
    is_zip = stream.read(2) == b"PK"
    byte_count, max_cell_count = stream.seek(0, os.SEEK_END), 0
    if is_zip:
        with zipfile.ZipFile(stream) as archive:
            byte_count = sum(entry.file_size for entry in archive.infolist())
            for entry in archive.infolist():
                with archive.open(entry) as entry_stream:
                    if match := _SHEET_DIMENSION.search(entry_stream.read(4096)):
                        max_cell_count = max(max_cell_count, _parse_column_letters(match[1]) * int(match[2]))
    if byte_count > limits.MAX_WORKBOOK_BYTES or max_cell_count > limits.MAX_SHEET_CELLS:
        raise Refusal(
            f"{file_name} is over the limit for workbooks: {limits.MAX_SHEET_CELLS:,} cells per sheet, and "
            f"{limits.MAX_WORKBOOK_BYTES >> 30} GB unpacked. Save it as CSV."
        )


def _align_zip_timestamps(stream: BinaryIO) -> io.BytesIO:
    """Copy each member's modification time from the zip's central directory to its local header.

    SharePoint updates only one of the two, and calamine rejects a workbook in which they differ.
    """
    stream.seek(0)
    data = io.BytesIO(stream.read())
    if data.read(2) == b"PK":
        with zipfile.ZipFile(stream) as archive:
            for entry in archive.infolist():
                year, month, day, hour, minute, second = entry.date_time
                dos_time, dos_date = hour << 11 | minute << 5 | second // 2, (year - 1980) << 9 | month << 5 | day
                data.seek(entry.header_offset + _LOCAL_HEADER_TIME_OFFSET)
                data.write(struct.pack("<HH", dos_time, dos_date))
    data.seek(0)
    return data


def _parse_column_letters(letters: bytes) -> int:
    """Return 1 for b"A" and 27 for b"AA"."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _read_rows(worksheet: CalamineSheet) -> Iterator[SheetRow]:
    if worksheet.start is not None:
        rows: Iterable[Iterable[object]] = worksheet.iter_rows(preserve_errors=True)
        for line, cells in enumerate(rows, 1):
            yield SheetRow(line, [_format_cell(cell) for cell in cells])


def _read_blocks(file_name: str, worksheet: CalamineSheet, first_line: int, width: int) -> Iterator[RowBlock]:
    with _translate_errors(file_name):
        rows = islice(_read_rows(worksheet), first_line - 1, None)
        yield from build_blocks(rows, width, lambda line: line / (worksheet.total_height + 1))


def _format_cell(cell: object) -> str:
    match cell:
        case float():
            return format_float(cell)
        case datetime() if _is_near_full_second(cell) and cell.year < MAXYEAR:
            return str((cell + timedelta(microseconds=_ROUNDING_MICROSECONDS)).replace(microsecond=0))
        case timedelta() if cell == timedelta(days=1):
            return "24:00"
        case CellError():
            return cell.value
    return str(cell).strip()


def _is_near_full_second(time: datetime) -> bool:
    return not _ROUNDING_MICROSECONDS < time.microsecond < 1_000_000 - _ROUNDING_MICROSECONDS

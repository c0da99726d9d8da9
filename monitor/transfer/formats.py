"""Writes DataFrames as CSV, Excel or Parquet, such that a spreadsheet cannot run users' text as a formula.

Each writer takes the chunks of one table, a binary stream, and the time zone in which to write times.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd

from monitor.errors import Refusal

if TYPE_CHECKING:
    from xlsxwriter import Workbook
    from xlsxwriter.worksheet import Worksheet

_MAX_EXCEL_ROWS = 1_048_576
_MAX_EXCEL_CELL_LENGTH = 32_767
# The start of a formula. Leading apostrophes are included so that `unescape_formula` can invert the escaping exactly.
_FORMULA_PREFIX = r"'*[=+\-@\t\r]"


def write_csv(frames: Iterable[pd.DataFrame], output: BinaryIO, zone: str) -> None:
    """Text that starts like a formula is escaped with a leading apostrophe."""
    for index, frame in enumerate(frames):
        escaped_columns = {
            str(name): column.str.replace(f"^({_FORMULA_PREFIX})", r"'\1", regex=True)
            for name, column in frame.items()
            if column.dtype == "str"
        }
        formatted = _convert_time_columns(frame.assign(**escaped_columns), partial(_format_iso_times, zone))
        output.write(formatted.to_csv(index=False, header=index == 0, lineterminator="\n").encode())
    output.flush()  # raise for a closed pipe or a full disk here, not at interpreter exit


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `write_csv` added, if any."""
    return text[1:] if re.match(f"'{_FORMULA_PREFIX}", text) else text


def write_excel(frames: Iterable[pd.DataFrame], output: BinaryIO, zone: str) -> None:
    """Times are written as ISO 8601 text, because Excel's dates have no offset."""
    import xlsxwriter

    with xlsxwriter.Workbook(output, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        formatted_frames = (_convert_time_columns(frame, partial(_format_iso_times, zone)) for frame in frames)
        write_worksheet(workbook, None, formatted_frames)


def write_worksheet(workbook: Workbook, name: str | None, frames: Iterable[pd.DataFrame]) -> Worksheet:
    """Add a sheet with the chunks of one table, below a header."""
    sheet, row = workbook.add_worksheet(name), 0
    for frame in frames:
        if row == 0:
            sheet.write_row(0, 0, frame.columns, workbook.add_format({"bold": True}))
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, max(len(frame.columns) - 1, 0), 24)
            row = 1
        if row + len(frame) > _MAX_EXCEL_ROWS:
            raise Refusal(
                f"The table is over Excel's limit of {_MAX_EXCEL_ROWS:,} rows. Export one device, or to CSV or Parquet."
            )
        for cells in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
            for column, cell in enumerate(cells):
                if not isinstance(cell, str):
                    sheet.write(row, column, cell)
                elif len(cell) <= _MAX_EXCEL_CELL_LENGTH:
                    sheet.write_string(row, column, cell)  # `write` would turn "=1+1" into a formula
                else:
                    raise Refusal(
                        f"The text in row {row + 1} is over Excel's limit of {_MAX_EXCEL_CELL_LENGTH:,} "
                        "characters. Export to CSV or Parquet."
                    )
            row += 1
    return sheet


def write_parquet(frames: Iterable[pd.DataFrame], output: BinaryIO, zone: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    local_frames = (_convert_time_columns(frame, lambda times: times.dt.tz_convert(zone)) for frame in frames)
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in local_frames)
    first_table = next(tables)
    with pq.ParquetWriter(output, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


TABLE_WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], BinaryIO, str], None]] = {
    ".csv": write_csv,
    ".xlsx": write_excel,
    ".parquet": write_parquet,
}


def write_table_file(frames: Iterable[pd.DataFrame], path: Path, zone: str) -> None:
    """Write in the format of `path`'s suffix. An existing file is replaced atomically."""
    write_frames = TABLE_WRITERS.get(path.suffix.lower())
    if write_frames is None:
        raise Refusal(f"Cannot determine the format of {path.name}. End the name in {', '.join(TABLE_WRITERS)}.")
    with open_replacement_file(path) as output:
        write_frames(frames, output, zone)


@contextmanager
def open_replacement_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as output:
            yield output
        temporary_path.replace(path)
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _convert_time_columns(frame: pd.DataFrame, convert: Callable[[pd.Series[pd.Timestamp]], Any]) -> pd.DataFrame:
    return frame.assign(**{str(name): convert(times) for name, times in frame.select_dtypes("datetimetz").items()})


def _format_iso_times(zone: str, times: pd.Series[pd.Timestamp]) -> np.ndarray:
    """Format `times` as ISO 8601 with `zone`'s offset, and NaT as "". Vectorized, unlike `strftime`."""
    local_times = times.dt.tz_convert(zone).dt.tz_localize(None).to_numpy("M8[us]")
    is_valid = ~np.isnat(local_times)
    offset_minutes = np.where(is_valid, (local_times - times.to_numpy("M8[us]")) / np.timedelta64(1, "m"), 0)
    offsets, offset_indices = np.unique(offset_minutes.astype(int), return_inverse=True)
    suffixes = np.array([_format_offset(offset) for offset in offsets], str)
    has_fractions = (local_times.astype("M8[s]") != local_times)[is_valid].any()
    texts = np.datetime_as_string(local_times, "us" if has_fractions else "s")
    return np.where(is_valid, np.strings.add(texts, suffixes[offset_indices]), "")


def _format_offset(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"

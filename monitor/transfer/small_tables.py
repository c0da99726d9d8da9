"""Reads a table of text that fits in memory, such as labels or an alarm log, however a spreadsheet has saved it."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

import pandas as pd

from monitor.errors import Refusal
from monitor.sources.files.formats.archives import WORKBOOK_SUFFIXES
from monitor.sources.files.formats.text import detect_encoding
from monitor.sources.files.formats.workbook import read_worksheets
from monitor.transfer.formats import unescape_formula

_MAX_FILE_BYTES = 100 * 2**20
_HEADER_SEARCH_CHARACTERS = 100_000

TableRow = tuple[int, dict[str, str]]  # (line number, cells by normalized column name)
_SheetLines = list[tuple[int, list[str]]]  # (line number, cells)


@dataclass(frozen=True)
class HeaderRule:
    """Recognizes a table's header."""

    accepts_names: Callable[[list[str]], bool]  # receives a row's cells after `normalize_keyword`
    description: str  # of the required columns, for an error message

    def is_header(self, cells: list[str]) -> bool:
        return self.accepts_names(list(map(normalize_keyword, cells)))


def require_columns(*names: str) -> HeaderRule:
    return HeaderRule(set(names).issubset, f"the columns {', '.join(names)}")


def read_table_rows(
    file_name: str, data: bytes, header_rule: HeaderRule, encoding: str | None = None
) -> list[TableRow]:
    """Return the non-blank rows below a header, in all sheets."""
    if len(data) > _MAX_FILE_BYTES:
        raise Refusal(f"{file_name} is over the limit of {_MAX_FILE_BYTES >> 20} MB for this kind of table.")
    try:
        sheets = _read_sheets(PurePath(file_name).suffix.lower(), data, header_rule, encoding)
    except Exception as error:  # each format's library raises its own exception types
        raise Refusal(f"Cannot read {file_name}: {error}") from None
    if not any(header_rule.is_header(cells) for sheet in sheets for _, cells in sheet):
        raise Refusal(f"{file_name} has no header with {header_rule.description}. Add one above its rows.")
    rows = []
    for sheet in sheets:
        header: list[str] = []
        for line, cells in sheet:
            if header_rule.is_header(cells):
                header = list(map(normalize_keyword, cells))
                if duplicates := [name for name in header if name and header.count(name) > 1]:
                    raise Refusal(f"{file_name}, line {line}: two columns are named {duplicates[0]}. Remove one.")
            elif header and "".join(cells).strip():
                if "".join(cells[len(header) :]).strip():
                    raise Refusal(f"{file_name}, line {line}: more cells than the header has. Quote its texts.")
                rows.append((line, dict(zip(header, cells + [""] * len(header), strict=False))))
    return rows


def _read_sheets(suffix: str, data: bytes, header_rule: HeaderRule, encoding: str | None) -> list[_SheetLines]:
    if suffix == ".parquet":
        frame = pd.read_parquet(io.BytesIO(data))
        return [list(enumerate([list(frame.columns), *frame.astype("str").fillna("").to_numpy().tolist()], 1))]
    if suffix in WORKBOOK_SUFFIXES:
        grids = (sheet.to_python(skip_empty_area=False) for sheet in read_worksheets(io.BytesIO(data), "the file"))
        return [[(line, list(map(_format_cell, cells))) for line, cells in enumerate(grid, 1)] for grid in grids]
    text = data.decode(encoding or detect_encoding(data) or "utf-8")
    return [_parse_delimited(text.strip("\ufeff\x1a"), header_rule)]  # byte-order mark, DOS end-of-file


def _format_cell(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _parse_delimited(text: str, header_rule: HeaderRule) -> _SheetLines:
    """Parse `text` with the separator that splits a line into a header. Returns no lines if there is no header."""
    for line in text[:_HEADER_SEARCH_CHARACTERS].splitlines():
        for separator in ",;\t|":
            if header_rule.is_header(line.replace('"', "").split(separator)):
                return _parse_lines(text, separator, is_padded=f"{separator} " in line)
    return []


def _parse_lines(text: str, separator: str, is_padded: bool) -> _SheetLines:
    # Without strict=True, an unclosed quote would turn all following rows into one cell.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=is_padded, strict=True)
    lines: _SheetLines = []
    try:
        for cells in reader:
            lines.append((reader.line_num, list(map(unescape_formula, cells))))
    except csv.Error as error:
        raise Refusal(f"line {lines[-1][0] + 1 if lines else 1}: {error}. Check its quotes.") from None
    return lines


def normalize_keyword(text: str) -> str:
    """Convert "Work order" or "work-order" to "work_order"."""
    return "_".join(text.lower().replace("-", " ").split())

"""Classifies the cells in a sheet's head, from which the table's structure is inferred."""

import re
from enum import Enum, auto
from functools import lru_cache

from monitor.sources.files.sheet import SheetRow
from monitor.sources.parsing.dates import has_date, remove_range_end
from monitor.sources.parsing.numbers import BOOLEAN_WORDS, PLACEHOLDER_TEXT, parse_number_cell

_COMMENT_PREFIX = re.compile(r"//|#(?!#*$|N/A$|[A-Z/0]+[!?]$)")  # excludes spreadsheet errors: #####, #N/A, #REF!
_TIME_PREFIX = re.compile(r"\d+[-/.:]\w|\d{5,}(?!\d| [a-z])|\d+ \w+ \d|\w{3,9} \d+,? \d{4}")
_MIDNIGHT_SUFFIX = re.compile(r"[ T](?:0?0:00(?::00)?(?:\.0+)?|12:00(?::00)? AM)$")
# 13:00, 13.00, a Unix or compact time, T1300, or a serial day with a fraction.
_ANY_TIME_OF_DAY = re.compile(r"\d:\d\d|\d[ T]\d\d?\.\d\d|\d{9}|\dT\d{4}|^\d{5}[.,]\d*[1-9]")


class CellKind(Enum):
    EMPTY = auto()
    NUMBER = auto()
    VALUE_WORD = auto()  # on, off, Bad, NaN
    DATE = auto()  # with or without a time of day
    TIME_OF_DAY = auto()
    TEXT = auto()


@lru_cache(maxsize=2**16)
def classify_cell(cell: str) -> CellKind:
    if not cell:
        return CellKind.EMPTY
    if re.fullmatch(r"-?\d+(?:[.,]\d+)?", cell):
        return CellKind.NUMBER
    if cell.lower() in BOOLEAN_WORDS or PLACEHOLDER_TEXT.fullmatch(cell):
        return CellKind.VALUE_WORD
    cell_start = remove_range_end(cell)
    if has_date(cell) or has_date(cell_start):
        return CellKind.DATE
    if re.match(r"\d\d?:\d\d", cell) and has_date(f"2000-01-01 {cell_start}"):
        return CellKind.TIME_OF_DAY
    return CellKind.NUMBER if (number := parse_number_cell(cell)) and number.value_by_mark else CellKind.TEXT


def is_comment(row: SheetRow) -> bool:
    return bool(_COMMENT_PREFIX.match(next((cell for cell in row.cells if cell), "")))


def has_time_prefix(cell: str) -> bool:
    """Whether `cell` starts like a timestamp, valid or not."""
    return bool(_TIME_PREFIX.match(cell))


def has_time_of_day(rows: list[SheetRow], column: int) -> bool:
    """Whether any date in `column` has a time of day other than midnight."""
    return any(_ANY_TIME_OF_DAY.search(_MIDNIGHT_SUFFIX.sub("", row[column])) for row in rows)


def has_value(row: SheetRow, time_column: int | None) -> bool:
    return any(
        classify_cell(cell) in (CellKind.NUMBER, CellKind.VALUE_WORD)
        for column, cell in enumerate(row.cells)
        if column != time_column
    )

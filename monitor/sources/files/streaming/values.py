"""Parses value columns to numbers, and infers their decimal mark."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitor.sources.files.report import quote_text
from monitor.sources.files.sheet import BlockReader, IntArray, RowBlock, Sheet, factorize_cells, to_mask
from monitor.sources.parsing.numbers import BOOLEAN_WORDS, MARK_BY_NAME, PLACEHOLDER_TEXT, parse_number_cell

_NULL = pa.scalar(None, pa.string())
_MARK_SAMPLE_SIZE = 2_000  # cells
# 1,234 or 1.234: the two conventions differ by a factor of 1,000.
_AMBIGUOUS_NUMBER = r"^[-+−(]? *[1-9]\d{0,2}[.,]\d{3}(?:$|[^\d.,eE])"


class ValueKind(IntEnum):
    NUMBER = 0
    EMPTY = 1
    BOOLEAN = 2
    PLACEHOLDER = 3  # text such as "Bad" or "NaN"
    TEXT = 4
    MALFORMED_NUMBER = 5


@dataclass(frozen=True)
class ParsedValues:
    numbers: NDArray[np.float64]
    kinds: NDArray[np.int8]  # `ValueKind` codes
    rows: IntArray  # indices in the block
    units: NDArray[np.object_] | None = None  # from cells such as "12 kW"; None if no cell has a unit

    def select_rows(self, rows: IntArray | slice) -> ParsedValues:
        units = None if self.units is None else self.units[rows]
        return ParsedValues(self.numbers[rows], self.kinds[rows], self.rows[rows], units)


class ValueReader:
    """Parses the value columns of one table, block by block.

    Most numbers are valid with only one decimal mark. An ambiguous one, such as 1,234, takes the mark of the option
    `decimal`, else the mark observed in its column, else the mark observed in `numeric_columns`.
    """

    def __init__(
        self,
        sheet: Sheet,
        numeric_columns: Collection[int],
        read_blocks: BlockReader,
        decimal: str | None,
        is_month_first: Callable[[], bool],
    ) -> None:
        self._sheet, self._numeric_columns, self._read_blocks = sheet, numeric_columns, read_blocks
        self._is_month_first = is_month_first
        self._configured_mark = MARK_BY_NAME.get(decimal or "")
        self._column_marks: defaultdict[int, set[str]] = defaultdict(set)
        self._table_marks: set[str] = set()
        self._has_scanned_table = False

    def read_column(self, block: RowBlock, column: int) -> ParsedValues:
        cells = block.columns[column]
        if pa.types.is_floating(cells.type):
            return _convert_floats(cells)
        if not self._column_marks[column]:
            self._record_marks(cells.slice(0, _MARK_SAMPLE_SIZE), column)
        # Fast path: cast the entire column at once.
        mark = self._get_mark(column)
        if mark == "," and not _contains_character(cells, "."):
            cells = pc.replace_substring(cells, ",", ".")
        elif mark != "." and _contains_character(cells, "."):
            return self._read_mixed_column(block, column)
        try:
            return _convert_floats(pc.if_else(pc.equal(cells, ""), _NULL, cells).cast(pa.float64()))
        except pa.ArrowInvalid:
            return self._read_mixed_column(block, column)

    def _read_mixed_column(self, block: RowBlock, column: int) -> ParsedValues:
        """Cast the simple numbers with Arrow, and parse each distinct other text in Python."""
        cells = block.columns[column]
        expected_mark = self._get_mark(column) or "."
        is_simple = _match_simple_numbers(cells, expected_mark)
        self._record_marks(cells.filter(pc.invert(is_simple)) if self._column_marks[column] else cells, column)
        mark = self._get_mark(column) or self._infer_mark(block, column)
        if mark != expected_mark:
            is_simple = _match_simple_numbers(cells, mark)
        simple_cells = pc.replace_substring(pc.if_else(is_simple, cells, _NULL), ",", ".")
        simple_values = _convert_floats(simple_cells.cast(pa.float64()))

        is_other = ~to_mask(is_simple)
        texts, text_indices = factorize_cells(cells.filter(is_other))
        if not texts:
            return simple_values
        text_numbers, text_kinds, text_units = zip(*(_parse_value(text, mark) for text in texts), strict=True)
        numbers, kinds, units = simple_values.numbers.copy(), simple_values.kinds, None
        numbers[is_other] = np.array(text_numbers)[text_indices]
        kinds[is_other] = np.array(text_kinds)[text_indices]
        if any(text_units):
            units = np.full(len(cells), "", dtype=object)
            units[is_other] = np.array(text_units, dtype=object)[text_indices]
        return ParsedValues(numbers, kinds, simple_values.rows, units)

    def _get_mark(self, column: int) -> str | None:
        """Return None if neither mark has been observed, or both."""
        marks = self._column_marks[column] or self._table_marks
        return self._configured_mark or (next(iter(marks)) if len(marks) == 1 else None)

    def _record_marks(self, cells: pa.Array, column: int) -> None:
        """Record each decimal mark for which `cells` has an unambiguous number."""
        if pa.types.is_floating(cells.type):
            return
        for mark, group_mark in (".,", ",."):
            if mark in self._column_marks[column]:
                continue
            has_any_mark = _contains_character(cells, mark) or _contains_character(cells, group_mark)
            if has_any_mark and _matches_any(cells, _build_unambiguous_pattern(mark, group_mark)):
                self._column_marks[column].add(mark)
                if column in self._numeric_columns:
                    self._table_marks.add(mark)

    def _infer_mark(self, block: RowBlock, column: int) -> str:
        """Decide the mark of a column for which `_get_mark` gives None, or refuse the file."""
        cells = block.columns[column]
        ambiguous_row = pc.index(pc.match_substring_regex(cells, _AMBIGUOUS_NUMBER), True).as_py()
        if ambiguous_row < 0:
            return "."  # no cell depends on the choice
        can_assume_point = not _contains_character(cells, ",") and not self._may_group_with_points(cells)
        if not self._column_marks[column] and not self._has_scanned_table:
            self._has_scanned_table = True
            for scanned_block in islice(self._read_blocks(), 1 if can_assume_point else None):
                for scanned_column in {column, *self._numeric_columns}:
                    self._record_marks(scanned_block.columns[scanned_column], scanned_column)
                if self._get_mark(column):
                    break
        if can_assume_point and not self._get_mark(column) and not self._column_marks[column]:
            self._column_marks[column].add(".")
        if mark := self._get_mark(column):
            return mark
        raise self._sheet.make_refusal(
            int(block.lines[ambiguous_row]),
            f"{quote_text(cells[ambiguous_row].as_py())} is ambiguous: it can have a decimal mark or a thousands "
            "separator. Pass --decimal point or --decimal comma.",
        )

    def _may_group_with_points(self, cells: pa.Array) -> bool:
        """Whether 1.234 may mean 1234: in a semicolon-separated file, or in a column with integers such as 987.

        Comma separators and month-first dates imply a locale that has a decimal point.
        """
        if self._sheet.separator == "," or self._is_month_first():
            return False
        return self._sheet.separator == ";" or _matches_any(cells, r"^-?\d{3}$")


def _build_unambiguous_pattern(mark: str, group_mark: str) -> str:
    """Return a pattern for numbers that are valid only if `mark` is the decimal mark. The examples are for "."."""
    alternatives = (
        rf"\d+[{mark}](?:\d\d?|\d{{4,}})",  # 1.5, 1.2345
        rf"(?:0|\d{{4,}}|\d+(?:[{group_mark} '\x{{a0}}]\d{{3}})+)[{mark}]\d+",  # 0.123, 1234.567, 1,234.567
        rf"\d{{1,3}}(?:[{group_mark}]\d{{3}}){{2,}}",  # 1,234,567
    )
    return rf"^[-+−(]? *(?:{'|'.join(alternatives)})(?:$|[ )%°])"


def _matches_any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _match_simple_numbers(cells: pa.Array, mark: str) -> pa.Array:
    return pc.match_substring_regex(cells, rf"^-?\d+(?:[{mark}]\d+)?$")


def _contains_character(cells: pa.Array, character: str) -> bool:
    """Search the raw data buffer, for speed. For a slice, that is the buffer of the entire array."""
    data = cells.buffers()[2]
    return data is not None and character.encode() in data.to_pybytes()


def _convert_floats(floats: pa.Array) -> ParsedValues:
    numbers = floats.to_numpy(zero_copy_only=False)
    kinds = np.where(np.isfinite(numbers), np.int8(ValueKind.NUMBER), np.int8(ValueKind.PLACEHOLDER))
    if floats.null_count:
        kinds[to_mask(floats.is_null())] = ValueKind.EMPTY
    return ParsedValues(numbers, kinds, np.arange(len(numbers)))


def _parse_value(text: str, mark: str) -> tuple[float, ValueKind, str]:
    """Return the cell's number, kind and unit. `mark` applies only if the number is valid with it."""
    if not text:
        return np.nan, ValueKind.EMPTY, ""
    if (boolean := BOOLEAN_WORDS.get(text.lower())) is not None:
        return boolean, ValueKind.BOOLEAN, ""
    number = parse_number_cell(text)
    if number is None:
        return np.nan, ValueKind.PLACEHOLDER if PLACEHOLDER_TEXT.fullmatch(text) else ValueKind.TEXT, ""
    if not number.value_by_mark:
        return np.nan, ValueKind.MALFORMED_NUMBER, ""
    return number.get_value(mark), ValueKind.NUMBER, number.unit

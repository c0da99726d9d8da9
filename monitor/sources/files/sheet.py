"""`Sheet`: the grid of cells to which every file format is converted, and helpers for its Arrow columns."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitor.core.arrays import Mask
from monitor.errors import Refusal
from monitor.sources.files import limits

IntArray = NDArray[np.int64]
TimeArray = NDArray[np.datetime64]


class TableNotFoundError(Refusal):
    """A sheet has no readings. The sheet is only skipped if another sheet of the file has some."""


class EmptyTableError(TableNotFoundError):
    """A sheet ends before its first data row, as a file that a logger has just created does."""


@dataclass(frozen=True)
class SheetRow:
    line: int  # counted from 1
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        """Return the cell in `column`, or "" beyond the row's end."""
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class RowBlock:
    """Consecutive rows, stored by column. Cells are trimmed strings, or floats if the format stores floats."""

    lines: IntArray  # each row's line number
    columns: list[pa.Array]
    widths: IntArray  # each row's cell count before it was padded or truncated to the table's width
    progress: float  # fraction of the sheet that has been read
    is_unterminated: bool = False  # the last row has no line terminator

    def get_text_column(self, column: int) -> pa.Array:
        return pc.fill_null(pc.cast(self.columns[column], pa.string()), "")

    def get_row(self, index: int) -> SheetRow:
        cells = [column[index].as_py() for column in self.columns]
        return SheetRow(int(self.lines[index]), ["" if cell is None else str(cell) for cell in cells])

    def clear_cells(self, columns: list[int], texts: tuple[str, ...]) -> RowBlock:
        """Empty the cells of `columns` that are one of `texts`."""
        new_columns = list(self.columns)
        for column in columns:
            if pa.types.is_string((cells := self.columns[column]).type):
                new_columns[column] = pc.if_else(pc.is_in(cells, pa.array(texts)), "", cells)
        return replace(self, columns=new_columns)

    def filter_rows(self, keep_mask: Mask) -> RowBlock:
        if keep_mask.all():
            return self
        columns = [column.filter(keep_mask) for column in self.columns]
        return replace(self, lines=self.lines[keep_mask], columns=columns, widths=self.widths[keep_mask])


# Iterates over a table's blocks from the start, each time that it is called.
BlockReader = Callable[[], Iterator[RowBlock]]


@dataclass(frozen=True)
class Sheet:
    name: str  # for messages
    head: list[SheetRow]  # the first `limits.HEAD_ROWS` rows
    read_blocks: Callable[[int, int], Iterator[RowBlock]]  # takes (first_line, width); can be called repeatedly
    separator: str = ""  # of delimited text
    tab_name: str = ""  # in a workbook
    row_noun: str = "line"  # what `SheetRow.line` counts

    def format_location(self, line: int) -> str:
        return f"{self.name}, {self.row_noun} {line}"

    def make_refusal(self, line: int, message: str) -> Refusal:
        return Refusal(f"{self.format_location(line)}: {message}")


def build_blocks(rows: Iterable[SheetRow], width: int, get_progress: Callable[[int], float]) -> Iterator[RowBlock]:
    """Group the non-blank `rows` into blocks of `width` columns. `get_progress` takes a line number."""
    non_blank_rows = (row for row in rows if any(row.cells))
    for chunk in batched(non_blank_rows, max(1, limits.BLOCK_CELLS // width), strict=False):
        # Trailing empty cells do not make a row too wide.
        widths = [len(row.cells) if any(row.cells[width:]) else min(len(row.cells), width) for row in chunk]
        grid = (row.cells[:width] + [""] * (width - len(row.cells)) for row in chunk)
        columns = [pa.array(cells, pa.string()) for cells in zip(*grid, strict=True)]
        yield RowBlock(np.array([row.line for row in chunk]), columns, np.array(widths), get_progress(chunk[-1].line))


def format_float(number: float) -> str:
    """Return the cell for a typed number. "1.234e0" cannot be read as 1234, and is no evidence for a decimal mark."""
    if number.is_integer() and abs(number) < 1e19:
        return str(int(number))
    text = repr(number)
    return text if "e" in text or not math.isfinite(number) else f"{text}e0"


def factorize_cells(cells: pa.Array) -> tuple[list[str], IntArray]:
    """Return the distinct texts and each cell's index into them, so that Python code parses each text only once."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)


def to_mask(booleans: pa.Array) -> Mask:
    return np.asarray(booleans.to_numpy(zero_copy_only=False), dtype=np.bool_)

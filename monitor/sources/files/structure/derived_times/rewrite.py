"""`ColumnRewrite`: replaces some columns of a sheet with one that is computed from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from monitor.sources.files.sheet import RowBlock, Sheet, SheetRow

CellConverter = Callable[[list[str]], str | None]  # gives None for a row that is not data


@dataclass(frozen=True)
class ColumnRewrite:
    """Replaces the first of `columns` and empties the others, in the rows below `header`."""

    header: SheetRow
    columns: list[int]
    name: str  # of the new column
    make_converter: Callable[[], CellConverter]  # a converter gets the rows in order, and may keep state

    def apply_to(self, sheet: Sheet) -> Sheet:
        def read_blocks(first_line: int, width: int) -> Iterator[RowBlock]:
            converter = self.make_converter()
            for block in sheet.read_blocks(first_line, max(width, max(self.columns) + 1)):
                rows = zip(*(block.get_text_column(column).to_pylist() for column in self.columns), strict=True)
                new_rows = [self._rewrite_cells(list(cells), converter) for cells in rows]
                columns = list(block.columns)
                for index, column in enumerate(self.columns):
                    columns[column] = pa.array([cells[index] for cells in new_rows], pa.string())
                yield replace(block, columns=columns)

        head_converter = self.make_converter()
        head = [row if row.line < self.header.line else self._rewrite_row(row, head_converter) for row in sheet.head]
        return replace(sheet, head=head, read_blocks=read_blocks)

    def _rewrite_row(self, row: SheetRow, converter: CellConverter) -> SheetRow:
        new_cells = self._rewrite_cells([row[column] for column in self.columns], converter)
        cell_by_column = dict(zip(self.columns, new_cells, strict=True))
        return SheetRow(row.line, [cell_by_column.get(column, cell) for column, cell in enumerate(row.cells)])

    def _rewrite_cells(self, cells: list[str], converter: CellConverter) -> list[str]:
        is_header = cells == [self.header[column] for column in self.columns]
        text = self.name if is_header else converter(cells)
        return cells if text is None else [text] + [""] * (len(cells) - 1)

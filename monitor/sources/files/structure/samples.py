"""`ColumnSamples`: each column's cells in a table's head."""

import re
from collections import Counter

from monitor.sources.files.structure.cell_kinds import CellKind, classify_cell
from monitor.sources.files.structure.table import SheetTable


class ColumnSamples:
    """The non-empty cells of each column in the table's sample rows, except for the time columns."""

    def __init__(self, table: SheetTable) -> None:
        self.columns = [column for column in table.columns if column not in table.time_columns.all]
        self.cells = {column: [cell for row in table.sample_rows if (cell := row[column])] for column in self.columns}
        self._kind_counts = {column: Counter(map(classify_cell, cells)) for column, cells in self.cells.items()}

    def is_text(self, column: int) -> bool:
        counts = self._kind_counts[column]
        return counts[CellKind.TEXT] > counts[CellKind.NUMBER] + counts[CellKind.VALUE_WORD]

    def is_time(self, column: int) -> bool:
        counts = self._kind_counts[column]
        return 2 * (counts[CellKind.DATE] + counts[CellKind.TIME_OF_DAY]) > len(self.cells[column])

    def is_integer(self, column: int) -> bool:
        cells = self.cells[column]
        return bool(cells) and all(re.fullmatch(r"\d+(?:\.0)?", cell) for cell in cells)

    def is_discrete(self, column: int) -> bool:
        """Whether `column` has cells, and none of them is a decimal number."""
        cells = self.cells[column]
        return bool(cells) and not any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in cells)

    def has_row_uuids(self, column: int) -> bool:
        """Whether each row has its own UUID or hash, which identifies the row and not its series."""
        cells = self.cells[column]
        return len(set(cells)) == len(cells) > 1 and all(re.fullmatch(r"[-{}\da-fA-F]{24,}", cell) for cell in cells)

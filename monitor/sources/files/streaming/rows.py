"""Separates a table's data rows from comments, repeated headers and the footer, and refuses malformed rows."""

import re

import numpy as np
import pyarrow.compute as pc

from monitor.core.arrays import Mask
from monitor.errors import Refusal
from monitor.sources.files import limits
from monitor.sources.files.report import FileReport, quote_text
from monitor.sources.files.sheet import RowBlock, Sheet, SheetRow, to_mask
from monitor.sources.files.structure.cell_kinds import has_time_prefix, is_comment
from monitor.sources.files.structure.column_names import is_optional_name
from monitor.sources.files.structure.table import SheetTable
from monitor.sources.parsing.dates import DateOrder

_DECIMAL_NUMBER = re.compile(r"-?\d+[.,](?P<decimals>\d+)")


class RowFilter:
    """Skips blank lines, comments and repeated headers anywhere, and other text only after the last data row."""

    def __init__(self, sheet: Sheet, table: SheetTable, report: FileReport, growing: bool) -> None:
        self._sheet, self._table, self._report, self._growing = sheet, table, report, growing
        self._preamble_cells = {_get_non_empty_cells(row) for row in table.preamble}
        named_columns = (column for column, name in enumerate(table.header.cells) if not is_optional_name(name))
        self._last_column = max([*table.time_columns.main, *named_columns])
        self._min_width = self._last_column + 1
        self._is_time_last = max(table.time_columns.main) == self._last_column
        # Rows that are a footer if no data follows them, each with the error to raise if data does.
        self._pending_footer: list[tuple[SheetRow, Refusal]] = []

    def find_data_rows(self, block: RowBlock, has_timestamp: Mask, date_order: DateOrder | None) -> Mask:
        """Return the mask of data rows, and report or refuse the others. `date_order` is for the error message."""
        has_valid_width = (block.widths >= self._min_width) & (block.widths <= len(block.columns))
        is_data = has_timestamp & has_valid_width
        is_last_row_deferred = block.is_unterminated and self._growing and not self._is_last_number_complete(block)
        if is_last_row_deferred or (block.is_unterminated and self._is_last_time_truncated(block)):
            is_data[-1] = False
        data_lines = block.lines[is_data]
        last_data_line = data_lines[-1] if len(data_lines) else 0
        if self._pending_footer and last_data_line:
            raise self._pending_footer[0][1]

        for index in np.flatnonzero(self._exclude_blank_rows(block, ~is_data)).tolist():
            row, width = block.get_row(index), int(block.widths[index])
            resembles_data = has_timestamp[index] or has_time_prefix(row[self._table.time_columns.date])
            is_unterminated = block.is_unterminated and row.line == block.lines[-1]
            may_be_truncated = width < self._min_width or (has_valid_width[index] and self._is_time_last)
            if is_comment(row):
                self._record_skip("comment", row)
            elif _get_non_empty_cells(row) in self._preamble_cells:
                self._record_skip("repeated header", row)
            elif is_unterminated and (is_last_row_deferred or (resembles_data and may_be_truncated)):
                self._report.is_last_line_truncated = True
                self._record_skip("incomplete, as in a file still being written", row)
            else:
                refusal = self._make_refusal(row, width, bool(has_valid_width[index]), date_order)
                self._pending_footer.append((row, refusal))
                if row.line < last_data_line or resembles_data or len(self._pending_footer) > limits.MAX_FOOTER_LINES:
                    raise self._pending_footer[0][1]
        return is_data

    def record_footer(self) -> None:
        """Call after the last block."""
        for row, _ in self._pending_footer:
            self._record_skip("below the table", row)

    def _is_last_time_truncated(self, block: RowBlock) -> bool:
        """Compare with the previous row, because a truncated timestamp in the last column can still be valid."""
        if not self._is_time_last or len(block.lines) < 2:
            return False
        previous, last = (cell.as_py() for cell in block.get_text_column(self._last_column)[-2:])
        has_fewer_fields = len(re.findall(r"\d+", last)) < len(re.findall(r"\d+", previous))
        return has_fewer_fields or len(last) < len(previous) - 3

    def _is_last_number_complete(self, block: RowBlock) -> bool:
        """Whether the last column has a fixed number of decimals, which shows that its last cell is not truncated."""
        cells = block.get_text_column(self._last_column)[-limits.HEAD_ROWS :].to_pylist()
        decimal_counts = {match and len(match["decimals"]) for match in map(_DECIMAL_NUMBER.fullmatch, cells)}
        return len(cells) >= 10 and len(decimal_counts) == 1 and None not in decimal_counts

    def _exclude_blank_rows(self, block: RowBlock, row_mask: Mask) -> Mask:
        has_content = np.zeros(len(row_mask), bool)
        if row_mask.any():
            rows = block.filter_rows(row_mask)
            cell_masks = [to_mask(pc.not_equal(rows.get_text_column(column), "")) for column in self._table.columns]
            has_content[row_mask] = np.any(cell_masks, axis=0)
        return has_content | (row_mask & (block.widths > len(block.columns)))

    def _record_skip(self, reason: str, row: SheetRow) -> None:
        content = quote_text(" ".join(_get_non_empty_cells(row)))
        self._report.record_skipped_line(reason, f"{self._sheet.format_location(row.line)}: {content}")

    def _make_refusal(self, row: SheetRow, width: int, has_valid_width: bool, date_order: DateOrder | None) -> Refusal:
        if not has_valid_width:
            cause = (
                f"the row {quote_text(self._sheet.separator.join(row.cells[:width]))} has {width} cells, "
                f"but line {self._table.header.line} names {self._min_width} columns"
            )
            if width > self._min_width and self._sheet.separator == ",":
                cause += " (a number with a decimal comma needs quotes)"
        elif time_text := " ".join(row[column] for column in self._table.time_columns.main).strip():
            cause = f"{quote_text(time_text)} is not a date and time"
            if date_order:
                cause += f" in the order {date_order} (see --date-order)"
        else:
            cause = "the row has no time"
        return self._sheet.make_refusal(row.line, f"{cause}. Correct the line, or begin it with # to leave it out.")


def _get_non_empty_cells(row: SheetRow) -> tuple[str, ...]:
    return tuple(cell for cell in row.cells if cell)

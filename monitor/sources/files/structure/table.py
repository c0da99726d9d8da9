"""Finds the tables in a sheet's head: the header row, the time column and the first data row."""

from dataclasses import dataclass
from itertools import pairwise

from monitor.sources.batch import normalize_name
from monitor.sources.files import limits
from monitor.sources.files.report import quote_text
from monitor.sources.files.sheet import EmptyTableError, Sheet, SheetRow, TableNotFoundError
from monitor.sources.files.structure.cell_kinds import CellKind, classify_cell, has_value
from monitor.sources.files.structure.column_names import extract_words, mentions_time
from monitor.sources.files.structure.header import find_header
from monitor.sources.files.structure.time_columns import (
    TimeColumns,
    find_numeric_time_format,
    find_time_columns,
    has_compact_dates,
    rank_time_columns,
)

_MIN_TIMES_IN_HEADER = 4
_MAX_HEADER_LINES = 12  # a shorter sheet without data may be a header whose rows have not been written yet
_RowsByColumn = dict[int, list[SheetRow]]


@dataclass(frozen=True)
class SheetTable:
    preamble: list[SheetRow]  # all non-blank rows before the data, including `header`
    header: SheetRow  # the row of column names
    sample_rows: list[SheetRow]  # the data rows in the sheet's head
    first_line: int  # of the data
    time_columns: TimeColumns
    columns: range  # all columns of the sheet, unless it has several tables side by side

    @property
    def time_header(self) -> str:
        """The text in the time columns from the header down to the data, which may name a date format or a zone."""
        rows = (row for row in self.preamble if row.line >= self.header.line)
        return " ".join(row[column] for row in rows for column in self.time_columns.main)


def find_tables(sheet: Sheet, time_column_name: str | None) -> list[SheetTable]:
    """Return the sheet's table, or several if each signal has its own time column."""
    head = [row for row in sheet.head if any(row.cells)]
    if not head:
        raise EmptyTableError(f"{sheet.name} is empty. Export it again.")
    if too_wide := next((row for row in head if len(row.cells) > limits.MAX_COLUMNS), None):
        raise sheet.make_refusal(
            too_wide.line, f"the row is over the limit of {limits.MAX_COLUMNS:,} columns. Split the file."
        )
    timed_rows = _find_timed_rows(head, time_column_name)
    if not timed_rows:
        raise _make_no_table_error(sheet, head, time_column_name)

    anchor_column = max(sorted(timed_rows), key=lambda column: len(timed_rows[column]))
    header, first_line = find_header(sheet, head, timed_rows[anchor_column], anchor_column)
    preamble = [row for row in head if row.line < first_line]
    sample_rows = [row for row in timed_rows[anchor_column] if row.line >= first_line]
    candidates: _RowsByColumn = {
        column: data_rows
        for column, rows in sorted(timed_rows.items())
        if (data_rows := [row for row in rows if row.line >= first_line]) and column < len(header.cells)
    }
    if not candidates:
        raise sheet.make_refusal(
            first_line, f"the row has more cells than line {header.line} has names. Name every column."
        )

    if sum(classify_cell(name) is CellKind.TIME_OF_DAY for name in header.cells) >= _MIN_TIMES_IN_HEADER:
        raise sheet.make_refusal(header.line, "times of day run across the columns. Export one row for each time.")

    all_columns = range(len(header.cells))

    def build_table(time_column: int, columns: range = all_columns) -> SheetTable:
        time_columns = find_time_columns(header, candidates[time_column], time_column, columns)
        return SheetTable(preamble, header, sample_rows, first_line, time_columns, columns)

    if time_column_name:
        column = find_column(sheet, header, time_column_name, "--time-column")
        if column not in candidates:
            raise sheet.make_refusal(
                first_line, f"{quote_text(time_column_name)} contains no dates. Give --time-column another name."
            )
        return [build_table(column)]
    column_ranges = [range(start, stop) for start, stop in pairwise([*candidates, len(all_columns)])]
    if _are_side_by_side(header, sample_rows, column_ranges):
        return [build_table(columns.start, columns) for columns in column_ranges]
    tables = [build_table(column) for column, rows in candidates.items() if 2 * len(rows) > len(sample_rows)]
    tables = tables or [build_table(min(candidates))]
    return [max(tables, key=lambda table: rank_time_columns(table.time_columns, header, sample_rows))]


def score_table_structure(rows: list[SheetRow]) -> float:
    """Score a way to split lines into cells: 1 for each sampled row with a timestamp, 2 if it also has a value."""
    rows = [row for row in rows if len(row.cells) > 1]
    rows = rows[:30] + rows[30::10]
    timed_rows = _find_timed_rows(rows, None)
    scores = (sum(1 + has_value(row, column) for row in timed_rows[column]) for column in timed_rows)
    # Rows of numbers decide only for a table without timestamps, whose times are derived from its numbers.
    numeric_row_count = sum(sum(classify_cell(cell) is CellKind.NUMBER for cell in row.cells) > 1 for row in rows)
    return max(scores, default=0) + numeric_row_count / 4


def find_column(sheet: Sheet, header: SheetRow, name: str, option: str) -> int:
    """Return the index of the column `name`. `option` is the command-line option that the error message names."""
    for column, cell in enumerate(header.cells):
        if normalize_name(cell).casefold() == normalize_name(name).casefold():
            return column
    choices = ", ".join(quote_text(cell) for cell in header.cells[:20])
    raise sheet.make_refusal(header.line, f"no column is named {quote_text(name)}. Give {option} one of {choices}.")


def _are_side_by_side(header: SheetRow, rows: list[SheetRow], column_ranges: list[range]) -> bool:
    """Whether each range is a table: a time column followed by values, with time names that end in the same word."""

    def has_value_column(columns: range) -> bool:
        return any(
            all(classify_cell(row[column]) is not CellKind.TIME_OF_DAY for row in rows) for column in columns[1:]
        )

    last_words = {extract_words(header[columns.start]).rpartition(" ")[2] for columns in column_ranges}
    return len(column_ranges) > 1 and len(last_words) == 1 and all(map(has_value_column, column_ranges))


def _make_no_table_error(sheet: Sheet, head: list[SheetRow], time_column_name: str | None) -> TableNotFoundError:
    if len(head) < _MAX_HEADER_LINES and not has_value(head[-1], time_column=None):
        names = (cell for row in head if len(row.cells) > 1 for cell in row.cells if extract_words(cell))
        has_header = sheet.separator != " " and any(name == time_column_name or mentions_time(name) for name in names)
        error_type = EmptyTableError if has_header else TableNotFoundError
        return error_type(f"{sheet.name} has no rows of data. Check the export.")
    last_line = (sheet.separator or " ").join(head[-1].cells)
    return TableNotFoundError(
        f"{sheet.name} has no rows with a date and a value in its first {limits.HEAD_ROWS:,} lines; the last of them "
        f"is {quote_text(last_line)}. It needs a row of names, then rows with times such as 2024-01-31 13:00. "
        "For Unix or spreadsheet numbers, pass --time-column."
    )


def _find_timed_rows(rows: list[SheetRow], time_column_name: str | None) -> _RowsByColumn:
    """For each column with timestamps, list the rows that have one. Numbers count only below a time-like name."""
    timed_rows: _RowsByColumn = {}
    numeric_rows: _RowsByColumn = {}
    requested_name = (time_column_name or "").casefold()
    for row in rows:
        for column, cell in enumerate(row.cells):
            kind = classify_cell(cell)
            if kind is CellKind.DATE and len(row.cells) > 1:
                timed_rows.setdefault(column, []).append(row)
            elif kind is CellKind.NUMBER and column in numeric_rows:
                numeric_rows[column].append(row)
            elif kind is CellKind.TEXT and (cell.casefold() == requested_name or mentions_time(cell)):
                numeric_rows.setdefault(column, [])
    textual_date_count = max(map(len, timed_rows.values()), default=0)
    for column, column_rows in numeric_rows.items():
        is_candidate = column_rows and (len(column_rows) > 2 * textual_date_count or time_column_name)
        if is_candidate and (find_numeric_time_format(column_rows, column) or has_compact_dates(column_rows, column)):
            timed_rows[column] = column_rows
    return timed_rows

"""Finds the row of column names and the first data row."""

from collections import Counter

from monitor.errors import Refusal
from monitor.sources.files.sheet import Sheet, SheetRow, TableNotFoundError
from monitor.sources.files.structure.cell_kinds import CellKind, classify_cell, has_time_prefix, has_value, is_comment
from monitor.sources.files.structure.column_names import (
    UNIT_NAME,
    extract_words,
    is_name_label,
    is_optional_name,
    is_time_name,
    mentions_time,
)
from monitor.sources.parsing.numbers import parse_number_cell
from monitor.sources.parsing.units import is_unit


def find_header(
    sheet: Sheet, head: list[SheetRow], timed_rows: list[SheetRow], time_column: int
) -> tuple[SheetRow, int]:
    """Return the row of column names, and the line number of the first data row."""
    # Metadata above the table can contain a date too, but rarely with a value and in a row of the data's width.
    value_rows = [row for row in timed_rows if has_value(row, time_column)] or timed_rows
    width = Counter(len(row.cells) for row in value_rows).most_common(1)[0][0]
    timed_lines = {row.line for row in timed_rows}
    data_index = head.index(next(row for row in value_rows if len(row.cells) == width))
    while data_index and head[data_index - 1].line in timed_lines:
        data_index -= 1
    other_columns = [column for column in range(width) if column != time_column]
    used_columns = [column for column in other_columns if any(row[column] for row in value_rows)] or other_columns

    # A recorder's header is a block of rows, each labelled above the times: Channel, Tag, Unit and so on.
    has_labelled_rows = any(UNIT_NAME.fullmatch(extract_words(row[time_column])) for row in head[:data_index])

    def is_name_row(row: SheetRow) -> bool:
        return has_labelled_rows and is_name_label(row[time_column])

    def can_be_header(row: SheetRow) -> bool:
        cells = [row[column] for column in used_columns if row[column]]
        if not cells or row.line in timed_lines or has_time_prefix(row[time_column]):
            return False
        has_name = any(classify_cell(cell) is CellKind.TEXT or is_unit(cell) for cell in cells)
        return has_name or mentions_time(row[time_column]) or is_name_row(row)

    def rank_header(row: SheetRow) -> tuple[bool, bool, bool, int, int]:
        cells = [row[column] for column in used_columns if row[column]]
        fits_data = all(map(is_optional_name, row.cells[width:])) and 2 * len(cells) >= len(used_columns)
        is_unit_row = all(map(is_unit, cells)) or bool(UNIT_NAME.fullmatch(extract_words(row[time_column])))
        distinct_names = {cell for cell in cells if classify_cell(cell) is CellKind.TEXT and not is_unit(cell)}
        names_time = is_time_name(row[time_column]) and not is_unit_row
        return fits_data, names_time, is_name_row(row), len(distinct_names), row.line

    candidates = [row for row in head[:data_index] if can_be_header(row)]
    if not candidates:
        # One or two dated rows are more likely notes than a table, so such a sheet may be skipped.
        error_type = TableNotFoundError if len(value_rows) < 3 else Refusal
        location = sheet.format_location(head[data_index].line)
        raise error_type(f"{location}: the data has no row of names above it. Add one.")
    header = max(candidates, key=rank_header)
    if sheet.separator == " " and len(header.cells) != width:
        raise sheet.make_refusal(
            header.line,
            f"splitting at spaces gives {len(header.cells)} names but {width} cells. Save the file with commas.",
        )
    # A data row with an invalid timestamp must be refused later, not skipped as an additional header row.
    rows_below = (row for row in head[:data_index] if row.line > header.line and not is_comment(row))
    if is_name_row(header):  # other rows of the block can be numbers too, such as a channel's range
        rows_below = (row for row in rows_below if has_time_prefix(row[time_column]))
    first_row = next((row for row in rows_below if _resembles_data(row, time_column, used_columns)), head[data_index])
    return header, first_row.line


def _resembles_data(row: SheetRow, time_column: int, used_columns: list[int]) -> bool:
    numbers = filter(None, (parse_number_cell(row[column]) for column in used_columns))
    number_count = sum(not number.unit for number in numbers)  # a row of formats has cells such as "15s"
    unit_count = sum(is_unit(row[column]) for column in used_columns)  # a unit row can have "1" for dimensionless
    return has_time_prefix(row[time_column]) or number_count > unit_count

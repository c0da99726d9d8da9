"""Gives a time column to a sheet that has only the parts of timestamps, or the time since a start."""

from datetime import tzinfo

from monitor.sources.files.report import FileReport
from monitor.sources.files.sheet import Sheet
from monitor.sources.files.structure.cell_kinds import CellKind, classify_cell, has_time_of_day, has_value
from monitor.sources.files.structure.derived_times.elapsed import find_elapsed_rewrite
from monitor.sources.files.structure.derived_times.parts import find_fill_rewrite, find_part_rewrites
from monitor.sources.parsing import DateOrder

_SAMPLE_ROWS = 30


def derive_time_columns(sheet: Sheet, zone: tzinfo, date_order: DateOrder | None, report: FileReport) -> Sheet:
    """Return `sheet` itself unless it needs to be rewritten."""
    rows = [row for row in sheet.head if any(row.cells)]
    for index, header in enumerate(rows):
        if sum(classify_cell(cell) is CellKind.TEXT for cell in header.cells) < 2:
            continue
        data_rows = [row for row in rows[index + 1 :][:_SAMPLE_ROWS] if has_value(row, None)]
        if not data_rows:
            continue
        date_columns = [
            column
            for column in range(len(header.cells))
            if 2 * sum(classify_cell(row[column]) is CellKind.DATE for row in data_rows) > len(data_rows)
        ]
        is_data_row = any(classify_cell(header[column]) is CellKind.DATE for column in date_columns)
        if is_data_row or any(has_time_of_day(data_rows, column) for column in date_columns):
            return sheet
        rewrites = list(find_part_rewrites(header, data_rows, has_dates=bool(date_columns)))
        if not rewrites and not date_columns:
            rewrite = find_fill_rewrite(header, data_rows)
            rewrite = rewrite or find_elapsed_rewrite(sheet, rows[:index], header, data_rows, zone, date_order, report)
            rewrites = [rewrite] if rewrite else []
        for rewrite in rewrites:
            sheet = rewrite.apply_to(sheet)
        if rewrites:
            break
    return sheet

"""Joins columns such as year, month and day, and fills in a date that is written only on its first row."""

import re
from collections.abc import Iterator
from datetime import date, timedelta

from monitor.sources.files.sheet import SheetRow
from monitor.sources.files.structure.cell_kinds import CellKind, classify_cell
from monitor.sources.files.structure.column_names import extract_words
from monitor.sources.files.structure.derived_times.rewrite import CellConverter, ColumnRewrite

_YEAR, _MONTH = "year|yyyy|yy|yr|jahr", "month|mm|mo|mon|monat"
_HOUR, _MINUTE = "hour|hh|hr|stunde", "minute|min|mm|mi|mn"
# Each combination of adjacent columns, by the pattern for their names.
_DATE_PARTS = (_YEAR, _MONTH, "day|dd|dy|tag")
_ORDINAL_DATE_PARTS = (_YEAR, "doy|day of year|julian day|jday")
_TIME_PARTS = ((_HOUR, _MINUTE, "second|sec|ss|sekunde"), (_HOUR, _MINUTE))


def find_part_rewrites(header: SheetRow, rows: list[SheetRow], has_dates: bool) -> Iterator[ColumnRewrite]:
    words = list(map(extract_words, header.cells))

    def find_columns(patterns: tuple[str, ...]) -> list[int]:
        """Return adjacent columns of integers with a name for each of `patterns`, in the order of `patterns`."""
        for start in range(len(words)):
            window = range(start, min(start + len(patterns), len(words)))
            columns = [
                next((column for column in window if re.fullmatch(name, words[column])), -1) for name in patterns
            ]
            if sorted(columns) == list(range(start, start + len(patterns))):
                are_integers = (all(row[column].isdecimal() for column in columns) for row in rows)
                return columns if 2 * sum(are_integers) > len(rows) else []
        return []

    if not has_dates:
        if not (date_columns := find_columns(_DATE_PARTS) or find_columns(_ORDINAL_DATE_PARTS)):
            return
        yield ColumnRewrite(header, date_columns, "Date", lambda: _join_date)
    # Beside a column of times, hours and minutes are a duration. Beside "Max", "Min" is a minimum.
    has_times = any(classify_cell(cell) is CellKind.TIME_OF_DAY for cell in rows[-1].cells)
    time_columns = next(filter(None, map(find_columns, _TIME_PARTS)), None)
    if time_columns and not has_times and not (words[time_columns[1]] == "min" and "max" in words):
        zone_suffix = " UTC" if "utc" in header[time_columns[0]].lower() else ""
        yield ColumnRewrite(header, time_columns, f"Time{zone_suffix}", lambda: _join_time_of_day)


def _join_date(cells: list[str]) -> str | None:
    if not all(re.fullmatch(r"[0-9]{1,4}", cell) for cell in cells):
        return None
    year, *parts = map(int, cells)
    if year < 100:
        year += 1900 if year >= 69 else 2000
    if len(parts) == 2:
        return f"{year}-{parts[0]:02}-{parts[1]:02}"
    is_valid = 1 <= parts[0] <= date(year, 12, 31).timetuple().tm_yday
    return str(date(year, 1, 1) + timedelta(days=parts[0] - 1)) if is_valid else None


def _join_time_of_day(cells: list[str]) -> str | None:
    return ":".join(cell.zfill(2) for cell in cells) if all(map(str.isdecimal, cells)) else None


def find_fill_rewrite(header: SheetRow, rows: list[SheetRow]) -> ColumnRewrite | None:
    """Find a column of dates with gaps before a column of times, as a spreadsheet's merged cells give."""
    for column in range(len(header.cells) - 1):
        kinds = [(classify_cell(row[column]), classify_cell(row[column + 1])) for row in rows]
        starts_with_date = kinds[0] == (CellKind.DATE, CellKind.TIME_OF_DAY) and ":" not in rows[0][column]
        if starts_with_date and 2 * kinds.count((CellKind.EMPTY, CellKind.TIME_OF_DAY)) > len(rows):
            return ColumnRewrite(
                header, [column, column + 1], f"{header[column]} {header[column + 1]}", _make_date_filler
            )
    return None


def _make_date_filler() -> CellConverter:
    last_date = ""

    def fill_date(cells: list[str]) -> str | None:
        nonlocal last_date
        if classify_cell(cells[1]) is not CellKind.TIME_OF_DAY:
            return None
        last_date = cells[0] or last_date
        return f"{last_date} {cells[1]}"

    return fill_date

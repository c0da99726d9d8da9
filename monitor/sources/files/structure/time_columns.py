"""Determines which columns make up a table's timestamps, and in which format."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import median

from monitor.sources.files.sheet import SheetRow
from monitor.sources.files.structure.cell_kinds import CellKind, classify_cell, has_time_of_day
from monitor.sources.files.structure.column_names import extract_words, is_time_name, mentions_time
from monitor.sources.files.structure.times_of_day import TimeOfDayFormat, infer_time_of_day_format
from monitor.sources.parsing import find_timezone
from monitor.sources.parsing.dates import has_date, parse_timestamp_cell, remove_range_end
from monitor.sources.parsing.numbers import parse_number_cell
from monitor.sources.parsing.numeric_times import NUMERIC_TIME_FORMATS, NumericTimeFormat
from monitor.sources.parsing.timezones import parse_zone_cell

_MILLISECOND_NAME = re.compile(r"ms|msecs?|millis?|millitm|milli ?(?:seconds?|sekunden?)")
_ZONE_NAME = re.compile(r"tz(?: \w+)?|(?:time|zeit) ?zone(?: \w+)?|zone|(?:utc|gmt|time) ?offset(?: \w+)?")
_EXTREMUM_WORD = re.compile(r"\b(?:t ?m[xn]|max\w*|min|minimum|peak|high(?:est)?|low(?:est)?|gust)\b")
_END_WORD = re.compile(r"\b(?:to|end\w*|until|stop|bis|fin|tot)\b")
_TIME_RANGE = re.compile(r"(\d\d?):(\d\d)(?::\d\d)?-(\d\d?):(\d\d)(?::\d\d)?$")


@dataclass(frozen=True)
class TimeColumns:
    date: int  # has the time of day too, unless `time_of_day` is set
    numeric_format: NumericTimeFormat | None  # None unless the cells of `date` are numeric
    time_of_day: int | None = None
    time_of_day_format: TimeOfDayFormat | None = None  # None for times with a colon
    has_ranges: bool = False  # cells such as 13:00-13:30, of which the start counts
    meridiem: int | None = None  # AM or PM
    milliseconds: int | None = None
    zone: int | None = None

    @property
    def main(self) -> tuple[int, ...]:
        """The columns without which a row has no timestamp."""
        return (self.date,) if self.time_of_day is None else (self.date, self.time_of_day)

    @property
    def all(self) -> tuple[int, ...]:
        return *self.main, *(column for column in (self.meridiem, self.milliseconds, self.zone) if column is not None)


def find_time_columns(header: SheetRow, rows: list[SheetRow], date_column: int, columns: range) -> TimeColumns:
    """Return `date_column` with those of `columns` that complete its timestamps."""
    other_columns = [column for column in columns if column != date_column]
    time_of_day, time_format = _find_time_of_day(header, rows, date_column, other_columns)
    last_column = date_column if time_of_day is None else time_of_day
    is_utc = any(find_timezone(header[column]) for column in (date_column, last_column))
    next_column = last_column + 1
    has_meridiem = next_column in columns and all(row[next_column].lower() in ("am", "pm") for row in rows)
    zone_columns = (column for column in other_columns if not is_utc and _has_zones(header, rows, column))
    return TimeColumns(
        date=date_column,
        numeric_format=find_numeric_time_format(rows, date_column),
        time_of_day=time_of_day,
        time_of_day_format=time_format,
        has_ranges=_has_ranges([row[last_column] for row in rows]),
        meridiem=next_column if has_meridiem else None,
        milliseconds=next_column if _has_milliseconds(header, rows, next_column) else None,
        zone=next(zone_columns, None),
    )


def rank_time_columns(time_columns: TimeColumns, header: SheetRow, rows: list[SheetRow]) -> tuple[bool, ...]:
    """Return a sort key, whose maximum is the best choice among a table's timestamps."""
    name = header[time_columns.date]
    context = parse_timestamp_cell(rows[0][time_columns.main[-1]])
    return (
        len({tuple(row[column] for column in time_columns.main) for row in rows}) > 1,
        not _EXTREMUM_WORD.search(extract_words(name)),  # "Time of max" is a value of its row
        time_columns.time_of_day is not None or has_time_of_day(rows, time_columns.date),
        not _END_WORD.search(extract_words(name)),
        is_time_name(name),
        "utc" in extract_words(name) or bool(context and context.has_zone),
    )


def has_compact_dates(rows: list[SheetRow], column: int) -> bool:
    """Whether at least 80% of the cells are dates. For numbers, these are forms such as 20240131 and 202401311300."""
    return sum(has_date(row[column]) for row in rows) >= 0.8 * len(rows)


def find_numeric_time_format(rows: list[SheetRow], column: int) -> NumericTimeFormat | None:
    """Return the format of the numeric timestamps in `column`, or None if it has no such timestamps."""
    cells = (row[column] for row in rows if classify_cell(row[column]) is CellKind.NUMBER)
    numbers = (number for number in map(parse_number_cell, cells) if number and number.value_by_mark)
    values = [next(iter(number.value_by_mark.values())) for number in numbers]
    if 2 * len(values) <= len(rows) or has_compact_dates(rows, column):
        return None
    median_value, max_outlier_count = median(values), max(1, len(values) // 10)
    for time_format in NUMERIC_TIME_FORMATS:
        outlier_count = sum(not time_format.is_plausible(value) for value in values)
        if time_format.is_plausible(median_value) and outlier_count <= max_outlier_count:
            return time_format
    return None


def _find_time_of_day(
    header: SheetRow, rows: list[SheetRow], date_column: int, columns: list[int]
) -> tuple[int | None, TimeOfDayFormat | None]:
    if has_time_of_day(rows, date_column):
        return None, None
    has_repeated_dates = len({row[date_column] for row in rows}) < len(rows)
    formats: dict[int, TimeOfDayFormat | None] = {}
    for column in columns:
        name, cells = header[column], [row[column] for row in rows]
        # Beside daily dates, a column without a time-like name may be a duration.
        if _EXTREMUM_WORD.search(extract_words(name)) or not (has_repeated_dates or is_time_name(name) or not name):
            continue
        if 2 * sum(classify_cell(cell) is CellKind.TIME_OF_DAY for cell in cells) > len(rows):
            formats[column] = None
        elif time_format := infer_time_of_day_format(name, cells, has_repeated_dates):
            formats[column] = time_format

    def rank_column(column: int) -> tuple[bool, bool, int, int]:
        return formats[column] is not None, not mentions_time(header[column]), abs(column - date_column), -column

    best_column = min(formats, key=rank_column, default=None)
    return best_column, None if best_column is None else formats[best_column]


def _has_ranges(cells: list[str]) -> bool:
    """Whether `cells` are intervals. "04:00-05:00" alone could also be a time with an offset."""
    range_cells = [cell for cell in cells if remove_range_end(cell) != cell]
    if 2 * len(range_cells) <= len(cells):
        return False
    matches = [match for cell in range_cells if (match := _TIME_RANGE.search(cell))]
    if len(matches) < len(range_cells) or all(re.fullmatch(r"\d\d?:\d\d-\d\d?:\d\d", cell) for cell in range_cells):
        return True
    bounds = [(int(match[1]) * 60 + int(match[2]), int(match[3]) * 60 + int(match[4])) for match in matches]
    [(_, duration_count)] = Counter((end - start) % 1440 for start, end in bounds).most_common(1)
    ends = {end for _, end in bounds}
    is_no_offset = any(end % 30 or end > 12 * 60 for end in ends)
    return is_no_offset or (len(ends) > 2 and 2 * duration_count > len(bounds))


def _has_milliseconds(header: SheetRow, rows: list[SheetRow], column: int) -> bool:
    is_named = _MILLISECOND_NAME.fullmatch(extract_words(header[column]))
    return bool(is_named) and all(re.fullmatch(r"\d{0,3}", row[column]) for row in rows)


def _has_zones(header: SheetRow, rows: list[SheetRow], column: int) -> bool:
    words = extract_words(header[column])
    cells = {row[column] for row in rows} - {""}
    if not _ZONE_NAME.fullmatch(words) or (words == "zone" and any(map(str.isdecimal, cells))):  # an area's number
        return False
    return any(parse_zone_cell(cell) is not None for cell in cells)

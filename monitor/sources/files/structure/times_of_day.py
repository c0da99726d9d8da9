"""Recognizes and converts times of day that are written without a colon, in a column beside the date."""

import re
from enum import Enum

import pyarrow as pa

from monitor.sources.files.sheet import factorize_cells
from monitor.sources.files.structure.column_names import extract_words, is_time_name
from monitor.sources.parsing.dates import has_date
from monitor.sources.parsing.units import split_unit

_HOUR_NAME = re.compile(r"(?:hour|hr|hh|stunde|heure|hora|ora)(?: (?:of day|utc|beginning|ending))?")


class TimeOfDayFormat(Enum):
    """How a column beside the date gives the time of day. Each value is a pattern for its cells."""

    DOTTED = r"(?:[01]?\d|2[0-4])[.h-][0-5]\d[.m-][0-5]\d(?:[.,]\d+)?"  # 18.00.00
    HOURS = r"(?:[01]?\d|2[0-4])"
    DOTTED_MINUTES = r"(?:[01]?\d|2[0-4])[.h][0-5]\d"  # 18.00
    DAY_FRACTION = r"[01]|0[.,]\d+(?:[eE]-?\d+)?|\d[.,]\d+[eE]-\d+"  # as a spreadsheet stores it
    HOURS_MINUTES = r"(?:[01]?\d|2[0-4])[0-5]\d|[0-5]?\d"  # 1800, or 15 for 00:15
    HOURS_MINUTES_SECONDS = r"(?:[01]?\d|2[0-4])[0-5]\d[0-5]\d|(?:[0-5]?\d)?[0-5]\d|\d"  # 180000


def infer_time_of_day_format(name: str, cells: list[str], has_repeated_dates: bool) -> TimeOfDayFormat | None:
    """Any column of numbers could have most of these formats, so they require a name such as "Time" or "Hour"."""

    def is_matched(time_format: TimeOfDayFormat) -> bool:
        if time_format is TimeOfDayFormat.DOTTED:  # unmistakable, so a cell that does not match is refused later
            return 2 * sum(bool(re.fullmatch(time_format.value, cell)) for cell in cells) > len(cells)
        if time_format is TimeOfDayFormat.DOTTED_MINUTES and {cell[-3:] for cell in cells} == {".00", ".50"}:
            return False  # decimal hours
        return any(cells) and all(re.fullmatch(time_format.value, cell) for cell in cells if cell)

    words = extract_words(name)
    is_named = len(words) > 2 and (is_time_name(name) or _HOUR_NAME.fullmatch(words) or words == "hhmm")
    if is_named and (has_repeated_dates or len(cells) == 1) and not split_unit(name)[1]:
        return next(filter(is_matched, TimeOfDayFormat), None)
    is_dotted = is_matched(TimeOfDayFormat.DOTTED) and (is_named or not all(map(has_date, cells)))
    return TimeOfDayFormat.DOTTED if is_dotted else None


def convert_times_of_day(cells: pa.Array, time_format: TimeOfDayFormat | None) -> pa.Array:
    """Rewrite `cells` with colons. A cell that does not have the format becomes empty, unless it has a colon."""
    if time_format is None:
        return cells
    texts, text_indices = factorize_cells(cells)
    return pa.array([_convert_time_of_day(text, time_format) for text in texts], pa.string()).take(text_indices)


def _convert_time_of_day(text: str, time_format: TimeOfDayFormat) -> str:
    if not re.fullmatch(time_format.value, text, re.ASCII):
        return text if ":" in text else ""
    match time_format:
        case TimeOfDayFormat.DOTTED | TimeOfDayFormat.DOTTED_MINUTES:
            return re.sub(r"\D", ":", text, count=2)
        case TimeOfDayFormat.DAY_FRACTION:
            minutes, seconds = divmod(round(min(float(text.replace(",", ".")), 2) * 86_400), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case TimeOfDayFormat.HOURS:
            return f"{text}:00"
        case TimeOfDayFormat.HOURS_MINUTES:
            return f"{int(text) // 100}:{int(text) % 100:02}"
        case TimeOfDayFormat.HOURS_MINUTES_SECONDS:
            return f"{int(text) // 10_000}:{int(text) // 100 % 100:02}:{int(text) % 100:02}"

"""Adds the time since a start to the start that a line above the table states."""

import re
from datetime import datetime, timedelta, tzinfo
from functools import partial

from monitor.sources.files.report import FileReport, quote_text
from monitor.sources.files.sheet import Sheet, SheetRow, TableNotFoundError
from monitor.sources.files.structure.cell_kinds import CellKind, classify_cell
from monitor.sources.files.structure.column_names import extract_words, is_time_name
from monitor.sources.files.structure.derived_times.rewrite import ColumnRewrite
from monitor.sources.files.structure.time_columns import find_numeric_time_format
from monitor.sources.parsing import DateOrder, InvalidReadingError, parse_timestamp
from monitor.sources.parsing.units import split_unit

_ELAPSED_NAME = re.compile(r"x value|elapsed(?: time)?|rel(?:ative)? time|time elapsed")
_SECONDS_BY_UNIT = {"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600}
_START_LABEL = re.compile(r"\b(?:start|started|begin|trigger)")
_MAX_ELAPSED_SECONDS = 10**9


def find_elapsed_rewrite(
    sheet: Sheet,
    preamble: list[SheetRow],
    header: SheetRow,
    rows: list[SheetRow],
    zone: tzinfo,
    date_order: DateOrder | None,
    report: FileReport,
) -> ColumnRewrite | None:
    """Return the rewrite of a first column with a name such as "Time [s]". Refuses it if no start time is stated."""
    name, unit = split_unit(header[0])
    is_elapsed = _ELAPSED_NAME.fullmatch(extract_words(name)) or (is_time_name(name) and unit in _SECONDS_BY_UNIT)
    is_numeric = 2 * sum(classify_cell(row[0]) is CellKind.NUMBER for row in rows) > len(rows)
    if (
        not is_elapsed
        or not is_numeric
        or any(find_numeric_time_format(rows, column) for column in _list_time_columns(header))
    ):
        return None
    start_text = _find_start_text(preamble)
    seconds_per_unit = _SECONDS_BY_UNIT.get(unit, 1 if extract_words(name) == "x value" else None)
    cause = f"{sheet.format_location(header.line)}: {quote_text(header[0])} is a relative time"
    if not start_text or not seconds_per_unit:
        raise TableNotFoundError(
            f'{cause}. It needs a unit, as in "Time [s]", and a line above such as "Start time,2024-01-31 13:00".'
        )
    try:
        start = parse_timestamp(start_text, zone, date_order)
    except InvalidReadingError as error:
        raise sheet.make_refusal(
            header.line, f"the start {quote_text(start_text)} is {error}. Check --date-order and --timezone."
        ) from None
    report.add_note(
        f"{quote_text(header[0])} was taken as the time since {start.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}."
    )
    return ColumnRewrite(header, [0], "Time", lambda: partial(_add_elapsed_time, start, seconds_per_unit))


def _list_time_columns(header: SheetRow) -> list[int]:
    return [column for column, name in enumerate(header.cells) if column == 0 or is_time_name(name)]


def _find_start_text(preamble: list[SheetRow]) -> str | None:
    """Return the date and time on the last lines that are labelled as the start, or just as "Date" and "Time"."""
    date_text = time_text = None
    for row in preamble:
        label, *cells = re.split(r"(?<=[^\W\d]) ?[:=] *", row[0], maxsplit=1) + row.cells[1:]
        if not (is_time_name(label) or _START_LABEL.search(extract_words(label))):
            continue
        for cell in reversed(cells):
            if classify_cell(cell) is CellKind.DATE:
                date_text = cell
            elif classify_cell(cell) is CellKind.TIME_OF_DAY:
                time_text = cell
    if date_text and ":" in date_text:
        return date_text
    return f"{date_text} {time_text}" if date_text and time_text else None


def _add_elapsed_time(start: datetime, seconds_per_unit: float, cells: list[str]) -> str | None:
    try:
        seconds = float(cells[0].replace(",", ".")) * seconds_per_unit
    except ValueError:
        return None
    return (start + timedelta(seconds=seconds)).isoformat() if abs(seconds) < _MAX_ELAPSED_SECONDS else None

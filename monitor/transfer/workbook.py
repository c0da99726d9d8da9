"""Excel files for people to read: real dates in the site's zone, headings in words, and the period."""

import io
from collections.abc import Mapping
from datetime import datetime

import pandas as pd

from monitor.core.formatting import format_title
from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span, get_current_time
from monitor.transfer.formats import write_worksheet

_HEADINGS = {
    "id": "Number",
    "sentence": "What happened",
    "set_aside": "Set aside because",
    "chance": "Probability, %",
    "availability": "Availability, %",
    "monitored_share": "Monitored, %",
    "case_id": "Case",
    "timestamp": "Time",
    "going_on": "Ongoing",
    "fault_going_on": "Ongoing fault",
}
_ENUM_COLUMNS = ("kind", "severity", "status", "state", "verdict")
_PERCENT_COLUMNS = ("availability", "monitored_share", "chance")
_WORKBOOK_OPTIONS = {"nan_inf_to_errors": True, "default_date_format": "yyyy-mm-dd hh:mm", "constant_memory": True}


def serialize_workbook(frames: Mapping[str, pd.DataFrame], time_formatter: TimeFormatter, period: Span | None) -> bytes:
    """Return a workbook with a sheet for each of `frames`, by name, and a last sheet About."""
    import xlsxwriter

    metadata = {
        "Period": time_formatter.format_date_range(period) if period else "All",
        "Times are in": time_formatter.zone,
        "Written": _to_cell_time(get_current_time().replace(microsecond=0), time_formatter),
    }
    output = io.BytesIO()
    with xlsxwriter.Workbook(output, _WORKBOOK_OPTIONS) as workbook:
        for name, frame in frames.items():
            sheet = write_worksheet(workbook, name, [_make_readable(frame, time_formatter)])
            sheet.set_header(f"&C{name}: {metadata['Period']}")
        write_worksheet(workbook, "About", [pd.DataFrame([metadata])])
    return output.getvalue()


def _make_readable(frame: pd.DataFrame, time_formatter: TimeFormatter) -> pd.DataFrame:
    def convert_cell(column: str, value: object) -> object:
        if isinstance(value, datetime) and value.tzinfo:
            return _to_cell_time(value, time_formatter)
        if column in _PERCENT_COLUMNS and isinstance(value, float):
            return round(100 * value, 1)
        return format_title(value) if column in _ENUM_COLUMNS and isinstance(value, str) else value

    return pd.DataFrame(
        {
            _HEADINGS.get(name, format_title(name)): pd.Series(
                [convert_cell(name, value) for value in frame[name]], dtype=object
            )
            for name in frame.columns
        }
    )


def _to_cell_time(time: datetime, time_formatter: TimeFormatter) -> datetime | str:
    """Excel's dates have no offset, so a time that a clock change repeats stays ISO 8601 text."""
    local = time_formatter.to_local(time.to_pydatetime() if isinstance(time, pd.Timestamp) else time)
    is_repeated = local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset()
    return local.isoformat() if is_repeated else local.replace(tzinfo=None)

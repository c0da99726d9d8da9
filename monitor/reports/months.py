"""The calendar months that can be reported on."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from monitor.core.local_time import TimeFormatter
from monitor.core.time import HOUR, Span, floor_time, get_current_time
from monitor.storage.devices import Device


def get_history_end(devices: Sequence[Device]) -> datetime:
    """Return the current hour if any source is live, and otherwise the end of the data."""
    current_hour = floor_time(get_current_time(), HOUR)
    if not devices or any(device.delivered_at for device in devices):
        return current_hour
    return min(floor_time(max(device.last_reading for device in devices), HOUR) + HOUR, current_hour)


def list_report_months(devices: Sequence[Device], time_formatter: TimeFormatter) -> dict[str, Span]:
    """Return the months with data by their YYYY-MM, newest first. The newest ends with `get_history_end`."""
    history_end = get_history_end(devices)
    first_reading = min((device.first_reading for device in devices), default=history_end)
    months, end = {}, history_end
    while end > first_reading:
        last_day = time_formatter.get_last_day((first_reading, end))
        start, _ = time_formatter.get_month_span(last_day)
        months[f"{last_day:%Y-%m}"], end = (start, end), start
    return months


def select_default_month(months: Mapping[str, Span], time_formatter: TimeFormatter) -> str:
    """Return the newest complete month, or else the only one."""
    complete_names = (
        name
        for name, span in months.items()
        if span == time_formatter.get_month_span(time_formatter.get_last_day(span))
    )
    return next(complete_names, next(iter(months)))

"""Deletes a span of readings."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC

from sqlalchemy import Connection

from monitor.core import names
from monitor.core.enums import Kind, Problem, Role, Severity, Status
from monitor.core.formatting import format_count
from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span, ceil_time, floor_time, get_current_time
from monitor.errors import Refusal
from monitor.lifecycle.common import (
    REANALYSIS_NOTE,
    begin_change,
    reanalyse_device,
    record_change,
    require_in_service,
    require_signal,
)
from monitor.lifecycle.readings import count_readings, delete_span_readings, unlink_emptied_imports
from monitor.pipeline.events.models import SignalAttribution
from monitor.storage import schema
from monitor.storage.devices import Device, get_device_by_id, get_signal_units
from monitor.storage.settings import get_site_settings

_DELETED_REASON = "The readings were deleted"  # stored in `events.set_aside`


def describe_span_deletion(connection: Connection, device: Device, span: Span, signals: Sequence[str]) -> list[str]:
    """Empty `signals` means all signals."""
    _, reading_count = _validate_deletion(connection, device, span, signals)
    time_formatter = TimeFormatter(get_site_settings(connection).timezone)
    lines = [
        f"{format_count(reading_count, 'reading')} of {_describe_signals(signals)} of {device.name} are deleted: "
        f"{time_formatter.format_span(*span)} in {time_formatter.zone}. Labels and reviewed events stay."
    ]
    if _has_archived_hours(device, span):
        lines.append("So are the hourly values there whose readings had expired (`keep_readings_days`).")
    return [*lines, "Loading the same readings again brings them back.", REANALYSIS_NOTE]


def delete_span(connection: Connection, device_id: int, span: Span, signals: Sequence[str], author: str) -> str:
    """Delete the readings of `signals` (all if empty) in `span`. Return the audited text."""
    device = begin_change(connection, device_id, Role.ADMIN)
    selected_signals, reading_count = _validate_deletion(connection, device, span, signals)
    delete_span_readings(connection, device, selected_signals, span)
    unlink_emptied_imports(connection, device)
    reanalyse_device(connection, device.id)
    _insert_gap_event(connection, get_device_by_id(connection, device.id), span, signals, author)
    start, end = (f"{time.astimezone(UTC):%Y-%m-%d %H:%M}" for time in span)
    readings = f"{format_count(reading_count, 'reading')} of {_describe_signals(signals)} of {device.name}"
    return record_change(connection, author, f"Deleted {readings} from {start} to {end} UTC")


def _validate_deletion(
    connection: Connection, device: Device, span: Span, signals: Sequence[str]
) -> tuple[list[str], int]:
    """Return the affected signals and the count of their readings in `span`."""
    require_in_service(device)
    if span[0] >= span[1]:
        raise Refusal("The span must end after it starts.")
    for signal in signals:
        require_signal(connection, device, signal)
    all_signals = list(get_signal_units(connection, device.id))
    selected_signals = list(signals) or all_signals
    reading_count = count_readings(connection, device, selected_signals, span)
    if not reading_count and not _has_archived_hours(device, span):
        raise Refusal(f"{device.name} has no such readings in this span.")
    if span[0] <= device.first_reading and span[1] > device.last_reading:
        raise Refusal(f"The span covers all readings. Delete the {'signal' if signals else 'device'} instead.")
    return selected_signals, reading_count


def _has_archived_hours(device: Device, span: Span) -> bool:
    return device.final_until is not None and span[0] < device.final_until and span[1] > device.first_reading


def _describe_signals(signals: Sequence[str]) -> str:
    return ", ".join(signals) or "all signals"


def _insert_gap_event(connection: Connection, device: Device, span: Span, signals: Sequence[str], author: str) -> None:
    """Cover the gap with a suppressed, edited event. The analysis then raises no event for the missing data."""
    start = floor_time(max(span[0], device.first_reading), device.step)
    end = ceil_time(min(span[1], device.last_reading), device.step)
    if span[1] <= device.first_reading or span[0] > device.last_reading or start >= end:
        return  # the history now starts later or ends earlier, which leaves no gap
    problem = Problem.SILENT.name.lower()
    attributions = [asdict(SignalAttribution(signal, 1 / len(signals), problem=problem)) for signal in signals]
    insert = schema.events.insert().values(
        device_id=device.id,
        kind=Kind.DATA,
        start=start,
        end=end,
        raised_at=end,
        closed_at=end,
        ongoing=False,
        severity=Severity.LOW,
        priority=0.0,
        sentence=f"The readings of {_describe_signals(signals)} were deleted",
        detectors=[names.HEALTH],
        signals=attributions,
        silence=not signals,
        set_aside=_DELETED_REASON,
        status=Status.SET_ASIDE,
        created_at=get_current_time(),
        settled_start=start,
        settled_end=end,
        settled_by=author,
    )
    connection.execute(insert)

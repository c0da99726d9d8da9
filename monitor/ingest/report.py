"""Formats the result of a load as lines for the user. They are also stored, in `imports.report` and as source notes."""

from collections.abc import Mapping
from itertools import chain
from zoneinfo import ZoneInfo

from monitor.core.formatting import format_count
from monitor.core.rejections import Note, Rejection
from monitor.ingest.admission import MAX_SIGNALS_PER_DEVICE
from monitor.storage.imports import ImportStats

_MAX_LISTED_DEVICES = 20
_OUTLIER_CAUSE = "from the future or over a year from the device's others"
_EXCESS_CAUSE = f"of a signal beyond a device's first {MAX_SIGNALS_PER_DEVICE:,}; a pattern can split the device"


def format_import_stats(stats_by_device: Mapping[str, ImportStats], timezone: str) -> list[str]:
    """Return a line for each device with accepted readings, followed by the lines on rejected readings."""
    accepted_lines = [
        _format_device_stats(device, stats, ZoneInfo(timezone))
        for device, stats in stats_by_device.items()
        if stats.has_readings
    ]
    alias_lines = [
        f"{device}: {alias!r} is a former name, and was stored as {name!r}."
        for device, stats in stats_by_device.items()
        for alias, name in stats.used_aliases.items()
    ]
    sections = map(_truncate_lines, (accepted_lines, alias_lines))
    return [*chain(*sections), *format_load_notes(stats_by_device)]


def format_load_notes(stats_by_device: Mapping[str, ImportStats]) -> list[str]:
    """Return a line for everything that was not stored as it came, or that may be a mistake."""
    archived_lines = [
        f"{device}: left out {format_count(stats.archived, 'reading')} for hours whose readings were deleted "
        "(`keep_readings_days`). The hourly values there stay as they are."
        for device, stats in stats_by_device.items()
        if stats.archived
    ]
    return _truncate_lines(archived_lines) + format_outlier_notes(stats_by_device) + _format_changes(stats_by_device)


def list_source_notes(stats_by_device: Mapping[str, ImportStats]) -> list[Note]:
    """Like `format_load_notes` for a server's many loads, whose rejections are summed by cause."""
    rejections = [
        rejection
        for device, stats in stats_by_device.items()
        for rejection in (
            Rejection(_OUTLIER_CAUSE, stats.outliers, f"{stats.first_outlier} UTC on {device}"),
            Rejection("in an hour that `keep_readings_days` has archived", stats.archived, f"on {device}"),
            Rejection(_EXCESS_CAUSE, stats.excess, f"on {device}"),
        )
        if rejection.count
    ]
    return [*rejections, *_format_changes(stats_by_device)]


def _format_changes(stats_by_device: Mapping[str, ImportStats]) -> list[str]:
    """Return a line for each changed unit, and for each new device or signal whose name nearly equals another."""
    lines = []
    for device, stats in stats_by_device.items():
        lines += [f"{device}: {note}" for note in stats.unit_notes]
        duplicates = [("device", device, stats.similar_device)] if stats.similar_device else []
        duplicates += [("signal", *names) for names in stats.similar_signals.items()]
        lines += [
            f"{device}: the new {noun} {name!r} differs from {other!r} only in case or Unicode form. If they are "
            f"the same, merge them on the Device page or with `monitor {noun}s merge`."
            for noun, name, other in duplicates
        ]
    return _truncate_lines(lines)


def format_outlier_notes(stats_by_device: Mapping[str, ImportStats]) -> list[str]:
    """Return a line for each device with readings that were rejected for their timestamp."""
    lines = [
        f"{device}: set aside {format_count(stats.outliers, 'reading')} {_OUTLIER_CAUSE}, "
        f"such as {stats.first_outlier} UTC."
        for device, stats in stats_by_device.items()
        if stats.outliers
    ]
    return _truncate_lines(lines)


def _format_device_stats(device: str, stats: ImportStats, zone: ZoneInfo) -> str:
    counts = {
        "corrected": stats.corrected,
        "already stored": stats.known - stats.superseded,
        "loaded before and corrected by another import (that one counts)": stats.superseded,
        "given twice (the last counts)": stats.duplicates,
    }
    other_counts = "".join(f", {count:,} {label}" for label, count in counts.items() if count)
    period = f"{stats.first.astimezone(zone):%Y-%m-%d %H:%M} to {stats.last.astimezone(zone):%Y-%m-%d %H:%M} {zone}"
    return f"{device}: {format_count(len(stats.units), 'signal')}, {period}: {stats.new:,} new readings{other_counts}."


def _truncate_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - _MAX_LISTED_DEVICES
    return lines if omitted_count <= 0 else [*lines[:_MAX_LISTED_DEVICES], f"… and {omitted_count:,} more."]

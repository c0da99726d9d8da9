"""The time span that a chart shows: its default, zooming, panning, and rounding of a dragged span."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from monitor.core.time import DAY, HOUR, Span, floor_time
from monitor.storage.devices import Device
from monitor.storage.event_queries import StoredEvent

_MINUTE = timedelta(minutes=1)
_MIN_CHART_LENGTH = 5 * _MINUTE
MAX_CHART_STEPS = 366 * 24  # bounds the time to read and draw one chart


def get_chart_end(device: Device) -> datetime:
    """Return the end of the step of the last reading, or the latest analysed hour if that is later."""
    return max(floor_time(device.last_reading, device.step) + device.step, device.latest_hour or device.last_reading)


def clamp_span(device: Device, span: Span) -> Span:
    """Shift `span` into the range of the device's data, with a length of 5 minutes to `MAX_CHART_STEPS` steps."""
    data_start, data_end = floor_time(device.first_reading, device.step), get_chart_end(device)
    length = min(max(span[1] - span[0], _MIN_CHART_LENGTH), MAX_CHART_STEPS * device.step, data_end - data_start)
    start = min(max(span[0], data_start), data_end - length)
    return start, start + length


def scale_span(span: Span, factor: float) -> Span:
    """Multiply the length of `span` by `factor`, around its center."""
    margin = (span[1] - span[0]) * (factor - 1) / 2
    return span[0] - margin, span[1] + margin


def shift_span(span: Span, fraction: float) -> Span:
    """Shift `span` by `fraction` of its length. A negative fraction shifts it into the past."""
    offset = (span[1] - span[0]) * fraction
    return span[0] + offset, span[1] + offset


def get_event_chart_span(device: Device, event: StoredEvent) -> Span:
    """Return the event's span with margins. The longer margin, before it, shows the normal behaviour."""
    length = event.end - event.start
    margin_before = min(max(2 * length, 48 * device.step), 720 * device.step)
    margin_after = max(length / 2, 12 * device.step)
    return clamp_span(device, (event.start - margin_before, min(event.end + margin_after, get_chart_end(device))))


def round_dragged_span(endpoints: Sequence[float], chart_span: Span) -> Span | None:
    """Convert two epoch seconds in either order to a span, or to None if they round to the same time.

    They are rounded to an hour, 10 minutes or a minute, so that the error is at most about two pixels of the chart.
    """
    length = chart_span[1] - chart_span[0]
    resolution = HOUR if length >= 25 * DAY else 10 * _MINUTE if length >= 5 * DAY else _MINUTE
    start, end = (
        floor_time(datetime.fromtimestamp(seconds, UTC) + resolution / 2, resolution) for seconds in sorted(endpoints)
    )
    return (start, end) if start < end else None

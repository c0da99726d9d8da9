"""The lanes of a device's alarms and work orders."""

from monitor.core.formatting import format_title
from monitor.core.time import Span
from monitor.review.context import DeviceContext
from monitor.web.charts.figure import GREY, VIOLET, LaneBar, Panel

_LANE_HEIGHT = 18  # pixels
_MAX_BARS = 600
_MAX_LANES = 3  # further types share the last one
_MAX_LANE_TITLE_LENGTH = 10


def build_context_panels(context: DeviceContext, span: Span) -> list[Panel]:
    """Draw an unusual entry over its duration, and a routine one as a grey mark at its start. Unusual ones go first."""
    entries = [
        entry for entry in context.list_entries_in(span) if context.is_unusual(entry.text) or entry.start >= span[0]
    ]
    entries = sorted(entries, key=lambda entry: not context.is_unusual(entry.text))[:_MAX_BARS]
    if not entries:
        return []
    types = sorted({entry.type for entry in entries})
    min_length = (span[1] - span[0]) / 500  # about two pixels
    bars = []
    for entry in reversed(entries):
        is_unusual = context.is_unusual(entry.text)
        end = max(entry.end if is_unusual else entry.start, entry.start + min_length)
        lane = min(types.index(entry.type), _MAX_LANES - 1)
        bars.append(LaneBar((entry.start, end), lane, VIOLET if is_unusual else GREY, tooltip=entry.text))
    lanes = [format_title(name)[:_MAX_LANE_TITLE_LENGTH] for name in types[:_MAX_LANES]]
    if len(types) > _MAX_LANES:
        lanes[-1] = "Other"
    return [Panel("", _LANE_HEIGHT * len(lanes), lanes=lanes, bars=bars)]

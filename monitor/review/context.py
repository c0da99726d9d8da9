"""Selects the context entries near an event that are unusual for its device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from monitor.core.time import DAY, HOUR, Span
from monitor.storage.context import ContextEntry, list_context_entries
from monitor.storage.database import Connection
from monitor.storage.event_queries import StoredEvent

_HISTORY_MARGIN = 183 * DAY  # on each side of a span: the entries that tell how frequent a text is
_MAX_UNUSUAL_FRACTION = 0.1  # of the log's days, on which an unusual text may occur
_MAX_TRIGGER_FRACTION = 0.25  # the same, for a text that comes with an event's start
_TRIGGER_DISTANCE = 2 * HOUR
_MIN_UNUSUAL_DAYS = 3  # in a short log, a text on this many days is still unusual
_MAX_LISTED_TEXTS = 6


@dataclass(frozen=True)
class DeviceContext:
    """A device's entries around a span, and the days on which each text occurs."""

    entries: list[ContextEntry]
    days_by_text: dict[str, set[date]]
    day_count: int  # from the first entry to the last

    def is_unusual(self, text: str, max_fraction: float = _MAX_UNUSUAL_FRACTION) -> bool:
        return len(self.days_by_text[text]) <= max(max_fraction * self.day_count, _MIN_UNUSUAL_DAYS)

    def list_entries_in(self, span: Span) -> list[ContextEntry]:
        return [entry for entry in self.entries if entry.start <= span[1] and entry.end >= span[0]]


@dataclass(frozen=True)
class UnusualContext:
    """The entries near an event that have one text."""

    entries: Sequence[ContextEntry]
    day_count: int  # on which the text occurs
    log_day_count: int


def read_device_context(connection: Connection, device_id: int, span: Span) -> DeviceContext:
    entries = list_context_entries(connection, device_id, (span[0] - _HISTORY_MARGIN, span[1] + _HISTORY_MARGIN))
    days_by_text: dict[str, set[date]] = defaultdict(set)
    for entry in entries:
        days_by_text[entry.text].add(entry.start.date())
    day_count = (entries[-1].start.date() - entries[0].start.date()).days + 1 if entries else 0
    return DeviceContext(entries, days_by_text, day_count)


def list_unusual_context(context: DeviceContext, event: StoredEvent) -> list[UnusualContext]:
    """Return the unusual texts from a day before the event to its end, those nearest to its start first.

    A device that often trips for one cause has that alarm on many days, so the limit is higher at the event's start.
    """
    entries_by_text: dict[str, list[ContextEntry]] = defaultdict(list)
    for entry in context.list_entries_in((event.start - DAY, event.end)):
        is_at_start = abs(entry.start - event.start) <= _TRIGGER_DISTANCE
        if context.is_unusual(entry.text, _MAX_TRIGGER_FRACTION if is_at_start else _MAX_UNUSUAL_FRACTION):
            entries_by_text[entry.text].append(entry)
    groups = sorted(
        entries_by_text.values(), key=lambda entries: min(abs(entry.start - event.start) for entry in entries)
    )
    return [
        UnusualContext(entries, len(context.days_by_text[entries[0].text]), context.day_count)
        for entries in groups[:_MAX_LISTED_TEXTS]
    ]

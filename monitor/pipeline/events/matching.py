"""Matches events to stored events, so that ids survive growth, merges and rescoring; and labels to events."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from monitor.core.enums import Kind, Verdict
from monitor.core.time import Span
from monitor.pipeline.events.models import Event


@dataclass(frozen=True)
class EventKey:
    """What identifies a stored event."""

    id: int
    kind: str
    silence: bool
    start: datetime
    end: datetime
    signals: frozenset[str]


def match_events(events: Sequence[Event], stored_keys: Sequence[EventKey]) -> list[list[int]]:
    """Return, for each of `events`, the ids of the stored events that it continues, oldest first.

    A stored event goes to the event with the same start, else to the one with the largest overlap.
    """
    matched_ids: list[list[int]] = [[] for _ in events]
    for key in sorted(stored_keys, key=lambda key: key.id):
        match_quality = {
            index: (event.start == key.start, min(event.end, key.end) - max(event.start, key.start))
            for index, event in enumerate(events)
            if event.start < key.end and key.start < event.end and _has_same_cause(event, key)
        }
        if match_quality:
            matched_ids[max(match_quality, key=lambda index: match_quality[index])].append(key.id)
    return matched_ids


def _has_same_cause(event: Event, key: EventKey) -> bool:
    if (event.kind, event.silence) != (key.kind, key.silence):
        return False
    is_bad_data = event.kind == Kind.DATA and not event.silence
    return not is_bad_data or any(attribution.signal in key.signals for attribution in event.signals)


def does_label_cover_event(label_span: Span, verdict: str | None, event_span: Span) -> bool:
    """Return whether a label that was given on no event applies to this one: they overlap by half of the shorter.

    A NORMAL label must cover half of the event, since a few normal hours say nothing about a long event around them.
    """
    overlap = min(label_span[1], event_span[1]) - max(label_span[0], event_span[0])
    label_length, event_length = label_span[1] - label_span[0], event_span[1] - event_span[0]
    return 2 * overlap >= (event_length if verdict == Verdict.NORMAL else min(event_length, label_length))

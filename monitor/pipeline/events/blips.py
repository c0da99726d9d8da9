"""Blips: brief process events. Once one has recurred, further ones of its size remain findings and raise no event."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from monitor.core import names
from monitor.core.enums import Severity
from monitor.core.time import DAY, HOUR
from monitor.pipeline.events.models import Event, ScoredWindow

BLIP_HISTORY = 180 * DAY  # earlier blips and verdicts count for this long
_MAX_DURATION = 12 * HOUR
_MAX_GROWTH_FACTOR = 1.5  # by which a repeat's deviation may exceed that of an earlier blip
_RECURRENCE_CLAUSE = "it recurs, so no more of this size are queued until it has a verdict"


@dataclass(frozen=True)
class Blip:
    event: Event
    cause: tuple[str, str | None]  # the leading signal and its direction
    deviation: float  # that signal's largest, which cannot shrink while the event is open

    def is_repeat_of(self, earlier: Blip) -> bool:
        is_recent = self.event.start - BLIP_HISTORY <= earlier.event.start < self.event.start
        return is_recent and self.cause == earlier.cause and self.deviation <= _MAX_GROWTH_FACTOR * earlier.deviation


def list_blips(window: ScoredWindow, events: Iterable[Event], exempt_detectors: Collection[str]) -> list[Blip]:
    """List the queued blips among `events`. None is of high severity, or explained by one of `exempt_detectors`."""
    outputs = {output.detector: output for output in window.outputs if output.detector not in exempt_detectors}
    blips = []
    for event in events:
        is_serious = event.severity is Severity.HIGH or names.LIMITS in event.detectors
        if event.set_aside or is_serious or event.end - event.start > _MAX_DURATION:
            continue
        if event.signals and (leading := event.signals[0]).size and (output := outputs.get(leading.detector)):
            hours = slice(window.get_index(event.start), window.get_index(event.end))
            actual, expected = (frame[leading.signal].to_numpy()[hours] for frame in (output.actual, output.expected))
            blips.append(Blip(event, (leading.signal, leading.direction), float(np.nanmax(np.abs(actual - expected)))))
    return blips


def drop_recurring_blips(
    events: Iterable[Event], blips: Sequence[Blip], is_under_review: Callable[[Event], bool]
) -> Iterator[Event]:
    """Yield `events` without those that repeat two of `blips`. One that repeats a single blip says so.

    A device that somebody reviews keeps all its blips, since `monitor.feedback` judges repeats by their verdicts.
    """
    repeat_counts = {
        _get_key(blip.event): sum(map(blip.is_repeat_of, blips)) for blip in blips if not is_under_review(blip.event)
    }
    for event in events:
        match repeat_counts.get(_get_key(event), 0):
            case 0:
                yield event
            case 1:
                yield replace(event, sentence=f"{event.sentence}; {_RECURRENCE_CLAUSE}")


def _get_key(event: Event) -> tuple[datetime, str]:
    return event.start, event.sentence

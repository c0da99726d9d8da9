"""Findings and events, and the window of scored hours from which they are built."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from math import log2
from typing import Literal

import numpy as np
import pandas as pd

from monitor.core import names
from monitor.core.arrays import Floats
from monitor.core.enums import Kind, Severity
from monitor.core.time import HOUR
from monitor.pipeline.events.intervals import IndexInterval
from monitor.pipeline.events.voting import VoteRule
from monitor.pipeline.preprocessing.operation import Operation
from monitor.settings.models import Criticality

_CRITICALITY_OFFSETS: dict[Criticality, float] = {"low": -1.5, "normal": 0.0, "high": 1.5}
_MEDIUM_PRIORITY, _HIGH_PRIORITY = 2.5, 5.0


@dataclass(frozen=True)
class DetectorOutput:
    """One detector's output for each hour of a window. Each frame has a column for each signal, or no columns."""

    detector: str
    levels: Floats  # score / threshold, which puts all detectors on one scale; NaN where not scored
    contributions: pd.DataFrame  # 1 for the hour's top contributor
    actual: pd.DataFrame
    expected: pd.DataFrame
    baseline_text: str  # how a description names `expected`, such as "its forecast"
    vote_rule: VoteRule | None  # None for a check
    is_spread: bool = False  # `actual` and `expected` are results of `compute_spreads`
    underived: pd.DataFrame | None = None  # `actual` with means in place of rates, and spreads in place of starts


@dataclass(frozen=True)
class ScoredWindow:
    """Consecutive hours of one device, with all that events are built from."""

    hours: pd.DatetimeIndex
    step: timedelta
    states: np.ndarray
    problems: pd.DataFrame
    last: pd.DataFrame  # each hour's last reading
    model_input: pd.DataFrame
    operation: Operation
    outputs: list[DetectorOutput]
    context_length: int = 0  # so many first hours are only context: what starts in them is discarded

    def get_time(self, index: int) -> datetime:
        return self._start + index * self.step

    def get_index(self, time: datetime) -> int:
        return (time - self._start) // self.step

    @cached_property
    def _start(self) -> datetime:
        return self.hours[0].to_pydatetime()


@dataclass(frozen=True)
class Finding:
    """One detector's alarms, merged into a span. The fields are columns of `findings`."""

    detector: str
    start: datetime
    end: datetime
    closed_at: datetime | None
    peak: float  # the highest level


@dataclass(frozen=True)
class SignalAttribution:
    """One signal's contribution to an event. The fields are the JSON keys in `events.signals`."""

    signal: str
    share: float  # its fraction of the event's total contribution
    actual: float | None = None
    expected: float | None = None
    detector: str = names.HEALTH  # the source of `expected`
    deviates: bool = True  # its own level exceeded HYSTERESIS_LEVEL
    direction: Literal["above", "below", "around"] | None = None
    size: float | None = None  # the typical |actual - expected|
    problem: str | None = None  # in a data event, the name of a `Problem`
    is_rate: bool = False  # the values are per hour: a counter's increase, or a cycling device's starts


@dataclass(frozen=True)
class Event:
    """The fields are columns of `events`."""

    kind: Kind
    start: datetime
    end: datetime
    raised_at: datetime
    closed_at: datetime | None  # from when no later alarm could join it
    ongoing: bool
    severity: Severity
    priority: float
    sentence: str  # its description
    detectors: tuple[str, ...]
    signals: tuple[SignalAttribution, ...]  # by descending contribution
    set_aside: str | None = None  # why it is suppressed
    silence: bool = False  # the whole device sent no data
    # Its magnitude: the voters' level above 1, summed over its hours. For bad data, its hours × its signals.
    strength: float = 1.0
    peak: float = 1.0  # the voters' highest level

    @property
    def subject(self) -> str:
        """The primary cause: the top signal of a process event, or the problem of a data event."""
        if not self.signals:
            return "silence" if self.silence else ""
        return self.signals[0].problem or self.signals[0].signal


def compute_priority(
    peak: float, duration: timedelta, detector_count: int, criticality: Criticality, is_reliable: bool = True
) -> tuple[Severity, float]:
    """Add 1 for each doubling of `peak`, and 0.4 for each doubling of `duration` and each further detector.

    An event whose scores are not reliable is at most of medium severity.
    """
    peak_term = min(log2(max(peak, 1)), 4)
    duration_term = 0.4 * log2(min(max(duration / HOUR, 1), 168))
    priority = peak_term + duration_term + 0.4 * min(detector_count - 1, 3) + _CRITICALITY_OFFSETS[criticality]
    if not is_reliable:
        priority = min(priority, _HIGH_PRIORITY - 0.1)
    if priority >= _HIGH_PRIORITY:
        return Severity.HIGH, round(priority, 1)
    return Severity.MEDIUM if priority >= _MEDIUM_PRIORITY else Severity.LOW, round(priority, 1)


def build_event(
    kind: Kind,
    window: ScoredWindow,
    interval: IndexInterval,
    raised_index: int,
    *,
    level: float,
    criticality: Criticality,
    detectors: tuple[str, ...],
    description: str,
    signals: tuple[SignalAttribution, ...],
    is_reliable: bool = True,
) -> Event:
    """Return the event of `interval`, with the priority of a score at `level` times its threshold."""
    severity, priority = compute_priority(
        level, interval.length * window.step, len(detectors), criticality, is_reliable
    )
    return Event(
        kind,
        start=window.get_time(interval.first),
        end=window.get_time(interval.stop),
        raised_at=window.get_time(raised_index + 1),
        closed_at=None if interval.closed is None else window.get_time(interval.closed),
        ongoing=interval.ongoing,
        severity=severity,
        priority=priority,
        sentence=description,
        detectors=detectors,
        signals=signals,
    )

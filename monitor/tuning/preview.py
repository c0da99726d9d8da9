"""Compares a device's queue under its current and under changed settings. Nothing is fitted, scored or stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

from monitor.core.enums import CONFIRMING_VERDICTS
from monitor.core.models import Label
from monitor.core.time import Span
from monitor.pipeline.events.models import Event
from monitor.storage.event_queries import StoredEvent
from monitor.tuning.metrics import AlarmMatches, GroundTruth
from monitor.tuning.replay import DeviceHistory, list_matching_events


@dataclass(frozen=True)
class ReplayedQueue:
    """The queue of a device's whole history under one set of settings."""

    events: list[Event]
    matches: AlarmMatches


@dataclass(frozen=True)
class EventDifference:
    """An event that is in only one of the two queues."""

    event: Event
    retained_event: StoredEvent | None  # a matching stored event that was reviewed, assigned or edited, and so stays


@dataclass(frozen=True)
class SettingsPreview:
    ground_truth: GroundTruth
    labels: list[Label]
    before: ReplayedQueue
    after: ReplayedQueue
    added: list[EventDifference]  # newest first
    removed: list[EventDifference]

    @property
    def lost_faults(self) -> list[Span]:
        return self._list_faults_detected_only_by(self.before, self.after)

    @property
    def gained_faults(self) -> list[Span]:
        return self._list_faults_detected_only_by(self.after, self.before)

    def describe_fault(self, fault: Span) -> str:
        """Join the distinct causes and notes of the fault's labels."""
        start, end = fault
        labels = (label for label in self.labels if start <= label.start < end and label.verdict in CONFIRMING_VERDICTS)
        return "; ".join(dict.fromkeys(text for label in labels for text in (label.cause, label.note) if text))

    def _list_faults_detected_only_by(self, queue: ReplayedQueue, other_queue: ReplayedQueue) -> list[Span]:
        return list(compress(self.ground_truth.faults, queue.matches.is_detected & ~other_queue.matches.is_detected))


def preview_settings(history: DeviceHistory, changes: Mapping[str, Any]) -> SettingsPreview:
    """`changes` has new values by setting name. Raises `Refusal` if the changed settings are invalid."""
    before = _replay_and_match(history, {})
    after = _replay_and_match(history, changes) if changes else before
    retained_events = [
        event
        for event in history.stored_events
        if event.verdict or event.assignee or event.investigator or event.settled_by
    ]

    def list_events_only_in(queue: ReplayedQueue, other_queue: ReplayedQueue) -> list[EventDifference]:
        return [
            EventDifference(event, next(iter(list_matching_events(event, retained_events)), None))
            for event in reversed(queue.events)
            if not list_matching_events(event, other_queue.events)
        ]

    added, removed = list_events_only_in(after, before), list_events_only_in(before, after)
    return SettingsPreview(history.ground_truth, history.plan.labels, before, after, added, removed)


def _replay_and_match(history: DeviceHistory, changes: Mapping[str, Any]) -> ReplayedQueue:
    events = history.replay_queue(changes)
    alarms = history.ground_truth.to_index_ranges((event.start, event.end) for event in events)
    return ReplayedQueue(events, history.ground_truth.match_alarms(alarms))

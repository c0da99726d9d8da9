"""`DeviceHistory`: a device's stored analysis, and the events that its scores give under other settings."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from monitor.analysis.device import read_plan
from monitor.core import names
from monitor.core.arrays import Floats
from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, REPEAT_REASON, SISTERS_REASON, State
from monitor.core.models import Checkpoint
from monitor.core.spans import merge_overlapping_spans
from monitor.core.time import WEEK, Span
from monitor.errors import Refusal
from monitor.pipeline.assembly import build_events
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.events.models import Event
from monitor.pipeline.outputs import read_states
from monitor.pipeline.plan import Plan
from monitor.pipeline.registry import DETECTOR_SPECS, validate_detector_settings
from monitor.settings.models import DeviceSettings, validate_settings
from monitor.storage.checkpoints import get_checkpoints, list_pending_changes
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_device_by_id, get_signal_units
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.series import read_series
from monitor.storage.settings import override_timeline
from monitor.tuning.metrics import GroundTruth

_MAX_LAG = WEEK  # by which the analysis, or one detector, may be behind and still be evaluated


class NotScoredError(Refusal):
    """The device has no scores to evaluate."""


class AnalysisPendingError(NotScoredError):
    """The device has no up-to-date scores until its pending analysis has run."""


@dataclass(frozen=True)
class DeviceHistory:
    """The analysed `span` of one device. It reads lazily, so it is valid only while `connection` is open."""

    connection: Connection
    device: Device
    plan: Plan
    span: Span
    scored_until: Mapping[str, datetime]  # by detector. Scores stored after this time are from earlier settings.

    @property
    def settings(self) -> DeviceSettings:
        """The device's current settings."""
        return self.plan.versions[-1][1]

    @cached_property
    def series(self) -> SeriesCache:
        """The stored series, with outdated scores replaced by NaN."""

        def read_current_series(name: str, start: datetime, end: datetime) -> pd.DataFrame:
            frame = read_series(self.connection, self.device, name, start, end)
            if self.scored_until.get(name, end) < end:
                frame.loc[frame.index >= self.scored_until[name]] = np.nan
            return frame

        return SeriesCache(read_current_series, self.span[1], self.device.step)

    @cached_property
    def ground_truth(self) -> GroundTruth:
        """The labels from the first scored step on. Raises `NotScoredError` if no step is scored."""
        is_scored = read_states(self.series, self.span) == State.SCORED
        if not is_scored.any():
            raise NotScoredError(
                f"{self.device.title} has no scored hour yet. Learning takes two to three weeks of data."
            )
        first_index, step = int(is_scored.argmax()), self.device.step
        unlabelled = GroundTruth(self.span[0] + first_index * step, step, is_scored[first_index:], [], [])

        def select_spans(verdicts: Container[str | None]) -> list[Span]:
            spans = ((label.start, label.end) for label in self.plan.labels if label.verdict in verdicts)
            return list(filter(unlabelled.overlaps_span, merge_overlapping_spans(spans)))

        faults, normal_spans = select_spans(CONFIRMING_VERDICTS), select_spans(ACCEPTING_VERDICTS)
        return replace(unlabelled, faults=faults, normal_spans=normal_spans)

    @cached_property
    def stored_events(self) -> list[StoredEvent]:
        return list_newest_events(self.connection, EventFilter(device_ids=[self.device.id]))

    def has_complete_scores(self, detector: str) -> bool:
        """Whether `detector` was enabled for the whole evaluated period, and is less than a week behind.

        Otherwise it would appear to miss the faults in the hours that it has not scored.
        """
        start, end = self.ground_truth.start, self.span[1]
        change_times = (effective for effective, _ in self.plan.versions if effective and effective > start)
        was_enabled = all(detector in self.plan.get_settings_at(time).detectors for time in (start, end, *change_times))
        return was_enabled and self.scored_until.get(detector, start) > max(end - _MAX_LAG, start)

    def build_changed_plan(self, changes: Mapping[str, Any]) -> Plan:
        """Return the plan with `changes` (values by setting name) applied to the whole history."""
        changed_settings = validate_settings(DeviceSettings, self.settings.model_dump() | dict(changes))
        validate_detector_settings(changed_settings)
        return replace(self.plan, versions=override_timeline(self.plan.versions, changed_settings, changes))

    def replay_queue(self, changes: Mapping[str, Any]) -> list[Event]:
        """Return the events that would be in the queue with `changes` to thresholds, voters or rules.

        This runs the job's `build_events` on the stored scores, with rescaled thresholds. Nothing is fitted or scored.
        """
        plan = self.build_changed_plan(changes)

        def read_rescaled_series(name: str, start: datetime, end: datetime) -> pd.DataFrame:
            frame = self.series.read(name, start, end)
            if name not in DETECTOR_SPECS or "threshold" not in frame:
                return frame
            new_factors = _compute_threshold_factors(plan, name, frame.index)
            stored_factors = _compute_threshold_factors(self.plan, name, frame.index)
            return frame.assign(threshold=frame["threshold"] * (new_factors / stored_factors))

        units = get_signal_units(self.connection, self.device.id)
        _, events = build_events(plan, SeriesCache(read_rescaled_series, self.span[1], plan.step), self.span, units)

        # Outages and repeats are suppressed because of other devices and verdicts, whatever this device's settings are.
        outage_starts = {
            (event.kind, event.silence, event.start)
            for event in self.stored_events
            if event.outage_id or event.set_aside == SISTERS_REASON
        }
        repeats = [
            event
            for event in self.stored_events
            if (event.set_aside == REPEAT_REASON or event.case_id) and not event.verdict
        ]

        def is_suppressed(event: Event) -> bool:
            is_in_outage = (event.kind, event.silence, event.start) in outage_starts
            return bool(event.set_aside or is_in_outage or list_matching_events(event, repeats))

        return [
            event
            for event in events
            if self.ground_truth.overlaps_span((event.start, event.end)) and not is_suppressed(event)
        ]


def read_device_history(connection: Connection, device_id: int) -> DeviceHistory:
    """Return the history up to the hour that the analysis has reached.

    Raises `AnalysisPendingError` if that is a week or more behind the latest hour, and `NotScoredError` if the
    analysis has failed or there are no data.
    """
    device = get_device_by_id(connection, device_id)
    checkpoints = get_checkpoints(connection, device_id)
    plan = read_plan(connection, device, ())
    pending_changes = list_pending_changes(connection, device_id)
    if error := checkpoints.get(names.ANALYSIS, Checkpoint()).error:
        raise NotScoredError(f"The analysis of {device.title} has failed: {error}. `monitor status` has the details.")
    if not (device.first_hour or pending_changes):
        raise NotScoredError(f"{device.title} has no finished hour of data.")

    # After `monitor run --detector`, the EVENTS checkpoint is missing until the next regular run.
    if plan and device.latest_hour and names.EVENTS in checkpoints:
        progress = {name: checkpoint.until or plan.first_hour for name, checkpoint in checkpoints.items()}
        voters = {name for _, settings in plan.versions for name in settings.voters if name in settings.detectors}
        required_progress = [
            progress[name]
            for name in (names.RESAMPLING, names.PROFILE, *voters)
            if name in checkpoints and not checkpoints[name].error
        ]
        invalidated_from = [change.since or plan.first_hour for change in pending_changes]
        end = min([device.latest_hour, *invalidated_from, *required_progress])
        end -= (end - plan.first_hour) % device.step
        if end > max(device.latest_hour - _MAX_LAG, plan.first_hour):
            scored_until = {name: time for name, time in progress.items() if name in DETECTOR_SPECS}
            return DeviceHistory(connection, device, plan, (plan.first_hour, end), scored_until)
    raise AnalysisPendingError(f"{device.title} is waiting to be analysed. Start a worker, or run `monitor run`.")


def list_matching_events[Other: (Event, StoredEvent)](event: Event, others: Iterable[Other]) -> list[Other]:
    """List those of `others` that overlap `event` and have its kind."""
    return [
        other for other in others if other.start < event.end and event.start < other.end and other.kind == event.kind
    ]


def _compute_threshold_factors(plan: Plan, detector: str, times: pd.Index) -> Floats:
    """Return the factor on the detector's fitted threshold at each of `times`."""
    factors = np.ones(len(times))
    for effective, settings in plan.versions:
        first_index = times.searchsorted(pd.Timestamp(effective)) if effective else 0
        factors[first_index:] = settings.get_threshold_factor(detector)
    return factors

"""Matches alarms to a device's labelled spans, and sums the metrics of each detector over devices."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Mask
from monitor.core.time import HOUR, WEEK, Span, count_steps

# An alarm up to this long after a fault still detects it, since detectors aggregate over a few hours.
DETECTION_GRACE_PERIOD = 3 * HOUR

# Shape (spans, 2): each span's half-open range of step indices, counted from `GroundTruth.start`.
IndexRanges = NDArray[np.int64]


@dataclass(frozen=True)
class AlarmMatches:
    """The result of matching a list of alarms to a `GroundTruth`."""

    hits: Mask  # alarms × faults: whether the alarm detects the fault
    is_dismissed: Mask  # for each alarm: it detects no fault, and overlaps a span that is labelled as normal
    alarm_steps: int  # scored steps that at least one alarm covers

    @property
    def is_detected(self) -> Mask:
        """For each fault, whether any alarm detects it."""
        return np.asarray(self.hits.any(axis=0))

    @property
    def is_candidate(self) -> Mask:
        """For each alarm, whether it detects no labelled fault. It could still be an unlabelled fault."""
        return np.asarray(~self.hits.any(axis=1))


@dataclass(frozen=True)
class GroundTruth:
    """The labelled spans of one device, within the evaluated period."""

    start: datetime
    step: timedelta
    is_scored: Mask  # for each step from `start`
    faults: list[Span]
    normal_spans: list[Span]

    @property
    def end(self) -> datetime:
        return self.start + len(self.is_scored) * self.step

    @property
    def duration_weeks(self) -> float:
        return (self.end - self.start) / WEEK

    def overlaps_span(self, span: Span) -> bool:
        return span[0] < self.end and self.start < span[1]

    def to_index_ranges(self, spans: Iterable[Span]) -> IndexRanges:
        """Round each span outwards to steps, and clip it to the evaluated period."""
        ranges = [((start - self.start) // self.step, count_steps(end - self.start, self.step)) for start, end in spans]
        return np.array(ranges, np.int64).reshape(-1, 2).clip(0, len(self.is_scored))

    def match_alarms(self, alarms: IndexRanges) -> AlarmMatches:
        hits = _compute_overlap_matrix(alarms, self._fault_ranges)
        is_dismissed = _compute_overlap_matrix(alarms, self._normal_ranges).any(axis=1) & ~hits.any(axis=1)
        size = len(self.is_scored) + 1
        start_counts, stop_counts = np.bincount(alarms[:, 0], minlength=size), np.bincount(alarms[:, 1], minlength=size)
        is_in_alarm = np.cumsum(start_counts - stop_counts)[:-1] > 0
        return AlarmMatches(hits, np.asarray(is_dismissed), int((self.is_scored & is_in_alarm).sum()))

    @cached_property
    def _fault_ranges(self) -> IndexRanges:
        return self.to_index_ranges((start, end + DETECTION_GRACE_PERIOD) for start, end in self.faults)

    @cached_property
    def _normal_ranges(self) -> IndexRanges:
        return self.to_index_ranges(self.normal_spans)


@dataclass
class DetectorMetrics:
    """One detector's counts, summed over the devices on which it ran."""

    device_count: int = 0
    fault_count: int = 0
    detected_count: int = 0
    uniquely_detected_count: int = 0  # faults that no other detector detects
    candidate_count: int = 0
    dismissed_count: int = 0  # of the candidates
    alarm_steps: int = 0
    scored_steps: int = 0
    # By other detector: the candidates that overlap one of its candidates.
    overlap_counts: Counter[str] = field(default_factory=Counter)

    @property
    def recall(self) -> float | None:
        return self.detected_count / self.fault_count if self.fault_count else None

    @property
    def alarm_fraction(self) -> float | None:
        return self.alarm_steps / self.scored_steps if self.scored_steps else None

    def get_overlap_fraction(self, other_detector: str) -> float | None:
        """Return None if there are no candidates, or if the two detectors have no device in common."""
        if self.candidate_count and other_detector in self.overlap_counts:
            return self.overlap_counts[other_detector] / self.candidate_count
        return None


def accumulate_device_metrics(
    metrics_by_name: dict[str, DetectorMetrics],
    ground_truth: GroundTruth,
    alarms_by_name: Mapping[str, IndexRanges],
    detectors: Collection[str],
) -> None:
    """Add the counts of one device to `metrics_by_name`, in place.

    `detectors` are the keys of `alarms_by_name` that count towards `uniquely_detected_count`. The queue is not one of
    them, since it is built from the detectors' alarms.
    """
    matches_by_name = {name: ground_truth.match_alarms(alarms) for name, alarms in alarms_by_name.items()}
    candidates = {name: alarms_by_name[name][matches.is_candidate] for name, matches in matches_by_name.items()}
    detections_per_fault = np.sum([matches_by_name[name].is_detected for name in detectors], axis=0)
    for name, matches in matches_by_name.items():
        metrics = metrics_by_name.setdefault(name, DetectorMetrics())
        metrics.device_count += 1
        metrics.fault_count += len(ground_truth.faults)
        metrics.detected_count += int(matches.is_detected.sum())
        if name in detectors:
            metrics.uniquely_detected_count += int((matches.is_detected & (detections_per_fault == 1)).sum())
        metrics.candidate_count += len(candidates[name])
        metrics.dismissed_count += int(matches.is_dismissed.sum())
        metrics.alarm_steps += matches.alarm_steps
        metrics.scored_steps += int(ground_truth.is_scored.sum())
        for other_name in candidates.keys() - {name}:
            overlaps = _compute_overlap_matrix(candidates[name], candidates[other_name])
            metrics.overlap_counts[other_name] += int(overlaps.any(axis=1).sum())


def _compute_overlap_matrix(rows: IndexRanges, columns: IndexRanges) -> Mask:
    """Element [i, j] is whether `rows[i]` overlaps `columns[j]`."""
    return (rows[:, :1] < columns[:, 1]) & (columns[:, 0] < rows[:, 1:])

"""Scores events, or a detector's per-step output, against ground truth.

A plant set is a directory with readings/ and truth.csv, as `python -m monitor.simulator` writes. Each row of truth.csv
has a device, start, end and role: one `scored` period per device, and any number of `fault` and `unscored` spans.

Events are scored on a grid of hours:

  recall                   Fraction of faults with an event between their start and 3 hours after their end.
  false_per_device_month   Alarm hours more than 12 hours from every fault and unscored span are false. Those at most a
                           day apart form one episode, which counts once a day for three days, then once a week.
  f1                       From detected faults, missed faults and false alarms.
  chance                   The F1 of the same alarms rotated by 20 random offsets.
  queued_per_device_month  Events that end after the start of the scored period, true or false.
  median_delay_hours       From a detected fault's start to the earliest `raised_at` (default: `start`) of its events.
  events_per_fault         Mean number of events per detected fault.
"""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]

HOUR = pd.Timedelta(hours=1)
HOURS_PER_MONTH = 730
DETECTION_GRACE_HOURS = 3
FALSE_ALARM_MARGIN_HOURS = 12
ROTATION_COUNT = 20
MIN_TOP_HIT_TOLERANCE = 100  # steps, as in the UCR anomaly archive


def read_spans(source: Path | IO[str]) -> pd.DataFrame:
    """Read truth.csv or exported events. Times without an offset are UTC, and an empty `end` means ongoing."""
    table = pd.read_csv(source, dtype={"device": str})
    time_columns = [column for column in ("start", "end", "raised_at") if column in table]
    return table.assign(**{name: pd.to_datetime(table[name], utc=True, format="ISO8601") for name in time_columns})


def score_events(truth: pd.DataFrame, events: pd.DataFrame) -> dict[str, float]:
    """Return the metrics in this module's docstring, pooled over devices. Every row of `events` counts."""
    totals = _compute_totals(truth, events)
    device_months = totals.scored_hours / HOURS_PER_MONTH
    detected_count, false_count = totals.counts[0].tolist()
    has_detections = bool(totals.delays)
    return {
        "faults": totals.fault_count,
        "recall": round(detected_count / totals.fault_count, 3) if totals.fault_count else math.nan,
        "false_per_device_month": round(false_count / device_months, 2),
        "queued_per_device_month": round(totals.event_count / device_months, 2),
        "median_delay_hours": round(float(np.median(totals.delays)), 1) if has_detections else math.nan,
        "events_per_fault": round(float(np.mean(totals.events_per_fault)), 2) if has_detections else math.nan,
        "f1": round(_compute_f1(totals.fault_count, detected_count, false_count), 3),
        "chance": round(_compute_f1(totals.fault_count, *totals.counts[1:].mean(axis=0).tolist()), 3),
    }


def compute_event_f1(truth: pd.DataFrame, events: pd.DataFrame) -> float:
    """Return the `f1` of `score_events`, without the cost of `chance`."""
    totals = _compute_totals(truth, events, rotation_count=0)
    return _compute_f1(totals.fault_count, *totals.counts[0].tolist())


def count_false_alarms(truth: pd.DataFrame, events: pd.DataFrame) -> int:
    """Return the count behind `false_per_device_month`."""
    return int(_compute_totals(truth, events).counts[0, 1])


@dataclass
class _EventTotals:
    fault_count: int = 0
    event_count: int = 0
    scored_hours: int = 0
    # Columns: detected faults and false alarms. Row 0 is for the actual alarms, the others for their rotations.
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros((1 + ROTATION_COUNT, 2), np.int64))
    delays: list[float] = field(default_factory=list)
    events_per_fault: list[int] = field(default_factory=list)


def _compute_totals(truth: pd.DataFrame, events: pd.DataFrame, rotation_count: int = ROTATION_COUNT) -> _EventTotals:
    totals, rng = _EventTotals(), np.random.default_rng(0)
    for device, device_truth in truth.groupby("device"):
        _add_device(totals, device_truth, events[events["device"] == device], rng, rotation_count)
    return totals


def _add_device(
    totals: _EventTotals, truth: pd.DataFrame, events: pd.DataFrame, rng: np.random.Generator, rotation_count: int
) -> None:
    is_period = truth["role"] == "scored"
    period_start, period_end = truth.loc[is_period, ["start", "end"]].iloc[0]
    hour_count = math.ceil((period_end - period_start) / HOUR)
    faults = truth[truth["role"] == "fault"]

    def to_hour_ranges(spans: pd.DataFrame, lead: int = 0, lag: int = 0) -> NDArray[np.int64]:
        """Return the half-open range of hours that each span touches, widened and then clipped to the period."""
        first = np.floor(_to_hours(spans["start"], period_start))
        stop = np.maximum(np.ceil(_to_hours(spans["end"], period_start)), first + 1)
        return np.column_stack([first - lead, stop + lag]).clip(0, hour_count).astype(np.int64)

    alarms = _to_mask(to_hour_ranges(events), hour_count)
    margin = FALSE_ALARM_MARGIN_HOURS
    is_normal = ~_to_mask(to_hour_ranges(truth[~is_period], margin, margin), hour_count)
    detection_ranges = to_hour_ranges(faults, lag=DETECTION_GRACE_HOURS)
    offsets = [0, *rng.integers(hour_count, size=rotation_count)]
    for row, offset in enumerate(offsets):
        rotated_alarms = np.roll(alarms, offset)
        detected_count = sum(rotated_alarms[first:stop].any() for first, stop in detection_ranges)
        totals.counts[row] += detected_count, _count_episode_alarms(rotated_alarms & is_normal)

    raised_at = events["raised_at" if "raised_at" in events else "start"]
    event_starts, event_ends = (_to_hours(events[column], period_start) for column in ("start", "end"))
    raised_hours = _to_hours(raised_at, period_start)
    fault_starts, fault_ends = (_to_hours(faults[column], period_start) for column in ("start", "end"))
    for fault_start, fault_end in zip(fault_starts, fault_ends, strict=True):
        overlaps = (event_ends > fault_start) & (event_starts < fault_end + DETECTION_GRACE_HOURS)
        if overlaps.any():
            totals.delays.append(max(raised_hours[overlaps].min() - fault_start, 0))
            totals.events_per_fault.append(int(overlaps.sum()))

    totals.fault_count += len(faults)
    totals.event_count += int((event_ends > 0).sum())
    totals.scored_hours += hour_count


def _to_hours(timestamps: pd.Series, origin: pd.Timestamp) -> NDArray[np.float64]:
    """Return the hours since `origin`, with infinity for a missing timestamp."""
    return ((pd.to_datetime(timestamps, utc=True) - origin) / HOUR).fillna(math.inf).to_numpy(float)


def _to_mask(ranges: NDArray[np.int64], length: int) -> Mask:
    mask = np.zeros(length, bool)
    for first, stop in ranges:
        mask[first:stop] = True
    return mask


def _count_episode_alarms(is_false_alarm: Mask) -> int:
    hours = np.flatnonzero(is_false_alarm)
    episode_firsts = hours[np.diff(hours, prepend=-math.inf) > 24]
    episode_lasts = hours[np.diff(hours, append=math.inf) > 24]
    days = (episode_lasts - episode_firsts) // 24 + 1
    return int(np.where(days <= 3, days, 3 + (days - 3) // 7).sum())


def _compute_f1(positive_count: float, true_positives: float, false_positives: float) -> float:
    if not positive_count:
        return 0.0
    return 2 * true_positives / (positive_count + true_positives + false_positives)


def score_points(
    labels: Sequence[Mask], scores: Sequence[NDArray[np.floating]], alarms: Sequence[Mask]
) -> dict[str, float]:
    """Score per-step output. Each argument has one array per series.

    - `anomaly_rate`, `auc_pr`, `top_hit`: means over the series that have an anomaly. `anomaly_rate` is the expected
      `auc_pr` of random scores. `top_hit` is whether the highest score is within an anomaly's length (at least 100
      steps) of that anomaly.
    - `f1`: over all steps of all series.
    - `adjusted_f1`: the same, but one alarm in an anomaly counts for all its steps. This overrates any detector, so
      `random_adjusted_f1` gives the value for the same number of alarms at random steps.
    """
    from sklearn.metrics import average_precision_score  # takes a second to import

    labels, alarms = ([np.asarray(mask, bool) for mask in masks] for masks in (labels, alarms))
    rng = np.random.default_rng(0)
    shuffled_alarms = [rng.permutation(mask) for mask in alarms]
    anomalous_series = [(label, score) for label, score in zip(labels, scores, strict=True) if label.any()]
    all_labels = np.concatenate(labels)

    def compute_pooled_f1(masks: Sequence[Mask]) -> float:
        predictions = np.concatenate(masks)
        return _compute_f1(all_labels.sum(), (predictions & all_labels).sum(), (predictions & ~all_labels).sum())

    def compute_adjusted_f1(masks: Sequence[Mask]) -> float:
        return compute_pooled_f1([_apply_point_adjustment(*series) for series in zip(labels, masks, strict=True)])

    metrics = {
        "anomaly_rate": np.mean([label.mean() for label, _ in anomalous_series]),
        "auc_pr": np.mean([average_precision_score(*series) for series in anomalous_series]),
        "top_hit": np.mean([_is_top_hit(*series) for series in anomalous_series]),
        "f1": compute_pooled_f1(alarms),
        "adjusted_f1": compute_adjusted_f1(alarms),
        "random_adjusted_f1": compute_adjusted_f1(shuffled_alarms),
    }
    return {name: round(float(value), 3) for name, value in metrics.items()}


def _find_anomalies(label: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the start and stop indices of the runs of True."""
    changes = np.diff(label.astype(np.int8), prepend=0, append=0)
    return np.flatnonzero(changes == 1), np.flatnonzero(changes == -1)


def _is_top_hit(label: Mask, score: NDArray[np.floating]) -> bool:
    starts, stops = _find_anomalies(label)
    tolerances, top_index = np.maximum(stops - starts, MIN_TOP_HIT_TOLERANCE), np.argmax(score)
    return bool(np.any((starts - tolerances <= top_index) & (top_index < stops + tolerances)))


def _apply_point_adjustment(label: Mask, alarms: Mask) -> Mask:
    starts, stops = _find_anomalies(label)
    detected = [(start, stop) for start, stop in zip(starts, stops, strict=True) if alarms[start:stop].any()]
    return alarms | _to_mask(np.array(detected), len(label))


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("plant_set", type=Path, help="a directory with truth.csv")
    parser.add_argument(
        "events", type=Path, help="a CSV file with device, start and end, as from `monitor export events`"
    )
    options = parser.parse_args(argv)
    try:
        truth, events = read_spans(options.plant_set / "truth.csv"), read_spans(options.events)
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    if "status" in events:
        events = events[events["status"] != "set_aside"]  # these never enter the queue
    print(json.dumps(score_events(truth, events)))

"""Intervals of hours: hysteresis and merging of alarms, and gaps in the data that are longer than expected."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from monitor.core.arrays import Floats, Mask, find_runs
from monitor.core.enums import State
from monitor.core.time import DAY, count_steps

HYSTERESIS_LEVEL = 0.6  # an alarm lasts until score / threshold falls below this
MAX_LOOKBACK = DAY  # how long before its first alarm an interval may start
MERGE_GAP = DAY  # alarms with less than this between them form one interval
# How much an hour without an alarm counts towards MERGE_GAP. A stop is weak evidence that a fault has gone, and
# missing or bad data is none.
_UNSCORED_STATES = (State.OFF, State.STARTING, State.LIMITED, State.IGNORED)
_GAP_WEIGHTS = {State.SCORED: 1.0, State.LEARNING: 1.0} | dict.fromkeys(_UNSCORED_STATES, 0.25)

GAP_HISTORY = 22 * DAY  # earlier data gaps within this time, which has three weekends, set the expected gap
MAX_EXPECTED_GAP = 5 * DAY
_MIN_RECURRENCES = 3  # a gap length is expected once it has occurred this often
_GAP_MARGIN = 1.25


@dataclass(frozen=True)
class IndexInterval:
    """The hours [first, stop) of a window."""

    first: int
    stop: int
    closed: int | None  # the index from which no later alarm can join; None if that is beyond the window
    ongoing: bool

    @property
    def hours(self) -> slice:
        return slice(self.first, self.stop)

    @property
    def length(self) -> int:
        return self.stop - self.first


def enclose_intervals(intervals: Sequence[IndexInterval]) -> IndexInterval:
    """Return the shortest interval that contains all of `intervals`. It is closed once they all are."""
    closed_indices = [interval.closed for interval in intervals if interval.closed is not None]
    return IndexInterval(
        first=min(interval.first for interval in intervals),
        stop=max(interval.stop for interval in intervals),
        closed=max(closed_indices) if len(closed_indices) == len(intervals) else None,
        ongoing=any(interval.ongoing for interval in intervals),
    )


def compute_gap_weights(states: np.ndarray) -> Floats:
    return np.select([states == state for state in _GAP_WEIGHTS], list(_GAP_WEIGHTS.values()), 0.0)


def count_in_last_day(mask: Mask, step: timedelta) -> Floats:
    """Count the true values in the day that ends with each hour."""
    return np.convolve(mask, np.ones(count_steps(DAY, step)))[: len(mask)].astype(float)


def apply_hysteresis(levels: Floats, step: timedelta) -> Mask:
    """Mark the alarms (level > 1), and the adjacent hours in which the level is above HYSTERESIS_LEVEL."""
    is_active, elevated = np.zeros(len(levels), bool), np.flatnonzero(levels > HYSTERESIS_LEVEL)
    if len(alarms := np.flatnonzero(levels[elevated] > 1)):
        positions = np.arange(len(elevated))
        following = alarms.searchsorted(positions)
        for nearest in (alarms.take(following - 1, mode="clip"), alarms.take(following, mode="clip")):
            distances = np.abs(elevated[nearest] - elevated)
            is_adjacent = distances == np.abs(nearest - positions)  # every hour between them is elevated
            is_active[elevated[is_adjacent & (distances < MAX_LOOKBACK // step)]] = True
    return is_active


def merge_alarms(
    is_active: Mask, gap_weights: Floats, step: timedelta, breaks: Sequence[int] = (), merge_gap: timedelta = MERGE_GAP
) -> list[IndexInterval]:
    """Merge active hours across weighted gaps shorter than `merge_gap`, except gaps with an index in `breaks`."""
    indices = np.flatnonzero(is_active)
    if not len(indices):
        return []
    inactive_time, max_gap = np.cumsum(np.where(is_active, 0, gap_weights)), merge_gap / step
    gaps = np.diff(inactive_time[indices])
    has_break = np.diff(np.searchsorted(np.sort(breaks), indices, side="right")) > 0
    intervals = []
    for group in np.split(indices, np.flatnonzero((gaps >= max_gap) | (has_break & (gaps > 0))) + 1):
        first, last = int(group[0]), int(group[-1])
        closed = int(np.searchsorted(inactive_time, inactive_time[last] + max_gap)) + 1
        ongoing = bool(inactive_time[-1] == inactive_time[last])
        stop = len(is_active) if ongoing else last + 1
        intervals.append(IndexInterval(first, stop, closed if closed <= len(is_active) else None, ongoing))
    return intervals


def find_overdue_gaps(is_missing: Mask, min_steps: int, step: timedelta) -> list[tuple[int, int, int]]:
    """Find the gaps of at least `min_steps` that are longer than recurring ones, such as a logger's nightly pause.

    Return (first, due, stop) for each, where `due` is the index at which the gap became overdue.
    """
    gaps = find_runs(is_missing)
    firsts, lengths = gaps[:, 0], gaps[:, 1] - gaps[:, 0]
    overdue = []
    for index in np.flatnonzero(lengths >= min_steps):
        first, stop = gaps[index].tolist()
        recent_lengths = np.sort(lengths[np.searchsorted(firsts, first - GAP_HISTORY // step) : index])
        # A signal with only isolated readings so far may be read once a shift or once a day.
        if index < _MIN_RECURRENCES and first == lengths[:index].sum() + index + 1:
            recent_lengths = np.full(_MIN_RECURRENCES, DAY // step)
        expected_length = 0
        if len(recent_lengths) >= _MIN_RECURRENCES:
            usual_length = recent_lengths[-_MIN_RECURRENCES]
            if usual_length >= min_steps:  # on an unreliable link, a gap of under a day must also be a record
                usual_length = max(usual_length, min(recent_lengths[-1], DAY / step / _GAP_MARGIN))
            expected_length = min(_GAP_MARGIN * usual_length, MAX_EXPECTED_GAP // step)
        due = first + max(min_steps - 1, int(np.ceil(expected_length)))
        if due < stop:
            overdue.append((first, due, stop))
    return overdue

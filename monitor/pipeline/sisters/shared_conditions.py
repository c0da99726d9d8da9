"""Finds the events that the surroundings explain: at the same time, most sisters show the same without an event."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import islice

import numpy as np
import pandas as pd

from monitor.core import names
from monitor.core.arrays import Mask, select_columns
from monitor.core.enums import SISTERS_REASON, Kind, State
from monitor.core.names import get_hourly_name
from monitor.core.time import DAY, WEEK, Span, ceil_time, floor_time
from monitor.pipeline.sisters.model import ignore_empty_slices
from monitor.pipeline.sisters.shared_events import EventRow, TypeIndices, can_be_shared

_EXTREMES = get_hourly_name("low"), get_hourly_name("high")
SERIES_NAMES = (names.STATES, *_EXTREMES)
HoursReader = Callable[[str, Span], Mapping[str, pd.DataFrame]]  # a device's name and a span → its SERIES_NAMES

_MAX_SISTERS = 7  # that are read for one event, so that its cost does not depend on the type's size
_MAX_DURATION = DAY  # a longer deviation that the sisters share may be wear on all of them
_BASELINE_DURATION = 2 * DAY  # before the event, which gives the usual difference from a sister
_MAX_DIFFERENCE = 1 / 3  # of the event's deviation, for a sister that reads the same
_MIN_HOURS_FRACTION = 0.9  # of an event's hours, which a sister must share
_UNKNOWN_STATES = [State.NO_DATA, State.BAD_DATA]


class SharedConditions:
    """`rows` must have every event that overlaps one that is tested, with the columns that grouping gave it."""

    def __init__(self, rows: Iterable[EventRow], type_indices: TypeIndices, read_hours: HoursReader) -> None:
        self._type_indices, self._read_hours = type_indices, lru_cache(8 * _MAX_SISTERS)(read_hours)
        self._events: dict[str, list[EventRow]] = defaultdict(list)
        for row in rows:
            if row["kind"] == Kind.PROCESS:
                self._events[row["device"]].append(row)
        self._members: dict[tuple[datetime, int], list[str]] = defaultdict(list)
        for (device, week), type_index in sorted(type_indices.items()):
            self._members[week, type_index].append(device)

    def get_reason(self, row: EventRow) -> str | None:
        """Return the event's `set_aside`, with SISTERS_REASON set or cleared."""
        if self._is_normal_on_sisters(row):
            return SISTERS_REASON
        return None if row["set_aside"] == SISTERS_REASON else row["set_aside"]

    def _is_normal_on_sisters(self, row: EventRow) -> bool:
        """Return whether most sisters with data show what the event does, and have no event about it."""
        week = floor_time(row["start"], WEEK)
        type_index = self._type_indices.get((row["device"], week))
        if type_index is None or not _can_be_explained(row):
            return False
        # Whole weeks, so that the events of one week share their reads.
        span = floor_time(row["start"] - _BASELINE_DURATION, WEEK), ceil_time(row["end"], WEEK)
        own, votes = self._read_hours(row["device"], span), []
        sisters = (device for device in self._members[week, type_index] if device != row["device"])
        for sister in islice(sisters, _MAX_SISTERS):
            is_same = _compare_hours(row, own, self._read_hours(sister, span))
            if is_same is not None:
                votes.append(is_same and not any(_do_events_overlap(row, other) for other in self._events[sister]))
        return 2 * sum(votes) > len(votes)


def _can_be_explained(row: EventRow) -> bool:
    """An event that represents several sisters stays: a fault may strike them all."""
    is_grouped = row["outage_id"] or row["outage_devices"]
    is_eligible = row["kind"] == Kind.PROCESS and can_be_shared(row) and not is_grouped
    return is_eligible and (_is_stop(row) or (row["end"] - row["start"] <= _MAX_DURATION and bool(_get_sizes(row))))


def _do_events_overlap(first: EventRow, second: EventRow) -> bool:
    """Return whether they have an hour and a deviating signal in common."""
    signals, others = ({entry["signal"] for entry in row["signals"] if entry["deviates"]} for row in (first, second))
    return bool(first["start"] < second["end"] and second["start"] < first["end"] and signals & others)


def _is_stop(row: EventRow) -> bool:
    """The other events of that check are new codes, which have an `actual` value."""
    return names.OPERATION in row["detectors"] and all(signal["actual"] is None for signal in row["signals"])


def _get_sizes(row: EventRow) -> dict[str, float]:
    """Return the deviation of each deviating signal, or nothing if one is unknown."""
    sizes = {signal["signal"]: signal["size"] for signal in row["signals"] if signal["deviates"]}
    return sizes if all(sizes.values()) else {}


def _compare_hours(row: EventRow, own: Mapping[str, pd.DataFrame], sister: Mapping[str, pd.DataFrame]) -> bool | None:
    """Return whether the sister shows the same during the event, or None if it lacks the data to tell."""
    hours = own[names.STATES].index
    if not hours.equals(sister[names.STATES].index):  # one of them has been given another step
        return None
    own_states, states = (
        np.nan_to_num(select_columns(frames[names.STATES], ["state"])[:, 0], nan=State.NO_DATA)
        for frames in (own, sister)
    )
    is_inside = (hours >= row["start"]) & (hours < row["end"]) & ~np.isin(own_states, _UNKNOWN_STATES)
    is_known = is_inside & ~np.isin(states, _UNKNOWN_STATES)
    if is_known.sum() < max(_MIN_HOURS_FRACTION * is_inside.sum(), 1):
        return None
    if _is_stop(row):
        return bool(np.mean(states[is_known & (own_states == State.OFF)] == State.OFF) >= _MIN_HOURS_FRACTION)
    sizes = _get_sizes(row)
    differences = np.array([_subtract_columns(own[name], sister[name], list(sizes)) for name in _EXTREMES])
    is_before: Mask = (hours >= row["start"] - _BASELINE_DURATION) & (hours < row["start"])
    with ignore_empty_slices():
        changes = differences[:, is_known] - np.nanmedian(differences[:, is_before], axis=1, keepdims=True)
        return bool(np.all(np.nanmax(np.abs(changes), axis=(0, 1)) <= _MAX_DIFFERENCE * np.array([*sizes.values()])))


def _subtract_columns(first: pd.DataFrame, second: pd.DataFrame, signals: Sequence[str]) -> np.ndarray:
    return select_columns(first, signals) - select_columns(second, signals)

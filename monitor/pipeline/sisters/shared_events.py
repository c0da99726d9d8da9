"""Groups the events that many sisters have at once, so that one of them stands for all in the queue."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from statistics import median_low
from typing import Any

from monitor.core import names
from monitor.core.enums import POSTPROCESSING_REASONS, Kind
from monitor.core.time import DAY, WEEK, floor_time
from monitor.pipeline.events.outages import OUTAGE_TOLERANCE, OutageColumns

START_TOLERANCE = DAY  # between the first and the last start in a group
# A group has at least this many devices, and this fraction of their type. Fewer may coincide by chance, so the events
# of a type of two must start within OUTAGE_TOLERANCE. So must data events, which share no more than a logger.
_MIN_DEVICES, _MIN_FRACTION = 3, 0.25
# An event that is this much stronger or longer than the group's median may have a cause of its own, and stays apart.
_MAX_RATIO = 3.0

EventRow = Mapping[str, Any]  # columns of `events`, and `device`: the device's name
TypeIndices = Mapping[tuple[str, datetime], int]  # `Comparison.type_index` by device name and week


def group_shared_events(rows: Sequence[EventRow], type_indices: TypeIndices) -> dict[int, OutageColumns]:
    """Return the columns of each event in `rows` but the silences, by id. The earliest of a group represents it."""
    rows = [row for row in rows if not row["silence"]]
    columns = {row["id"]: _build_columns(row, None, 0) for row in rows}
    candidates = sorted(filter(can_be_shared, rows), key=lambda row: (row["start"], row["raised_at"], row["device"]))
    for primary, *others in _find_groups(candidates, type_indices):
        columns[primary["id"]] = _build_columns(primary, None, 1 + len(others))
        columns |= {row["id"]: _build_columns(row, primary["id"], 0) for row in others}
    return columns


def describe_sharing(device_count: int) -> str:
    """Return the end of the description of an event that represents `device_count` devices; empty for 0."""
    return f"; on {device_count} sisters at once" if device_count else ""


def can_be_shared(row: EventRow) -> bool:
    """A distance from the sisters is by definition not shared, and a broken fixed limit is always queued."""
    is_own = names.SISTERS in row["detectors"] or names.LIMITS in row["detectors"]
    return not is_own and row["set_aside"] in (None, *POSTPROCESSING_REASONS)


def _find_groups(rows: Sequence[EventRow], type_indices: TypeIndices) -> Iterator[list[EventRow]]:
    """`rows` are in order of start."""
    starts, grouped_ids = [row["start"] for row in rows], set[int]()
    type_sizes = Counter((week, type_index) for (_, week), type_index in type_indices.items())
    for index, first in enumerate(rows):
        week = floor_time(first["start"], WEEK)
        type_index = type_indices.get((first["device"], week))
        if type_index is None or first["id"] in grouped_ids:
            continue
        type_size, by_device = type_sizes[week, type_index], dict[str, EventRow]()
        is_close = type_size < _MIN_DEVICES or first["kind"] == Kind.DATA
        latest_start = first["start"] + (OUTAGE_TOLERANCE if is_close else START_TOLERANCE)
        for row in rows[index : bisect_right(starts, latest_start)]:
            is_sister = type_indices.get((row["device"], week)) == type_index
            if is_sister and row["id"] not in grouped_ids and _have_common_cause(first, row):
                by_device.setdefault(row["device"], row)
        group = _drop_exceptional(list(by_device.values()))
        if len(group) >= max(min(_MIN_DEVICES, type_size), _MIN_FRACTION * type_size) and group[0] is first:
            grouped_ids.update(row["id"] for row in group)
            yield group


def _have_common_cause(first: EventRow, second: EventRow) -> bool:
    """Return whether either event's leading signal deviates alike in both, and not far more in `second`."""
    leading_signals = {signal["signal"] for row in (first, second) for signal in row["signals"][:1]}
    return first["kind"] == second["kind"] and any(
        (signal["signal"], signal["problem"]) == (other["signal"], other["problem"])
        and {signal["direction"], other["direction"]} != {"above", "below"}
        and not (signal["size"] and other["size"] and other["size"] > _MAX_RATIO * signal["size"])
        for signal in first["signals"]
        if signal["signal"] in leading_signals
        for other in second["signals"]
    )


def _drop_exceptional(rows: list[EventRow]) -> list[EventRow]:
    def get_days(row: EventRow) -> float:
        """No event under a day is exceptionally long."""
        return max(float((row["end"] - row["start"]) / DAY), 1 / _MAX_RATIO)

    if not rows:
        return []
    peak, days = median_low(row["peak"] for row in rows), median_low(get_days(row) for row in rows)
    return [row for row in rows if row["peak"] <= _MAX_RATIO * peak and get_days(row) <= _MAX_RATIO * days]


def _build_columns(row: EventRow, primary_id: int | None, device_count: int) -> OutageColumns:
    own_description = row["sentence"].removesuffix(describe_sharing(row["outage_devices"]))
    return OutageColumns(
        outage_id=primary_id, outage_devices=device_count, sentence=own_description + describe_sharing(device_count)
    )

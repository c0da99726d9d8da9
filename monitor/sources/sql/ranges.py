"""Records the time ranges that have been read, with their row counts.

A row that arrives late changes the count of its range, whichever device it belongs to and however old it is.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

_MAX_RANGES_PER_COUNT = 32  # bounds the duration of one query
_TARGET_RANGE_COUNT = 256  # bounds the size of the cursor
_SMALL_ROW_COUNT = 1_000


class CountedRange(NamedTuple):
    start: datetime
    end: datetime
    row_count: int
    rejection_counts: Counter[str]  # by cause


def limit_row_count(start: datetime, end: datetime, max_row_count: int, log_end: datetime) -> int:
    """Return how many rows a range may have. Most late rows are recent, so those ranges must be quick to read again."""
    is_old = 4 * (end - start) <= log_end - end
    return max_row_count if is_old else min(max_row_count, _SMALL_ROW_COUNT)


class RangeLog:
    """Adjacent ranges, oldest first."""

    def __init__(self, stored_ranges: list[list[Any]]) -> None:
        self._ranges = [
            CountedRange(datetime.fromisoformat(start), datetime.fromisoformat(end), row_count, Counter(rejections))
            for start, end, row_count, rejections in stored_ranges
        ]

    def to_json(self) -> list[list[Any]]:
        return [[start.isoformat(), end.isoformat(), *counts] for start, end, *counts in self._ranges]

    def get_end(self) -> datetime | None:
        return self._ranges[-1].end if self._ranges else None

    def replace_range(self, parts: list[CountedRange]) -> None:
        """Record adjacent `parts`, which either follow the log or cover whole ranges of it."""
        first = bisect_left(self._ranges, parts[0].start, key=lambda logged: logged.start)
        last = bisect_right(self._ranges, parts[-1].end, key=lambda logged: logged.end)
        self._ranges[first:last] = parts

    def discard_after(self, time: datetime) -> list[CountedRange]:
        """Remove and return the ranges that end after `time`, so that they are read again."""
        index = bisect_right(self._ranges, time, key=lambda logged: logged.end)
        self._ranges, discarded = self._ranges[:index], self._ranges[index:]
        return discarded

    def find_changed_ranges(self, count_rows: Callable[[datetime, datetime], int]) -> list[CountedRange]:
        """Return the ranges whose row count in the table differs from the recorded one, by bisection."""

        def bisect_ranges(ranges: list[CountedRange]) -> Iterator[CountedRange]:
            expected_count = sum(logged.row_count for logged in ranges)
            if len(ranges) <= _MAX_RANGES_PER_COUNT and count_rows(ranges[0].start, ranges[-1].end) == expected_count:
                return
            if len(ranges) == 1:
                yield ranges[0]
                return
            yield from bisect_ranges(ranges[: len(ranges) // 2])
            yield from bisect_ranges(ranges[len(ranges) // 2 :])

        return list(bisect_ranges(self._ranges)) if self._ranges else []

    def compact_ranges(self, oldest_time: datetime, page_row_count: int) -> None:
        """Drop the ranges before `oldest_time`, and merge neighbours."""
        if not (end := self.get_end()):
            return
        ranges = [logged for logged in self._ranges if logged.end > oldest_time] or self._ranges[-1:]
        max_row_count = max(page_row_count, sum(logged.row_count for logged in ranges) // _TARGET_RANGE_COUNT)
        self._ranges = ranges[:1]
        for current in ranges[1:]:
            previous = self._ranges[-1]
            row_count = previous.row_count + current.row_count
            rejection_counts = previous.rejection_counts + current.rejection_counts
            merged = CountedRange(previous.start, current.end, row_count, rejection_counts)
            if merged.row_count <= limit_row_count(merged.start, merged.end, max_row_count, log_end=end):
                self._ranges[-1] = merged
            else:
                self._ranges.append(current)

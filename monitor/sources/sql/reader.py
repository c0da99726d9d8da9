"""Reads a table's new rows, and the ranges in which rows have arrived late, page by page."""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from monitor.core.time import DAY, Span, get_current_time
from monitor.settings.sources import SqlSettings
from monitor.sources.base import PullContext, PullResult
from monitor.sources.records import BatchBuilder
from monitor.sources.sql.connection import connect_read_only
from monitor.sources.sql.layout import TableLayout, inspect_table
from monitor.sources.sql.pages import PageBuffer
from monitor.sources.sql.queries import TableQueries
from monitor.sources.sql.ranges import CountedRange, RangeLog, limit_row_count
from monitor.sources.sql.rows import RowConverter

_VALUES_PER_PAGE = 200_000
# Counting the recorded ranges is repeated at every pull if it is quick, and else takes 1% of the server's time.
_QUICK_COUNT_SECONDS = 1.0
_COUNT_INTERVAL_FACTOR = 100


def read_batches(source: SqlSettings, context: PullContext) -> Generator[PullResult]:
    """The `SourceReader` of SQL sources."""
    builder = BatchBuilder(context.timezone)
    with connect_read_only(source) as connection:
        layout = inspect_table(connection, source, builder.zone)
        sample_time = connection.scalar(sa.select(sa.func.max(layout.time_column)))
        if sample_time is not None:
            queries = TableQueries(connection, layout, sample_time)
            yield from _TablePull(source, layout, queries, builder, context.cursor).read_pages()


class _TablePull:
    """One pull. `_flush_page` builds its cursor."""

    def __init__(
        self,
        source: SqlSettings,
        layout: TableLayout,
        queries: TableQueries,
        builder: BatchBuilder,
        cursor: dict[str, Any],
    ) -> None:
        self._source, self._queries = source, queries
        self._page = PageBuffer(builder, cursor.get("rejections", {}))
        self._now = get_current_time()
        self._history_start = queries.align_bound(self._now - source.history_days * DAY)
        self._rows_per_page = max(1, _VALUES_PER_PAGE // len(layout.value_names))
        # The cursor of an earlier release has a watermark instead of ranges.
        if watermark := cursor.get("marks", {}).get(""):
            look_back = max(source.look_back_days, 1) * DAY + timedelta(minutes=source.overlap_minutes)
            self._history_start = queries.align_bound(datetime.fromisoformat(watermark) - look_back)
        self._log = RangeLog(cursor.get("ranges", []))
        self._looked_back, self._count_due = (
            datetime.fromisoformat(cursor[key]) if key in cursor else self._now for key in ("looked_back", "count_due")
        )
        self._converter = RowConverter(source, layout, builder, cursor.get("quality_codes", {}))

    def read_pages(self) -> Iterator[PullResult]:
        is_first_pull = not self._log.get_end()
        self._schedule_look_back()
        start = self._log.get_end() or self._history_start
        # The rows of the last `overlap_minutes` are in no recorded range, so the next pull reads them again.
        newest = self._queries.find_newest_time(start, self._now) or start
        overlap_start = max(start, self._queries.align_bound(newest - timedelta(minutes=self._source.overlap_minutes)))

        for changed in self._find_changed_ranges():
            yield from self._read_changed_range(changed, log_end=overlap_start)
        for page_start, page_end in self._split_range(start, overlap_start):
            self._log.replace_range([self._read_range(page_start, page_end)])
            if self._page.reading_count:
                yield self._flush_page((page_end - start) / (self._now - start))
        yield from self._read_newest_rows(overlap_start)

        self._log.compact_ranges(self._history_start, self._rows_per_page)
        result = self._flush_page(1.0)
        if is_first_pull and not self._queries.has_more_rows(start, None, 0):
            result.notes.append(
                f"The newest row is older than history_days ({self._source.history_days}). Raise that setting."
            )
        yield result

    def _read_changed_range(self, changed: CountedRange, log_end: datetime) -> Iterator[PullResult]:
        """The log keeps the outdated count until the last page, so an interrupted pull reads the range again."""
        parts = []
        self._page.reported_counts.update(changed.rejection_counts)
        for start, end in self._split_range(changed.start, changed.end, log_end):
            parts.append(self._read_range(start, end))
            if end == changed.end:
                self._log.replace_range(parts)
            if self._page.reading_count >= _VALUES_PER_PAGE // 2:
                yield self._flush_page(0.0)

    def _read_newest_rows(self, start: datetime) -> Iterator[PullResult]:
        """Read all rows from `start` on. The last page stays in the buffer."""
        horizon = self._queries.align_bound(self._now + DAY)  # only rows with a wrong time lie beyond it
        rejection_counts: Counter[str] = Counter()
        for page_start, page_end in self._split_range(start, horizon):
            if page_start > start and self._page.reading_count:
                yield self._flush_page(1.0)
            rejection_counts.update(self._read_range(page_start, page_end).rejection_counts)
        self._converter.add_rows(self._queries.fetch_rows(horizon, None, self._converter.column_names))
        self._page.reported_counts = rejection_counts + self._page.collect_readings()

    def _schedule_look_back(self) -> None:
        """Once a day, have the last `look_back_days` read again: a corrected value does not change a row count."""
        end = self._log.get_end()
        if end and self._source.look_back_days and self._now - self._looked_back > DAY:
            for discarded in self._log.discard_after(end - self._source.look_back_days * DAY):
                self._page.reported_counts.update(discarded.rejection_counts)
            self._looked_back = self._now

    def _find_changed_ranges(self) -> list[CountedRange]:
        if self._now < self._count_due <= self._now + DAY:  # a later time was set by a clock that was ahead
            return []
        started = time.monotonic()
        changed_ranges = self._log.find_changed_ranges(self._queries.count_rows)
        seconds = time.monotonic() - started
        interval = timedelta(seconds=0 if seconds < _QUICK_COUNT_SECONDS else seconds * _COUNT_INTERVAL_FACTOR)
        self._count_due = self._now + min(interval, DAY)
        return changed_ranges

    def _split_range(self, start: datetime, end: datetime, log_end: datetime | None = None) -> Iterator[Span]:
        """Halve the range until each part has at most a page of rows, or fewer if it is shortly before `log_end`."""
        max_row_count = limit_row_count(start, end, self._rows_per_page, log_end) if log_end else self._rows_per_page
        middle = self._queries.align_bound(start + (end - start) / 2)
        if middle > start and self._queries.has_more_rows(start, end, max_row_count):
            yield from self._split_range(start, middle, log_end)
            yield from self._split_range(middle, end, log_end)
        elif start < end:
            yield start, end

    def _read_range(self, start: datetime, end: datetime) -> CountedRange:
        rows = self._queries.fetch_rows(start, end, self._converter.column_names)
        self._converter.add_rows(rows)
        return CountedRange(start, end, len(rows), self._page.collect_readings())

    def _flush_page(self, progress: float) -> PullResult:
        cursor = {
            "ranges": self._log.to_json(),
            "looked_back": self._looked_back.isoformat(),
            "count_due": self._count_due.isoformat(),
            "quality_codes": dict(self._converter.codes_by_column),
            "rejections": dict(self._page.reported_counts),
        }
        return self._page.flush_page(cursor, progress)

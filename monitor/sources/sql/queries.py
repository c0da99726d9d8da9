"""`TableQueries`: selects and counts a table's rows by time range, whatever the type of its time column."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from monitor.errors import Refusal
from monitor.sources.parsing import InvalidReadingError, parse_timestamp
from monitor.sources.parsing.folds import is_in_fold
from monitor.sources.parsing.numeric_times import infer_numeric_format
from monitor.sources.parsing.timestamps import is_compact_date
from monitor.sources.sql.layout import TableLayout


class TableQueries:
    """A range is half-open, and an `end` of None has no limit. Each query is its own transaction."""

    def __init__(self, connection: sa.Connection, layout: TableLayout, sample_time: object) -> None:
        """`sample_time` is a value of the time column, which shows its type and format."""
        self._connection, self._layout = connection, layout
        self._to_bound = _make_bound_converter(sample_time, layout)

    def align_bound(self, time: datetime) -> datetime:
        """Return a whole second at or before `time` that is not in a fold, so that no range divides a fold."""
        time, zone = time.replace(microsecond=0), self._layout.zone
        while is_in_fold(time.astimezone(zone), zone):
            time -= timedelta(minutes=5)
        return time

    def count_rows(self, start: datetime, end: datetime | None) -> int:
        query = sa.select(sa.func.count()).select_from(self._layout.table).where(self._match_range(start, end))
        return int(self._fetch_all(query)[0][0])

    def fetch_rows(self, start: datetime, end: datetime | None, names: Sequence[str | None]) -> Sequence[Sequence[Any]]:
        """Return the columns `names`, with NULL for None, ordered by time and key."""
        layout, columns = self._layout, self._layout.table.c
        query = sa.select(*((columns[name] if name else sa.null()).label(None) for name in names))
        order = layout.time_column, *(columns[name] for name in layout.key_names)
        return self._fetch_all(query.where(self._match_range(start, end)).order_by(*order))

    def has_more_rows(self, start: datetime, end: datetime | None, row_count: int) -> bool:
        """Whether the range has over `row_count` rows. The server counts no further than that."""
        rows = sa.select(self._layout.time_column).where(self._match_range(start, end)).limit(row_count + 1).subquery()
        return bool(self._fetch_all(sa.select(sa.func.count()).select_from(rows))[0][0] > row_count)

    def find_newest_time(self, start: datetime, end: datetime) -> datetime | None:
        """Return None if the range has no row, or if its newest time is unusable."""
        query = sa.select(sa.func.max(self._layout.time_column)).where(self._match_range(start, end))
        try:
            return parse_timestamp(self._fetch_all(query)[0][0], self._layout.zone)
        except InvalidReadingError:
            return None

    def _match_range(self, start: datetime, end: datetime | None) -> sa.ColumnElement[bool]:
        time_column = self._layout.time_column
        condition = time_column >= self._to_bound(start)
        return condition if end is None else condition & (time_column < self._to_bound(end))

    def _fetch_all(self, query: sa.Select[Any]) -> Sequence[Sequence[Any]]:
        rows = self._connection.execute(query).all()
        self._connection.rollback()  # do not hold a snapshot or a lock while a page is stored
        return rows


def _make_bound_converter(sample: object, layout: TableLayout) -> Callable[[datetime], object]:
    """Return a function that gives a time in the type and format of `sample`.

    It need not be exact, as it is not for text with varying offsets. Since it is monotonic, adjacent ranges still
    cover each row exactly once.
    """

    def to_local(time: datetime, zone: tzinfo = layout.zone) -> datetime:
        return time.astimezone(zone).replace(tzinfo=None)

    if isinstance(sample, datetime):
        return (lambda time: time) if sample.tzinfo else to_local
    if isinstance(sample, date):
        return lambda time: to_local(time).date()
    if isinstance(sample, int | float | Decimal) and sample > 10**8:
        if is_compact_date(digits := str(int(sample))):
            return lambda time: int(f"{to_local(time):%Y%m%d%H%M%S}"[: len(digits)])
        time_format = infer_numeric_format(float(sample))
        return lambda time: time_format.to_number(to_local(time) if time_format.is_local else time)
    if isinstance(sample, str) and re.match(r"\d{4}-", sample):
        zone = UTC if re.search(r"(?:Z|\+00(?::?00)?)$", sample) else layout.zone
        return lambda time: to_local(time, zone).isoformat("T" if "T" in sample[:11] else " ")
    raise Refusal(
        f"The column {layout.time_column.name!r} contains {str(sample)[:40]!r}, which is not a timestamp, ISO 8601 "
        "text or a Unix time. Set time_column to another column, or read a view that converts it."
    )

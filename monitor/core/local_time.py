"""Conversion and formatting of times in the site's time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from monitor.core.time import DAY, Span, get_current_time

_MINUTE = timedelta(minutes=1)
_TICK_MINUTES = (1, 5, 15, 30, 60, 180, 360, 720)
_TICK_DAYS = (1, 2, 4, 7, 14)


@dataclass(frozen=True)
class TimeFormatter:
    zone: str

    def to_local(self, timestamp: datetime) -> datetime:
        return timestamp.astimezone(ZoneInfo(self.zone))

    def to_utc(self, wall_time: datetime) -> datetime:
        """Convert a naive local time. A time that a clock change repeats is taken as its first occurrence."""
        return wall_time.replace(tzinfo=ZoneInfo(self.zone)).astimezone(UTC)

    def get_midnight(self, day: date) -> datetime:
        return self.to_utc(datetime.combine(day, time()))

    def get_day_span(self, first: date, last: date) -> Span:
        """Return the span from the start of `first` to the end of `last`."""
        return self.get_midnight(first), self.get_midnight(last + DAY)

    def get_month_span(self, day: date, offset: int = 0) -> Span:
        """Return the calendar month that lies `offset` months after that of `day`."""
        month_index = 12 * day.year + day.month - 1 + offset
        start, end = (
            self.get_midnight(date(index // 12, index % 12 + 1, 1)) for index in (month_index, month_index + 1)
        )
        return start, end

    def get_last_day(self, span: Span) -> date:
        return self.to_local(span[1] - timedelta(microseconds=1)).date()

    def format_day(self, timestamp: datetime) -> str:
        """Format the date, with the year only if it is not the current one."""
        local = self.to_local(timestamp)
        is_current_year = local.year == self.to_local(get_current_time()).year
        return f"{local.day} {local:%b}" + ("" if is_current_year else f" {local.year}")

    def format_hour(self, timestamp: datetime) -> str:
        """Format the time of day, with the zone's abbreviation if a clock change repeats that time."""
        local = self.to_local(timestamp)
        is_repeated = local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset()
        return f"{local:%H:%M %Z}" if is_repeated else f"{local:%H:%M}"

    def format_time(self, timestamp: datetime) -> str:
        return f"{self.format_day(timestamp)} {self.format_hour(timestamp)}"

    def format_span(self, start: datetime, end: datetime) -> str:
        is_same_day = self.format_day(start) == self.format_day(end)
        return f"{self.format_time(start)} – {self.format_hour(end) if is_same_day else self.format_time(end)}"

    def format_date_range(self, span: Span) -> str:
        first, last = self.to_local(span[0]), self.get_last_day(span)
        if span == self.get_month_span(last):
            return f"{last:%B %Y}"
        return f"{first.day} {first:%b %Y} – {last.day} {last:%b %Y}"

    def compute_ticks(self, span: Span, max_count: int = 8) -> dict[datetime, str]:
        """Return about `max_count` axis ticks at round local times inside `span`, with their labels."""
        for minutes in _TICK_MINUTES:
            if span[1] - span[0] <= max_count * minutes * _MINUTE:
                return self._compute_time_ticks(span, minutes)
        return self._compute_date_ticks(span, max_count)

    def _compute_time_ticks(self, span: Span, interval_minutes: int) -> dict[datetime, str]:
        start, end = span
        resolution = min(interval_minutes, 15) * _MINUTE  # every zone's UTC offset is a multiple of 15 minutes
        origin = self.get_midnight(self.to_local(start).date())
        ticks = {}
        for index in range(-((origin - start) // resolution), (end - origin) // resolution + 1):
            tick = origin + index * resolution
            local = self.to_local(tick)
            minute_of_day = local.hour * 60 + local.minute
            if minute_of_day % interval_minutes == 0:
                ticks[tick] = self.format_hour(tick) if minute_of_day else self.format_day(tick)
        return ticks

    def _compute_date_ticks(self, span: Span, max_count: int) -> dict[datetime, str]:
        start, end = span
        days = [self.to_local(start).date() + index * DAY for index in range((end - start).days + 2)]
        min_interval_days = -(-(end - start).days // max_count)
        if min_interval_days <= _TICK_DAYS[-1]:
            interval_days = next(interval for interval in _TICK_DAYS if interval >= min_interval_days)
            days = [day for day in days if (day.toordinal() - 1) % interval_days == 0]
        else:
            interval_months = -(-min_interval_days // 31)
            days = [day for day in days if day.day == 1 and (day.year * 12 + day.month - 1) % interval_months == 0]
        ticks, previous_year = {}, None
        for tick in map(self.get_midnight, days):
            if start <= tick <= end:
                ticks[tick] = self.format_day(tick).removesuffix(f" {previous_year}")  # each year is shown once
                previous_year = self.to_local(tick).year
        return ticks

from datetime import UTC, date, datetime, timedelta

import pytest

from monitor.core.local_time import TimeFormatter
from monitor.core.time import HOUR

PARIS = TimeFormatter("Europe/Paris")
GOING_BACK = datetime(2024, 10, 27, 1, tzinfo=UTC)


def test_repeated_hour_includes_zone_abbreviation():
    ticks = PARIS.compute_ticks((GOING_BACK - 3 * HOUR, GOING_BACK + 2 * HOUR))
    assert list(ticks.values()) == ["27 Oct 2024", "01:00", "02:00 CEST", "02:00 CET", "03:00", "04:00"]


def test_day_span_follows_clock_changes():
    start, end = span = PARIS.get_day_span(date(2024, 10, 27), date(2024, 10, 27))
    assert (end - start, PARIS.format_date_range(span)) == (25 * HOUR, "27 Oct 2024 – 27 Oct 2024")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/Santiago"])
def test_ticks_lie_inside_span(zone):
    for doubling in range(40):
        span = GOING_BACK, GOING_BACK + timedelta(minutes=5) * 1.43**doubling
        ticks = TimeFormatter(zone).compute_ticks(span)
        assert 2 <= len(ticks) <= 10, span
        assert all(span[0] <= time <= span[1] for time in ticks)

"""Time arithmetic on a device's grid of steps, which starts at the Unix epoch. Standard library only.

Throughout the code, an "hour" is one step of a device, whatever its `step_minutes`.
"""

from datetime import UTC, datetime, timedelta

Span = tuple[datetime, datetime]  # half-open: [start, end)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
WEEK = 7 * DAY
VALID_YEARS = range(1970, 2200)  # of a time that a user gives


def get_current_time() -> datetime:
    return datetime.now(UTC)


def floor_time(time: datetime, step: timedelta) -> datetime:
    return EPOCH + (time - EPOCH) // step * step


def ceil_time(time: datetime, step: timedelta) -> datetime:
    return EPOCH - (EPOCH - time) // step * step


def count_steps(length: timedelta, step: timedelta) -> int:
    """Return `length / step`, rounded up."""
    return -(-length // step)

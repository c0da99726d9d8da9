"""Converts one timestamp of any type to UTC."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal

from monitor.core.time import Span
from monitor.sources.parsing.dates import (
    DATE_ORDERS,
    MAX_TIMESTAMP_LENGTH,
    DateOrder,
    TimestampContext,
    count_seconds,
    parse_timestamp_cell,
    parse_timestamp_context,
    split_timestamp,
)
from monitor.sources.parsing.errors import InvalidReadingError
from monitor.sources.parsing.numeric_times import infer_numeric_format

_NOT_A_TIMESTAMP = "a time that is neither a date nor a Unix time"
_NUMERIC_TEXT = re.compile(r"\d{5,}(?:[.,]\d*)?(?:[eE]\+?\d\d?)?", re.ASCII)
_MICROSOFT_JSON_DATE = re.compile(r"/Date\((\d+)(?:[-+]\d{4})?\)/")
_ISO_DATE_PREFIX = re.compile(r"\d{4}-\d\d-\d\d")


def parse_timestamp(
    value: object, zone: tzinfo, date_order: DateOrder | None = None, *, allow_serial_days: bool = False
) -> datetime:
    """Convert a datetime, a date, a Unix time or text in any format that a file may have to UTC.

    A value without an offset is in `zone`. `allow_serial_days` accepts a spreadsheet's day numbers, such as 45365.5.
    """
    return convert_to_utc(parse_datetime(value, zone, date_order, allow_serial_days=allow_serial_days), zone)


def parse_datetime(
    value: object, zone: tzinfo, date_order: DateOrder | None = None, *, allow_serial_days: bool = False
) -> datetime:
    """Like `parse_timestamp`, but a value without an offset stays naive. `zone` only resolves abbreviations."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise InvalidReadingError(_NOT_A_TIMESTAMP)
    if (isinstance(value, int) and value.bit_length() > 128) or len(text := str(value).strip()) > MAX_TIMESTAMP_LENGTH:
        raise InvalidReadingError(f"a time of over {MAX_TIMESTAMP_LENGTH} characters")
    if match := _MICROSOFT_JSON_DATE.fullmatch(text):
        text = match[1]
    try:
        if _NUMERIC_TEXT.fullmatch(text) and not is_compact_date(text):
            number = Decimal(text.replace(",", "."))
            return infer_numeric_format(float(number), allow_serial_days).to_datetime(number)
        if _ISO_DATE_PREFIX.match(text):
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        return _parse_text(text, zone, date_order)
    except ArithmeticError:
        raise InvalidReadingError(_NOT_A_TIMESTAMP) from None


def convert_to_utc(timestamp: datetime, zone: tzinfo) -> datetime:
    """A naive `timestamp` is in `zone`, and is rejected if a change of the clocks makes it ambiguous."""
    try:
        if timestamp.tzinfo:
            return timestamp.astimezone(UTC)
        first, second = (timestamp.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    except OverflowError:
        raise InvalidReadingError(_NOT_A_TIMESTAMP) from None
    if first != second:
        change = "repeat" if first < second else "skip"
        raise InvalidReadingError(f"a time without an offset, in the hour that the clocks {change}")
    return first


def infer_date_order(texts: Iterable[str], expected_span: Span | None = None) -> DateOrder | None:
    """Return the only order in which all dates in `texts` exist, or else lie in `expected_span`.

    Dates such as 01.02.2024 are day first if they can be.
    """
    contexts = [context for text in set(texts) if (context := parse_timestamp_cell(text.strip()))]
    dates = [context.date_by_order for context in contexts if context.date_by_order]
    orders = [order for order in DATE_ORDERS if all(order in date_by_order for date_by_order in dates)]
    if "dmy" in orders and any(context.is_conventionally_day_first for context in contexts):
        return "dmy"
    if len(orders) > 1 and expected_span:
        first, last = expected_span[0].date() - timedelta(days=1), expected_span[1].date() + timedelta(days=1)
        orders = [order for order in orders if all(first <= date_by_order[order] <= last for date_by_order in dates)]
    return orders[0] if len(orders) == 1 else None


def is_compact_date(digits: str) -> bool:
    """Whether `digits` are of the form 20240131, 202401311300 or 20240131130000, and so not a Unix time."""
    return bool(re.fullmatch(r"(?:19|20)\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?", digits))


def _parse_text(text: str, zone: tzinfo, date_order: DateOrder | None) -> datetime:
    if not (match := split_timestamp(text)):
        raise InvalidReadingError(_NOT_A_TIMESTAMP)
    context = parse_timestamp_context(match["before"], match["after"])
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    seconds, is_valid = count_seconds(hour, minute, second, context.meridiem)
    if not is_valid or not context.date_by_order:
        raise InvalidReadingError(_NOT_A_TIMESTAMP)
    offset_minutes = context.get_offset_minutes(zone)
    offset = None if offset_minutes is None else timezone(timedelta(minutes=offset_minutes))
    time_of_day = timedelta(seconds=seconds, microseconds=int((match["fraction"] or "").ljust(6, "0")[:6]))
    return datetime.combine(_select_date(context, date_order), time(), offset) + time_of_day


def _select_date(context: TimestampContext, date_order: DateOrder | None) -> date:
    dates = context.date_by_order
    if date_order:
        if date_order not in dates:
            raise InvalidReadingError(f"a date that does not exist in the order {date_order}")
        return dates[date_order]
    if len(set(dates.values())) > 1 and not (context.is_conventionally_day_first and "dmy" in dates):
        raise InvalidReadingError("a date whose order of day, month and year is ambiguous")
    return next(iter(dates.values()))

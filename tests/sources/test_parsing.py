"""Single timestamps, numbers and quality codes."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from monitor.sources.parsing import (
    InvalidReadingError,
    find_timezone,
    infer_date_order,
    is_good_quality,
    parse_timestamp,
    parse_value,
)
from monitor.sources.parsing.unit_conversion import get_conversion

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2024, 3, 14, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-14T12:00:00.000000000Z",
        "2024-03-14 13:00",
        "14.03.2024 13:00:00",
        "3/14/2024 1:00 PM",
        "14-Mar-24 08:00:00 AM EDT",
        "2024-03-14 12:00 UTC",
        20240314130000,
        1710417600,
        133548912000000000,
        1.7104176e15,
        Decimal("1710417600000"),
        "/Date(1710417600000)/",
        NOON.astimezone(BERLIN).replace(tzinfo=None),
    ],
)
def test_parses_timestamp_formats(value):
    assert parse_timestamp(value, BERLIN) == NOON


def test_parses_dates_and_serial_days():
    assert parse_timestamp(date(2024, 3, 14), UTC) == NOON.replace(hour=0)
    assert parse_timestamp("45365,5416667", BERLIN, allow_serial_days=True) == NOON
    assert parse_timestamp(45365, BERLIN).year == 1970


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("1" * 10**6, "over 80 characters"),
        (10**400, "over 80 characters"),
        ("9" * 40, "neither"),
        ("01/02/2024 10:00", "ambiguous"),
        ("2024-10-27 02:30", "repeat"),
        ("2024-03-31 02:30", "skip"),
        ("2024-03-14 12:00 CST", "several zones"),
        ("2024-03-14 25:00", "neither"),
        ("0001-01-01 00:00", "neither"),
        (True, "neither"),
        (math.nan, "neither"),
        (None, "neither"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rejects_timestamp_with_cause(value, cause):
    with pytest.raises(InvalidReadingError, match=cause):
        parse_timestamp(value, BERLIN)


@pytest.mark.parametrize(("zone", "hour"), [("America/Chicago", 18), ("Asia/Shanghai", 4)])
def test_zone_resolves_ambiguous_abbreviation(zone, hour):
    assert parse_timestamp("2024-03-01 12:00 CST", ZoneInfo(zone)).hour == hour


def test_infers_date_order_from_valid_dates_then_from_span():
    assert infer_date_order(["01/02/2024", "13/02/2024 10:00", ""]) == "dmy"
    assert infer_date_order(["03/04/2024"]) is None
    assert infer_date_order(["14/03/24"], (NOON, NOON)) == "dmy"
    assert infer_date_order(["03.04.2024"], (NOON.replace(day=1), NOON)) == "dmy"
    assert infer_date_order(["03/04/2024"], (NOON.replace(day=1), NOON)) == "mdy"


@pytest.mark.parametrize("name", ["time_utc", "TimeUTC", "DateTimeUtc", "utctime", "timestamputc", "Time (GMT)"])
def test_finds_utc_in_name(name):
    assert find_timezone(name) == UTC
    assert find_timezone("outcome_time") is None


@pytest.mark.parametrize(
    ("value", "expected"),
    [("12,5", (12.5, "")), ("12.5 kW", (12.5, "kW")), ("1.234", (1.234, "")), ("- 3.5", (-3.5, "")), ("On", (1, ""))],
)
def test_parses_value_and_unit(value, expected):
    assert parse_value(value) == expected


@pytest.mark.parametrize("value", [None, "", "NaN", "Bad"])
def test_missing_value_is_nan(value):
    assert math.isnan(parse_value(value)[0])


@pytest.mark.parametrize(("value", "cause"), [("1,234", "comma"), ("1.2.3", "not a number"), ([1], "not a number")])
def test_rejects_value_with_cause(value, cause):
    with pytest.raises(InvalidReadingError, match=cause):
        parse_value(value)


@pytest.mark.parametrize("code", [None, "", True, "true", 192, 192.0, "192.0", 216, "0xC0", "OK", "{ok}", 0x00300000])
def test_good_quality_codes(code):
    assert is_good_quality(code)


@pytest.mark.parametrize("code", [False, 0, 24, 64, "Bad", "UncertainLastUsableValue", "{down,stale}", 2**31, -(2**31)])
def test_bad_quality_codes(code):
    assert not is_good_quality(code)


def test_vendor_quality_code_requires_good_codes():
    with pytest.raises(InvalidReadingError, match="quality"):
        is_good_quality(1)
    assert [is_good_quality(code, ["1"]) for code in (1.0, 192)] == [True, False]
    assert is_good_quality(0, is_zero_good=True)


@pytest.mark.parametrize(
    ("from_unit", "to_unit", "expected"),
    [("KW", "W", 36_000), ("mW", "MW", 36e-9), ("m³/h", "l/s", 10), ("Deg C", "°F", 96.8), ("mbar", "hPa", 36)],
)
def test_converts_units(from_unit, to_unit, expected):
    factor, offset = get_conversion(from_unit, to_unit)
    assert 36 * factor + offset == pytest.approx(expected)


@pytest.mark.parametrize("units", [("kW", "kWh"), ("bar", "barg"), ("l/s", "l"), ("ticks", "%")])
def test_different_quantities_have_no_conversion(units):
    assert get_conversion(*units) is None

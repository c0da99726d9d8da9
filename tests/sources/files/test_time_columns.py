"""Timestamps that span several columns, intervals, zone columns and elapsed times."""

import pytest

from tests.support.files import make_csv, make_timestamps

TIMES = make_timestamps(50, step_minutes=30)


def make_table(header, row_format, separator=";"):
    """Return a table with a row for each of `TIMES`, formatted by `strftime`, and a last column of values."""
    rows = make_timestamps(len(TIMES), step_minutes=30, time_format=row_format)
    return "\n".join([header, *(f"{row}{separator}{index}.5" for index, row in enumerate(rows))]) + "\n"


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("Datum;Zeit", "%d.%m.%Y;%H.%M.%S"),
        ("Pvm;Klo", "%d.%m.%Y;%H.%M.%S"),
        ("Date;Time", "%d.%m.%Y;%H.%M"),
        ("Date;Time;AM/PM", "%m/%d/%Y;%I:%M;%p"),
        ("timestamp_start;timestamp_end", "%Y%m%d%H%M;%Y%m%d%H59"),
        ("Date;Time", "%Y%m%d;%H%M"),
        ("Date;Time", "%Y%m%d;%H%M%S"),
        ("Date;Hour;Minute", "%Y-%m-%d;%H;%M"),
        ("Year;Month;Day;Hour;Minute;Second", "%Y;%m;%d;%H;%M;%S"),
        ("#YY;MM;DD;hh;mm", "%y;%m;%d;%H;%M"),
        ("Day;Month;Year;Time", "%d;%m;%Y;%H:%M"),
        ("Year;DOY;HHMM", "%Y;%j;%H%M"),
        ("To date;To time;From date;From time", "%Y-%m-%d;%H:%M:59;%Y-%m-%d;%H:%M"),
    ],
)
def test_combines_time_columns(read_content, small_blocks, header, row_format):
    result = read_content(make_table(f"{header};flow", row_format))
    assert (list(result.readings), result.times) == ([("pump", "flow")], TIMES)


@pytest.mark.parametrize("cells", [["0", "6", "12"], ["0", "0.25", "0.5"]])
def test_reads_time_of_day_as_hour_or_day_fraction(read_content, cells):
    text = "date,time,flow\n" + "".join(f"2024-03-14,{cell},5\n" for cell in cells)
    assert read_content(text).times == make_timestamps(3, step_minutes=360)


def test_date_applies_until_next_date(read_content, small_blocks):
    rows = [f"{time[:10] if time.endswith('00:00') else ''},{time[11:]},1" for time in TIMES]
    assert read_content("\n".join(["Date,Time,flow", *rows])).times == TIMES


def test_refuses_times_across_columns(get_refusal):
    assert "across the columns" in get_refusal("Date,00:00,06:00,12:00,18:00\n2024-03-14,1,2,3,4\n")


def test_refuses_meridiem_beyond_header(get_refusal):
    assert "3 cells" in get_refusal("flow,time\n1,2024-03-14 01:00,PM\n")


def test_minimum_beside_hour_is_not_minute(read_content):
    result = read_content("Date,Hour,Min,Max\n2024-03-14,0,5,9\n2024-03-14,1,6,8\n")
    assert (result.times, result.values) == (make_timestamps(2), {"Min": [5, 6], "Max": [9, 8]})


def test_time_in_unknown_format_does_not_become_device(get_refusal):
    assert "no time of day" in get_refusal(make_table("Pvm;Klo;a;b", "%d.%m.%Y;%Hh%M;1"))


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("Date;Period", "{0:.10};{2}-{3}"),
        ("Period", "{0}-{3}"),
        ("Period", "{0} - {3}"),
        ("Period", "{0} - {1}"),
        ("End;Start", "{1};{0}"),
    ],
)
def test_interval_is_stamped_with_its_start(read_content, header, template):
    ends = make_timestamps(len(TIMES), "2024-03-14 00:30", 30)
    rows = [template.format(start, end, start[11:], end[11:]) + ";1" for start, end in zip(TIMES, ends, strict=True)]
    assert read_content("\n".join([f"{header};flow", *rows])).times == TIMES


def test_negative_offsets_are_not_intervals(read_content):
    text = "time,flow\n2024-03-10 01:00-05:00,1\n2024-03-10 03:00-04:00,2\n2024-03-10 04:00-04:00,2\n"
    assert read_content(text).times == make_timestamps(3, "2024-03-10 06:00")


def test_time_of_extreme_value_is_not_timestamp(read_content):
    text = "Date,Peak,Peak time\n2024-03-14,5,2024-03-14 12:22\n2024-03-15,6,2024-03-15 14:55\n"
    assert read_content(text).times == make_timestamps(2, step_minutes=1440)


def test_adds_millisecond_column(read_content):
    result = read_content(make_csv("time,ms,flow", [250], [1]))
    assert result.readings == {("pump", "flow"): [("2024-03-14 00:00:00.250000", 1)]}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("tz", ["CST", "CDT"]),
        ("UTC offset", [-6, -5]),
        ("GMT offset [min]", [-360, -300]),
        ("Time zone", ["-06:00", "-0500"]),
        ("timezone", ["America/Costa_Rica", ""]),
        ("TimeZone", ["Central America Standard Time", "Central Standard Time"]),
    ],
)
def test_applies_zone_column(read_content, name, cells):
    result = read_content(make_csv(f"time,{name},flow", cells, [1, 2]), timezone="America/Chicago")
    assert result.readings == {("pump", "flow"): [("2024-03-14 06:00", 1), ("2024-03-14 06:00", 2)]}


def test_refuses_unknown_zone_in_zone_column(get_refusal):
    assert "line 3: 'EDX'" in get_refusal(make_csv("time,tz,flow", ["EDT", "EDX"], [1, 2]))


def test_zone_column_does_not_apply_to_utc_column(read_content):
    assert read_content(make_csv("time_utc,utc_offset,flow", [2], [1])).times == make_timestamps(1)


def test_ambiguous_abbreviation_requires_zone(read_content, get_refusal):
    text = "time,flow\n2024-03-01 12:00 CST,1\n"
    assert "--timezone" in get_refusal(text)
    assert read_content(text, timezone="Asia/Shanghai").times == ["2024-03-01 04:00"]


@pytest.mark.parametrize(
    ("preamble", "name", "step"),
    [
        ("Date,2024/03/14\nTime,01:00:00", "X_Value", 3600),
        ("Start time: 14.03.2024 01:00\nEnd time: 15.03.2024 01:00", "Time [min]", 60),
    ],
)
def test_adds_elapsed_time_to_start(read_content, preamble, name, step):
    text = f"{preamble}\n{name},flow,Comment\n" + "".join(f"{index * step},{index}\n" for index in range(4))
    result = read_content(text, timezone="Europe/Berlin")
    assert (result.times, result.values) == (make_timestamps(4), {"flow": [0, 1, 2, 3]})


def test_refuses_elapsed_time_without_start(get_refusal):
    assert "'Time [s]' is a relative time" in get_refusal("Time [s],flow\n0,1\n60,2\n")

"""Timestamp formats, date order, time zones and outlier timestamps."""

import random

import pytest

from tests.support.files import make_csv_with_times, make_timestamps


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14T13:30:00",
        "2024-03-14T13:30:00.000000000Z",
        "2024-03-14 15:30+02:00",
        "2024-03-14 09:00:00 -0430",
        "2024-03-14 14:30 CET",
        "2024-03-14 14:30:00 GMT+1",
        "2024/3/14 13:30",
        "2024年3月14日 13:30",
        "14.03.2024 13:30:00,000",
        "14.3.2024 13.30",
        "14/03/2024, 13:30",
        "3/14/2024 1:30 PM",
        "3/14/24 1:30:00 p.m.",
        "14-Mar-24 13:30:00",
        "14. März 2024 13:30",
        "March 14th, 2024 at 1:30pm",
        "Thu, 14 Mar 2024 13:30:00 GMT",
        "Thu Mar 14 13:30:00 2024",
        "13:30 14/03/2024",
        "20240314T133000Z",
        "20240314 13:30",
        "20240314133000",
        "202403141330",
        "1710423000",
        "1710423000.0",
        "1710423000000",
        "1710423000000000000",
        "133548966000000000",
        "638460198000000000",
        "3/14/2024 1:30 p",
        "2024/3/14 下午 1:30",
        "DT#2024-03-14-13:30:00",
        "2024-03-14_13-30-00",
        "2024-03-14 14:30:00 +0100 CET",
        "Thu Mar 14 2024 14:30:00 GMT+0100 (Central European Standard Time)",
        "45365.5625",
        "45365,562502",
    ],
)
def test_parses_timestamp_formats(read_content, text):
    assert read_content(make_csv_with_times([text])).times == ["2024-03-14 13:30"]


def test_parses_times_around_noon_and_midnight(read_content):
    times = ["3/14/2024 12:05 AM", "3/14/2024 12:05 PM", "3/14/2024 24:00", "3/16/2024", "3/16/2024 0:00:01.25"]
    expected = ["2024-03-14 00:05", "2024-03-14 12:05", "2024-03-15 00:00", "2024-03-16 00:00"]
    assert read_content(make_csv_with_times(times)).times == [*expected, "2024-03-16 00:00:01.250000"]


@pytest.mark.parametrize("day", ["14.03.2024", "2024-03-14 00:00:00", "45365", "20240314"])
def test_combines_date_and_time_columns(read_content, day):
    result = read_content(f"Date;Time;flow\n{day};13:30;1\n{day};2:30 PM;2\n")
    assert result.readings == {("pump", "flow"): [("2024-03-14 13:30", 1), ("2024-03-14 14:30", 2)]}


def test_duration_column_is_not_time_of_day(read_content):
    result = read_content("day,runtime,flow\n2024-03-14,05:30,1\n2024-03-15,06:10,2\n")
    assert result.times == make_timestamps(2, step_minutes=1440)


def test_refuses_repeated_dates_without_time_of_day(get_refusal):
    assert "no time of day" in get_refusal("date,slot,flow\n" + "".join(f"2024-03-14,{hour},5\n" for hour in range(24)))


def test_elapsed_seconds_are_not_timestamps(get_refusal):
    assert "--time-column" in get_refusal(make_csv_with_times(range(0, 90_000, 100)))


@pytest.mark.parametrize("time_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d-%m-%y %H:%M", "%y/%m/%d %H:%M"])
def test_infers_date_order_from_regular_step_across_midnight(read_content, time_format):
    text = make_csv_with_times(make_timestamps(30, "2024-02-01 00:00", time_format=time_format))
    assert read_content(text).times == make_timestamps(30, "2024-02-01 00:00")


@pytest.mark.parametrize("time_format", ["%d/%m/%Y", "%m/%d/%Y"])
def test_infers_date_order_from_day_13_beyond_first_block(read_content, small_blocks, time_format):
    daily = {"start": "2024-02-01 00:00", "step_minutes": 1440}
    text = make_csv_with_times(make_timestamps(13, time_format=time_format, **daily))
    assert read_content(text).times == make_timestamps(13, **daily)


@pytest.mark.parametrize(
    "times", [["01/02/2024 10:00", "01/02/2024 11:00"], ["01/02/2024", "02/02/2024", "03/02/2024"]]
)
def test_ambiguous_date_order_requires_option_or_header_hint(read_content, get_refusal, times):
    assert "line 2" in (message := get_refusal(make_csv_with_times(times)))
    assert "--date-order dmy or --date-order mdy" in message
    assert read_content(make_csv_with_times(times), date_order="dmy").times[0].startswith("2024-02-01")
    assert read_content(make_csv_with_times(times), date_order="mdy").times[0].startswith("2024-01-02")
    assert read_content(make_csv_with_times(times, "Date (MM/DD/YYYY),flow")).times[0].startswith("2024-01-02")


def test_unambiguous_dates_need_no_option(read_content):
    assert read_content(make_csv_with_times(["02/02/2024 10:00"])).times == ["2024-02-02 10:00"]
    assert read_content(make_csv_with_times(["01.02.2024 10:00"])).times == ["2024-02-01 10:00"]
    assert read_content(make_csv_with_times(["2024-01-02 10:00"]), date_order="dmy").times == ["2024-01-02 10:00"]


def test_refuses_mixed_date_orders(get_refusal):
    assert "line 3" in get_refusal(make_csv_with_times(["13/01/2024 10:00", "01/14/2024 10:00"]))


@pytest.mark.parametrize(
    ("header", "zone", "utc"),
    [
        ("time", "Europe/Berlin", "10:00"),
        ("time", "UTC-4", "16:00"),
        ("time (UTC)", "Europe/Berlin", "12:00"),
        ("Time (EST)", "UTC", "17:00"),
        ("Time (EST)", "America/New_York", "16:00"),
        ("Time (CET/CEST)", "UTC", "10:00"),
        ("time_utc", "Europe/Berlin", "12:00"),
        ("Time GMT+05:30", "UTC", "06:30"),
        ("time [America/New_York]", "UTC", "16:00"),
        ("Time zone: UTC+1\ntime", "UTC", "11:00"),
    ],
)
def test_timezone_comes_from_header_then_option(read_content, header, zone, utc):
    assert read_content(make_csv_with_times(["2024-07-01 12:00"], f"{header},flow"), timezone=zone).times == [
        f"2024-07-01 {utc}"
    ]


def test_reads_mixed_offsets_and_local_times(read_content):
    times = ["2024-03-14 01:00+01:00", "2024-03-14T01:00Z", "2024-03-14 03:00"]
    assert read_content(make_csv_with_times(times), timezone="Europe/Berlin").times == make_timestamps(3)


def test_unix_times_are_utc(read_content):
    assert read_content(make_csv_with_times([1710374400]), timezone="Asia/Tokyo").times == make_timestamps(1)


def test_refuses_unknown_timezone(get_refusal):
    assert "--timezone" in get_refusal(make_csv_with_times(make_timestamps(1)), timezone="Europe/Atlantis")


def make_fold_times(step_minutes):
    """Return Berlin's local times from 01:00 to 04:00 on the night when DST ends, and the same times in UTC."""
    summer_times = make_timestamps(120 // step_minutes, "2024-10-27 01:00", step_minutes)
    winter_times = make_timestamps(120 // step_minutes, "2024-10-27 02:00", step_minutes)
    return summer_times + winter_times, make_timestamps(240 // step_minutes, "2024-10-26 23:00", step_minutes)


@pytest.mark.parametrize("step_minutes", [60, 10])
@pytest.mark.parametrize("direction", [1, -1])
def test_resolves_dst_fold_by_row_order(read_content, small_blocks, step_minutes, direction):
    local, utc = make_fold_times(step_minutes)
    assert read_content(make_csv_with_times(local[::direction]), timezone="Europe/Berlin").times == utc[::direction]


@pytest.mark.parametrize("sort_rows", [list, lambda rows: sorted(rows, key=lambda row: row[-3])])
def test_resolves_dst_fold_per_series(read_content, sort_rows):
    local, utc = make_fold_times(30)
    rows = sort_rows([f"{time},{tag},1" for time in local for tag in "ab"])
    readings = read_content("\n".join(["time,tag,value", *rows]), timezone="Europe/Berlin").readings
    assert [[time for time, _ in pairs] for pairs in readings.values()] == [utc, utc]


def test_resolves_dst_fold_in_file_sorted_by_local_time(read_content):
    local, utc = make_fold_times(10)
    assert sorted(read_content(make_csv_with_times(sorted(local)), timezone="Europe/Berlin").times) == utc


def test_rejects_dst_fold_in_shuffled_rows(read_content):
    local, utc = make_fold_times(10)
    random.Random(0).shuffle(local)
    result = read_content(make_csv_with_times(local), timezone="Europe/Berlin")
    assert sorted(result.times) == utc[:6] + utc[-6:]
    assert "Set aside 12 rows" in result.report_text


def test_refuses_time_in_dst_gap(read_content, get_refusal):
    result = read_content(make_csv_with_times(["2024-03-31 01:00", "2024-03-31 03:00"]), timezone="Europe/Berlin")
    assert result.times == make_timestamps(2, "2024-03-31")
    message = get_refusal(make_csv_with_times(make_timestamps(4, "2024-03-31 00:30")), timezone="Europe/Berlin")
    assert "line 4: '2024-03-31 02:30' does not exist" in message


def test_preserves_row_order_and_duplicates(read_content):
    times = [make_timestamps(3)[index] for index in (2, 0, 0, 1)]
    assert read_content(make_csv_with_times(times)).times == times


@pytest.mark.parametrize("outlier", ["1970-01-01 00:00", "2099-12-31 23:59", "0001-01-01 00:00", "2000-01-01 00:00"])
@pytest.mark.parametrize("index", [0, 7, 20])
def test_rejects_and_reports_outlier_timestamp(read_content, outlier, index):
    times = make_timestamps(20)
    result = read_content(make_csv_with_times([*times[:index], outlier, *times[index:]]), timezone="UTC")
    assert result.times == times
    assert f"line {index + 2}: '{outlier}'" in result.report_text


def test_large_groups_separated_by_long_gap_are_not_outliers(read_content):
    times = make_timestamps(20, "1995-01-01") + make_timestamps(20)
    assert read_content(make_csv_with_times(times)).times == times


def test_refuses_file_with_only_outlier_timestamps(get_refusal):
    assert "outlier timestamp" in get_refusal(make_csv_with_times(make_timestamps(3, "1970-01-01")))

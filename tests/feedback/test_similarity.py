"""`monitor similar`, for an event and for a span."""

import csv

import pytest

from tests.support.loading import run_monitor
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    drop_period,
    get_time,
    label_span,
    list_events_at,
    load_readings,
    make_pump_readings,
    on_sqlite,
)


def run_similar(site, *arguments):
    return list(csv.DictReader(run_monitor(site, "similar", *arguments).splitlines()))


@pytest.mark.slow
def test_finds_similar_events_and_spans_across_devices(site):
    readings = add_overheating(add_overheating(make_pump_readings(21), get_time(5)), get_time(19))
    readings.loc[get_time(16) : get_time(16, 6), "flow"] += 40
    load_readings(site, 2 * add_overheating(make_pump_readings(21, seed=1), get_time(17, 9)), "larger")
    analyse_readings(site, readings)
    [event] = list_events_at(site, get_time(19, 1))
    [other_event] = list_events_at(site, get_time(17, 10), device="larger")
    label_span(site, other_event.start, other_event.end, device="larger", cause="Fouling", fix="Cleaned")

    [row] = run_similar(site, event.id)
    assert (row["id"], row["verdict"], row["cause"], row["fix"]) == (str(other_event.id), "fault", "Fouling", "Cleaned")
    rows = run_similar(site, "--span", "pump", get_time(19).isoformat(), get_time(19, 6).isoformat())[:2]
    assert {(row["device"], row["start"], row["events"], row["cause"]) for row in rows} == {
        ("pump", get_time(5).isoformat(), "", ""),
        ("larger", get_time(17, 9).isoformat(), str(other_event.id), "Fouling"),
    }


@on_sqlite
def test_refuses_invalid_search_with_cause(site):
    analyse_readings(site, drop_period(make_pump_readings(4), get_time(1), 30))
    for arguments, expected_message in (
        ([], "either"),
        ([99], "no event 99"),
        (["--span", "pump", "yesterday", "today"], "Write it as in 2025-03-31T14:00"),
        (["--span", "pump", "2024-03-02", "2024-03-01"], "ends after"),
        (["--span", "pump", "2024-03-02", "2025-03-01"], "at most"),
        (["--span", "pump", "2020-03-02", "2020-03-03"], "no hourly values"),
        (["--span", "pump", "2024-03-01T10:00", "2024-03-01T14:00"], "do not move"),
        (["--span", "pump", "2024-02-29", "2024-03-01", "--signal", "speed"], "flow, current"),
    ):
        assert expected_message in run_monitor(site, "similar", *arguments, code=1)

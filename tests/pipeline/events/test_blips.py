"""Brief events that recur."""

import pandas as pd
import pytest

import monitor
from monitor.worker.run import run_job
from tests.support.machines import DETECTORS, list_queue, run_detection
from tests.support.pumps import (
    analyse_readings,
    assert_same_results,
    change_settings,
    get_time,
    label_event,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
)

DAYS = (40, 55, 70, 85)


def make_blip_readings(last_signal="heat", last_size=3.5, last_hours=4):
    """Return a pump whose heat rises by 3.5 for four hours on each of DAYS, except as the arguments say on the last."""
    readings = make_pump_readings(90, minutes=60)
    for day in DAYS[:-1]:
        readings["heat"] += 3.5 * mask_period(readings, get_time(day), 4)
    readings[last_signal] += last_size * mask_period(readings, get_time(DAYS[-1]), last_hours)
    return readings


def list_days(starts):
    return [round((start - get_time(0)) / pd.Timedelta(days=1)) for start in starts]


def test_blip_is_queued_twice_and_then_remains_a_finding():
    result = run_detection(make_blip_readings())
    assert list_days(result.events["start"]) == [40, 55]
    assert result.events["sentence"].str.contains("it recurs").tolist() == [False, True]
    assert set(list_days(result.findings.query("detector == 'relation'")["start"])) == set(DAYS)


@pytest.mark.parametrize(
    "change", [{"last_size": 6}, {"last_size": -3.5}, {"last_hours": 16}, {"last_signal": "current"}]
)
def test_larger_longer_or_different_event_is_queued(change):
    assert list_days(event.start for event in list_queue(make_blip_readings(**change))) == [40, 55, 85]


def test_events_of_high_severity_are_all_queued():
    queue = list_queue(make_blip_readings(), criticality="high")
    assert list_days(event.start for event in queue if event.severity == "high") == list(DAYS)


def test_only_voter_keeps_its_blips():
    assert list_days(event.start for event in list_queue(make_blip_readings(), detectors=["relation"])) == list(DAYS)


def test_blips_that_break_a_limit_are_all_queued():
    readings = make_blip_readings()
    limit = readings["heat"][mask_period(readings, get_time(85), 4)].max() - 1
    assert 85 in list_days(event.start for event in list_queue(readings, signals={"heat": {"limits": {"high": limit}}}))


def test_blips_of_device_with_verdict_are_all_queued():
    label = {"device": "pump", "start": get_time(40), "end": get_time(40, 4), "verdict": "fault"}
    events = monitor.detect_events({"pump": make_blip_readings()}, {"detectors": DETECTORS}, [label]).events
    assert list_days(events["start"]) == list(DAYS)
    assert not events["sentence"].str.contains("it recurs").any()


@on_sqlite
def test_late_verdict_applies_to_later_blips_only(site):
    readings = make_blip_readings()
    change_settings(site, detectors=DETECTORS, voters=DETECTORS)
    analyse_readings(site, readings[: get_time(71)])
    label_event(site, next(read_export(site, "events").itertuples()))
    analyse_readings(site, readings)
    assert list_days(read_export(site, "events")["start"]) == [40, 55, 85]


@on_sqlite
@pytest.mark.slow
def test_job_finds_earlier_blips_beyond_the_hours_that_it_rebuilds(new_site):
    readings, at_once, incremental = make_blip_readings(), new_site(), new_site()
    for site in (at_once, incremental):
        change_settings(site, detectors=DETECTORS, voters=DETECTORS)
    load_readings(at_once, readings)
    assert run_job(at_once) == []
    for day in (54, 55.1, 69, 70.1, 85.1, 91):
        load_readings(incremental, readings[: get_time(day)])
        assert run_job(incremental) == []
    assert list_days(pd.to_datetime(read_export(incremental, "events")["start"])) == [40, 55]
    assert_same_results(at_once, incremental)

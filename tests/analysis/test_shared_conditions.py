"""An event that is normal on the device's sisters is set aside, by `detect_events` and by the job alike."""

import pytest

from monitor import detect_events
from monitor.core.enums import SISTERS_REASON
from tests.support.pumps import analyse_readings, change_settings, get_time, on_sqlite, read_export, select_before
from tests.support.sisters import add_offset, make_sisters

SETTINGS = {"detectors": ["relation", "sisters"], "voters": ["relation", "sisters"]}
INSENSITIVE = {"threshold_factors": {"relation": 1000}}


def make_disturbed_fleet(offsets, last_day=18.5):
    fleet = make_sisters(len(offsets), 21)
    return {
        name: add_offset(fleet[name], "heat", size, 18, last_day) for name, size in zip(fleet, offsets, strict=True)
    }


def list_reasons(readings, alarming_count=1):
    """Only the first `alarming_count` devices are sensitive enough for an event."""
    device_settings = dict.fromkeys(list(readings)[alarming_count:], INSENSITIVE)
    return detect_events(readings, SETTINGS, device_settings=device_settings).events["set_aside"].fillna("").tolist()


@pytest.mark.parametrize(
    ("offsets", "last_day", "reason"),
    [
        ([6, 6], 18.5, SISTERS_REASON),
        ([6, 5, 7, 0], 18.5, SISTERS_REASON),
        ([6, 6, 0], 18.5, ""),  # no majority
        ([6, 3, 3], 18.5, ""),
        ([6, 6, 6], 20, ""),  # it lasts too long to be weather
    ],
)
def test_brief_deviation_is_set_aside_if_most_sisters_show_it_without_an_event(offsets, last_day, reason):
    assert list_reasons(make_disturbed_fleet(offsets, last_day)) == [reason]


def test_fault_on_all_sisters_stays_an_event_if_several_raise_one():
    reasons = list_reasons(make_disturbed_fleet([6] * 8), alarming_count=3)
    assert reasons == ["", "Shared with sisters in event 1", "Shared with sisters in event 1"]


def test_rise_to_the_usual_level_of_warmer_sisters_is_an_event():
    readings = make_disturbed_fleet([3, 0, 0])
    readings["pump-0"] = add_offset(readings["pump-0"], "heat", -3)
    assert list_reasons(readings) == [""]


@pytest.mark.parametrize(("restart_day", "reason"), [(23, SISTERS_REASON), (21.5, "")])
def test_stop_is_an_event_once_the_sister_runs_again(restart_day, reason):
    """Only pump-1 has had long stops before, so that it raises no event."""
    readings = make_sisters(2, 23)
    for frame, stops in zip(readings.values(), ([(20, 23)], [(2, 6), (9, 13), (20, restart_day)]), strict=True):
        frame.loc[frame.index.hour < 3, ["flow", "current"]] = 0
        for first_day, last_day in stops:
            frame.loc[get_time(first_day) : get_time(last_day), ["flow", "current"]] = 0
    assert list_reasons(readings, alarming_count=2) == [reason]


@on_sqlite
def test_job_decides_again_when_a_sisters_data_arrives_late(database):
    readings = make_disturbed_fleet([6, 6])
    change_settings(database, **SETTINGS)
    analyse_readings(database, select_before(readings["pump-1"], get_time(16)), "pump-1")
    change_settings(database, "pump-1", **INSENSITIVE)
    analyse_readings(database, select_before(readings["pump-0"], get_time(19)), "pump-0")
    assert read_export(database, "events")["status"].tolist() == ["candidate"]
    for device in "pump-1", "pump-0":  # the second run rebuilds the event
        analyse_readings(database, readings[device], device)
        assert read_export(database, "events")[["status", "set_aside"]].to_numpy().tolist() == [
            ["set_aside", SISTERS_REASON]
        ]

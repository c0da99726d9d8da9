"""How stored events change with new readings, verdicts and settings."""

import pandas as pd
import pytest

from monitor.worker.run import run_job
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    change_settings,
    drop_period,
    get_time,
    label_event,
    label_span,
    list_events_at,
    load_readings,
    make_pump_readings,
    read_export,
    read_rows,
    select_before,
)


def test_growing_event_keeps_id_and_verdict(site):
    readings = add_overheating(make_pump_readings(19), get_time(16), 20)
    analyse_readings(site, select_before(readings, get_time(16, 8.5)))
    [initial] = list_events_at(site, get_time(16, 1))
    assert (initial.ongoing, initial.end, initial.status) == (True, get_time(16, 8), "candidate")
    label_event(site, initial)
    analyse_readings(site, readings)
    [grown] = list_events_at(site, get_time(16, 19))
    assert (grown.id, grown.raised_at) == (initial.id, initial.raised_at)
    assert (grown.ongoing, grown.status, grown.verdict) == (False, "reviewed", "fault")


def test_merge_keeps_oldest_id_and_links_other_event(site):
    readings = add_overheating(add_overheating(make_pump_readings(20), get_time(15)), get_time(17))
    analyse_readings(site, readings)
    [first], [second] = list_events_at(site, get_time(15, 1)), list_events_at(site, get_time(17, 1))
    label_event(site, second)
    analyse_readings(site, add_overheating(readings, get_time(16)))
    [merged] = list_events_at(site, get_time(17, 1))
    assert (merged.id, merged.start, merged.verdict) == (first.id, first.start, "fault")
    assert {event.id: event.merged_into for event in read_rows(site, "events")}[second.id] == first.id


def test_rescoring_keeps_reviewed_event_and_deletes_unreviewed_one(site):
    healthy = make_pump_readings(20)
    analyse_readings(site, add_overheating(add_overheating(healthy, get_time(15)), get_time(18)))
    [reviewed], [unreviewed] = list_events_at(site, get_time(15, 1)), list_events_at(site, get_time(18, 1))
    label_event(site, reviewed, "sensor_fault")
    analyse_readings(site, healthy)
    change_settings(site, rescore=True)
    assert run_job(site) == []
    assert [(match.id, match.verdict) for match in list_events_at(site, get_time(15, 1))] == [
        (reviewed.id, "sensor_fault")
    ]
    assert not list_events_at(site, get_time(18, 1))
    analyse_readings(site, add_overheating(healthy, get_time(18)))
    assert list_events_at(site, get_time(18, 1))[0].id > unreviewed.id


def test_rescoring_keeps_ids(site):
    analyse_readings(site, drop_period(add_overheating(make_pump_readings(20), get_time(15)), get_time(18), 5))
    events = read_export(site, "events")
    change_settings(site, rescore=True)
    assert run_job(site) == []
    assert set(events["kind"]) == {"process", "data"}
    pd.testing.assert_frame_equal(read_export(site, "events"), events)


def test_missing_data_never_closes_event(site):
    readings = drop_period(add_overheating(make_pump_readings(21), get_time(15), 100), get_time(15, 4), 90)
    analyse_readings(site, select_before(readings, get_time(15, 4)))
    [event] = list_events_at(site, get_time(15, 1))
    analyse_readings(site, readings)
    assert [match.id for match in list_events_at(site, get_time(15, 97), kind="process")] == [event.id]


def test_alarms_after_dismissal_start_new_candidate(site):
    readings = add_overheating(add_overheating(make_pump_readings(18), get_time(15), 3), get_time(15, 20), 3)
    analyse_readings(site, select_before(readings, get_time(15, 15)))
    label_event(site, list_events_at(site, get_time(15, 1))[0], "false_alarm")
    for rescore in (False, True):
        change_settings(site, rescore=rescore)
        analyse_readings(site, readings)
        assert [list_events_at(site, time)[0].status for time in (get_time(15, 1), get_time(15, 21))] == [
            "reviewed",
            "candidate",
        ]


def test_setting_applies_from_latest_hour_and_to_history_on_rescore(new_site):
    site, reference, readings = (
        new_site(),
        new_site(),
        add_overheating(add_overheating(make_pump_readings(20), get_time(15)), get_time(18)),
    )
    high_threshold = {"threshold_factors.relation": 1e6}
    analyse_readings(site, select_before(readings, get_time(17, 0.5)))
    earlier_scores = read_export(site, "scores")
    change_settings(site, "pump", **high_threshold)
    analyse_readings(site, readings)
    scores = read_export(site, "scores")
    pd.testing.assert_frame_equal(scores.iloc[: len(earlier_scores)], earlier_scores)
    assert not scores["alarm"].iloc[len(earlier_scores) :].any()
    assert list_events_at(site, get_time(15, 1))

    change_settings(site, "pump", rescore=True)
    change_settings(reference, **high_threshold)
    for database in (site, reference):
        analyse_readings(database, readings)
    assert_same_results(site, reference)
    assert not list_events_at(site, get_time(15, 1))


def test_setting_saved_between_step_change_and_next_run_applies(site):
    readings = add_overheating(make_pump_readings(19), get_time(17), 8)
    analyse_readings(site, select_before(readings, get_time(15, 1.5)))
    change_settings(site, "pump", step_minutes=240)
    change_settings(site, "pump", **{"threshold_factors.relation": 1e6})
    analyse_readings(site, readings)
    assert not list_events_at(site, get_time(17, 1))


@pytest.mark.slow
def test_label_affects_later_models_and_earlier_ones_on_rescore(new_site):
    site, early, unlabelled = new_site(), new_site(), new_site()
    readings, fault = add_overheating(make_pump_readings(23), get_time(3), 100), (get_time(3), get_time(3, 100))
    load_readings(early, readings)
    label_span(early, *fault)
    for database in (early, unlabelled):
        analyse_readings(database, readings)
    analyse_readings(site, select_before(readings, get_time(17)))
    label_span(site, *fault)
    analyse_readings(site, readings)
    is_same = read_export(site, "scores").set_index("timestamp") == read_export(unlabelled, "scores").set_index(
        "timestamp"
    )
    assert is_same["score"][: get_time(20, 23)].all()
    assert is_same["score"][get_time(21) :].mean() < 0.2

    change_settings(site, "pump", rescore=True)
    assert run_job(site) == []
    assert_same_results(site, early)


@pytest.mark.slow
def test_detector_override_is_reverted_by_next_run(new_site):
    site = new_site("dbscan")
    analyse_readings(site, drop_period(add_overheating(make_pump_readings(20), get_time(15)), get_time(18), 5))
    default_events = read_export(site, "events")
    assert run_job(site, detector_override=["dbscan"]) == []
    assert set(read_export(site, "events")["detectors"]) == set(read_export(site, "findings")["detector"]) == {"dbscan"}
    assert run_job(site) == []
    pd.testing.assert_frame_equal(read_export(site, "events").drop(columns="id"), default_events.drop(columns="id"))
    assert list_events_at(site, get_time(15, 1))[0].id == default_events["id"][0]


@pytest.mark.slow
def test_models_fitted_under_override_are_refitted_by_next_run(new_site):
    overridden, reference, readings = new_site(), new_site(), add_overheating(make_pump_readings(30), get_time(16), 90)
    for database in (overridden, reference):
        change_settings(
            database, detectors=["relation", "dbscan"], voters=["dbscan"], threshold_factors={"relation": 1e6}
        )
    analyse_readings(overridden, readings, detector_override=["relation"])
    for database in (overridden, reference):
        analyse_readings(database, readings)
    assert_same_results(overridden, reference)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_outage_of_several_devices_is_one_candidate(site, one_by_one):
    readings = make_pump_readings(4)
    for name, hours in {"a": 6, "b": 6, "c": 7, "stays down": 30}.items():
        load_readings(site, drop_period(readings, get_time(1), hours), name)
        if one_by_one:
            run_job(site)
    run_job(site)
    events = read_export(site, "events").set_index("device")
    assert sorted(events["status"][["a", "b", "c"]]) == ["candidate", "set_aside", "set_aside"]
    assert events["status"]["stays down"] == "candidate"
    [primary] = events.query("status == 'candidate' and device != 'stays down'").itertuples()
    assert "3 devices" in primary.sentence

    analyse_readings(site, readings, primary.Index)
    candidates = read_export(site, "events", status="candidate")
    assert len(candidates) == 2
    assert candidates["sentence"].str.contains("2 devices").sum() == 1

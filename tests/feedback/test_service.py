"""The effects of verdicts on later events and models, and of withdrawing them."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from monitor.core.enums import REPEAT_REASON
from monitor.core.models import NewLabel
from monitor.feedback.repository import get_classifier_state
from monitor.feedback.service import update_predictions
from monitor.review.suppressions import add_suppression
from monitor.review.verdicts import record_verdict, undo_verdicts
from monitor.settings.models import Period, Rule
from monitor.storage.device_registration import register_readings
from monitor.storage.event_queries import EventFilter, find_event, list_ranked_event_ids
from monitor.storage.label_queries import get_label_by_id
from monitor.storage.labels import create_label, revise_label
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.settings import get_device_settings
from monitor.worker.run import run_job
from tests.support.events import add_device, add_event, at_hour
from tests.support.loading import run_monitor
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    change_settings,
    drop_period,
    dump_tables,
    get_time,
    label_event,
    label_span,
    list_events_at,
    make_pump_readings,
    on_sqlite,
    read_export,
    run_query,
    run_statement,
    select_before,
)


def list_statuses(site):
    return list(read_export(site, "events")["status"])


def revise_stored_label(site, label_id, author="tester", **changes):
    """Return the id of the new version."""
    return run_statement(site, revise_label, run_query(site, get_label_by_id, label_id), author, **changes)


def test_repeat_is_suppressed_unless_larger_or_verdict_is_withdrawn(site):
    readings = make_pump_readings(10)
    for day, hours in ((1, 20), (3, 20), (5, 6), (7, 40)):
        readings = drop_period(readings, get_time(day), hours)
    analyse_readings(site, select_before(readings, get_time(4, 12)))
    _, label_id = (label_event(site, event, "false_alarm") for event in read_export(site, "events").itertuples())
    analyse_readings(site, readings)
    assert list_statuses(site) == ["reviewed", "reviewed", "set_aside", "candidate"]
    assert read_export(site, "events")["set_aside"][2] == REPEAT_REASON
    assert "Set aside as repeats of false alarms: 1." in run_monitor(site, "learning")

    label_id = revise_stored_label(site, label_id, note="The logger slept")
    for is_enabled, expected_status in ((True, "set_aside"), (False, "candidate"), (True, "set_aside")):
        change_settings(site, learn_from_verdicts=is_enabled)
        update_predictions(site)
        assert list_statuses(site)[2] == expected_status
    revise_stored_label(site, label_id, verdict=None)
    run_job(site)
    assert list_statuses(site) == ["reviewed", "candidate", "candidate", "candidate"]


def test_missed_fault_protects_events_on_its_signals(database):
    with database.write() as connection:
        device_id = add_device(connection)
        flow_fields = {"subject": "flow", "signals": [{"signal": "flow", "share": 1}]}
        *dismissed_ids, event_id = (
            add_event(connection, device_id, get_time(day), 2, **flow_fields) for day in (1, 2, 9)
        )
        record_verdict(connection, dismissed_ids, "false_alarm", "day", {})
    make_fault_label = partial(
        NewLabel, device_id=device_id, start=get_time(5), end=get_time(6), verdict="fault", author="day"
    )

    def get_updated_status():
        update_predictions(database)
        return run_query(database, find_event, event_id).status

    run_statement(database, register_readings, "pump", {"heat": ""}, at_hour(0), at_hour(1), live=False)
    run_statement(database, create_label, make_fault_label(signals=["heat"]))
    assert get_updated_status() == "set_aside"
    label_id = run_statement(database, create_label, make_fault_label(signals=["flow"]))
    assert get_updated_status() == "candidate"
    run_statement(database, undo_verdicts, [label_id], "day")
    assert get_updated_status() == "set_aside"


@pytest.mark.slow
@on_sqlite
def test_batch_and_incremental_loads_suppress_same_events(new_site):
    readings = make_pump_readings(21)
    for day, hours in ((14.5, 3), (16, 3), (17.5, 3), (19, 20)):
        readings = add_overheating(readings, get_time(day), hours)
    batch_site, incremental_site = new_site(), new_site()
    for site in (batch_site, incremental_site):
        analyse_readings(site, select_before(readings, get_time(17, 8)))
        for event in read_export(site, "events").itertuples():
            label_event(site, event, "false_alarm")
    analyse_readings(incremental_site, select_before(readings, get_time(19, 2.5)))
    assert list_statuses(incremental_site)[2:] == ["set_aside", "set_aside"]
    for site in (batch_site, incremental_site):
        analyse_readings(site, readings)
    assert list_statuses(batch_site)[2:] == ["set_aside", "candidate"]
    assert_same_results(batch_site, incremental_site)


@pytest.mark.slow
@on_sqlite
def test_withdrawing_and_restoring_verdict_refits_models(new_site):
    site, unlabelled_site = new_site(), new_site()
    readings = add_overheating(add_overheating(make_pump_readings(24), get_time(15), 30), get_time(22), 8)
    analyse_readings(unlabelled_site, readings)
    analyse_readings(site, select_before(readings, get_time(18)))
    label_id = label_event(site, list_events_at(site, get_time(15, 1))[0], "false_alarm")
    analyse_readings(site, readings)
    labelled_scores = read_export(site, "scores")
    assert not labelled_scores.equals(read_export(unlabelled_site, "scores"))

    assert run_statement(site, DEVICE_LEASE.acquire, 1, "a worker that has read the label")
    label_id = revise_stored_label(site, label_id, verdict=None)
    assert run_query(site, DEVICE_LEASE.get_owner, 1) is None
    assert run_job(site) == []
    assert_same_results(site, unlabelled_site)

    revise_stored_label(site, label_id, verdict="false_alarm")
    assert run_job(site) == []
    assert read_export(site, "scores").equals(labelled_scores)


@on_sqlite
def test_short_normal_label_does_not_add_long_event_to_training(new_site):
    site = new_site()
    readings = add_overheating(add_overheating(make_pump_readings(24), get_time(15), 100), get_time(22), 8)
    analyse_readings(site, select_before(readings, get_time(20)))
    label_span(site, get_time(15), get_time(15, 1), "normal")
    analyse_readings(site, readings)
    assert list_events_at(site, get_time(22, 1))


@on_sqlite
@pytest.mark.parametrize(
    "suppression",
    [
        Period(start=get_time(15), end=get_time(19), reason="Test run"),
        Rule(name="Test run", signal="heat", min_hours=12),
    ],
)
def test_withdrawing_expected_verdict_removes_its_suppression(site, suppression):
    readings = add_overheating(add_overheating(make_pump_readings(19), get_time(15)), get_time(17))
    analyse_readings(site, select_before(readings, get_time(16, 12)))
    [event] = list_events_at(site, get_time(15, 1))
    [label_id] = run_statement(site, record_verdict, [event.id], "expected", "day", {})
    run_statement(site, add_suppression, label_id, suppression, "day")
    [revised_id] = run_statement(site, record_verdict, [event.id], "expected", "day", {"note": "As planned"})
    analyse_readings(site, readings)
    assert list_events_at(site, get_time(17, 1))[0].set_aside.endswith("Test run")

    revise_stored_label(site, revised_id, "day", verdict=None)
    for _ in range(2):  # the first run removes the suppression, and the second rescores
        assert run_job(site) == []
    settings = run_query(site, get_device_settings, 1)
    assert (settings.maintenance, settings.rules, list_statuses(site)) == ((), (), ["candidate", "candidate"])


def test_concurrent_updates_rank_queue_by_classifier_and_are_idempotent(database):
    rng = np.random.default_rng(0)
    with database.write() as connection:
        device_id = add_device(connection)
        for day in range(40):
            signal, verdict = ("heat", "fault") if day % 2 else ("flow", "expected")
            event_id = add_event(connection, device_id, get_time(day), 2, subject=signal, priority=rng.uniform(1, 7))
            record_verdict(connection, [event_id], verdict, "day", {})
        severe_id = add_event(connection, device_id, get_time(50), 2, subject="flow", priority=6)
        real_id = add_event(connection, device_id, get_time(51), 2, subject="heat", priority=2)
    candidate_filter = EventFilter(statuses=["candidate"])
    assert run_query(database, list_ranked_event_ids, candidate_filter, 9) == [severe_id, real_id]
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(update_predictions, [database] * 3))
    assert run_query(database, list_ranked_event_ids, candidate_filter, 9) == [real_id, severe_id]
    assert run_query(database, get_classifier_state).validation.auc == 1
    assert "ranked by the classifier" in run_monitor(database, "learning")
    tables_before = dump_tables(database)
    update_predictions(database)
    assert dump_tables(database) == tables_before

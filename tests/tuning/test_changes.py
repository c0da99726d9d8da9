"""Previewing, applying and rolling back settings."""

import pytest

from monitor.core.enums import REPEAT_REASON, Role
from monitor.errors import ForbiddenError, Refusal
from monitor.review.cases import change_case
from monitor.storage import schema
from monitor.storage.cases import CaseFilter, list_cases
from monitor.storage.database import Actor
from monitor.storage.settings import get_settings_timeline
from monitor.tuning.changes import apply_tuning, roll_back_tuning
from monitor.tuning.preview import preview_settings
from monitor.tuning.replay import AnalysisPendingError, NotScoredError, read_device_history
from monitor.worker.run import run_job
from tests.support.pumps import (
    analyse_readings,
    change_settings,
    dump_tables,
    enable_detectors,
    get_time,
    label_event,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    read_rows,
    run_query,
    run_statement,
    select_before,
)
from tests.tuning.factories import analyse_faulty_pump, make_faulty_pump


def preview_changes(database, **changes):
    with database.read() as connection:
        return preview_settings(read_device_history(connection, 1), changes)


def apply_changes(database, to_history=True, **changes):
    return run_statement(database, apply_tuning, {1: changes}, "Preview", "tester", to_history)


def roll_back(database, tuning_id):
    run_statement(database, roll_back_tuning, tuning_id, "tester")


def list_spans(events):
    return sorted((event.start, event.end) for event in events)


def list_queue_spans(database):
    return list_spans(read_export(database, "events").query("status != 'set_aside'").itertuples())


@pytest.mark.slow
@on_sqlite
def test_applying_gives_previewed_events_and_rollback_restores_originals(database):
    enable_detectors(database, "forecast")
    analyse_readings(database, select_before(make_faulty_pump(), get_time(27)))
    change_settings(database, "pump", sensitivity="fewer")  # so that the stored thresholds vary over the history
    analyse_readings(database, make_faulty_pump())
    original_spans = list_queue_spans(database)
    scores, models = read_export(database, "scores"), read_rows(database, "models")
    assert list_spans(preview_changes(database).before.events) == original_spans
    for changes in (
        {"sensitivity": "most", "voters": ["relation", "forecast"]},
        {"threshold_factors": {"relation": 4}},
        {"rules": [{"name": "Large", "signal": "heat", "min_size": 2}]},
    ):
        tables_before = dump_tables(database)
        preview = preview_changes(database, **changes)
        assert dump_tables(database) == tables_before
        tuning_id = apply_changes(database, **changes)
        assert run_job(database) == []
        assert list_queue_spans(database) == list_spans(preview.after.events) != original_spans
        roll_back(database, tuning_id)
        assert run_job(database) == []
        assert list_queue_spans(database) == original_spans
    assert read_export(database, "scores").equals(scores)
    assert read_rows(database, "models")[: len(models)] == models


@on_sqlite
def test_preview_omits_suppressed_repeats(database):
    original_spans = list_queue_spans(analyse_faulty_pump(database))
    with database.write() as connection:
        update = schema.events.update().where(schema.events.c.id == 1)
        connection.execute(update, {"set_aside": REPEAT_REASON, "status": "set_aside"})
    assert list_spans(preview_changes(database).before.events) == list_queue_spans(database) != original_spans


def test_preview_lists_lost_fault_and_applying_keeps_its_reviewed_event(database):
    events = list(read_export(analyse_faulty_pump(database), "events").sort_values("priority").itertuples())
    weakest, strongest = events[0], events[-1]
    for event in weakest, strongest:
        label_event(database, event)
    for case in run_query(database, list_cases, CaseFilter()):  # an open case would keep the others out of the queue
        run_statement(database, change_case, case.id, {"state": "cancelled"}, "test")
    labels = read_rows(database, "labels")
    preview = preview_changes(database, threshold_factors={"relation": 4})
    assert (preview.lost_faults, preview.gained_faults, preview.added) == (list_spans([weakest]), [], [])
    assert [removed.retained_event.id for removed in preview.removed if removed.retained_event] == [weakest.id]
    apply_changes(database, threshold_factors={"relation": 4})
    assert run_job(database) == []
    assert set(read_export(database, "events", verdict="fault")["id"]) == {weakest.id, strongest.id}
    assert len(read_export(database, "events")) == len(events) - len(preview.removed) + 1
    assert read_rows(database, "labels") == labels


@on_sqlite
def test_rollback_unmerges_reviewed_events_with_their_verdicts(database):
    readings = make_pump_readings(30, minutes=60)
    for start, hours, size in (get_time(20), 2, 12), (get_time(20, 20), 6, 0.8), (get_time(21, 20), 12, 12):
        readings.loc[mask_period(readings, start, hours), "heat"] += size
    change_settings(enable_detectors(database), threshold_factors={"relation": 4})
    analyse_readings(database, readings)
    for event, verdict in zip(read_export(database, "events").itertuples(), ["sensor_fault", "fault"], strict=True):
        label_event(database, event, verdict)
    reviewed_events = read_export(database, "events")
    tuning_id = apply_changes(database, threshold_factors={"relation": 1})
    run_job(database)
    assert len(read_export(database, "events")) == 1
    roll_back(database, tuning_id)
    run_job(database)
    assert read_export(database, "events").equals(reviewed_events)


@pytest.mark.slow
@on_sqlite
def test_tuning_of_new_data_keeps_history_and_rollback_rescores_later_hours(new_database):
    tuned, untuned = enable_detectors(new_database()), analyse_faulty_pump(new_database())
    analyse_readings(tuned, select_before(make_faulty_pump(), get_time(35, 1)))
    earlier_spans = list_queue_spans(tuned)
    tuning_id = apply_changes(tuned, to_history=False, threshold_factors={"relation": 1000})
    analyse_readings(tuned, make_faulty_pump())
    assert list_queue_spans(tuned) == earlier_spans != list_queue_spans(untuned)
    roll_back(tuned, tuning_id)
    run_job(tuned)
    assert list_queue_spans(tuned) == list_queue_spans(untuned)


def test_rollback_never_undoes_later_changes(database):
    load_readings(database, make_pump_readings(1))
    run_job(enable_detectors(database))
    first_id, second_id = apply_changes(database, sensitivity="fewer"), apply_changes(database, sensitivity="most")
    factor_id = apply_changes(database, threshold_factors={"relation": 2})
    with pytest.raises(Refusal, match=f"Tuning {second_id} has changed the same"):
        roll_back(database, first_id)
    for tuning_id in second_id, first_id:
        roll_back(database, tuning_id)
    timeline = run_query(database, get_settings_timeline, 1)
    assert {(settings.sensitivity, settings.threshold_factors["relation"]) for _, settings in timeline} == {
        ("normal", 2)
    }
    change_settings(database, "pump", threshold_factors={"relation": 3})
    for tuning_id, expected_message in (
        (first_id, "already been rolled back"),
        (factor_id, "Someone has changed threshold_factors"),
        (99, "no tuning 99"),
    ):
        with pytest.raises(Refusal, match=expected_message):
            roll_back(database, tuning_id)


@on_sqlite
def test_refuses_preview_without_scores_and_invalid_changes(database):
    load_readings(enable_detectors(database), make_pump_readings(3))
    with pytest.raises(AnalysisPendingError):
        preview_changes(database)
    run_job(database)
    with pytest.raises(NotScoredError, match="no scored hour"):
        preview_changes(database)
    tables_before = dump_tables(database)
    for changes, expected_message in (
        ({"sensitivity": "normal"}, "nothing to apply"),
        ({"voters": []}, "no fault would be found"),
    ):
        with pytest.raises(Refusal, match=expected_message):
            apply_changes(database, **changes)
    with pytest.raises(ForbiddenError):
        apply_changes(database.with_actor(Actor("rita", Role.REVIEWER)), sensitivity="most")
    assert dump_tables(database) == tables_before
    apply_changes(database, sensitivity="most")
    with pytest.raises(AnalysisPendingError):  # the stored thresholds no longer match the settings
        preview_changes(database)

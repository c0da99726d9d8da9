import pytest

from monitor.core.models import NewLabel
from monitor.errors import Refusal
from monitor.feedback.repository import get_event_sample
from monitor.review.edit_history import find_last_edit, undo_edit
from monitor.review.editing import merge_events, resize_event, split_event
from monitor.review.verdicts import record_verdict
from monitor.storage.event_queries import EventFilter, find_event, list_newest_events
from monitor.storage.label_queries import list_current_labels, list_label_versions
from monitor.storage.labels import create_label
from monitor.worker.run import run_job
from tests.support.events import add_device, add_event, at_hour
from tests.support.pumps import (
    HOUR,
    add_overheating,
    analyse_readings,
    change_settings,
    drop_period,
    enable_detectors,
    get_time,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    run_query,
    select_before,
)


def summarize_events(connection):
    return [
        (event.id, event.start, event.end, event.verdict, event.sentence)
        for event in reversed(list_newest_events(connection, EventFilter()))
    ]


def summarize_labels(connection):
    return sorted(
        (label.start, label.end, label.author, label.event_id) for label in list_current_labels(connection, 1)
    )


def test_resize_updates_description_and_labels(database):
    with database.write() as connection:
        event_id = add_event(connection, add_device(connection), at_hour(10), 5, ongoing=True)
        (label_id,) = record_verdict(connection, [event_id], "fault", "day", {})
        resize_event(connection, event_id, (at_hour(2), at_hour(12)), "expert")
        assert summarize_events(connection) == [
            (event_id, at_hour(2), at_hour(12), "fault", "flow unusual, for 10 hours; also speed")
        ]
        assert summarize_labels(connection) == [(at_hour(2), at_hour(12), "day", event_id)]
        assert [label.changed_by for label in list_label_versions(connection, label_id)] == ["", "expert"]


def test_split_copies_the_verdict_to_both_events_independently(database):
    with database.write() as connection:
        first = add_event(connection, add_device(connection), at_hour(0), 5)
        record_verdict(connection, [first], "fault", "day", {})
        second = split_event(connection, first, at_hour(1), "expert")
        assert summarize_labels(connection) == [
            (at_hour(0), at_hour(1), "day", first),
            (at_hour(1), at_hour(5), "day", second),
        ]
        record_verdict(connection, [second], "expected", "day", {})
        assert summarize_events(connection) == [
            (first, at_hour(0), at_hour(1), "fault", "flow unusual, for 1 hour; also speed"),
            (second, at_hour(1), at_hour(5), "expected", "flow unusual, for 4 hours; also speed"),
        ]


def test_merge_includes_intermediate_events_and_marks_disagreement_as_disputed(database):
    with database.write() as connection:
        pump = add_device(connection)
        first, between = (
            add_event(connection, pump, at_hour(0), 2),
            add_event(connection, pump, at_hour(4), 1, assignee="night"),
        )
        last = add_event(connection, pump, at_hour(8), 2, priority=9, severity="high", sentence="heat up, for 2 hours")
        record_verdict(connection, [first], "fault", "day", {})
        record_verdict(connection, [last], "expected", "night", {})
        assert merge_events(connection, [last, first], "expert") == first
        assert summarize_events(connection) == [(first, at_hour(0), at_hour(10), "fault", "heat up, for 10 hours")]
        merged = find_event(connection, between)
        assert (merged.id, merged.severity, merged.assignee, merged.disputed) == (first, "high", "night", True)
        assert summarize_labels(connection) == [
            (at_hour(0), at_hour(10), "day", first),
            (at_hour(0), at_hour(10), "night", first),
        ]


def test_merge_combines_the_labels_by_author(database):
    with database.write() as connection:
        pump = add_device(connection)
        first, last = add_event(connection, pump, at_hour(0), 2), add_event(connection, pump, at_hour(8), 2)
        record_verdict(connection, [first], "fault", "day", {"note": "Leak", "cause": "Seal"})
        record_verdict(connection, [last], "unsure", "day", {"note": "Again?"})
        merge_events(connection, [first, last], "expert")
        (label,) = list_current_labels(connection, pump)
        assert (label.verdict, label.note, label.cause, label.start, label.end) == (
            "fault",
            "Leak; Again?",
            "Seal",
            at_hour(0),
            at_hour(10),
        )


def test_invalid_edits_are_rejected_and_change_nothing(database):
    with database.write() as connection:
        pump = add_device(connection)
        one, two = add_event(connection, pump, at_hour(0), 2), add_event(connection, pump, at_hour(4), 2)
        data_event = add_event(connection, pump, at_hour(2), 1, kind="data")
        events_before = summarize_events(connection)
        for edit_function, arguments, message in [
            (resize_event, (one, (at_hour(0), at_hour(5))), f"reaches into event {two}"),
            (resize_event, (one, (at_hour(1), at_hour(1))), "must end after"),
            (split_event, (one, at_hour(2)), "inside it"),
            (merge_events, ([one, data_event],), "one kind"),
            (merge_events, ([one, one],), "two or more"),
        ]:
            with pytest.raises(Refusal, match=message):
                edit_function(connection, *arguments, "expert")
        assert summarize_events(connection) == events_before


def test_edits_survive_a_later_run_and_a_rescore(database):
    readings = make_pump_readings(42)
    for day in (26, 29, 32, 35, 40):
        readings = add_overheating(readings, get_time(day), 12)
    analyse_readings(enable_detectors(database), select_before(readings, get_time(38)))
    with database.write() as connection:
        (one, start, *_), (two, middle, *_), (three, *_), (four, *_) = summarize_events(connection)
        resize_event(connection, one, (start + 3 * HOUR, start + 4.5 * HOUR), "expert")
        split_event(connection, two, middle + 2 * HOUR, "expert")
        merge_events(connection, [three, four], "expert")
        edited_events = summarize_events(connection)

    analyse_readings(database, readings)
    *retained_events, later = run_query(database, summarize_events)
    assert (retained_events, later[1] >= get_time(39)) == (edited_events, True)
    change_settings(database, "pump", rescore=True)
    assert run_job(database) == []
    assert run_query(database, summarize_events) == [*edited_events, later]


@on_sqlite
@pytest.mark.parametrize("edited_indices", [[0], [1], [2], [0, 1, 2]])
def test_edited_data_events_are_not_recreated_and_do_not_hide_overlapping_ones(database, edited_indices):
    readings = drop_period(make_pump_readings(34), get_time(19), 8)
    readings.loc[mask_period(readings, get_time(17), 15 * 24), "heat"] = float("nan")
    readings.loc[mask_period(readings, get_time(27), 24), "flow"] = float("nan")
    analyse_readings(enable_detectors(database), readings)
    with database.write() as connection:
        initial_events = summarize_events(connection)
        assert [start for _, start, *_ in initial_events] == [get_time(17), get_time(19), get_time(27)]
        event_id, start, end, *_ = initial_events[edited_indices[0]]
        if len(edited_indices) > 1:
            merge_events(connection, [initial_events[index][0] for index in edited_indices], "expert")
        else:
            resize_event(connection, event_id, (start, end - HOUR), "expert")
        expected = summarize_events(connection)
    change_settings(database, "pump", rescore=True)
    assert run_job(database) == []
    assert run_query(database, summarize_events) == expected


@pytest.mark.parametrize("label_start", [0, -10])
def test_merge_keeps_a_fault_labelled_on_a_span_and_the_highest_peak(database, label_start):
    with database.write() as connection:
        pump = add_device(connection)
        first, last = add_event(connection, pump, at_hour(0), 2), add_event(connection, pump, at_hour(18), 2, peak=7)
        span = {"start": at_hour(label_start), "end": at_hour(2)}
        create_label(connection, NewLabel(device_id=pump, verdict="fault", author="day", **span))
        record_verdict(connection, [last], "false_alarm", "day", {})
        merge_events(connection, [first, last], "expert")
        assert (find_event(connection, first).verdict, get_event_sample(connection, first).peak) == ("fault", 7)


def undo_last_edit(connection, event_id):
    undo_edit(connection, event_id, find_last_edit(connection, find_event(connection, event_id)).id, "expert")


def test_undo_reverts_resize_split_and_merge_in_reverse_order(database):
    def read_state():
        labels = sorted((label.start, label.verdict, label.note) for label in list_current_labels(connection, pump))
        return list_newest_events(connection, EventFilter()), summarize_labels(connection), labels

    with database.write() as connection:
        pump = add_device(connection)
        first, last = (
            add_event(connection, pump, at_hour(0), 4),
            add_event(connection, pump, at_hour(8), 2, ongoing=True),
        )
        record_verdict(connection, [first], "fault", "day", {"note": "Leak"})
        record_verdict(connection, [last], "unsure", "day", {"note": "Again?"})
        states = [read_state()]
        resize_event(connection, first, (at_hour(1), at_hour(5)), "expert")
        states.append(read_state())
        middle = split_event(connection, first, at_hour(3), "expert")
        states.append(read_state())
        merge_events(connection, [middle, last], "expert")
        with pytest.raises(Refusal, match="Undo that edit first"):
            undo_last_edit(connection, first)
        for event_id, expected_state in zip((last, middle, first), reversed(states), strict=True):
            undo_last_edit(connection, event_id)
            assert read_state() == expected_state
        assert find_last_edit(connection, find_event(connection, middle)) is None


@pytest.mark.parametrize("edit", ["resize", "split"])
def test_edited_outage_keeps_its_other_devices_out_of_the_queue(site, edit):
    for name in ("a", "b", "c"):
        load_readings(site, drop_period(make_pump_readings(6), get_time(4), 10), name)
    assert run_job(site) == []
    [primary_id] = read_export(site, "events", status="candidate")["id"].tolist()
    with site.write() as connection:
        record_verdict(connection, [primary_id], "expected", "day", {})
        if edit == "resize":
            resize_event(connection, primary_id, (get_time(4, 4), get_time(4, 6)), "expert")
        else:
            split_event(connection, primary_id, get_time(4, 4), "expert")
    change_settings(site, rescore=True)
    assert run_job(site) == []
    assert read_export(site, "events", status="candidate").empty

"""Cases: how events open and join them, changes to them, replaced parts and recovery."""

from datetime import date

import pytest

from monitor.core.time import DAY, get_current_time
from monitor.errors import Refusal
from monitor.review.cases import change_case
from monitor.review.edit_history import undo_edit
from monitor.review.editing import merge_events, resize_event
from monitor.review.recovery import assess_recovery
from monitor.review.verdicts import record_verdict, undo_verdicts
from monitor.storage.cases import CaseFilter, find_case, get_case_events, list_cases
from monitor.storage.event_queries import find_event
from monitor.storage.event_statuses import refresh_event_statuses
from tests.support.events import add_device, add_event, at_hour
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    get_time,
    label_span,
    make_pump_readings,
    on_sqlite,
    read_export,
    run_query,
    run_statement,
    select_before,
)


def add_flow_event(connection, day, direction="below", **values):
    signals = [{"signal": "flow", "share": 1, "direction": direction}]
    event_id = add_event(connection, 1, at_hour(24 * day), 5, **{"signals": signals} | values)
    refresh_event_statuses(connection, 1, at_hour(24 * day))
    return event_id


def get_status_and_case(connection, event_id):
    event = find_event(connection, event_id)
    return event.status, event.case_id


@pytest.fixture
def connection(database):
    """A transaction in which event 1, of day 5, is a fault that has opened case 1."""
    with database.write() as connection:
        add_device(connection)
        record_verdict(connection, [add_flow_event(connection, 5)], "fault", "day", {"work_order": "WO-1"})
        yield connection


@pytest.mark.parametrize(
    ("day", "values", "joins"),
    [
        (9, {}, True),
        (2, {}, False),
        (40, {}, False),
        (9, {"direction": "above"}, False),
        (9, {"severity": "high"}, False),
        (9, {"detectors": ["limits"]}, False),
        (9, {"signals": [{"signal": "heat", "direction": "below"}]}, False),
    ],
)
def test_only_a_later_repeat_that_is_no_worse_joins_the_case(connection, day, values, joins):
    event_id = add_flow_event(connection, day, **values)
    assert get_status_and_case(connection, event_id) == (("set_aside", 1) if joins else ("candidate", None))


def test_undone_verdict_returns_repeats_and_deletes_only_an_unchanged_case(connection):
    repeat_id = add_flow_event(connection, 9)
    undo_verdicts(connection, [1], "day")
    assert {get_status_and_case(connection, event_id) for event_id in (1, repeat_id)} == {("candidate", None)}
    assert list_cases(connection, CaseFilter()) == []

    record_verdict(connection, [1], "fault", "day", {})
    change_case(connection, 2, {"owner": "night"}, "day")
    record_verdict(connection, [1], "false_alarm", "day", {})
    assert get_status_and_case(connection, repeat_id) == ("candidate", None)
    record_verdict(connection, [1], "fault", "day", {})
    assert get_status_and_case(connection, repeat_id) == ("set_aside", 2)


def test_event_after_repair_is_queued_and_its_confirmation_reopens_the_case(connection):
    before_id, after_id = add_flow_event(connection, 9), add_flow_event(connection, 15)
    change_case(connection, 1, {"state": "repaired", "repaired_at": at_hour(24 * 12)}, "day")
    assert get_status_and_case(connection, before_id) == ("set_aside", 1)
    assert get_status_and_case(connection, after_id) == ("candidate", None)
    record_verdict(connection, [after_id], "fault", "night", {})
    case = find_case(connection, 1)
    assert (case.state, case.repaired_at, case.history[-1]["author"]) == ("open", None, "night")


def test_cancelling_returns_repeats_and_merging_keeps_the_case(connection):
    earlier_id, repeat_id = add_flow_event(connection, 1), add_flow_event(connection, 9)
    merged_id = merge_events(connection, [earlier_id, 1], "expert")
    [case] = list_cases(connection, CaseFilter())
    assert [event.id for event in get_case_events(connection, [case])[1]] == [merged_id, repeat_id]
    change_case(connection, 1, {"state": "cancelled"}, "day")
    assert get_status_and_case(connection, repeat_id) == ("candidate", None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"title": " "}, "needs a title"),
        ({"repaired_at": at_hour(200)}, "The case is open, so it has no repair"),
        ({"state": "repaired", "repaired_at": at_hour(0)}, "before the case's first event"),
        ({"state": "repaired", "repaired_at": get_current_time() + DAY}, "in the future"),
        ({"state": "repaired", "replaced_signals": ["flwo"]}, "no signal 'flwo'"),
    ],
)
@on_sqlite
def test_rejects_invalid_change(connection, changes, message):
    with pytest.raises(Refusal, match=message):
        change_case(connection, 1, changes, "day")


def test_export_lists_cases_and_their_repeats_but_no_case_for_a_label_on_a_span(database):
    with database.write() as connection:
        add_device(connection)
        event_ids = [add_flow_event(connection, day) for day in (1, 5, 9)]
    label_span(database, at_hour(24), at_hour(29))
    run_statement(database, record_verdict, [event_ids[1]], "fault", "day", {"cause": "Worn seal"})
    run_statement(database, change_case, 1, {"due": date(2025, 4, 1), "state": "ordered", "owner": "night"}, "day")
    [case] = read_export(database, "cases").itertuples()
    assert (case.title, case.state, case.owner, case.due, case.events) == (
        "Worn seal",
        "ordered",
        "night",
        "2025-04-01",
        "2;3",
    )
    assert read_export(database, "events")["set_aside"].fillna("").tolist() == ["", "", "Repeat in case 1"]


def repair_overheating(site, readings, **changes):
    """Confirm the event of day 30, record a repair on day 32, and return the recovery after all `readings`."""
    analyse_readings(site, select_before(readings, get_time(33)))
    run_statement(site, record_verdict, [1], "fault", "day", {})
    run_statement(site, change_case, 1, {"state": "repaired", "repaired_at": get_time(32), **changes}, "day")
    analyse_readings(site, readings)
    case = run_query(site, find_case, 1)
    return run_query(site, assess_recovery, case, run_query(site, get_case_events, [case])[1])


@on_sqlite
@pytest.mark.parametrize(
    ("days", "fault_hours", "result"), [(33, 48, "pending"), (36, 48, "recovered"), (36, 999, "not recovered")]
)
def test_recovery_compares_signal_after_repair_with_the_fault(site, days, fault_hours, result):
    recovery = repair_overheating(site, add_overheating(make_pump_readings(days), get_time(30), fault_hours))
    assert recovery.result == result
    if result != "pending":
        [heat] = recovery.signals[:1]
        assert (heat.signal, heat.during) == ("heat", pytest.approx(12, abs=0.5))
        assert heat.after == pytest.approx(0 if result == "recovered" else 12, abs=0.5)


@on_sqlite
@pytest.mark.parametrize(("replaced_signals", "is_relearned"), [(["heat"], True), (["pressure"], False)])
def test_replaced_part_relearns_only_its_signals(site, replaced_signals, is_relearned):
    readings = add_overheating(make_pump_readings(58), get_time(30), 48)
    readings["heat"] -= 3 * (readings.index >= get_time(32))  # the new part runs cooler
    repair_overheating(site, readings, replaced_signals=replaced_signals)
    scores = read_export(site, "scores", detector="relation")
    assert scores.loc[scores["timestamp"] >= get_time(50), "alarm"].mean() == pytest.approx(1 - is_relearned, abs=0.02)


def test_undone_edit_keeps_a_case_that_was_opened_after_it(connection):
    event_id = add_flow_event(connection, 20, "above")
    resize_event(connection, event_id, (at_hour(480), at_hour(490)), "expert")
    record_verdict(connection, [event_id], "fault", "day", {})
    undo_edit(connection, event_id, 1, "expert")
    assert get_status_and_case(connection, event_id) == ("reviewed", 2)

from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor.auth.accounts import create_account
from monitor.core.enums import Role
from monitor.core.models import NewLabel
from monitor.core.time import DAY, get_current_time
from monitor.errors import Refusal
from monitor.review.verdicts import (
    assign_events,
    list_event_labels,
    list_undoable_label_ids,
    record_verdict,
    shelve_device,
    undo_verdicts,
    withdraw_verdict,
)
from monitor.storage.checkpoints import list_pending_changes
from monitor.storage.devices import update_device
from monitor.storage.event_counts import get_active_fault_ids
from monitor.storage.event_queries import EventFilter, count_events, find_event
from monitor.storage.events import merge_events_into
from monitor.storage.label_queries import list_current_labels
from monitor.storage.labels import create_label
from tests.support.events import add_device, add_event, at_hour
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    get_time,
    make_pump_readings,
    on_sqlite,
    read_export,
    run_query,
    run_statement,
    select_before,
)


@pytest.fixture
def event_id(database):
    with database.write() as connection:
        return add_event(connection, add_device(connection), at_hour(0), 5)


def submit_verdict(database, event_id, verdict, author="day", **details):
    with database.write() as connection:
        return record_verdict(connection, [event_id], verdict, author, details)


def read_event_and_labels(database, event_id):
    with database.read() as connection:
        event = find_event(connection, event_id)
        return event, [(label.author, label.verdict, label.note) for label in list_event_labels(connection, event)]


def test_undo_reverts_one_verdict_at_a_time(database, event_id):
    first_ids = submit_verdict(database, event_id, "fault", note="Leak", cause="Seal")
    second_ids = submit_verdict(database, event_id, "expected", note="A test")
    assert submit_verdict(database, event_id, "expected") == []
    assert read_event_and_labels(database, event_id)[1] == [("day", "expected", "A test")]
    with database.write() as connection, pytest.raises(Refusal, match="changed since"):
        undo_verdicts(connection, first_ids, "day")
    for label_ids, expected_labels, status, cause in (
        (second_ids, [("day", "fault", "Leak")], "reviewed", "Seal"),
        (first_ids, [], "candidate", ""),
    ):
        with database.write() as connection:
            undo_verdicts(connection, label_ids, "day")
        event, labels = read_event_and_labels(database, event_id)
        assert (labels, event.status, event.cause) == (expected_labels, status, cause)


def test_concurrent_verdicts_leave_one_label_per_author(database, event_id):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda author: submit_verdict(database, event_id, "fault", author), "aabbcc"))
    assert sorted(read_event_and_labels(database, event_id)[1]) == [(author, "fault", "") for author in "abc"]


def test_event_is_disputed_while_authors_disagree(database, event_id):
    submit_verdict(database, event_id, "false_alarm")
    for verdict, disputed in (("fault", True), ("unsure", False), ("expected", True), ("normal", False)):
        submit_verdict(database, event_id, verdict, "night")
        assert read_event_and_labels(database, event_id)[0].disputed == disputed


def test_verdict_follows_a_merge_and_is_atomic_if_an_event_was_deleted(database, event_id):
    with database.write() as connection:
        merged_id = add_event(connection, 1, at_hour(7), 1)
        merge_events_into(connection, event_id, [merged_id])
    with pytest.raises(Refusal, match="nothing was saved"), database.write() as connection:
        record_verdict(connection, [event_id, 99], "fault", "day", {})
    assert read_event_and_labels(database, event_id)[1] == []
    submit_verdict(database, merged_id, "fault")
    assert read_event_and_labels(database, event_id)[1] == [("day", "fault", "")]


def test_verdict_does_not_replace_the_authors_span_label(database, event_id):
    with database.write() as connection:
        create_label(connection, NewLabel(device_id=1, start=at_hour(1), end=at_hour(2), verdict="fault", author="day"))
    submit_verdict(database, event_id, "fault")
    with database.read() as connection:
        assert [(label.start, label.end) for label in list_current_labels(connection, 1)] == [
            (at_hour(1), at_hour(2)),
            (at_hour(0), at_hour(5)),
        ]


def test_shelving_requires_a_reason_and_a_valid_expiry_and_then_expires(database, event_id):
    unshelved_filter = EventFilter(exclude_shelved=True)
    with database.write() as connection:
        for until, reason in (
            (get_current_time() + DAY, " "),
            (get_current_time() - DAY, "Overhaul"),
            (get_current_time() + 400 * DAY, "Overhaul"),
        ):
            with pytest.raises(Refusal):
                shelve_device(connection, 1, until, reason, "day")
        shelve_device(connection, 1, get_current_time() + DAY, "Overhaul", "day")
        assert count_events(connection, unshelved_filter) == 0
        update_device(connection, 1, shelved_until=get_current_time() - DAY)
        assert count_events(connection, unshelved_filter) == 1


@pytest.mark.parametrize(("later_verdict", "disputed"), [("unsure", False), ("false_alarm", True)])
def test_later_verdict_of_another_author_does_not_override_fault(database, later_verdict, disputed):
    with database.write() as connection:
        event_id = add_event(connection, add_device(connection), get_current_time() - DAY, 23, ongoing=True)
        update_device(connection, 1, last_reading=get_current_time())
    submit_verdict(database, event_id, "fault", cause="Seal")
    submit_verdict(database, event_id, later_verdict, "night", cause="Noise")
    [row] = read_export(database, "events").itertuples()
    assert (row.verdict, row.disputed, read_event_and_labels(database, event_id)[0].cause) == (
        "fault",
        disputed,
        "Seal",
    )
    assert run_query(database, get_active_fault_ids) == {1: event_id}


@on_sqlite
def test_dismissal_does_not_end_a_confirmed_ongoing_event(site):
    readings = add_overheating(make_pump_readings(33), get_time(30), 100)
    analyse_readings(site, select_before(readings, get_time(31)))
    [event_id] = read_export(site, "events")["id"].tolist()
    submit_verdict(site, event_id, "fault")
    submit_verdict(site, event_id, "false_alarm", "night")
    analyse_readings(site, readings)
    assert read_export(site, "events")[["id", "ongoing", "verdict"]].values.tolist() == [[event_id, True, "fault"]]


@on_sqlite
def test_changed_verdict_queues_a_pending_change(site):
    analyse_readings(site, add_overheating(make_pump_readings(33), get_time(30)))
    submit_verdict(site, 1, "fault")
    assert run_query(site, list_pending_changes, 1) == []
    submit_verdict(site, 1, "false_alarm")
    assert len(run_query(site, list_pending_changes, 1)) == 1


def test_withdrawal_removes_only_the_authors_verdict_and_can_be_undone(database, event_id):
    fault_ids = submit_verdict(database, event_id, "fault")
    submit_verdict(database, event_id, "unsure", "night")
    withdrawal_ids = run_statement(database, withdraw_verdict, event_id, "day")
    assert read_event_and_labels(database, event_id)[1] == [("night", "unsure", "")]
    assert run_query(database, list_undoable_label_ids, fault_ids + withdrawal_ids) == withdrawal_ids
    run_statement(database, undo_verdicts, withdrawal_ids, "day")
    assert read_event_and_labels(database, event_id)[0].verdict == "fault"


def test_assignee_must_be_an_account_that_may_review(database, event_id):
    with database.write() as connection:
        for name, role in (("Admin", Role.ADMIN), ("guest", Role.VIEWER)):
            create_account(connection, name, "a long test password", role, "test")
        for name, message in (("nobody", "no account 'nobody'"), ("guest", "cannot review")):
            with pytest.raises(Refusal, match=message):
                assign_events(connection, [event_id], "assignee", name)
        assign_events(connection, [event_id], "assignee", "admin")
        assert find_event(connection, event_id).assignee == "Admin"

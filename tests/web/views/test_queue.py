import pytest

from monitor.review.verdicts import record_verdict
from monitor.storage.event_queries import EventFilter
from monitor.web.site import read_site_snapshot
from monitor.web.views.review.queue import read_queue_snapshot
from monitor.web.views.review.queue_filters import OLDER_SCOPE, QueueSelection
from tests.support.events import add_device, add_event, at_hour


def test_snapshot_keeps_order_and_skips_events_reviewed_by_others(database):
    with database.write() as connection:
        pump_id = add_device(connection)
        old = add_event(connection, pump_id, at_hour(24), 1)
        first, second, third = (
            add_event(connection, pump_id, at_hour(600 + 9 * index), 1, priority=9 - index) for index in range(3)
        )
        candidates, site = EventFilter(statuses=["candidate"]), read_site_snapshot(connection)
        assert read_queue_snapshot(connection, QueueSelection(candidates, OLDER_SCOPE), site).ids == [old]
        snapshot = read_queue_snapshot(connection, QueueSelection(candidates), site)
        add_event(connection, pump_id, at_hour(700), 1, priority=99)
        record_verdict(connection, [second], "fault", "night", {})
        assert (snapshot.ids, snapshot.count_new_events(connection)) == ([first, second, third], 1)
        assert [snapshot.find_next_matching_id(connection, event_id) for event_id in (first, third, old)] == [
            third,
            first,
            first,
        ]


@pytest.fixture
def connection(database):
    """A transaction with four events in order of rank. Events 1 and 3 show the same problem on two devices."""
    with database.write() as connection:
        pump, fan = add_device(connection), add_device(connection, "fan", label="Lüfter")
        rows = [(pump, "Öl_1", "above"), (pump, "Öl_1", "below"), (fan, "Öl_1", "above"), (fan, "Öl_10", "above")]
        for index, (device_id, signal, direction) in enumerate(rows):
            values = {"signals": [{"signal": signal, "direction": direction}], "sentence": f"{signal} is {direction}"}
            add_event(connection, device_id, at_hour(600 + 9 * index), 1, priority=9 - index, **values)
        yield connection


def test_grouping_makes_events_of_one_problem_adjacent(connection):
    snapshot = read_queue_snapshot(
        connection, QueueSelection(EventFilter(), is_grouped=True), read_site_snapshot(connection)
    )
    assert (snapshot.ids, snapshot.groups) == ([1, 3, 2, 4], [[1, 3], [2], [4]])


def test_search_matches_signal_description_device_and_label_text(connection):
    record_verdict(connection, [2], "unsure", "day", {"work_order": "WO-17"})
    for criteria, expected_ids in (
        ({"signals": ["Öl_1"]}, [1, 2, 3]),
        ({"search_text": "öl_1 ABOVE lüfter"}, [3, 4]),
        ({"search_text": "wo-17"}, [2]),
        ({"search_text": "%"}, []),
    ):
        selection = QueueSelection(EventFilter(**criteria))
        assert read_queue_snapshot(connection, selection, read_site_snapshot(connection)).ids == expected_ids

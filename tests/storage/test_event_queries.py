from monitor.core.time import DAY, get_current_time
from monitor.review.verdicts import shelve_device
from monitor.storage.event_queries import (
    EventFilter,
    count_events,
    find_event,
    list_events_by_ids,
    list_newest_events,
    list_ranked_event_ids,
)
from monitor.storage.events import merge_events_into
from tests.support.events import add_device, add_event, at_hour


def test_ranks_ongoing_events_first_then_by_priority(database):
    with database.write() as connection:
        pump = add_device(connection)
        low_priority, high_priority = (
            add_event(connection, pump, at_hour(10 * priority), 2, priority=priority) for priority in (1, 9)
        )
        ongoing = add_event(connection, pump, at_hour(0), 2, priority=0, ongoing=True)
        assert list_ranked_event_ids(connection, EventFilter(), 10) == [ongoing, high_priority, low_priority]
        assert [event.id for event in list_newest_events(connection, EventFilter(), 1, offset=1)] == [low_priority]


def test_filter_fields_select_the_expected_events(database):
    with database.write() as connection:
        pump, fan = add_device(connection, area="North"), add_device(connection, "fan", label="Roof fan")
        old = add_event(connection, pump, at_hour(0), 10, kind="data", assignee="day shift")
        new = add_event(connection, pump, at_hour(20), 10, severity="high", status="set_aside")
        ongoing = add_event(connection, fan, at_hour(0), 5, ongoing=True, disputed=True)
        shelve_device(connection, fan, get_current_time() + DAY, "Overhaul", "day shift")
        for event_filter, expected_ids in [
            (EventFilter(device_ids=[fan]), {ongoing}),
            (EventFilter(areas=["North"]), {old, new}),
            (EventFilter(kinds=["data"]), {old}),
            (EventFilter(severities=["high"]), {new}),
            (EventFilter(statuses=["candidate"]), {old, ongoing}),
            (EventFilter(assignee="day shift"), {old}),
            (EventFilter(disputed=True), {ongoing}),
            (EventFilter(exclude_shelved=True), {old, new}),
            (EventFilter(open_after=at_hour(10)), {new, ongoing}),
            (EventFilter(closed_by=at_hour(10)), {old}),
            (EventFilter(overlapping=(at_hour(5), at_hour(20))), {old}),
            (EventFilter(overlapping=(at_hour(10), None)), {new}),
            (EventFilter(overlapping=(None, at_hour(20))), {old, ongoing}),
            (EventFilter(started_in=(at_hour(1), at_hour(21))), {new}),
        ]:
            assert set(list_ranked_event_ids(connection, event_filter, 10)) == expected_ids, event_filter
            assert count_events(connection, event_filter) == len(expected_ids)
        assert [event.device_title for event in list_events_by_ids(connection, [ongoing, old])] == ["Roof fan", "pump"]


def test_merged_event_is_unlisted_and_resolves_to_its_merge_target(database):
    with database.write() as connection:
        pump = add_device(connection)
        target, merged = add_event(connection, pump, at_hour(0), 9), add_event(connection, pump, at_hour(5), 2)
        merge_events_into(connection, target, [merged])
        assert list_ranked_event_ids(connection, EventFilter(), 10) == [target]
        assert find_event(connection, merged).id == target
        assert [find_event(connection, unknown_id) for unknown_id in (0, 99, 2**70)] == [None] * 3

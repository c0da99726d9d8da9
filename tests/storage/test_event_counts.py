from monitor.core.time import DAY, HOUR, get_current_time
from monitor.review.verdicts import record_verdict
from monitor.storage.event_counts import (
    CandidateCounts,
    EventCounts,
    get_candidate_counts,
    get_event_counts,
)
from monitor.storage.event_queries import EventFilter
from tests.support.events import add_device, add_event, at_hour


def test_same_day_counts_exclude_historical_events_and_those_not_yet_due(database):
    with database.write() as connection:
        pump = add_device(connection)

        def add_live_event(age, reviewed_after=None):
            start = get_current_time() - age
            event_id = add_event(connection, pump, start, 1, created_at=start + HOUR)
            if reviewed_after:
                record_verdict(connection, [event_id], "fault", "day", {"created_at": start + reviewed_after})
            return event_id

        same_day_id = add_live_event(9 * DAY, 20 * HOUR)
        add_live_event(7 * DAY, 30 * HOUR)
        add_live_event(5 * DAY)
        add_live_event(3 * HOUR)
        record_verdict(connection, [add_event(connection, pump, at_hour(0), 1)], "false_alarm", "day", {})
        record_verdict(connection, [add_event(connection, pump, at_hour(5), 1)], "unsure", "day", {})
        add_event(connection, pump, at_hour(9), 1, status="set_aside", set_aside="Maintenance")
        record_verdict(
            connection, [same_day_id], "fault", "day", {"note": "Days later", "created_at": get_current_time()}
        )
        assert get_event_counts(connection, EventFilter()) == {
            pump: EventCounts(events=6, reviewed=4, decided=3, false_alarms=1, due=3, same_day=1)
        }
        assert get_candidate_counts(connection) == {pump: CandidateCounts(2, 0, 0)}

from monitor.core.models import NewLabel
from monitor.review.verdicts import record_verdict
from monitor.storage.label_queries import (
    LabelFilter,
    count_labels,
    get_label_by_id,
    list_label_conflicts,
    list_label_versions,
    list_newest_labels,
    list_recent_label_values,
)
from monitor.storage.labels import create_label, revise_label
from tests.support.events import add_device, add_event, at_hour


def add_span_label(connection, start, end, verdict, author="day", **details):
    label = NewLabel(device_id=1, start=at_hour(start), end=at_hour(end), verdict=verdict, author=author, **details)
    return create_label(connection, label)


def test_lists_contain_current_versions_and_any_version_id_gives_the_history(database):
    with database.write() as connection:
        add_device(connection, area="North")
        first, other = (
            add_span_label(connection, 0, 2, "fault", cause="Seal"),
            add_span_label(connection, 5, 6, "normal"),
        )
        second = revise_label(connection, get_label_by_id(connection, first), "day", verdict="expected")
        for label_filter, expected_ids in [
            (LabelFilter(), [second, other]),
            (LabelFilter(verdicts=["fault", "normal"]), [other]),
            (LabelFilter(overlapping=(at_hour(1), at_hour(5))), [second]),
            (LabelFilter(areas=["North"]), [second, other]),
            (LabelFilter(areas=["South"]), []),
            (LabelFilter([2]), []),
        ]:
            assert [label.id for label in list_newest_labels(connection, label_filter)] == expected_ids
            assert count_labels(connection, label_filter) == len(expected_ids)
        assert list_label_versions(connection, first) == list_label_versions(connection, second)
        assert [label.verdict for label in list_label_versions(connection, first)] == ["fault", "expected"]
        assert list_label_versions(connection, 99) == []
        assert list_recent_label_values(connection, "cause") == ["Seal"]


def test_conflicts_are_overlapping_labels_whose_authors_disagree(database):
    with database.write() as connection:
        event_id = add_event(connection, add_device(connection), at_hour(40), 2)
        conflicting_ids = {
            add_span_label(connection, 0, 4, "fault"),
            add_span_label(connection, 3, 6, "normal", "night"),
        }
        for start, verdict, author in ((10, "unsure", "night"), (20, "false_alarm", "night"), (30, "fault", "day")):
            add_span_label(connection, start, start + 2, "normal")
            add_span_label(connection, start, start + 2, verdict, author)
        record_verdict(connection, [event_id], "fault", "day", {})
        add_span_label(connection, 40, 42, "normal", "night")  # omitted, because it makes the event disputed
        assert [{label.id, other.id} for label, other in list_label_conflicts(connection, 10)] == [conflicting_ids]

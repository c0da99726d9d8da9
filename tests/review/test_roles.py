import pytest

from monitor.core.enums import Role
from monitor.core.models import NewLabel
from monitor.core.time import DAY, get_current_time
from monitor.errors import ForbiddenError
from monitor.review.editing import merge_events, resize_event, split_event
from monitor.review.verdicts import assign_events, record_verdict, shelve_device, undo_verdicts, unshelve_device
from monitor.storage.database import Actor, Database
from monitor.storage.label_queries import get_label_by_id
from monitor.storage.labels import create_label, revise_label
from monitor.transfer.imports import import_label_file
from tests.support.events import add_device, add_event, at_hour

DEVICE_ID = 1
FIRST_EVENT_ID, SECOND_EVENT_ID = 1, 2
DAY_LABEL_ID, NIGHT_LABEL_ID = 1, 2  # by the authors "day" and "night"; every action is performed by "day"
LABEL_CSV = b"device,start,end,verdict\npump,2025-03-04T00:00Z,2025-03-05T00:00Z,fault\n"
SPAN_LABEL = NewLabel(device_id=DEVICE_ID, start=at_hour(50), end=at_hour(60), verdict="fault", author="day")
ACTIONS = {
    "record a verdict": (
        Role.REVIEWER,
        lambda connection: record_verdict(connection, [SECOND_EVENT_ID], "fault", "day", {}),
    ),
    "add a note": (
        Role.REVIEWER,
        lambda connection: record_verdict(connection, [FIRST_EVENT_ID], "fault", "day", {"note": "Leak"}),
    ),
    "undo": (Role.REVIEWER, lambda connection: undo_verdicts(connection, [DAY_LABEL_ID], "day")),
    "withdraw one's own": (
        Role.REVIEWER,
        lambda connection: revise_label(connection, get_label_by_id(connection, DAY_LABEL_ID), "day", verdict=None),
    ),
    "assign": (Role.REVIEWER, lambda connection: assign_events(connection, [FIRST_EVENT_ID], "assignee", "night")),
    "shelve": (
        Role.REVIEWER,
        lambda connection: shelve_device(connection, DEVICE_ID, get_current_time() + DAY, "Overhaul", "day"),
    ),
    "unshelve": (Role.REVIEWER, lambda connection: unshelve_device(connection, DEVICE_ID, "day")),
    "undo another's": (Role.EXPERT, lambda connection: undo_verdicts(connection, [NIGHT_LABEL_ID], "day")),
    "withdraw another's": (
        Role.EXPERT,
        lambda connection: revise_label(connection, get_label_by_id(connection, NIGHT_LABEL_ID), "day", verdict=None),
    ),
    "label a span": (Role.EXPERT, lambda connection: create_label(connection, SPAN_LABEL)),
    "import": (Role.EXPERT, lambda connection: import_label_file(connection, "labels.csv", LABEL_CSV, "day")),
    "resize": (
        Role.EXPERT,
        lambda connection: resize_event(connection, SECOND_EVENT_ID, (at_hour(10), at_hour(12)), "day"),
    ),
    "split": (Role.EXPERT, lambda connection: split_event(connection, SECOND_EVENT_ID, at_hour(12), "day")),
    "merge": (Role.EXPERT, lambda connection: merge_events(connection, [FIRST_EVENT_ID, SECOND_EVENT_ID], "day")),
}


@pytest.fixture(scope="module")
def reviewed_database(tmp_path_factory):
    database = Database(tmp_path_factory.mktemp("roles") / "plant.db")
    with database.write() as connection:
        device_id = add_device(connection)
        add_event(connection, device_id, at_hour(0), 5)
        add_event(connection, device_id, at_hour(10), 5)
        for author in ("day", "night"):
            record_verdict(connection, [FIRST_EVENT_ID], "fault", author, {})
    yield database
    database.close()


@pytest.mark.parametrize("action", ACTIONS)
def test_action_requires_exactly_its_role(reviewed_database, action):
    role, run_action = ACTIONS[action]
    with (
        reviewed_database.with_actor(Actor("day", Role(role - 1))).write() as connection,
        pytest.raises(ForbiddenError),
    ):
        run_action(connection)
    with reviewed_database.with_actor(Actor("day", role)).write() as connection:
        run_action(connection)
        connection.rollback()

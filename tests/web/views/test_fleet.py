from monitor.core.time import DAY, HOUR, WEEK, floor_time, get_current_time
from monitor.review.verdicts import record_verdict
from monitor.storage import schema
from monitor.storage.device_registration import register_readings
from monitor.storage.devices import update_device
from monitor.storage.event_queries import list_events_by_ids
from monitor.web.site import read_site_snapshot
from monitor.web.views.fleet.heat_map import build_heat_map
from monitor.web.views.fleet.rows import build_fleet_export, list_fleet_rows, summarize_fleet
from tests.support.events import add_device, add_event, at_hour


def test_event_open_at_end_of_old_data_is_not_active(database):
    with database.write() as connection:
        pump_id = add_device(connection)
        ids = [
            add_event(connection, pump_id, start, 2, ongoing=True)
            for start in (at_hour(0), get_current_time() - 3 * HOUR)
        ]
        assert [event.is_active for event in list_events_by_ids(connection, ids)] == [False, True]
        summary = summarize_fleet(list_fleet_rows(connection, read_site_snapshot(connection)))
    assert (summary.candidates, summary.ongoing_candidates) == (2, 1)


def test_device_with_active_confirmed_fault_is_listed_first(database):
    with database.write() as connection:
        backlog_device, faulty_device, healthy_device = (
            register_readings(connection, name, {}, at_hour(0), get_current_time(), live=False)
            for name in ("a", "b", "c")
        )
        add_event(connection, backlog_device, at_hour(0), 2, severity="high")
        fault_event, expected_event = (
            add_event(connection, device_id, get_current_time() - 3 * HOUR, 3, ongoing=True)
            for device_id in (faulty_device, healthy_device)
        )
        record_verdict(connection, [fault_event], "fault", "day", {})
        record_verdict(connection, [expected_event], "expected", "day", {})
        rows = list_fleet_rows(connection, read_site_snapshot(connection))
    assert [(row.device.id, row.fault_id) for row in rows] == [
        (faulty_device, fault_event),
        (backlog_device, None),
        (healthy_device, None),
    ]
    assert summarize_fleet(rows).open_cases == 1
    assert build_fleet_export(rows)["fault_going_on"].tolist() == [True, False, False]


def test_heat_map_shows_highest_severity_and_marks_unmonitored_days(database):
    with database.write() as connection:
        pump_id = add_device(connection)
        add_event(connection, pump_id, at_hour(28 * 24 + 20), 8, severity="low")
        add_event(connection, pump_id, at_hour(29 * 24 + 9), 1, severity="high")
        record_verdict(connection, [add_event(connection, pump_id, at_hour(27 * 24), 1)], "false_alarm", "day", {})
        site = read_site_snapshot(connection)
        cells = build_heat_map(connection, site, list_fleet_rows(connection, site))[pump_id]
    assert [(cell.event_count, cell.css_class) for cell in cells[-4:-1]] == [
        (0, "unmonitored"),
        (1, "low"),
        (2, "high"),
    ]


def test_learning_device_with_references_is_monitored_by_its_sisters(database):
    hour = floor_time(get_current_time(), HOUR)
    with database.write() as connection:
        for name, references in (("with sisters", b"[]"), ("alone", None)):
            device_id = register_readings(connection, name, {}, hour - DAY, hour, live=False)
            update_device(connection, device_id, state="learning", latest_hour=hour)
            row = {"device_id": device_id, "week": floor_time(hour - HOUR, WEEK), "type_name": "", "history": b"{}"}
            connection.execute(schema.comparisons.insert(), row | {"type_references": references})
        rows = list_fleet_rows(connection, read_site_snapshot(connection))
    assert {row.device.name: row.state for row in rows} == {"with sisters": "monitored by sisters", "alone": "learning"}
    assert (summarize_fleet(rows).monitored, summarize_fleet(rows).learning) == (1, 1)

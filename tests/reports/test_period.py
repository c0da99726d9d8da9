"""The period report, the hours by state that it counts, and the pages' label export."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitor.configuration import configure_device
from monitor.core import names
from monitor.core.arrays import make_hour_index
from monitor.core.enums import State
from monitor.core.local_time import TimeFormatter
from monitor.core.models import Checkpoint, NewLabel
from monitor.core.time import HOUR
from monitor.reports.metrics import list_metrics
from monitor.reports.period import build_period_report, get_previous_period
from monitor.review.cases import change_case
from monitor.review.verdicts import record_verdict
from monitor.storage.checkpoints import save_checkpoints
from monitor.storage.devices import get_device_by_id, update_device
from monitor.storage.hourly_states import count_state_hours, read_hourly_states
from monitor.storage.label_queries import LabelFilter
from monitor.storage.labels import create_label
from monitor.storage.series import write_series
from monitor.transfer.imports import import_label_file
from monitor.transfer.page_exports import build_labels_frame, serialize_csv
from monitor.transfer.period_report import render_period_report
from monitor.transfer.workbook import serialize_workbook
from tests.support.commands import get_cli_error, get_cli_output
from tests.support.events import add_device, add_event, at_hour
from tests.support.pumps import change_settings, read_export


def add_device_with_states(connection, name, states, step_minutes=60):
    end = at_hour(len(states) * step_minutes / 60)
    device_id = add_device(connection, name, first_hour=at_hour(0), latest_hour=end, step_minutes=step_minutes)
    device = get_device_by_id(connection, device_id)
    frame = pd.DataFrame({"state": np.float32(states)}, make_hour_index(at_hour(0), end, device.step))
    write_series(connection, device, names.STATES, frame)
    return device


def test_state_hour_counts_match_hourly_states(database):
    rng, edges = np.random.default_rng(0), [at_hour(0), at_hour(30), at_hour(700), at_hour(1500)]
    with database.write() as connection:
        devices = [add_device_with_states(connection, str(step), rng.integers(6, size=1200), step) for step in (60, 15)]
        # The hours after 1,200 are resampled, and have no stored state.
        devices[0] = replace(devices[0], latest_hour=at_hour(1400))
        save_checkpoints(connection, devices[0].id, {"peaks": Checkpoint(at_hour(600), "It broke")})
        for device, device_hours in zip(devices, count_state_hours(connection, devices, edges), strict=True):
            for start, end, hours in zip(edges, edges[1:], device_hours, strict=False):
                states = read_hourly_states(connection, device, start, end)
                assert hours.tolist() == (np.bincount(states, minlength=len(State)) * (device.step / HOUR)).tolist()


def get_metric_values(report):
    return {metric.name: (metric.value, metric.previous_value) for metric in list_metrics(report)}


def add_stop(connection, start, hours, **values):
    return add_event(
        connection, 1, at_hour(start), hours, detectors=["operation"], signals=[{"signal": "flow"}], **values
    )


def test_compares_metrics_with_previous_period_only_if_that_was_monitored(database):
    with database.write() as connection:
        pump = add_device_with_states(connection, "pump", [State.LEARNING] * 50 + [State.SCORED] * 140)
        for start, verdict in ((10, "false_alarm"), (110, "fault"), (120, "fault"), (130, "false_alarm")):
            record_verdict(connection, [add_event(connection, pump.id, at_hour(start), 2)], verdict, "day", {})
        report = build_period_report(connection, (at_hour(100), at_hour(200)))
        assert get_metric_values(report) == {
            "Availability": (1, 1),
            "Downtime": (0, 0),
            "Faults": (2, 0),
            "Fault hours": (4, 0),
            "Open cases": (2, 0),
            "Warning time": (None, None),
            "Events": (3, 1),
            "Reviewed the same day": (None, None),
            "False alarms": (pytest.approx(1 / 3), 1),
            "Hours monitored": (0.9, 0.5),
        }
        assert report.hours_by_state == {"scored": 90, "no data": 10}
        for start in (0, 55):  # the period before has no data, or was spent learning
            early_report = build_period_report(connection, (at_hour(start), at_hour(start + 50)))
            assert {metric.comparison for metric in list_metrics(early_report)} == {"Nothing to compare with"}
        empty_report = build_period_report(connection, report.period, ["Nowhere"])
        assert "0 devices in Nowhere" in render_period_report(connection, empty_report, TimeFormatter("UTC"))
        html = render_period_report(connection, report, TimeFormatter("UTC"))
        assert "1 of 3 decided events" in html
        assert "href" not in html


@pytest.mark.parametrize(
    ("first_day", "last_day", "expected"),
    [
        ("2012-12-01", "2012-12-31", "November 2012"),
        ("2012-03-01", "2012-03-31", "February 2012"),
        ("2013-01-01", "2013-01-20", "1 Dec 2012 – 20 Dec 2012"),
        ("2012-04-01", "2012-06-30", "1 Jan 2012 – 31 Mar 2012"),
        ("2012-12-05", "2012-12-11", "28 Nov 2012 – 4 Dec 2012"),
    ],
)
def test_previous_period_follows_the_calendar(first_day, last_day, expected):
    time_formatter = TimeFormatter("Europe/Paris")
    period = time_formatter.get_day_span(date.fromisoformat(first_day), date.fromisoformat(last_day))
    assert time_formatter.format_date_range(get_previous_period(period, time_formatter)) == expected


def test_stop_counts_in_both_months_and_ends_the_warning_time(database, tmp_path):
    april_start = 29 * 24  # the hour of 1 April
    with database.write() as connection:
        states = [State.SCORED] * 600 + [State.OFF] * 140 + [State.SCORED] * 676
        update_device(connection, add_device_with_states(connection, "pump", states).id, last_reading=at_hour(1416))
        warning_id = add_event(connection, 1, at_hour(499), 5, signals=[{"signal": "flow", "direction": "below"}])
        record_verdict(connection, [warning_id, add_stop(connection, 600, 120)], "fault", "day", {"cause": "Seal"})
        record_verdict(connection, [add_stop(connection, 100, 9)], "false_alarm", "day", {})
        configure_device(connection, 1, {"maintenance": [{"start": at_hour(720), "end": at_hour(800)}]}, "day")
        change_case(connection, 2, {"state": "repaired", "repaired_at": at_hour(720)}, "day")
        report = build_period_report(connection, (at_hour(april_start), at_hour(april_start + 720)))
    metrics = get_metric_values(report)
    assert [metrics[name] for name in ("Faults", "Fault hours", "Downtime", "Open cases", "Warning time")] == [
        (1, 2),
        (24, 101),
        (24, 96),
        (1, 2),
        (None, 50),  # 100 hours for the first case, and none for the stop
    ]
    assert metrics["Availability"] == pytest.approx((1 - 24 / 700, 1 - 96 / 696))
    assert [month.availability is None for _, month in report.trend] == [True] * 10 + [False] * 2
    assert read_export(database, "downtime")[["start", "end", "planned"]].to_numpy().tolist() == [
        [at_hour(600), at_hour(720), False],
        [at_hour(720), at_hour(740), True],
    ]

    options = ("report", "--db", database.location, "--out")
    get_cli_output(*options, tmp_path / "april.html")
    assert "April 2025, against March 2025" in (tmp_path / "april.html").read_text(encoding="utf-8")
    get_cli_output(*options, tmp_path / "march.xlsx", "--month", "2025-03", "--device", "pump")
    sheets = pd.read_excel(tmp_path / "march.xlsx", sheet_name=None, engine="calamine")
    assert (sheets["About"]["Period"][0], sheets["Devices"]["Unplanned downtime hours"][0]) == ("March 2025", 96)
    assert sheets["Events"]["Start"][0] == at_hour(600).replace(tzinfo=None)
    assert "no data for 2024-03" in get_cli_error(*options, tmp_path / "none.html", "--month", "2024-03")


def test_fault_counts_once_whether_detected_or_missed(database):
    with database.write() as connection:
        pump = add_device(connection, area="North")
        for start, cause in ((0, "Seal"), (10, "seal "), (20, "")):
            record_verdict(
                connection, [add_event(connection, pump, at_hour(start), 2)], "fault", "day", {"cause": cause}
            )
        for start, author in ((0, "night"), (30, "day"), (31, "night"), (90, "day")):
            span = {"start": at_hour(start), "end": at_hour(start + 2)}
            create_label(connection, NewLabel(device_id=pump, verdict="fault", author=author, cause="Seal", **span))
        report = build_period_report(connection, (at_hour(0), at_hour(50)))
        assert report.faults_by_cause == [("Seal", 3), ("", 1)]
        assert list_metrics(report)[2].caption == "3 confirmed in events, 1 missed by the monitor"
        assert build_period_report(connection, report.period, ["South"]).faults_by_cause == []


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_page_export_of_labels_reimports_as_duplicates(database, suffix):
    def serialize_labels():
        frame = build_labels_frame(connection, LabelFilter())
        if suffix == ".csv":
            return serialize_csv(frame, "Europe/Paris")
        return serialize_workbook({"Labels": frame}, TimeFormatter("Europe/Paris"), None)

    change_settings(database, timezone="Europe/Paris")
    with database.write() as connection:
        event_id = add_event(connection, add_device(connection), at_hour(-3049), 1)  # it ends in a repeated hour
        assert serialize_labels()
        record_verdict(connection, [event_id], "sensor_fault", "=day", {"note": "=1+1 °C", "signals": ["flow"]})
        data = serialize_labels()
        result = import_label_file(connection, f"labels{suffix}", data, "night")
        assert (result.new_count, result.existing_count) == (0, 1)

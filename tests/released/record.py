"""Records the fixtures of a release: `python -m tests.released.record VERSION`. README.md describes the files."""

import json
import lzma
import os
import socket
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from click.testing import CliRunner

from monitor import detectors
from monitor.cli import main
from monitor.review.editing import merge_events, resize_event, split_event
from monitor.review.suppressions import add_suppression
from monitor.review.verdicts import assign_events, record_verdict, undo_verdicts
from monitor.settings.models import Period, Rule
from monitor.simulator import simulate_plant
from monitor.storage import schema
from monitor.storage.database import Database
from monitor.storage.settings import save_site_settings
from monitor.tuning.repository import find_search
from monitor.tuning.runner import request_search, run_search_time_slice
from tests.released import servers
from tests.released.release import EXPORT_NAMES, WEBHOOK_VARIABLE, get_table, open_transaction, read_export, read_rows
from tests.released.signatures import describe_parameters
from tests.support.browser import run_dashboard_server
from tests.support.clients import ServerClient
from tests.support.commands import get_cli_output
from tests.support.receivers import serve_webhook

DATABASE = "monitor.db"
HOST_NAME, USER_NAME, PASSWORD = "plant-server", "engineer", "released fixture password"
# PUMP runs every detector, FAN has stops and every signal type, and COMPRESSOR has the verdicts for the classifier.
PUMP, FAN, COMPRESSOR = "pump", "fan", "compressor"
DETECTOR_NAMES = ("relation", "forecast", "spread", "wear", "dbscan", "peaks", "tcga", "damp", "ma", "ema", "shift")
SOURCE_NAMES = {"files": "drop", "sql": "historian", "opcua": "scada", "mqtt": "broker"}
JOB_STEP_NAMES = ("The pass", "Dropping old readings", "Learning from verdicts", "Raising alerts", "Sending alerts")
API_PATHS = ("/api/devices", "/api/events?limit=1000", "/api/labels?limit=1000", "/api/me")

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
# Models are refitted on Thursdays. START is one, so no refit is due between REVIEW_END and LATER_END.
START = pd.Timestamp("2025-03-06", tz="UTC")
ARCHIVE_END, REVIEW_END, END, LATER_END = (START + days * DAY for days in (9, 36, 37, 39))
COMPRESSOR_START = START - 56 * DAY
LIMITS = {"flow": 900, "motor_current": 200}

UNFITTED_DETECTORS = [
    detectors.DAMP(window_size=24, prune=False),  # pruned scores are bounds that depend on rounding
    detectors.DBSCANDetector(),
    detectors.ExponentialMovingAverage(),
    detectors.ForecastBand(),
    detectors.MTADTCGA(),
    detectors.MovingAverage(),
    detectors.MultiLengthDAMP(24, 12),
    detectors.PeakDetector(),
    detectors.RelationDetector(),
    detectors.ShiftDetector(),
    detectors.SpreadDetector(),
    detectors.WearDetector(),
]


def record_release(output_directory):
    output_directory.mkdir()
    readings = simulate_readings()
    record_detectors(output_directory, readings[PUMP])
    with (
        tempfile.TemporaryDirectory() as working_directory,
        chdir(working_directory),
        serve_webhook() as receiver,
        patch.dict(os.environ, {"MONITOR_DB": DATABASE, "LOGNAME": USER_NAME, WEBHOOK_VARIABLE: receiver.url}),
        patch.object(socket, "gethostname", lambda: HOST_NAME),
    ):
        manifest = build_database(readings)
        assert_database_is_complete()
        record_database(output_directory, manifest)
    for device_name, frame in readings.items():
        later_readings = select_range(frame, END, LATER_END)
        write_file(output_directory / f"later_readings/{device_name}.csv.xz", later_readings.to_csv())


def simulate_readings():
    """Return each device's readings, with faults added at fixed times."""
    plant = simulate_plant(start=START, days=40, device_count=3, inject_faults=False)
    pump, _, fan = (device.readings for device in plant.devices)
    compressor = (
        simulate_plant(start=COMPRESSOR_START, days=96, device_count=2, inject_faults=False).devices[1].readings
    )
    compressor = compressor.loc[compressor.index.minute == 0, ["flow", "motor_current"]]
    pump = pump.loc[pump.index.minute % 30 == 0, ["flow", "bearing_temperature", "motor_current"]]
    fan = fan.loc[fan.index.minute % 30 == 0, ["air_flow", "vibration", "motor_current", "speed"]]

    def select_hours(frame, start, hours):
        return (frame.index >= start) & (frame.index < start + hours * HOUR)

    for day in (18, 21, 24, 27, 30, 33):
        pump.loc[select_hours(pump, START + day * DAY, 6), "bearing_temperature"] += 25
    pump.loc[select_hours(pump, START + 31 * DAY, 8), "flow"] = -9999
    pump.loc[select_hours(pump, END + DAY, 3), "motor_current"] = 2 * LIMITS["motor_current"]
    pump = pump[~select_hours(pump, START + 28 * DAY, 9)]

    for day in (20, 22, 25, 27, 29, 32, 34):
        fan.loc[select_hours(fan, START + day * DAY + 9 * HOUR, 4), "vibration"] *= 3
    # The profile stores a type for each signal.
    fan["energy"] = fan["motor_current"].clip(lower=0).cumsum()
    fan["damper"] = 40 + 10 * (fan.index.day // 3 % 3)
    fan["oil_level"] = (80 + np.sin(np.arange(len(fan)) / 50)).round(1)
    fan.loc[(fan.index.hour % 6 > 0) | (fan.index.minute > 0), "oil_level"] = np.nan

    # The verdicts will depend on the signal and not on the severity, so that the classifier beats the default ranking.
    for index, start in enumerate(pd.date_range(COMPRESSOR_START + DAY, REVIEW_END - DAY, freq="45h")):
        signal = "flow" if index % 2 else "motor_current"
        compressor.loc[select_hours(compressor, start, 1), signal] = 1.2 * LIMITS[signal]
    return {PUMP: pump.round(2), FAN: fan.round(2), COMPRESSOR: compressor.round(2)}


def select_range(frame, start, end):
    return frame[(frame.index >= start) & (frame.index < end)]


def record_detectors(output_directory, readings):
    """Save a fitted instance of each detector class with its output on a fixed input, and all public signatures."""
    hourly = readings.where(readings > 0).resample("h").mean().round(2)
    training_data = select_range(hourly, START, START + 17 * DAY)
    test_data = select_range(hourly, START + 23 * DAY, START + 32 * DAY)  # with faults and gaps
    directory = output_directory / "detectors"
    write_file(directory / "input.csv.xz", test_data.to_csv())
    for detector in UNFITTED_DETECTORS:
        name = type(detector).__name__
        detector.fit(training_data).save(directory / name)
        explanation = detector.explain(test_data)
        arrays = {field: np.float32(getattr(explanation, field)) for field in ("scores", "contributions", "expected")}
        np.savez_compressed(directory / f"{name}.npz", threshold=detector.threshold_, **arrays)
    write_json(directory / "signatures.json.xz", {name: describe_parameters(name) for name in detectors.__all__})


def build_database(readings):
    """Use every feature that stores something, and return the manifest."""
    get_cli_output("settings", "timezone=Europe/Berlin", "detectors=relation,peaks", "voters=relation")
    get_cli_output("settings", *(f"signals.{signal}.limits.high={limit}" for signal, limit in LIMITS.items()))
    get_cli_output("alerts", "add", "crew", WEBHOOK_VARIABLE)
    result = CliRunner().invoke(main, ["users", "add", USER_NAME], input=PASSWORD)
    assert result.exit_code == 0, result.output
    token = get_cli_output("tokens", "add", "mes", "--role", "expert").strip()

    ingest_range(readings, COMPRESSOR_START, ARCHIVE_END)
    pump_settings = [f"detectors={','.join(DETECTOR_NAMES)}", "voters=relation,forecast,spread,wear", "area=Cooling"]
    get_cli_output("settings", "--device", PUMP, "--rescore", *pump_settings)
    # With one reading an hour there are no spreads, so the events of COMPRESSOR come from its fixed limits.
    get_cli_output("settings", "--device", COMPRESSOR, "--rescore", "detectors=spread", "voters=spread")
    get_cli_output("settings", "keep_readings_days=30")
    run_job()
    get_cli_output("settings", "keep_readings_days=null")
    ingest_range(readings, ARCHIVE_END, REVIEW_END)
    run_job()

    review_events()
    run_job()
    get_cli_output("tune", "thresholds", "--device", FAN)
    get_cli_output("tune", "thresholds", "--device", FAN, "--point", 1)
    ingest_range(readings, REVIEW_END, END)
    run_job()

    pull_sources(readings[PUMP]["flow"])
    deleted_event_id = undo_latest_import()
    insert_transient_rows()
    start_unfinished_search()
    with run_dashboard_server(Path(DATABASE).resolve(), "--no-worker") as url:
        assert ServerClient(url).sign_in(USER_NAME, PASSWORD).status_code == 303
        assert ServerClient(url).sign_in("nobody", PASSWORD).status_code == 403
        reading = {"device": servers.SQL_DEVICE, "signal": "level", "timestamp": START.isoformat(), "value": 1.5}
        ServerClient(url, token).post("/api/readings", json=[reading]).raise_for_status()  # left pending for the job
    return {
        "recorded_at": datetime.now(UTC).isoformat(),
        "account": {"name": USER_NAME, "password": PASSWORD},
        "token": token,
        "sources": SOURCE_NAMES,
        "scored_devices": [PUMP, FAN, COMPRESSOR],
        "tuned_device": FAN,
        "deleted_event_id": deleted_event_id,
    }


def ingest_range(readings, start, end):
    for device_name, frame in readings.items():
        path = Path(f"{device_name} {start:%Y-%m-%d}.csv")
        select_range(frame, start, end).to_csv(path)
        get_cli_output("ingest", path, "--device", device_name)


def run_job():
    get_cli_output("run", "--processes", 0)


def review_events():
    """Give verdicts, and resize, split, merge, assign and suppress events. The CLI has no commands for these."""
    exported_events = read_export(DATABASE, "events").astype({"id": int})
    for column in ("start", "end"):
        exported_events[column] = pd.to_datetime(exported_events[column], utc=True)
    process_events = exported_events[exported_events["kind"] == "process"]
    events_by_device = {name: list(frame.itertuples()) for name, frame in process_events.groupby("device")}
    resized, split, *merged, planned, assigned = events_by_device[PUMP][:6]
    data_event = next(exported_events[exported_events["kind"] == "data"].itertuples())
    details = {"note": "Heard on the round", "cause": "Imbalance", "fix": "Cleaned", "work_order": "WO-7", "tag": "fan"}

    with open_transaction(DATABASE) as connection:

        def give_verdict(event, verdict, **fields):
            return record_verdict(connection, [event.id], verdict, USER_NAME, fields)[0]

        for event in events_by_device[FAN]:
            give_verdict(event, "fault", signals=["vibration"], **details)
        for event in events_by_device[COMPRESSOR][:-4]:
            give_verdict(event, "fault" if event.signals.startswith("flow") else "false_alarm")
        give_verdict(data_event, "sensor_fault")
        undo_verdicts(connection, [give_verdict(assigned, "unsure")], USER_NAME)
        assign_events(connection, [assigned.id], "assignee", USER_NAME)
        for event in (resized, split, merged[0]):
            give_verdict(event, "fault")
        resize_event(connection, resized.id, (resized.start - HOUR, resized.end + HOUR), USER_NAME)
        split_event(connection, split.id, split.start + HOUR, USER_NAME)
        merge_events(connection, [event.id for event in merged], USER_NAME)
        label_id = give_verdict(planned, "expected")
        add_suppression(
            connection, label_id, Period(start=planned.start, end=planned.end, reason="Test run"), USER_NAME
        )
        add_suppression(connection, label_id, Rule(name="Short flow changes", signal="flow", min_hours=2), USER_NAME)


def pull_sources(flow):
    """Add a source of each kind and pull it. The MQTT readings are recent and exceed a limit, which sends an alert."""
    current_hour = pd.Timestamp.now(UTC).floor("h")

    def create_readings(end):
        return flow.iloc[:12].set_axis(pd.date_range(end=end, periods=12, freq="h", name="timestamp"))

    Path("incoming").mkdir()
    watched_path = Path("incoming/file-meter.csv")
    create_readings(END).to_csv(watched_path)
    os.utime(watched_path, (END.timestamp(), END.timestamp()))
    # `monitor sources set` would store the absolute path.
    with open_transaction(DATABASE) as connection:
        files_source = {"kind": "files", "folder": "incoming"}
        save_site_settings(connection, {"sources": {SOURCE_NAMES["files"]: files_source}}, USER_NAME)

    def add_source(kind, **options):
        get_cli_output(
            "sources", "set", SOURCE_NAMES[kind], kind, *(f"{key}={value}" for key, value in options.items())
        )

    servers.write_sql_historian(create_readings(END))
    sql_url = f"sqlite:///{servers.SQL_FILE_NAME}"
    add_source("sql", url=sql_url, table="readings", time_column="time", device=servers.SQL_DEVICE, history_days=7000)
    opcua_readings = create_readings(current_hour - 3 * DAY)
    with servers.run_opcua_server(opcua_readings) as opcua_url, servers.run_mqtt_broker() as port:
        add_source("opcua", url=opcua_url, nodes=servers.OPCUA_NODE)
        add_source("mqtt", url=f"mqtt://127.0.0.1:{port}", topics="plant/#", pattern="plant/{device}/{signal}")
        run_job()  # subscribes
        mqtt_readings = create_readings(current_hour)
        mqtt_readings.iloc[6:9] = 2 * LIMITS["flow"]
        servers.publish_readings(port, mqtt_readings)
        run_job()
        # An import for `undo_latest_import`. Every run pulls the sources, so this one needs the servers too.
        import_path = Path("mistake.csv")
        mqtt_readings.set_axis(mqtt_readings.index - 30 * DAY).to_csv(import_path)
        get_cli_output("ingest", import_path)
        get_cli_output("run", "--processes", 0, "--device", import_path.stem)


def undo_latest_import():
    """Undo the latest import, which deletes the event with the highest id. Return that id."""
    event_id = read_rows(DATABASE, "events")[-1]["id"]
    get_cli_output("undo", read_rows(DATABASE, "imports")[-1]["id"])
    assert read_rows(DATABASE, "events")[-1]["id"] < event_id
    return event_id


def insert_transient_rows():
    """Fill the tables that have rows only while a worker runs or after a failure."""
    timestamp = datetime.now(UTC) - HOUR
    device_id = next(row["id"] for row in read_rows(DATABASE, "devices") if row["name"] == servers.SQL_DEVICE)
    rows_by_table = {
        "workers": [{"name": f"{HOST_NAME}:4321:100", "seen_at": timestamp, "executor": "2 processes"}],
        "stalls": [
            {"device_id": device_id, "name": "tcga", "strikes": 1, "reason": "Timed out.", "retry_at": timestamp}
        ],
        "job_failures": [{"part": name, "error": "OSError: No space left on device"} for name in JOB_STEP_NAMES],
        "alerted_troubles": [{"name": "worker", "since": timestamp, "seen_at": timestamp, "told": True}],
    }
    with open_transaction(DATABASE) as connection:
        for table_name, rows in rows_by_table.items():
            connection.execute(get_table(table_name).insert(), rows)


def start_unfinished_search():
    """Interrupt a search of the peak detector's parameters, so that its intermediate state is stored."""
    step_counter = count()

    def interrupt_search(activity, fraction):
        if next(step_counter) == 5:
            raise KeyboardInterrupt

    device_id = next(row["id"] for row in read_rows(DATABASE, "devices") if row["name"] == FAN)
    with open_transaction(DATABASE) as connection:
        search = find_search(connection, request_search(connection, "peaks", [device_id], USER_NAME))
    with closing(Database(DATABASE)) as database, suppress(KeyboardInterrupt):
        run_search_time_slice(database, search, f"{HOST_NAME}:4321:100", interrupt_search)


def assert_database_is_complete():
    rows = {name: read_rows(DATABASE, name) for name in schema.metadata.tables}
    assert [name for name in rows if not rows[name] and name not in ("pauses", "spooled_blocks")] == []  # transient
    assert {model["name"] for model in rows["models"]} == {"profile", *DETECTOR_NAMES}
    assert {event["kind"] for event in rows["events"]} == {"process", "data"}
    for column in ("verdict", "settled_by", "merged_into", "assignee", "chance"):
        assert any(event[column] for event in rows["events"]), column
    assert rows["lessons"][0]["lesson"]["classifier"]
    for column in ("work", "result"):
        assert any(search[column] for search in rows["searches"]), column
    assert sum(bool(state["cursor"]) for state in rows["source_states"]) == 3  # `watched_files` has the fourth
    assert any(alert["sent"] for alert in rows["alerts"])
    assert any(device["final_until"] for device in rows["devices"])


def record_database(output_directory, manifest):
    """Save the database and its backup, and then what the commands and the API return for it."""
    with closing(sqlite3.connect(DATABASE)) as connection:
        with connection:
            connection.execute("UPDATE imports SET origin = replace(origin, ?, '/srv/plant')", [str(Path.cwd())])
        connection.execute("VACUUM INTO 'copy.db'")
    database_bytes = Path("copy.db").read_bytes()
    assert os.fsencode(Path.cwd()) not in database_bytes
    write_file(output_directory / "monitor.db.xz", database_bytes)
    get_cli_output("backup", output_directory / "monitor.backup")
    write_json(output_directory / "manifest.json", manifest)
    write_file(output_directory / "watched_file.csv", Path("incoming/file-meter.csv").read_bytes())

    for name in EXPORT_NAMES:
        write_file(output_directory / f"exports/{name}.csv.xz", get_cli_output("export", name))
    commands = {
        "status": ["status", "--json"],
        "site_settings": ["settings"],
        "device_settings": ["settings", "--device", PUMP],
        "evaluate": ["evaluate", "--json"],
        "tune": ["tune", "thresholds", "peaks", "--device", FAN, "--json"],
    }
    outputs = {
        name: {"arguments": command, "json": json.loads(get_cli_output(*command))} for name, command in commands.items()
    }
    outputs["status"]["json"]["database"] = DATABASE
    write_json(output_directory / "commands.json.xz", outputs)
    with run_dashboard_server(Path(DATABASE).resolve(), "--no-worker") as url:
        client = ServerClient(url, manifest["token"])
        write_json(output_directory / "openapi.json.xz", client.get("/api/openapi.json").json())
        write_json(output_directory / "responses.json.xz", {path: client.get(path).json() for path in API_PATHS})


def write_json(path, value):
    write_file(path, json.dumps(value, indent=2) + "\n")


def write_file(path, content):
    """Write text or bytes, compressed if `path` ends in .xz."""
    data = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(lzma.compress(data) if path.suffix == ".xz" else data)


if __name__ == "__main__":
    record_release(Path(__file__).resolve().with_name(sys.argv[1]))

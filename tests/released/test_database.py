"""The database and the backup of every release remain usable. Nothing here depends on what the detectors find."""

import json
import os
import re
from pathlib import Path

import pandas as pd
import pytest

from monitor.detectors import BaseDetector, detector_from_bytes
from monitor.pipeline.preprocessing.profile import Profile
from tests.released import servers
from tests.released.release import (
    WEBHOOK_VARIABLE,
    assert_contains,
    assert_database_is_intact,
    get_table,
    ingest_later_readings,
    open_transaction,
    read_export,
    read_rows,
)
from tests.support.commands import get_cli_output
from tests.support.receivers import serve_webhook

HOUR, DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)


def test_schema_exports_and_reviews_survive_upgrade(release, upgraded_location, tmp_path):
    assert_database_is_intact(release, upgraded_location, tmp_path)


def test_status_and_settings_outputs_are_unchanged(release, upgraded_location, request):
    commands = release.read_json("commands.json")
    expected_status = commands["status"]["json"]
    expected_status["database"] = json.loads(get_cli_output("status", "--json", "--db", upgraded_location))["database"]
    # CHANGELOG.md announces this rewording.
    expected_status["failures"] = [text.replace("The pass ", "The run ") for text in expected_status["failures"]]
    if request.node.callspec.params["upgraded_location"] == "backup":
        expected_status["processors"] = []  # a restore deletes them

    for name in ("status", "site_settings", "device_settings"):
        actual = json.loads(get_cli_output(*commands[name]["arguments"], "--db", upgraded_location))
        assert_contains(actual, commands[name]["json"], name)


def test_evaluate_output_keeps_its_keys(release, location):
    command = release.read_json("commands.json")["evaluate"]
    actual = json.loads(get_cli_output(*command["arguments"], "--db", location))
    assert_contains(actual, command["json"], compare_values=False)


def test_unfinished_search_resumes_and_tune_output_keeps_its_keys(release, location):
    (search_id,) = (search["id"] for search in read_rows(location, "searches") if search["work"])
    command = release.read_json("commands.json")["tune"]

    actual = json.loads(get_cli_output(*command["arguments"], "--db", location))

    assert any(search["id"] == search_id and search["result"] for search in read_rows(location, "searches"))
    for result in command["json"].values():
        result["points"] = {"now": result["points"]["now"]}  # the number of other points depends on the algorithm
    assert_contains(actual, command["json"], compare_values=False)


def test_tuning_rolls_back_and_finished_search_applies_again(release, location):
    device_option = ("--device", release.manifest["tuned_device"])

    def read_threshold_factors():
        return json.loads(get_cli_output("settings", *device_option, "--db", location))["threshold_factors"]

    tuned_factors = read_threshold_factors()
    get_cli_output("tune", "--roll-back", 1, "--db", location)
    assert read_threshold_factors() != tuned_factors
    get_cli_output("tune", "thresholds", *device_option, "--point", 1, "--db", location)
    assert read_threshold_factors() == tuned_factors


def test_every_stored_model_loads(location):
    for model in read_rows(location, "models"):
        if model["name"] == "profile":
            # Pydantic ignores unknown keys, so a renamed field would silently get its default.
            assert_contains(json.loads(Profile.from_bytes(model["data"]).to_json()), json.loads(model["data"]))
        else:
            detector = detector_from_bytes(model["data"])
            assert isinstance(detector, BaseDetector)
            assert detector.is_fitted()


def test_stored_classifier_loads(location):
    (row,) = read_rows(location, "lessons")
    state = row["lesson"]
    numbers = re.findall(r"\d+", get_cli_output("learning", "--db", location))
    # A classifier that does not load is reported as one with no verdicts and no validation result.
    assert {str(state["verdicts"]), str(state["real"]), f"{100 * state['trial']['auc']:.0f}"} <= set(numbers)


def test_recorded_job_failures_are_cleared_by_successful_run(release, location, tmp_path):
    assert read_rows(location, "job_failures")
    ingest_later_readings(release, location, tmp_path)
    assert read_rows(location, "job_failures") == []


def test_alert_target_and_history_are_usable(location, monkeypatch):
    history = get_cli_output("alerts", "sent", "--db", location)
    assert all(alert["message"] in history for alert in read_rows(location, "alerts") if alert["sent"])
    with serve_webhook() as receiver:
        monkeypatch.setenv(WEBHOOK_VARIABLE, receiver.url)
        get_cli_output("alerts", "test", "crew", "--db", location)
    assert len(receiver.posts) == 1


@pytest.mark.broker
def test_sources_resume_from_their_cursors(release, location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the recorded paths are relative
    source_names = release.manifest["sources"]
    stored_cursors = {state["name"]: state["cursor"] for state in read_rows(location, "source_states")}
    (watched_file,) = read_rows(location, "watched_files")
    write_watched_file(watched_file, release.read_bytes("watched_file.csv"))
    stored_readings = read_export(location, "readings")

    def create_readings(device_name):
        """Return one reading before the cursor's look-back period, with value 1, and a new one, with value 2."""
        timestamps = stored_readings.loc[stored_readings["device"] == device_name, "timestamp"]
        latest = pd.to_datetime(timestamps, utc=True).max()
        return pd.Series({latest - 20 * DAY: 1.0, latest + pd.Timedelta(seconds=1): 2.0})

    servers.write_sql_historian(create_readings(servers.SQL_DEVICE))
    with (
        servers.run_opcua_server(create_readings(servers.OPCUA_DEVICE)) as opcua_url,
        servers.run_mqtt_broker() as port,
    ):
        replace_source_urls(
            location, {source_names["opcua"]: opcua_url, source_names["mqtt"]: f"mqtt://127.0.0.1:{port}"}
        )
        get_cli_output("run", "--processes", 0, "--db", location)  # subscribes to the new broker
        servers.publish_readings(port, create_readings(servers.MQTT_DEVICE).iloc[1:])
        get_cli_output("run", "--processes", 0, "--db", location)

    readings = read_export(location, "readings").merge(stored_readings, how="left_anti")
    new_values = sorted(zip(readings["device"], readings["value"].astype(float), strict=True))
    assert new_values == [(servers.MQTT_DEVICE, 2), (servers.OPCUA_DEVICE, 2), (servers.SQL_DEVICE, 2)]
    assert read_rows(location, "watched_files") == [watched_file]
    cursors = {state["name"]: state["cursor"] for state in read_rows(location, "source_states")}
    del stored_cursors[source_names["sql"]]["marks"]  # replaced by the ranges that have been read
    assert_contains(cursors, stored_cursors, compare_values=False)


def write_watched_file(watched_file, content):
    """Recreate the file with the modification time in its stored fingerprint, `SIZE:NANOSECONDS/SETTINGS_HASH`."""
    path = Path(watched_file["path"])
    path.parent.mkdir()
    path.write_bytes(content)
    modified_ns = int(re.split("[:/]", watched_file["fingerprint"])[1])
    os.utime(path, ns=(modified_ns, modified_ns))


def replace_source_urls(location, urls_by_source):
    """Edit the stored settings directly, since `monitor sources set` resets a source's cursor."""
    row, table = read_rows(location, "site_settings")[-1], get_table("site_settings")
    for name, url in urls_by_source.items():
        row["values"]["sources"][name]["url"] = url
    with open_transaction(location) as connection:
        connection.execute(table.update().where(table.c.id == row["id"]), {"values": row["values"]})

import io
import json
import subprocess
import sys
from datetime import datetime
from urllib.parse import urlsplit

import pandas as pd
import pytest

from monitor.cli import main
from monitor.core.paths import PROJECT_ROOT
from monitor.transfer.exports import EXPORTS
from tests.support.commands import MONITOR_COMMAND, get_cli_error, get_cli_output, invoke_cli, start_process
from tests.support.postgres import find_free_port
from tests.support.pumps import add_overheating, get_time, load_readings, make_pump_readings, on_sqlite


@pytest.mark.slow
def test_ingest_run_and_export_produce_an_event(new_location, tmp_path, monkeypatch):
    monkeypatch.setenv("MONITOR_DB", new_location())
    add_overheating(make_pump_readings(18), get_time(16)).to_csv(tmp_path / "pump.csv", index_label="time")
    get_cli_output("ingest", tmp_path / "pump.csv")
    get_cli_output("settings", "detectors=relation", "timezone=Asia/Tokyo")
    assert json.loads(get_cli_output("status", "--json"))["devices"][0]["state"] == "waiting"
    assert get_cli_output("run") == "1 device analysed; 1 event to review.\n"

    [event] = pd.read_csv(io.StringIO(get_cli_output("export", "events"))).itertuples()
    assert datetime.fromisoformat(event.start) < get_time(16, 5) < datetime.fromisoformat(event.end)
    assert (event.kind, event.status, event.signals.split(";")[0]) == ("process", "candidate", "heat")
    status = json.loads(get_cli_output("status", "--json"))
    assert (status["failures"], status["last_run"]["devices"], status["devices"][0]["candidates"]) == ([], 1, 1)
    assert get_cli_output("status").splitlines()[-1].split()[:4] == ["pump", "scored", "2024-03-18", "08:40"]


def test_database_option_works_in_either_position_and_overrides_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MONITOR_DB", str(tmp_path / "other.db"))
    option = ("--db", tmp_path / "selected.db")
    assert all("selected.db" in get_cli_output(*arguments) for arguments in ((*option, "status"), ("status", *option)))
    assert not (tmp_path / "other.db").exists()


def test_every_command_has_database_option():
    commands = [*main.commands.values()]
    commands += [
        subcommand for group in main.commands.values() for subcommand in getattr(group, "commands", {}).values()
    ]
    assert [command.name for command in commands if not any("--db" in option.opts for option in command.params)] == []


@on_sqlite
def test_device_named_twice_is_exported_once(database):
    load_readings(database, make_pump_readings(1))
    arguments = "export", "readings", "--db", database.location, "--device", "pump"
    assert get_cli_output(*arguments, "--device", "pump") == get_cli_output(*arguments)


def test_run_without_readings_prints_hint_to_standard_error():
    result = invoke_cli("run")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "monitor ingest" in result.stderr


@on_sqlite
def test_settings_values_are_parsed_by_field_type(database):
    load_readings(database, make_pump_readings(1).rename(columns={"flow": "1.10"}))
    changes = ["label=101", "running.signal=1.10", "running.above=5", "voters=relation, peaks", "criticality=high"]
    settings = json.loads(get_cli_output("settings", "--db", database.location, "--device", "pump", *changes))
    assert (settings["label"], settings["criticality"], settings["voters"]) == ("101", "high", ["relation", "peaks"])
    assert settings["running"] == {"signal": "1.10", "above": 5}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --device ghost", "no device 'ghost'"),
        ("run --device \udcff", "not utf-8 text"),
        ("run --detector dbskan", "Did you mean 'dbscan'"),
        ("export events --device ghost", "no device 'ghost'"),
        ("export everything", "is not one of"),
        ("import-labels missing.csv", "does not exist"),
        ("settings sensitivity", "NAME=VALUE"),
        ("settings timezone=Paris", "not a time zone"),
        ("settings defaults=3", "defaults"),
        ("settings =3", "no setting"),
        ("status --db .", "Cannot open the database"),
        ("status --db postgresql://host:port/name", "malformed"),
        ("status --db postgresql+nothing://127.0.0.1/name", "Cannot open the database"),
    ],
)
def test_refusal_prints_message_without_traceback(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in get_cli_error(*arguments.split())


@on_sqlite
def test_demo_refuses_database_with_real_readings(database):
    load_readings(database, make_pump_readings(1))
    options = ("--db", database.location, "--port", find_free_port())
    assert "holds real readings" in get_cli_error("demo", *options)
    assert "only the demo's own" in get_cli_error("demo", "--reset", *options)


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://monitor:hunter2@{server}/missing",
        "postgresql://monitor@{server}/missing?password=hunter2",
        "postgresql://monitor:a@hunter2@{server}/missing",
        "postgresql://monitor:a@b/hunter2@{server}/missing",
        "postgresql:/monitor:hunter2@{server}/missing",
        "monitor:hunter2@{server}/missing",
        "host=127.0.0.1 password=hunter2",
        "mysql://monitor:hunter2@{server}/missing",
    ],
)
def test_error_message_hides_password(postgres, location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = urlsplit(postgres).netloc.partition("@")[2]
    assert "hunter2" not in get_cli_error("status", "--db", location.format(server=server))


@pytest.mark.parametrize("new_location", ["postgres"], indirect=True)
def test_status_hides_password(new_location):
    location = new_location().replace("@", ":hunter2@")
    for options in ([], ["--json"]):
        output = get_cli_output("status", "--db", location, *options)
        assert "monitor:***@" in output
        assert "hunter2" not in output


def test_help_and_status_import_no_heavy_library():
    script = (
        "import sys; from monitor.cli import main\n"
        "for arguments in ['--help'], ['status']: main(arguments, standalone_mode=False)\n"
        "sys.exit(str({'torch', 'numba', 'streamlit', 'sklearn', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "set()\n"


def test_help_imports_no_database_library():
    script = (
        "import sys; from monitor.cli import main\n"
        "main(['--help'], standalone_mode=False)\n"
        "sys.exit(str({'sqlalchemy', 'pydantic', 'psutil'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "set()\n"


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("export_name", ["labels", "readings"])
def test_export_exits_silently_on_closed_pipe(database, export_name):
    load_readings(database, make_pump_readings(10))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start_process(*MONITOR_COMMAND, "export", export_name, "--db", database.location, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_manual_lists_every_command_and_export_header():
    manual = (PROJECT_ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
    headers = [f"`{get_cli_output('export', export_name).strip()}`" for export_name in EXPORTS]
    assert [text for text in (*(f"| `{name}" for name in main.commands), *headers) if text not in manual] == []


def test_help_shows_complete_first_sentence_of_commands():
    listing = " ".join(get_cli_output("--help").partition("Commands:")[2].split())
    assert "status Show each device's state and last data, the last run, and failures." in listing
    assert "..." not in listing

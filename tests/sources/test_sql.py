"""SQL sources, against local Postgres and SQLite databases."""

import sqlite3
import uuid
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest

from monitor.sources.sql import reader
from monitor.storage.source_states import get_source_states, update_source_state
from tests.support.loading import (
    add_source,
    get_time_ago,
    pull_source,
    read_stored_readings,
    read_stored_values,
    run_monitor,
)

pytestmark = pytest.mark.usefixtures("count_rows_at_every_pull")

LONG_TABLE_SETTINGS = {
    "table": "Plant Data",
    "time_column": "at",
    "signal_column": "tag",
    "pattern": "{device}.{signal}",
}
START = get_time_ago(days=3)


@pytest.fixture
def historian(postgres):
    name = f"historian_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    with psycopg.connect(f"{postgres}/{name}", autocommit=True) as connection:
        connection.execute('CREATE TABLE "Plant Data" (id serial PRIMARY KEY, at timestamptz, tag text, value float8)')
        connection.url = f"{postgres}/{name}"
        yield connection


def insert_rows(historian, *rows):
    parameters = [(START + timedelta(minutes=minutes), tag, value) for minutes, tag, value in rows]
    historian.cursor().executemany('INSERT INTO "Plant Data" (at, tag, value) VALUES (%s, %s, %s)', parameters)


def backdate_look_back(database, **age):
    with database.write() as connection:
        cursor = get_source_states(connection)["plant"].cursor | {"looked_back": get_time_ago(**age).isoformat()}
        update_source_state(connection, "plant", cursor=cursor)


@pytest.mark.parametrize("page_size", [1, 4, 1000])
def test_page_boundary_within_one_timestamp_loses_no_row(database, historian, monkeypatch, page_size):
    monkeypatch.setattr(reader, "_VALUES_PER_PAGE", page_size)
    insert_rows(historian, *((minute, f"pump.s{signal}", minute) for signal in range(7) for minute in range(5)))
    add_source(database, "sql", url=historian.url, **LONG_TABLE_SETTINGS)
    assert pull_source(database).state == "working"
    expected = {START + timedelta(minutes=minute): minute for minute in range(5)}
    assert read_stored_readings(database) == {("pump", f"s{signal}"): expected for signal in range(7)}


def test_finds_late_rows_and_future_timestamp_hides_no_row(database, historian):
    insert_rows(historian, (0, "pump.flow", 0), (600, "pump.flow", 3), (10**6, "pump.flow", 99))
    add_source(database, "sql", url=historian.url, **LONG_TABLE_SETTINGS)
    assert "Set aside 1 (from the future" in pull_source(database).notes[0]
    insert_rows(historian, (100, "pump.flow", 1), (590, "pump.flow", 2), (610, "pump.flow", -9999))
    pull_source(database)
    assert read_stored_values(database) == [0, 1, 2, 3, None]


def test_daily_look_back_finds_corrected_value(database, historian):
    insert_rows(historian, (0, "pump.flow", 0), (600, "pump.flow", 3))
    add_source(database, "sql", url=historian.url, **LONG_TABLE_SETTINGS)
    pull_source(database)
    historian.execute('UPDATE "Plant Data" SET value = 5 WHERE value = 0')
    pull_source(database)
    assert read_stored_values(database) == [0, 3]
    backdate_look_back(database, days=2)
    pull_source(database)
    assert read_stored_values(database) == [5, 3]


def test_rejected_row_is_counted_once(database, historian):
    def get_rejection_count():
        pull_source(database)
        with database.read() as connection:
            return sum(total["count"] for total in get_source_states(connection)["plant"].rejections.values())

    insert_rows(historian, (0, None, 0), (600, None, 1), (600, "pump.flow", 2))
    add_source(database, "sql", url=historian.url, **LONG_TABLE_SETTINGS)
    assert [get_rejection_count(), get_rejection_count()] == [2, 2]
    insert_rows(historian, (100, None, 3), (900, "pump.flow", 4))
    assert get_rejection_count() == 3
    backdate_look_back(database, days=2)
    assert get_rejection_count() == 3


def test_failed_source_backs_off_and_catches_up(database, historian):
    insert_rows(historian, (0, "pump.flow", 0))
    add_source(database, "sql", url=historian.url, **LONG_TABLE_SETTINGS)
    pull_source(database)
    insert_rows(historian, *((minute, "pump.flow", minute) for minute in range(300, 1500, 300)))
    historian.execute('ALTER TABLE "Plant Data" RENAME TO away')
    delays = [(pull_source(database).retry_at - get_time_ago(seconds=0)).total_seconds() for _ in range(3)]
    assert delays == pytest.approx([15, 30, 60], abs=5)
    assert "Failed: Source plant: The database has no table" in run_monitor(database, "status")
    historian.execute('ALTER TABLE away RENAME TO "Plant Data"')
    assert pull_source(database, scheduled=True).state == "failed"
    assert pull_source(database).state == "working"
    assert read_stored_values(database) == [0, 300, 600, 900, 1200]


def test_reads_wide_table_with_local_times_quality_and_device_columns(database, historian):
    historian.execute("CREATE SCHEMA s")
    historian.execute("CREATE TABLE s.wide (id int, t timestamp, unit text, flow numeric, on_ bool, q text)")
    historian.execute(
        """INSERT INTO s.wide VALUES (1, '2024-10-27 01:30', 'pump', 1.5, true, 'Good'),
        (2, '2024-10-27 02:30', 'pump', 2, true, 'Good'), (3, '2024-10-27 03:30', 'pump', 3, NULL, 'Bad')"""
    )
    columns = {"table": "s.wide", "time_column": "t", "device_column": "unit", "quality_column": "q"}
    add_source(database, "sql", url=historian.url, timezone="Europe/Berlin", history_days=7000, **columns)
    pull_source(database)
    assert {time.isoformat(): value for time, value in read_stored_readings(database)["pump", "flow"].items()} == {
        "2024-10-26T23:30:00+00:00": 1.5,
        "2024-10-27T00:30:00+00:00": 2,
        "2024-10-27T02:30:00+00:00": None,
    }
    assert (read_stored_values(database, "on_"), len(read_stored_readings(database))) == ([1, 1], 2)


def test_refuses_long_table_without_signal_column(database, historian):
    insert_rows(historian, *((minute, tag, 1) for minute in range(5) for tag in "ab"))
    add_source(database, "sql", url=historian.url, table="Plant Data", time_column="at")
    assert "signal_column: one of" in pull_source(database).failures[0]
    assert read_stored_readings(database) == {}


def test_connection_is_read_only(database, historian):
    insert_rows(historian, (0, "pump.flow", 0))
    historian.execute("CREATE SEQUENCE counter")
    historian.execute("""CREATE VIEW counting AS SELECT at, nextval('counter') AS flow FROM "Plant Data" """)
    add_source(database, "sql", url=historian.url, table="counting", time_column="at")
    assert "read-only" in pull_source(database).failures[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "format_time",
    [lambda time: time.isoformat(), lambda time: f"{time:%Y-%m-%d %H:%M:%S}", lambda time: time.timestamp() * 1e3],
)
def test_reads_sqlite_table_configured_by_cli(database, tmp_path, format_time):
    with closing(sqlite3.connect(tmp_path / "a log.db", isolation_level=None)) as logger_database:
        logger_database.execute("CREATE TABLE pump (at, flow REAL)")
        url = f"url=sqlite:///{tmp_path / 'a log.db'}"
        run_monitor(database, "sources", "set", "plant", "sql", url, "table=pump", "time_column=at")
        for hour in range(2):
            logger_database.execute(
                "INSERT INTO pump VALUES (?, ?)", (format_time(START + timedelta(hours=hour)), hour)
            )
            assert f"flow -> pump: flow, {hour + 1} readings" in run_monitor(database, "sources", "test", "plant")
            assert len(read_stored_values(database)) == hour
            run_monitor(database, "run", "--detector", "peaks")
    assert read_stored_readings(database) == {("pump", "flow"): {START: 0, START + timedelta(hours=1): 1}}


def test_password_is_never_stored_or_shown(database, historian, monkeypatch, tmp_path):
    command = "sources", "set", "plant", "sql", "table=t", "time_column=at"
    for url in ("postgresql://me:hunter2@127.0.0.1/x", "postgresql://me@127.0.0.1/x?password=hunter2"):
        output = run_monitor(database, *command, f"url={url}", code=1)
        assert "password_variable" in output
        assert "hunter2" not in output
    assert "MONITOR_SECRET_" in run_monitor(
        database, *command, f"url={historian.url}", "password_variable=HOME", code=1
    )
    # The password below is chosen to occur in the server's error message.
    run_monitor(database, *command, f"url={historian.url}x", "password_variable=MONITOR_SECRET_A")
    assert "MONITOR_SECRET_A is not set" in pull_source(database).failures[0]
    monkeypatch.setenv("MONITOR_SECRET_A", "does not exist")
    assert "***" in pull_source(database).failures[0]
    assert all(b"does not exist" not in file.read_bytes() for file in tmp_path.glob("monitor.db*"))


def test_authenticates_only_with_password_variable(database, historian, monkeypatch, tmp_path):
    role, password = f"reader_{uuid.uuid4().hex}", "p@ss/wörd:%20#"
    insert_rows(historian, (0, "pump.flow", 7))
    historian.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{password}' IN ROLE pg_read_all_data")
    hba_file = Path(historian.execute("SHOW hba_file").fetchone()[0])
    hba_file.write_text(f"host all {role} 127.0.0.1/32 scram-sha-256\n{hba_file.read_text()}")
    historian.execute("SELECT pg_reload_conf()")
    url = historian.url.replace("monitor@", f"{role}@")

    # The credentials of the monitor's own database would be accepted here, if they were sent.
    password_file = tmp_path / "pgpass"
    password_file.write_text("*:*:*:*:" + password.replace(":", r"\:"), encoding="utf-8")
    password_file.chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(password_file))
    monkeypatch.setenv("PGPASSWORD", password)
    add_source(database, "sql", url=url, **LONG_TABLE_SETTINGS)
    assert "no password supplied" in pull_source(database).failures[0]

    add_source(database, "sql", url=url, password_variable="MONITOR_SECRET_A", **LONG_TABLE_SETTINGS)
    monkeypatch.setenv("MONITOR_SECRET_A", "mistyped")
    [failure] = pull_source(database).failures
    assert "password authentication failed" in failure
    assert "mistyped" not in failure
    monkeypatch.setenv("MONITOR_SECRET_A", password)
    assert pull_source(database).state == "working"
    assert read_stored_values(database) == [7]

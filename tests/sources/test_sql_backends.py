"""The SQL source on SQLite, Postgres and MariaDB, and behind PgBouncer."""

import random
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest
import sqlalchemy as sa

from monitor.sources.sql import connection as sql_connection
from monitor.sources.sql import reader
from monitor.storage.database import Database
from monitor.storage.settings import save_site_settings
from tests.support.loading import add_source, get_time_ago, pull_source, read_stored_readings, read_stored_values
from tests.support.postgres import execute_admin_statement
from tests.support.sql_servers import run_mariadb, run_pgbouncer

pytestmark = pytest.mark.usefixtures("count_rows_at_every_pull")

BERLIN = ZoneInfo("Europe/Berlin")
START = get_time_ago(days=3).replace(minute=0, second=0)


class Historian:
    """A database with one table, `pump`."""

    def __init__(self, url):
        self.url = url
        self.engine = sa.create_engine(
            url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
        )

    def create_table(self, has_key=False, **column_types):
        key_columns = [sa.Column("id", sa.Integer, primary_key=True)] if has_key else []
        columns = [sa.Column(name, column_type) for name, column_type in column_types.items()]
        self.table, self.names = sa.Table("pump", sa.MetaData(), *key_columns, *columns), list(column_types)
        self.table.create(self.engine)

    def insert_rows(self, rows):
        with self.engine.begin() as connection:
            connection.execute(self.table.insert(), [dict(zip(self.names, row, strict=True)) for row in rows])

    def add_source(self, database, **settings):
        add_source(database, "sql", url=self.url, table="pump", time_column=self.names[0], **settings)


def get_naive_time(**offset):
    return (START + timedelta(**offset)).replace(tzinfo=None)


@pytest.fixture(scope="session")
def mariadb():
    with run_mariadb() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres", pytest.param("mariadb", marks=pytest.mark.mariadb)])
def historian(request, tmp_path):
    name = f"historian_{uuid.uuid4().hex}"
    if request.param == "sqlite":
        yield Historian(f"sqlite:///{tmp_path / name}")
        return
    server_url = request.getfixturevalue(request.param)
    if request.param == "postgres":
        execute_admin_statement(server_url, f"CREATE DATABASE {name}")
    else:
        with Historian(server_url).engine.begin() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
    yield Historian(f"{server_url}/{name}")
    if request.param == "postgres":
        execute_admin_statement(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def test_zone_in_column_name_overrides_site_zone(database, historian):
    with database.write() as connection:
        save_site_settings(connection, {"timezone": "Asia/Tokyo"}, "test")
    historian.create_table(time_utc=sa.DateTime, flow=sa.Double)
    historian.insert_rows([(get_naive_time(), 1.5)])
    historian.add_source(database)
    pull_source(database)
    assert read_stored_readings(database) == {("pump", "flow"): {START: 1.5}}


@pytest.mark.parametrize(
    ("column_type", "good", "bad"),
    [
        (sa.Boolean, True, False),
        (sa.Double, 192.0, 0.0),
        (sa.Integer, 216, 24),
        (sa.String(9), "OK", "Bad"),
        (sa.BigInteger, 0, 2**31),
    ],
)
def test_applies_quality_column_without_settings(database, historian, column_type, good, bad):
    historian.create_table(at=sa.DateTime, flow=sa.Double, quality=column_type)
    historian.insert_rows([(get_naive_time(hours=hour), hour, code) for hour, code in enumerate([good, bad, good])])
    historian.add_source(database)
    pull_source(database)
    assert list(read_stored_readings(database)) == [("pump", "flow")]
    assert read_stored_values(database) == [0, None, 2]


@pytest.mark.parametrize("historian", ["sqlite"], indirect=True)
def test_vendor_quality_codes_require_setting(database, historian):
    historian.create_table(at=sa.DateTime, flow=sa.Double, q=sa.Integer)
    historian.insert_rows([(get_naive_time(hours=hour), hour, hour) for hour in range(2)])
    historian.add_source(database, quality_column="q")
    assert "Set good_quality" in pull_source(database).failures[0]
    historian.add_source(database, good_quality="1")
    pull_source(database)
    assert read_stored_values(database) == [None, 1]


@pytest.mark.parametrize("historian", ["sqlite"], indirect=True)
def test_reads_text_values_as_numbers_and_states(database, historian):
    historian.create_table(at=sa.DateTime, tag=sa.Text, value=sa.Text)
    cells = [("flow", "12,5"), ("mode", "AUTO"), ("mode", "MANUAL"), ("mode", "AUTO")]
    historian.insert_rows([(get_naive_time(hours=hour), *cell) for hour, cell in enumerate(cells)])
    historian.add_source(database, signal_column="tag")
    pull_source(database)
    first, second, third = read_stored_values(database, "mode")
    assert (read_stored_values(database), first == third != second, None in (first, second)) == ([12.5], True, False)


@pytest.mark.parametrize("has_key", [True, False])
def test_key_resolves_repeated_hour(database, historian, monkeypatch, has_key):
    monkeypatch.setattr(reader, "_VALUES_PER_PAGE", 2)
    times = [datetime(2024, 10, 26, 23, 20, tzinfo=UTC) + timedelta(minutes=20 * index) for index in range(10)]
    rows = [(time.astimezone(BERLIN).replace(tzinfo=None), index) for index, time in enumerate(times)]
    historian.create_table(has_key, at=sa.DateTime, flow=sa.Double)
    historian.add_source(database, timezone="Europe/Berlin", history_days=7000)
    for part in (rows[:4], rows[4:7], rows[7:]):  # pulls during both occurrences of the hour
        historian.insert_rows(part)
        status = pull_source(database)
    expected = {time: index for index, time in enumerate(times) if has_key or not 2 <= index < 8}
    assert read_stored_readings(database) == {("pump", "flow"): expected}
    assert ("clocks repeat" in str(status)) != has_key


def test_rows_in_any_order_of_arrival_are_all_read(database, historian, monkeypatch):
    monkeypatch.setattr(reader, "_VALUES_PER_PAGE", 20)
    rows = [(get_naive_time(hours=-31 * index), device, index) for device in "ab" for index in range(40)]
    random.Random(0).shuffle(rows)
    rows += [(get_naive_time(days=-30), "late", 7)]
    historian.create_table(at=sa.DateTime, device=sa.String(9), flow=sa.Double)
    historian.add_source(database, device_column="device")
    for start, end in ((0, 50), (50, 80), (80, 81)):
        historian.insert_rows(rows[start:end])
        pull_source(database)
        assert set(rows[:end]) == {
            (time.replace(tzinfo=None), device, value)
            for (device, _), values in read_stored_readings(database).items()
            for time, value in values.items()
        }


@pytest.mark.slow
def test_locked_table_fails_pull_and_loses_nothing(database, historian, monkeypatch):
    monkeypatch.setattr(sql_connection, "_LOCK_TIMEOUT_SECONDS", 1)
    historian.create_table(at=sa.DateTime, flow=sa.Double)
    historian.insert_rows([(get_naive_time(), 1.5)])
    historian.add_source(database)
    statements = {"sqlite": "BEGIN EXCLUSIVE", "postgresql": "LOCK TABLE pump", "mysql": "LOCK TABLES pump WRITE"}
    with historian.engine.begin() as connection:
        connection.exec_driver_sql(statements[historian.engine.name])
        assert "lock" in pull_source(database).failures[0].lower()
    assert (pull_source(database).state, read_stored_values(database)) == ("working", [1.5])


@pytest.mark.mariadb
@pytest.mark.parametrize("historian", ["mariadb"], indirect=True)
def test_reads_mariadb_timestamp_and_bit_columns(database, historian):
    with historian.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE pump (at TIMESTAMP, flow DECIMAL(5, 2), running BIT)")
        connection.exec_driver_sql(f"INSERT INTO pump VALUES (FROM_UNIXTIME({START.timestamp()}), 1.25, 1)")
    add_source(database, "sql", url=historian.url, table="pump", time_column="at", timezone="Europe/Berlin")
    pull_source(database)
    assert read_stored_readings(database) == {("pump", "flow"): {START: 1.25}, ("pump", "running"): {START: 1}}


@pytest.mark.parametrize("historian", ["postgres"], indirect=True)
def test_source_behind_pgbouncer_leaves_no_session_state(database, historian, monkeypatch):
    monkeypatch.setattr(reader, "_VALUES_PER_PAGE", 2)
    historian.create_table(at=sa.DateTime, flow=sa.Double)
    historian.insert_rows([(get_naive_time(hours=hour), hour) for hour in range(9)])
    with run_pgbouncer(historian.url, pool_size=1) as historian.url:
        historian.add_source(database)
        pull_source(database)
        with psycopg.connect(historian.url) as other_client:
            settings = "current_setting('statement_timeout'), current_setting('transaction_read_only')"
            query = f"SELECT {settings}, (SELECT count(*) FROM pg_prepared_statements)"
            assert other_client.execute(query).fetchone() == ("0", "off", 0)
    assert read_stored_values(database) == list(range(9))


@pytest.mark.parametrize("historian", ["postgres"], indirect=True)
def test_store_works_behind_pgbouncer(historian):
    historian.create_table(at=sa.DateTime, flow=sa.Double)
    with run_pgbouncer(historian.url, pool_size=1) as url:
        for hour in range(2):  # the second client gets the server session of the first
            with closing(Database(url)) as store:
                historian.insert_rows([(get_naive_time(hours=hour), hour)])
                historian.add_source(store, timezone="UTC")
                assert [pull_source(store).state for _ in range(6)] == ["working"] * 6
                assert read_stored_values(store) == list(range(hour + 1))

"""Temporary databases for benchmarks, their size, and copies of a device for building large sites."""

import argparse
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from monitor.storage.database import Database
from monitor.storage.engines import parse_database_url

# Those with a `device_id` column that the job reads or writes.
_DEVICE_TABLES = {
    *("signals", "device_settings", "series_chunks", "models", "tracks"),
    *("findings", "events", "comparisons", "trends"),
}


def add_postgres_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--postgres", dest="postgres_url", metavar="URL", help="a Postgres server on which to create and drop databases"
    )


@contextmanager
def create_database_location(directory: Path, postgres_url: str | None) -> Iterator[str]:
    """Yield the location of a database without tables, and delete it afterwards.

    It is on the server at `postgres_url`, or without one, a SQLite file in `directory`.
    """
    name = f"benchmark_{uuid.uuid4().hex}"
    if postgres_url is None:
        try:
            yield str(directory / f"{name}.db")
        finally:
            for path in directory.glob(f"{name}.db*"):
                path.unlink()
        return
    url = sa.make_url(postgres_url).set(drivername="postgresql+psycopg")
    admin_url = url.set(database=url.database or "postgres")
    with sa.create_engine(admin_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield url.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def create_empty_database(directory: Path, postgres_url: str | None) -> Iterator[Database]:
    with create_database_location(directory, postgres_url) as location, closing(Database(location)) as database:
        yield database


def get_database_size(database: Database) -> int:
    """Return the bytes on disk, including indexes and free space."""
    if database.is_sqlite:
        database.close()  # closing the last connection checkpoints the write-ahead log
        path = Path(database.url.database)
        return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    with database.read() as connection:
        return int(connection.scalar(sa.text("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")))


def copy_devices(location: str, original_names: Mapping[str, str]) -> None:
    """Copy devices with their readings, settings, scores, models and events. The keys are the names of the copies.

    The tables are reflected, so that this also works on the database of another release.
    """

    def copy_rows(table: sa.Table, condition: sa.ColumnElement[bool], **overrides: object) -> None:
        columns = [column for column in table.c if column.name != "id"]
        values = [sa.literal(overrides[column.name]) if column.name in overrides else column for column in columns]
        connection.execute(table.insert().from_select(columns, sa.select(*values).where(condition)))

    with sa.create_engine(parse_database_url(location), poolclass=sa.NullPool).begin() as connection:
        metadata = sa.MetaData()
        metadata.reflect(connection)
        devices, chunks = metadata.tables["devices"], metadata.tables["reading_chunks"]
        for new_name, name in original_names.items():
            copy_rows(devices, devices.c.name == name, name=new_name, label="")
            copy_rows(chunks, chunks.c.device == name, device=new_name)
            original_id, new_id = (
                connection.scalar(sa.select(devices.c.id).where(devices.c.name == key)) for key in (name, new_name)
            )
            for table in (table for table in metadata.tables.values() if table.name in _DEVICE_TABLES):
                copy_rows(table, table.c.device_id == original_id, device_id=new_id)
        _analyze_tables(connection)


def update_planner_statistics(database: Database) -> None:
    with database.write() as connection:
        _analyze_tables(connection)


def _analyze_tables(connection: sa.Connection) -> None:
    """Run ANALYZE on Postgres, as autovacuum would within a minute of a bulk insert."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ANALYZE")

"""Connects to a source's database: read-only, with timeouts, and with no credentials but the source's own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from monitor.errors import Refusal
from monitor.settings.sources import SqlSettings
from monitor.sources.base import get_source_password

MYSQL_BACKENDS = ("mysql", "mariadb")

_CONNECT_TIMEOUT_SECONDS = 10
_LOCK_TIMEOUT_SECONDS = 5
_QUERY_TIMEOUT_SECONDS = 300
_LIBPQ_DRIVERS = ("psycopg", "psycopg2")


@contextmanager
def connect_read_only(source: SqlSettings) -> Iterator[sa.Connection]:
    try:
        url, connect_args = _build_connect_arguments(sa.make_url(source.url), get_source_password(source))
        engine = sa.create_engine(url, connect_args=connect_args, poolclass=sa.NullPool)
    except ImportError as error:
        raise Refusal(f"The driver {error.name} for this database is missing. Install it with pip.") from None
    except ArgumentError, ValueError:
        raise Refusal("url is not a valid SQLAlchemy URL. Use the form postgresql://user@host/name.") from None
    if engine.name == "postgresql":
        sa.event.listen(engine, "begin", _restrict_postgres_transaction)
    with engine.connect() as connection:
        if engine.name in MYSQL_BACKENDS:
            _restrict_mysql_session(connection)
        yield connection


def _build_connect_arguments(url: sa.URL, password: str | None) -> tuple[sa.URL, dict[str, Any]]:
    url = url.set(password=password)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    elif url.drivername in MYSQL_BACKENDS and not find_spec("MySQLdb"):
        url = url.set(drivername=f"{url.drivername}+pymysql")

    if url.get_backend_name() == "sqlite":
        url = url.set(database=Path(url.database or "").resolve().as_uri(), query={"mode": "ro", "uri": "true"})
        return url, {"timeout": _LOCK_TIMEOUT_SECONDS}
    timeouts = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS}
    other_arguments: dict[str, Any] = {}
    if url.get_driver_name() in _LIBPQ_DRIVERS:
        timeouts |= {"keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 60_000}
        # Without a password, libpq sends the one in PGPASSWORD or ~/.pgpass, which belongs to the monitor's database.
        other_arguments = {"password": password or "", "passfile": f"{os.devnull}/none"}
        if url.get_driver_name() == "psycopg":
            other_arguments["prepare_threshold"] = None  # a pooler does not keep prepared statements
    elif url.get_driver_name() in ("pymysql", "mysqldb"):
        timeouts |= dict.fromkeys(("read_timeout", "write_timeout"), _QUERY_TIMEOUT_SECONDS + _CONNECT_TIMEOUT_SECONDS)
    else:
        return url, {}
    return url, {name: value for name, value in timeouts.items() if name not in url.query} | other_arguments


def _restrict_postgres_transaction(connection: sa.Connection) -> None:
    """The settings are local to the transaction, because a pooler passes a session's settings to other clients."""
    connection.exec_driver_sql(
        "SELECT set_config('transaction_read_only', 'on', true), "
        f"set_config('statement_timeout', '{_QUERY_TIMEOUT_SECONDS}s', true), "
        f"set_config('lock_timeout', '{_LOCK_TIMEOUT_SECONDS}s', true)"
    )


def _restrict_mysql_session(connection: sa.Connection) -> None:
    query_timeout = (
        f"max_statement_time = {_QUERY_TIMEOUT_SECONDS}"
        if getattr(connection.dialect, "is_mariadb", False)
        else f"max_execution_time = {_QUERY_TIMEOUT_SECONDS * 1000}"
    )
    connection.exec_driver_sql(f"SET SESSION lock_wait_timeout = {_LOCK_TIMEOUT_SECONDS}, {query_timeout}")
    connection.exec_driver_sql("SET SESSION TRANSACTION READ ONLY")
    connection.rollback()

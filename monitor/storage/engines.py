"""Parses a database's location, and configures the SQLAlchemy engines for SQLite and Postgres."""

import re
import sqlite3
import time
from pathlib import Path
from typing import cast

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from monitor.errors import Refusal

# The write-ahead log is truncated to this when it is reused. _CHECKPOINT_PAGES are 16 MB.
MAX_IDLE_WAL_BYTES = 20 * 2**20
_CHECKPOINT_PAGES = 1000
_USER_CHECKPOINT_PAGES = 4000  # a checkpoint delays the commit that starts it, so background processes get there first
_LOCK_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.001
_LONG_WRITE_SECONDS = 0.01
_IDLE_TRANSACTION_TIMEOUT_SECONDS = 60
# Without TCP keepalives, a client waits two hours for a server that has become unreachable.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "tcp_user_timeout": 60_000,
}
# Matches `postgres:...`, `user:password@...` and `password=...`, but no file path.
_CONNECTION_STRING_PATTERN = re.compile(r"^(postgres\S*:|[^/\\]{2,}:\S*@)|\bpassword\s*=", re.IGNORECASE)
_MALFORMED_URL_MESSAGE = (
    "The database URL is malformed. It should read postgresql://user:password@host:5432/name, "
    "with %40 for an @ in the password."
)


def parse_database_url(location: str) -> URL:
    """Convert a SQLAlchemy URL or the path of a SQLite file to a normalised URL.

    A mistyped URL is rejected without quoting it. Its password could otherwise become part of a file name or a host
    name, and those appear in messages.
    """
    is_url = "://" in location
    if not is_url and _CONNECTION_STRING_PATTERN.search(location):
        raise Refusal(_MALFORMED_URL_MESSAGE)
    try:
        url = make_url(location) if is_url else URL.create("sqlite", database=location)
    except ArgumentError, ValueError:
        raise Refusal(_MALFORMED_URL_MESSAGE) from None
    backend = url.get_backend_name()
    if backend != "sqlite" and any("@" in component for component in [url.host or "", url.database or "", *url.query]):
        raise Refusal(_MALFORMED_URL_MESSAGE)
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend == "postgresql":
        return url
    if backend != "sqlite" or url.database in (None, "", ":memory:"):
        raise Refusal("The database must be a SQLite file or a postgresql:// URL.")
    return url.set(database=str(Path(str(url.database)).expanduser().resolve()))


def create_postgres_engines(url: URL) -> tuple[Engine, Engine]:
    """Return the engines for read and for write transactions, which share one connection pool."""
    timeouts = {name: value for name, value in _POSTGRES_TIMEOUTS.items() if name not in url.query}
    # A prepared statement belongs to a server session, which a pooler such as PgBouncer changes between transactions.
    driver_options = {"prepare_threshold": None} if url.get_driver_name() == "psycopg" else {}
    engine = create_engine(url, pool_pre_ping=True, max_overflow=-1, connect_args=timeouts | driver_options)

    @event.listens_for(engine, "begin")
    def set_write_timeouts(connection: Connection) -> None:
        if connection.get_execution_options().get("writes"):
            # A process that hangs in a transaction loses its locks, and does so before a waiting process times out.
            idle_seconds = _IDLE_TRANSACTION_TIMEOUT_SECONDS
            connection.exec_driver_sql(
                f"SELECT set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true), "
                f"set_config('lock_timeout', '{idle_seconds + _LOCK_TIMEOUT_SECONDS}s', true)"
            )

    return engine.execution_options(isolation_level="REPEATABLE READ"), engine.execution_options(writes=True)


def create_sqlite_engines(url: URL, for_analysis: bool) -> tuple[Engine, Engine]:
    """Return the engines for read and for write transactions. `Database` describes `for_analysis`."""
    path = Path(str(url.database))
    if for_analysis:
        path.stat()  # raises if the file is missing; SQLite would create it
    path.parent.mkdir(parents=True, exist_ok=True)
    connect_args = {"timeout": _LOCK_TIMEOUT_SECONDS, "isolation_level": None}
    engine = create_engine(url, max_overflow=-1, connect_args=connect_args)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        # Applies only to a new file. Chunks of about 2 kB would leave half of a default 4 kB page empty.
        connection.execute("PRAGMA page_size=16384")
        # On a new file, SQLite ignores the busy timeout for this statement.
        _execute_when_not_busy(connection, "PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute(f"PRAGMA journal_size_limit={MAX_IDLE_WAL_BYTES}")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        options = connection.get_execution_options()
        if not options.get("writes"):
            connection.exec_driver_sql("BEGIN")
            return
        is_durable = options.get("durable", True) and not for_analysis
        _configure_commit(connection, is_durable, _USER_CHECKPOINT_PAGES if options.get("actor") else _CHECKPOINT_PAGES)
        if options.get("actor"):
            _begin_write_with_priority(connection)
        else:  # a deferred transaction that later writes would fail at once on a locked database instead of waiting
            connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine, engine.execution_options(writes=True)


def _configure_commit(connection: Connection, is_durable: bool, checkpoint_pages: int) -> None:
    """Without `is_durable`, a power failure can roll back the latest transactions, but never part of one.

    A durable commit holds the write lock until the whole log is on disk, including what other processes have added.
    """
    pragmas = {"synchronous": "FULL" if is_durable else "NORMAL", "wal_autocheckpoint": checkpoint_pages}
    for name, value in pragmas.items():
        if connection.info.get(name) != value:  # `info` lasts as long as the driver's connection
            connection.exec_driver_sql(f"PRAGMA {name}={value}").close()
            connection.info[name] = value


def yield_write_lock(held_seconds: float) -> None:
    """Pause after a long write, so that `_begin_write_with_priority` finds the lock free before the next one begins."""
    if held_seconds > _LONG_WRITE_SECONDS:
        time.sleep(3 * _POLL_INTERVAL_SECONDS)


def _begin_write_with_priority(connection: Connection) -> None:
    """Poll for the write lock every millisecond, so that a user's change runs before those of background processes.

    SQLite has no queue of writers. Its busy handler backs off to 100 ms, and misses the gaps between transactions.
    """
    driver_connection = cast(sqlite3.Connection, connection.connection.driver_connection)
    driver_connection.execute("PRAGMA busy_timeout=0")
    try:
        _execute_when_not_busy(driver_connection, "BEGIN IMMEDIATE")
    except sqlite3.OperationalError:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # a last attempt, whose error SQLAlchemy converts
    finally:
        driver_connection.execute(f"PRAGMA busy_timeout={1000 * _LOCK_TIMEOUT_SECONDS}")


def _execute_when_not_busy(connection: sqlite3.Connection, statement: str) -> None:
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(_POLL_INTERVAL_SECONDS)

"""`Database`, which opens and migrates a database and provides transactions, and the role check on a transaction."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path
from sqlalchemy import URL, Connection, Engine, inspect, text
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from monitor.core.enums import Role
from monitor.errors import DatabaseUnavailableError, ForbiddenError, Refusal
from monitor.storage.engines import create_postgres_engines, create_sqlite_engines, parse_database_url, yield_write_lock
from monitor.storage.settings import create_site_settings

# `Connection` is re-exported for the annotations of packages that may not import SQLAlchemy.
__all__ = ["Actor", "Connection", "Database", "check_role", "get_data_directory", "parse_role", "require_role"]

SCHEMA_REVISION = "0011"  # the newest migration in db/; an up-to-date database opens without importing Alembic
_MIGRATION_LOCK_KEY = 0x6D6F6E69  # an arbitrary key for a Postgres advisory lock


class Database:
    """A SQLite or Postgres database."""

    def __init__(self, location: str | Path | None = None, for_analysis: bool = False) -> None:
        """Open the database, creating or migrating its schema if necessary.

        `location` is a SQLAlchemy URL or the path of a SQLite file. It defaults to $MONITOR_DB, and then to
        `monitor.db` in the user's data directory.

        With `for_analysis`, the database must exist and be up to date. SQLite then syncs to disk less often, because
        the results of an analysis can be recomputed.
        """
        location = location or os.environ.get("MONITOR_DB") or get_data_directory() / "monitor.db"
        self.url = parse_database_url(str(location))
        try:
            self._read_engine, self._write_engine = (
                create_sqlite_engines(self.url, for_analysis) if self.is_sqlite else create_postgres_engines(self.url)
            )
            with self.read() as connection:
                is_up_to_date = _get_schema_revision(connection) == SCHEMA_REVISION
            if not is_up_to_date:
                if for_analysis:
                    raise Refusal(f"{self} is not a database of this release.")
                self._migrate_schema()
        except (DatabaseUnavailableError, DBAPIError, OSError, ImportError, ArgumentError) as error:
            cause = error.__cause__ if isinstance(error, DatabaseUnavailableError) and error.__cause__ else error
            message = f"Cannot open the database {self}: {_summarize_error(cause)}. Check --db or MONITOR_DB."
            raise DatabaseUnavailableError(message) from None

    def __str__(self) -> str:
        """Return the location for messages, with any password hidden."""
        if self.is_sqlite:
            return str(self.url.database)
        return self.url.set(query={}).render_as_string(hide_password=True)

    @property
    def location(self) -> str:
        """The URL for a child process's environment. It may contain a password, so never display or log it."""
        return self.url.render_as_string(hide_password=False)

    @property
    def location_without_password(self) -> str:
        """The URL for a process that has its own credentials."""
        url = self.url
        query = {name: value for name, value in url.query.items() if "password" not in name}
        return URL.create(
            url.drivername, url.username, None, url.host, url.port, url.database, query
        ).render_as_string()

    @property
    def is_sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    def with_actor(self, actor: Actor) -> Database:
        """Return a view of this database in whose transactions `require_role` checks the role of `actor`."""
        view = copy(self)
        view._read_engine = self._read_engine.execution_options(actor=actor)
        view._write_engine = self._write_engine.execution_options(actor=actor)
        return view

    def read(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that reads one snapshot and does not block writers."""
        return self._begin_transaction(self._read_engine)

    def write(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that commits when the block ends. Keep it short: SQLite has one writer at a time."""
        return self._begin_transaction(self._write_engine)

    def write_volatile(self) -> AbstractContextManager[Connection]:
        """Like `write`, for progress and heartbeats, which a power failure may lose. SQLite does not sync them."""
        return self._begin_transaction(self._write_engine.execution_options(durable=False))

    def close(self) -> None:
        self._write_engine.dispose()  # both engines share one pool

    @contextmanager
    def _begin_transaction(self, engine: Engine) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                began_at = time.perf_counter()
                yield connection
            if self.is_sqlite and engine is not self._read_engine:
                yield_write_lock(time.perf_counter() - began_at)
        except DBAPIError as error:
            if not (isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            message = f"The database {self} is not available: {_summarize_error(error)}."
            raise DatabaseUnavailableError(message) from error

    def _migrate_schema(self) -> None:
        from monitor.storage.migrations import list_schema_revisions, upgrade_schema  # Alembic is slow to import

        with self.write() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK_KEY})
            revision = _get_schema_revision(connection)  # another process may have migrated before we got the lock
            if revision and revision not in list_schema_revisions():
                raise Refusal(f"A newer release or another program wrote {self}. Upgrade plant-monitor.")
            upgrade_schema(connection)
            if revision is None:
                create_site_settings(connection)


def get_data_directory() -> Path:
    """Return the user's data directory, creating it if necessary."""
    directory = user_data_path("plant-monitor", appauthor=False)
    directory.mkdir(0o700, parents=True, exist_ok=True)  # the default database in it contains password hashes
    return directory


def _get_schema_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _summarize_error(error: BaseException) -> str:
    """Return the first line of the driver's message, without the SQL statement and its parameters."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


# Roles are checked in the transaction that makes a change, so pages, commands and the API share one check.


@dataclass(frozen=True)
class Actor:
    """The account or API token on whose behalf a transaction runs."""

    name: str
    role: Role


def parse_role(name: str) -> Role:
    return Role[name.upper()]


def require_role(connection: Connection, role: Role) -> None:
    """Raise `ForbiddenError` if the transaction's actor has a lower role than `role`.

    A transaction without an actor belongs to the worker or a command. It is unrestricted, because such a process has
    direct access to the database anyway.
    """
    actor: Actor | None = connection.get_execution_options().get("actor")
    if actor:
        check_role(actor, role)


def check_role(actor: Actor, role: Role) -> None:
    if actor.role < role:
        raise ForbiddenError(
            f"That takes the role {role.label}, and {actor.name} has the role {actor.role.label}. Ask an admin."
        )

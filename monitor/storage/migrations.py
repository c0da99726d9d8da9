"""Runs the Alembic migrations in db/. They run in the caller's transaction, so a failed migration changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from monitor.core.paths import PROJECT_ROOT
from monitor.errors import Refusal
from monitor.storage.sequences import advance_sequences, get_sequence_values

_SCRIPT_DIRECTORY = PROJECT_ROOT / "db"


def upgrade_schema(connection: Connection, revision: str = "head") -> None:
    command.upgrade(_build_alembic_config(connection), revision)


def list_schema_revisions() -> set[str]:
    return {script.revision for script in ScriptDirectory.from_config(_build_alembic_config()).walk_revisions()}


@contextmanager
def allow_table_rebuilds(connection: Connection) -> Iterator[None]:
    """Let the block drop and recreate SQLite tables, which is how SQLite alters them. On Postgres this does nothing.

    Foreign keys are checked only when the block ends, so that dropping a table deletes no rows that refer to it. The
    id sequences are preserved. Enter this before the transaction has written anything: it restarts the transaction.
    """
    if connection.dialect.name != "sqlite":
        yield
        return
    if connection.exec_driver_sql("PRAGMA foreign_keys").scalar():
        # SQLite ignores this PRAGMA inside a transaction.
        for statement in ("ROLLBACK", "PRAGMA foreign_keys=OFF", "BEGIN IMMEDIATE"):
            connection.exec_driver_sql(statement)
        connection.detach()  # a connection without foreign keys must not return to the pool
    last_ids = get_sequence_values(connection, inspect(connection).get_table_names())
    yield
    advance_sequences(connection, last_ids)
    if violation := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise Refusal(
            f"A row of {violation.table} would refer to a missing row of {violation.parent}. Nothing was changed."
        )


def _build_alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPT_DIRECTORY).replace("%", "%%"))  # escaped for configparser
    return config

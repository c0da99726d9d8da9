"""Alembic's entry point. `Database` runs the migrations on first use, inside its own transaction."""

from contextlib import nullcontext

from alembic import context

from monitor.storage import schema
from monitor.storage.migrations import allow_table_rebuilds

connection = context.config.attributes["connection"]
context.configure(connection=connection, target_metadata=schema.metadata, render_as_batch=True)
# `allow_table_rebuilds` restarts the transaction, which would release the write lock while a new database is being
# created. A new database has no rows to preserve, so it is skipped.
is_new_database = context.get_context().get_current_revision() is None
with nullcontext() if is_new_database else allow_table_rebuilds(connection), context.begin_transaction():
    context.run_migrations()

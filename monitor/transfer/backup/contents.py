"""Separates a site's data from the state of running processes, which a restore must reset."""

from datetime import datetime

from sqlalchemy import Connection, literal, select

from monitor.core.time import DAY, get_current_time
from monitor.storage import schema
from monitor.storage.leases import ALL_LEASES
from monitor.storage.loads import discard_staged_loads
from monitor.storage.settings import get_site_settings

# Their rows are valid only for the processes that were running when the backup was created.
_TRANSIENT_TABLES = (
    schema.workers,
    schema.processors,
    schema.login_sessions,
    schema.login_attempts,
    schema.alerted_incidents,
)
# A server or worker writes to these even if the database has no data.
_TABLES_WRITTEN_WHEN_IDLE = (schema.runs, schema.job_failures, schema.classifier_states, schema.served_addresses)
_INITIAL_ROW_COUNTS = {schema.site_settings.name: 1}


def has_site_data(connection: Connection) -> bool:
    """Return False if the database is new, even if a server or worker has run on it."""
    ignored_names = {table.name for table in (*_TRANSIENT_TABLES, *_TABLES_WRITTEN_WHEN_IDLE)}
    return any(
        connection.scalar(select(literal(1)).select_from(table).offset(_INITIAL_ROW_COUNTS.get(name, 0)).limit(1))
        for name, table in schema.metadata.tables.items()
        if name not in ignored_names
    )


def get_site_identity(connection: Connection) -> datetime | None:
    """Return the time at which the site was created, which all its backups share."""
    created_at: datetime | None = connection.scalar(
        select(schema.site_settings.c.created_at).order_by(schema.site_settings.c.id).limit(1)
    )
    return created_at


def has_sources_or_targets(connection: Connection) -> bool:
    site = get_site_settings(connection)
    return bool(site.alerts.targets) or any(source.location for source in site.sources.values())


def clear_process_state(connection: Connection) -> None:
    """Delete the sessions, leases, unfinished runs and staged loads that a restored backup contains."""
    for table in _TRANSIENT_TABLES:
        connection.execute(table.delete())
    for lease in ALL_LEASES:
        lease.revoke_all(connection)
    connection.execute(schema.runs.delete().where(schema.runs.c.finished_at.is_(None)))
    discard_staged_loads(connection)


def mark_alerts_as_sent(connection: Connection) -> None:
    """Skip the alerts, reminders and digests that became due since the backup: the original may have sent them."""
    now = get_current_time()
    alerts, alerted_events = schema.alerts, schema.alerted_events
    abandoned_values = {"closed_at": now, "message": alerts.c.title, "error": "It was waiting in a restored backup."}
    connection.execute(alerts.update().where(alerts.c.closed_at.is_(None)).values(abandoned_values))
    connection.execute(alerted_events.update().where(alerted_events.c.told_at <= now - DAY).values(reminded=True))
    connection.execute(schema.alert_targets.update().values(digest_at=now))
    connection.execute(schema.alerted_devices.update().values(seen_until=now, quiet_until=now))

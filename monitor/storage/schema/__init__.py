"""Every table. Import the package and qualify the names, as in `schema.events`.

Devices, events, labels and runs are ordinary rows that users can query with SQL; series are compressed chunks. Where a
table's Python name differs from its SQL name, docs/reference/database.md lists both.
A change here requires a migration in db/.
"""

from monitor.storage.schema.alerting import (
    alert_targets,
    alerted_devices,
    alerted_events,
    alerted_incidents,
    alerts,
    served_addresses,
)
from monitor.storage.schema.analysis import (
    changes,
    checkpoints,
    job_failures,
    models,
    processors,
    runs,
    series_chunks,
    timeout_records,
    workers,
)
from monitor.storage.schema.auth import accounts, audit_entries, login_attempts, login_sessions, tokens
from monitor.storage.schema.columns import MAX_ID, UtcDateTime, metadata, to_utc_datetime
from monitor.storage.schema.follow_up import cases, context_entries, trends
from monitor.storage.schema.ingest import (
    DEVICE_TITLE,
    device_aliases,
    devices,
    dropped_spans,
    import_settings,
    imports,
    loads,
    reading_chunks,
    signal_aliases,
    signals,
    source_states,
    state_codes,
    watched_files,
)
from monitor.storage.schema.live import pauses, spooled_blocks
from monitor.storage.schema.review import (
    IS_CURRENT_LABEL,
    MARK_EVENT_CHANGED,
    classifier_states,
    event_edits,
    events,
    findings,
    labels,
    suppressions,
)
from monitor.storage.schema.settings import device_settings, searches, site_settings, tunings
from monitor.storage.schema.sisters import compared_weeks, comparisons

__all__ = [
    "DEVICE_TITLE",
    "IS_CURRENT_LABEL",
    "MARK_EVENT_CHANGED",
    "MAX_ID",
    "UtcDateTime",
    "accounts",
    "alert_targets",
    "alerted_devices",
    "alerted_events",
    "alerted_incidents",
    "alerts",
    "audit_entries",
    "cases",
    "changes",
    "checkpoints",
    "classifier_states",
    "compared_weeks",
    "comparisons",
    "context_entries",
    "device_aliases",
    "device_settings",
    "devices",
    "dropped_spans",
    "event_edits",
    "events",
    "findings",
    "import_settings",
    "imports",
    "job_failures",
    "labels",
    "loads",
    "login_attempts",
    "login_sessions",
    "metadata",
    "models",
    "pauses",
    "processors",
    "reading_chunks",
    "runs",
    "searches",
    "series_chunks",
    "served_addresses",
    "signal_aliases",
    "signals",
    "site_settings",
    "source_states",
    "spooled_blocks",
    "state_codes",
    "suppressions",
    "timeout_records",
    "to_utc_datetime",
    "tokens",
    "trends",
    "tunings",
    "watched_files",
    "workers",
]

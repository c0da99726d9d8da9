"""Tables of cases, of the alarm logs and work orders that give events their context, and of trends."""

from sqlalchemy import JSON, Column, Date, Index, Table, Text

from monitor.storage.schema.columns import (
    UtcDateTime,
    define_device_key,
    define_id_table,
    define_required_column,
    metadata,
)

# One problem of one device, from its first event to the verified repair. Its events have its id in `case_id`.
cases = define_id_table(
    "cases",
    define_device_key(),
    define_required_column("title", Text),
    define_required_column("signals", JSON),  # of its first event, the leading one first
    define_required_column("symptom", Text),  # see `StoredEvent.symptom`
    define_required_column("state", Text),
    define_required_column("owner", Text, ""),
    Column("due", Date),
    define_required_column("work_order", Text, ""),
    Column("repaired_at", UtcDateTime),
    define_required_column("history", JSON),  # the time, author and text of each change
    define_required_column("opened_at", UtcDateTime),
    define_required_column("changed_at", UtcDateTime),
    Column("notified_at", UtcDateTime),  # the `changed_at` for which messages were last enqueued
    Index(None, "device_id"),
)

context_entries = define_id_table(
    "context_entries",
    define_device_key(),
    define_required_column("start", UtcDateTime),
    define_required_column("end", UtcDateTime),  # equal to `start` for an entry without a duration
    define_required_column("type", Text),  # such as "alarm" or "work order"
    define_required_column("text", Text),
    define_required_column("file_name", Text),
    Index(None, "device_id", "start"),
)

# Derived from the hourly values. A row is deleted with the device's models, and computed again by the next run.
trends = Table(
    "trends",
    metadata,
    define_device_key(primary_key=True),
    define_required_column("basis", Text),  # identifies the data, settings and labels that it was computed from
    define_required_column("until", UtcDateTime),
    Column("trend", JSON(none_as_null=True)),  # the fields of `Trend`; NULL if no trend is clear
)

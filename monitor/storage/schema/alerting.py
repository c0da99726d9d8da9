"""Tables of the alert outbox and the notification state. They have no foreign keys, so they never block a delete."""

from sqlalchemy import JSON, Boolean, Column, Index, Integer, Table, Text

from monitor.storage.schema.columns import BigId, UtcDateTime, define_id_table, define_required_column, metadata

# The delivery state of each target. Its configuration is in the site's settings.
alert_targets = Table(
    "alert_targets",
    metadata,
    Column("name", Text, primary_key=True),
    define_required_column("added_at", UtcDateTime),
    define_required_column("digest_at", UtcDateTime),
    define_required_column("failures", Integer, 0),  # consecutive
    Column("error", Text),
    Column("due_at", UtcDateTime),
    Column("lease_owner", Text),
    Column("lease_until", UtcDateTime),
    Column("hidden_path", Text, info={"is_secret": True}),  # see `HIDDEN_PATH`; backups omit it
)

# The outbox. Several alerts may be sent as one message.
alerts = define_id_table(
    "alerts",
    define_required_column("target", Text),
    define_required_column("topic", Text),
    define_required_column("level", Integer),
    define_required_column("title", Text),
    define_required_column("lines", JSON),
    define_required_column("created_at", UtcDateTime),
    define_required_column("attempts", Integer, 0),
    Column("closed_at", UtcDateTime),  # when it was sent or abandoned
    define_required_column("sent", Boolean, False),
    Column("message", Text),  # the title of the message that contained it
    Column("error", Text),
    Column("fields", JSON),  # further keys of a webhook's JSON
    Index(None, "target", "closed_at"),
    Index(None, "closed_at"),
)

# Notified events. `subjects`, `start` and `end` identify an event that rescoring has given a new id.
alerted_events = Table(
    "alerted_events",
    metadata,
    Column("event_id", BigId, primary_key=True, autoincrement=False),
    define_required_column("device_id", BigId),
    define_required_column("subjects", JSON),
    define_required_column("start", UtcDateTime),
    define_required_column("end", UtcDateTime),
    define_required_column("level", Integer),  # the highest so far
    Column("told_at", UtcDateTime),  # when it was notified; NULL if it was recorded without an alert
    define_required_column("reminded", Boolean),
    Column("shared_until", UtcDateTime),  # its `end` when it last belonged to an outage
    Index(None, "device_id", "end"),
    Index(None, "reminded", "told_at"),
)

# The alert watermark of each device.
alerted_devices = Table(
    "alerted_devices",
    metadata,
    Column("device_id", BigId, primary_key=True, autoincrement=False),
    define_required_column("seen_until", UtcDateTime),  # the latest hour for which events have been built
    define_required_column("quiet_until", UtcDateTime),  # only an event that ends after this time causes an alert
    define_required_column("rescored_at", UtcDateTime),
    define_required_column("track", Text),  # the name of the checkpoint of its events
)

# Health incidents: a dead worker or a failing source.
alerted_incidents = Table(
    "alerted_troubles",
    metadata,
    Column("name", Text, primary_key=True),
    define_required_column("since", UtcDateTime),
    define_required_column("seen_at", UtcDateTime),  # when it was last observed
    define_required_column("told", Boolean),  # it has been notified
)

# The address at which the dashboard was last served. Links use it if the settings have no address.
served_addresses = Table("served_addresses", metadata, Column("address", Text, primary_key=True))

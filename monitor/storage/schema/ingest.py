"""Tables of devices, their readings, and the imports and sources that the readings came from."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    func,
    text,
)

from monitor.storage.schema.columns import (
    BigId,
    UtcDateTime,
    define_device_key,
    define_id_table,
    define_required_column,
    metadata,
)

devices = define_id_table(
    "devices",
    Column("name", Text, nullable=False, unique=True),
    # `label` and `area` are copied from the device's settings, so that queries can filter and sort on them.
    define_required_column("label", Text, ""),
    define_required_column("area", Text, ""),
    define_required_column("first_reading", UtcDateTime),
    define_required_column("last_reading", UtcDateTime),
    Column("delivered_at", UtcDateTime),  # when a live source last delivered recent readings
    Column("delivery_seconds", Double),  # the expected interval between such deliveries: a decaying maximum
    define_required_column("step_minutes", Integer),  # of the stored series
    Column("first_hour", UtcDateTime),
    Column("latest_hour", UtcDateTime),  # the end of the latest complete hour
    Column("final_until", UtcDateTime),  # earlier readings were deleted, so their hourly values cannot be recomputed
    Column("state", Text),  # of the latest complete hour
    Column("last_run", UtcDateTime),
    Column("lease_owner", Text),
    Column("lease_until", UtcDateTime),
    Column("shelved_until", UtcDateTime),
    define_required_column("shelved_reason", Text, ""),
    define_required_column("shelved_by", Text, ""),
    Column("retired_at", UtcDateTime),  # a retired device is not analysed
)
DEVICE_TITLE = func.coalesce(func.nullif(devices.c.label, ""), devices.c.name)  # the SQL equivalent of `Device.title`

signals = Table(
    "signals",
    metadata,
    define_device_key(primary_key=True),
    Column("name", Text, primary_key=True),
    define_required_column("position", Integer),
    define_required_column("unit", Text, ""),
)

# Former names. Readings that arrive under one are stored under the current name.
device_aliases = Table("device_aliases", metadata, Column("alias", Text, primary_key=True), define_device_key())
signal_aliases = Table(
    "signal_aliases",
    metadata,
    define_device_key(primary_key=True),
    Column("alias", Text, primary_key=True),
    define_required_column("signal", Text),
)

# The texts of state tags. A reading of such a tag is the `id` of its text.
state_codes = define_id_table(
    "state_codes", define_required_column("text", Text), Column("folded_text", Text, nullable=False, unique=True)
)

# The settings with which imports were read: the result of `SourceSettings.get_reading_settings`.
import_settings = Table(
    "import_settings", metadata, Column("checksum", Text, primary_key=True), define_required_column("values", JSON)
)

# The unit of undo: one loaded file or post, or all that a watched file or a server gave with the same settings.
imports = define_id_table(
    "imports",
    define_required_column("origin", Text),
    define_required_column("live", Boolean),
    define_required_column("author", Text),
    define_required_column("started_at", UtcDateTime),
    define_required_column("updated_at", UtcDateTime),
    define_required_column("first_reading", UtcDateTime),
    define_required_column("last_reading", UtcDateTime),
    define_required_column("new", BigInteger),
    define_required_column("corrected", BigInteger),
    define_required_column("units", JSON),  # by device name, then by signal name
    define_required_column("report", JSON),
    define_required_column("builds_on", JSON),  # ids of same-origin imports that hold this one's duplicate readings
    Column("undone_at", UtcDateTime),
    define_required_column("undone_by", Text, ""),
    define_required_column("source", Text, ""),  # the name of the source whose settings applied
    define_required_column("settings", Text, ""),  # a key of `import_settings`; empty if they are unknown
    define_required_column("digest", Text, ""),  # of the file's contents at the latest load
    define_required_column("precedence", BigInteger, 0),  # of the first load
    Column("replaced_at", UtcDateTime),  # when it was read again with other settings; also `undone_at` if none remains
    Index(None, "origin"),
    Index(None, "digest"),
    Index(None, "source", "settings"),
    Index(None, "updated_at"),
    # Partial, or SQLite might choose it for `undone_at IS NULL`, which matches nearly every row.
    Index(None, "undone_at", sqlite_where=text("undone_at IS NOT NULL")),
)

loads = define_id_table(
    "loads",
    define_required_column("started_at", UtcDateTime),
    Column("published", BigId, unique=True),  # the sequence number of its publication; NULL while it is staged
    Column("import_id", BigId, ForeignKey("imports.id"), index=True),
    Column("precedence", BigInteger),  # that of the import that it replaces; NULL means `published`
)

# Keyed by names instead of ids, so that a load that is never published creates no device or signal.
reading_chunks = define_id_table(
    "reading_chunks",
    define_required_column("device", Text),
    define_required_column("signal", Text),
    define_required_column("start", UtcDateTime),  # of the chunk's week
    define_required_column("first_reading", UtcDateTime),
    define_required_column("last_reading", UtcDateTime),
    define_required_column("repeats", Integer),  # the count of duplicate timestamps in the source
    Column("load_id", BigId, ForeignKey("loads.id"), nullable=False, index=True),
    define_required_column("data", LargeBinary),
    Column("provenance", LargeBinary),  # each reading's import and precedence; NULL means those of the load
    Index(None, "device", "signal", "start"),
)

# The span of each import's readings that retention has deleted.
dropped_spans = Table(
    "dropped_spans",
    metadata,
    define_device_key(primary_key=True),
    Column("import_id", BigId, ForeignKey("imports.id"), primary_key=True),
    define_required_column("first_reading", UtcDateTime),
    define_required_column("last_reading", UtcDateTime),
)

# The polling state of each source. Its configuration is in the site's settings.
source_states = Table(
    "source_states",
    metadata,
    Column("name", Text, primary_key=True),
    define_required_column("cursor", JSON),
    Column("pulled_at", UtcDateTime),  # the last successful pull
    Column("due_at", UtcDateTime),
    define_required_column("failures", Integer, 0),  # consecutive
    Column("error", Text),
    define_required_column("notes", JSON),  # recent messages for the user
    Column("rejections", JSON),  # running totals of rejected readings, by cause
    define_required_column("settings", Text, ""),  # the checksum of the settings with which `cursor` was reached
    Column("lease_owner", Text),
    Column("lease_until", UtcDateTime),
)

watched_files = Table(
    "watched_files",
    metadata,
    Column("source", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    define_required_column("fingerprint", Text),
    define_required_column("tried_at", UtcDateTime),
    define_required_column("unfinished", Boolean),  # it has no data row yet, or its last line is incomplete
    Column("error", Text),
    define_required_column("origin", Text, ""),  # the path at which the file was first loaded, if it has moved
    define_required_column("digest", Text, ""),  # of the contents that were last loaded
    define_required_column("ignored", Boolean, False),  # `error` is a note, and no failure
)

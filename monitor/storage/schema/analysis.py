"""Tables of the analysis (series, checkpoints and models) and of the workers that run it."""

from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Index, Integer, LargeBinary, Table, Text

from monitor.storage.schema.columns import (
    BigId,
    UtcDateTime,
    define_device_key,
    define_id_table,
    define_required_column,
    metadata,
)

# Queued requests to analyse a device again from `since` on. NULL: from the first reading, with new models.
changes = define_id_table("changes", define_device_key(), Column("since", UtcDateTime), Index(None, "device_id"))

series_chunks = Table(
    "series_chunks",
    metadata,
    define_device_key(primary_key=True),
    Column("name", Text, primary_key=True),
    Column("start", UtcDateTime, primary_key=True),
    define_required_column("data", LargeBinary),
)

# The progress of each analysis step on each device.
checkpoints = Table(
    "tracks",
    metadata,
    define_device_key(primary_key=True),
    Column("name", Text, primary_key=True),
    Column("until", UtcDateTime),
    Column("error", Text),
)

models = Table(
    "models",
    metadata,
    define_device_key(primary_key=True),
    Column("name", Text, primary_key=True),
    Column("effective", UtcDateTime, primary_key=True),
    define_required_column("trained_from", UtcDateTime),
    define_required_column("trained_until", UtcDateTime),
    define_required_column("signature", Text),
    define_required_column("changed_hours", Integer, 0),  # training hours whose values changed after the fit
    define_required_column("checksum", BigInteger),  # CRC-32 of `data`
    define_required_column("data", LargeBinary),
    Index(None, "name", "effective", "checksum", "device_id"),  # covers the search for changed samples of sisters
)

runs = define_id_table(
    "runs",
    define_required_column("trigger", Text),
    Column("worker", Text),  # NULL while the run is only requested
    define_required_column("requested_at", UtcDateTime),
    Column("started_at", UtcDateTime),
    Column("seen_at", UtcDateTime),  # the last heartbeat
    Column("finished_at", UtcDateTime),
    Column("ungrouped_since", UtcDateTime),  # a later run must group outages from this time on
    define_required_column("activity", Text, ""),
    define_required_column("fraction", Double, 0.0),
    define_required_column("devices", Integer, 0),
    define_required_column("failures", JSON),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    define_required_column("seen_at", UtcDateTime),  # the last heartbeat
    define_required_column("executor", Text, ""),
)

# The CPUs and GPUs on which neural detectors have run.
processors = Table(
    "processors",
    metadata,
    Column("host", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    define_required_column("used_at", UtcDateTime),
)

# Detectors that timed out or crashed their process on a device. They are skipped there until `retry_at`.
timeout_records = Table(
    "stalls",
    metadata,
    Column("device_id", BigId, ForeignKey("devices.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    define_required_column("strikes", Integer),  # consecutive failures
    define_required_column("reason", Text),
    define_required_column("retry_at", UtcDateTime),
)

# Errors of the run's steps that belong to no device or source. `part` is the step's name.
job_failures = Table(
    "job_failures", metadata, Column("part", Text, primary_key=True), define_required_column("error", Text)
)

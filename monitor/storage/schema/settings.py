"""Tables of the settings' versions, and of the tunings and searches that change them."""

from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, Text

from monitor.storage.schema.columns import (
    BigId,
    UtcDateTime,
    define_device_key,
    define_id_table,
    define_required_column,
)

site_settings = define_id_table(
    "site_settings",
    define_required_column("values", JSON),
    define_required_column("author", Text),
    define_required_column("created_at", UtcDateTime),
)

device_settings = define_id_table(
    "device_settings",
    define_device_key(),
    define_required_column("overrides", JSON),
    define_required_column("defaults", JSON),  # what it inherited from the site and its type when it was created
    Column("effective", UtcDateTime),  # NULL: from the first hour, replacing all earlier versions
    define_required_column("author", Text),
    define_required_column("created_at", UtcDateTime),
    Column("tuning_id", BigId, ForeignKey("tunings.id")),
    define_required_column("rolls_back", Boolean, False),  # this version reverts `tuning_id` instead of applying it
    Index(None, "device_id"),
)

# A tuning has one row in `device_settings` for each device that it changed.
tunings = define_id_table(
    "tunings",
    define_required_column("origin", Text),  # a preview, or the title of a search
    define_required_column("tuned", JSON),  # the names of the changed settings
    define_required_column("to_history", Boolean),  # it also applies to past hours
    define_required_column("author", Text),
    define_required_column("created_at", UtcDateTime),
    Column("rolled_back_by", Text),
    Column("rolled_back_at", UtcDateTime),
)

searches = define_id_table(
    "searches",
    define_required_column("subject", Text),  # the name of the search space
    define_required_column("device_ids", JSON),
    define_required_column("author", Text),
    define_required_column("created_at", UtcDateTime),
    Column("finished_at", UtcDateTime),
    define_required_column("fraction", Double, 0.0),
    Column("worker", Text),  # the lease's owner
    Column("turn_until", UtcDateTime),  # the lease's expiry
    define_required_column("lost_turns", Integer, 0),  # consecutive time slices that were started but not finished
    Column("work", JSON),  # the state from which the search resumes
    Column("result", JSON),
    Column("error", Text),
)

"""Tables of the weekly comparisons between sisters. The samples that they are computed from are rows of `models`."""

from sqlalchemy import Column, Index, Integer, LargeBinary, Table, Text

from monitor.storage.schema.columns import UtcDateTime, define_device_key, define_required_column, metadata

compared_weeks = Table(
    "compared_weeks",
    metadata,
    Column("week", UtcDateTime, primary_key=True),
    define_required_column("signature", Text),  # a hash of the input of this week and all earlier ones
)

comparisons = Table(
    "comparisons",
    metadata,
    define_device_key(primary_key=True),
    Column("week", UtcDateTime, primary_key=True),
    Column("type_index", Integer),  # equal for the week's sisters; NULL for a new device
    define_required_column("type_name", Text),  # empty for an inferred type
    define_required_column("history", LargeBinary),  # JSON
    Column("type_references", LargeBinary),  # JSON; NULL if the device has nothing to score
    Index(None, "week"),
)

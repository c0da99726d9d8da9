"""Tables of the connections to other systems."""

from sqlalchemy import Column, Index, LargeBinary, Table, Text

from monitor.storage.schema.columns import UtcDateTime, define_id_table, define_required_column, metadata

# Messages that a subscription has acknowledged, until their readings are stored.
spooled_blocks = define_id_table(
    "spooled_blocks",
    define_required_column("source", Text),
    define_required_column("data", LargeBinary),  # in the format of the source's reader
    Index(None, "source", "id"),
)

# Has a row while a restored database neither pulls sources nor sends alerts.
pauses = Table("pauses", metadata, Column("paused_at", UtcDateTime, primary_key=True))

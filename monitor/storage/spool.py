"""The spool: messages that a subscription has acknowledged to its server, and whose readings are not yet stored."""

from dataclasses import dataclass

from sqlalchemy import Connection, LargeBinary, func, literal, select

from monitor.storage import schema
from monitor.storage.database import Database
from monitor.storage.leases import LeaseLostError

_MAX_PAGE_BYTES = 2**23
_MAX_PAGE_BLOCKS = 10_000
_blocks, _states = schema.spooled_blocks.c, schema.source_states.c


@dataclass(frozen=True)
class SourceSpool:
    """The `Spool` of one source, for the `owner` of its lease."""

    database: Database
    source_name: str
    owner: str

    def append_block(self, data: bytes) -> None:
        """Raise `LeaseLostError` without the lease. It is not renewed, which would wait for the row's lock."""
        leased_row = select(_states.name, literal(data, LargeBinary)).where(
            _states.name == self.source_name, _states.lease_owner == self.owner
        )
        insert = schema.spooled_blocks.insert().from_select(["source", "data"], leased_row).returning(_blocks.id)
        with self.database.write() as connection:
            if connection.scalar(insert) is None:
                raise LeaseLostError

    def read_blocks(self) -> dict[int, bytes]:
        query = select(_blocks.id).where(_blocks.source == self.source_name).order_by(_blocks.id)
        with self.database.read() as connection:
            last_id = page_size = 0
            for block_id, size in connection.execute(
                query.add_columns(func.length(_blocks.data)).limit(_MAX_PAGE_BLOCKS)
            ):
                if page_size < _MAX_PAGE_BYTES:
                    last_id, page_size = block_id, page_size + size
            return dict(connection.execute(query.add_columns(_blocks.data).where(_blocks.id <= last_id)).all())


def delete_spooled_blocks(connection: Connection, source_name: str, last_id: int = schema.MAX_ID) -> None:
    connection.execute(schema.spooled_blocks.delete().where(_blocks.source == source_name, _blocks.id <= last_id))

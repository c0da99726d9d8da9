"""The metadata, column types and helpers with which the tables are defined."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, Column, DateTime, Dialect, ForeignKey, Index, Integer, MetaData, Table, TypeDecorator

MAX_ID = 2**63 - 1
BigId = BigInteger().with_variant(Integer, "sqlite")  # SQLite autoincrements only an INTEGER key, which has 64 bits

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


class UtcDateTime(TypeDecorator[datetime]):
    """An aware datetime. SQLite stores no time zone, so values are converted to UTC and read back as UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is not None and value.tzinfo is None:
            raise ValueError(f"{value} has no time zone")
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return to_utc_datetime(value)


def to_utc_datetime(value: datetime | str | None) -> datetime | None:
    """Convert a value from the database driver. A naive value is taken to be in UTC."""
    time = datetime.fromisoformat(value) if isinstance(value, str) else value
    return time and (time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC))


def define_id_table(name: str, *columns_and_indexes: Column[Any] | Index) -> Table:
    """Define a table whose primary key is a generated `id`."""
    # Without AUTOINCREMENT, SQLite reuses the id of a deleted row, and an old link would open the wrong event.
    id_column = Column("id", BigId, primary_key=True)
    return Table(name, metadata, id_column, *columns_and_indexes, sqlite_autoincrement=True)


def define_device_key(primary_key: bool = False) -> Column[int]:
    return Column("device_id", BigId, ForeignKey("devices.id"), nullable=False, primary_key=primary_key)


def define_required_column(name: str, column_type: Any, default: Any = None) -> Column[Any]:
    """Define a NOT NULL column."""
    return Column(name, column_type, nullable=False, default=default)

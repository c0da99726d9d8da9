"""Assigns roles to the columns of a table: by the source's settings, else by their names, types and newest rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.exc import NoSuchTableError

from monitor.errors import Refusal
from monitor.settings.sources import SqlSettings
from monitor.sources.parsing import InvalidReadingError, find_timezone, parse_timestamp
from monitor.sources.parsing.quality import normalize_code
from monitor.sources.parsing.quality_columns import QualityKind, has_quality_codes, parse_quality_name
from monitor.sources.parsing.states import STATE_NAME

_SAMPLE_ROWS = 200
_MIN_SAMPLE_ROWS = 6
_MAX_AMBIGUOUS_DISTINCT_RATIO = 0.7
_NUMERIC_TYPES = (sa.Integer, sa.Numeric, sa.Float, sa.Boolean, mysql.BIT)

_ColumnTypes = dict[str, sa.types.TypeEngine[Any]]


@dataclass(frozen=True)
class QualityColumn:
    name: str
    kind: QualityKind
    sample_codes: frozenset[str]  # normalized


@dataclass(frozen=True)
class TableLayout:
    table: sa.TableClause  # untyped, so that values and bounds pass to and from the driver unconverted
    time_column: sa.ColumnClause[Any]
    zone: tzinfo  # of times without an offset
    value_names: list[str]
    quality_columns: dict[str, QualityColumn]  # by the name of the value column
    key_names: list[str]  # they order rows with equal times
    sequence_name: str | None  # an integer key, which gives the order in which rows were inserted


def inspect_table(connection: sa.Connection, source: SqlSettings, default_zone: tzinfo) -> TableLayout:
    """Check the configured columns against the table, and infer the roles that are not configured."""
    schema_name, _, table_name = source.table.rpartition(".")
    schema, inspector = schema_name or None, sa.inspect(connection)
    try:
        types = {column["name"]: column["type"] for column in inspector.get_columns(table_name, schema)}
    except NoSuchTableError:
        raise Refusal(f"The database has no table or view {source.table!r}. Check its name and letter case.") from None
    series_names = [name for name in (source.time_column, source.device_column, source.signal_column) if name]
    for name in (*series_names, source.quality_column, *source.value_columns):
        if name and name not in types:
            raise Refusal(f"{source.table} has no column {name!r}. Its columns are: {', '.join(types)}.")
    id_names = [name for name in types if name.lower() == "id"]  # a view has no primary key
    primary_key = inspector.get_pk_constraint(table_name, schema)["constrained_columns"] or id_names
    key_names = [name for name in primary_key if name not in series_names]

    zone = _select_zone(connection, source, types[source.time_column], default_zone)
    table = sa.table(table_name, *map(sa.column, types), schema=schema)
    time_column = table.c[source.time_column]
    query = sa.select(table).where(time_column.is_not(None)).order_by(time_column.desc()).limit(_SAMPLE_ROWS)
    sample_rows = connection.execute(query).mappings().all()

    candidates = [name for name in types if name not in (*series_names, *key_names, *id_names)]
    quality_columns = _find_quality_columns(source, types, candidates, sample_rows)
    candidates = [name for name in candidates if name not in {column.name for column in quality_columns.values()}]
    value_names = list(source.value_columns) or _infer_value_names(source, types, candidates)
    unused_names = [name for name in (*key_names, *candidates) if name not in value_names]
    state_names = [name for name in value_names if not source.value_columns and isinstance(types[name], sa.String)]
    rows_outside_folds = [row for row in sample_rows if _is_unambiguous(row[source.time_column], zone)]
    _check_rows_are_unique(source, rows_outside_folds, series_names, unused_names + state_names)

    is_sequence = len(key_names) == 1 and isinstance(types[key_names[0]], sa.Integer)
    return TableLayout(
        table, time_column, zone, value_names, quality_columns, key_names, key_names[0] if is_sequence else None
    )


def _select_zone(
    connection: sa.Connection, source: SqlSettings, time_type: sa.types.TypeEngine[Any], default_zone: tzinfo
) -> tzinfo:
    if isinstance(time_type, mysql.TIMESTAMP):
        # MySQL stores this type in UTC, and returns it in the session's zone without an offset.
        connection.exec_driver_sql("SET SESSION time_zone = '+00:00'")
        return UTC
    return default_zone if source.timezone else find_timezone(source.time_column) or default_zone


def _find_quality_columns(
    source: SqlSettings, types: _ColumnTypes, candidates: list[str], sample_rows: Sequence[sa.RowMapping]
) -> dict[str, QualityColumn]:
    """Map the name of each column that has a quality column to that column."""

    def build_column(name: str) -> QualityColumn:
        quality_name = parse_quality_name(name)
        codes = frozenset(normalize_code(row[name]) for row in sample_rows)
        if _is_boolean(types[name]):
            return QualityColumn(name, QualityKind.VALIDITY, codes)  # the driver may return 1 and 0
        if not quality_name or (name == source.quality_column and quality_name.kind is QualityKind.STATUS):
            return QualityColumn(name, QualityKind.QUALITY, codes)  # configured, so every code is about quality
        return QualityColumn(name, quality_name.kind, codes)

    if source.quality_column:
        return dict.fromkeys(types, build_column(source.quality_column))
    name_by_prefix = {name.lower(): name for name in types}
    unprefixed: dict[str, QualityColumn] = {}
    prefixed: dict[str, QualityColumn] = {}
    for name in candidates:
        quality_name = parse_quality_name(name)
        if not quality_name or name in source.value_columns:
            continue
        value_name = name_by_prefix.get(quality_name.prefix)
        cells = [row[name] for row in sample_rows]
        is_flag = _is_boolean(types[name]) and quality_name.kind is not QualityKind.STATUS
        if is_flag or has_quality_codes(quality_name.kind, cells, bool(value_name or source.signal_column)):
            if value_name:
                prefixed[value_name] = build_column(name)
            elif not quality_name.prefix:
                unprefixed = unprefixed or dict.fromkeys(types, build_column(name))
    return unprefixed | prefixed


def _is_boolean(column_type: sa.types.TypeEngine[Any]) -> bool:
    is_mysql_boolean = isinstance(column_type, mysql.TINYINT) and column_type.display_width == 1
    return is_mysql_boolean or isinstance(column_type, sa.Boolean | mysql.BIT)


def _infer_value_names(source: SqlSettings, types: _ColumnTypes, candidates: list[str]) -> list[str]:
    """Return the numeric columns, and in a wide table also the text columns with a name such as "mode"."""
    names = [name for name in candidates if isinstance(types[name], _NUMERIC_TYPES)]
    text_names = [name for name in candidates if isinstance(types[name], sa.String)]
    if not source.signal_column:
        names += [name for name in text_names if STATE_NAME.search(name)]
    elif not names:
        names = [name for name in text_names if re.fullmatch("(?i)val(?:ue)?", name)]
    if not names or (source.signal_column and len(names) > 1):
        raise Refusal(
            f"Cannot infer the value columns of {source.table}. Set value_columns to some of: {', '.join(candidates)}."
        )
    return names


def _is_unambiguous(time_value: object, zone: tzinfo) -> bool:
    try:
        parse_timestamp(time_value, zone)
    except InvalidReadingError:
        return False
    return True


def _check_rows_are_unique(
    source: SqlSettings, rows: Sequence[sa.RowMapping], series_names: list[str], unused_names: list[str]
) -> None:
    """Refuse a table whose newest rows often repeat a time, device and signal, if an unused column may separate them.

    It is probably a long table whose `signal_column` is not set, and reading it would merge all its series into one.
    """
    distinct_count = len({tuple(row[name] for name in series_names) for row in rows})
    if unused_names and len(rows) >= _MIN_SAMPLE_ROWS and distinct_count <= _MAX_AMBIGUOUS_DISTINCT_RATIO * len(rows):
        raise Refusal(
            f"Timestamps repeat in {source.table}. Name the column that distinguishes their rows as device_column or "
            f"signal_column: one of {', '.join(unused_names)}."
        )

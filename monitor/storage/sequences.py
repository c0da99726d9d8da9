"""Reads and advances the id sequences of tables. Links and exports contain ids, so no id may be generated twice."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, inspect, text

_SELECT_POSTGRES_SEQUENCES = text("""
    SELECT owner.relname AS table_name, link.objid::regclass::text AS sequence_name
    FROM pg_depend link
    JOIN pg_class sequence ON sequence.oid = link.objid AND sequence.relkind = 'S'
    JOIN pg_class owner ON owner.oid = link.refobjid
    WHERE link.classid = 'pg_class'::regclass AND link.refclassid = 'pg_class'::regclass
      AND pg_table_is_visible(owner.oid) AND owner.relname = ANY(:table_names)
""")


def get_sequence_values(connection: Connection, table_names: Collection[str]) -> dict[str, int]:
    """Return the highest id that each table has generated, by table name. Tables that generated none are omitted."""
    if connection.dialect.name == "postgresql":
        query = text("SELECT pg_sequence_last_value(CAST(:sequence AS regclass))")
        last_ids = {
            table_name: connection.scalar(query, {"sequence": sequence})
            for table_name, sequence in _get_postgres_sequences(connection, table_names).items()
        }
    elif inspect(connection).has_table("sqlite_sequence"):
        last_ids = {row.name: row.seq for row in connection.execute(text("SELECT name, seq FROM sqlite_sequence"))}
    else:
        last_ids = {}
    return {name: last_id for name, last_id in last_ids.items() if last_id and name in table_names}


def advance_sequences(connection: Connection, last_ids: Mapping[str, int]) -> None:
    """Make each table generate only ids above its value in `last_ids`. A sequence never moves backwards."""
    current_ids = get_sequence_values(connection, last_ids)
    updates = {name: last_id for name, last_id in last_ids.items() if last_id > current_ids.get(name, 0)}
    if connection.dialect.name == "postgresql":
        statement = text("SELECT setval(CAST(:sequence AS regclass), :last_id)")
        for name, sequence in _get_postgres_sequences(connection, updates).items():
            connection.execute(statement, {"sequence": sequence, "last_id": updates[name]})
        return
    for name, last_id in updates.items():
        parameters = {"name": name, "last_id": last_id}
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), parameters)
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last_id)"), parameters)


def _get_postgres_sequences(connection: Connection, table_names: Collection[str]) -> dict[str, str]:
    rows = connection.execute(_SELECT_POSTGRES_SEQUENCES, {"table_names": list(table_names)})
    return {row.table_name: row.sequence_name for row in rows}

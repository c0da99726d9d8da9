"""Ties each import to the settings and the file contents that it was read from, and lets a chunk mix imports."""

import hashlib
import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# The settings that `SourceSettings.get_reading_settings` returns at this revision.
READING_FIELDS = (
    *("device", "timezone", "pattern", "tags", "date_order", "decimal", "encoding", "placeholders", "good_quality"),
    *("time_column", "device_column", "signal_column", "value_columns", "quality_column"),
)


def upgrade() -> None:
    import_settings = op.create_table(
        "import_settings",
        sa.Column("checksum", sa.Text(), nullable=False),
        sa.Column("values", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("checksum", name=op.f("pk_import_settings")),
    )
    text_columns = {
        "imports": ("source", "settings", "digest"),
        "source_states": ("settings",),
        "watched_files": ("origin", "digest"),
    }
    for table, names in text_columns.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.Text(), nullable=False, server_default=""))
    op.add_column("imports", sa.Column("precedence", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("imports", sa.Column("replaced_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column("loads", sa.Column("precedence", sa.BigInteger(), nullable=True))
    op.add_column("reading_chunks", sa.Column("provenance", sa.LargeBinary(), nullable=True))
    op.add_column("source_states", sa.Column("rejections", sa.JSON(), nullable=True))
    op.add_column("watched_files", sa.Column("ignored", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index(op.f("ix_imports_digest"), "imports", ["digest"])
    op.create_index(op.f("ix_imports_source_settings"), "imports", ["source", "settings"])
    op.execute(
        "UPDATE imports SET precedence = coalesce((SELECT min(published) FROM loads WHERE import_id = imports.id), 0)"
    )
    site_settings = sa.table("site_settings", sa.column("id"), sa.column("values", sa.JSON()))
    site = op.get_bind().scalar(sa.select(site_settings.c["values"]).order_by(site_settings.c.id.desc()).limit(1))
    rows = {}
    for name, source in site["sources"].items() if site else ():
        values = {"timezone": site["timezone"]} | {key: source[key] for key in READING_FIELDS if source.get(key)}
        checksum = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
        rows[checksum] = {"checksum": checksum, "values": values}
        assign_settings(name, source, checksum)
    op.bulk_insert(import_settings, list(rows.values()))


def assign_settings(name: str, source: dict[str, Any], checksum: str) -> None:
    """Record that the source's imports, cursor and watched files were read with its current settings."""
    is_directory = source["kind"] == "files"
    former_checksum = zlib.crc32(json.dumps(source, separators=(",", ":"), ensure_ascii=False).encode())
    statements = (
        "UPDATE imports SET source = :name, settings = :checksum WHERE live AND author = :name AND origin "
        + ("NOT IN ('posted', :origin)" if is_directory else "= :origin"),
        "UPDATE source_states SET settings = :checksum WHERE name = :name",
        "UPDATE watched_files SET fingerprint = replace(fingerprint, :former_suffix, :suffix) WHERE source = :name",
    )
    parameters = {"name": name, "origin": f"source {name}", "checksum": checksum}
    parameters |= {"former_suffix": f"/{former_checksum}", "suffix": f"/{checksum}"}
    for statement in statements:
        op.get_bind().execute(sa.text(statement), parameters)

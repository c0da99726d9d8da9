"""Adds the spool of subscriptions, and the pause after a restore."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "spooled_blocks",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_spooled_blocks")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_spooled_blocks_source_id"), "spooled_blocks", ["source", "id"])
    op.create_table(
        "pauses",
        sa.Column("paused_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("paused_at", name=op.f("pk_pauses")),
    )

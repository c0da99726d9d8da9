"""Adds the weekly comparisons between sisters."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "compared_weeks",
        sa.Column("week", sa.DateTime(timezone=True), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("week", name=op.f("pk_compared_weeks")),
    )
    op.create_table(
        "comparisons",
        sa.Column("device_id", ID, nullable=False),
        sa.Column("week", sa.DateTime(timezone=True), nullable=False),
        sa.Column("type_index", sa.Integer(), nullable=True),
        sa.Column("type_name", sa.Text(), nullable=False),
        sa.Column("history", sa.LargeBinary(), nullable=False),
        sa.Column("type_references", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["device_id"], ["devices.id"], name=op.f("fk_comparisons_device_id")),
        sa.PrimaryKeyConstraint("device_id", "week", name=op.f("pk_comparisons")),
    )
    op.create_index(op.f("ix_comparisons_week"), "comparisons", ["week"])
    op.create_index(
        op.f("ix_models_name_effective_checksum_device_id"), "models", ["name", "effective", "checksum", "device_id"]
    )

"""Adds retired devices, the former names of devices and signals, and the texts of state tags."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("devices", sa.Column("retired_at", sa.DateTime(timezone=True), nullable=True))
    op.create_table(
        "device_aliases",
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("device_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["device_id"], ["devices.id"], name=op.f("fk_device_aliases_device_id")),
        sa.PrimaryKeyConstraint("alias", name=op.f("pk_device_aliases")),
    )
    op.create_table(
        "signal_aliases",
        sa.Column("device_id", ID, nullable=False),
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("signal", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["device_id"], ["devices.id"], name=op.f("fk_signal_aliases_device_id")),
        sa.PrimaryKeyConstraint("device_id", "alias", name=op.f("pk_signal_aliases")),
    )
    op.create_table(
        "state_codes",
        sa.Column("id", ID, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("folded_text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_state_codes")),
        sa.UniqueConstraint("folded_text", name=op.f("uq_state_codes_folded_text")),
        sqlite_autoincrement=True,
    )

"""Adds an account's identity in single sign-on."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("accounts", sa.Column("subject", sa.Text(), nullable=True))
    op.create_index(op.f("ix_accounts_subject"), "accounts", ["subject"], unique=True)

"""Adds the history of manual edits. Repairs labels with a mistyped end, and faults that a later verdict overrode."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "event_edits",
        sa.Column("id", ID, nullable=False),
        sa.Column("device_id", ID, nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("event_ids", sa.JSON(), nullable=False),
        sa.Column("previous_rows", sa.JSON(), nullable=False),
        sa.Column("label_ids", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["device_id"], ["devices.id"], name=op.f("fk_event_edits_device_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_event_edits")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_event_edits_device_id"), "event_edits", ["device_id"])
    metadata = sa.MetaData()
    labels, events, changes = (
        sa.Table(name, metadata, autoload_with=op.get_bind()) for name in ("labels", "events", "changes")
    )
    _truncate_future_labels(labels, changes)
    # The next run derives these events' verdicts again.
    overridden_events = sa.select(events.c.device_id, sa.func.min(events.c.start)).where(
        events.c.confirmed, events.c.verdict.not_in(["fault", "sensor_fault"]), events.c.merged_into.is_(None)
    )
    op.execute(changes.insert().from_select(["device_id", "since"], overridden_events.group_by(events.c.device_id)))


def _truncate_future_labels(labels: sa.Table, changes: sa.Table) -> None:
    """Add a version of each label on a span that ends where it was given, or withdraws it if it starts after that."""
    connection = op.get_bind()
    replaced_ids = sa.select(labels.c.replaces_id).where(labels.c.replaces_id.is_not(None)).correlate(None)
    query = sa.select(labels).where(
        labels.c.verdict.is_not(None), labels.c.event_id.is_(None), labels.c.id.not_in(replaced_ids)
    )
    for label in connection.execute(query).all():
        data_end = label.effective if label.effective and label.effective > label.start else None
        is_future = label.end > label.created_at + timedelta(days=1)
        if not (is_future or (data_end and label.end > data_end + timedelta(days=90))):
            continue
        end = data_end or label.created_at
        version = label._asdict() | {"replaces_id": label.id, "changed_by": "upgrade", "created_at": datetime.now(UTC)}
        del version["id"]
        connection.execute(labels.insert(), version | ({"end": end} if end > label.start else {"verdict": None}))
        connection.execute(changes.insert(), {"device_id": label.device_id, "since": max(end, label.start)})

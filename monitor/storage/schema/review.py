"""Tables of findings, events and labels, and of what is derived from verdicts."""

from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, Text, exists

from monitor.storage.schema.columns import (
    BigId,
    UtcDateTime,
    define_device_key,
    define_id_table,
    define_required_column,
)

findings = define_id_table(
    "findings",
    define_device_key(),
    define_required_column("detector", Text),
    define_required_column("start", UtcDateTime),
    define_required_column("end", UtcDateTime),
    Column("closed_at", UtcDateTime),  # the time after which no alarm can extend it
    define_required_column("peak", Double),
    Index(None, "device_id", "start"),
)

events = define_id_table(
    "events",
    define_device_key(),
    define_required_column("kind", Text),
    define_required_column("start", UtcDateTime),
    define_required_column("end", UtcDateTime),
    define_required_column("raised_at", UtcDateTime),
    Column("closed_at", UtcDateTime),
    define_required_column("ongoing", Boolean),
    define_required_column("severity", Text),
    define_required_column("priority", Double),
    define_required_column("sentence", Text),  # the description
    define_required_column("detectors", JSON),
    define_required_column("signals", JSON),
    Column("set_aside", Text),  # why it is suppressed: a rule's name, a maintenance window or REPEAT_REASON
    define_required_column("silence", Boolean, False),  # no signal of the device had readings
    Column("outage_id", BigId),  # the primary event of the outage that this silence belongs to
    define_required_column("outage_devices", Integer, 0),  # on a primary event, the outage's device count
    define_required_column("created_at", UtcDateTime),
    define_required_column("status", Text),
    Column("verdict", Text),
    define_required_column("cause", Text, ""),
    define_required_column("disputed", Boolean, False),
    Column("reviewed_at", UtcDateTime),
    define_required_column("assignee", Text, ""),
    define_required_column("investigator", Text, ""),
    Column("merged_into", BigId),
    Column("case_id", BigId, index=True),  # an unreviewed event with a case is a repeat, and is suppressed
    # Set by a manual edit. The analysis then neither updates the event nor creates another in this span.
    Column("settled_start", UtcDateTime),
    Column("settled_end", UtcDateTime),
    define_required_column("settled_by", Text, ""),
    # Inputs of `monitor.feedback`: see `Event` and `EventSample`.
    define_required_column("subject", Text, ""),  # the primary signal or problem
    define_required_column("strength", Double, 1.0),
    define_required_column("peak", Double, 1.0),
    define_required_column("confirmed", Boolean, False),  # at least one of its labels confirms a fault
    Column("verdict_from", UtcDateTime),  # the hour from which `verdict` takes effect
    define_required_column("verdict_covers", Double, 1.0),  # the fraction of the event that the deciding label overlaps
    # Outputs of `monitor.feedback`.
    Column("chance", Double),  # the probability that the event is real; NULL while no classifier is in use
    Column("repeat_of", BigId),  # the false alarm that this event repeats
    Column("repeat_ground", Text),  # the rule that matched it
    define_required_column("unassessed", Integer, 1),  # updates since the outputs were computed
    Index(None, "unassessed"),
    Index(None, "subject", "kind", "strength", "merged_into", "outage_id", "verdict"),  # covers the similarity search
    Index(None, "end"),
    Index(None, "device_id", "end"),
    Index(None, "ongoing", "end"),
    Index(None, "status", "end", "start", "ongoing", "merged_into", "device_id"),  # covers the queue's counts
    Index(None, "status", "merged_into", "device_id", "severity"),  # covers the fleet page's counts
    # For the API's pages, which are ordered by id. With the first, a filter on a rare kind or severity reads only
    # matching rows. Without the second, SQLite would scan the first for one device's events.
    Index(None, "status", "id", "kind", "severity"),
    Index(None, "device_id", "status", "id"),
)
# Add these values to every UPDATE of an event that can change its predictions.
MARK_EVENT_CHANGED = {"unassessed": events.c.unassessed + 1}

# Append-only. A row with `replaces_id` is the next version of that label, and withdraws it if `verdict` is NULL.
labels = define_id_table(
    "labels",
    define_device_key(),
    define_required_column("start", UtcDateTime),
    define_required_column("end", UtcDateTime),
    Column("verdict", Text),
    define_required_column("author", Text),
    define_required_column("note", Text, ""),
    define_required_column("cause", Text, ""),
    define_required_column("fix", Text, ""),
    define_required_column("work_order", Text, ""),
    define_required_column("tag", Text, ""),
    define_required_column("signals", JSON),
    define_required_column("created_at", UtcDateTime),
    Column("effective", UtcDateTime),  # the device's latest hour when the verdict was first recorded
    Column("event_id", BigId, index=True),  # the reviewed event; NULL for a label on a span
    Column("replaces_id", BigId, ForeignKey("labels.id"), unique=True),
    define_required_column("changed_by", Text, ""),  # who created this version, if not `author`
    Index(None, "device_id", "end"),
    Index(None, "end"),
)
_next_version = labels.alias("next_version")
IS_CURRENT_LABEL = labels.c.verdict.is_not(None) & ~exists().where(_next_version.c.replaces_id == labels.c.id)

# Manual edits of events, with what it takes to undo them. An undo deletes the row.
event_edits = define_id_table(
    "event_edits",
    define_device_key(),
    define_required_column("action", Text),  # "resize", "split" or "merge"
    define_required_column("event_ids", JSON),  # the resulting events
    define_required_column("previous_rows", JSON),  # the edited columns of each changed event, before the edit
    define_required_column("label_ids", JSON),  # the label versions that the edit created
    Index(None, "device_id"),
)

# Maintenance windows and rules that were created from an `expected` verdict, and are removed when it is undone.
suppressions = define_id_table(
    "remedies",
    define_device_key(),
    Column("label_id", BigId, ForeignKey("labels.id"), nullable=False),
    define_required_column("setting", Text),
    define_required_column("entry", JSON),
)

# One row, replaced whenever predictions are updated. A worker detects a concurrent update by the changed id.
classifier_states = define_id_table(
    "lessons",
    define_required_column("basis", Text),  # a digest of the training samples
    define_required_column("label_count", Integer),  # the row count of `labels` at the time
    define_required_column("lesson", JSON),  # the classifier and its validation metrics
    define_required_column("learned_at", UtcDateTime),
)

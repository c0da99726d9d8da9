"""Tables of accounts, sessions, API tokens and the audit log."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Table, Text

from monitor.storage.schema.columns import BigId, UtcDateTime, define_id_table, define_required_column, metadata

# Rows are never deleted, so that a name in the audit trail always identifies the same person.
accounts = define_id_table(
    "accounts",
    define_required_column("name", Text),
    Column("folded_name", Text, nullable=False, unique=True),  # equal for names that differ only in case
    define_required_column("role", Text),
    define_required_column("password_hash", Text),  # empty if it has only single sign-on
    define_required_column("disabled", Boolean, False),
    define_required_column("created_at", UtcDateTime),
    Column("signed_in_at", UtcDateTime),
    Column("subject", Text),  # the issuer and its identifier of the user, from the first single sign-on
    Index(None, "subject", unique=True),
)

# One row for each signed-in browser. As for a token, only the digest of its secret is stored.
login_sessions = Table(
    "logins",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("account_id", BigId, ForeignKey("accounts.id"), nullable=False),
    define_required_column("expires_at", UtcDateTime),
)

# Recent login attempts that failed or are in progress.
login_attempts = define_id_table(
    "attempts",
    define_required_column("name_digest", Text),  # a digest, because users sometimes enter their password as the name
    define_required_column("address", Text),
    define_required_column("made_at", UtcDateTime),
)

tokens = define_id_table(
    "tokens",
    define_required_column("name", Text),
    Column("digest", Text, nullable=False, unique=True),
    define_required_column("role", Text),
    define_required_column("author", Text),
    define_required_column("created_at", UtcDateTime),
    Column("expires_at", UtcDateTime),
    Column("used_at", UtcDateTime),
    Column("revoked_at", UtcDateTime),
)

# Append-only: the entries of the audit trail that cannot be derived from labels or settings.
audit_entries = define_id_table(
    "audit_entries",
    define_required_column("topic", Text),
    define_required_column("author", Text),
    define_required_column("text", Text),
    define_required_column("created_at", UtcDateTime),
)

"""Login sessions. A session is a secret in a browser's cookie, and a row with its digest that can be deleted."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import Connection, bindparam, select

from monitor.auth.accounts import Account, get_account_by_name, replace_password_hash
from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.auth.credentials import (
    delete_login_attempts,
    fold_name,
    generate_secret,
    hash_password,
    hash_secret,
    record_login_attempt,
    verify_password,
)
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.database import Actor, Database, parse_role
from monitor.storage.settings import lock_site

_accounts, _sessions = schema.accounts.c, schema.login_sessions.c
_SELECT_SESSION_ACCOUNT = (
    select(_accounts.name, _accounts.role)
    .join(schema.login_sessions)
    .where(_sessions.digest == bindparam("digest"), _sessions.expires_at > bindparam("now"), ~_accounts.disabled)
)


class WrongPasswordError(Refusal):
    """Authentication failed. The message does not reveal whether the account exists."""


def find_session_actor(connection: Connection, secret: str) -> Actor | None:
    """Return the session's user with their current role, or None if the session is not valid."""
    row = connection.execute(
        _SELECT_SESSION_ACCOUNT, {"digest": hash_secret(secret), "now": get_current_time()}
    ).first()
    return Actor(row.name, parse_role(row.role)) if row else None


def create_session(database: Database, name: str, password: str, address: str, lifetime: timedelta) -> str:
    """Authenticate the user, and return the secret of a new session. `address` is the client's."""
    with _authenticate_user(database, name, password, address) as (connection, account):
        record_audit_entry(connection, AuditTopic.LOGINS, account.name, f"Signed in from {address}")
        return insert_session(connection, account, lifetime)


def change_account_password(
    database: Database, name: str, old_password: str, new_password: str, address: str, lifetime: timedelta
) -> str:
    """Change the user's own password. End all their sessions, and return the secret of a new one."""
    new_hash = hash_password(new_password, name)
    with _authenticate_user(database, name, old_password, address) as (connection, account):
        replace_password_hash(connection, account, new_hash)
        record_audit_entry(connection, AuditTopic.ACCOUNTS, account.name, f"Changed their own password, from {address}")
        return insert_session(connection, account, lifetime)


def delete_session(connection: Connection, secret: str) -> None:
    if actor := find_session_actor(connection, secret):
        connection.execute(schema.login_sessions.delete().where(_sessions.digest == hash_secret(secret)))
        record_audit_entry(connection, AuditTopic.LOGINS, actor.name, "Signed out")


@contextmanager
def _authenticate_user(
    database: Database, name: str, password: str, address: str
) -> Iterator[tuple[Connection, Account]]:
    """Yield a write transaction and the account if `password` is correct, or raise `WrongPasswordError`.

    The password is verified between two transactions, because hashing is slow and would block other writers.
    """
    with database.write() as connection:
        record_login_attempt(connection, name, address)
        stored_hash = _find_password_hash(connection, name)
    is_correct = verify_password(stored_hash, password)
    with database.write() as connection:
        lock_site(connection)
        if stored_hash:
            account = get_account_by_name(connection, fold_name(name))
            # Read the hash again: an admin may have reset the password since the first transaction.
            if is_correct and not account.disabled and _find_password_hash(connection, name) == stored_hash:
                delete_login_attempts(connection, name, address)
                yield connection, account
                return
            cause = "the account is disabled" if is_correct and account.disabled else "a wrong password"
            record_audit_entry(connection, AuditTopic.LOGINS, account.name, f"Was refused at {address}: {cause}")
    # Raised outside the transaction, so that the audit entry is committed.
    raise WrongPasswordError("The name or the password is wrong, or the account is disabled.")


def _find_password_hash(connection: Connection, name: str) -> str | None:
    folded_name = fold_name(name)
    query = select(_accounts.password_hash).where(_accounts.folded_name == folded_name)
    return connection.scalar(query) if folded_name.isprintable() else None  # Postgres rejects NUL in a parameter


def insert_session(connection: Connection, account: Account, lifetime: timedelta) -> str:
    secret, now = generate_secret(), get_current_time()
    connection.execute(schema.login_sessions.delete().where(_sessions.expires_at <= now))
    row = {"digest": hash_secret(secret), "account_id": account.id, "expires_at": now + lifetime}
    connection.execute(schema.login_sessions.insert(), row)
    connection.execute(schema.accounts.update().where(_accounts.id == account.id), {"signed_in_at": now})
    return secret

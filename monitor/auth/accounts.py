"""User accounts. Once any account exists, at least one is an enabled admin."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.auth.credentials import delete_login_attempts, fold_name, hash_password, validate_credential_name
from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.database import parse_role, require_role
from monitor.storage.settings import SETUP_AUTHOR, lock_site

_accounts = schema.accounts.c
_SELECT_ANY_ACCOUNT = select(_accounts.id).limit(1)


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    role: Role
    disabled: bool
    signed_in_at: datetime | None
    has_password: bool
    subject: str | None  # its identity in single sign-on


def has_any_account(connection: Connection) -> bool:
    return connection.scalar(_SELECT_ANY_ACCOUNT) is not None


def list_accounts(connection: Connection) -> list[Account]:
    require_role(connection, Role.ADMIN)
    return _fetch_accounts(connection)


def list_reviewer_names(connection: Connection) -> list[str]:
    """Return the names of the enabled accounts that may review. Unlike `list_accounts`, it needs no admin."""
    accounts = _fetch_accounts(connection)
    return [account.name for account in accounts if account.role >= Role.REVIEWER and not account.disabled]


def get_account_by_name(connection: Connection, name: str) -> Account:
    # A name with a NUL character would make the query fail on Postgres.
    if name.isprintable() and (matches := _fetch_accounts(connection, _accounts.folded_name == fold_name(name))):
        return matches[0]
    raise Refusal(f"There is no account {name!r}. `monitor users` lists them.")


def find_account_by_subject(connection: Connection, subject: str) -> Account | None:
    return next(iter(_fetch_accounts(connection, _accounts.subject == subject)), None)


def create_account(connection: Connection, name: str, password: str, role: Role, author: str) -> None:
    require_role(connection, Role.ADMIN)
    insert_account(connection, name, hash_password(password, name), role, author)


def insert_account(connection: Connection, name: str, password_hash: str, role: Role, author: str) -> None:
    """No password matches an empty `password_hash`. The caller checks the permission."""
    lock_site(connection)
    validate_new_account(connection, name, role)
    insert = schema.accounts.insert().values(
        name=name,
        folded_name=fold_name(name),
        role=role.label,
        password_hash=password_hash,
        created_at=get_current_time(),
    )
    connection.execute(insert)
    delete_login_attempts(connection, name)
    record_audit_entry(connection, AuditTopic.ACCOUNTS, author, f"Made the account {name}, with the role {role.label}")


def validate_new_account(connection: Connection, name: str, role: Role) -> None:
    validate_credential_name(name)
    if fold_name(name) == SETUP_AUTHOR:
        raise Refusal(
            f"The name {name!r} is reserved for the author of initial settings. Choose another name.", field="name"
        )
    if duplicates := _fetch_accounts(connection, _accounts.folded_name == fold_name(name)):
        raise Refusal(
            f"There is an account {duplicates[0].name!r} already. Choose another name, or change that account.",
            field="name",
        )
    if role < Role.ADMIN and not has_any_account(connection):
        raise Refusal("The first account must have the role admin, or nobody could manage the others.", field="role")


def set_account_role(connection: Connection, name: str, role: Role, author: str) -> None:
    account = _lock_account(connection, name)
    if role != account.role:
        _reject_last_admin(connection, account)
        _update_account(connection, account, role=role.label)
        text = f"Changed the role of {account.name} from {account.role.label} to {role.label}"
        record_audit_entry(connection, AuditTopic.ACCOUNTS, author, text)


def set_account_disabled(connection: Connection, name: str, disabled: bool, author: str) -> None:
    account = _lock_account(connection, name)
    if disabled != account.disabled:
        _reject_last_admin(connection, account)
        _update_account(connection, account, disabled=disabled)
        _delete_sessions(connection, account)
        text = f"{'Disabled' if disabled else 'Enabled'} the account {account.name}"
        record_audit_entry(connection, AuditTopic.ACCOUNTS, author, text)


def set_account_password(connection: Connection, name: str, password: str, author: str) -> None:
    """Reset a password as an admin. This ends the account's sessions and clears its failed login attempts."""
    account = _lock_account(connection, name)
    replace_password_hash(connection, account, hash_password(password, account.name))
    delete_login_attempts(connection, name)
    record_audit_entry(connection, AuditTopic.ACCOUNTS, author, f"Set a new password for {account.name}")


def release_account_for_linking(connection: Connection, name: str, author: str) -> None:
    """Remove the password and any linked identity. The next single sign-on with this name gets the account."""
    account = _lock_account(connection, name)
    _update_account(connection, account, subject=None)
    replace_password_hash(connection, account, "")
    record_audit_entry(connection, AuditTopic.ACCOUNTS, author, f"Switched {account.name} to single sign-on")


def link_account_subject(connection: Connection, account: Account, subject: str) -> None:
    _update_account(connection, account, subject=subject)


def revoke_account_sessions(connection: Connection, name: str, author: str) -> None:
    account = _lock_account(connection, name)
    _delete_sessions(connection, account)
    record_audit_entry(connection, AuditTopic.ACCOUNTS, author, f"Signed {account.name} out everywhere")


def replace_password_hash(connection: Connection, account: Account, password_hash: str) -> None:
    """Store the hash and end the account's sessions. The caller checks the permission."""
    _update_account(connection, account, password_hash=password_hash)
    _delete_sessions(connection, account)


def _lock_account(connection: Connection, name: str) -> Account:
    """Require an admin, and serialise changes of accounts, so that two admins cannot demote each other concurrently."""
    require_role(connection, Role.ADMIN)
    lock_site(connection)
    return get_account_by_name(connection, name)


def _reject_last_admin(connection: Connection, account: Account) -> None:
    enabled_admins = _fetch_accounts(connection, _accounts.role == Role.ADMIN.label, ~_accounts.disabled)
    if enabled_admins == [account]:
        raise Refusal(f"{account.name} is the last admin. Make someone else an admin first.", field="role")


def _update_account(connection: Connection, account: Account, **values: Any) -> None:
    connection.execute(schema.accounts.update().where(_accounts.id == account.id), values)


def _delete_sessions(connection: Connection, account: Account) -> None:
    connection.execute(schema.login_sessions.delete().where(schema.login_sessions.c.account_id == account.id))


def _fetch_accounts(connection: Connection, *conditions: ColumnElement[bool]) -> list[Account]:
    rows = connection.execute(select(schema.accounts).where(*conditions).order_by(_accounts.folded_name))
    return [
        Account(
            row.id, row.name, parse_role(row.role), row.disabled, row.signed_in_at, bool(row.password_hash), row.subject
        )
        for row in rows
    ]

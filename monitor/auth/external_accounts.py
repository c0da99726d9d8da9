"""The accounts of users whom an identity provider has authenticated. The provider decides their role."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection

from monitor.auth.accounts import (
    Account,
    find_account_by_subject,
    get_account_by_name,
    insert_account,
    link_account_subject,
    revoke_account_sessions,
    set_account_role,
)
from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.auth.sessions import insert_session
from monitor.core.enums import Role
from monitor.errors import ForbiddenError, Refusal
from monitor.storage.database import Database
from monitor.storage.settings import lock_site

_AUTHOR = "sign-on:provider"  # no account's name has a colon


@dataclass(frozen=True)
class ExternalIdentity:
    subject: str  # the issuer and its identifier of the user, which is never reassigned
    name: str  # for a new account; the user may be able to choose it
    role: Role | None  # None if the user is in no group that has one


def create_external_session(database: Database, identity: ExternalIdentity, address: str, lifetime: timedelta) -> str:
    """Return the secret of a new session. The first sign-in creates the account, and each one updates its role."""
    with database.write() as connection:
        lock_site(connection)
        account = find_account_by_subject(connection, identity.subject)
        if identity.role is not None:
            account = account or _create_or_link_account(connection, identity, identity.role)
            if not account.disabled:
                set_account_role(connection, account.name, identity.role, _AUTHOR)
                record_audit_entry(
                    connection, AuditTopic.LOGINS, account.name, f"Signed in by single sign-on from {address}"
                )
                return insert_session(connection, account, lifetime)
        cause = "no group gives the user a role" if identity.role is None else "the account is disabled"
        if account:
            revoke_account_sessions(connection, account.name, _AUTHOR)
            record_audit_entry(connection, AuditTopic.LOGINS, account.name, f"Was refused at {address}: {cause}")
    # Raised outside the transaction, so that the audit entry is committed.
    raise ForbiddenError(f"You cannot sign in, because {cause}. Ask an admin.")


def _create_or_link_account(connection: Connection, identity: ExternalIdentity, role: Role) -> Account:
    """An equal name alone never gives access to an account: an admin must have released it for linking."""
    try:
        account = get_account_by_name(connection, identity.name)
    except Refusal:
        insert_account(connection, identity.name, "", role, _AUTHOR)
        account = get_account_by_name(connection, identity.name)
    if account.has_password or account.subject:
        raise ForbiddenError(
            f"Another account has the name {account.name}. If it is yours, ask an admin to run `monitor users link`."
        )
    link_account_subject(connection, account, identity.subject)
    return account

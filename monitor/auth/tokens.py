"""API tokens: secrets with which programs authenticate. Each token has a name and a role."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Connection, select

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.auth.credentials import fold_name, generate_secret, hash_secret, validate_credential_name
from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.database import Actor, parse_role, require_role
from monitor.storage.settings import lock_site

MAX_TOKEN_DAYS = 3650
_SECRET_PREFIX = "pm_"  # lets users and secret scanners recognise a leaked token
_USE_RECORDING_INTERVAL = timedelta(hours=1)  # so that most requests need no write transaction

_tokens = schema.tokens.c


@dataclass(frozen=True)
class Token:
    id: int
    name: str
    role: Role
    author: str
    created_at: datetime
    expires_at: datetime | None
    used_at: datetime | None

    @property
    def actor(self) -> Actor:
        """An account's name cannot contain a colon, so a program's labels are never attributed to a user."""
        return Actor(f"token:{self.name}", self.role)

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= get_current_time()

    @property
    def is_use_recorded(self) -> bool:
        """Whether `used_at` is recent enough that `record_token_use` can be skipped."""
        return self.used_at is not None and get_current_time() - self.used_at < _USE_RECORDING_INTERVAL


def list_api_tokens(connection: Connection) -> list[Token]:
    """Return the tokens that are not revoked, including expired ones."""
    require_role(connection, Role.ADMIN)
    return _fetch_unrevoked_tokens(connection)


def create_api_token(connection: Connection, name: str, role: Role, days: int | None, author: str) -> str:
    """Return the new token's secret, which is not stored. It expires after `days`, or never if that is None."""
    require_role(connection, Role.ADMIN)
    validate_credential_name(name)
    if days is not None and not 1 <= days <= MAX_TOKEN_DAYS:
        raise Refusal(f"A token lasts 1 to {MAX_TOKEN_DAYS} days, or until it is revoked.", field="days")
    lock_site(connection)
    if _find_token_by_name(connection, name):
        raise Refusal(
            f"There is a token {name!r} already. Choose another name, or revoke that one first.", field="name"
        )
    secret, now = _SECRET_PREFIX + generate_secret(), get_current_time()
    insert = schema.tokens.insert().values(
        name=name,
        digest=hash_secret(secret),
        role=role.label,
        author=author,
        created_at=now,
        expires_at=now + timedelta(days) if days else None,
    )
    connection.execute(insert)
    record_audit_entry(connection, AuditTopic.ACCOUNTS, author, f"Made the token {name}, with the role {role.label}")
    return secret


def revoke_api_token(connection: Connection, name: str, author: str) -> None:
    require_role(connection, Role.ADMIN)
    token = _find_token_by_name(connection, name)
    if token is None:
        raise Refusal(f"There is no token {name!r}, or it is revoked already. `monitor tokens` lists them.")
    connection.execute(schema.tokens.update().where(_tokens.id == token.id), {"revoked_at": get_current_time()})
    record_audit_entry(connection, AuditTopic.ACCOUNTS, author, f"Revoked the token {token.name}")


def find_valid_token(connection: Connection, secret: str) -> Token | None:
    """Return the token with this secret, unless it is revoked or expired."""
    tokens = _fetch_unrevoked_tokens(connection, _tokens.digest == hash_secret(secret))
    return next((token for token in tokens if not token.has_expired), None)


def record_token_use(connection: Connection, token: Token) -> None:
    connection.execute(schema.tokens.update().where(_tokens.id == token.id), {"used_at": get_current_time()})


def _find_token_by_name(connection: Connection, name: str) -> Token | None:
    folded_name = fold_name(name)
    return next((token for token in _fetch_unrevoked_tokens(connection) if fold_name(token.name) == folded_name), None)


def _fetch_unrevoked_tokens(connection: Connection, *conditions: ColumnElement[bool]) -> list[Token]:
    query = select(schema.tokens).where(_tokens.revoked_at.is_(None), *conditions).order_by(_tokens.name)
    return [
        Token(row.id, row.name, parse_role(row.role), row.author, row.created_at, row.expires_at, row.used_at)
        for row in connection.execute(query)
    ]

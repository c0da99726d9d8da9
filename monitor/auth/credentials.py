"""Validation and hashing of names, passwords and secrets, and the throttling of login attempts."""

import hashlib
import secrets
from datetime import timedelta
from functools import cache
from math import ceil
from unicodedata import normalize

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from sqlalchemy import Connection, func, select

from monitor.core.formatting import format_count
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.settings import lock_site

MAX_NAME_LENGTH = 60
MIN_PASSWORD_LENGTH = 12
MAX_PASSWORD_LENGTH = 256

THROTTLE_WINDOW = timedelta(minutes=15)
# The first limit is the lowest, so that guessing at an account blocks the guesser's address long before it locks out
# the account's owner.
MAX_ATTEMPTS_PER_NAME_AND_ADDRESS = 5
MAX_ATTEMPTS_PER_ADDRESS = 30
MAX_ATTEMPTS_PER_NAME = 30

_hasher = PasswordHasher()
_attempts = schema.login_attempts.c


# Names, passwords and secrets


def fold_name(name: str) -> str:
    """Return the form in which names are compared: Unicode-normalised, case-folded, and with single spaces."""
    return " ".join(normalize("NFKC", name).casefold().split())


def validate_credential_name(name: str) -> None:
    """Check the name of an account or a token. The colon is reserved for a token's author name, `token:NAME`."""
    is_well_formed = name.isprintable() and name == name.strip() and 0 < len(name) <= MAX_NAME_LENGTH
    if not is_well_formed or ":" in fold_name(name):
        raise Refusal(
            f"A name must have 1 to {MAX_NAME_LENGTH} characters, with no colon and no space at either end.",
            field="name",
        )


def hash_password(password: str, name: str) -> str:
    """Validate a new password for the account `name`, and return its Argon2 hash."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise Refusal(
            f"A password must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters. A few words are enough.",
            field="password",
        )
    if not password.isprintable():
        raise Refusal(
            "The password contains a non-printable character, such as a tab. Choose another.", field="password"
        )
    if fold_name(password) == fold_name(name):
        raise Refusal("The password must not be the account's name. Choose another.", field="password")
    return _hasher.hash(_normalize_password(password))


def verify_password(stored_hash: str | None, password: str) -> bool:
    """Without `stored_hash`, verify against a dummy hash, so that the duration does not reveal which names exist."""
    try:
        return _hasher.verify(stored_hash or _get_dummy_hash(), _normalize_password(password))
    except VerificationError, InvalidHashError:
        return False


def generate_secret() -> str:
    return secrets.token_urlsafe(32)


def hash_secret(secret: str) -> str:
    """Return the SHA-256 digest. A random 256-bit secret cannot be brute-forced, so it needs no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _normalize_password(password: str) -> str:
    return normalize("NFKC", password)  # keyboards produce accented letters in composed or decomposed form


@cache
def _get_dummy_hash() -> str:
    return _hasher.hash(generate_secret())


# Throttling. Attempts are counted in the database, so the count survives a restart and is shared between servers.


class ThrottledError(Refusal):
    """Too many login attempts have failed. The next is allowed after `seconds`."""

    def __init__(self, retry_after: timedelta) -> None:
        self.seconds = ceil(retry_after.total_seconds())
        super().__init__(f"Too many wrong passwords. Try again in {format_count(ceil(self.seconds / 60), 'minute')}.")


def record_login_attempt(connection: Connection, name: str, address: str) -> None:
    """Count an attempt, or raise `ThrottledError` if a limit has been reached.

    Call this before verifying the password, so that concurrent attempts cannot exceed the limits.
    """
    lock_site(connection)
    now, name_digest = get_current_time(), _hash_name(name)
    connection.execute(schema.login_attempts.delete().where(_attempts.made_at <= now - THROTTLE_WINDOW))
    has_name, has_address = _attempts.name_digest == name_digest, _attempts.address == address
    limits = (
        (has_name & has_address, MAX_ATTEMPTS_PER_NAME_AND_ADDRESS),
        (has_address, MAX_ATTEMPTS_PER_ADDRESS),
        (has_name, MAX_ATTEMPTS_PER_NAME),
    )
    # A limit of n is reached if an n-th newest attempt exists, and until that attempt leaves the window.
    newest_attempt = select(_attempts.made_at).order_by(_attempts.made_at.desc()).limit(1)
    blocking_times = [
        made_at
        for condition, limit in limits
        if (made_at := connection.scalar(newest_attempt.where(condition).offset(limit - 1)))
    ]
    if blocking_times:
        raise ThrottledError(max(blocking_times) + THROTTLE_WINDOW - now)
    connection.execute(schema.login_attempts.insert().values(name_digest=name_digest, address=address, made_at=now))


def delete_login_attempts(connection: Connection, name: str, address: str | None = None) -> None:
    """Delete the attempts for `name` from `address`, which defaults to all addresses."""
    delete = schema.login_attempts.delete().where(_attempts.name_digest == _hash_name(name))
    connection.execute(delete if address is None else delete.where(_attempts.address == address))


def count_recent_login_attempts(connection: Connection) -> int:
    query = select(func.count()).where(_attempts.made_at > get_current_time() - THROTTLE_WINDOW)
    return connection.execute(query).scalar_one()


def _hash_name(name: str) -> str:
    return hash_secret(fold_name(name))

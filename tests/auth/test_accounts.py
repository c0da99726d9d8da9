from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from argon2 import PasswordHasher, profiles
from sqlalchemy import select

from monitor.auth import credentials, sessions, tokens
from monitor.auth.accounts import (
    create_account,
    list_accounts,
    revoke_account_sessions,
    set_account_disabled,
    set_account_password,
    set_account_role,
)
from monitor.auth.audit import iterate_audit_trail
from monitor.auth.credentials import THROTTLE_WINDOW, ThrottledError, record_login_attempt
from monitor.auth.sessions import WrongPasswordError, change_account_password, create_session, find_session_actor
from monitor.auth.tokens import find_valid_token, revoke_api_token
from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.storage import schema
from monitor.storage.database import Actor
from tests.support.clients import PASSWORD, add_test_account, add_test_token

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def use_cheap_hashes(monkeypatch):
    monkeypatch.setattr(credentials, "_hasher", PasswordHasher.from_parameters(profiles.CHEAPEST))


def sign_in(database, name="ann", password=PASSWORD, address="here"):
    return create_session(database, name, password, address, HOUR)


def find_actor(database, secret):
    with database.read() as connection:
        return find_session_actor(connection, secret)


def run_as_test_author(database, function, *arguments):
    with database.write() as connection:
        return function(connection, *arguments, "test")


def test_names_and_passwords_are_validated_and_normalized(database):
    with pytest.raises(Refusal, match="first account must have the role admin"):
        add_test_account(database, "ann", Role.EXPERT)
    run_as_test_author(database, create_account, "Zoë Ward", "crème brûlée au four", Role.ADMIN)
    secret = sign_in(database, " ZOE\u0308  ward", "cre\u0300me brûlée au four")
    assert find_actor(database, secret) == Actor("Zoë Ward", Role.ADMIN)
    for name in ("zoë ward", "", " bo", "a\0b", "a\nb", "token:bo", "token：bo", "Setup", "x" * 61):
        with pytest.raises(Refusal, match="name"):
            add_test_account(database, name)
    for password in ("short", "x" * 257, "Barnaby Rudge", "twelve letters\tand a tab"):
        with pytest.raises(Refusal, match="password"):
            run_as_test_author(database, create_account, "barnaby rudge", password, Role.VIEWER)
    with pytest.raises(WrongPasswordError):
        sign_in(database, "a\0b", "\0")


def test_no_password_or_secret_is_stored_in_clear_text(database):
    add_test_account(database, "ann")
    secrets = [PASSWORD, sign_in(database), add_test_token(database, "mes")]
    with pytest.raises(WrongPasswordError):
        sign_in(database, PASSWORD, "ann")
    with database.read() as connection:
        database_dump = str([connection.execute(select(table)).all() for table in schema.metadata.sorted_tables])
    assert "$argon2id$" in database_dump
    assert [secret for secret in secrets if secret in database_dump] == []


def test_sessions_end_on_disable_revoke_password_change_and_expiry(database, monkeypatch):
    add_test_account(database, "root")
    add_test_account(database, "ann", Role.EXPERT)
    secret = sign_in(database)
    run_as_test_author(database, set_account_role, "ANN", Role.VIEWER)
    assert find_actor(database, secret) == Actor("ann", Role.VIEWER)
    run_as_test_author(database, set_account_disabled, "ann", True)
    with pytest.raises(WrongPasswordError):
        sign_in(database)
    run_as_test_author(database, set_account_disabled, "ann", False)
    assert find_actor(database, secret) is None
    for function, *arguments in ([revoke_account_sessions], [set_account_password, PASSWORD]):
        secret, root_secret = sign_in(database), sign_in(database, "root")
        run_as_test_author(database, function, "ann", *arguments)
        assert (find_actor(database, secret), find_actor(database, root_secret).name) == (None, "root")
    earlier_secret = sign_in(database)
    with pytest.raises(WrongPasswordError):
        change_account_password(database, "ann", "a wrong guess", "four blue valves", "here", HOUR)
    secret = change_account_password(database, "ann", PASSWORD, "four blue valves", "here", HOUR)
    assert (find_actor(database, earlier_secret), find_actor(database, secret).name) == (None, "ann")
    assert sign_in(database, password="four blue valves")
    monkeypatch.setattr(sessions, "get_current_time", lambda: get_current_time() + HOUR)
    assert find_actor(database, secret) is None


def test_concurrent_demotions_leave_one_admin(database):
    def try_demotion(name):
        with suppress(Refusal):
            run_as_test_author(database, set_account_role, name, Role.EXPERT)

    for name in (names := ["ann", "bo", "cy", "di"]):
        add_test_account(database, name)
    run_as_test_author(database, set_account_disabled, "di", True)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(try_demotion, names[:3]))
    with database.read() as connection:
        (last_admin,) = [
            account for account in list_accounts(connection) if account.role == Role.ADMIN and not account.disabled
        ]
    with pytest.raises(Refusal, match="last admin"):
        run_as_test_author(database, set_account_disabled, last_admin.name, True)


def try_sign_in(database, *attempt):
    """Return True on success, or the type of the error."""
    try:
        return bool(sign_in(database, *attempt))
    except Refusal as refusal:
        return type(refusal)


def test_concurrent_attempts_are_throttled_without_locking_out_other_addresses(database, monkeypatch):
    add_test_account(database, "ann")
    for name in ("Ann", "nobody"):
        with ThreadPoolExecutor(8) as pool:
            outcomes = list(pool.map(try_sign_in, [database] * 8, [name] * 8, map(str, range(8))))
        assert (outcomes.count(WrongPasswordError), outcomes.count(ThrottledError)) == (5, 3)
    assert try_sign_in(database, "ann", PASSWORD, "elsewhere") is True
    with pytest.raises(ThrottledError, match="in 15 minutes"):
        sign_in(database)
    monkeypatch.setattr(credentials, "get_current_time", lambda: get_current_time() + THROTTLE_WINDOW)
    assert sign_in(database)


def test_attempts_are_throttled_per_name_and_per_address(database):
    add_test_account(database, "ann")
    add_test_account(database, "bo")
    with database.write() as connection:
        for number in range(30):
            record_login_attempt(connection, "ann", f"address {number}")
            record_login_attempt(connection, f"name {number}", "there")
    assert try_sign_in(database, "ann") is ThrottledError
    assert try_sign_in(database, "bo", PASSWORD, "there") is ThrottledError
    assert try_sign_in(database, "bo") is True
    run_as_test_author(database, set_account_password, "ann", PASSWORD)
    assert sign_in(database)


def test_token_is_valid_until_expired_or_revoked(database, monkeypatch):
    def list_token_actors():
        with database.read() as connection:
            return [(token := find_valid_token(connection, secret)) and token.actor for secret in secrets]

    secrets = [add_test_token(database, "mes", Role.EXPERT), add_test_token(database, "trial", days=1), "pm_guess"]
    assert list_token_actors() == [Actor("token:mes", Role.EXPERT), Actor("token:trial", Role.VIEWER), None]
    with pytest.raises(Refusal, match="already"):
        add_test_token(database, "MES")
    run_as_test_author(database, revoke_api_token, "mes")
    monkeypatch.setattr(tokens, "get_current_time", lambda: get_current_time() + 24 * HOUR)
    add_test_token(database, "mes")
    assert list_token_actors() == [None] * 3
    with database.read() as connection:
        assert [entry.text for entry in iterate_audit_trail(connection, "accounts")][1] == "Revoked the token mes"

"""What a SQLite commit waits for. The pool gives every transaction here the same connection."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from monitor.core.enums import Role
from monitor.storage import engines
from monitor.storage.database import Actor, Database

NORMAL, FULL = 1, 2


def read_pragma(transaction, name):
    with transaction as connection:
        return connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()


def test_only_volatile_and_analysis_writes_skip_the_sync(tmp_path):
    with closing(Database(tmp_path / "site.db")) as database:
        user_view = database.with_actor(Actor("ann", Role.REVIEWER))
        transactions = database.write_volatile, user_view.write, database.write_volatile, database.write
        assert [read_pragma(begin(), "synchronous") for begin in transactions] == [NORMAL, FULL, NORMAL, FULL]
    with closing(Database(tmp_path / "site.db", for_analysis=True)) as database:
        assert read_pragma(database.write(), "synchronous") == NORMAL


def test_background_writes_checkpoint_before_those_of_users(tmp_path):
    with closing(Database(tmp_path / "site.db")) as database:
        user_view = database.with_actor(Actor("ann", Role.REVIEWER))
        user_pages, background_pages = (
            read_pragma(view.write(), "wal_autocheckpoint") for view in (user_view, database)
        )
        assert 0 < background_pages < user_pages


@pytest.mark.parametrize(("long_write_seconds", "expected_pause_count"), [(0, 1), (3600, 0)])
def test_long_write_is_followed_by_a_pause_without_the_lock(
    tmp_path, monkeypatch, long_write_seconds, expected_pause_count
):
    path, pauses = tmp_path / "site.db", []

    def take_write_lock(seconds):
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.execute("BEGIN IMMEDIATE")
        pauses.append(seconds)

    with closing(Database(path)) as database:
        monkeypatch.setattr(engines, "_LONG_WRITE_SECONDS", long_write_seconds)
        monkeypatch.setattr(engines, "time", SimpleNamespace(sleep=take_write_lock))
        for transaction in (database.read(), database.write()):
            read_pragma(transaction, "synchronous")
    assert len(pauses) == expected_pause_count

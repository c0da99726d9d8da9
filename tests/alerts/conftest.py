from datetime import UTC, datetime, timedelta

import pytest

from tests.support.alerts import AlertSite
from tests.support.receivers import serve_mailbox, serve_webhook


@pytest.fixture
def webhook():
    with serve_webhook() as server:
        yield server


@pytest.fixture
def mailbox():
    with serve_mailbox() as server:
        yield server


class FakeClock:
    """Replaces `datetime` in `get_current_time`. Each call advances it by a microsecond, so times stay ordered."""

    def __init__(self):
        self.time = datetime(2025, 3, 28, 9, 10, tzinfo=UTC)

    def now(self, zone):
        self.time += timedelta(microseconds=1)
        return self.time

    def advance_time(self, **duration):
        self.time += timedelta(**duration)


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr("monitor.core.time.datetime", clock)
    return clock


@pytest.fixture
def alert_site(clock, database, webhook):
    """A site with the target "hook", which subscribes only to events."""
    site = AlertSite(database)
    site.add_target("hook", webhook.url, topics=["events"])
    return site

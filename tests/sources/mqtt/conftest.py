import threading
from contextlib import contextmanager

import pytest

from monitor.ingest import pull
from monitor.sources.mqtt import reader
from monitor.storage.source_states import get_source_states
from tests.support.commands import wait_until
from tests.support.loading import add_source, pull_source
from tests.support.mosquitto import Broker
from tests.support.pumps import run_query


@pytest.fixture(autouse=True)
def shorten_waits(monkeypatch):
    for name in ("_QOS_0_PROBE_SECONDS", "_STORE_INTERVAL_SECONDS", "_DRY_RUN_SECONDS"):
        monkeypatch.setattr(reader, name, 0.1)


@pytest.fixture
def broker(tmp_path, certificates):
    broker = Broker(tmp_path, certificates)
    broker.start_process()
    yield broker
    broker.stop_process()


@pytest.fixture
def subscribed_source(database, broker):
    add_source(
        database, "mqtt", url=f"mqtt://127.0.0.1:{broker.port}", topics="plant/#", pattern="plant/{device}/{signal}"
    )
    assert pull_source(database).state == "working"


@pytest.fixture
def listen(database):
    """A context manager that keeps the source "plant" connected, as the worker does."""

    def get_pulled_at():
        state = run_query(database, get_source_states).get("plant")
        return state and state.pulled_at

    @contextmanager
    def listen_in_thread():
        stop_event, pulled_at = threading.Event(), get_pulled_at()
        arguments = database, "plant", lambda *_: None, lambda: not stop_event.is_set()
        thread = threading.Thread(target=pull.pull_source, args=arguments)
        thread.start()
        try:
            wait_until(lambda: get_pulled_at() != pulled_at)
            yield
        finally:
            stop_event.set()
            thread.join()

    return listen_in_thread

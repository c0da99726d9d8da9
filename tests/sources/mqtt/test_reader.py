"""MQTT sources, against a local Mosquitto broker."""

import socket
import threading
import time
from contextlib import closing
from datetime import timedelta
from itertools import count

import pytest

from monitor.ingest.pull import SourcePull
from monitor.sources.mqtt import receiver
from monitor.sources.mqtt.session import BrokerSession
from monitor.storage.database import Database
from monitor.storage.spool import SourceSpool
from monitor.worker.executors.inline import InlineExecutor
from monitor.worker.scheduler import ScheduledWorker
from tests.support.commands import wait_until
from tests.support.loading import (
    add_source,
    get_time_ago,
    pull_source,
    read_stored_readings,
    read_stored_values,
    run_monitor,
)
from tests.support.pumps import read_rows

START = get_time_ago(hours=5)


def make_flow_messages(indices):
    return [("plant/pump", {"ts": (START + timedelta(seconds=index)).isoformat(), "flow": index}) for index in indices]


def test_receives_queued_messages_after_a_broker_restart(database, broker, subscribed_source):
    broker.publish_messages(*make_flow_messages(range(130)))
    broker.stop_process()
    assert "Cannot read mqtt://" in pull_source(database).failures[0]
    broker.start_process()
    assert pull_source(database).state == "working"
    assert read_stored_values(database) == list(range(130))


@pytest.mark.parametrize("failing_method", [(SourceSpool, "append_block"), (SourcePull, "save_cursor")])
def test_message_survives_failure_to_spool_or_store_it(
    database, broker, subscribed_source, monkeypatch, failing_method
):
    broker.publish_messages(*make_flow_messages(range(3)), ("plant/pump/heat", "51.5"))
    with monkeypatch.context() as patch:
        patch.setattr(*failing_method, lambda *_: 1 / 0)
        assert pull_source(database).state == "failed"
    assert read_stored_readings(database) == {}
    pull_source(database)
    assert (read_stored_values(database), read_stored_values(database, "heat")) == ([0, 1, 2], [51.5])
    assert read_rows(database, "spooled_blocks") == []


def test_redelivered_message_without_timestamp_is_not_duplicated(database, broker, subscribed_source, monkeypatch):
    broker.publish_messages(("plant/pump/flow", "1"), ("plant/pump/flow", "1"))
    with monkeypatch.context() as patch:
        patch.setattr(BrokerSession, "acknowledge_messages", lambda *_: 1 / 0)
        pull_source(database)
    broker.publish_messages(("plant/pump/flow", "1"))
    pull_source(database)
    assert read_stored_values(database) == [1, 1, 1]


def test_retained_or_long_queued_message_does_not_get_the_current_time(
    database, broker, subscribed_source, monkeypatch
):
    broker.publish_messages(("plant/pump/heat", "50"), retain=True)
    for _ in range(2):
        pull_source(database)
    assert read_stored_values(database, "heat") == [50]
    monkeypatch.setattr(receiver, "_MAX_QUEUE_DELAY", timedelta(0))
    broker.publish_messages(*[("plant/pump/heat", "60")] * 50, *make_flow_messages([1]))
    assert "waited long in the broker" in pull_source(database).notes[0]
    assert (read_stored_values(database, "heat"), read_stored_values(database)) == ([50], [1])


def test_invalid_messages_are_reported_and_do_not_block_others(database, broker, subscribed_source):
    invalid_payloads = [
        b"\xff\x00",
        '{"flow": ',
        "hello",
        {"ts": "soon", "flow": 9},
        {"ts": 0, "flow": 9},
        {"ts": 10**9, "flow": 9},
    ]
    broker.publish_messages(
        *make_flow_messages([1]), *(("plant/pump", payload) for payload in invalid_payloads), *make_flow_messages([2])
    )
    status = pull_source(database)
    assert (status.state, len(status.notes)) == ("working", 5)
    assert read_stored_values(database) == [1, 2]


def test_worker_listens_until_the_source_is_removed(database, broker, subscribed_source, monkeypatch):
    monkeypatch.setattr(receiver, "_MAX_QUEUE_DELAY", timedelta(0))
    stop_event = threading.Event()
    worker = threading.Thread(target=ScheduledWorker(database, InlineExecutor()).run_until, args=[stop_event.is_set])
    worker.start()
    try:
        wait_until(lambda: broker.publish_messages(("plant/pump/flow", "1")) or read_stored_values(database))
        run_monitor(database, "sources", "remove", "plant")
        broker.publish_messages(("plant/pump/flow", "2"))
        time.sleep(0.5)
    finally:
        stop_event.set()
        worker.join()
    assert set(read_stored_values(database)) == {1}


def test_requires_trusted_certificate_and_correct_password(database, broker, certificates, monkeypatch):
    broker.publish_messages(*make_flow_messages([1]), retain=True)
    settings = {"url": f"mqtts://127.0.0.1:{broker.tls_port}", "topics": "plant/#", "user": "reader"}
    settings |= {"certificate": certificates / "client.pem", "private_key": certificates / "client-key.pem"}
    for authority, password, expected_error in (
        ("untrusted", "hunter2", "CERTIFICATE_VERIFY"),
        ("server", "wrong", "refused"),
    ):
        monkeypatch.setenv("MONITOR_SECRET_B", password)
        authority_path = certificates / f"{authority}.pem"
        add_source(database, "mqtt", **settings, authority=authority_path, password_variable="MONITOR_SECRET_B")
        assert expected_error in pull_source(database).failures[0]
    monkeypatch.setenv("MONITOR_SECRET_B", "hunter2")
    assert "flow -> plant/pump: flow" in run_monitor(database, "sources", "test", "plant")
    assert read_stored_readings(database) == {}
    assert pull_source(database).state == "working"
    assert read_stored_values(database, device="plant/pump") == [1]


@pytest.fixture(params=["5", "3.1.1"])
def protocol_version(request, monkeypatch):
    if request.param != "5":
        monkeypatch.setattr(BrokerSession, "_connect_with_version_5", lambda _: None)


@pytest.mark.slow
def test_burst_above_broker_queue_limit_is_kept_while_database_is_locked(database, broker, subscribed_source, listen):
    with listen(), database.write():
        broker.publish_messages(*make_flow_messages(range(5_000)))
    pull_source(database)
    assert read_stored_values(database) == list(range(5_000))


@pytest.mark.slow
def test_burst_that_fills_the_socket_is_recovered(database, broker, subscribed_source, listen, monkeypatch):
    may_collect, collect_messages = threading.Event(), receiver.Receiver._collect_messages
    monkeypatch.setattr(
        receiver.Receiver, "_collect_messages", lambda self: may_collect.wait() and collect_messages(self)
    )
    monkeypatch.setattr(receiver, "_SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(receiver, "_OVERFLOW_BURST_SIZE", 1_000)
    with listen():
        try:
            broker.publish_messages(*[("plant/pump/flow", f"{index:<2000}") for index in range(5_000)])  # 10 MB
        finally:
            may_collect.set()
        wait_until(lambda: len(read_stored_values(database)) >= 5_000)
    assert read_stored_values(database) == list(range(5_000))
    assert "may be lost" in read_rows(database, "source_states")[0].notes[0]


def test_request_is_repeated_if_its_response_is_dropped(database, broker, subscribed_source, monkeypatch):
    on_response, response_numbers = BrokerSession._on_response, count()
    monkeypatch.setattr("monitor.sources.mqtt.session._RETRY_SECONDS", 0.1)
    monkeypatch.setattr(
        BrokerSession, "_on_response", lambda *arguments: next(response_numbers) and on_response(*arguments)
    )
    broker.publish_messages(*make_flow_messages([1]))
    assert (pull_source(database).state, read_stored_values(database)) == ("working", [1])


@pytest.mark.parametrize("protocol_version", ["3.1.1"], indirect=True)
@pytest.mark.parametrize(("message_count", "is_reported"), [(300, False), (1_500, True)])
def test_overflow_behind_small_window_is_reported(
    protocol_version, database, broker, subscribed_source, listen, message_count, is_reported
):
    with listen():
        with database.write():
            broker.publish_messages(*make_flow_messages(range(message_count)))
        wait_until(lambda: len(read_stored_values(database)) >= min(message_count, 1_000))
    assert any("may be lost" in note for note in read_rows(database, "source_states")[0].notes) == is_reported


def test_retained_qos_0_messages_do_not_end_backlog(protocol_version, database, broker, subscribed_source, monkeypatch):
    monkeypatch.setattr(receiver, "_MAX_QUEUE_DELAY", timedelta(0))
    broker.publish_messages(*((f"plant/fan/{index}", "1") for index in range(100)), retain=True, qos=0)
    broker.publish_messages(*make_flow_messages(range(500)), *[("plant/pump/heat", "60")] * 50)
    notes = " ".join(pull_source(database).notes)
    assert read_stored_readings(database).keys() == {("pump", "flow")}
    assert read_stored_values(database) == list(range(500))
    assert ("50 (no time in it" in notes, "Some messages have QoS 0" in notes) == (True, True)


def test_falls_back_to_version_3_if_broker_rejects_version_5(database, broker):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer_connections():
            for return_code in (1, 4):  # unacceptable protocol version; bad user name or password
                with listener.accept()[0] as connection:
                    protocol_levels.append(connection.recv(1024)[8])
                    connection.sendall(bytes([0x20, 2, 0, return_code]))
                    connection.recv(1024)

        protocol_levels = []
        threading.Thread(target=answer_connections, daemon=True).start()
        add_source(database, "mqtt", url=f"mqtt://127.0.0.1:{listener.getsockname()[1]}", topics="plant/#")
        assert "Bad user name or password" in pull_source(database).failures[0]
    assert protocol_levels == [5, 4]


def test_reports_messages_that_broker_did_not_keep(database, broker, subscribed_source):
    assert pull_source(database).notes[0].count("never queues QoS 0") == 1
    broker.publish_messages(*make_flow_messages(range(1_200)))
    assert "later ones may be lost" in pull_source(database).notes[0]
    broker.delete_sessions()
    assert "forgotten the session" in pull_source(database).notes[0]


def test_reads_shared_subscription(database, broker, listen):
    add_source(database, "mqtt", url=f"mqtt://127.0.0.1:{broker.port}", topics="$share/monitors/plant/#")
    with listen():
        broker.publish_messages(*make_flow_messages(range(3)))
    assert read_stored_values(database, device="plant/pump") == [0, 1, 2]


def test_invalid_item_of_a_list_does_not_discard_the_others(database, broker, subscribed_source):
    items = [{"id": "flow", "v": 1, "q": True, "t": time} for time in ("soon", START.timestamp() * 1000)]
    broker.publish_messages(("plant/pump", {"values": items}))
    assert len(pull_source(database).notes) == 1
    assert read_stored_readings(database) == {("pump", "flow"): {START: 1}}


def test_restored_copy_takes_no_messages_until_resumed(database, broker, subscribed_source, tmp_path):
    run_monitor(database, "backup", backup_path := tmp_path / "site.backup")
    with closing(Database(tmp_path / "copy.db")) as copy:
        for options in ([], ["--replace"]):
            assert "monitor resume" in run_monitor(copy, "restore", backup_path, *options)
        assert "monitor resume" not in run_monitor(database, "restore", backup_path, "--replace")
        broker.publish_messages(*make_flow_messages([1]))
        pull_source(copy)
        pull_source(database)
        assert (read_stored_values(database), read_stored_values(copy)) == ([1], [])
        run_monitor(copy, "resume")
        broker.publish_messages(*make_flow_messages([2]))
        pull_source(copy)
        assert read_stored_values(copy) == [2]

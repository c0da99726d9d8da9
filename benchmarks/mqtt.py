"""Publishes QoS 1 messages to a Mosquitto with its default limits, and counts those that `monitor worker` stores."""

import argparse
import json
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.databases import add_postgres_option, create_empty_database
from benchmarks.result_cache import print_tables
from monitor.ingest.sources import save_source
from monitor.storage.database import Database
from monitor.storage.devices import get_signal_units, list_devices
from monitor.storage.readings import read_readings
from monitor.storage.source_states import get_source_states
from monitor.storage.spool import SourceSpool

SIGNALS_PER_DEVICE = 10
BATCHES_PER_SECOND = 100
IDLE_SECONDS = 5  # of an empty spool, which end the measurement
CONNECT_PACKET = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01p"  # a clean session without keep-alive
PUBACK_BYTES = 4


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_postgres_option(parser)
    parser.add_argument("--mosquitto", default="/usr/sbin/mosquitto", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--messages", type=int, default=300_000, help="default: %(default)s")
    parser.add_argument("--rate", type=int, default=5000, help="messages a second, 0 for one burst; default: 5000")
    parser.add_argument("--devices", type=int, default=100, help="default: %(default)s")
    options = parser.parse_args(argv)
    with (
        TemporaryDirectory() as directory,
        create_empty_database(Path(directory), options.postgres_url) as database,
        run_broker(options.mosquitto, Path(directory)) as port,
    ):
        with database.write() as connection:
            save_source(connection, "broker", "mqtt", {"url": f"mqtt://127.0.0.1:{port}", "topics": "#"}, "benchmark")
        packets = build_packets(options.messages, options.devices)
        print_tables({"mqtt": [measure_worker(database, lambda: publish_packets(port, packets, options.rate))]})


def measure_worker(database: Database, publish: Callable[[], int]) -> dict[str, object]:
    def is_connected() -> bool:
        with database.read() as connection:
            return any(state.pulled_at for state in get_source_states(connection).values())

    with run_process(sys.executable, "-m", "monitor", "worker", "--db", database.location) as worker:
        wait_until(is_connected)
        cpu_start, wall_start = sum(worker.cpu_times()[:2]), time.perf_counter()
        sent_count = publish()
        published_at = spooled_at = time.perf_counter()
        while time.perf_counter() - spooled_at < IDLE_SECONDS:
            time.sleep(0.5)
            if SourceSpool(database, "broker", "").read_blocks():
                spooled_at = time.perf_counter()
        cpu_seconds = sum(worker.cpu_times()[:2]) - cpu_start
    with database.read() as connection:
        stored_count = sum(
            len(read_readings(connection, device.name, signal))
            for device in list_devices(connection)
            for signal in get_signal_units(connection, device.id)
        )
    return {
        "sent": sent_count,
        "sent a second": round(sent_count / (published_at - wall_start)),
        "stored": stored_count,
        "seconds until the last is stored": spooled_at - published_at,
        "worker CPU, µs a message": 1e6 * cpu_seconds / sent_count,
    }


def build_packets(message_count: int, device_count: int) -> list[bytes]:
    """Encode the PUBLISH packets in advance, since a Python client would be slower than the worker."""
    packets, start_milliseconds = [], time.time_ns() // 10**6 - message_count
    for index in range(message_count):
        device, signal = divmod(index % (device_count * SIGNALS_PER_DEVICE), SIGNALS_PER_DEVICE)
        topic = f"pump{device}/signal{signal}".encode()
        payload = json.dumps({"timestamp": start_milliseconds + index, "value": index % 997 / 10}).encode()
        body = len(topic).to_bytes(2) + topic + (index % 65_535 + 1).to_bytes(2) + payload
        packets.append(bytes([0x32, len(body)]) + body)
    return packets


def publish_packets(port: int, packets: list[bytes], rate: int) -> int:
    """Return their count, once the broker has acknowledged all."""
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as responses:
        connection.sendall(CONNECT_PACKET)
        reader = threading.Thread(target=responses.read, args=[PUBACK_BYTES * (len(packets) + 1)])  # with the CONNACK
        reader.start()
        started_at = time.perf_counter()
        for index, batch in enumerate(batched(packets, rate // BATCHES_PER_SECOND or len(packets), strict=False)):
            time.sleep(max(started_at + index / BATCHES_PER_SECOND - time.perf_counter(), 0))
            connection.sendall(b"".join(batch))
        reader.join()
    return len(packets)


@contextmanager
def run_broker(executable: str, directory: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config_path = directory / "mosquitto.conf"
    config_path.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n")
    with run_process(executable, "-c", str(config_path)):
        yield port


@contextmanager
def run_process(*command: str) -> Iterator[psutil.Popen]:
    with psutil.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.2)

"""Helpers to load readings through commands and sources, and to read them back."""

import math
import os
import time
from datetime import UTC, datetime, timedelta

from monitor.ingest.polling import SourcePulls
from monitor.ingest.sources import save_source
from monitor.status import list_source_statuses
from monitor.storage.devices import get_signal_units, list_devices
from monitor.storage.readings import read_readings
from tests.support.commands import invoke_cli


def run_monitor(database, *arguments, code=0):
    """Run a command, assert its exit code, and return its output."""
    result = invoke_cli("--db", database.location, *arguments)
    assert result.exit_code == code, result.output
    return result.output


def read_stored_readings(database):
    """Return {(device, signal): {timestamp: value}}, with None for a placeholder."""
    with database.read() as connection:
        return {
            (device.name, signal): {
                timestamp.to_pydatetime(): None if math.isnan(value) else value
                for timestamp, value in read_readings(connection, device.name, signal).items()
            }
            for device in list_devices(connection)
            for signal in get_signal_units(connection, device.id)
        }


def read_stored_values(database, signal="flow", device="pump"):
    return list(read_stored_readings(database).get((device, signal), {}).values())


def get_time_ago(**length):
    return datetime.now(UTC).replace(microsecond=0) - timedelta(**length)


def write_old_file(path, text, seconds_old=60):
    """Write a file with a modification time old enough for a watched directory to load it at once."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    os.utime(path, (time.time() - seconds_old,) * 2)
    return path


def add_source(database, kind, name="plant", **settings):
    with database.write() as connection:
        return save_source(connection, name, kind, settings, "test")


def pull_source(database, scheduled=False, name="plant"):
    """Pull all sources, and return the status of the source `name`."""
    SourcePulls(database, scheduled).wait(lambda activity, fraction: None)
    with database.read() as connection:
        return next(status for status in list_source_statuses(connection) if status.name == name)

"""A seeded, stateful property test: any sequence of loads, corrections, moves, changes of settings, undos and retention
leaves the readings that a short reference model gives."""

import json
import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, timedelta
from itertools import count
from pathlib import Path

import pytest

from monitor.analysis.resampling import update_hourly
from monitor.core.time import DAY, floor_time, get_current_time
from monitor.errors import Refusal
from monitor.ingest.files import load_file
from monitor.ingest.http import store_posted_readings
from monitor.ingest.pull import pull_source
from monitor.ingest.retention import delete_expired_readings
from monitor.ingest.undo import undo_import
from monitor.status import list_failures
from monitor.storage import chunk_edits
from monitor.storage.devices import list_devices
from monitor.storage.imports import IS_ACTIVE_IMPORT, list_imports
from tests.support.loading import add_source, read_stored_readings, write_old_file
from tests.support.pumps import change_settings, read_export, run_query

TODAY = floor_time(get_current_time(), DAY)
# Retention keeps 30 days, so it can delete the old rows, and never the recent ones in any of the zones.
OLD_TIMES = [TODAY - 50 * DAY + timedelta(hours=hour) for hour in range(3)]
RECENT_TIMES = [TODAY - days * DAY + timedelta(hours=hour) for days in (20, 10) for hour in range(3)]
RECENT_START = TODAY - 25 * DAY
UTC_OFFSETS = {"UTC": timedelta(0), "Etc/GMT-1": timedelta(hours=1)}
DEVICES = ("pump", "fan")
VALUES = (1.0, 2.0, 3.0, None)


class ReferenceModel:
    """A list of (origin, {(device, time): value}). The last value counts, and a placeholder replaces no value."""

    def __init__(self):
        self.deliveries = []

    def replay_deliveries(self, only_origin=None):
        readings = {}
        for origin, delivery in self.deliveries:
            for key, value in delivery.items() if only_origin in (None, origin) else ():
                readings[key] = readings.get(key) if value is None else value
        return readings

    def add_delivery(self, origin, readings):
        """What the origin has delivered before is not delivered again."""
        earlier = self.replay_deliveries(origin)
        changes = {
            key: value for key, value in readings.items() if key not in earlier or value not in (None, earlier[key])
        }
        self.deliveries.append((origin, changes))

    def replace_deliveries(self, origin, readings):
        """An unchanged reading keeps its position, and the others take that of the origin's first delivery."""
        unchanged = self.replay_deliveries(origin).items() & readings.items()
        deliveries = [delivery for delivery_origin, delivery in self.deliveries if delivery_origin == origin]
        for delivery in deliveries:
            for key, _ in delivery.items() - unchanged:
                del delivery[key]
        if deliveries:
            deliveries[0].update(readings)
        else:
            self.add_delivery(origin, readings)

    def undo_deliveries(self, origin):
        self.deliveries = [delivery for delivery in self.deliveries if delivery[0] != origin]


@dataclass
class Table:
    """A file or a SQL table. `settings` is the same object for all files of one source."""

    origin: str
    rows: dict
    settings: dict
    path: Path | None = None

    @property
    def readings(self):
        offset = UTC_OFFSETS[self.settings["timezone"]]
        return {(self.settings["device"], time - offset): value for time, value in self.rows.items()}

    def format_rows(self):
        return [(f"{time:%Y-%m-%d %H:%M}", -9999 if value is None else value) for time, value in self.rows.items()]


class Site:
    """Each method whose name begins with `do_` applies one random action to the database and to the model."""

    def __init__(self, database, directory, rng):
        self.database, self.directory, self.rng, self.model = database, directory, rng, ReferenceModel()
        self.numbers, self.watched_files, self.uploads, self.has_retention_run = count(), [], [], False
        self.directory_settings = {"device": "pump", "timezone": "UTC"}
        self.sql_table = Table("source historian", self.create_rows(), dict(self.directory_settings))
        (directory / "in").mkdir()
        add_source(database, "files", "drop", folder=directory / "in", **self.directory_settings)
        sql_settings = {"url": f"sqlite:///{directory}/historian.db", "table": "log", "time_column": "time"}
        add_source(database, "sql", "historian", **sql_settings, **self.sql_table.settings)
        self.execute_sql("CREATE TABLE log (time TEXT, flow REAL)", [()])
        self.execute_sql("INSERT INTO log VALUES (?, ?)", self.sql_table.format_rows())
        self.pull_historian()

    def do_add_watched_file(self):
        path = self.directory / "in" / f"file{next(self.numbers)}.csv"
        self.watched_files.append(Table(str(path), self.create_rows(), self.directory_settings, path))
        self.save_watched_file(self.watched_files[-1])

    def do_change_watched_file(self):
        if self.watched_files and self.change_rows(file := self.rng.choice(self.watched_files)):
            self.save_watched_file(file)

    def do_move_watched_file(self):
        if self.watched_files:
            file, target = self.rng.choice(self.watched_files), self.directory / "in" / f"archive{next(self.numbers)}"
            target.mkdir()
            file.path = file.path.rename(target / self.rng.choice([file.path.name, "done.csv"]))
            self.pull_source("drop")

    def do_delete_watched_file(self):
        if len(self.watched_files) > 3:
            self.watched_files.pop(self.rng.randrange(len(self.watched_files))).path.unlink()
            self.pull_source("drop")

    def do_change_directory_settings(self):
        self.change_settings(self.directory_settings, "device", "timezone", "placeholders")
        add_source(self.database, "files", "drop", **self.directory_settings)
        self.pull_source("drop")
        for file in sorted(self.watched_files, key=lambda file: file.path.stat().st_mtime):
            self.model.replace_deliveries(file.origin, file.readings)

    def do_append_sql_row(self):
        self.sql_table.rows[max(self.sql_table.rows) + timedelta(hours=1)] = self.rng.choice(VALUES)
        self.execute_sql("INSERT INTO log VALUES (?, ?)", self.sql_table.format_rows()[-1:])
        self.pull_historian()

    def do_change_sql_settings(self):
        self.change_settings(self.sql_table.settings, "device", "timezone")
        add_source(self.database, "sql", "historian", **self.sql_table.settings)
        self.pull_source("historian")
        self.model.replace_deliveries(self.sql_table.origin, self.sql_table.readings)

    def do_upload_file(self):
        path, settings = self.directory / f"upload{next(self.numbers)}.csv", {"device": self.rng.choice(DEVICES)}
        self.uploads.append(Table(str(path), self.create_rows(), settings | {"timezone": "UTC"}, path))
        self.upload_file(self.uploads[-1], self.model.add_delivery)

    def do_upload_again(self):
        """Load a file again: unchanged, with other values, or with another zone."""
        if self.uploads:
            file, change = self.rng.choice(self.uploads), self.rng.choice(["nothing", "rows", "timezone"])
            if change == "rows":
                self.change_rows(file)
            elif change == "timezone":
                self.change_settings(file.settings, "timezone")
            self.upload_file(file, self.model.replace_deliveries if change == "timezone" else self.model.add_delivery)

    def do_post_readings(self):
        author, settings = f"token:{next(self.numbers)}", {"device": self.rng.choice(DEVICES), "timezone": "UTC"}
        post = Table(f"post by {author}", self.create_rows(), settings)
        body = [{"signal": "flow", "timestamp": time, "value": value} for time, value in post.format_rows()]
        store_posted_readings(self.database, json.dumps(body).encode(), True, None, settings, author)
        self.model.add_delivery(post.origin, post.readings)

    def do_undo(self):
        origin = self.rng.choice(self.model.deliveries)[0]
        try:
            with self.database.write() as connection:
                records = [record for record in list_imports(connection, IS_ACTIVE_IMPORT) if record.origin == origin]
                for record in reversed(records):
                    undo_import(connection, record.id, "test")
        except Refusal as refusal:
            if not (self.has_retention_run and "keep_readings_days" in str(refusal)):
                raise
        else:
            self.model.undo_deliveries(origin)
        self.pull_source("drop")
        self.pull_historian()  # which is read again if it was undone

    def do_run_retention(self):
        for device in run_query(self.database, list_devices):
            update_hourly(self.database, self.database.write, device.id, lambda: None)
        hourly_before = read_export(self.database, "hourly")
        change_settings(self.database, keep_readings_days=30)
        delete_expired_readings(self.database)
        self.has_retention_run = True
        assert read_export(self.database, "hourly").equals(hourly_before)
        assert all(time > RECENT_START for _, time in self.read_readings())

    def assert_agrees_with_model(self):
        actual, expected = self.read_readings(), self.model.replay_deliveries()
        if self.has_retention_run:  # the old hours then keep their hourly values, whatever is loaded
            actual, expected = (
                {key: value for key, value in readings.items() if key[1] > RECENT_START}
                for readings in (actual, expected)
            )
        else:
            times = {name: [time for device, time in expected if device == name] for name, _ in expected}
            spans = {
                item.name: (item.first_reading, item.last_reading) for item in run_query(self.database, list_devices)
            }
            assert spans == {name: (min(times[name]), max(times[name])) for name in times}
        assert actual == expected

    def read_readings(self):
        series_by_device = {device: series for (device, _), series in read_stored_readings(self.database).items()}
        return {
            (device, time.astimezone(UTC)): value
            for device, series in series_by_device.items()
            for time, value in series.items()
        }

    def create_rows(self):
        """The last row is recent and has a number, so that every table gives a signal and outlasts retention."""
        *times, last_time = sorted(self.rng.sample(OLD_TIMES + RECENT_TIMES, 4))
        return {time: self.rng.choice(VALUES) for time in times} | {last_time: self.rng.choice(VALUES[:-1])}

    def change_rows(self, table):
        """Append or correct one row, and return whether that changed the table. A value never becomes a placeholder."""
        time, value = self.rng.choice(OLD_TIMES + RECENT_TIMES), self.rng.choice(VALUES[:-1])
        is_changed, table.rows[time] = table.rows.get(time) != value, value
        return is_changed

    def change_settings(self, settings, *names):
        """Change one of `names`. The placeholders do not occur, so changing them changes no reading."""
        choices = {"device": DEVICES, "timezone": UTC_OFFSETS, "placeholders": ("777", "888")}
        name = self.rng.choice(names)
        settings[name] = next(value for value in choices[name] if value != settings.get(name))

    def write_file(self, file):
        text = "time,flow\n" + "".join(f"{time},{value}\n" for time, value in file.format_rows())
        write_old_file(file.path, text, seconds_old=10**5 - 100 * next(self.numbers))

    def save_watched_file(self, file):
        self.write_file(file)
        self.pull_source("drop")
        self.model.add_delivery(file.origin, file.readings)

    def upload_file(self, file, update_model):
        self.write_file(file)
        load_file(self.database, file.path, file.settings)
        update_model(file.origin, file.readings)

    def pull_source(self, name):
        pull_source(self.database, name, lambda activity, fraction: None)
        assert run_query(self.database, list_failures) == []

    def pull_historian(self):
        self.pull_source("historian")
        self.model.add_delivery(self.sql_table.origin, self.sql_table.readings)

    def execute_sql(self, statement, rows):
        with closing(sqlite3.connect(self.directory / "historian.db")) as connection, connection:
            for row in rows:
                connection.execute(statement, row)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_actions_agrees_with_the_reference_model(database, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(chunk_edits, "_MAX_SMALL_CHUNKS", seed + 1)
    rng = random.Random(seed)
    site = Site(database, tmp_path.resolve(), rng)
    weights = dict.fromkeys((name for name in vars(Site) if name.startswith("do_")), 3)
    weights |= {"do_undo": 6, "do_run_retention": 1}
    for step, action in enumerate(rng.choices(list(weights), list(weights.values()), k=60)):
        print(step, action)  # pytest shows the sequence of a failure
        getattr(site, action)()
        site.assert_agrees_with_model()

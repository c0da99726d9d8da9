"""Access to the fixtures that each release recorded. README.md describes the files."""

import io
import json
import lzma
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from monitor.storage import schema
from monitor.storage.database import Database
from monitor.transfer.backup.restore import load_backup_tables, open_backup
from tests.support.commands import get_cli_output

EXPORT_NAMES = ("readings", "hourly", "states", "scores", "findings", "events", "labels", "labelled")
WEBHOOK_VARIABLE = "MONITOR_SECRET_RELEASE_WEBHOOK"


@dataclass(frozen=True)
class Release:
    """The recorded files of one version."""

    directory: Path

    def __str__(self):
        return self.directory.name

    @property
    def backup_path(self):
        return self.directory / "monitor.backup"

    @property
    def manifest(self):
        return self.read_json("manifest.json")

    def read_bytes(self, name):
        """Return the contents of `name`, decompressed if it is stored as `name`.xz."""
        compressed_path = self.directory / f"{name}.xz"
        if compressed_path.exists():
            return lzma.decompress(compressed_path.read_bytes())
        return (self.directory / name).read_bytes()

    def read_json(self, name):
        return json.loads(self.read_bytes(name))

    def install_database(self, location):
        """Create the recorded database at `location` with the release's schema, so that opening it migrates it."""
        if "://" not in location:
            Path(location).write_bytes(self.read_bytes("monitor.db"))
            return
        with (
            closing(Database(location)) as database,
            database.write() as connection,
            open_backup(self.backup_path) as (archive, manifest),
        ):
            load_backup_tables(connection, archive, manifest, lambda activity, fraction: None)

    def restore_backup(self, location):
        get_cli_output("restore", self.backup_path, "--resume", "--db", location)


def list_releases():
    """Return all recorded releases, oldest first."""
    directories = Path(__file__).parent.glob("[0-9]*/")
    return [Release(path) for path in sorted(directories, key=lambda path: list(map(int, path.name.split("."))))]


@contextmanager
def open_transaction(location):
    with closing(Database(location)) as database, database.write() as connection:
        yield connection


def get_table(name):
    """Return the table whose name in the database is `name`."""
    return schema.metadata.tables[name]


def read_rows(location, table_name):
    table = get_table(table_name)
    with open_transaction(location) as connection:
        return [row._asdict() for row in connection.execute(sa.select(table).order_by(*table.primary_key))]


def parse_csv(text):
    """Parse every cell as text, so that comparisons are exact."""
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def read_export(location, name):
    return parse_csv(get_cli_output("export", name, "--db", location))


def assert_contains(actual, expected, path="$", *, compare_values=True):
    """Assert that two JSON values are equal, except that objects in `actual` may have additional keys.

    With `compare_values=False`, only the keys are checked.
    """
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path} is not an object"
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}", compare_values=compare_values)
    elif isinstance(expected, list) and compare_values:
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, expected {len(expected)}"
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(actual_item, expected_item, f"{path}[{index}]")
    elif compare_values:
        assert actual == expected, f"{path} is {actual!r}, expected {expected!r}"


def assert_schema_is_current(location):
    with open_transaction(location) as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        if connection.dialect.name == "sqlite":
            # Alembic does not compare AUTOINCREMENT, without which SQLite reuses the ids of deleted rows.
            query = sa.text("SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'")
            expected = {
                table.name for table in schema.metadata.sorted_tables if table.kwargs.get("sqlite_autoincrement")
            }
            hint = 'rebuild the table with table_kwargs={"sqlite_autoincrement": True}'
            assert set(connection.scalars(query)) == expected, hint


def assert_exports_match(release, location):
    """Assert that every export has the recorded rows. It may have additional columns."""
    for name in EXPORT_NAMES:
        expected = parse_csv(release.read_bytes(f"exports/{name}.csv").decode())
        actual = read_export(location, name)
        pd.testing.assert_frame_equal(actual[expected.columns], expected, obj=f"export {name}")


def ingest_later_readings(release, location, directory):
    """Ingest the readings that follow the recorded ones, and run the job on their devices."""
    # The recorded URLs and paths of the sources do not exist in a test.
    for source_name in release.manifest["sources"].values():
        get_cli_output("sources", "remove", source_name, "--db", location)
    device_options = []
    for device_name in release.manifest["scored_devices"]:
        path = directory / f"{device_name}.csv"
        path.write_bytes(release.read_bytes(f"later_readings/{path.name}"))
        get_cli_output("ingest", path, "--db", location)
        device_options += ["--device", device_name]
    get_cli_output("run", *device_options, "--processes", 0, "--db", location)


def assert_job_continues(release, location, directory):
    """Run the job on later readings, and assert that it preserves reviews and does not reuse an event id."""
    stored_labels, stored_events = read_rows(location, "labels"), read_rows(location, "events")

    ingest_later_readings(release, location, directory)

    assert read_rows(location, "labels") == stored_labels
    events_by_id = {event["id"]: event for event in read_rows(location, "events")}
    for event in stored_events:
        if event["verdict"] or event["settled_by"] or event["merged_into"]:
            columns = ("device_id", "kind", "start", "end", "status", "verdict", "settled_by", "merged_into")
            expected = {column: event[column] for column in columns}
            assert_contains(events_by_id.get(event["id"]), expected, f"events[{event['id']}]")
    # The later readings exceed a fixed limit, so there is a new event whatever the detectors find.
    new_ids = events_by_id.keys() - {event["id"] for event in stored_events}
    assert new_ids
    assert min(new_ids) > release.manifest["deleted_event_id"]


def assert_database_is_intact(release, location, directory):
    """Assert that the schema is current, the exports are as recorded, and the job continues."""
    assert_schema_is_current(location)
    assert_exports_match(release, location)
    assert_job_continues(release, location, directory)

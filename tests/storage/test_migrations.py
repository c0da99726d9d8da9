import shutil
from contextlib import closing

import pytest
from sqlalchemy import Column, MetaData, Text, text
from sqlalchemy.exc import IntegrityError

from monitor.core.paths import PROJECT_ROOT
from monitor.errors import Refusal
from monitor.storage import migrations, schema
from monitor.storage.database import SCHEMA_REVISION, Database
from tests.released.release import assert_database_is_intact, assert_schema_is_current, list_releases
from tests.support.pumps import dump_tables

NEXT_MIGRATION_TEMPLATE = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", "{current_revision}"


def upgrade():
    rebuild = "always" if op.get_bind().dialect.name == "sqlite" else "auto"
    for table in ("devices", "events"):
        with op.batch_alter_table(table, recreate=rebuild, table_kwargs={{"sqlite_autoincrement": True}}) as batch:
            batch.add_column(sa.Column("remark", sa.Text()))
    op.execute("UPDATE devices SET remark = 'migrated'")
    {extra_statement}
"""


@pytest.fixture
def release():
    return list_releases()[-1]


@pytest.fixture
def install_next_release(tmp_path, monkeypatch):
    """The migration rebuilds `devices`, a foreign key target, and `events`, whose highest ids were deleted."""

    def install_migration(extra_statement=""):
        shutil.copytree(PROJECT_ROOT / "db", tmp_path / "db")
        (tmp_path / "db" / "versions" / "next.py").write_text(
            NEXT_MIGRATION_TEMPLATE.format(current_revision=SCHEMA_REVISION, extra_statement=extra_statement)
        )
        next_metadata = MetaData(naming_convention=schema.metadata.naming_convention)
        for table in schema.metadata.sorted_tables:
            table.to_metadata(next_metadata)
        for name in ("devices", "events"):
            next_metadata.tables[name].append_column(Column("remark", Text))
        monkeypatch.setattr(schema, "metadata", next_metadata)
        monkeypatch.setattr(migrations, "_SCRIPT_DIRECTORY", tmp_path / "db")
        monkeypatch.setattr("monitor.storage.database.SCHEMA_REVISION", "next")

    return install_migration


def read_remarks(database):
    with database.read() as connection:
        return set(connection.scalars(text("SELECT remark FROM devices")))


@pytest.mark.slow
def test_next_release_migrates_a_database_that_this_release_then_rejects(
    new_location, release, install_next_release, monkeypatch, tmp_path
):
    release.install_database(location := new_location())
    install_next_release()
    with closing(Database(location)) as database:
        with pytest.raises(IntegrityError), database.write() as connection:
            connection.execute(schema.changes.insert().values(device_id=1000))
        assert read_remarks(database) == {"migrated"}
    assert_database_is_intact(release, location, tmp_path)
    monkeypatch.undo()
    with pytest.raises(Refusal, match="newer release"):
        Database(location)


@pytest.mark.slow
def test_next_release_restores_a_backup_of_this_release(new_location, release, install_next_release, tmp_path):
    install_next_release()
    release.restore_backup(location := new_location())
    with closing(Database(location)) as database:
        assert read_remarks(database) == {"migrated"}
    assert_database_is_intact(release, location, tmp_path)


@pytest.mark.parametrize("faulty_statement", ["SELECT missing FROM devices", "DELETE FROM devices"])
def test_failed_migration_changes_nothing(new_location, release, install_next_release, monkeypatch, faulty_statement):
    release.install_database(location := new_location())
    with closing(Database(location)) as database:
        tables_before = dump_tables(database)
    install_next_release(f"op.execute({faulty_statement!r})")
    with pytest.raises(Refusal, match=r"missing|foreign key"):
        Database(location)
    monkeypatch.undo()
    with closing(Database(location)) as database:
        assert dump_tables(database) == tables_before
    assert_schema_is_current(location)


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "faulty_statement",
    [
        "op.execute('UPDATE events SET severity = kind')",
        "op.drop_index('ix_events_end')",
        "with op.batch_alter_table('labels', recreate='always'): pass",
    ],
)
def test_integrity_check_detects_a_lossy_migration(
    new_location, release, install_next_release, tmp_path, faulty_statement
):
    release.install_database(location := new_location())
    install_next_release(faulty_statement)
    with pytest.raises(AssertionError):
        assert_database_is_intact(release, location, tmp_path)

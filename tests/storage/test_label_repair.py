"""Migration 0004, on the labels and verdicts that release 0.1.0 could store."""

from importlib import import_module

from alembic.migration import MigrationContext
from alembic.operations import Operations

from monitor.core.time import DAY, get_current_time
from monitor.storage import schema
from monitor.storage.event_statuses import refresh_event_statuses
from monitor.worker.run import run_job
from tests.support.pumps import add_overheating, analyse_readings, get_time, label_span, make_pump_readings, read_export


def test_upgrade_truncates_future_label_and_restores_overridden_fault(site):
    analyse_readings(site, add_overheating(add_overheating(make_pump_readings(37), get_time(30)), get_time(35)))
    label_span(site, get_time(30), get_time(31), "fault")
    label_id = label_span(site, get_time(32), get_time(33), "normal")
    with site.write() as connection:
        mistyped_values = {"end": get_current_time() + 365 * DAY, "effective": get_time(34)}
        connection.execute(schema.labels.update().where(schema.labels.c.id == label_id).values(mistyped_values))
        refresh_event_statuses(connection, 1, get_time(0))
        connection.execute(schema.events.update().where(schema.events.c.confirmed).values(verdict="unsure"))
    assert read_export(site, "events")["verdict"].tolist() == ["unsure", "normal"]

    with site.write() as connection, Operations.context(MigrationContext.configure(connection)):
        schema.event_edits.drop(connection)
        import_module("db.versions.0004_event_edits").upgrade()
    assert run_job(site) == []
    assert read_export(site, "events")["verdict"].fillna("").tolist() == ["fault", ""]
    assert read_export(site, "labels")["end"].tolist() == [get_time(31), get_time(34)]

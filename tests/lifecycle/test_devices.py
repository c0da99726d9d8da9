"""Renaming, merging, retiring and deleting devices."""

from datetime import timedelta

import pytest
from click.testing import CliRunner

from monitor.analysis.backlog import list_pending_devices
from monitor.auth.audit import iterate_audit_trail
from monitor.cli import main
from monitor.core.enums import Role, Stage, State
from monitor.core.time import get_current_time
from monitor.errors import DatabaseUnavailableError, ForbiddenError
from monitor.ingest.retention import delete_expired_readings
from monitor.ingest.staging import store_batches
from monitor.lifecycle.devices import delete_device, rename_device
from monitor.sources.batch import Batch
from monitor.storage.checkpoints import get_changed_device_ids
from monitor.storage.database import Actor
from monitor.storage.devices import get_device_by_name, list_devices, update_device
from monitor.storage.hourly_states import count_state_hours
from monitor.worker.run import run_job
from tests.support.loading import read_stored_readings, run_monitor
from tests.support.pumps import (
    analyse_readings,
    assert_same_results,
    change_settings,
    dump_tables,
    get_time,
    label_event,
    label_span,
    list_events_at,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    run_query,
    run_statement,
    select_before,
)


def get_pump(database):
    return run_query(database, get_device_by_name, "pump")


def list_names(database):
    return [device.name for device in run_query(database, list_devices)]


def list_audited_texts(database):
    with database.read() as connection:
        return [entry.text for entry in iterate_audit_trail(connection, "devices")]


def test_rename_keeps_results_and_redirects_the_old_name(site, new_site, readings):
    analyse_readings(site, select_before(readings, get_time(26)), "p1")
    [event] = list_events_at(site, get_time(24))
    label_event(site, event)
    run_monitor(site, "devices", "rename", "p1", "p2")
    run_monitor(site, "devices", "rename", "p2", " pump ")
    assert list_events_at(site, get_time(24), device="pump", verdict="fault")[0].id == event.id
    analyse_readings(site, readings[readings.index >= get_time(26)], "p1")

    expected = new_site()
    analyse_readings(expected, select_before(readings, get_time(26)))
    label_event(expected, list_events_at(expected, get_time(24))[0])
    analyse_readings(expected, readings)
    assert_same_results(site, expected)
    assert list_audited_texts(site) == ["Renamed the device p2 to pump", "Renamed the device p1 to p2"]
    assert "p1, p2" in run_monitor(site, "devices", "list")
    run_monitor(site, "undo", 1, "--with-later")
    assert get_pump(site).first_reading == get_time(26)


@on_sqlite
def test_former_name_is_reserved_until_it_is_removed(site):
    for name in ("pump", "fan"):
        load_readings(site, make_pump_readings(1), name)
    run_monitor(site, "devices", "rename", "pump", "old pump")
    assert "former name of 'old pump'" in run_monitor(site, "devices", "rename", "fan", "pump", code=1)
    assert "It is now 'old pump'" in run_monitor(site, "devices", "delete", "pump", "--yes", code=1)
    assert "already a device" in run_monitor(site, "devices", "rename", "fan", "old pump", code=1)
    assert "1 to 200" in run_monitor(site, "devices", "rename", "fan", " ", code=1)
    run_monitor(site, "devices", "remove-alias", "pump")
    load_readings(site, make_pump_readings(1))
    assert list_names(site) == ["fan", "old pump", "pump"]


@on_sqlite
def test_load_that_spans_a_rename_stores_nothing(site):
    load_readings(site, make_pump_readings(1))

    def iterate_batches():
        run_statement(site, rename_device, get_pump(site).id, "renamed", "test")
        later = make_pump_readings(1, start=get_time(1))
        yield Batch("pump", "flow", later.index.to_numpy("M8[us]"), later["flow"].to_numpy())

    with pytest.raises(DatabaseUnavailableError, match="Load it again"):
        store_batches(site, "slow", iterate_batches())
    assert list_names(site) == ["renamed"]


@on_sqlite
def test_near_duplicate_names_are_reported_once(site, tmp_path):
    def ingest_file(header, device, day):
        path = tmp_path / f"{day}.csv"
        path.write_text(f"time,{header}\n2024-03-{day} 00:00,1.5\n2024-03-{day} 01:00,2.5\n", encoding="utf-8")
        return run_monitor(site, "ingest", path, "--device", device)

    assert "differs" not in ingest_file("flow", "pump1", 21)
    assert "new device 'ＰＵＭＰ１' differs from 'pump1'" in ingest_file("flow", "ＰＵＭＰ１", 22)
    assert "new signal 'Flow' differs from 'flow'" in ingest_file("Flow", "pump1", 23)
    assert "differs" not in ingest_file("Flow", "pump1", 24)


@pytest.mark.parametrize("is_archived", [False, True])
def test_merge_gives_the_results_of_one_device(site, new_site, readings, is_archived):
    analyse_readings(site, select_before(readings, get_time(26)), "Pump")
    [event] = list_events_at(site, get_time(24))
    label_event(site, event)
    change_settings(site, "Pump", **{"signals.heat.unit": "K"})
    analyse_readings(site, readings[readings.index >= get_time(25)])
    if is_archived:
        change_settings(site, keep_readings_days=30)
        delete_expired_readings(site)
    assert "1 event and 1 label move from Pump to pump" in run_monitor(
        site, "devices", "merge", "Pump", "pump", "--yes"
    )
    assert run_job(site) == []

    expected = new_site()
    change_settings(expected, **{"signals.heat.unit": "K"})
    load_readings(expected, readings)
    label_span(expected, event.start.to_pydatetime(), event.end.to_pydatetime())
    assert run_job(expected) == []
    assert_same_results(site, expected)
    assert list(read_export(site, "events")["id"]) == [event.id]
    load_readings(site, make_pump_readings(1, start=get_time(28)), "Pump")
    assert list_names(site) == ["pump"]


def test_retired_device_raises_nothing_and_has_no_work(site, readings, monkeypatch):
    load_readings(site, select_before(readings, get_time(26)))
    run_statement(site, update_device, get_pump(site).id, delivered_at=get_time(26), delivery_seconds=3600)
    monkeypatch.setattr("monitor.analysis.resampling.get_current_time", lambda: get_time(40))
    assert run_job(site) == []
    assert read_export(site, "events")["sentence"].str.startswith("No data").any()

    run_monitor(site, "devices", "retire", "pump")
    assert list(read_export(site, "events")["set_aside"]) == ["The device is retired"]
    hours = run_query(site, count_state_hours, [get_pump(site)], [get_time(0), get_current_time()])
    assert (hours.sum(), hours[..., State.NO_DATA].sum()) == (26 * 24 - 1, 0)
    load_readings(site, readings, live=True)
    assert run_query(site, list_pending_devices, [], (), Stage.FAST) == []
    assert run_query(site, get_changed_device_ids) == set()
    assert not get_pump(site).is_overdue(timedelta(0))
    assert "retired" in run_monitor(site, "status")
    assert "0 devices analysed" in run_monitor(site, "run")

    run_monitor(site, "devices", "reinstate", "pump")
    assert run_job(site) == []
    assert list(read_export(site, "events")["status"]) == ["candidate"]
    assert (get_pump(site).state, get_pump(site).latest_hour) == ("scored", get_time(27, 23))


@on_sqlite
def test_device_that_is_retired_during_a_run_is_not_analysed(site, readings, monkeypatch):
    def list_then_retire(connection, *arguments):
        pending = list_pending_devices(connection, *arguments)
        if pending:
            run_monitor(site, "devices", "retire", "pump")
        return pending

    load_readings(site, readings)
    monkeypatch.setattr("monitor.worker.run.list_pending_devices", list_then_retire)
    assert run_job(site) == []
    assert (get_pump(site).state, get_pump(site).latest_hour) == ("retired", None)


def test_deletion_asks_and_then_leaves_no_trace(site, readings):
    load_readings(site, make_pump_readings(2), "fan")
    analyse_readings(site, readings)
    label_event(site, list_events_at(site, get_time(24))[0])
    before = dump_tables(site)
    result = CliRunner().invoke(main, ["--db", site.location, "devices", "delete", "pump"], input="n\n")
    assert "8,064 readings of 4 signals, 1 event and 1 label" in result.output
    with pytest.raises(ForbiddenError):
        run_statement(site.with_actor(Actor("eve", Role.EXPERT)), delete_device, get_pump(site).id, "eve")
    assert dump_tables(site) == before

    run_monitor(site, "devices", "delete", "pump", "--yes")
    assert {device for device, _ in read_stored_readings(site)} == {"fan"}
    assert [name for name, rows in dump_tables(site).items() if "'pump'" in repr(rows)] == []
    assert list_audited_texts(site) == ["Deleted the device pump with 4 signals and 1 label"]
    load_readings(site, readings)
    assert len(read_stored_readings(site)["pump", "flow"]) == len(readings)

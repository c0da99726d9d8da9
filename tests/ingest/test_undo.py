"""Undoing imports."""

import os
import subprocess

import numpy as np
import pytest

from monitor.errors import Refusal
from monitor.ingest.staging import store_batches
from monitor.ingest.undo import undo_import
from monitor.sources.batch import Batch
from monitor.storage.imports import list_latest_imports
from monitor.worker.run import run_job
from tests.support.commands import MONITOR_COMMAND
from tests.support.files import make_csv
from tests.support.loading import read_stored_readings, read_stored_values, run_monitor, write_old_file
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    drop_period,
    enable_detectors,
    get_time,
    label_event,
    label_span,
    list_events_at,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    read_rows,
    select_before,
)


def load_frame(database, origin, frame, live=False, device="pump"):
    times = frame.index.to_numpy("M8[us]")
    store_batches(database, origin, [Batch(device, name, times, frame[name].to_numpy()) for name in frame], live)
    with database.read() as connection:
        return list_latest_imports(connection, 1)[0].id


def undo_by_id(database, import_id, with_later=False):
    with database.write() as connection:
        return [record.id for record in undo_import(connection, import_id, "test", with_later)]


def test_undoing_an_earlier_file_version_requires_with_later(database):
    frame = make_pump_readings(3)
    first, second, third = (
        load_frame(database, "pump.csv", select_before(frame, get_time(count))) for count in (1, 2, 3)
    )
    assert "--with-later" in run_monitor(database, "undo", first, code=1)
    assert undo_by_id(database, third) == [third]
    assert len(read_stored_values(database)) == 2 * 72
    assert undo_by_id(database, first, with_later=True) == [first, second]
    assert "undone already" in run_monitor(database, "undo", first, code=1)
    assert run_monitor(database, "imports").count("undone by test") == 3
    assert read_rows(database, "devices") == []


@pytest.mark.slow
def test_undo_recomputes_results_and_keeps_labels(new_database):
    database, reference_site = (enable_detectors(new_database()) for _ in range(2))
    correct_frame = add_overheating(make_pump_readings(30), get_time(25))
    wrong_frame = drop_period(make_pump_readings(70, seed=1, start=get_time(-30)), get_time(-20), 9).assign(extra=1.5)
    wrong_frame = add_overheating(wrong_frame[~mask_period(wrong_frame, get_time(10), 24 * 22)], get_time(36))
    load_frame(database, "right.csv", correct_frame)
    wrong_import_id = load_frame(database, "wrong.csv", wrong_frame)
    run_job(database)
    assert list_events_at(database, get_time(-20))
    assert list_events_at(database, get_time(36))
    label_span(database, get_time(33), get_time(34), "normal")
    labels_before = read_export(database, "labels")
    undo_by_id(database, wrong_import_id)
    assert run_job(database) == []
    analyse_readings(reference_site, correct_frame)
    assert_same_results(database, reference_site)
    assert list_events_at(database, get_time(25))
    assert read_export(database, "labels").equals(labels_before)


def test_device_with_a_verdict_remains_without_readings(database):
    enable_detectors(database)
    import_id = load_frame(database, "pump.csv", drop_period(make_pump_readings(3), get_time(1), 9))
    run_job(database)
    label_event(database, list_events_at(database, get_time(1))[0], "expected")
    undo_by_id(database, import_id)
    assert run_job(database) == []
    assert (len(read_export(database, "labels")), len(read_export(database, "events"))) == (1, 1)
    assert "no data" in run_monitor(database, "status")
    load_frame(database, "pump.csv", make_pump_readings(1, start=get_time(900)))
    assert run_job(database) == []
    assert len(read_export(database, "states")) == 23


def test_undoing_the_primary_device_of_an_outage_queues_another_one(database):
    readings = make_pump_readings(5)
    readings = readings.drop(readings.index[len(readings) // 3 : len(readings) // 2])
    import_ids = [load_frame(database, name, readings, device=name) for name in ("a", "b", "c")]
    run_job(database, detector_override=["health"])
    [primary] = [row for row in read_rows(database, "events") if row.outage_devices == 3]
    undo_by_id(database, import_ids[primary.device_id - 1])
    primary, member = sorted(read_rows(database, "events"), key=lambda row: -row.outage_devices)
    assert (primary.outage_devices, primary.status, member.outage_id) == (2, "candidate", primary.id)


def test_undo_during_a_run_or_a_load_leaves_no_data(database):
    enable_detectors(database)
    pending_ids = [load_frame(database, "pump.csv", make_pump_readings(2))]
    assert run_job(database, progress=lambda *_: pending_ids and undo_by_id(database, pending_ids.pop())) == []
    assert read_rows(database, "devices") == read_rows(database, "series_chunks") == []

    def undo_during_load(import_id):
        yield Batch("pump", "flow", np.array([get_time(3).replace(tzinfo=None)], "M8[us]"), np.ones(1))
        undo_by_id(database, import_id)

    with pytest.raises(Refusal, match="Load it again"):
        store_batches(database, "pump.csv", undo_during_load(load_frame(database, "pump.csv", make_pump_readings(2))))
    assert read_stored_readings(database) == {}


@on_sqlite
def test_undo_asks_in_a_terminal_and_is_audited_like_the_load(database, tmp_path):
    run_monitor(database, "ingest", write_old_file(tmp_path / "pump.csv", make_csv("time,flow", [1, 2])))
    for answer, expected_values in ((b"n\n", [1, 2]), (b"y\n", [])):
        controller, terminal = os.openpty()
        os.write(controller, answer)
        command = [*MONITOR_COMMAND, "undo", "1", "--db", database.location]
        result = subprocess.run(command, stdin=terminal, capture_output=True, text=True, check=False)
        for descriptor in (controller, terminal):
            os.close(descriptor)
        assert "added 2 new readings for pump" in result.stderr
        assert read_stored_values(database) == expected_values
    undo_line, load_line = (line for line in run_monitor(database, "audit").splitlines() if ",imports," in line)
    assert "Undid import 1" in undo_line
    assert "Loaded import 1" in load_line

"""Sources do not hold each other up, and what they reject is summed by cause."""

import threading

import pytest

from monitor.core.rejections import Rejection
from monitor.ingest import polling, pull
from monitor.sources.base import PullResult
from monitor.sources.records import BatchBuilder
from monitor.storage.devices import list_devices
from monitor.worker.run import run_job
from tests.support.commands import wait_until
from tests.support.files import make_csv
from tests.support.loading import add_source, get_time_ago, pull_source, read_stored_values, run_monitor, write_old_file
from tests.support.pumps import enable_detectors, on_sqlite, run_query


def make_page(*times, notes=()):
    builder = BatchBuilder("UTC")
    for time in times:
        builder.add_reading("meter", "flow", time, 5)
    return PullResult(builder.flush_batches()[0], {}, list(notes))


@pytest.fixture
def add_server(database, monkeypatch):
    """A function that adds a source whose reader is the given generator function."""

    def add_server(name, generate_pages):
        monkeypatch.setattr(pull, "read_source", lambda source, context: generate_pages())
        add_source(database, "sql", name, url="sqlite://", table="meter", time_column="time")

    return add_server


@pytest.mark.parametrize("scheduled", [False, True])
def test_blocked_source_holds_up_neither_other_sources_nor_the_analysis(
    database, add_server, tmp_path, monkeypatch, scheduled
):
    def list_analysed_devices():
        return [device.name for device in run_query(database, list_devices) if device.latest_hour]

    def generate_pages():
        wait_until(list_analysed_devices)
        yield make_page(*times)

    times = get_time_ago(hours=3), get_time_ago(hours=1)
    monkeypatch.setattr(polling, "_STALL_TIMEOUT_SECONDS", 1)
    enable_detectors(database)
    add_server("blocked", generate_pages)
    write_old_file(tmp_path / "in" / "pump.csv", make_csv("time,flow", [1, 2, 3]))
    add_source(database, "files", folder=tmp_path / "in")
    thread_count = threading.active_count()
    wait_until(lambda: run_job(database, scheduled=scheduled) == [] and list_analysed_devices())
    wait_until(lambda: threading.active_count() <= thread_count)
    assert read_stored_values(database, device="meter") == [5, 5]
    assert scheduled or list_analysed_devices() == ["meter", "pump"]


@on_sqlite
def test_rejections_are_summed_by_cause_across_pages_and_pulls(database, add_server):
    def generate_pages():
        for count in (2, 3):
            yield make_page(get_time_ago(days=-9), notes=[Rejection("broken JSON", count, f"'{count}'")])

    add_server("plant", generate_pages)
    pull_source(database)
    status = pull_source(database)
    assert "Set aside: 14 from the source plant" in run_monitor(database, "status")
    assert "Set aside 4 (from the future" in status.notes[0]
    assert "Set aside 10 (broken JSON), such as '3'." in status.notes[1]

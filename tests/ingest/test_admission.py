"""One unit for each signal, and the limits on new devices and on a device's signals."""

import numpy as np
import pytest

from monitor.errors import Refusal
from monitor.ingest import admission
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from tests.support.files import make_csv
from tests.support.loading import read_stored_readings, read_stored_values, run_monitor, write_old_file
from tests.support.pumps import dump_tables, on_sqlite, read_export


def make_batch(signal, hour, value, unit=""):
    return Batch("pump", signal, np.array([f"2024-03-14T{hour:02}"], "M8[us]"), np.array([value], float), unit)


@pytest.mark.parametrize(
    ("first_unit", "unit", "value", "expected"),
    [("kW", "W", 1234, 1.234), ("°C", "°F", 212, 100), ("°C", "degC", 5, 5), ("kW", "", 5, 5), ("W", "kW", 0, 0)],
)
@on_sqlite
def test_signal_keeps_its_first_unit(database, first_unit, unit, value, expected):
    store_batches(database, "first", [make_batch("x", 0, 4, first_unit)])
    store_batches(database, "second", [make_batch("x", 1, value, unit), make_batch("x", 2, np.nan, unit)])
    assert set(read_export(database, "readings")["unit"]) == {first_unit}
    assert read_stored_values(database, "x") == [4, expected, None]


def test_unit_that_cannot_be_converted_becomes_another_signal(database):
    stats = store_batches(database, "file", [make_batch("x", 0, 4, "kW"), make_batch("x", 1, 7, "A")])
    assert (read_stored_values(database, "x"), read_stored_values(database, "x [A]")) == ([4], [7])
    assert stats["pump"].unit_notes == ["x is stored in kW, so its readings in A became 'x [A]'."]


def test_concurrent_loads_cannot_give_a_signal_two_units(database):
    def generate_batches():
        yield make_batch("x", 1, 4000, "W")
        store_batches(database, "other", [make_batch("x", 0, 4, "kW")])

    with pytest.raises(Refusal, match="Load it again"):
        store_batches(database, "slow", generate_batches())
    assert read_stored_values(database, "x") == [4]


@on_sqlite
def test_pattern_that_creates_too_many_devices_is_refused_until_the_limit_is_raised(database, tmp_path):
    path = write_old_file(tmp_path / "tags.csv", make_csv("time,a.flow,b.flow,c.flow", [1], [2], [3]))
    run_monitor(database, "settings", "max_new_devices=2")
    before = dump_tables(database)
    assert "over 2 devices, such as 'a'" in run_monitor(
        database, "ingest", path, "--pattern", "{device}.{signal}", code=1
    )
    assert dump_tables(database) == before
    run_monitor(database, "settings", "max_new_devices=3")
    run_monitor(database, "ingest", path, "--pattern", "{device}.{signal}")
    assert len(read_stored_readings(database)) == 3


@on_sqlite
def test_signals_past_the_limit_refuse_a_file_and_are_counted_for_a_server(database, tmp_path, monkeypatch):
    monkeypatch.setattr(admission, "MAX_SIGNALS_PER_DEVICE", 2)
    path = write_old_file(tmp_path / "pump.csv", make_csv("time,a,b,c", [1], [2], [3]))
    assert "over 2 signals" in run_monitor(database, "ingest", path, code=1)
    stats = store_batches(database, "server", [make_batch(name, 0, 1) for name in "abc"], live=True)
    assert (stats["pump"].new, stats["pump"].excess) == (2, 1)

"""Reading and writing a device's hourly series."""

import numpy as np
import pandas as pd
import pytest

from monitor.core.arrays import make_hour_index, to_named_table
from monitor.storage.devices import get_device_by_name
from monitor.storage.series import SERIES_CHUNK_ROWS, SeriesChunks, read_series, write_series
from tests.support.pumps import HOUR, get_time, load_readings, make_pump_readings, run_query, run_statement


@pytest.fixture
def device(database):
    load_readings(database, make_pump_readings(1))
    return run_query(database, get_device_by_name, "pump")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_writes_match_an_in_memory_table(database, device, dtype):
    rng = np.random.default_rng(0)
    expected = pd.DataFrame(np.nan, make_hour_index(get_time(0), get_time(0, 1600), HOUR), list("abc"), dtype=dtype)
    for _ in range(15):
        start, end = np.sort(rng.choice(len(expected), 2, replace=False))
        columns = list(rng.permutation(list("abc"))[: rng.integers(1, 4)])
        frame = pd.DataFrame(rng.random((end - start, len(columns))).astype(dtype), expected.index[start:end], columns)
        run_statement(database, write_series, device, "table", frame)
        expected.iloc[start:end] = frame.reindex(columns=expected.columns)

        start, end = np.sort(rng.choice(len(expected), 2, replace=False))
        actual = run_query(database, read_series, device, "table", expected.index[start], expected.index[end])
        assert actual.index.equals(expected.index[start:end])
        np.testing.assert_array_equal(actual.reindex(columns=expected.columns), expected.iloc[start:end])


def test_unknown_series_has_all_overlapping_hours_and_no_columns(database, device):
    actual = run_query(database, read_series, device, "unknown", get_time(0, 0.5), get_time(0, 2.5))
    assert (list(actual.index), list(actual.columns)) == ([get_time(0), get_time(0, 1), get_time(0, 2)], [])


def test_only_changed_chunks_are_packed(database, device):
    hours = make_hour_index(get_time(0), get_time(0, 3 * SERIES_CHUNK_ROWS), HOUR)
    frame = pd.DataFrame({"a": 1.5, "b": np.nan}, hours)
    run_statement(database, write_series, device, "table", frame)
    chunks = SeriesChunks(database.read, device)
    assert chunks.pack_changes({"table": (get_time(0), to_named_table(frame))}) == []
    frame.loc[hours[700], "b"] = 2.5
    [row] = chunks.pack_changes({"table": (get_time(0), to_named_table(frame))})
    assert row["start"] <= hours[700] < row["start"] + SERIES_CHUNK_ROWS * HOUR

"""The binary formats of chunks are lossless and compact."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, from_dtype

from monitor.core.arrays import make_hour_index
from monitor.core.time import EPOCH, HOUR
from monitor.pipeline.preprocessing.resampling import resample_readings
from monitor.storage.codec import pack_readings, pack_tables, unpack_readings, unpack_table

deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=100)
decimals = st.builds(
    lambda digits, decimal_count: digits / 10**decimal_count, st.integers(-(2**54), 2**54), st.integers(0, 10)
)
sensor_values = st.floats(-1e4, 1e4).map(lambda value: round(value, 2)) | st.just(np.nan)


@deterministic
@given(st.data(), st.lists(st.integers(0, 12), max_size=4), st.sampled_from([1, 1000, 600_000_000]))
def test_readings_round_trip_exactly(data, counts, tick):
    ticks = st.integers(-(2**60) // tick, 2**60 // tick)
    value_strategies = st.sampled_from([st.floats(), decimals, sensor_values])
    chunks = [
        (
            tick * data.draw(arrays(np.int64, count, elements=ticks)) + 7,
            data.draw(arrays(np.float64, count, elements=data.draw(value_strategies))),
        )
        for count in counts
    ]
    for chunk, packed in zip(chunks, pack_readings(chunks), strict=True):
        assert [packed] == list(pack_readings([chunk]))
        for unpacked, expected in zip(unpack_readings(packed), chunk, strict=True):
            np.testing.assert_array_equal(unpacked, expected, strict=True)


@deterministic
@given(st.data(), st.lists(st.text(), min_size=1, max_size=4), st.sampled_from([np.float32, np.float64]))
def test_table_round_trips_exactly(data, columns, dtype):
    shape = data.draw(st.integers(1, 6)), len(columns)
    table = data.draw(arrays(dtype, shape, elements=from_dtype(np.dtype(dtype))))
    names, unpacked = unpack_table(*pack_tables([(columns, table)]))
    assert names == columns
    np.testing.assert_array_equal(unpacked, table, strict=True)


def test_tables_packed_together_equal_those_packed_alone():
    rng, tables = np.random.default_rng(0), []
    for index in range(40):
        column_count, dtype = rng.integers(1, 30), rng.choice([np.float32, np.float64])
        table = rng.normal(0, 50, (rng.choice([40, 512]), column_count)).round(index % 12)
        table[rng.random(table.shape) < rng.choice([0, 0.5, 0.99])] = np.nan
        tables.append((list(map(str, range(column_count))), table.astype(dtype)))
    for (columns, table), packed in zip(tables, pack_tables(tables), strict=True):
        assert [packed] == pack_tables([(columns, table)])
        np.testing.assert_array_equal(unpack_table(packed)[1], table, strict=True)


def test_regular_low_precision_readings_take_under_two_bytes_per_value():
    values = (50 + np.random.default_rng(0).normal(0, 0.2, 1000)).round(2)
    assert len(*pack_readings([(np.arange(1000) * 600_000_000, values)])) < 2000


def test_hourly_means_of_low_precision_readings_take_under_two_bytes_per_value():
    hours = make_hour_index(EPOCH, EPOCH + 512 * HOUR, HOUR)
    values = (50 + np.random.default_rng(0).normal(0, 0.2, 6 * 512)).round(2)
    readings = pd.Series(values, pd.date_range(EPOCH, periods=len(values), freq="10min"))
    means = resample_readings([readings], hours, HOUR).mean.to_numpy()
    np.testing.assert_allclose(means[:, 0], values.reshape(-1, 6).mean(axis=1), rtol=1e-14)
    [packed] = pack_tables([(["flow"], means)])
    assert len(packed) < 2 * 512
    np.testing.assert_array_equal(unpack_table(packed)[1], means)

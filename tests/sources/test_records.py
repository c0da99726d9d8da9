"""Collecting values of any type into batches."""

from datetime import UTC, datetime, timedelta

import numpy as np

from monitor.sources.records import BatchBuilder


def build_batch(*values):
    builder = BatchBuilder("UTC")
    for hour, value in enumerate(values):
        builder.add_value("pump", "mode", datetime(2024, 3, 14, tzinfo=UTC) + timedelta(hours=hour), value)
    [batch], notes = builder.flush_batches()
    return batch, notes


def test_texts_without_numbers_are_states():
    batch, notes = build_batch("AUTO", "OFF", None, "Bad", "AUTO")
    np.testing.assert_array_equal(batch.values, [0, 1, np.nan, np.nan, 0])
    assert (batch.states, notes) == (("AUTO", "OFF"), [])


def test_text_beside_numbers_is_counted_placeholder():
    batch, notes = build_batch("12,5 kW", "Calibrating", 3)
    np.testing.assert_array_equal(batch.values, [12.5, np.nan, 3])
    assert (batch.states, batch.unit) == ((), "kW")
    assert "Calibrating" in str(notes)


def test_boolean_words_are_not_states():
    batch, _ = build_batch("on", "OFF")
    assert (batch.values.tolist(), batch.states) == ([1, 0], ())

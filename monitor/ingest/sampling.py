"""Checks on a sample whether a source's data is the same as what some imports were loaded from.

A change of settings may come with other data: a source is pointed at another table, or a file is overwritten with
another machine's export. That is no correction, and must not replace anything.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from monitor.core.time import Span
from monitor.sources.batch import Batch
from monitor.storage.chunks import (
    ALL_TIME,
    MICROSECOND,
    READING_CHUNK_DURATION,
    decode_chunks,
    fetch_chunks,
    find_current_indices,
    from_epoch_microseconds,
    to_epoch_microseconds,
)
from monitor.storage.database import Connection

_SAMPLE_SIZE = 16  # of each signal's first batch, and as many of its last
_MIN_EQUAL_FRACTION = 0.9  # below 1, because the source may have corrected a few values since they were loaded


@dataclass(frozen=True)
class SignalSample:
    span: Span  # of all readings
    readings: list[tuple[int, float]]  # times in microseconds since 1970, and values


def sample_batches(batches: Iterable[Batch]) -> dict[str, dict[str, SignalSample]]:
    """Return a sample of each signal, by device and signal."""
    samples_by_device: dict[str, dict[str, SignalSample]] = defaultdict(dict)
    min_time, max_time = map(to_epoch_microseconds, ALL_TIME)
    for batch in (batch for batch in batches if len(batch.times)):
        times = batch.times.astype("M8[us]").view(np.int64).clip(min_time, max_time)
        indices = find_current_indices(times, batch.values)
        indices = indices[np.unique(np.linspace(0, len(indices) - 1, _SAMPLE_SIZE, dtype=int))]
        start, end = from_epoch_microseconds(times.min()), from_epoch_microseconds(times.max() + 1)
        earlier = samples_by_device[batch.device].get(batch.signal, SignalSample((start, end), []))
        readings = earlier.readings[:_SAMPLE_SIZE] + list(zip(times[indices], batch.values[indices], strict=True))
        span = min(start, earlier.span[0]), max(end, earlier.span[1])
        samples_by_device[batch.device][batch.signal] = SignalSample(span, readings)
    return samples_by_device


def is_sample_stored(
    connection: Connection, device: str, samples: Mapping[str, SignalSample], import_ids: list[int]
) -> bool:
    """Whether the imports have some of the sampled timestamps, and there nearly always the sampled values."""
    is_equal, week_length = [], READING_CHUNK_DURATION // MICROSECOND
    for signal, sample in samples.items():
        for _, iterator in groupby(sorted(sample.readings), lambda reading: reading[0] // week_length):
            readings = list(iterator)
            span = from_epoch_microseconds(readings[0][0]), from_epoch_microseconds(readings[-1][0])
            stored = decode_chunks(fetch_chunks(connection, device, signal, span))
            stored = stored.select(np.isin(stored.import_ids, import_ids))
            for time, value in readings:
                if len(values := stored.values[stored.times == time]):
                    is_equal.append(np.isclose(values, value, rtol=0, atol=0, equal_nan=True).any())
    return bool(is_equal) and bool(np.mean(is_equal) >= _MIN_EQUAL_FRACTION)

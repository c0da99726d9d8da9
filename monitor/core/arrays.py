"""NumPy helpers for series of hours, and fast conversion between arrays and DataFrames of hours × signals.

The pipeline creates thousands of small frames, so these functions avoid pandas' slower indexing and constructors.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from pandas.api.internals import create_dataframe_from_blocks  # type: ignore[import-not-found]

from monitor.core.tables import NamedTable
from monitor.core.time import EPOCH, Span, count_steps

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]


def to_frame(table: NDArray[Any], hours: pd.Index, columns: Sequence[str]) -> pd.DataFrame:
    """Wrap `table` in a DataFrame without copying it."""
    column_index, positions = _make_column_index(tuple(columns))
    if table.shape != (len(hours), len(positions)):
        raise ValueError(f"A table of shape {table.shape} does not fit {len(hours)} hours and {len(positions)} columns")
    blocks = [(table.T, positions)] if len(positions) else []
    frame: pd.DataFrame = create_dataframe_from_blocks(blocks, hours, column_index)
    return frame


def to_named_table(frame: pd.DataFrame) -> NamedTable:
    """The inverse of `to_frame`."""
    return frame.columns.tolist(), frame.to_numpy()


@lru_cache(256)
def _make_column_index(columns: tuple[str, ...]) -> tuple[pd.Index, NDArray[np.intp]]:
    return pd.Index(columns, dtype=object), np.arange(len(columns))


def reindex_columns(
    table: NDArray[Any], columns: Sequence[str], new_columns: Sequence[str], dtype: DTypeLike
) -> NDArray[Any]:
    """Return a column-major copy of `table` with `new_columns`. Those that are not in `columns` are NaN."""
    if list(columns) == list(new_columns):
        return np.array(table, dtype, order="F")
    source_indices = {column: index for index, column in enumerate(columns)}
    result = np.full((len(table), len(new_columns)), np.nan, dtype, order="F")
    target_indices = [index for index, column in enumerate(new_columns) if column in source_indices]
    result[:, target_indices] = table[:, [source_indices[new_columns[index]] for index in target_indices]]
    return result


def select_columns(frame: pd.DataFrame, columns: Sequence[str]) -> Floats:
    """Return a copy of the frame's `columns` as an array. Missing columns are NaN."""
    return reindex_columns(frame.to_numpy(), frame.columns.tolist(), columns, np.float64)


def mask_rows_with_values(frame: pd.DataFrame) -> Mask:
    return np.asarray(~np.isnan(frame.to_numpy()).all(axis=1))


@lru_cache(16)
def make_hour_index(start: datetime, end: datetime, step: timedelta) -> pd.DatetimeIndex:
    """Return the start of every hour that overlaps [start, end)."""
    step_numbers = np.arange((start - EPOCH) // step, count_steps(end - EPOCH, step), dtype=np.int64)
    return pd.DatetimeIndex((step_numbers * (step // timedelta(microseconds=1))).view("M8[us]"), tz=UTC)


def get_hours_of_week(hours: pd.Index) -> NDArray[np.int32]:
    times = pd.DatetimeIndex(hours)
    return np.asarray(24 * times.day_of_week + times.hour)


def mask_spans(hours: pd.Index, step: timedelta, spans: Iterable[Span]) -> Mask:
    """Mark those of the consecutive `hours` that overlap any of `spans`."""
    mask = np.zeros(len(hours), bool)
    origin = hours[0] if len(hours) else EPOCH
    for start, end in spans:
        mask[max((start - origin) // step, 0) : max(count_steps(end - origin, step), 0)] = True
    return mask


def compute_run_lengths(mask: Mask) -> NDArray[np.int64]:
    """Count, for each row (and column), the consecutive true values that end in that row."""
    true_count = np.cumsum(mask, axis=0, dtype=np.int64)
    return true_count - np.maximum.accumulate(np.where(mask, 0, true_count), axis=0)


def find_runs(mask: Mask) -> NDArray[np.intp]:
    """Return a row [first, stop) for each run of true values."""
    padded = np.concatenate([[False], mask, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def shift_forward(values: Floats, row_count: int = 1) -> Floats:
    """Return for each row the one `row_count` earlier; NaN where there is none."""
    previous = np.full_like(values, np.nan)
    previous[row_count:] = values[:-row_count]
    return previous


def select_codes[Code: IntEnum](conditions: Mapping[Code, Mask], default: Code) -> NDArray[np.int8]:
    """Return, for each element, the first code whose condition is true, else `default`."""
    codes = np.full_like(next(iter(conditions.values())), default.value, np.int8)
    for code, condition in reversed(list(conditions.items())):
        codes[condition] = code.value
    return codes

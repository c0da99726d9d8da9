"""One device's series and models in memory. The pipeline reads and writes only these; the job stores what is new."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitor.core.arrays import make_hour_index, reindex_columns, to_frame, to_named_table
from monitor.core.models import StoredModel
from monitor.core.names import HOURLY_STATISTICS, get_hourly_name, has_signal_units
from monitor.core.tables import FloatTable, NamedTable
from monitor.core.time import Span
from monitor.pipeline.preprocessing.resampling import Hourly

# (name, start, end) → a row for every hour; no columns if the series does not exist.
SeriesReader = Callable[[str, datetime, datetime], pd.DataFrame | NamedTable]

_MAX_ROUNDED_VALUE = 1e5  # above it, float32 has fewer than two decimals


@dataclass
class _CachedSeries:
    start: datetime
    columns: list[str]
    table: FloatTable

    @classmethod
    def from_table(cls, table: pd.DataFrame | NamedTable, start: datetime) -> Self:
        columns, values = to_named_table(table) if isinstance(table, pd.DataFrame) else table
        dtype = np.result_type(np.float32, values) if columns else np.dtype(np.float32)
        return cls(start, columns, np.array(values, dtype, order="F"))

    def add_columns(self, columns: list[str]) -> None:
        all_columns = list(dict.fromkeys([*self.columns, *columns]))
        if len(all_columns) > len(self.columns):
            self.table = reindex_columns(self.table, self.columns, all_columns, self.table.dtype)
            self.columns = all_columns


class SeriesCache:
    """Named frames of hours up to `end`. Each is fetched from `read` once, and only as far back as it is used."""

    def __init__(self, read: SeriesReader, end: datetime, step: timedelta) -> None:
        self._read, self._end, self._step = read, end, step
        self._series: dict[str, _CachedSeries] = {}
        self._written_spans: dict[str, Span] = {}

    @classmethod
    def create_empty(cls, end: datetime, step: timedelta) -> Self:
        """Create a cache with no storage behind it."""
        return cls(lambda name, start, stop: pd.DataFrame(index=make_hour_index(start, stop, step)), end, step)

    def preload_series(self, frames: Mapping[str, pd.DataFrame], start: datetime) -> None:
        """Add series that cover the hours from `start` to the end, without marking them as written."""
        self._series |= {name: _CachedSeries.from_table(frame, start) for name, frame in frames.items()}

    def read(self, name: str, start: datetime, end: datetime) -> pd.DataFrame:
        """Return a view, which a later `write` to the same hours changes."""
        columns, values = self.read_table(name, start, end)
        return to_frame(values, make_hour_index(start, min(end, self._end), self._step), columns)

    def read_table(self, name: str, start: datetime, end: datetime) -> NamedTable:
        """Like `read`, without the cost of a frame."""
        series, end = self._load_from(name, start), min(end, self._end)
        rows = slice((start - series.start) // self._step, (end - series.start) // self._step)
        return series.columns, series.table[rows]

    def read_hourly(self, start: datetime, end: datetime) -> Hourly:
        return Hourly(*(self.read(get_hourly_name(statistic), start, end) for statistic in HOURLY_STATISTICS))

    def write(self, name: str, start: datetime, table: NDArray[Any], columns: list[str]) -> None:
        """Write `table` from `start` on, rounded to float32 for storage, except large values in a signal's unit."""
        series = self._load_from(name, start)
        series.add_columns(columns)
        first_row = (start - series.start) // self._step
        with np.errstate(over="ignore"):
            rounded = reindex_columns(table, columns, series.columns, np.float32)
        if has_signal_units(name) and (is_large := np.abs(rounded) > _MAX_ROUNDED_VALUE).any():
            rounded = np.where(is_large, reindex_columns(table, columns, series.columns, np.float64), rounded)
            series.table = series.table.astype(np.float64, copy=False)
        series.table[first_row : first_row + len(table)] = rounded
        written_from, _ = self._written_spans.get(name, (start, start))
        self._written_spans[name] = written_from, start + len(table) * self._step

    def get_first_written_hour(self) -> datetime | None:
        """Return the earliest hour that `pop_written` would return."""
        return min((start for start, _ in self._written_spans.values()), default=None)

    def pop_written(self) -> dict[str, tuple[datetime, NamedTable]]:
        """Return the first hour and the rows that were written since the last call, by series."""
        spans, self._written_spans = self._written_spans, {}
        return {name: (span[0], self.read_table(name, *span)) for name, span in spans.items()}

    def _load_from(self, name: str, start: datetime) -> _CachedSeries:
        if name not in self._series:
            self._series[name] = _CachedSeries.from_table(self._read(name, start, self._end), start)
        elif start < (tail := self._series[name]).start:
            head = _CachedSeries.from_table(self._read(name, start, tail.start), start)
            columns = list(dict.fromkeys([*head.columns, *tail.columns]))
            dtype = np.result_type(head.table, tail.table)
            tables = [reindex_columns(chunk.table, chunk.columns, columns, dtype) for chunk in (head, tail)]
            self._series[name] = _CachedSeries(start, columns, np.concatenate(tables))
        return self._series[name]


class ModelCache:
    """The stored models of the periods being scored, and the newly `fitted` ones."""

    def __init__(self, stored_models: Iterable[StoredModel] = ()) -> None:
        self.fitted: list[StoredModel] = []
        self._stored_models = list(stored_models)
        self._loaded: dict[str, tuple[StoredModel, Any]] = {}

    def add_model(self, model: StoredModel, loaded: object) -> None:
        """Add a newly fitted model. `loaded` is the object that it serializes, which `load_model` then returns."""
        self.fitted.append(model)
        self._loaded[model.name] = model, loaded

    def get_latest(self, name: str, hour: datetime) -> StoredModel | None:
        """Return the model in effect at `hour`. A refit wins over a stored model of the same hour."""
        models = (*self.fitted, *self._stored_models)
        candidates = [model for model in models if model.name == name and model.effective <= hour]
        return max(candidates, key=lambda model: model.effective, default=None)

    def load_model[Loaded](self, model: StoredModel, deserialize: Callable[[bytes], Loaded]) -> Loaded | None:
        """Deserialize `model` once. Return None if it is unreadable, so that the caller refits it."""
        if self._loaded.get(model.name, [None])[0] is not model:
            self._loaded[model.name] = model, None
            with suppress(ValueError):
                self._loaded[model.name] = model, deserialize(model.data)
        loaded: Loaded | None = self._loaded[model.name][1]
        return loaded

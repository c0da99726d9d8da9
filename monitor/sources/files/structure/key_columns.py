"""Infers which columns identify a row's series, where no conventional name shows it."""

import re
from collections import defaultdict
from itertools import pairwise
from statistics import fmean

import numpy as np

from monitor.errors import Refusal
from monitor.sources.files.report import quote_text
from monitor.sources.files.sheet import RowBlock, Sheet, SheetRow, TimeArray, factorize_cells
from monitor.sources.files.structure.cell_kinds import has_time_of_day
from monitor.sources.files.structure.column_names import CATEGORY_NAME, REMARK_NAME, VALUE_NAME, extract_words
from monitor.sources.files.structure.samples import ColumnSamples
from monitor.sources.files.structure.table import SheetTable
from monitor.sources.parsing.numbers import parse_number_cell
from monitor.sources.parsing.states import is_state_column

# If at most this fraction of the rows have distinct (time, device, signal), a key column is missing.
_MAX_DISTINCT_FRACTION = 0.7
_MIN_KEY_GAIN = 1.5  # the factor by which a key column must raise the number of distinct rows
_MIN_ALTERNATING_ROWS = 10
_MIN_ROUND_ROBIN_FRACTION = 0.8
_MAX_STEP_RATIO = 0.5  # of the mean step between values within each series, to that between consecutive rows
_MAX_CHANGES_PER_BLOCK = 100
_COMPASS_POINT = re.compile(r"(?i)[NSEWO]{1,3}|north|south|east|west|calm|variable|vrb|var|-+")
_TIME_FRAGMENT = re.compile(r"\d\d?[.:h-]\d\d(?:\W.*)?")


class KeyColumnFinder:
    """Adds to `device_columns` and `signal_columns`, which have the key columns that are already known."""

    def __init__(
        self,
        sheet: Sheet,
        table: SheetTable,
        samples: ColumnSamples,
        device_columns: list[int],
        signal_columns: list[int],
    ) -> None:
        self._sheet, self._table, self._samples = sheet, table, samples
        self._device_columns, self._signal_columns = device_columns, signal_columns
        self._rows = list({tuple(row.cells): row for row in table.sample_rows}.values())  # without exact duplicates

    def add_key_columns(self, text_columns: list[int], numeric_columns: list[int]) -> None:
        """Add the text columns that distinguish rows with equal times, or that interleave several series."""

        def add_key_column(column: int) -> None:
            is_signal_column = len(numeric_columns) == 1 and not self._signal_columns
            (self._signal_columns if is_signal_column else self._device_columns).append(column)
            candidates.remove(column)

        candidates = list(filter(self._can_be_key, text_columns))
        while self._has_repeated_keys(self._rows):
            min_key_count = _MIN_KEY_GAIN * self._count_keys()
            if not (useful_columns := [column for column in candidates if self._count_keys(column) >= min_key_count]):
                break
            add_key_column(max(useful_columns, key=self._count_keys))
        if not self._signal_columns and (len(numeric_columns) == 1 or not self._device_columns):
            for column in candidates:
                if self._interleaves_series(column, numeric_columns):
                    add_key_column(column)
                    break
        # Rows with equal times that fill different columns do not conflict.
        rows_by_column = ([row for row in self._rows if row[column]] for column in numeric_columns)
        if self._has_repeated_keys(self._rows) and any(map(self._has_repeated_keys, rows_by_column)):
            self._refuse_missing_key(numeric_columns)

    def _count_keys(self, *extra_columns: int, rows: list[SheetRow] | None = None) -> int:
        """Count the distinct combinations of time, device, signal and `extra_columns`."""
        columns = (*self._table.time_columns.all, *self._device_columns, *self._signal_columns, *extra_columns)
        return len({tuple(row[column] for column in columns) for row in rows or self._rows})

    def _has_repeated_keys(self, rows: list[SheetRow]) -> bool:
        return self._count_keys(rows=rows) <= _MAX_DISTINCT_FRACTION * len(rows)

    def _can_be_key(self, column: int) -> bool:
        """False for remarks and for times in an unknown format. Compass points are keys only of a complete grid."""
        texts = {row[column] for row in self._rows}
        if "" in texts or REMARK_NAME.search(extract_words(self._table.header[column])):
            return False
        if all(map(_COMPASS_POINT.fullmatch, texts)):
            return self._count_keys(column) >= 0.9 * len(texts) * self._count_keys()
        return not all(map(_TIME_FRAGMENT.fullmatch, texts))

    def _interleaves_series(self, column: int, numeric_columns: list[int]) -> bool:
        """Whether the texts name series although no time repeats, as in a change log or with staggered clocks."""
        name, texts = self._table.header[column], [row[column] for row in self._rows]
        if CATEGORY_NAME.search(extract_words(name)) or is_state_column(name, set(texts)):
            return False
        change_count = sum(previous != current for previous, current in pairwise(texts))
        if len(numeric_columns) == 1 and VALUE_NAME.fullmatch(extract_words(self._table.header[numeric_columns[0]])):
            return change_count > 0
        if not 2 * change_count > len(texts) >= max(_MIN_ALTERNATING_ROWS, 3 * len(set(texts))):
            return False
        return _is_round_robin(texts) or any(self._separates_values(column, other) for other in numeric_columns)

    def _separates_values(self, key_column: int, value_column: int) -> bool:
        """Whether the values are much smoother within each series than from row to row."""
        all_values, values_by_text = [], defaultdict(list)
        for row in self._rows:
            if (number := parse_number_cell(row[value_column])) and number.value_by_mark:
                all_values.append(number.get_value("."))
                values_by_text[row[key_column]].append(all_values[-1])
        steps = [abs(second - first) for values in values_by_text.values() for first, second in pairwise(values)]
        row_steps = [abs(second - first) for first, second in pairwise(all_values)]
        return bool(steps) and fmean(steps) < _MAX_STEP_RATIO * fmean(row_steps)

    def _refuse_missing_key(self, numeric_columns: list[int]) -> None:
        """Refuse repeated times if the time of day is missing, or if an integer column looks like a key column."""
        table, rows = self._table, self._rows
        if table.time_columns.time_of_day is None and not has_time_of_day(rows, table.time_columns.date):
            raise self._sheet.make_refusal(
                table.first_line,
                f"dates such as {quote_text(rows[0][table.time_columns.date])} repeat and have no time of day. Write "
                "the time beside the date, as in 13:00, or name the column that distinguishes the rows with "
                "--device-column.",
            )
        if len(numeric_columns) > 1:
            for column in filter(self._samples.is_integer, numeric_columns):
                if self._count_keys(column) == len(rows) >= 2 * len({row[column] for row in rows}):
                    raise make_key_column_refusal(self._sheet, table.first_line, table.header[column])


def _is_round_robin(texts: list[str]) -> bool:
    """Whether each text recurs after the same number of rows, as when a logger polls its devices in turn."""
    period = len(set(texts))
    recurrence_count = sum(first == second for first, second in zip(texts, texts[period:], strict=False))
    return recurrence_count >= _MIN_ROUND_ROBIN_FRACTION * (len(texts) - period)


def make_key_column_refusal(sheet: Sheet, line: int, column_name: str) -> Refusal:
    return sheet.make_refusal(
        line,
        f"times repeat, and the column {quote_text(column_name)} distinguishes their rows. "
        "Give its role with --device-column or --signal-column.",
    )


class KeyColumnDetector:
    """Detects a key column that is constant in the sheet's head, because the series are stacked one after another.

    Such a column changes where time jumps back to the start of the next series. Ignoring it would mix the series.
    """

    def __init__(self, candidate_columns: list[int]) -> None:
        # For each remaining candidate, the (line, sign of the time step) of the rows in which its text changes.
        self._changes: dict[int, list[tuple[int, int]]] = {column: [] for column in candidate_columns}
        self._last_time: np.datetime64 | None = None
        self._last_texts: dict[int, str] = {}
        self._time_direction = 0  # the sum of all step signs: positive in an oldest-first file

    def observe_block(self, block: RowBlock, times: TimeArray) -> None:
        if not self._changes or not len(times):
            return
        previous_time = times[0] if self._last_time is None else self._last_time
        step_signs = np.sign(np.diff(times.view(np.int64), prepend=previous_time.astype(np.int64)))
        self._time_direction += int(step_signs.sum())
        for column, changes in list(self._changes.items()):
            texts, text_indices = factorize_cells(block.get_text_column(column))
            is_changed = np.diff(text_indices, prepend=text_indices[0]) != 0
            is_changed[0] = self._last_texts.get(column, texts[0]) != texts[0]
            self._last_texts[column] = texts[text_indices[-1]]
            rows = np.flatnonzero(is_changed)[:_MAX_CHANGES_PER_BLOCK]
            changes += zip(block.lines[rows].tolist(), step_signs[rows].tolist(), strict=True)
            # A column that mainly changes while time advances normally is not a key column.
            if sum(sign == np.sign(self._time_direction) for _, sign in changes) > len(changes) / 2:
                del self._changes[column]
        self._last_time = times[-1]

    def find_key_column(self) -> tuple[int, int] | None:
        """Return a key column and the first line on which it changes while time jumps back, or None."""
        for column, changes in self._changes.items():
            for line, sign in changes:
                if sign * self._time_direction < 0:
                    return column, line
        return None

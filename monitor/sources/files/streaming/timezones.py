"""Finds the zone that a table declares, and converts local times to UTC across changes of daylight saving time (DST).

A fold is the local hour that occurs twice when DST ends. A gap is the local hour that is skipped when DST begins.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo

import numpy as np
import pandas as pd

from monitor.core.arrays import Mask
from monitor.sources.files.report import quote_text
from monitor.sources.files.sheet import IntArray, RowBlock, Sheet, TimeArray, factorize_cells
from monitor.sources.files.streaming.timestamps import NOT_A_TIME
from monitor.sources.files.structure.table import SheetTable
from monitor.sources.parsing import InvalidReadingError, find_timezone, parse_timezone
from monitor.sources.parsing.folds import FoldState
from monitor.sources.parsing.timezones import find_abbreviated_timezone, parse_zone_cell, resolve_abbreviation

_ZONE_LINE = re.compile(r"(?i)(?:time ?zone|zeitzone)[\s:=]+(.{1,60})$")


def select_timezone(table: SheetTable, default_zone: tzinfo) -> tzinfo:
    """Return the zone in the time column's header, else the one on a line such as "Time zone: UTC+1", if any."""
    names = (match[1] for row in table.preamble if (match := _ZONE_LINE.search(" ".join(row.cells).strip())))
    declared_zone = find_timezone(table.time_header) or next(filter(None, map(parse_timezone, names)), None)
    return declared_zone or find_abbreviated_timezone(table.time_header, default_zone) or default_zone


@dataclass(frozen=True)
class LocalizedTimes:
    times: TimeArray  # UTC; NaT in a gap, and in a fold whose rows are not in order
    is_nonexistent: Mask  # in a gap


class UtcConverter:
    """Converts a table's local times to UTC, block by block. The row order resolves the times in a fold."""

    def __init__(self, zone: tzinfo) -> None:
        self.zone = zone
        self._folds: dict[tuple[object, np.datetime64], FoldState] = {}  # by series key and month
        self._forward_step_count = self._backward_step_count = 0

    @property
    def has_incomplete_fold(self) -> bool:
        """Whether a series has several times in a fold but never steps back, so that one occurrence is missing."""
        return any(not fold.backward_step_count and len(fold.observed_times) > 1 for fold in self._folds.values())

    def convert_times(self, times: TimeArray, key_indices: IntArray, keys: list[tuple[str, ...]]) -> LocalizedTimes:
        """`keys[key_indices[row]]` is the series of `times[row]`. Each series is resolved independently."""
        if isinstance(self.zone, timezone) or str(self.zone) == "UTC":
            offset = np.timedelta64(self.zone.utcoffset(None) or timedelta(0))
            return LocalizedTimes(times - offset, np.zeros(len(times), bool))
        as_dst, as_standard = self._localize_times(times, is_dst=True), self._localize_times(times, is_dst=False)
        utc_times, later_times = np.minimum(as_dst, as_standard), np.maximum(as_dst, as_standard)

        self._count_steps(times, key_indices)
        forward_count, backward_count = self._forward_step_count, self._backward_step_count
        is_descending = backward_count > forward_count
        is_shuffled = min(forward_count, backward_count) > max(2, (forward_count + backward_count) / 4)

        is_unresolved = np.zeros(len(times), bool)
        for row in np.flatnonzero(utc_times < later_times):
            fold_key = keys[key_indices[row]], utc_times[row].astype("datetime64[M]")
            fold = self._folds.setdefault(fold_key, FoldState())
            # In a newest-first file, negated times ascend, and the later occurrence comes first.
            is_second_in_file = fold.record_time(int(times[row].astype(np.int64)) * (-1 if is_descending else 1))
            is_unresolved[row] = is_shuffled or fold.is_out_of_order
            if is_second_in_file != is_descending:
                utc_times[row] = later_times[row]
        return LocalizedTimes(np.where(is_unresolved, NOT_A_TIME, utc_times), np.isnat(utc_times))

    def _count_steps(self, times: TimeArray, key_indices: IntArray) -> None:
        """Count the forward and backward steps between consecutive rows of each series."""
        order = np.argsort(key_indices, kind="stable")
        steps = np.diff(times[order].view(np.int64))[np.diff(key_indices[order]) == 0]
        self._forward_step_count += int((steps > 0).sum())
        self._backward_step_count += int((steps < 0).sum())

    def _localize_times(self, times: TimeArray, is_dst: bool) -> TimeArray:
        localized = pd.DatetimeIndex(times).tz_localize(self.zone, np.full(len(times), is_dst), nonexistent="NaT")
        return localized.tz_convert(None).to_numpy("datetime64[us]")


class RowZones:
    """Gives each row the `UtcConverter` of its zone: the one in the table's zone column, else `default_zone`."""

    def __init__(self, sheet: Sheet, zone_column: int | None, default_zone: tzinfo) -> None:
        self._sheet, self._zone_column, self._default_zone = sheet, zone_column, default_zone
        self.converters: dict[str, UtcConverter] = {}  # by the text in the zone column; "" for `default_zone`

    def group_rows(self, block: RowBlock, is_local: Mask) -> Iterator[tuple[UtcConverter, Mask]]:
        """Yield each converter with the mask of its rows among those that are `is_local`."""
        texts, text_indices = [""], np.zeros(len(is_local), np.int64)
        if self._zone_column is not None:
            texts, text_indices = factorize_cells(block.get_text_column(self._zone_column))
        for index, text in enumerate(texts):
            if (mask := is_local & (text_indices == index)).any():
                if text not in self.converters:
                    self.converters[text] = UtcConverter(self._parse_zone(text, int(block.lines[mask.argmax()])))
                yield self.converters[text], mask

    def _parse_zone(self, text: str, line: int) -> tzinfo:
        zone = parse_zone_cell(text) if text else self._default_zone
        if zone is None:
            raise self._sheet.make_refusal(line, f"{quote_text(text)} is not a time zone. Correct the cell.")
        if isinstance(zone, tzinfo):
            return zone
        try:
            return timezone(timedelta(minutes=resolve_abbreviation(zone, self._default_zone)))
        except InvalidReadingError as error:
            raise self._sheet.make_refusal(line, f"the row has {error}. Name the zone with --timezone.") from None

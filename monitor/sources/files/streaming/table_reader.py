"""`TableReader`: streams one table as batches, and describes it in the report."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import tzinfo
from functools import partial

import numpy as np
import pyarrow as pa

from monitor.core.arrays import Mask
from monitor.sources.batch import Batch, normalize_name
from monitor.sources.files.options import FileOptions
from monitor.sources.files.report import FileReport, quote_text
from monitor.sources.files.sheet import IntArray, RowBlock, Sheet, TimeArray, factorize_cells
from monitor.sources.files.streaming.quality import QualityReader
from monitor.sources.files.streaming.rows import RowFilter
from monitor.sources.files.streaming.signals import (
    SeriesGroups,
    SeriesKey,
    SignalResolver,
    group_rows_by_series,
)
from monitor.sources.files.streaming.spellings import SpellingNormalizer
from monitor.sources.files.streaming.states import read_states
from monitor.sources.files.streaming.timestamps import TimestampReader, find_outlier_timestamps
from monitor.sources.files.streaming.timezones import RowZones, UtcConverter, select_timezone
from monitor.sources.files.streaming.values import ParsedValues, ValueKind, ValueReader
from monitor.sources.files.structure.key_columns import KeyColumnDetector, make_key_column_refusal
from monitor.sources.files.structure.layout import NULL_TEXTS, ValueColumn, find_layout
from monitor.sources.files.structure.table import SheetTable
from monitor.sources.parsing.quality_columns import parse_quality_name

_SYSTEM_TAG = re.compile(r"\$\w+\$")  # such as $RT_OFF$


class TableReader:
    """Passes each block of rows through the stages, each of which carries its state from block to block."""

    def __init__(self, sheet: Sheet, table: SheetTable, zone: tzinfo, options: FileOptions, report: FileReport) -> None:
        self.progress = 0.0
        self._sheet, self._table, self._report = sheet, table, report
        self._extra_placeholders = options.parse_placeholders()
        self._layout = layout = find_layout(sheet, table, options)
        self._read_blocks = partial(sheet.read_blocks, table.first_line, len(table.header.cells))
        self._columns_with_readings: set[int] = set()

        self._timestamp_reader = TimestampReader(sheet, table, self._read_blocks, options.date_order, zone)
        self._row_filter = RowFilter(sheet, table, report, options.growing)
        self._row_zones = RowZones(sheet, table.time_columns.zone, select_timezone(table, zone))
        self._key_column_detector = KeyColumnDetector(layout.possible_key_columns)
        self._signal_resolver = SignalResolver(sheet, layout, options.device)
        self._spellings = SpellingNormalizer(table, layout)
        self._value_reader = ValueReader(
            sheet,
            numeric_columns={column.index for column in layout.value_columns} - set(layout.text_columns),
            read_blocks=self._read_blocks,
            decimal=options.decimal,
            is_month_first=lambda: self._timestamp_reader.date_order == "mdy",
        )
        quality_columns = {column.quality_column for column in layout.value_columns}
        good_codes = options.good_quality.split(",") if options.good_quality else []
        self._quality_readers = {
            column: QualityReader(sheet, column, name.kind, good_codes)
            for column in quality_columns
            if column is not None and (name := parse_quality_name(table.header[column]))
        }

    def read_batches(self) -> Iterator[Batch]:
        for raw_block in self._read_blocks():
            self.progress = raw_block.progress
            block, times, series = self._select_data_rows(raw_block)
            block = block.clear_cells(self._layout.typed_columns, NULL_TEXTS)
            self._key_column_detector.observe_block(block, times)
            groups = series.list_groups()
            bad_quality = {column: reader.find_bad_rows(block) for column, reader in self._quality_readers.items()}
            for column in self._layout.value_columns:
                values = self._value_reader.read_column(block, column.index)
                for key, rows in groups:
                    if batch := self._build_batch(
                        block, column, key, times[rows], values.select_rows(rows), bad_quality
                    ):
                        self._columns_with_readings.add(column.index)
                        yield batch
        self._row_filter.record_footer()
        if undeclared_key := self._key_column_detector.find_key_column():
            key_column, line = undeclared_key
            raise make_key_column_refusal(self._sheet, line, self._table.header[key_column])
        self._record_description()
        self._record_omissions()

    def _select_data_rows(self, block: RowBlock) -> tuple[RowBlock, TimeArray, SeriesGroups]:
        """Return the block's data rows with a usable timestamp, their times in UTC, and their series."""
        parsed = self._timestamp_reader.read_block(block)
        keep_mask = self._row_filter.find_data_rows(block, ~np.isnat(parsed.times), self._timestamp_reader.date_order)
        self._report.row_count += int(keep_mask.sum())

        is_outlier = np.zeros(len(keep_mask), bool)
        is_outlier[keep_mask] = find_outlier_timestamps(parsed.times[keep_mask])
        self._record_rejected_rows(block, is_outlier, "an outlier timestamp, as from a clock that was reset")
        keep_mask &= ~is_outlier
        block, times, is_local = block.filter_rows(keep_mask), parsed.times[keep_mask], parsed.is_local[keep_mask]

        series = group_rows_by_series(block, self._layout, self._spellings)
        for converter, rows in self._row_zones.group_rows(block, is_local):
            times[rows] = self._convert_to_utc(converter, block, times, rows, series)
        is_valid = ~np.isnat(times)
        self._record_rejected_rows(block, ~is_valid, "out of order in the hour that the clocks repeat")
        return block.filter_rows(is_valid), times[is_valid], SeriesGroups(series.keys, series.key_indices[is_valid])

    def _convert_to_utc(
        self, converter: UtcConverter, block: RowBlock, times: TimeArray, is_local: Mask, series: SeriesGroups
    ) -> TimeArray:
        localized = converter.convert_times(times[is_local], series.key_indices[is_local], series.keys)
        if localized.is_nonexistent.any():
            row = np.flatnonzero(is_local)[localized.is_nonexistent.argmax()]
            raise self._sheet.make_refusal(
                int(block.lines[row]),
                f"{quote_text(self._timestamp_reader.get_text(block, row))} does not exist in "
                f"{converter.zone}, where the clocks skip that hour. If the logger uses UTC or standard "
                "time all year, pass --timezone UTC or its offset, such as --timezone UTC+1.",
            )
        return localized.times

    def _build_batch(
        self,
        block: RowBlock,
        column: ValueColumn,
        key: SeriesKey,
        times: TimeArray,
        values: ParsedValues,
        bad_quality: dict[int, Mask],
    ) -> Batch | None:
        """Return the readings of one series in one column, or None if its cells are all empty or all text.

        `bad_quality` has a mask over the block's rows for each quality column.
        """

        def get_first_line(mask: Mask) -> int:
            return int(block.lines[values.rows[mask.argmax()]])

        is_present = values.kinds != ValueKind.EMPTY
        if not is_present.any():
            return None
        if _SYSTEM_TAG.fullmatch(key[1]):
            self._report.add_note(f"Skipped the tag {quote_text(key[1])}: it marks an event of the logger.")
            return None
        signal = self._signal_resolver.resolve_signal(column, key, get_first_line(is_present))
        is_real = signal.observe_values(values, self._extra_placeholders)
        cells = block.columns[column.index]
        if (state_indices := read_states(signal, column, cells, values)) is not None:
            values, is_real = replace(values, numbers=state_indices), ~np.isnan(state_indices)
        if not signal.is_measurement:
            return None
        if not signal.states and (is_malformed := values.kinds == ValueKind.MALFORMED_NUMBER).any():
            cell = cells[values.rows[is_malformed.argmax()]].as_py()
            raise self._sheet.make_refusal(
                get_first_line(is_malformed),
                f"{quote_text(cell)} in {quote_text(signal.name)} is not a number. Correct the cell, or empty it.",
            )
        if values.units is not None:
            for unit in dict.fromkeys(values.units):
                self._signal_resolver.set_unit(signal, unit, get_first_line(values.units == unit))
        self._record_placeholders(signal.name, cells, values.rows[is_present & ~is_real])
        if column.quality_column is not None:
            is_bad = is_real & bad_quality[column.quality_column][values.rows]
            quality_cells = block.columns[column.quality_column]
            self._record_placeholders(signal.name, quality_cells, values.rows[is_bad], prefix="quality ")
            is_real &= ~is_bad
        numbers = values.numbers
        if not is_real.all():
            times, numbers = times[is_present], np.where(is_real, numbers, np.nan)[is_present]
        return Batch(signal.device, signal.name, times, numbers, signal.unit, tuple(signal.states))

    def _record_rejected_rows(self, block: RowBlock, is_rejected: Mask, reason: str) -> None:
        if is_rejected.any():
            row = int(is_rejected.argmax())
            text = quote_text(self._timestamp_reader.get_text(block, row))
            occurrence = f"{self._sheet.format_location(block.lines[row])}: {text}"
            self._report.record_rejected_rows(reason, occurrence, int(is_rejected.sum()))

    def _record_placeholders(self, signal: str, cells: pa.Array, rows: IntArray, prefix: str = "") -> None:
        if len(rows):
            texts, text_indices = factorize_cells(cells.take(rows).cast(pa.string()))
            for text, count in zip(texts, np.bincount(text_indices), strict=True):
                self._report.record_placeholders(signal, prefix + normalize_name(text)[:40], int(count))

    def _record_description(self) -> None:
        layout, converter = self._layout, self._row_zones.converters.get("")
        shape = "Long" if layout.signal_columns else "Wide"
        clauses = [f"{shape} table with times in {self._format_columns(self._table.time_columns.all)}"]
        if date_order := self._timestamp_reader.date_order:
            clauses.append(f"date order {date_order}")
        if converter:
            self._report.local_timezone = str(converter.zone)
        clauses.append(f"taken as {converter.zone}" if converter else "which carry their own zone")
        roles = {
            "devices": layout.device_columns,
            "signals": layout.signal_columns,
            "quality": sorted(self._quality_readers)[:3],
        }
        clauses += [f"{role} in {self._format_columns(columns)}" for role, columns in roles.items() if columns]
        self._report.table_descriptions.append(", ".join(clauses) + ".")

    def _record_omissions(self) -> None:
        layout, report = self._layout, self._report
        unused_columns = {column.index for column in layout.value_columns} - self._columns_with_readings
        for column, reason in sorted((layout.skip_reasons | dict.fromkeys(unused_columns, "no numbers")).items()):
            if reason:
                report.skipped_columns[self._get_column_name(column)] = reason
        if layout.signal_columns and not unused_columns:
            for signal in self._signal_resolver.signals.values():
                if not signal.is_measurement:
                    report.add_note(f"Skipped the signal {quote_text(signal.name)}: it has no numbers.")
        if any(converter.has_incomplete_fold for converter in self._row_zones.converters.values()):
            report.add_note("The hour that the clocks repeat is in the file only once, and was taken as the first.")

    def _format_columns(self, columns: Iterable[int]) -> str:
        return " and ".join(quote_text(self._get_column_name(column)) for column in columns)

    def _get_column_name(self, column: int) -> str:
        return self._table.header[column] or f"column {column + 1}"

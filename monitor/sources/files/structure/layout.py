"""Assigns a role to each column of a table: values, device name, signal name, unit or quality.

A wide table has one value column per signal. A long table has a signal column, which names each row's signal.
Device and signal columns are called key columns, because they identify the series that a row belongs to.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from monitor.sources.files.options import FileOptions
from monitor.sources.files.sheet import Sheet
from monitor.sources.files.structure.column_names import (
    DEVICE_NAME,
    ENTITY_NAME,
    GENERIC_SIGNAL_NAME,
    IDENTIFIER_NAME,
    ROW_NUMBER_NAME,
    SIGNAL_NAME,
    TYPED_VALUE_NAME,
    UNIT_NAME,
    VALUE_NAME,
    extract_words,
)
from monitor.sources.files.structure.key_columns import KeyColumnFinder
from monitor.sources.files.structure.samples import ColumnSamples
from monitor.sources.files.structure.signal_names import name_columns
from monitor.sources.files.structure.table import SheetTable, find_column
from monitor.sources.files.structure.time_columns import find_numeric_time_format, has_compact_dates
from monitor.sources.parsing.quality_columns import QualityKind, has_quality_codes, parse_quality_name
from monitor.sources.parsing.units import is_unit, split_unit

NULL_TEXTS = ("", "NULL", "null", "\\N")  # as databases export it
_IDENTIFIER_REASON = "an identifier"


@dataclass(frozen=True)
class ValueColumn:
    index: int
    name: str  # empty if the signal columns alone name the signal
    unit: str
    quality_column: int | None


@dataclass
class ColumnLayout:
    device_columns: list[int] = field(default_factory=list)
    signal_columns: list[int] = field(default_factory=list)  # empty in a wide table
    unit_columns: list[int] = field(default_factory=list)
    value_columns: list[ValueColumn] = field(default_factory=list)
    typed_columns: list[int] = field(
        default_factory=list
    )  # of which each row fills one; NULL in the others is no value
    # Value columns that have mainly text in the head. They may turn out to be numeric, or to be key columns.
    text_columns: list[int] = field(default_factory=list)
    skip_reasons: dict[int, str] = field(default_factory=dict)  # a column with an empty reason is not reported

    @property
    def possible_key_columns(self) -> list[int]:
        """The columns that are no key in the head, but may turn out to be one."""
        identifiers = [column for column, reason in self.skip_reasons.items() if reason == _IDENTIFIER_REASON]
        return self.text_columns + identifiers

    def exclude_assigned(self, columns: list[int]) -> list[int]:
        """Return those of `columns` that are not device, signal or unit columns."""
        assigned = {*self.device_columns, *self.signal_columns, *self.unit_columns}
        return [column for column in columns if column not in assigned]


def find_layout(sheet: Sheet, table: SheetTable, options: FileOptions) -> ColumnLayout:
    """Assign roles by `options`, then by the columns' names, then by their contents."""
    samples = ColumnSamples(table)
    named_values = _find_named_values(table, samples)
    layout = _assign_named_columns(sheet, table, samples, options, has_named_value=bool(named_values))

    remaining = layout.exclude_assigned(samples.columns)
    quality_columns = _find_quality_columns(table, samples, remaining, named_values, bool(layout.signal_columns))
    remaining = [column for column in remaining if column not in quality_columns.values()]

    for column in remaining:
        if (reason := _get_skip_reason(table, samples, column)) is not None:
            layout.skip_reasons[column] = reason
    remaining = [column for column in remaining if column not in layout.skip_reasons]

    numeric_columns = [column for column in remaining if samples.cells[column] and not samples.is_text(column)]
    text_columns = [column for column in remaining if samples.is_text(column) and column not in named_values]
    key_finder = KeyColumnFinder(sheet, table, samples, layout.device_columns, layout.signal_columns)
    key_finder.add_key_columns(text_columns, numeric_columns)
    remaining = layout.exclude_assigned(remaining)
    layout.text_columns = layout.exclude_assigned(text_columns)

    # If a long table has one value for each row, all other columns are metadata, and the value's name is omitted.
    unnamed_columns: list[int] = []
    if layout.signal_columns and _has_one_value_per_row(table, named_values):
        layout.skip_reasons |= {column: "not the value column" for column in remaining if column not in named_values}
        remaining = unnamed_columns = [column for column in named_values if column in remaining]
        layout.typed_columns = remaining if len(remaining) > 1 else []
    elif layout.signal_columns and len(numeric_columns or remaining) == 1:
        unnamed_columns = numeric_columns or remaining

    # The columns of neighbouring tables are included, so that names are unique across the sheet.
    sheet_columns = range(len(table.header.cells))
    names, units = name_columns(
        table, [column for column in sheet_columns if column in remaining or column not in table.columns]
    )
    layout.value_columns = [
        ValueColumn(
            column, "" if column in unnamed_columns else names[column], units[column], quality_columns.get(column)
        )
        for column in remaining
    ]
    return layout


def _find_named_values(table: SheetTable, samples: ColumnSamples) -> list[int]:
    """Return the columns with a name such as "value", else those with a name such as "floatvalue"."""
    for pattern in (VALUE_NAME, TYPED_VALUE_NAME):
        if columns := [column for column in samples.columns if pattern.fullmatch(extract_words(table.header[column]))]:
            return columns
    return []


def _has_one_value_per_row(table: SheetTable, columns: list[int]) -> bool:
    """Whether `columns` is one column, or one for each data type of which each row fills only one."""
    are_typed = all(TYPED_VALUE_NAME.fullmatch(extract_words(table.header[column])) for column in columns)
    filled_counts = (sum(row[column] not in NULL_TEXTS for column in columns) for row in table.sample_rows)
    are_exclusive = all(count <= 1 for count in filled_counts)
    return len(columns) == 1 or (bool(columns) and are_typed and are_exclusive)


def _match_header(table: SheetTable, pattern: re.Pattern[str], columns: list[int]) -> list[int]:
    """Return the first of `columns` whose name matches `pattern`, as a list of at most one."""
    return [column for column in columns if pattern.fullmatch(extract_words(table.header[column]))][:1]


def _assign_named_columns(
    sheet: Sheet, table: SheetTable, samples: ColumnSamples, options: FileOptions, has_named_value: bool
) -> ColumnLayout:
    """Assign the device, signal and unit columns that an option or a conventional name identifies."""
    layout = ColumnLayout()

    def match_unassigned(pattern: re.Pattern[str], columns: list[int]) -> list[int]:
        return _match_header(table, pattern, layout.exclude_assigned(columns))

    if options.signal_column:
        layout.signal_columns = [find_column(sheet, table.header, options.signal_column, "--signal-column")]
    if options.device_column:
        layout.device_columns = [find_column(sheet, table.header, options.device_column, "--device-column")]

    columns = [column for column in samples.columns if not samples.has_row_uuids(column)]
    text_columns = list(filter(samples.is_text, columns))
    empty_columns = [column for column in samples.columns if not samples.cells[column]]
    # Codes such as 7 and 1A are names, not measurements, beside a "value" column or under a name such as "Asset ID".
    id_columns = [
        column
        for column in filter(samples.is_discrete, columns)
        if has_named_value or re.search(r"id$|^device", extract_words(table.header[column]))
    ]
    if not layout.device_columns:
        layout.device_columns = match_unassigned(DEVICE_NAME, text_columns + id_columns)
    numeric_columns = [column for column in columns if samples.cells[column] and not samples.is_text(column)]
    if not layout.device_columns and not has_named_value and len(numeric_columns) > 1:
        layout.device_columns = match_unassigned(ENTITY_NAME, text_columns)
    if not layout.signal_columns:
        candidates = text_columns + id_columns + (empty_columns if has_named_value else [])
        layout.signal_columns = match_unassigned(SIGNAL_NAME, candidates)
    if not layout.signal_columns and has_named_value:
        layout.signal_columns = match_unassigned(GENERIC_SIGNAL_NAME, text_columns)
    if layout.signal_columns or (has_named_value and len(numeric_columns) == 1):
        candidates = [column for column, cells in samples.cells.items() if not cells or any(map(is_unit, cells[:50]))]
        layout.unit_columns = match_unassigned(UNIT_NAME, candidates)
    return layout


def _find_quality_columns(
    table: SheetTable, samples: ColumnSamples, columns: list[int], named_values: list[int], is_long: bool
) -> dict[int, int]:
    """Map each value column that has a quality column to that column."""
    quality_names = {column: name for column in columns if (name := parse_quality_name(table.header[column]))}
    numeric_columns = [column for column in columns if column not in quality_names and not samples.is_text(column)]
    has_one_value = is_long or (len(named_values) == 1 and numeric_columns == named_values)
    column_by_name = {split_unit(table.header[column])[0].lower(): column for column in columns}
    prefixed: dict[int, int] = {}  # such as "flow_qc"
    unprefixed = []  # such as "Quality"
    for column, name in quality_names.items():
        cells = [row[column] for row in table.sample_rows]
        describes_one_value = is_long if name.kind is QualityKind.QUALITY else has_one_value
        if not name.prefix and has_quality_codes(name.kind, cells, describes_one_value):
            unprefixed.append(column)
        elif name.prefix in column_by_name and has_quality_codes(name.kind, cells, describes_one_value=True):
            prefixed[column_by_name[name.prefix]] = column
    # A single unprefixed quality column applies to all columns. Of several, each applies to its left neighbour.
    if len(unprefixed) == 1 or (unprefixed and has_one_value):
        best_column = max(unprefixed, key=lambda column: "opc" in table.header[column].lower())
        return dict.fromkeys(columns, best_column) | prefixed
    return {column - 1: column for column in unprefixed} | prefixed


def _get_skip_reason(table: SheetTable, samples: ColumnSamples, column: int) -> str | None:
    """Return None if `column` may contain values, and "" if it has neither a name nor cells."""
    name, cells = table.header[column], samples.cells[column]
    if not name:
        return "no name" if cells else ""
    if ROW_NUMBER_NAME.fullmatch(name) and samples.is_integer(column):
        steps = [float(current) - float(previous) for previous, current in pairwise(cells)]
        if 2 * sum(abs(step) == 1 for step in steps) > len(steps):
            return "row numbers"
    if samples.has_row_uuids(column):
        return "row identifiers"
    if IDENTIFIER_NAME.fullmatch(extract_words(name)) and samples.is_integer(column) and len(set(cells)) == 1:
        return _IDENTIFIER_REASON
    is_numeric_time = re.search(r"(?i)timestamp|unix|epoch", name) and (
        has_compact_dates(table.sample_rows, column) or find_numeric_time_format(table.sample_rows, column)
    )
    return "additional timestamps" if is_numeric_time or samples.is_time(column) else None

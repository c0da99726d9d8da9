"""Gives each value column a unique name and a unit, from the header and the rows around it."""

from collections import Counter

from monitor.sources.batch import normalize_name
from monitor.sources.files.sheet import SheetRow
from monitor.sources.files.structure.cell_kinds import is_comment
from monitor.sources.files.structure.column_names import UNIT_NAME, extract_words, is_name_label
from monitor.sources.files.structure.table import SheetTable
from monitor.sources.parsing.units import is_unit, parse_unit, split_unit

_MAX_GROUP_HEADER_DISTANCE = 3  # lines above the header


def name_columns(table: SheetTable, columns: list[int]) -> tuple[dict[int, str], dict[int, str]]:
    """Return a unique name and a unit for each of `columns`."""
    header = table.header
    first_line = header.line - _MAX_GROUP_HEADER_DISTANCE
    header_rows = [row for row in table.preamble if row.line >= first_line and not is_comment(row)]
    if is_name_label(header[table.time_columns.date]):  # the lines above such a block describe the recorder
        header_rows = [row for row in header_rows if row.line >= header.line]
    unit_row = _find_unit_row([row for row in header_rows if row.line > header.line], columns)
    names, units = {}, {}
    for column in columns:
        names[column], header_unit = split_unit(header[column])
        units[column] = header_unit or (parse_unit(unit_row[column]) if unit_row else "")

    # Use the other header rows, nearest first, only where they make more names distinct.
    for row in sorted(header_rows, key=lambda row: abs(row.line - header.line)):
        if row is header or row is unit_row or len(row.cells) < 2:
            continue
        qualified_names = _qualify_names(names, row, header)
        named_columns = [column for column in columns if names[column]]
        distinct_count = len({names[column] for column in named_columns})
        if len({qualified_names[column] for column in named_columns}) > distinct_count:
            names = qualified_names
    return _deduplicate_names(names, units), units


def _find_unit_row(rows: list[SheetRow], columns: list[int]) -> SheetRow | None:
    def rank_row(row: SheetRow) -> tuple[bool, int]:
        return bool(UNIT_NAME.fullmatch(extract_words(row[0]))), sum(is_unit(row[column]) for column in columns)

    best_row = max(rows, key=rank_row, default=None)
    return best_row if best_row and any(rank_row(best_row)) else None


def _qualify_names(names: dict[int, str], row: SheetRow, header: SheetRow) -> dict[int, str]:
    """Add the cells of `row` to `names`: as prefixes if `row` is above `header`, else as suffixes."""
    if row.line > header.line:
        return {column: normalize_name(f"{name} {row[column]}") for column, name in names.items()}
    # A group's name is written only above its first column, so fill it to the right.
    groups = [row[0]]
    for column in range(1, len(header.cells)):
        groups.append(row[column] or groups[-1])
    return {column: normalize_name(f"{groups[column]} {name}") for column, name in names.items()}


def _deduplicate_names(names: dict[int, str], units: dict[int, str]) -> dict[int, str]:
    """Distinguish equal names by their units if these differ, else by the suffixes #2, #3 and so on."""
    unit_counts = Counter(name for name, _ in {(name, units[column]) for column, name in names.items()})
    occurrences: Counter[str] = Counter()
    unique_names = {}
    for column, name in names.items():
        if unit_counts[name] > 1 and units[column]:
            name = f"{name} [{units[column]}]"
        occurrences[name] += 1
        unique_names[column] = f"{name} #{occurrences[name]}" if occurrences[name] > 1 else name
    return unique_names

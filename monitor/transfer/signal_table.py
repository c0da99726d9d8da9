"""The signal settings of the site, the types and the devices as one table, to edit in a spreadsheet.

A row has the settings that its device or type gives itself, or the site if it names neither. An empty cell inherits.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from monitor.configuration import configure_device, configure_site
from monitor.core.enums import Role
from monitor.core.formatting import format_count, suggest_name
from monitor.errors import Refusal
from monitor.lifecycle.device_types import change_type_settings
from monitor.pipeline.tables import LIST_SEPARATOR
from monitor.settings.inheritance import Layer, merge_layers
from monitor.sources.parsing.errors import InvalidReadingError
from monitor.sources.parsing.numbers import BOOLEAN_WORDS, parse_value
from monitor.storage.database import Connection, require_role
from monitor.storage.device_types import get_device_type, list_device_types
from monitor.storage.devices import get_device_by_name, get_signal_units, list_devices
from monitor.storage.settings import get_site_settings, list_settings_versions, lock_site
from monitor.transfer.small_tables import TableRow, normalize_keyword, read_table_rows, require_columns

_NUMBER_PATHS = {
    "hold_hours": ("hold_hours",),
    **{f"{name}_{bound}": (name, bound) for name in ("limits", "possible") for bound in ("low", "high")},
}
_PATHS = {name: (name,) for name in ("label", "unit", "main", "kind")} | _NUMBER_PATHS  # in `SignalSettings`
_KEY_COLUMNS = ("type", "device", "signal")
_REMOVED_COLUMN = "not_inherited"  # lists the empty cells that stay empty, whatever the type or the site has

_Cells = dict[str, Any]  # by column of _PATHS, the values that a layer gives; None removes the inherited value


def build_signal_table(connection: Connection) -> pd.DataFrame:
    """Return a row for each signal that the site has settings for, and for each signal of each type and device."""
    rows = []
    for type_name, device_name, signals, inherited, layer in _iterate_layers(connection):
        for signal in dict.fromkeys([*signals, *(layer.get("signals") or {})]):
            cells = _read_cells(inherited, layer, signal)
            removed = LIST_SEPARATOR.join(column for column, value in cells.items() if value is None)
            rows.append({"type": type_name, "device": device_name, "signal": signal, **cells, _REMOVED_COLUMN: removed})
    dtypes = dict.fromkeys([*_KEY_COLUMNS, *_PATHS, _REMOVED_COLUMN], "str")
    dtypes |= dict.fromkeys(_NUMBER_PATHS, "float64") | {"main": "boolean"}
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)


def import_signal_table(connection: Connection, file_name: str, data: bytes, author: str) -> str:
    """Store the rows that differ from the present settings, and say how many did. Missing rows and columns stay."""
    require_role(connection, Role.EXPERT)
    lock_site(connection)
    rows_by_owner: dict[tuple[str, str], dict[str, TableRow]] = defaultdict(dict)
    for line, row in read_table_rows(file_name, data, require_columns("signal")):
        type_name, device_name, signal = (row.get(column, "").strip() for column in _KEY_COLUMNS)
        rows = rows_by_owner[device_name, "" if device_name else type_name]
        with _locate_errors(file_name, [line]):
            _validate_row(row, is_duplicate=signal in rows)
        rows[signal] = line, row
    changed_count = 0
    for (device_name, type_name), rows in sorted(rows_by_owner.items()):  # the site, then the types, then the devices
        with _locate_errors(file_name, [line for line, _ in rows.values()]):
            inherited, layer = _read_layers(connection, type_name, device_name)
        changes, changed_lines = {}, []
        for signal, (line, row) in rows.items():
            old_cells = _read_cells(inherited, layer, signal)
            with _locate_errors(file_name, [line]):
                cells = _parse_cells(row, old_cells)
            if cells != old_cells:
                changes[f"signals.{signal}"] = _build_signal_value(inherited, signal, cells)
                changed_lines.append(line)
        if changes:
            with _locate_errors(file_name, changed_lines):
                _save_changes(connection, type_name, device_name, changes, author)
        changed_count += len(changes)
    return f"Changed {changed_count:,} of {format_count(sum(map(len, rows_by_owner.values())), 'row')}."


@contextmanager
def _locate_errors(file_name: str, lines: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        cause = str(refusal) if str(refusal).endswith((".", "?")) else f"{refusal}."
        location = f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]} to {lines[-1]}"
        raise Refusal(f"{file_name}, {location}: {cause} Nothing was changed.") from None


def _iterate_layers(connection: Connection) -> Iterator[tuple[str, str, list[str], Layer, Layer]]:
    """Yield the type's name, the device's name, the signals, the inherited settings and the own ones."""
    site, devices = get_site_settings(connection), list_devices(connection)
    signals = {device.id: list(get_signal_units(connection, device.id)) for device in devices}
    yield "", "", [], {}, site.defaults
    for entry in list_device_types(connection):
        type_signals = [signal for member in entry.members for signal in signals[member.device.id]]
        yield entry.name, "", type_signals, site.get_inherited_settings(""), site.types.get(entry.name, {})
    for device in devices:
        version = list_settings_versions(connection, device.id)[-1]
        yield version.settings.type, device.name, signals[device.id], version.defaults, version.overrides


def _read_layers(connection: Connection, type_name: str, device_name: str) -> tuple[Layer, Layer]:
    """Return the inherited settings and the own ones."""
    if device_name:
        version = list_settings_versions(connection, get_device_by_name(connection, device_name).id)[-1]
        return version.defaults, version.overrides
    site = get_site_settings(connection)
    if type_name:
        return site.get_inherited_settings(""), site.types.get(get_device_type(connection, type_name).name, {})
    return {}, site.defaults


def _save_changes(connection: Connection, type_name: str, device_name: str, changes: Layer, author: str) -> None:
    if device_name:
        configure_device(connection, get_device_by_name(connection, device_name).id, changes, author)
    elif type_name:
        change_type_settings(connection, type_name, changes, author)
    else:
        configure_site(connection, changes, author)


def _read_cells(inherited: Layer, layer: Layer, signal: str) -> _Cells:
    own, merged, cells = merge_layers({}, layer), merge_layers(inherited, layer), {}
    for column, path in _PATHS.items():
        own_value, merged_value, inherited_value = (
            _get_nested(values, ("signals", signal, *path)) for values in (own, merged, inherited)
        )
        if own_value is not None or merged_value != inherited_value:
            cells[column] = own_value
    return cells


def _get_nested(values: Any, path: tuple[str, ...]) -> Any:
    """Return None for a missing value, and for the empty text, which is no setting."""
    for key in path:
        values = (values or {}).get(key)
    return None if values == "" else values


def _validate_row(row: Mapping[str, str], is_duplicate: bool) -> None:
    known_columns = [*_KEY_COLUMNS, *_PATHS, _REMOVED_COLUMN]
    for column in (*filter(None, row), *_list_removed_columns(row)):
        if column not in known_columns:
            raise Refusal(f"there is no column {column!r}.{suggest_name(column, known_columns)}")
    if not {"type", "device"} & row.keys():
        raise Refusal("the table needs a column `device` or `type`. Leave its cells empty for the whole site")
    if not row["signal"].strip():
        raise Refusal("the row names no signal")
    if is_duplicate:
        raise Refusal("an earlier row has the same signal of the same device or type")


def _list_removed_columns(row: Mapping[str, str]) -> list[str]:
    return [normalize_keyword(name) for name in row.get(_REMOVED_COLUMN, "").split(LIST_SEPARATOR) if name.strip()]


def _parse_cells(row: Mapping[str, str], old_cells: _Cells) -> _Cells:
    old_removed = [column for column, value in old_cells.items() if value is None]
    cells: _Cells = dict.fromkeys(_list_removed_columns(row) if _REMOVED_COLUMN in row else old_removed)
    for column in _PATHS:
        if text := row.get(column, "").strip():
            cells[column] = _parse_cell(column, text)
        elif column not in row and old_cells.get(column) is not None:
            cells[column] = old_cells[column]
    return cells


def _parse_cell(column: str, text: str) -> Any:
    if column in _NUMBER_PATHS:
        try:
            return parse_value(text)[0]
        except InvalidReadingError as error:
            raise Refusal(f"{column} is {text!r}, {error}") from None
    if column == "main" and text.lower() in BOOLEAN_WORDS:
        return bool(BOOLEAN_WORDS[text.lower()])
    return text.lower() if column == "kind" else text


def _build_signal_value(inherited: Layer, signal: str, cells: _Cells) -> Layer:
    """Return the signal's whole settings, from which `monitor.configuration` subtracts what is inherited."""
    own: Layer = {}
    for column in cells.keys() & _PATHS.keys():
        *parents, key = _PATHS[column]
        (own.setdefault(parents[0], {}) if parents else own)[key] = cells[column]
    return dict(merge_layers(inherited, {"signals": {signal: own}})["signals"][signal])

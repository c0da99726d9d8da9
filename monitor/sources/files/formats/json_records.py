"""Flattens a JSON value of any shape into records: one dictionary of scalars for each timestamp."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from monitor.sources.files.structure.column_names import (
    DEVICE_NAME,
    SIGNAL_NAME,
    VALUE_NAME,
    extract_words,
    mentions_time,
)
from monitor.sources.parsing.dates import has_date
from monitor.sources.parsing.numbers import parse_number_cell

Record = dict[str, Any]

_WRAPPER_KEY = re.compile(  # says nothing about what it contains, so it is omitted from names
    r"(?i)data|values?|fields|tags|metric|results?|items|records|rows|readings|measurements|series|points|datapoints"
    r"|payload|feeds|history|samples|observations|hourly|daily|devices|signals"
)
_MAX_VECTOR_LENGTH = 8
_COLUMN_LIST_KEYS = ("columns", "headers", "fields", "cols")
_FULL_KEYS = {"id": "signal", "n": "signal", "v": "value", "q": "quality", "t": "time", "u": "unit"}
_COMMON_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d|[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?$")  # ISO 8601, or a Unix time
_TWO_NUMBERS = re.compile(r"\d\D+\d|\d{8}")  # a quick precondition of any other date


def extract_records(node: Any, inherited: Record | None = None, key: str = "") -> Iterator[Record]:
    """Yield the records in `node`, each with the `inherited` fields. `key` is the name under which `node` stands."""
    inherited = inherited or {}
    if isinstance(node, dict):
        yield from _extract_from_object(node, inherited, key, is_list_item=False)
    elif isinstance(node, list):
        for item in _convert_grid(node):
            if isinstance(item, dict):
                yield from _extract_from_object(item, inherited, key, is_list_item=True)
            else:
                yield from extract_records(item, inherited, key)


def _extract_from_object(node: Record, inherited: Record, key: str, is_list_item: bool) -> Iterator[Record]:
    if (rows := _convert_table(node)) is not None:
        yield from extract_records(rows, inherited | _select_names(node), key)
        return
    if {"v", "t"} < node.keys() <= _FULL_KEYS.keys() and node.keys() & {"id", "n"}:
        node = {_FULL_KEYS[name]: value for name, value in node.items()}
    fields, children = _split_fields(node)
    child_records = _extract_from_children(fields, children, inherited) if children else []
    yield from child_records
    # At the top of a file, a time and numbers beside a series describe the export.
    if child_records and not (is_list_item and _has_time(fields) and _has_measurement(fields)):
        return
    record = inherited | fields
    is_unnamed = key and any(map(_is_value_key, record)) and not any(map(_is_signal_key, record))
    yield {"signal": key} | record if is_unnamed else record


def _extract_from_children(fields: Record, children: Record, inherited: Record) -> list[Record]:
    """Return the records below an object with the scalars `fields`, except for those of lists that have no times."""
    inherited = inherited | _select_names(fields)
    own_time = {name: value for name, value in fields.items() if _is_time_field(name, value)}
    records_by_path: dict[str, list[Record]] = {}
    for path, child in children.items():
        records = list(extract_records(child, inherited, _remove_wrappers(path)))
        if not any(map(_has_time, records)):
            records = [own_time | record for record in records if own_time and any(map(_is_value_key, record))]
        if records:
            records_by_path[path] = records

    # Lists with the same measurements, as in {"P1": [...], "P2": [...]}, belong to different devices.
    first_records = [records[0] for records in records_by_path.values()]
    are_devices = any(_have_same_series(*pair) for pair in combinations(first_records[:10], 2))
    return [
        {"device": _remove_wrappers(path) or path} | record if are_devices else record
        for path, records in records_by_path.items()
        for record in records
    ]


def _convert_grid(items: list[Any]) -> list[Any]:
    """Convert rows below a row of names, and pairs of a time and a value, to objects. Other items stay as they are."""
    names = items[0] if items and isinstance(items[0], list) else []
    if names and all(isinstance(name, str) and not _is_timestamp(name) for name in names):
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in items[1:]]

    def convert_pair(item: Any) -> Any:
        if not isinstance(item, list) or len(item) != 2 or not any(map(_is_timestamp, item)):
            return item
        return dict(zip(("time", "value"), item if _is_timestamp(item[0]) else item[::-1], strict=True))

    return list(map(convert_pair, items))


def _convert_table(node: Record) -> list[Any] | None:
    """Return the rows of an object that is keyed by time, has a list for each column, or lists its column names."""
    if node and _is_timestamp(next(iter(node))):
        return [{"time": time} | (row if isinstance(row, dict) else {"value": row}) for time, row in node.items()]
    if not (lists := {name: value for name, value in node.items() if isinstance(value, list) and value}):
        return None
    names = next((lists[name] for name in _COLUMN_LIST_KEYS if name in lists and not _is_nested(lists[name][0])), None)
    grid = next((rows for rows in lists.values() if isinstance(rows[0], list)), None)
    if names and grid:
        rows = [dict(zip(map(str, names), row, strict=False)) for row in grid if isinstance(row, list)]
        if "index" in lists and _is_timestamp(lists["index"][0]):  # as pandas writes it
            return [{"time": time} | row for time, row in zip(lists["index"], rows, strict=False)]
        return rows
    time_name = next((name for name, values in lists.items() if _is_time_field(name, values[0])), None)
    if time_name is None or len(lists) == 1:
        return None
    if any(len(values) != len(lists[time_name]) for values in lists.values() if isinstance(values[0], int | float)):
        raise ValueError(f"a list of numbers has another length than {time_name!r}")
    columns = {name: values for name, values in lists.items() if len(values) == len(lists[time_name])}
    if "values" in columns:
        columns["value"] = columns.pop("values")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _split_fields(node: Record, prefix: str = "") -> tuple[Record, Record]:
    """Return the scalars, and the lists and objects that may hold records of their own, under their dotted paths."""
    fields: Record = {}
    children: Record = {}
    for name, value in node.items():
        path = prefix + name
        if not _is_nested(value):
            fields[path] = value
        elif isinstance(value, list) and value and all(isinstance(item, int | float) for item in value):
            fields |= _split_number_list(path, value)
        elif isinstance(value, list) or _convert_table(value) is not None or ("value" in value and _has_time(value)):
            children[path] = value
        elif "value" in value and not _is_nested(value["value"]):
            fields[f"{path} [{value['unit']}]" if value.get("unit") else path] = value["value"]
            fields |= {f"{path}.quality": value["quality"]} if "quality" in value else {}
        else:
            nested_fields, nested_children = _split_fields(
                value, prefix if _WRAPPER_KEY.fullmatch(name) else f"{path}."
            )
            fields |= nested_fields
            children |= nested_children
    return fields, children


def _split_number_list(path: str, numbers: list[float]) -> Record:
    """A short list is a vector, such as three axes. A long one becomes text, so that it is reported as skipped."""
    if _WRAPPER_KEY.fullmatch(path):
        raise ValueError(f"the list {path!r} has numbers without times")
    if len(numbers) > _MAX_VECTOR_LENGTH:
        return {path: "[…]"}
    return {f"{path}[{index}]": number for index, number in enumerate(numbers)}


def _select_names(fields: Record) -> Record:
    """Return the fields that a series inherits: texts and device numbers, but no count, latitude or time of export."""
    return {
        "signal" if name in ("target", "__name__") else name: value
        for name, value in fields.items()
        if (isinstance(value, str) or (isinstance(value, int) and DEVICE_NAME.fullmatch(extract_words(name))))
        and not _is_time_field(name, value)
        and not re.search(r"(?i)status|_units\.", name)
    }


def _remove_wrappers(path: str) -> str:
    return ".".join(name for name in path.split(".") if not _WRAPPER_KEY.fullmatch(name))


def _have_same_series(first: Record, second: Record) -> bool:
    shared_names = first.keys() & second.keys()
    has_same_names = all(first[name] == second[name] for name in shared_names if _is_signal_key(name))
    return has_same_names and _has_measurement({name: first[name] for name in shared_names})


def _has_measurement(record: Record) -> bool:
    """Whether `record` has a number, typed or as text, that is neither a time nor a name."""
    return any(
        isinstance(value, int | float | str) and parse_number_cell(str(value)) and not _is_time_field(name, value)
        for name, value in record.items()
        if not _is_signal_key(name) and not DEVICE_NAME.fullmatch(extract_words(name))
    )


def _has_time(record: Record) -> bool:
    return any(_is_time_field(name, value) for name, value in record.items())


def _is_nested(value: Any) -> bool:
    return isinstance(value, (dict, list))


def _is_value_key(name: str) -> bool:
    return "." not in name and bool(VALUE_NAME.fullmatch(extract_words(name)))


def _is_signal_key(name: str) -> bool:
    return name in ("id", "name") or bool(SIGNAL_NAME.fullmatch(extract_words(name)))


def _is_time_field(name: str, value: Any) -> bool:
    return (isinstance(value, str) or mentions_time(name)) and _is_timestamp(value)


def _is_timestamp(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_COMMON_TIMESTAMP.match(value) or (_TWO_NUMBERS.search(value) and has_date(value)))
    return isinstance(value, int | float) and abs(value) < 1e19 and bool(_COMMON_TIMESTAMP.match(str(value)))

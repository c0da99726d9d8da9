"""Extracts readings from the JSON or plain-text payload of an MQTT message or an HTTP post."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

from monitor.sources.parsing import InvalidReadingError, is_good_quality, parse_timestamp, parse_value

# Device, signal, timestamp, value and unit. The value is for `BatchBuilder.add_value`, and None if its quality is bad.
MessageReading = tuple[str, str, datetime | None, object, str]

_UTC_TIME_KEYS = ("timestamp_utc", "timestamputc", "time_utc", "timeutc", "ts_utc", "datetime_utc", "utc")
# The lowercase JSON keys that can have each role, in order of precedence.
_KEYS_BY_ROLE = {
    "time": ("timestamp", "time", "ts", "datetime", "sourcetimestamp", *_UTC_TIME_KEYS),
    "device": ("device", "device_id", "deviceid", "asset", "machine"),
    "signal": ("signal", "tag", "sensor", "metric"),
    "value": ("value",),
    "unit": ("unit", "units"),
    "quality": ("quality",),
}
_ABBREVIATED_KEYS_BY_ROLE = {"time": ("t", "ts"), "signal": ("id",), "value": ("v",), "quality": ("q",)}
_WRAPPER_KEYS = ("values", "data", "fields")  # omitted from the names of the signals below them
_LIST_KEYS = (*_WRAPPER_KEYS, "readings", "metrics")  # may hold a list of objects
# Beside other fields, text is a state only under such a key. Other text is an identifier or a message.
_STATE_KEY_PATTERN = re.compile(r"(?:mode|state|status)$", re.IGNORECASE)
_MAX_NESTING_DEPTH = 8


def parse_payload(payload: bytes) -> Any:
    """Return the decoded JSON, or the text itself if it is not JSON and does not start like an object or a list."""
    try:
        text = payload.decode("utf-8-sig")
        return json.loads(text)
    except UnicodeError:
        raise InvalidReadingError("not UTF-8 text") from None
    except ValueError, RecursionError:
        if text.lstrip().startswith(("{", "[")):
            raise InvalidReadingError("broken JSON") from None
        return text


def list_items(content: Any) -> list[Any]:
    """Return the objects in a list, or else `content` alone.

    If an object wraps a list, as in {"timestamp": ..., "values": [...]}, its items inherit its time and device.
    """
    if isinstance(content, list):
        return [item if isinstance(item, dict) else [] for item in content]  # a scalar in a list has no name
    for key in _LIST_KEYS if isinstance(content, dict) else ():
        if (items := content.get(key)) and isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return _unwrap_items(content, key)
    return list_items(content["readings"]) if isinstance(content, dict) and list(content) == ["readings"] else [content]


def _unwrap_items(wrapper: dict[str, Any], list_key: str) -> list[dict[str, Any]]:
    """Return the items with their inherited keys, and the wrapper itself if it has further numbers."""
    role_keys, items = _find_role_keys(wrapper), []
    for item in wrapper[list_key]:
        item_keys = _find_role_keys(item, is_listed=True)
        inherited = {key: wrapper[key] for role, key in role_keys.items() if role not in (*item_keys, "value")}
        # Keys such as "v" and "name" have their role only in the original item, so they get the role's name.
        new_keys = {key: role for role, key in item_keys.items() if key.lower() not in _KEYS_BY_ROLE[role]}
        items.append(inherited | {new_keys.get(key, key): value for key, value in item.items()})
    other_fields = {key: value for key, value in wrapper.items() if key != list_key}
    has_numbers = any(
        isinstance(value, int | float) for key, value in other_fields.items() if key not in role_keys.values()
    )
    return [*items, other_fields] if has_numbers else items


@dataclass(frozen=True)
class ItemReader:
    """Extracts the readings of one result of `list_items`.

    Attributes:
        zone: Of timestamps without an offset.
        good_codes: The quality codes that mean good. Default: the standard ones.
        on_ignored: Called with the cause and the name of each field that is not a reading.
    """

    zone: tzinfo
    good_codes: Collection[str] = ()
    on_ignored: Callable[[object, str], None] = lambda cause, name: None

    def extract_readings(self, item: Any, topic: str) -> list[MessageReading]:
        """Return the readings in a scalar, an object with a `value`, or an object with a key for each signal.

        `topic` supplies the names that `item` lacks. For a single value, its last level is the signal and the levels
        before are the device. Otherwise the full topic is the device.
        """
        if isinstance(item, list):
            raise InvalidReadingError("a list of other things than objects")
        if not isinstance(item, dict):
            device, signal = _split_topic(topic)
            check_field_value(signal, item)
            return [(device, signal, None, item, "")]
        role_keys = _find_role_keys(item)
        by_role = {role: item[key] for role, key in role_keys.items()}
        timestamp = None
        if time_key := role_keys.get("time"):
            timestamp = parse_timestamp(item[time_key], UTC if time_key.lower() in _UTC_TIME_KEYS else self.zone)
        device, tag = _coerce_name(by_role.get("device")), _coerce_name(by_role.get("signal"))
        if "value" in by_role:
            default_device, signal = (topic, tag) if tag else _split_topic(topic)
            value = by_role["value"] if is_good_quality(by_role.get("quality"), self.good_codes) else None
            return [(device or default_device, signal, timestamp, value, _coerce_name(by_role.get("unit")))]
        fields = {
            key: value for key, value in item.items() if key not in role_keys.values() or key.lower() == "quality"
        }
        device_path = "/".join(filter(None, [device or topic, tag]))
        if not (values := list(self._flatten_fields(fields))):
            raise InvalidReadingError("no number in it")
        return [(device_path, signal, timestamp, value, "") for signal, value in values]

    def _flatten_fields(self, fields: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
        """Yield the dotted path and the value of each reading. A quality code applies to all fields beside it."""
        quality_key, is_good = next((key for key in fields if key.lower() == "quality"), None), True
        try:
            is_good = quality_key is None or is_good_quality(fields[quality_key], self.good_codes)
        except InvalidReadingError:  # it is a measurement, such as the product's quality
            quality_key = None
        for key, value in fields.items():
            if isinstance(value, dict) and depth < _MAX_NESTING_DEPTH:
                nested_prefix = "" if not prefix and key in _WRAPPER_KEYS else f"{prefix}{key}."
                for path, nested_value in self._flatten_fields(value, nested_prefix, depth + 1):
                    yield path, nested_value if is_good else None
            elif key != quality_key and value != "":
                try:
                    check_field_value(key, value)
                except InvalidReadingError as error:
                    self.on_ignored(error, f"{prefix}{key}")
                else:
                    yield f"{prefix}{key}", value if is_good else None


def check_field_value(name: str, value: object) -> None:
    """Raise `InvalidReadingError` unless `value` is a number, a placeholder, or the text of a state."""
    if not (isinstance(value, float | int) or (isinstance(value, str) and _STATE_KEY_PATTERN.search(name))):
        parse_value(value)


def _find_role_keys(item: dict[str, Any], is_listed: bool = False) -> dict[str, str]:
    """Return the key of `item` that has each role, for the roles that are present."""
    # If the object has other keys too, v, q and t are signals: voltage, flow and temperature.
    has_only_abbreviations = "v" in item and item.keys() <= {"id", "v", "q", "t", "ts"}
    is_abbreviated = has_only_abbreviations and item.keys() & ({"t", "ts", "id"} if is_listed else {"t", "ts"})
    keys_by_role = _ABBREVIATED_KEYS_BY_ROLE if is_abbreviated else _KEYS_BY_ROLE
    keys = {key.lower(): key for key in item}
    role_keys = {role: keys[name] for role, names in keys_by_role.items() for name in reversed(names) if name in keys}
    if is_listed and "value" in role_keys and (name_key := keys.get("name") or keys.get("id")):
        role_keys.setdefault("signal", name_key)
    return role_keys


def _split_topic(topic: str) -> tuple[str, str]:
    """Return the device and the signal. A topic with one level is both."""
    parent, _, leaf = topic.rpartition("/")
    return parent or leaf, leaf


def _coerce_name(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ""

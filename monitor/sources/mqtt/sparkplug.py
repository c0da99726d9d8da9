"""Extracts readings from Sparkplug B messages.

An edge node declares its metrics, and those of its devices, in birth messages. Data messages may then give only a
metric's numeric alias and no type, so the declarations are kept in the source's cursor.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC
from typing import Any, TypedDict

from google.protobuf.message import DecodeError

from monitor.sources.messages import MessageReading, check_field_value
from monitor.sources.mqtt.sparkplug_schema import Payload
from monitor.sources.parsing import InvalidReadingError, parse_timestamp

_NAMESPACE = "spBv1.0"
_BIRTH_TYPES = ("NBIRTH", "DBIRTH")
_DATA_TYPES = ("NDATA", "DDATA")
_SEQUENCED_TYPES = (*_BIRTH_TYPES, *_DATA_TYPES, "DDEATH")
_SEQUENCE_MODULUS = 256
_PROTOCOL_METRIC_PREFIXES = ("bdSeq", "Node Control/", "Device Control/")
_VALUE_FIELDS = ("double_value", "float_value", "boolean_value", "string_value", "int_value", "long_value")
_BIT_COUNT_BY_SIGNED_TYPE = {1: 8, 2: 16, 3: 32, 4: 64}
_UNSIGNED_TYPES = range(5, 9)
_BOOLEAN_TYPE = 11
_GOOD_QUALITY = 192
_REBIRTH_INTERVAL_SECONDS = 60
_COMPRESSED_UUID = "SPBV1.0_COMPRESSED"


class _Declarations(TypedDict):
    """Of an edge node or a device."""

    names: dict[str, str]  # by alias
    types: dict[str, tuple[int, str]]  # the data type and the unit, by name


class _NodeState(TypedDict):
    sequence_number: int | None
    devices: dict[str, _Declarations]  # the node itself is ""


def is_sparkplug_topic(topic: str) -> bool:
    return topic.startswith(f"{_NAMESPACE}/")


class SparkplugDecoder:
    """Decodes one connection's messages, in order. `on_invalid` gets the cause and the name of each unusable metric."""

    def __init__(self, cursor: dict[str, _NodeState], on_invalid: Callable[[object, str], None]) -> None:
        self._nodes = dict(cursor)  # by "group/node"
        self._on_invalid = on_invalid
        self._seen_nodes: set[str] = set()
        self._nodes_without_birth: set[str] = set()
        self._rebirth_times: dict[str, float] = {}

    def to_cursor(self) -> dict[str, _NodeState]:
        return self._nodes

    def extract_readings(self, topic: str, data: bytes) -> list[MessageReading]:
        """The device is "group/node" or "group/node/device", and the signal is the metric's name."""
        levels = topic.split("/", 4)
        if len(levels) < 4 or levels[2] not in _SEQUENCED_TYPES:  # a command, a death or a host's state
            return []
        _, group, message_type, node_id, *device_levels = levels
        payload, node_name = _parse_payload(data), f"{group}/{node_id}"
        node = self._advance_node(node_name, payload.seq, is_birth=message_type == "NBIRTH")
        device_id, is_birth = "".join(device_levels), message_type in _BIRTH_TYPES
        if is_birth or device_id not in node["devices"]:
            node["devices"][device_id] = {"names": {}, "types": {}}
        declarations, device = node["devices"][device_id], "/".join([node_name, *device_levels])

        readings: list[MessageReading] = []
        for name, metric, milliseconds in _iterate_metrics(payload.metrics, declarations, is_birth, payload.timestamp):
            data_type, unit = declarations["types"].get(name, (0, ""))
            try:
                if not name:
                    raise _UndeclaredMetricError
                value = _get_value(name, metric, metric.datatype or data_type)
                readings.append(
                    (device, name, parse_timestamp(milliseconds, UTC) if milliseconds else None, value, unit)
                )
            except InvalidReadingError as error:
                self._on_invalid(error, f"{device}/{name}".rstrip("/"))
                if isinstance(error, _UndeclaredMetricError):
                    self._nodes_without_birth.add(node_name)
        return readings

    def pop_rebirth_requests(self) -> list[tuple[str, bytes]]:
        """Return the topic and the payload of a command for each node whose birth is missing, once a minute."""
        requests, now = [], time.monotonic()
        for node_name in sorted(self._nodes_without_birth):
            if node_name not in self._rebirth_times or now - self._rebirth_times[node_name] > _REBIRTH_INTERVAL_SECONDS:
                self._rebirth_times[node_name] = now
                payload = Payload(timestamp=time.time_ns() // 10**6)
                payload.metrics.add(name="Node Control/Rebirth", datatype=_BOOLEAN_TYPE, boolean_value=True)
                requests.append((f"{_NAMESPACE}/{node_name.replace('/', '/NCMD/')}", payload.SerializeToString()))
        self._nodes_without_birth.clear()
        return requests

    def _advance_node(self, node_name: str, sequence_number: int, is_birth: bool) -> _NodeState:
        """Forget the aliases if messages were missed since the last connection: a birth may have reassigned them."""
        if is_birth or node_name not in self._nodes:
            self._nodes[node_name] = {"sequence_number": None, "devices": {}}
            self._nodes_without_birth.discard(node_name)
        node = self._nodes[node_name]
        is_next = node["sequence_number"] == (sequence_number - 1) % _SEQUENCE_MODULUS
        if node_name not in self._seen_nodes and not is_next:
            for declarations in node["devices"].values():
                declarations["names"].clear()
        self._seen_nodes.add(node_name)
        node["sequence_number"] = sequence_number
        return node


class _UndeclaredMetricError(InvalidReadingError):
    def __init__(self) -> None:
        super().__init__("a Sparkplug metric whose birth message was not received")


def _parse_payload(data: bytes) -> Any:
    try:
        payload = Payload.FromString(data)
    except DecodeError:
        raise InvalidReadingError("not a Sparkplug B payload") from None
    if payload.uuid == _COMPRESSED_UUID:
        raise InvalidReadingError("a compressed Sparkplug B payload")
    return payload


def _iterate_metrics(
    metrics: Iterable[Any], declarations: _Declarations, is_birth: bool, milliseconds: int, prefix: str = ""
) -> Iterator[tuple[str, Any, int]]:
    """Yield the name, which is "" if unknown, and the time of each metric and template member. Record a birth's."""
    for metric in metrics:
        alias = str(metric.alias) if metric.HasField("alias") else ""
        name = f"{prefix}{metric.name}" if metric.name else declarations["names"].get(alias, "")
        if is_birth and alias:
            declarations["names"][alias] = name
        if name.startswith(_PROTOCOL_METRIC_PREFIXES) or metric.template_value.is_definition:
            continue
        metric_milliseconds = metric.timestamp or milliseconds
        if name and metric.HasField("template_value"):
            members = metric.template_value.metrics
            yield from _iterate_metrics(members, declarations, is_birth, metric_milliseconds, f"{name}/")
            continue
        if is_birth:
            unit = _get_property(metric, "engUnit")
            declarations["types"][name] = metric.datatype, str(unit.string_value) if unit else ""
        if not metric.is_transient:  # the node asks not to store it
            yield name, metric, metric_milliseconds


def _get_property(metric: Any, key: str) -> Any:
    return dict(zip(metric.properties.keys, metric.properties.values, strict=False)).get(key)


def _get_value(name: str, metric: Any, data_type: int) -> object:
    """Return None for a null value and for a quality other than good."""
    quality = _get_property(metric, "Quality")
    if metric.is_null or (quality and (quality.int_value or quality.long_value) != _GOOD_QUALITY):
        return None
    field = next(filter(metric.HasField, _VALUE_FIELDS), None)
    is_integer = field in ("int_value", "long_value")
    if is_integer and not data_type:  # it may be signed
        raise _UndeclaredMetricError
    if not field or (is_integer and data_type not in (*_BIT_COUNT_BY_SIGNED_TYPE, *_UNSIGNED_TYPES)):
        raise InvalidReadingError("a value that is not a number")
    value = getattr(metric, field)
    if is_integer and (bit_count := _BIT_COUNT_BY_SIGNED_TYPE.get(data_type)):
        # Two's complement. Some nodes extend the sign to the field's width, and others do not.
        return (value + 2 ** (bit_count - 1)) % 2**bit_count - 2 ** (bit_count - 1)
    check_field_value(name, value)
    return value

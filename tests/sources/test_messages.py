"""Extracting readings from JSON and plain-text messages."""

import json
from datetime import UTC, datetime
from math import isnan
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.sources.messages import ItemReader, list_items, parse_payload
from monitor.sources.parsing import InvalidReadingError, parse_timestamp
from monitor.sources.records import BatchBuilder

NOON = datetime(2024, 3, 14, 12, tzinfo=UTC)


def extract_readings(text, topic, zone=UTC, **options):
    reader = ItemReader(zone, **options)
    return [
        reading for item in list_items(parse_payload(text.encode())) for reading in reader.extract_readings(item, topic)
    ]


def extract_values(text, topic, **options):
    builder = BatchBuilder("UTC")
    for device, signal, _, value, unit in extract_readings(text, topic, **options):
        builder.add_value(device, signal, NOON, value, unit)
    return [
        (batch.device, batch.signal, None if isnan(value) else batch.states[int(value)] if batch.states else value)
        for batch in builder.flush_batches()[0]
        for value in batch.values
    ]


@pytest.mark.parametrize(
    ("text", "topic", "expected"),
    [
        (" 1.5\n", "line/pump/flow", [("line/pump", "flow", 1.5)]),
        ("ON", "pump/running", [("pump", "running", 1)]),
        ('{"Value": "2", "quality": "Good"}', "pump/flow", [("pump", "flow", 2)]),
        ('{"v": 2, "q": true, "t": 1710417600000}', "pump/flow", [("pump", "flow", 2)]),
        ('{"v": 2, "q": false, "ts": 1710417600000}', "pump/flow", [("pump", "flow", None)]),
        ('{"value": 2, "quality": "Bad"}', "pump/flow", [("pump", "flow", None)]),
        ('{"value": null}', "pump/flow", [("pump", "flow", None)]),
        (
            '{"V": 230, "Q": 4, "mode": "auto"}',
            "pump",
            [("pump", "V", 230), ("pump", "Q", 4), ("pump", "mode", "auto")],
        ),
        ("AUTO", "pump/mode", [("pump", "mode", "AUTO")]),
        ('{"a": "12,5", "b": "12.5 kW", "c": null}', "x", [("x", "a", 12.5), ("x", "b", 12.5), ("x", "c", None)]),
        ('{"flow": 2, "quality": 24}', "x", [("x", "flow", None)]),
        ('{"flow": 2, "quality": 97.5}', "x", [("x", "flow", 2), ("x", "quality", 97.5)]),
        ('{"a": {"value": 2, "quality": 0}, "b": 3}', "x", [("x", "a.value", None), ("x", "b", 3)]),
        ('{"device": "d", "metrics": [{"name": "a", "value": 1}], "b": 2}', "x", [("d", "a", 1), ("d", "b", 2)]),
        ('{"device": 7, "values": {"a": 1, "b": {"c": true}}}', "x", [("7", "a", 1), ("7", "b.c", 1)]),
        ('[{"tag": "a", "value": 1}, {"tag": "b", "value": 2}]', "pump", [("pump", "a", 1), ("pump", "b", 2)]),
        ('{"sensor": "s1", "heat": 20, "flow": 3}', "plant", [("plant/s1", "heat", 20), ("plant/s1", "flow", 3)]),
    ],
)
def test_extracts_readings_from_common_message_formats(text, topic, expected):
    assert extract_values(text, topic) == expected


@pytest.mark.parametrize(
    "time",
    ["2024-03-14T13:00+01:00", "2024-03-14 12:00:00", 1710417600, "1710417600000", 1.7104176e15, 1710417600 * 10**9],
)
def test_parses_iso_and_unix_timestamps(time):
    assert parse_timestamp(time, UTC) == NOON


@pytest.mark.parametrize(("quality", "expected"), [(0, None), (24, None), (64, None), (192, 2), (216, 2)])
def test_opc_da_quality_decides_between_value_and_placeholder(quality, expected):
    text = json.dumps({"value": 2, "quality": quality})
    assert extract_values(text, "pump/flow") == [("pump", "flow", expected)]
    assert extract_values(text, "pump/flow", good_codes=["0"]) == [("pump", "flow", None if quality else 2)]


def test_listed_items_have_their_own_time_or_that_of_their_wrapper():
    items = [{"id": "Line.Pump.flow", "v": 2.5, "q": True, "t": 1710417600000}, {"id": "heat", "v": 9, "q": False}]
    assert extract_readings(json.dumps({"timestamp": 1710417660000, "values": items}), "gateway") == [
        ("gateway", "Line.Pump.flow", NOON, 2.5, ""),
        ("gateway", "heat", NOON.replace(minute=1), None, ""),
    ]


def test_key_can_state_utc_and_ignored_fields_are_reported():
    ignored_names, text = [], '{"time_utc": "2024-03-14 12:00", "flow": 1, "site": "Berlin", "spectrum": [1, 2]}'
    readings = extract_readings(
        text, "pump", ZoneInfo("Europe/Berlin"), on_ignored=lambda cause, name: ignored_names.append(name)
    )
    assert (readings, ignored_names) == ([("pump", "flow", NOON, 1, "")], ["site", "spectrum"])


_KEYS = st.sampled_from(
    ["values", "id", "mode", "time", "ts", "value", "v", "device", "signal", "unit", "quality", "flow", "", "\0\ud800"]
)
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(10**400)


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=8))
def test_arbitrary_json_yields_clean_readings_or_invalid_reading_error(content):
    builder = BatchBuilder("Europe/Berlin")
    try:
        for device, signal, time, value, unit in extract_readings(json.dumps(content), "a/b", builder.zone):
            builder.add_value(device, signal, time or NOON, value, unit)
    except InvalidReadingError:
        return
    for batch in builder.flush_batches()[0]:
        assert f"{batch.device}{batch.signal}{batch.unit}".encode().count(b"\0") == 0
        assert not (abs(batch.values) > 1e30).any()

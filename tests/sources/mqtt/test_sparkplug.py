"""Sparkplug B. The payloads are encoded here by field number, independently of the product's schema."""

import json
import struct
from random import Random

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from monitor.settings.sources import MqttSettings
from monitor.sources.mqtt.decoder import MessageDecoder
from monitor.sources.mqtt.message import Message
from monitor.sources.mqtt.sparkplug import SparkplugDecoder
from monitor.sources.mqtt.sparkplug_schema import Payload
from monitor.sources.parsing import InvalidReadingError
from monitor.storage.devices import get_device_by_name, get_signal_units
from tests.support.commands import wait_until
from tests.support.loading import add_source, get_time_ago, pull_source, read_stored_readings, read_stored_values

START = get_time_ago(hours=1)
NAME, ALIAS, TIME, TYPE, TRANSIENT, NULL, PROPERTIES, INT, LONG, DOUBLE, BOOLEAN, TEXT, TEMPLATE = (
    1, 2, 3, 4, 6, 7, 9, 10, 11, 13, 14, 15, 18
)  # fmt: skip


def encode_varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + encode_varint(number >> 7)


def encode_fields(fields):
    """Encode {field number: value}. A dict is a nested message, and a list is a repeated field."""
    data = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                data += encode_varint(number << 3) + encode_varint(value)
            elif isinstance(value, float):
                data += encode_varint(number << 3 | 1) + struct.pack("<d", value)
            else:
                content = value.encode() if isinstance(value, str) else encode_fields(value)
                data += encode_varint(number << 3 | 2) + encode_varint(len(content)) + content
    return data


def make_message(message_type, sequence_number, *metrics):
    topic = f"spBv1.0/site/{message_type}/edge" + ("/pump" if message_type.startswith("D") else "")
    milliseconds = int(START.timestamp() + sequence_number) * 1000
    return topic, encode_fields({1: milliseconds, 2: list(metrics), 3: sequence_number})


def make_births(sequence_number=0):
    flow = {NAME: "flow", ALIAS: 1, TYPE: 10, DOUBLE: 1.5, PROPERTIES: {1: "engUnit", 2: {8: "m³/h"}}}
    return [
        make_message("NBIRTH", sequence_number, {NAME: "bdSeq", TYPE: 4, LONG: 0}),
        make_message("DBIRTH", sequence_number + 1, flow),
    ]


def decode_values(*messages):
    causes = []
    decoder = SparkplugDecoder({}, lambda cause, name: causes.append(str(cause)))
    return [
        (name, value) for message in messages for _, name, _, value, _ in decoder.extract_readings(*message)
    ], causes


@pytest.mark.parametrize(
    ("data_type", "fields", "expected"),
    [
        (1, {INT: 2**8 - 5}, -5),
        (2, {INT: 2**32 - 5}, -5),
        (3, {INT: 2**32 - 5}, -5),
        (4, {LONG: 2**64 - 5}, -5),
        (7, {INT: 2**32 - 5}, 2**32 - 5),
        (7, {LONG: 5}, 5),
        (11, {BOOLEAN: False}, 0),
        (10, {NULL: True}, None),
        (10, {DOUBLE: 2.5, PROPERTIES: {1: "Quality", 2: {3: 192}}}, 2.5),
        (10, {DOUBLE: 2.5, PROPERTIES: {1: "Quality", 2: {3: 500}}}, None),
        (10, {DOUBLE: 2.5, PROPERTIES: {1: "Quality", 2: {3: 0}}}, None),
    ],
)
def test_aliased_value_has_the_type_of_its_birth(data_type, fields, expected):
    birth = make_message("NBIRTH", 0, {NAME: "a", ALIAS: 0, TYPE: data_type, NULL: True})
    assert decode_values(birth, make_message("NDATA", 1, {ALIAS: 0} | fields)) == ([("a", None), ("a", expected)], [])


def test_reads_template_members_and_counts_metrics_that_are_no_readings():
    member = {NAME: "heat", TYPE: 2, INT: 20}
    birth = make_message(
        "NBIRTH",
        0,
        {NAME: "Node Control/Rebirth", TYPE: 11, BOOLEAN: False},
        {NAME: "Motor", TYPE: 19, TEMPLATE: {2: member, 5: True}},
        {NAME: "motor1", ALIAS: 7, TYPE: 19, TEMPLATE: {2: member}},
        {NAME: "clock", TYPE: 13, LONG: 1},
        {NAME: "vendor", TYPE: 12, TEXT: "Example"},
        {NAME: "scratch", TYPE: 10, DOUBLE: 1.0, TRANSIENT: True},
    )
    update = make_message("NDATA", 1, {ALIAS: 7, TEMPLATE: {2: {NAME: "heat", INT: 2**16 - 3}}})
    command = make_message("NCMD", 0, {NAME: "motor1/heat", TYPE: 2, INT: 99})
    assert decode_values(birth, update, command) == (
        [("motor1/heat", 20), ("motor1/heat", -3)],
        ["a value that is not a number"] * 2,
    )
    with pytest.raises(InvalidReadingError, match="not a Sparkplug B payload"):
        decode_values((update[0], b'{"flow": 1}'))


@pytest.fixture
def sparkplug_source(database, broker):
    add_source(
        database, "mqtt", url=f"mqtt://127.0.0.1:{broker.port}", topics="spBv1.0/#", pattern="*/{device}/{signal}"
    )
    pull_source(database)


def test_aliases_outlive_a_connection_unless_messages_were_missed(database, broker, sparkplug_source):
    for messages in (
        make_births(),
        [make_message("DDATA", 2, {ALIAS: 1, DOUBLE: 2.5, TIME: int(START.timestamp()) * 1000})],
        [make_message("DDATA", 9, {ALIAS: 1, DOUBLE: 99.0})],
    ):
        broker.publish_messages(*messages)
        notes = pull_source(database).notes
    assert "birth message was not received" in notes[0]
    assert list(read_stored_readings(database)) == [("pump", "flow")]
    assert read_stored_values(database) == [2.5, 1.5]
    with database.read() as connection:
        assert get_signal_units(connection, get_device_by_name(connection, "pump").id) == {"flow": "m³/h"}


def test_unknown_alias_causes_one_rebirth_request(database, broker, sparkplug_source, listen):
    commands, subscriptions, node = [], [], Client(CallbackAPIVersion.VERSION2)
    node.on_message = lambda client, user_data, message: commands.append(Payload.FromString(message.payload))
    node.on_subscribe = lambda *_: subscriptions.append(True)
    node.connect("127.0.0.1", broker.port)
    node.subscribe("spBv1.0/site/NCMD/edge")
    wait_until(lambda: node.loop(0) or subscriptions)
    with listen():
        broker.publish_messages(*[make_message("DDATA", index, {ALIAS: 1, DOUBLE: 9.0}) for index in (5, 6)], qos=0)
        wait_until(lambda: node.loop(0) or commands)
        broker.publish_messages(*make_births(), make_message("DDATA", 2, {ALIAS: 1, DOUBLE: 2.5}), qos=0)
        wait_until(lambda: read_stored_values(database) == [1.5, 2.5])
    node.loop(0)
    node.disconnect()
    assert [(metric.name, metric.boolean_value) for command in commands for metric in command.metrics] == [
        ("Node Control/Rebirth", True)
    ]


def test_corrupt_payloads_are_counted_and_never_raise():
    """An exception would leave the message in the spool, where it would stop the source."""
    random, source = Random(0), MqttSettings(url="mqtt://127.0.0.1", topics="#")
    decoder, (topic, valid_payload) = MessageDecoder(source, {}, "UTC"), make_births()[1]
    for _ in range(3_000):
        payload = bytearray(valid_payload)
        payload[random.randrange(len(payload))] = random.randrange(256)
        decoder.add_message(Message(1, 0, False, False, topic, bytes(payload)))
    assert all(decoder.builder.flush_batches())
    assert json.loads(json.dumps(decoder.to_cursor()))

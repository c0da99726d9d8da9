"""Turns received messages into readings, and counts those that are unusable."""

import zlib
from collections import deque
from datetime import timedelta
from functools import lru_cache

from paho.mqtt.client import topic_matches_sub

from monitor.core.time import EPOCH
from monitor.settings.sources import MqttSettings
from monitor.sources.base import SourceCursor
from monitor.sources.messages import ItemReader, MessageReading, list_items, parse_payload
from monitor.sources.mqtt.message import MAX_PAYLOAD_BYTES, Message, remove_shared_prefix
from monitor.sources.mqtt.receiver import MAX_BLOCK_MESSAGES
from monitor.sources.mqtt.sparkplug import SparkplugDecoder, is_sparkplug_topic
from monitor.sources.parsing import InvalidReadingError
from monitor.sources.records import BatchBuilder


class MessageDecoder:
    """Adds the readings of one connection's messages, in their order, to `builder`.

    Its cursor keys are `sparkplug`, and `stored`: the fingerprints of the last messages that got their arrival time. If
    an acknowledgement is lost, the broker sends such a message again, and it must not be stored with a second time.
    """

    def __init__(self, source: MqttSettings, cursor: SourceCursor, timezone: str) -> None:
        self.builder = BatchBuilder(timezone)
        self.sparkplug = SparkplugDecoder(cursor.get("sparkplug", {}), self.builder.reject_reading)
        self._item_reader = ItemReader(self.builder.zone, source.good_quality, self.builder.reject_reading)
        self._topic_filters = tuple(map(remove_shared_prefix, source.topics))
        self._fingerprints = deque[str](cursor.get("stored", ()), 2 * MAX_BLOCK_MESSAGES)
        self._earlier_fingerprints = set(self._fingerprints)  # a broker repeats messages only after a reconnection

    def to_cursor(self) -> SourceCursor:
        return {"stored": list(self._fingerprints), "sparkplug": self.sparkplug.to_cursor()}

    def add_message(self, message: Message) -> None:
        # A persistent session keeps the subscriptions of topics that were since removed from the settings.
        if not (message.payload and _matches_any_filter(message.topic, self._topic_filters)):
            return
        if message.is_duplicate and _compute_fingerprint(message) in self._earlier_fingerprints:
            return
        is_stamped = False
        for device, signal, timestamp, value, unit in self._extract_readings(message):
            if timestamp:
                self.builder.add_value(device, signal, timestamp, value, unit)
            elif message.is_retained:
                pass  # it has no time, and every connection receives it again
            elif message.arrival_microseconds:
                arrived_at, is_stamped = EPOCH + timedelta(microseconds=message.arrival_microseconds), True
                self.builder.add_value(device, signal, arrived_at, value, unit)
            else:
                self.builder.reject_reading("no time in it, and it waited long in the broker", message.topic)
        if is_stamped and message.packet_id:
            self._fingerprints.append(_compute_fingerprint(message))

    def _extract_readings(self, message: Message) -> list[MessageReading]:
        """An invalid item of a list is counted, and the other items are still read."""
        try:
            if len(message.payload) > MAX_PAYLOAD_BYTES:
                raise InvalidReadingError(f"a message of over {MAX_PAYLOAD_BYTES >> 20} MB")
            if is_sparkplug_topic(message.topic):
                return self.sparkplug.extract_readings(message.topic, message.payload)
            items = list_items(parse_payload(message.payload))
        except InvalidReadingError as error:
            self.builder.reject_reading(error, message.topic)
            return []
        readings = []
        for item in items:
            try:
                readings += self._item_reader.extract_readings(item, message.topic)
            except InvalidReadingError as error:
                self.builder.reject_reading(error, message.topic)
        return readings


@lru_cache(maxsize=2**16)
def _matches_any_filter(topic: str, topic_filters: tuple[str, ...]) -> bool:
    return any(topic_matches_sub(topic_filter, topic) for topic_filter in topic_filters)


def _compute_fingerprint(message: Message) -> str:
    return f"{message.packet_id}:{zlib.crc32(message.topic.encode() + message.payload)}"

"""A received message, the binary format of a block of them in the spool, and topic filters."""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_PAYLOAD_BYTES = 2**22
# Stored, in backups too: the first four fields of `Message`, and the lengths of the topic and the payload that follow.
_HEADER = struct.Struct("<qH??HI")
_SHARED_PREFIX = re.compile(r"^(?:\$share/[^/]+|\$queue)/")


class Message(NamedTuple):
    arrival_microseconds: int  # Unix time; 0 if the broker may have queued it for too long for that to be its time
    packet_id: int  # 0 for QoS 0, which is not acknowledged
    is_duplicate: bool  # the broker has sent it before
    is_retained: bool  # it is the broker's copy of the topic's last message, of unknown age
    topic: str
    payload: bytes


def pack_messages(messages: Iterable[Message]) -> bytes:
    parts = []
    for message in messages:
        topic = message.topic.encode()
        parts += [_HEADER.pack(*message[:4], len(topic), len(message.payload)), topic, message.payload]
    return b"".join(parts)


def unpack_messages(block: bytes) -> Iterator[Message]:
    end = 0
    while end < len(block):
        arrival, packet_id, is_duplicate, is_retained, topic_length, payload_length = _HEADER.unpack_from(block, end)
        topic_start = end + _HEADER.size
        payload_start = topic_start + topic_length
        end = payload_start + payload_length
        topic = block[topic_start:payload_start].decode()
        yield Message(arrival, packet_id, is_duplicate, is_retained, topic, block[payload_start:end])


def remove_shared_prefix(topic_filter: str) -> str:
    """Return the filter that the topics of a shared subscription match, such as "a/#" for "$share/group/a/#"."""
    return _SHARED_PREFIX.sub("", topic_filter)

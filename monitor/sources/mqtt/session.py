"""A connection to a broker, with QoS 1 and manual acknowledgement."""

import io
import select
import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage, error_string
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from monitor.errors import Refusal
from monitor.settings.sources import MqttSettings
from monitor.sources.base import get_source_password
from monitor.sources.mqtt.message import MAX_PAYLOAD_BYTES, Message, remove_shared_prefix

_RESPONSE_TIMEOUT_SECONDS = 15
_RETRY_SECONDS = 2
_MAX_REQUEST_COUNT = 3
_CONNACK_ID = 0  # no packet has this id
_READ_BUFFER_BYTES = 2**18
# MQTT 5 lets the client choose how many messages may be unacknowledged. With 3.1.1, brokers allow about 20.
_RECEIVE_MAXIMUM = 65_535
_MAX_PACKET_ID = 65_535
_UNLIMITED_SESSION_EXPIRY = 0xFFFFFFFF
_UNSUPPORTED_VERSION_CODE = 0x84


class BrokerSession:
    """A synchronous client: traffic is processed only inside its methods. `messages` collects what has arrived."""

    def __init__(self, source: MqttSettings, persistent: bool) -> None:
        self.messages: list[Message] = []
        self.unacknowledged_count = self._last_packet_id = 0
        self.has_packet_id_gap = False
        self._source, self._persistent = source, persistent
        self._responses: dict[int | None, Any] = {}  # by packet id
        self._last_arrival_microseconds = 0
        self._client = self._create_client(MQTTProtocolVersion.MQTTv5)

    @property
    def uses_version_5(self) -> bool:
        return self._client.protocol == MQTTProtocolVersion.MQTTv5

    def connect_and_subscribe(self) -> bool:
        """Return whether the broker resumed an earlier session, for which it may have queued messages."""
        source = self._source
        if (connect_response := self._connect_with_version_5()) is None:
            self._client = self._create_client(MQTTProtocolVersion.MQTTv311)
            self._open_connection()
            connect_response = self._wait_for_response(_CONNACK_ID)
        connect_flags, reason_code = connect_response
        if reason_code.is_failure:
            raise Refusal(f"{source.url} refused the connection: {reason_code}. Check the user and the password.")
        # A temporary session must not join a shared subscription, whose other members would miss its messages.
        topics = source.topics if self._persistent else tuple(map(remove_shared_prefix, source.topics))
        granted_qos_codes = self._send_request(lambda: self._client.subscribe([(topic, 1) for topic in topics]))
        for topic, granted_qos in zip(topics, granted_qos_codes, strict=True):
            if granted_qos.value != 1:
                raise Refusal(
                    f"{source.url} does not grant {topic!r} with QoS 1 ({granted_qos}). Check the user's permissions."
                )
        return bool(connect_flags.session_present)

    def reconnect(self) -> None:
        """Make the broker send all unacknowledged messages again. The new connection replaces the old without a gap."""
        self.wait_for_broker()
        self.messages = [message for message in self.messages if not message.packet_id]
        self.unacknowledged_count = self._last_packet_id = 0
        self.has_packet_id_gap = False
        old_client, self._client = self._client, self._create_client(MQTTProtocolVersion.MQTTv5)
        try:
            self.connect_and_subscribe()
        finally:
            old_client.close_connection()

    def process_traffic(self, timeout_seconds: float) -> bool:
        """Wait for up to `timeout_seconds` for incoming data, and process it. Return whether there was any."""
        client = self._client
        if (connection := client.socket()) is None:
            raise ConnectionError("the broker closed the connection")
        error_code = client.flush_output()
        if not (error_code or client.has_input):
            select.select([connection], [connection] if client.has_output else [], [], max(timeout_seconds, 0))
        read_count = client.read_count
        error_code = error_code or client.loop_read()
        while not error_code and client.has_input:
            error_code = client.loop_read()
        if (error_code := error_code or client.loop_misc()) and not self._responses:
            raise ConnectionError(error_string(error_code))
        return client.read_count > read_count

    def acknowledge_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if message.packet_id:
                self._client.ack(message.packet_id, 1)
                self.unacknowledged_count -= 1
        self._client.flush_output()

    def publish_message(self, topic: str, payload: bytes) -> None:
        self._client.publish(topic, payload)

    def wait_for_broker(self) -> None:
        """Wait until the broker has processed all earlier packets, by a round trip of a request without effect."""
        self._send_request(lambda: self._client.unsubscribe("monitor/no-such-topic"))

    def close(self) -> None:
        self._client.close_connection()

    def _connect_with_version_5(self) -> Any:
        """Return the CONNACK's flags and reason code, or None if the broker does not support MQTT 5."""
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum = _RECEIVE_MAXIMUM
        properties.SessionExpiryInterval = _UNLIMITED_SESSION_EXPIRY if self._persistent else 0
        self._open_connection(clean_start=not self._persistent, properties=properties)
        with suppress(ConnectionError):  # some brokers disconnect without a CONNACK
            connect_flags, reason_code = self._wait_for_response(_CONNACK_ID)
            if reason_code.value != _UNSUPPORTED_VERSION_CODE:
                return connect_flags, reason_code
        self.close()
        return None

    def _create_client(self, protocol: MQTTProtocolVersion) -> _BufferedClient:
        source = self._source
        client = _BufferedClient(
            CallbackAPIVersion.VERSION2,
            source.client_id if self._persistent else "",
            clean_session=None if protocol == MQTTProtocolVersion.MQTTv5 else not self._persistent,
            protocol=protocol,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.on_message = self._on_message
        client.on_connect = self._on_connect
        client.on_subscribe = client.on_unsubscribe = self._on_response
        if source.user:
            client.username_pw_set(source.user, get_source_password(source))
        if source.uses_tls:
            tls_context = ssl.create_default_context(cafile=source.authority or None)
            if source.certificate:
                tls_context.load_cert_chain(source.certificate, source.private_key, password="")
            client.tls_set_context(tls_context)
        return client

    def _open_connection(self, **options: Any) -> None:
        url = urlsplit(self._source.url)
        self._client.connect(url.hostname or "", url.port or (8883 if self._source.uses_tls else 1883), **options)

    def _on_message(self, client: Client, user_data: Any, message: MQTTMessage) -> None:
        # Arrival times must increase strictly, even with a coarse clock, or one reading would replace another.
        arrival = time.time_ns() // 1000
        if 0 <= self._last_arrival_microseconds - arrival < 10**6:  # if it is more, the clock was set back
            arrival = self._last_arrival_microseconds + 1
        self._last_arrival_microseconds = arrival
        payload = bytes(message.payload[: MAX_PAYLOAD_BYTES + 1])  # enough to be rejected as too large
        self.messages.append(Message(arrival, message.mid, message.dup, message.retain, message.topic, payload))
        if message.qos:
            self.has_packet_id_gap |= (
                bool(self._last_packet_id) and message.mid != self._last_packet_id % _MAX_PACKET_ID + 1
            )
            self.unacknowledged_count, self._last_packet_id = self.unacknowledged_count + 1, message.mid

    def _on_connect(self, client: Client, user_data: Any, flags: Any, reason_code: Any, properties: Any) -> None:
        self._responses[_CONNACK_ID] = flags, reason_code

    def _on_response(self, client: Client, user_data: Any, packet_id: int, reason_codes: Any, properties: Any) -> None:
        self._responses[packet_id] = reason_codes

    def _send_request(self, send: Callable[[], tuple[Any, int | None]]) -> Any:
        """Return the reason codes. Mosquitto drops a response when the socket is full, so the request is repeated."""
        for _ in range(_MAX_REQUEST_COUNT - 1):
            with suppress(TimeoutError):
                return self._wait_for_response(send()[1], _RETRY_SECONDS)
        return self._wait_for_response(send()[1])

    def _wait_for_response(self, packet_id: int | None, timeout_seconds: float = _RESPONSE_TIMEOUT_SECONDS) -> Any:
        """Only time spent waiting counts towards `timeout_seconds`, since the response may follow a large backlog."""
        self._responses.clear()
        idle_seconds = 0.0
        while packet_id not in self._responses:
            if idle_seconds > timeout_seconds:
                raise TimeoutError(f"the broker did not respond within {timeout_seconds} seconds")
            if not self.process_traffic(0):
                started_at = time.monotonic()
                self.process_traffic(1)
                idle_seconds += time.monotonic() - started_at
        return self._responses.pop(packet_id)


class _BufferedClient(Client):
    """Reads and writes the socket in large blocks.

    Paho makes four system calls for each message. Each releases the GIL, and while another thread computes, regaining
    it takes 5 ms, which would limit the rate to 50 messages a second.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.read_count = 0
        self._input, self._input_size = io.BytesIO(), 0
        self._output = bytearray()

    @property
    def has_input(self) -> bool:
        return self._input.tell() < self._input_size

    @property
    def has_output(self) -> bool:
        return bool(self._output)

    def flush_output(self) -> MQTTErrorCode:
        try:
            while self._output:
                del self._output[: super()._sock_send(self._output)]
        except BlockingIOError:
            pass
        except OSError:
            return MQTTErrorCode.MQTT_ERR_CONN_LOST
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def close_connection(self) -> None:
        self.disconnect()
        self._sock_close()

    def _sock_recv(self, bufsize: int) -> bytes:
        if not self.has_input:
            data = super()._sock_recv(_READ_BUFFER_BYTES)  # over a TLS record's size, so that `select` misses nothing
            self._input, self._input_size = io.BytesIO(data), len(data)
            self.read_count += 1
        return self._input.read(bufsize)

    def _sock_send(self, buf: bytes | bytearray) -> int:
        self._output += buf
        return len(buf)

    def _sock_close(self) -> None:
        self.flush_output()
        super()._sock_close()

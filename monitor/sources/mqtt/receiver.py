"""Moves messages from the broker to the spool as fast as they arrive, and acknowledges each once it is there."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import datetime, timedelta
from itertools import batched

from monitor.core.time import get_current_time
from monitor.sources.base import Spool
from monitor.sources.mqtt.message import Message, pack_messages
from monitor.sources.mqtt.session import BrokerSession

MAX_BLOCK_MESSAGES = 2_000
USUAL_QUEUE_LIMIT = 1_000  # the default of common brokers, for each client
# A message without a timestamp gets its arrival time, unless the broker may have queued it for longer than this.
_MAX_QUEUE_DELAY = timedelta(minutes=10)
_BACKLOG_START_SECONDS = 0.2  # a broker may begin to send its backlog after it has answered the subscription
_COLLECT_SECONDS = 0.1  # how long messages may wait for others to share their transaction
_OVERFLOW_BURST_SIZE = 2**15  # half of the largest window
_SILENCE_SECONDS = 2
_MIN_WINDOW_SIZE = 10
_OVERFLOW_MESSAGE_COUNT = USUAL_QUEUE_LIMIT // 2  # the first windows only reveal their size
_SOCKET_POLL_SECONDS = 0.02


class Receiver:
    """`caught_up_at` is the last time at which the broker had no backlog. Another thread may append to `outbox`."""

    def __init__(self, session: BrokerSession, spool: Spool) -> None:
        self.caught_up_at = get_current_time()
        self.outbox: deque[tuple[str, bytes]] = deque()  # topics and payloads to publish
        self.queued_count = 0  # of messages in the backlog
        self.has_seen_qos_0 = False
        self.may_have_overflowed = False  # the broker's queue, while connected; the reader resets it
        self._session, self._spool = session, spool
        self._writer = ThreadPoolExecutor(1)
        # The most messages that the broker has sent without an acknowledgement. It may wait for one at that count.
        self._window_size = 0
        self._burst_size = 0  # of the messages since the receiver last kept up
        self._has_had_burst, self._received_at = False, time.monotonic()
        self._delayed_count = 0  # of consecutive messages in full windows, which have waited in the broker's queue

    def receive_backlog(self, last_caught_up_at: datetime | None) -> None:
        """Return when the messages that the broker has queued for the session are in the spool."""
        session = self._session
        is_delayed = last_caught_up_at is None or get_current_time() - last_caught_up_at > _MAX_QUEUE_DELAY
        if not session.messages:
            session.process_traffic(_BACKLOG_START_SECONDS)
        has_backlog = True
        while has_backlog:
            session.wait_for_broker()
            # A backlog fills the window each time. QoS 0 messages, such as retained ones, take no part in that.
            has_backlog = session.unacknowledged_count >= max(self._window_size, 1)
            self.queued_count += sum(
                bool(message.packet_id) and not message.is_retained for message in session.messages
            )
            self._spool_messages(is_delayed)
        self.caught_up_at = get_current_time()

    def receive_until(self, should_stop: Callable[[], bool]) -> None:
        """Before returning, wait until the broker has the acknowledgements."""
        was_window_full = False
        while not should_stop():
            while self.outbox:
                self._session.publish_message(*self.outbox.popleft())
            if (
                was_window_full and self._window_size < USUAL_QUEUE_LIMIT
            ):  # in a larger burst, the answer may be dropped
                self._session.wait_for_broker()  # what arrives before its answer has waited in its queue
            self._detect_overflow()
            self._collect_messages()
            was_window_full, message_count = self._is_window_full(), self._session.unacknowledged_count
            self._spool_messages()
            self._recover_dropped_packets(message_count)
            self.caught_up_at = get_current_time()
        self._session.wait_for_broker()
        self._spool_messages()  # the broker would not send those with QoS 0 again

    def close(self) -> None:
        self._writer.shutdown()

    def _is_window_full(self) -> bool:
        return self._session.unacknowledged_count >= max(self._window_size, _MIN_WINDOW_SIZE)

    def _collect_messages(self) -> None:
        """Read for `_COLLECT_SECONDS`, or until the broker seems to wait for acknowledgements."""
        deadline = time.monotonic() + _COLLECT_SECONDS
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            is_window_full = self._is_window_full()
            if not self._session.process_traffic(0 if is_window_full else remaining_seconds) and is_window_full:
                break

    def _recover_dropped_packets(self, message_count: int) -> None:
        """Reconnect after a burst, once a gap shows that messages are missing or a silence leaves that open.

        When 1,000 packets wait for a full socket, Mosquitto drops the next ones, but sends them on a new connection.
        """
        now = time.monotonic()
        self._burst_size = self._burst_size + message_count if message_count >= USUAL_QUEUE_LIMIT else 0
        self.may_have_overflowed |= self._burst_size >= _OVERFLOW_BURST_SIZE
        if message_count:
            self._received_at = now
        if message_count >= USUAL_QUEUE_LIMIT:
            self._has_had_burst = True
        elif self._has_had_burst and (self._session.has_packet_id_gap or now - self._received_at > _SILENCE_SECONDS):
            self._has_had_burst = False
            self._session.reconnect()

    def _detect_overflow(self) -> None:
        """A broker drops messages silently, but a full queue then fills one window after another."""
        count = self._session.unacknowledged_count
        # With MQTT 5, a new maximum is a burst within the large window. Otherwise the broker has widened a small one.
        is_queued = count == self._window_size or (count > self._window_size and not self._session.uses_version_5)
        self._delayed_count = self._delayed_count + count if is_queued else 0
        self.may_have_overflowed |= self._delayed_count >= _OVERFLOW_MESSAGE_COUNT

    def _spool_messages(self, is_delayed: bool = False) -> None:
        self._window_size = max(self._window_size, self._session.unacknowledged_count)
        messages, self._session.messages = self._session.messages, []
        self.has_seen_qos_0 |= not all(message.packet_id for message in messages)
        if is_delayed:
            messages = [message._replace(arrival_microseconds=0) for message in messages]
        for block in batched(messages, MAX_BLOCK_MESSAGES, strict=False):
            self._write_block(block)
            self._session.acknowledge_messages(block)

    def _write_block(self, messages: tuple[Message, ...]) -> None:
        """Keep reading the socket while the database is busy: a broker drops messages once the socket is full."""
        write = self._writer.submit(self._spool.append_block, pack_messages(messages))
        while not wait([write], _SOCKET_POLL_SECONDS).done:
            while self._session.process_traffic(0) and not write.done():
                pass
        write.result()

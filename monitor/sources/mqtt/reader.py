"""The `SourceReader` of MQTT sources.

Besides those of `MessageDecoder`, its cursor keys are `caught_up_at`, the last time at which the broker had no backlog,
and `has_queued`, whether there ever was one.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import datetime

from monitor.core.rejections import Note
from monitor.settings.sources import MqttSettings
from monitor.sources.base import PullContext, PullResult, Spool
from monitor.sources.mqtt.decoder import MessageDecoder
from monitor.sources.mqtt.message import unpack_messages
from monitor.sources.mqtt.receiver import USUAL_QUEUE_LIMIT, Receiver
from monitor.sources.mqtt.session import BrokerSession

_DRY_RUN_SECONDS = 5.0
_STORE_INTERVAL_SECONDS = 2.0
_MAX_STORE_INTERVAL_SECONDS = 10.0
_HEARTBEAT_INTERVAL_SECONDS = 20  # without messages, an empty result this often renews the source's lease
_QOS_0_PROBE_SECONDS = 1.0  # how long a single pull listens, to notice publishers whose messages are never queued
_FULL_QUEUE_COUNTS = range(USUAL_QUEUE_LIMIT, USUAL_QUEUE_LIMIT + 100)  # a few more may be in flight
_FULL_QUEUE_NOTE = (
    "Many messages have waited in the broker, so later ones may be lost. "
    "Raise its limits, such as Mosquitto's max_queued_messages and max_inflight_messages."
)
_QOS_0_ADVICE = "Publish with QoS 1, or keep `monitor serve` or `monitor worker` running."


def read_batches(source: MqttSettings, context: PullContext) -> Generator[PullResult]:
    """Yield the readings until `context.keep_listening` returns False or, without it, until the backlog is drained."""
    if context.spool is None:  # a dry run
        yield _sample_messages(source, context.timezone)
    else:
        yield from _Subscription(source, context, context.spool).read_batches()


def _sample_messages(source: MqttSettings, timezone: str) -> PullResult:
    decoder = MessageDecoder(source, {}, timezone)
    with closing(BrokerSession(source, persistent=False)) as session:
        session.connect_and_subscribe()
        deadline = time.monotonic() + _DRY_RUN_SECONDS
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            session.process_traffic(remaining_seconds)
    for message in session.messages:
        decoder.add_message(message)
    batches, notes = decoder.builder.flush_batches()
    return PullResult(batches, {}, notes)


def _compute_pause_seconds(store_seconds: float) -> float:
    """A page costs about a millisecond for each signal, however few its readings. So a slow one is made less often."""
    interval_seconds = min(max(_STORE_INTERVAL_SECONDS, 4 * store_seconds), _MAX_STORE_INTERVAL_SECONDS)
    return max(interval_seconds - store_seconds, 0)


class _Subscription:
    def __init__(self, source: MqttSettings, context: PullContext, spool: Spool) -> None:
        self._source, self._context, self._spool = source, context, spool
        self._cursor = dict(context.cursor)
        self._decoder = MessageDecoder(source, self._cursor, context.timezone)
        self._notes: list[Note] = []

    def read_batches(self) -> Iterator[PullResult]:
        yield from self._drain_spool()  # the messages that the previous connection has left
        self._decoder = MessageDecoder(self._source, self._cursor, self._context.timezone)
        caught_up_text = self._cursor.get("caught_up_at")
        caught_up_at = datetime.fromisoformat(caught_up_text) if caught_up_text else None
        with (
            closing(BrokerSession(self._source, persistent=True)) as session,
            closing(Receiver(session, self._spool)) as receiver,
        ):
            if is_resumed := session.connect_and_subscribe():
                receiver.receive_backlog(caught_up_at)
            self._report_backlog(is_resumed, caught_up_at, receiver.queued_count)
            if keep_listening := self._context.keep_listening:
                yield from self._read_while_receiving(receiver, keep_listening)
            else:
                deadline = time.monotonic() + _QOS_0_PROBE_SECONDS
                receiver.receive_until(lambda: time.monotonic() > deadline)
                self._report_qos_0(receiver.has_seen_qos_0, is_resumed)
            self._copy_receiver_state(receiver)
        yield self._read_page()
        yield from self._drain_spool()

    def _read_while_receiving(self, receiver: Receiver, keep_listening: Callable[[], bool]) -> Iterator[PullResult]:
        """The receiver has its own thread, since storing a page can take seconds."""
        stop_event, yielded_at = threading.Event(), None
        with ThreadPoolExecutor(1) as pool:
            receiving = pool.submit(receiver.receive_until, stop_event.is_set)
            try:
                while keep_listening() and not receiving.done():
                    self._copy_receiver_state(receiver)
                    read_at, page = time.monotonic(), self._read_page()
                    if self._source.request_rebirth:
                        receiver.outbox.extend(self._decoder.sparkplug.pop_rebirth_requests())
                    if (
                        page.last_block_id
                        or page.notes
                        or yielded_at is None
                        or read_at - yielded_at > _HEARTBEAT_INTERVAL_SECONDS
                    ):
                        yield page
                        yielded_at = read_at
                    wait([receiving], _compute_pause_seconds(time.monotonic() - read_at))
            finally:
                stop_event.set()
            receiving.result()

    def _copy_receiver_state(self, receiver: Receiver) -> None:
        self._cursor["caught_up_at"] = receiver.caught_up_at.isoformat()
        if receiver.may_have_overflowed:
            receiver.may_have_overflowed = False
            self._notes.append(_FULL_QUEUE_NOTE)

    def _drain_spool(self) -> Iterator[PullResult]:
        while (page := self._read_page()).last_block_id:
            yield page

    def _read_page(self) -> PullResult:
        blocks = self._spool.read_blocks()
        for block in blocks.values():
            for message in unpack_messages(block):
                self._decoder.add_message(message)
        batches, rejection_notes = self._decoder.builder.flush_batches()
        notes, self._notes = self._notes + rejection_notes, []
        self._cursor |= self._decoder.to_cursor()
        return PullResult(batches, dict(self._cursor), notes, last_block_id=max(blocks, default=None))

    def _report_backlog(self, is_resumed: bool, caught_up_at: datetime | None, queued_count: int) -> None:
        self._cursor["has_queued"] = bool(queued_count or self._cursor.get("has_queued"))
        if caught_up_at and not is_resumed:
            self._notes.append(
                f"The broker has forgotten the session, so messages since {caught_up_at:%Y-%m-%d %H:%M} UTC are lost. "
                "Enable persistence on the broker, and do not let it expire sessions."
            )
        if queued_count in _FULL_QUEUE_COUNTS:
            self._notes.append(_FULL_QUEUE_NOTE)

    def _report_qos_0(self, has_seen_qos_0: bool, is_resumed: bool) -> None:
        if has_seen_qos_0:
            self._notes.append(f"Some messages have QoS 0, and are lost between two runs. {_QOS_0_ADVICE}")
        elif is_resumed and not self._cursor["has_queued"]:
            self._notes.append(f"The broker has queued nothing so far, and never queues QoS 0. {_QOS_0_ADVICE}")

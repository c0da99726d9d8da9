"""The interface between the poller and a source's reader, and the helpers that readers share."""

import os
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pkgutil import resolve_name
from typing import Any, Protocol
from urllib.parse import quote

from monitor.core.rejections import Note
from monitor.errors import Refusal
from monitor.settings.sources import SOURCE_KINDS, HistorianSettings, ServerSettings, SourceSettings
from monitor.sources.batch import Batch
from monitor.sources.tags import apply_tag_mapping

SourceCursor = dict[str, Any]  # a JSON object whose keys the reader defines; stored in `source_states.cursor`

_MAX_ERROR_LENGTH = 500
_LOOK_BACK_INTERVAL = timedelta(days=1)


class Spool(Protocol):
    """A durable queue of raw messages. An append is much cheaper than storing readings, and may run in any thread."""

    def append_block(self, data: bytes) -> None: ...

    def read_blocks(self) -> dict[int, bytes]:
        """Return one page of the oldest blocks by id, in order."""


@dataclass(frozen=True)
class PullContext:
    """The input of a reader, besides the source's settings."""

    cursor: SourceCursor  # of the last stored `PullResult`; empty at the first pull
    timezone: str  # of timestamps without a UTC offset
    keep_listening: Callable[[], bool] | None = None  # while it returns True, a subscription waits for more messages
    dry_run: bool = False  # nothing will be stored, so the reader must not consume data on the server
    spool: Spool | None = None  # None in a dry run


@dataclass(frozen=True)
class PullResult:
    """One page of readings. Its batches and its cursor are stored in the same transaction."""

    batches: list[Batch]
    cursor: SourceCursor
    notes: list[Note] = field(default_factory=list)  # a `Rejection` is added to the source's running totals
    progress: float = 0.0  # the completed fraction of the pull
    last_block_id: int | None = None  # the spool's blocks up to this one are deleted in that transaction too


# Called with the kind's settings model, a reader yields the readings after `PullContext.cursor`, page by page. It is
# resumed only after the yielded page is stored, so it may then acknowledge that page to the server.
SourceReader = Callable[[Any, PullContext], Generator[PullResult]]


def read_source(source: SourceSettings, context: PullContext, map_tags: bool = True) -> Generator[PullResult]:
    """Run the reader of the source's kind. With `map_tags=False`, batches keep the names that the source uses."""
    try:
        reader: SourceReader = resolve_name(SOURCE_KINDS[source.kind].reader)
    except ModuleNotFoundError as error:
        command = f"pip install 'plant-monitor[{source.kind}]'"
        raise Refusal(f"This kind of source needs the package {error.name}. Install it with {command}.") from None
    with closing(reader(source, replace(context, timezone=source.timezone or context.timezone))) as results:
        for result in results:
            yield replace(result, batches=list(apply_tag_mapping(result.batches, source))) if map_tags else result


def describe_source_error(error: Exception, source: SourceSettings) -> str:
    """Return a one-line message for `error`. The source's password is redacted, since a driver may include it."""
    cause = getattr(error, "orig", None) or error  # SQLAlchemy wraps the driver's exception
    detail = str(cause) or type(cause).__name__
    if source.secret_variable and (password := os.environ.get(source.secret_variable)):
        detail = detail.replace(password, "***").replace(quote(password, safe=""), "***")
    detail = " ".join(detail.replace("\0", "").split())[:_MAX_ERROR_LENGTH]
    return detail if isinstance(error, Refusal) else source.format_failure(detail)


def get_source_password(source: ServerSettings) -> str | None:
    """Return the password from the environment, or None if the source has no `password_variable`."""
    if not source.password_variable:
        return None
    if password := os.environ.get(source.password_variable):
        return password
    raise Refusal(
        f"{source.password_variable} is not set. Set it to the password in the environment of every `monitor` process."
    )


class Watermarks:
    """The timestamp of the newest reading of each series in a historian, by a key that the reader chooses.

    To find rows that arrive late, each pull starts `overlap_minutes` before the watermark, and one pull a day starts
    `look_back_days` before it. The cursor keys `marks` and `looked_back` are stored.
    """

    def __init__(self, source: HistorianSettings, cursor: SourceCursor) -> None:
        self.now = datetime.now(UTC)
        self._source = source
        self._watermarks: dict[str, str] = dict(cursor.get("marks", {}))
        self._last_look_back = datetime.fromisoformat(cursor["looked_back"]) if cursor else self.now
        self._is_look_back_due = self.now - self._last_look_back > _LOOK_BACK_INTERVAL

    def get_start(self, key: str) -> datetime:
        """Return the timestamp from which this pull reads the series `key`."""
        if key not in self._watermarks:
            return self.now - timedelta(days=self._source.history_days)
        overlap = timedelta(minutes=self._source.overlap_minutes)
        if self._is_look_back_due:
            overlap = max(overlap, timedelta(days=self._source.look_back_days))
        return datetime.fromisoformat(self._watermarks[key]) - overlap

    def advance_to(self, key: str, timestamp: datetime) -> None:
        """Move the watermark forward. A future timestamp is ignored, or later pulls would skip all rows before it."""
        if timestamp > self.now:
            return
        if key not in self._watermarks or timestamp > datetime.fromisoformat(self._watermarks[key]):
            self._watermarks[key] = timestamp.isoformat()

    def to_cursor(self, is_complete: bool) -> SourceCursor:
        """Return the cursor to store. A look-back counts as done only if the pull `is_complete`."""
        last_look_back = self.now if is_complete and self._is_look_back_due else self._last_look_back
        return {"marks": dict(self._watermarks), "looked_back": last_look_back.isoformat()}

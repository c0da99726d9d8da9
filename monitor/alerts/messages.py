"""The text of alerts, and how a batch of alerts becomes one message."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from monitor.alerts.outbox import Alert, MessageLine
from monitor.core.enums import Severity
from monitor.storage.event_queries import StoredEvent

# A level is a severity as a number from 1 to 3. Level 0 means none: nothing to notify, or an informational message.
LEVEL_BY_SEVERITY: dict[str, int] = {severity: level for level, severity in enumerate(Severity, 1)}
SEVERITY_BY_LEVEL = {level: severity for severity, level in LEVEL_BY_SEVERITY.items()}

_MAX_LISTED_LINES = 20
_OMISSION_PATTERN = re.compile(r"And ([\d,]+) more\.")  # the last line from `truncate_lines`
# By topic: the title of a message that combines several alerts, and the page that it links to.
_BATCH_HEADINGS = {
    "events": ("{:,} alerts about events", "review"),
    "reminders": ("Reminder: {:,} events have waited a day for review", "review"),
    "assignments": ("{:,} assignments of events to you", "review?mine=1"),
    "job": ("{:,} alerts about the worker and the sources", "jobs"),
}


@dataclass(frozen=True)
class AlertMessage:
    title: str
    lines: Sequence[MessageLine]
    level: int = 0
    fields: dict[str, Any] | None = None  # further keys of a webhook's JSON
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # by file name; only a mail has them


def build_message(alerts: Sequence[Alert]) -> AlertMessage:
    """Combine `alerts`, which have one topic and are ordered oldest first. Of digests, only the newest is used."""
    newest = alerts[-1]
    if len(alerts) == 1 or newest.topic == "digest":
        return AlertMessage(newest.title, newest.lines, newest.level, newest.fields)
    title_format, page = _BATCH_HEADINGS[newest.topic]
    title = title_format.format(len(alerts))
    high_count = sum(alert.level == LEVEL_BY_SEVERITY[Severity.HIGH] for alert in alerts)
    if newest.topic == "events" and high_count:
        title += f", {high_count:,} of them high"
    # Failures and recoveries stay in chronological order.
    ordered = alerts if newest.topic == "job" else sorted(alerts, key=lambda alert: -alert.level)
    lines = [line for alert in ordered for line in alert.lines]
    return AlertMessage(title, truncate_lines(lines, page), max(alert.level for alert in alerts))


def iterate_shortened_messages(message: AlertMessage) -> Iterator[AlertMessage]:
    """Yield `message`, and then versions with one line fewer each, down to the count of the omitted lines alone."""
    yield message
    lines = [line for line in message.lines if not _OMISSION_PATTERN.fullmatch(line[0])]
    omissions = filter(None, (_OMISSION_PATTERN.fullmatch(text) for text, _ in message.lines))
    total_count = len(lines) + sum(int(match[1].replace(",", "")) for match in omissions)
    page = message.lines[0][1].partition("?")[0]
    for line_count in reversed(range(len(lines) if total_count > 1 else 0)):
        yield replace(message, lines=truncate_lines(lines[:line_count], page, total_count))


def truncate_lines(lines: Sequence[MessageLine], page: str, total_count: int | None = None) -> list[MessageLine]:
    """Return the first 20 `lines`, and a link to `page` for the rest of `total_count` (default: `len(lines)`)."""
    visible_lines = list(lines[:_MAX_LISTED_LINES])
    omitted_count = (total_count or len(lines)) - len(visible_lines)
    if omitted_count > 0:
        visible_lines.append((f"And {omitted_count:,} more.", page))
    return visible_lines


def format_event_line(event: StoredEvent, zone: str, severity_text: str = "") -> MessageLine:
    """Describe `event` in one line. `severity_text` replaces its severity, as in "high, up from low"."""
    device = f"{event.device_title} ({event.area})" if event.area else event.device_title
    details = f"Severity {severity_text or event.severity}, began {format_alert_time(event.start, zone)}."
    return f"{device}: {event.sentence}. {details}", f"review?event={event.id}"


def format_alert_time(timestamp: datetime, zone: str) -> str:
    return f"{timestamp.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M %Z}"


def format_single_line(text: str, max_length: int = 800) -> str:
    """Collapse whitespace and unprintable characters into single spaces, and truncate to `max_length`."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    line = " ".join(printable.split())
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"

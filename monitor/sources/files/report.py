"""`FileReport`: how a file was interpreted, and what was skipped or rejected."""

from collections import Counter
from dataclasses import dataclass, field

from monitor.core.formatting import format_count

_MAX_LISTED_ITEMS = 8
_MAX_QUOTED_LENGTH = 60


@dataclass
class SkipCounter:
    count: int
    first_occurrence: str  # its location and content


@dataclass
class FileReport:
    """`read_file` fills in a report while it reads."""

    row_count: int = 0  # rows that have a timestamp
    progress: float = 0.0  # fraction of the file that has been read
    is_last_line_truncated: bool = False  # the last line was skipped, because it may still be being written
    table_descriptions: list[str] = field(default_factory=list)
    local_timezone: str = ""  # in which timestamps without an offset were interpreted; empty if there were none
    placeholders: dict[str, Counter[str]] = field(default_factory=dict)  # counts by signal, then by cell text
    skipped_columns: dict[str, str] = field(default_factory=dict)  # reason by column name
    skipped_lines: dict[str, SkipCounter] = field(default_factory=dict)  # by reason
    rejected_rows: dict[str, SkipCounter] = field(default_factory=dict)  # with an implausible timestamp, by reason
    notes: list[str] = field(default_factory=list)

    @property
    def has_omissions(self) -> bool:
        return bool(self.placeholders or self.skipped_columns or self.skipped_lines or self.rejected_rows)

    def record_placeholders(self, signal: str, text: str, count: int) -> None:
        counts = self.placeholders.setdefault(signal, Counter())
        is_listed = text in counts or len(counts) < _MAX_LISTED_ITEMS
        counts[text if is_listed else "other text"] += count

    def record_skipped_line(self, reason: str, occurrence: str) -> None:
        self.skipped_lines.setdefault(reason, SkipCounter(0, occurrence)).count += 1

    def record_rejected_rows(self, reason: str, occurrence: str, count: int) -> None:
        self.rejected_rows.setdefault(reason, SkipCounter(0, occurrence)).count += count

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def lines(self) -> list[str]:
        """Format the report as short sentences."""
        return [
            f"Read {format_count(self.row_count, 'row')}.",
            *_truncate_list(list(dict.fromkeys(self.table_descriptions)), "And {} more tables."),
            *_truncate_list(self._format_placeholders(), "And invalid values in {} more signals."),
            *self._format_skipped_columns(),
            *_format_counters("Skipped", "line", self.skipped_lines),
            *self.format_rejected_rows(),
            *_truncate_list(self.notes, "And {} more notes."),
        ]

    def format_rejected_rows(self) -> list[str]:
        return _format_counters("Set aside", "row", self.rejected_rows)

    def _format_placeholders(self) -> list[str]:
        return [
            f"{signal}: {format_count(counts.total(), 'invalid value')} taken as missing "
            f"({', '.join(f'{count:,} × {text}' for text, count in counts.most_common())})."
            for signal, counts in self.placeholders.items()
        ]

    def _format_skipped_columns(self) -> list[str]:
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.skipped_columns.items():
            names_by_reason.setdefault(reason, []).append(quote_text(name))
        return [
            f"Skipped {format_count(len(names), 'column')} ({reason}): "
            f"{', '.join(_truncate_list(names, 'and {} more'))}."
            for reason, names in names_by_reason.items()
        ]


def quote_text(text: str) -> str:
    """Quote text from a source for a message: truncated, on one line, and with control characters escaped."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 1] + "…")


def _format_counters(verb: str, noun: str, counters: dict[str, SkipCounter]) -> list[str]:
    return [
        f"{verb} {format_count(counter.count, noun)} ({reason}), from {counter.first_occurrence}."
        for reason, counter in counters.items()
    ]


def _truncate_list(items: list[str], remainder_template: str) -> list[str]:
    if len(items) <= _MAX_LISTED_ITEMS:
        return items
    return [*items[:_MAX_LISTED_ITEMS], remainder_template.format(len(items) - _MAX_LISTED_ITEMS)]

"""The faults of a period: confirmed events, their repeats in cases, and faults that were labelled on a span."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from monitor.core.enums import CONFIRMING_VERDICTS, Status
from monitor.core.spans import do_spans_overlap
from monitor.core.time import Span
from monitor.storage.database import Connection
from monitor.storage.event_queries import EventFilter, list_event_spans
from monitor.storage.label_queries import LabelFilter, list_newest_labels


@dataclass(frozen=True)
class FaultSpan:
    span: Span
    origin: Literal["event", "repeat", "label"]
    cause: str
    case_id: int | None = None


def list_fault_spans(connection: Connection, device_filter: EventFilter, span: Span) -> dict[int, list[FaultSpan]]:
    """Return the spans that overlap `span` by device id: first events, then repeats, then labels, each oldest first."""
    faults: dict[int, list[FaultSpan]] = defaultdict(list)
    event_filter = replace(device_filter, overlapping=span)
    for event in list_event_spans(connection, replace(event_filter, confirmed=True)):
        faults[event.device_id].append(FaultSpan((event.start, event.end), "event", event.cause, event.case_id))
    causes = {fault.case_id: fault.cause for device_faults in faults.values() for fault in device_faults if fault.cause}
    repeat_filter = replace(event_filter, in_case=True, statuses=[Status.SET_ASIDE])
    for event in list_event_spans(connection, repeat_filter):
        cause = causes.get(event.case_id, "")
        faults[event.device_id].append(FaultSpan((event.start, event.end), "repeat", cause, event.case_id))
    label_filter = LabelFilter(
        device_filter.device_ids, sorted(CONFIRMING_VERDICTS), span, device_filter.areas, on_spans=True
    )
    for label in reversed(list_newest_labels(connection, label_filter)):
        faults[label.device_id].append(FaultSpan((label.start, label.end), "label", label.cause))
    return dict(faults)


def select_distinct_faults(faults: Sequence[FaultSpan], period: Span) -> list[FaultSpan]:
    """Return one entry for each of a device's faults in `period`. `faults` is in the order of `list_fault_spans`.

    A repeat counts only if nothing else of its case does, and a label only if it overlaps nothing before it.
    """
    start, end = period  # a large site's report tests every fault against 14 periods, so the test is inlined
    overlapping = [fault for fault in faults if fault.span[0] < end and start < fault.span[1]]

    def is_duplicate(fault: FaultSpan, earlier: FaultSpan) -> bool:
        if fault.origin == "repeat":
            return fault.case_id == earlier.case_id
        return fault.origin == "label" and do_spans_overlap(fault.span, earlier.span)

    return [
        fault
        for index, fault in enumerate(overlapping)
        if fault.origin == "event" or not any(is_duplicate(fault, earlier) for earlier in overlapping[:index])
    ]


def count_by_cause(faults: Iterable[FaultSpan]) -> list[tuple[str, int]]:
    """Return the causes, most frequent first. Case and surrounding whitespace are ignored."""
    display_names: dict[str, str] = {}  # by folded cause: its first variant in sort order
    causes = sorted(fault.cause.strip() for fault in faults)
    return Counter(display_names.setdefault(cause.casefold(), cause) for cause in causes).most_common()

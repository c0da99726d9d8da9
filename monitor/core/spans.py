"""Set operations on half-open time spans."""

from collections.abc import Iterable

from monitor.core.time import Span


def merge_overlapping_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort and merge spans. Spans that only touch stay separate."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def do_spans_overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def clip_spans(spans: Iterable[Span], bounds: Span) -> list[Span]:
    """Return the parts of `spans` that lie inside `bounds`."""
    low, high = bounds
    return [(max(start, low), min(end, high)) for start, end in spans if start < high and low < end]


def subtract_spans(spans: Iterable[Span], removed_spans: Iterable[Span]) -> list[Span]:
    """Return the parts of `spans` that lie outside all `removed_spans`."""
    remaining = list(spans)
    for removed_start, removed_end in removed_spans:
        remaining = [
            part
            for start, end in remaining
            for part in ((start, min(end, removed_start)), (max(start, removed_end), end))
            if part[0] < part[1]
        ]
    return remaining

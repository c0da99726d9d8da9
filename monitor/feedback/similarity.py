"""Finds the stored events that are most similar to an event. `span_search` compares hourly values instead."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest

from monitor.core.enums import Kind
from monitor.core.models import Label
from monitor.feedback.repository import get_event_sample, list_similarity_candidates
from monitor.feedback.samples import EventSample, compute_min_max_ratio
from monitor.review.verdicts import list_event_labels
from monitor.storage.database import Connection
from monitor.storage.event_queries import StoredEvent, list_events_by_ids

_MIN_EVENT_SIMILARITY = 0.35
# Added to the similarity when the results are selected, but not when they are ordered or shown.
_REVIEWED_BONUS = 0.15
_SAME_DEVICE_BONUS = 0.05


@dataclass(frozen=True)
class SimilarEvent:
    event: StoredEvent
    similarity: float
    labels: list[Label]


def find_similar_events(connection: Connection, event_id: int, limit: int = 5) -> list[SimilarEvent]:
    """Return up to `limit` events of any device, the most similar first."""
    sample = get_event_sample(connection, event_id)
    similarities = _select_most_similar(sample, list_similarity_candidates(connection, sample), limit)
    return [
        SimilarEvent(event, similarities[event.id], list_event_labels(connection, event) if event.verdict else [])
        for event in list_events_by_ids(connection, list(similarities))
    ]


def _select_most_similar(sample: EventSample, candidates: Iterable[EventSample], limit: int) -> dict[int, float]:
    """Return similarities by event id, the highest first. Prefer reviewed events, and those of the same device."""

    def compute_selection_score(pair: tuple[EventSample, float]) -> float:
        candidate, similarity = pair
        is_reviewed, is_on_same_device = candidate.verdict is not None, candidate.device_id == sample.device_id
        return similarity + _REVIEWED_BONUS * is_reviewed + _SAME_DEVICE_BONUS * is_on_same_device

    pairs = [
        (candidate, similarity)
        for candidate in candidates
        if (similarity := _compute_event_similarity(sample, candidate)) >= _MIN_EVENT_SIMILARITY
    ]
    selected_pairs = sorted(nlargest(limit, pairs, key=compute_selection_score), key=lambda pair: -pair[1])
    return {candidate.id: similarity for candidate, similarity in selected_pairs}


def _compute_event_similarity(first: EventSample, second: EventSample) -> float:
    """Return the overlap of the signals, in [0, 1], reduced for a different pattern, size or set of detectors."""
    if first.kind != second.kind:
        return 0.0

    if first.kind == Kind.DATA:
        has_same_pattern = first.primary_cause == second.primary_cause
    else:
        has_same_pattern = first.direction == second.direction
    pattern_factor = 1 if has_same_pattern else 0.5

    magnitude_ratio = compute_min_max_ratio(first.magnitude, second.magnitude)
    duration_ratio = compute_min_max_ratio(first.duration_hours, second.duration_hours)
    size_factor: float = (magnitude_ratio * duration_ratio) ** 0.15

    first_detectors, second_detectors = set(first.detectors), set(second.detectors)
    jaccard_index = len(first_detectors & second_detectors) / max(len(first_detectors | second_detectors), 1)
    detector_factor = 0.8 + 0.2 * jaccard_index

    return _compute_signal_overlap(first, second) * pattern_factor * size_factor * detector_factor


def _compute_signal_overlap(first: EventSample, second: EventSample) -> float:
    """Return the histogram intersection of the signals' contributions. Without signals, compare the primary causes."""
    first_fractions, second_fractions = first.signal_fractions, second.signal_fractions
    if not (first_fractions and second_fractions):
        return float(first.primary_cause == second.primary_cause)
    intersection = sum(min(fraction, second_fractions.get(signal, 0)) for signal, fraction in first_fractions.items())
    return intersection / max(sum(first_fractions.values()), sum(second_fractions.values()), 0.01)

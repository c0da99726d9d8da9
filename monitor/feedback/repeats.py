"""Predictions for events: their probability, and whether they are suppressed as repeats or kept as spot checks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from monitor.core import names
from monitor.feedback.classifier import EventClassifier
from monitor.feedback.repeat_rules import RepeatMatch, VerdictIndex
from monitor.feedback.samples import EventSample
from monitor.pipeline.events.intervals import MERGE_GAP
from monitor.pipeline.events.rules import BAD_DATA_REASON, DUPLICATE_REASON

SPOT_CHECK_INTERVAL = 10
_MAX_REPEAT_PROBABILITY = 0.5

# (device id, signal name) from a fault label that overlaps no confirmed event.
MissedFault = tuple[int, str]


@dataclass(frozen=True)
class Repeat:
    match: RepeatMatch
    is_spot_check: bool


@dataclass(frozen=True, slots=True)
class Prediction:
    probability: float | None = None  # that the event is real; None while there is no classifier
    repeat_match: RepeatMatch | None = None
    is_suppressed: bool = False  # a repeat that is not suppressed is a spot check


def predict_events(
    samples: Sequence[EventSample],
    reviewed_samples: Sequence[EventSample],
    classifier: EventClassifier | None,
    missed_faults: Collection[MissedFault] = (),
) -> dict[int, Prediction]:
    """Return a prediction for each of `samples`, by event id. `find_repeats` describes the arguments.

    An event to which the classifier gives a probability above 0.5 is never a repeat.
    """
    repeats = find_repeats(samples, reviewed_samples, missed_faults)
    predictions = {}
    for sample in samples:
        probability = classifier.predict_probability(sample) if classifier else None
        repeat = repeats.get(sample.id)
        if repeat and (probability is None or probability <= _MAX_REPEAT_PROBABILITY):
            predictions[sample.id] = Prediction(probability, repeat.match, is_suppressed=not repeat.is_spot_check)
        else:
            predictions[sample.id] = Prediction(probability)
    return predictions


def find_repeats(
    samples: Sequence[EventSample], reviewed_samples: Sequence[EventSample], missed_faults: Collection[MissedFault] = ()
) -> dict[int, Repeat]:
    """Return the repeats among `samples`, by event id.

    `samples` must hold all events of each device that it includes, since spot checks are counted per device.
    `reviewed_samples` holds the reviewed events of all devices.

    A repeat must match twice: with the verdicts that were in effect when it was raised, and with all verdicts. So a
    dismissal suppresses only later events, while a confirmed fault protects similar events at any time.
    """
    verdict_index = VerdictIndex()
    for sample in reviewed_samples:
        verdict_index.add_sample(sample)

    # Events that are suppressed because an overlapping event represents them in the queue.
    duplicates_by_device: dict[int, list[EventSample]] = defaultdict(list)
    for sample in samples:
        if sample.suppression_reason in (BAD_DATA_REASON, DUPLICATE_REASON):
            duplicates_by_device[sample.device_id].append(sample)

    def represents_non_repeat(sample: EventSample) -> bool:
        """Whether suppressing `sample` would also hide an event of the other kind that is not a repeat."""
        return any(
            duplicate.start < sample.end + MERGE_GAP
            and sample.start < duplicate.end
            and duplicate.kind != sample.kind
            and not verdict_index.find_match(duplicate)
            for duplicate in duplicates_by_device[sample.device_id]
        )

    def has_missed_fault(sample: EventSample) -> bool:
        """On a signal where a fault was too small to raise an event, even the smallest event can be a fault."""
        return any((sample.device_id, signal) in missed_faults for signal in sample.main_signals)

    repeats: dict[int, Repeat] = {}
    match_counts: Counter[int] = Counter()  # by device id
    for sample, match in _iterate_matches_when_raised(samples, reviewed_samples):
        # Reviewed events are counted too, so that a verdict on one spot check does not shift the next.
        match_counts[sample.device_id] += 1
        if not verdict_index.find_match(sample):
            continue
        if not (sample.is_claimed or represents_non_repeat(sample) or has_missed_fault(sample)):
            repeats[sample.id] = Repeat(match, _is_spot_check(sample.device_id, match_counts[sample.device_id]))
    return repeats


def _iterate_matches_when_raised(
    samples: Iterable[EventSample], reviewed_samples: Iterable[EventSample]
) -> Iterator[tuple[EventSample, RepeatMatch]]:
    """Yield, in order of `raised_at`, the samples that match under the verdicts in effect at that time."""
    # The earliest verdict is last, so that `pop` returns it.
    pending = sorted(
        reviewed_samples, key=lambda sample: (_get_verdict_time(sample), sample.start, sample.id), reverse=True
    )
    verdict_index = VerdictIndex()
    for sample in sorted(samples, key=lambda sample: (sample.raised_at, sample.start, sample.primary_cause_key)):
        while pending and _get_verdict_time(pending[-1]) < sample.raised_at:
            verdict_index.add_sample(pending.pop())
        if sample.suppression_reason or names.LIMITS in sample.detectors:
            continue
        if match := verdict_index.find_match(sample):
            yield sample, match


def _get_verdict_time(sample: EventSample) -> datetime:
    return sample.verdict_from or sample.end


def _is_spot_check(device_id: int, match_number: int) -> bool:
    """Select every tenth match of a device. On device 1, those are matches 5, 15, 25 and so on.

    The offset by `device_id` gives spot checks also to a fleet that has only a few repeats on each device.
    """
    return (match_number - device_id + 1) % SPOT_CHECK_INTERVAL == SPOT_CHECK_INTERVAL // 2

"""The four rules by which an event repeats a dismissed event, unless it resembles a confirmed fault.

A site has a dozen verdicts long before it has hundreds, so the rules compare single events and fit no model.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from math import exp, inf, log, sqrt
from operator import attrgetter

from monitor.core.enums import Kind, Verdict
from monitor.feedback.samples import DISMISSING_VERDICTS, CauseKey, EventSample, compute_min_max_ratio

_SIMILARITY_FACTOR = 2.0  # two magnitudes, peaks or durations within this factor count as similar
_MAX_GROWTH_FACTOR = 1.5  # by which a repeat's magnitude or peak may exceed the dismissed event's
_MIN_FAULTS_FOR_HARMLESS_RULE = 10
_MIN_FAULTS_FOR_LOWER_BOUND = 3
# The fraction of faults expected below the lower bound: half of the 5% of faults that feedback is allowed to lose.
_LOWER_BOUND_QUANTILE = 0.025

_get_magnitude = attrgetter("magnitude")


class RepeatRule(StrEnum):
    """The rule that matched. The values are stored in `events.repeat_ground`."""

    RECURRING = "habit"
    SMALL_FOR_SIGNAL = "small"
    BELOW_FAULT_BOUND = "faint"
    HARMLESS_PROBLEM = "harmless"


@dataclass(frozen=True, slots=True)
class RepeatMatch:
    event_id: int  # of the dismissed event
    rule: RepeatRule


class VerdictIndex:
    """Reviewed events, indexed so that `find_match` takes a few lookups. Every list is sorted by magnitude."""

    def __init__(self) -> None:
        self._faults_by_cause: dict[CauseKey, list[EventSample]] = defaultdict(list)
        self._min_fault_magnitude_by_device: dict[tuple[int, CauseKey], float] = {}
        self._primary_fault_causes: set[CauseKey] = set()
        self._fault_magnitudes_by_kind: dict[str, MagnitudeDistribution] = defaultdict(MagnitudeDistribution)
        self._dismissed_by_cause: dict[CauseKey, list[EventSample]] = defaultdict(list)
        self._dismissed_by_kind: dict[str, list[EventSample]] = defaultdict(list)
        self._dismissed_by_device: dict[tuple[int, CauseKey], list[EventSample]] = defaultdict(list)

    def add_sample(self, sample: EventSample) -> None:
        """Index a reviewed event. One that is neither confirmed nor dismissed is ignored."""
        if sample.is_confirmed:
            self._add_fault(sample)
        elif sample.is_real is False and sample.reviewed_fraction:
            self._add_dismissed(sample)

    def find_match(self, sample: EventSample) -> RepeatMatch | None:
        """Return the dismissed event that `sample` repeats, or None if there is none or a fault resembles it."""
        # Faults up to this magnitude, with a cause in common, protect the sample from suppression.
        protecting_magnitude = _SIMILARITY_FACTOR * sample.magnitude
        if protecting_magnitude >= self._get_min_fault_magnitude_on_device(sample):
            return None

        rules = {RepeatRule.RECURRING: self._match_recurring}
        if protecting_magnitude >= self._get_min_fault_magnitude(sample):
            # Only a recurrence overrides a fault on another device, and only if that fault is dissimilar.
            if self._has_similar_fault(sample):
                return None
        elif sample.kind == Kind.DATA:
            rules[RepeatRule.HARMLESS_PROBLEM] = self._match_harmless_problem
        else:
            rules[RepeatRule.SMALL_FOR_SIGNAL] = self._match_small_for_signal
            rules[RepeatRule.BELOW_FAULT_BOUND] = self._match_below_fault_bound

        for rule, match_rule in rules.items():
            if dismissed := match_rule(sample):
                return RepeatMatch(dismissed.id, rule)
        return None

    def _add_fault(self, fault: EventSample) -> None:
        self._fault_magnitudes_by_kind[fault.kind].add_magnitude(fault.magnitude)
        self._primary_fault_causes.add(fault.primary_cause_key)
        for cause in fault.cause_keys:
            insort(self._faults_by_cause[cause], fault, key=_get_magnitude)
            previous_min = self._min_fault_magnitude_by_device.get((fault.device_id, cause), inf)
            self._min_fault_magnitude_by_device[fault.device_id, cause] = min(previous_min, fault.magnitude)

    def _add_dismissed(self, sample: EventSample) -> None:
        # If the event continued after its verdict, only the reviewed fraction of its magnitude counts.
        sample = replace(sample, magnitude=sample.magnitude * sample.reviewed_fraction)
        # An expected process event must not suppress an unplanned one. Expected data events, such as a logger's weekend
        # gap, do recur, but only on their own device.
        if sample.verdict != Verdict.EXPECTED or sample.kind == Kind.DATA:
            insort(self._dismissed_by_device[sample.device_id, sample.primary_cause_key], sample, key=_get_magnitude)
        if sample.verdict in DISMISSING_VERDICTS:
            insort(self._dismissed_by_cause[sample.primary_cause_key], sample, key=_get_magnitude)
            insort(self._dismissed_by_kind[sample.kind], sample, key=_get_magnitude)

    def _get_min_fault_magnitude(self, sample: EventSample) -> float:
        """Return the smallest magnitude of the faults that have a cause in common with `sample`, or infinity."""
        fault_lists = (self._faults_by_cause[cause] for cause in sample.cause_keys)
        return min((faults[0].magnitude for faults in fault_lists if faults), default=inf)

    def _get_min_fault_magnitude_on_device(self, sample: EventSample) -> float:
        magnitudes = self._min_fault_magnitude_by_device
        return min(magnitudes.get((sample.device_id, cause), inf) for cause in sample.cause_keys)

    def _has_similar_fault(self, sample: EventSample) -> bool:
        """Whether a fault with a cause in common is within `_SIMILARITY_FACTOR` in both magnitude and duration."""
        for cause in sample.cause_keys:
            for fault in _iterate_from_magnitude(self._faults_by_cause[cause], sample.magnitude / _SIMILARITY_FACTOR):
                if fault.magnitude > _SIMILARITY_FACTOR * sample.magnitude:
                    break
                if compute_min_max_ratio(fault.duration_hours, sample.duration_hours) >= 1 / _SIMILARITY_FACTOR:
                    return True
        return False

    def _match_recurring(self, sample: EventSample) -> EventSample | None:
        """Match if two events of the device with the same pattern were dismissed. One verdict could be a mistake."""
        dismissed = self._dismissed_by_device.get((sample.device_id, sample.primary_cause_key), [])
        covering = _iterate_covering(dismissed, sample, 1 / _MAX_GROWTH_FACTOR)
        matches = (candidate for candidate in covering if _has_same_pattern(sample, candidate))
        first_match, second_match = next(matches, None), next(matches, None)
        return first_match if second_match else None

    def _match_small_for_signal(self, sample: EventSample) -> EventSample | None:
        """Match a false alarm of the top signal with twice the magnitude or more, but less than all of its faults."""
        if sample.primary_cause_key not in self._primary_fault_causes:
            return None
        # One verdict must not suppress an event whose magnitude is typical of the faults of other signals.
        if _SIMILARITY_FACTOR * sample.magnitude > self._fault_magnitudes_by_kind[sample.kind].geometric_mean:
            return None
        dismissed = self._dismissed_by_cause[sample.primary_cause_key]
        match = next(_iterate_covering(dismissed, sample, _SIMILARITY_FACTOR), None)
        return match if match and match.magnitude < self._get_min_fault_magnitude(sample) else None

    def _match_below_fault_bound(self, sample: EventSample) -> EventSample | None:
        """Match any larger false alarm if the magnitude is below the lower bound of the site's fault magnitudes."""
        if sample.magnitude < self._fault_magnitudes_by_kind[sample.kind].lower_bound:
            return next(_iterate_covering(self._dismissed_by_kind[sample.kind], sample, 1), None)
        return None

    def _match_harmless_problem(self, sample: EventSample) -> EventSample | None:
        """Match a false alarm with the same data problem, if none of the site's many faults had that problem."""
        fault_count = sum(distribution.count for distribution in self._fault_magnitudes_by_kind.values())
        if self._get_min_fault_magnitude(sample) < inf or fault_count < _MIN_FAULTS_FOR_HARMLESS_RULE:
            return None
        covering = _iterate_covering(self._dismissed_by_cause[sample.primary_cause_key], sample, 1 / _MAX_GROWTH_FACTOR)
        return next((candidate for candidate in covering if _has_common_origin(sample, candidate)), None)


def _iterate_from_magnitude(samples: list[EventSample], min_magnitude: float) -> Iterator[EventSample]:
    """Iterate over the sorted `samples` whose magnitude is at least `min_magnitude`, without copying the list."""
    first_index = bisect_left(samples, min_magnitude, key=_get_magnitude)
    return (samples[index] for index in range(first_index, len(samples)))


def _iterate_covering(dismissed: list[EventSample], sample: EventSample, factor: float) -> Iterator[EventSample]:
    """Iterate over the dismissed events with at least `factor` times the magnitude and half the duration of `sample`.

    The condition on the duration keeps a dismissed spike from suppressing a slow drift.
    """
    for candidate in _iterate_from_magnitude(dismissed, factor * sample.magnitude):
        if sample.duration_hours <= _SIMILARITY_FACTOR * candidate.duration_hours * candidate.reviewed_fraction + 1:
            yield candidate


def _has_same_pattern(sample: EventSample, dismissed: EventSample) -> bool:
    """Whether `sample` adds no main signal to `dismissed` and, for a process event, matches its direction and peak."""
    if sample.kind == Kind.DATA:
        return sample.signal_fractions.keys() <= dismissed.signal_fractions.keys()
    has_no_new_signal = all(signal in dismissed.signal_fractions for _, signal in sample.cause_keys)
    has_similar_peak = dismissed.peak / _SIMILARITY_FACTOR <= sample.peak <= _MAX_GROWTH_FACTOR * dismissed.peak
    return sample.direction == dismissed.direction and has_no_new_signal and has_similar_peak


def _has_common_origin(sample: EventSample, dismissed: EventSample) -> bool:
    """Whether the events have a signal in common. A silence has no signals, so it must be on the same device."""
    if sample.signal_fractions:
        return not sample.signal_fractions.keys().isdisjoint(dismissed.signal_fractions)
    return sample.device_id == dismissed.device_id


class MagnitudeDistribution:
    """A log-normal model of fault magnitudes, updated one fault at a time."""

    def __init__(self) -> None:
        self.count = 0
        self._log_sum = 0.0
        self._log_square_sum = 0.0
        self._min_magnitude = inf

    def add_magnitude(self, magnitude: float) -> None:
        self.count += 1
        self._log_sum += log(magnitude)
        self._log_square_sum += log(magnitude) ** 2
        self._min_magnitude = min(self._min_magnitude, magnitude)

    @property
    def geometric_mean(self) -> float:
        return exp(self._log_sum / self.count) if self.count else 0.0

    @property
    def lower_bound(self) -> float:
        """The one-sided 97.5% prediction bound for the next fault, capped at the smallest fault so far."""
        if self.count < _MIN_FAULTS_FOR_LOWER_BOUND:
            return 0.0
        mean = self._log_sum / self.count
        sample_variance = (self._log_square_sum - self.count * mean**2) / (self.count - 1)
        # A few faults of one type can have nearly equal magnitudes, which says nothing about the next type.
        variance = max(sample_variance, log(_SIMILARITY_FACTOR) ** 2)
        log_bound = mean + _compute_t_quantile(self.count - 1) * sqrt(variance * (1 + 1 / self.count))
        return min(exp(log_bound), self._min_magnitude)


@cache
def _compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the `_LOWER_BOUND_QUANTILE` quantile of Student's t distribution, which is negative."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, _LOWER_BOUND_QUANTILE))

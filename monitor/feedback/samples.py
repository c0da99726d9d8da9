"""`EventSample`, an event with its verdict as a training sample, and the classifier's features of it."""

from dataclasses import dataclass
from datetime import datetime
from math import log2

from monitor.core.enums import Kind, Verdict

DISMISSING_VERDICTS = frozenset({Verdict.FALSE_ALARM, Verdict.NORMAL})
_MIN_MAIN_SIGNAL_FRACTION = 0.25

# (event kind, signal name) for a process event, and (event kind, problem name) for a data event.
CauseKey = tuple[str, str]

# The keys are stored as prefixes of the feature names. The Review page shows the titles as reasons.
FEATURE_GROUP_TITLES = {
    "strength": "its strength",
    "length": "its length",
    "focus": "how far one signal leads",
    "priority": "its severity",
    "kind": "its kind",
    "subject": "verdicts on this signal or problem",
    "device": "verdicts on this device",
    "habit": "verdicts on the same thing on this device",
    "detectors": "the detectors that agree",
    "time": "its time of day",
}
_HOURS_PER_TIME_BIN = 4


@dataclass(frozen=True, slots=True)
class EventSample:
    """The attributes of a stored event, and of its verdicts, that feedback uses."""

    id: int
    device_id: int
    kind: str
    primary_cause: str  # `events.subject`: the top signal of a process event, or the problem of a data event
    signal_fractions: dict[str, float]  # each signal's contribution to the event, in [0, 1]
    direction: str | None  # of the top signal's deviation
    detectors: tuple[str, ...]
    magnitude: float  # `events.strength`; for an outage, multiplied by its number of devices
    peak: float
    priority: float
    start: datetime
    end: datetime
    raised_at: datetime
    verdict: str | None = None  # also None while the verdicts are disputed
    is_confirmed: bool = False  # at least one verdict confirms a fault, even if it is disputed
    verdict_from: datetime | None = None  # the data time from which the verdict takes effect
    reviewed_fraction: float = 1.0  # the fraction of the event that the verdict covers
    suppression_reason: str | None = None  # set if a rule or another event suppresses it, but not for a repeat
    is_claimed: bool = False  # assigned, under investigation or manually edited

    @property
    def duration_hours(self) -> float:
        return (self.end - self.start).total_seconds() / 3600

    @property
    def is_real(self) -> bool | None:
        """The training target. None if the verdict is missing or inconclusive, or if the event was suppressed."""
        if self.suppression_reason or self.verdict is None:
            return None
        if self.is_confirmed:
            return True
        return False if self.verdict in DISMISSING_VERDICTS or self.verdict == Verdict.EXPECTED else None

    @property
    def main_signals(self) -> list[str]:
        """All signals of a data event. Of a process event, the top signal and those that contribute 25% or more."""
        min_fraction = _MIN_MAIN_SIGNAL_FRACTION if self.kind == Kind.PROCESS else 0
        return [
            signal
            for signal, fraction in self.signal_fractions.items()
            if fraction >= min_fraction or signal == self.primary_cause
        ]

    @property
    def primary_cause_key(self) -> CauseKey:
        return self.kind, self.primary_cause

    @property
    def cause_keys(self) -> list[CauseKey]:
        """The primary cause first, then the other main signals of a process event."""
        signals = self.main_signals if self.kind == Kind.PROCESS else []
        return [(self.kind, cause) for cause in dict.fromkeys([self.primary_cause, *signals])]


def compute_min_max_ratio(first: float, second: float) -> float:
    """Divide the smaller of two positive numbers by the larger."""
    return min(first, second) / max(first, second)


def extract_features(sample: EventSample) -> dict[str, float]:
    """Return sparse features by name. A name starts with its feature group, and is stored with the weights.

    Numeric features are centred, and scaled so that two events typically differ by about 1.
    """
    cause = f"{sample.kind} {sample.primary_cause}"
    time_bin = sample.start.hour // _HOURS_PER_TIME_BIN
    features = {
        f"strength {sample.kind}": (log2(sample.magnitude) - 2) / 3,
        f"length {sample.kind}": (log2(sample.duration_hours) - 3) / 2,
        "priority": (sample.priority - 3) / 2,
        f"kind {sample.kind}": 1.0,
        f"subject {cause}": 1.0,
        f"device {sample.device_id}": 1.0,
        f"habit {sample.device_id} {sample.direction} {cause}": 1.0,
        f"time {time_bin} {cause}": 0.5,
    }
    if sample.kind == Kind.PROCESS:
        features["strength peak"] = (log2(sample.peak) - 1.5) / 2
        features["focus"] = 2 * (max(sample.signal_fractions.values(), default=0) - 0.75)
        features |= {f"detectors {detector}": 0.5 for detector in sample.detectors}
    return features


def get_feature_group(feature_name: str) -> str:
    return feature_name.partition(" ")[0]

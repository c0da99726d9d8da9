"""Enums that the database, the exports and the pages share."""

from enum import IntEnum, StrEnum


class State(IntEnum):
    """Why an hour was or was not scored. The numbers are stored."""

    SCORED = 0
    NO_DATA = 1
    BAD_DATA = 2
    OFF = 3
    STARTING = 4
    LEARNING = 5
    FAILED = 6
    LIMITED = 7
    IGNORED = 8  # in a mode that a user has excluded, or changing between stated modes

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class Problem(IntEnum):
    """What is wrong with one signal's data in one hour. The numbers are stored."""

    NONE = 0
    SILENT = 1
    PLACEHOLDER = 2
    FROZEN = 3
    DROPOUT = 4
    IMPOSSIBLE = 5
    JUMP = 6
    SPIKE = 7
    GLITCH = 8  # a SPIKE, or a DROPOUT or JUMP in part of the hour, in a signal that has had these before


class Kind(StrEnum):
    PROCESS = "process"
    DATA = "data"


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Status(StrEnum):
    CANDIDATE = "candidate"
    SET_ASIDE = "set_aside"
    REVIEWED = "reviewed"


class Verdict(StrEnum):
    FAULT = "fault"
    SENSOR_FAULT = "sensor_fault"
    EXPECTED = "expected"
    FALSE_ALARM = "false_alarm"
    NEW_NORMAL = "new_normal"
    UNSURE = "unsure"
    NORMAL = "normal"


class CaseState(StrEnum):
    OPEN = "open"
    ORDERED = "ordered"
    REPAIRED = "repaired"
    VERIFIED = "verified"
    CANCELLED = "cancelled"


class Stage(IntEnum):
    """When a detector runs. The SLOW stage starts once the FAST stage's events are in the queue."""

    FAST = 0
    SLOW = 1


class Role(IntEnum):
    """A role has all permissions of the lower roles."""

    VIEWER = 0  # reads
    REVIEWER = 1  # gives verdicts
    EXPERT = 2  # edits events, loads files, tunes devices
    ADMIN = 3  # configures accounts, sources, alerts and the site

    @property
    def label(self) -> str:
        return self.name.lower()


CONFIRMING_VERDICTS = frozenset({Verdict.FAULT, Verdict.SENSOR_FAULT})
ACCEPTING_VERDICTS = frozenset({Verdict.EXPECTED, Verdict.FALSE_ALARM, Verdict.NEW_NORMAL, Verdict.NORMAL})
OPEN_CASE_STATES = (CaseState.OPEN, CaseState.ORDERED, CaseState.REPAIRED)
REPEAT_REASON = "Repeats a false alarm"  # `events.set_aside` of an event that feedback has suppressed
SISTERS_REASON = "Normal on its sisters"  # and of one that most sisters show too, without an event
POSTPROCESSING_REASONS = (
    REPEAT_REASON,
    SISTERS_REASON,
)  # set after the analysis; any other reason overrides them


# Verdicts that have the same effect on training as another verdict.
_EQUIVALENT_VERDICTS: dict[str | None, str | None] = {
    Verdict.SENSOR_FAULT: Verdict.FAULT,
    Verdict.NORMAL: Verdict.FALSE_ALARM,
    Verdict.UNSURE: None,
}


def get_verdict_precedence(verdict: str | None) -> int:
    """Rank conflicting verdicts: a confirming one overrides an accepting one, and that overrides `unsure`."""
    return 2 if verdict in CONFIRMING_VERDICTS else 1 if verdict in ACCEPTING_VERDICTS else 0


def get_training_effect(verdict: str | None) -> str | None:
    """Return a value that is equal for verdicts with the same effect on training, and None for no effect."""
    return _EQUIVALENT_VERDICTS.get(verdict, verdict)

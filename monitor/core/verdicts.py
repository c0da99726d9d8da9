"""Resolves the labels that apply to one event into one verdict."""

from collections.abc import Sequence
from typing import Protocol

from monitor.core.enums import Verdict, get_verdict_precedence

# Two authors disagree if their verdicts differ after this mapping. A verdict that maps to None is ignored.
VERDICT_EQUIVALENTS: dict[str | None, str | None] = {Verdict.UNSURE: None, Verdict.NORMAL: Verdict.FALSE_ALARM}


class AuthoredVerdict(Protocol):
    @property
    def author(self) -> str: ...

    @property
    def verdict(self) -> str | None: ...


def select_deciding_label[AnyLabel: AuthoredVerdict](labels: Sequence[AnyLabel]) -> AnyLabel:
    """Return the newest of the labels with the highest precedence. `labels` is sorted oldest first, and not empty."""
    return max(reversed(labels), key=lambda label: get_verdict_precedence(label.verdict))


def is_disputed(labels: Sequence[AuthoredVerdict]) -> bool:
    """Whether any author's newest verdict conflicts with the deciding one. `labels` is sorted oldest first."""
    if not labels:
        return False
    verdicts = [select_deciding_label(labels).verdict, *{label.author: label.verdict for label in labels}.values()]
    return len({VERDICT_EQUIVALENTS.get(verdict, verdict) for verdict in verdicts} - {None}) > 1

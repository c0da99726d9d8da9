"""The text that tells a reviewer what effect a verdict has on training and on later events."""

from monitor.core.enums import CONFIRMING_VERDICTS, Kind, Verdict, get_training_effect
from monitor.settings.models import DeviceSettings


def describe_verdict_effect(verdict: str, kind: str | None, settings: DeviceSettings, suppresses_repeats: bool) -> str:
    """Describe the effect of `verdict` in one sentence.

    `kind` is the event's kind, or None for a label on a span, which may contain no event. `suppresses_repeats` is the
    site setting `learn_from_verdicts`.
    """
    training_effect = get_training_effect(verdict)
    if training_effect is None:
        return "Nothing is learned from it."
    if verdict in CONFIRMING_VERDICTS:
        protected_event = "it" if kind else "an event in them, or on a signal that you name,"
        ending = f", and nothing like {protected_event} will be hidden as a repeat." if suppresses_repeats else "."
        return "These hours stay out of training" + ending

    if settings.healthy_period:
        text = "The device still learns from its healthy period alone"
    elif verdict == Verdict.NEW_NORMAL:
        text = "From the next model update it relearns from this time, and after 13 days forgets what came before"
    elif kind == Kind.DATA:
        text = "Bad and missing values stay out of training"
    else:
        text = "These hours count as normal from the next model update"
    can_match_repeats = training_effect == Verdict.FALSE_ALARM or (verdict, kind) == (Verdict.EXPECTED, Kind.DATA)
    return text + (", and later repeats may be set aside." if can_match_repeats and suppresses_repeats else ".")

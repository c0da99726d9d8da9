"""Suppression of events by maintenance windows, by experts' rules, and as duplicates of another event."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from monitor.core import names
from monitor.core.enums import POSTPROCESSING_REASONS, Kind
from monitor.core.time import HOUR, ceil_time, floor_time
from monitor.pipeline.events.intervals import MERGE_GAP
from monitor.pipeline.events.models import Event
from monitor.settings.models import DeviceSettings, Rule

# Stored in `events.set_aside`.
BAD_DATA_REASON = "Caused by bad data"
DUPLICATE_REASON = "Part of a process event"
_TRIMMED_PROBLEMS = ("spike", "glitch")  # their readings do not reach the detectors, and so cause no alarm
_MIN_LOGGER_SIGNALS = 4  # so many frozen signals point to their logger, and not to their sensors
_SETTLING_STEPS = 3  # for which a score may stay high after its cause has ended


def apply_suppressions(events: Sequence[Event], get_settings: Callable[[Event], DeviceSettings]) -> list[Event]:
    """Return one device's `events`, with the reason in `set_aside` for those that stay out of the queue."""
    events = [replace(event, set_aside=_find_configured_reason(event, get_settings(event))) for event in events]
    # A failing sensor often causes one event of each kind, and only one of them is queued.
    for kind, is_duplicate, reason in (
        (Kind.PROCESS, _is_caused_by_bad_data, BAD_DATA_REASON),
        (Kind.DATA, _is_part_of_process_event, DUPLICATE_REASON),
    ):
        queued = [event for event in events if not (event.set_aside or event.silence)]
        others = [event for event in queued if event.kind is not kind]
        duplicate_ids = {
            id(event)
            for event in queued
            if event.kind is kind and any(is_duplicate(event, other, get_settings(event).step) for other in others)
        }
        events = [replace(event, set_aside=reason) if id(event) in duplicate_ids else event for event in events]
    return events


def format_maintenance_reason(reason: str) -> str:
    return f"Maintenance: {reason}" if reason else "Maintenance"


def _find_configured_reason(event: Event, settings: DeviceSettings) -> str | None:
    step = settings.step
    # Only a detector's score outlasts its cause. A check reports what the readings of each step show.
    is_check = bool({names.HEALTH, names.LIMITS, names.OPERATION}.intersection(event.detectors))
    for window in settings.maintenance:
        start, end = floor_time(window.start, step), ceil_time(window.end, step)
        latest_end = end if is_check else end + _SETTLING_STEPS * step
        if start < event.raised_at and event.start < end and event.end <= latest_end:
            return format_maintenance_reason(window.reason)
    # A fixed limit is itself set by an expert, so no rule overrides it.
    if event.kind is Kind.DATA or names.LIMITS in event.detectors:
        return None
    return next((_format_rule_reason(rule) for rule in settings.rules if not _satisfies_rule(event, rule)), None)


def _format_rule_reason(rule: Rule) -> str:
    """POSTPROCESSING_REASONS are set and cleared by other steps, so a rule of such a name gets a prefix."""
    return f"Rule: {rule.name}" if rule.name in POSTPROCESSING_REASONS else rule.name


def _satisfies_rule(event: Event, rule: Rule) -> bool:
    primary = event.signals[0] if event.signals else None
    if rule.signal and (primary is None or primary.signal != rule.signal):
        return True
    deviating = {attribution.signal for attribution in event.signals if attribution.deviates}
    too_few = len(deviating.intersection(rule.agree)) < (rule.at_least or len(rule.agree))
    too_short = event.end - event.start < (rule.min_hours or 0) * HOUR
    wrong_direction = bool(rule.direction and primary and primary.direction not in (rule.direction, "around", None))
    too_small = bool(rule.min_size and primary and primary.size is not None and primary.size < rule.min_size)
    return not (too_few or too_short or wrong_direction or too_small)


def _is_caused_by_bad_data(event: Event, data_event: Event, step: timedelta) -> bool:
    """Match a short process event at the start or end of `data_event`, where a failing sensor gives odd values.

    A failing logger also corrupts the signals that pass the checks, so it explains any event that begins with it.
    """
    margin = _SETTLING_STEPS * step
    if names.LIMITS in event.detectors or event.end > data_event.end + margin:
        return False
    frozen_count = sum(bad.problem == "frozen" for bad in data_event.signals)
    if frozen_count >= _MIN_LOGGER_SIGNALS and abs(event.start - data_event.start) <= margin:
        return True
    bad_signals = {bad.signal for bad in data_event.signals if bad.problem not in _TRIMMED_PROBLEMS}
    if event.end > event.start + MERGE_GAP or not bad_signals & {attribution.signal for attribution in event.signals}:
        return False
    return min(abs(event.start - data_event.start), abs(event.start - data_event.end)) <= margin


def _is_part_of_process_event(data_event: Event, event: Event, step: timedelta) -> bool:
    """Match a data event of up to a day inside `event`, if `event` names all its signals or both began together."""
    deviating = {attribution.signal for attribution in event.signals if attribution.deviates}
    is_inside = event.start <= data_event.start and data_event.end <= min(event.end, data_event.start) + MERGE_GAP
    # Brief bad data at the start of a disturbance has the same cause, as when a probe is lifted out for cleaning.
    is_simultaneous = data_event.end <= event.start + _SETTLING_STEPS * step
    return is_inside and (is_simultaneous or all(attribution.signal in deviating for attribution in data_event.signals))

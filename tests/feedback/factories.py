"""Factories of `EventSample`. A sample starts on `day`, and its verdict takes effect one hour after its end."""

from itertools import count

from monitor.core.enums import CONFIRMING_VERDICTS
from monitor.core.time import DAY, HOUR
from monitor.feedback.samples import EventSample
from tests.support.events import EVENTS_START

_event_ids = count(1)


def make_sample(day, verdict=None, magnitude=4.0, cause="flow", device_id=1, hours=3, **overrides):
    start = EVENTS_START + day * DAY
    fields = {
        "id": next(_event_ids),
        "device_id": device_id,
        "kind": "process",
        "primary_cause": cause,
        "signal_fractions": {cause: 1.0},
        "direction": "above",
        "detectors": ("relation",),
        "magnitude": magnitude,
        "peak": 2.0,
        "priority": 3.0,
        "start": start,
        "end": start + hours * HOUR,
        "raised_at": start + HOUR,
        "verdict": verdict,
        "is_confirmed": verdict in CONFIRMING_VERDICTS,
        "verdict_from": start + (hours + 1) * HOUR if verdict else None,
    }
    return EventSample(**fields | overrides)


def make_data_sample(day, verdict=None, hours=6, problem="silence", signals=(), **overrides):
    data_fields = {"kind": "data", "signal_fractions": {name: 1 / len(signals) for name in signals}, "direction": None}
    magnitude = hours * max(len(signals), 1)
    return make_sample(day, verdict, magnitude, problem, hours=hours, **data_fields, **overrides)

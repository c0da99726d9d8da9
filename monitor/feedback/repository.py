"""Queries of feedback: events as samples, their predictions, and the stored classifier.

Every change to an event increments `events.unassessed`. Saving its prediction resets that counter to 0.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, exists, func, select

from monitor.core.enums import CONFIRMING_VERDICTS, REPEAT_REASON, Status
from monitor.core.time import get_current_time
from monitor.feedback.classifier import ClassifierState
from monitor.feedback.repeat_rules import RepeatMatch, RepeatRule
from monitor.feedback.repeats import MissedFault, Prediction
from monitor.feedback.samples import EventSample
from monitor.storage import schema

_EventRow = Row[*tuple[Any, ...]]

_events = schema.events.c
_labels = schema.labels.c
_states = schema.classifier_states.c
_SAMPLE_COLUMN_NAMES = (
    "id device_id kind subject strength peak priority start end raised_at signals detectors set_aside outage_id "
    "outage_devices verdict disputed confirmed verdict_from verdict_covers settled_by assignee investigator chance "
    "repeat_of repeat_ground unassessed case_id"
)
_SAMPLE_COLUMNS = [_events[name] for name in _SAMPLE_COLUMN_NAMES.split()]
_MAX_CANDIDATES_PER_GROUP = 100
_STATE_ADAPTER = TypeAdapter(ClassifierState)


@dataclass(frozen=True, slots=True)
class StoredSample:
    sample: EventSample
    prediction: Prediction | None  # None for a reviewed event, whose stored prediction is never updated
    pending_changes: int  # `events.unassessed` when the row was read


@dataclass(frozen=True)
class ClassifierVersion:
    """The row of the stored `ClassifierState` without its JSON. Each `replace_classifier_state` gives a new `id`."""

    id: int = 0
    basis: str = ""  # a digest of the training data
    label_count: int = 0  # `count_label_versions` when the row was written
    learned_at: datetime | None = None


def count_label_versions(connection: Connection) -> int:
    """Labels are append-only, so the count changes with every label change, even one that affects no event."""
    return int(connection.execute(select(func.count()).select_from(schema.labels)).scalar_one())


def list_missed_faults(connection: Connection) -> set[MissedFault]:
    """Return the signals named by current fault labels that overlap no confirmed event."""
    overlaps_confirmed_event = exists().where(
        _events.device_id == _labels.device_id,
        _events.end > _labels.start,
        _events.start < _labels.end,
        _events.confirmed,
    )
    query = select(_labels.device_id, _labels.signals).where(
        schema.IS_CURRENT_LABEL, _labels.verdict.in_(CONFIRMING_VERDICTS), ~overlaps_confirmed_event
    )
    return {(device_id, signal) for device_id, signals in connection.execute(query) for signal in signals}


def get_event_sample(connection: Connection, event_id: int) -> EventSample:
    """The event must exist, and must not have been merged into another."""
    return _build_sample(_list_event_rows(connection, _events.id == event_id)[0])


def list_reviewed_samples(connection: Connection) -> list[EventSample]:
    return [_build_sample(row) for row in _list_event_rows(connection, _events.status == Status.REVIEWED)]


def list_similarity_candidates(connection: Connection, sample: EventSample) -> list[EventSample]:
    """Preselect the events to compare with `sample`: from each of four groups, the 100 nearest in magnitude."""
    has_common_cause = _events.subject.in_([cause for _, cause in sample.cause_keys])
    is_on_same_device = _events.device_id == sample.device_id
    groups = (
        (has_common_cause, _events.verdict.is_not(None)),
        (has_common_cause,),
        (has_common_cause, is_on_same_device),
        (is_on_same_device,),
    )
    relative_distance = func.abs(_events.strength - sample.magnitude) / (_events.strength + sample.magnitude)
    query = (
        select(_events.id)
        .where(_events.id != sample.id, _events.kind == sample.kind)
        .where(_events.outage_id.is_(None), _events.merged_into.is_(None))
        .order_by(relative_distance, _events.id.desc())
        .limit(_MAX_CANDIDATES_PER_GROUP)
    )
    event_ids = {event_id for conditions in groups for event_id in connection.scalars(query.where(*conditions))}
    return [_build_sample(row) for row in _list_event_rows(connection, _events.id.in_(event_ids))]


def has_outdated_predictions(connection: Connection) -> bool:
    return connection.scalar(select(_events.id).where(_events.unassessed > 0).limit(1)) is not None


def list_samples_to_predict(connection: Connection, all_devices: bool) -> list[StoredSample]:
    """List all events of the devices that have an outdated prediction, or of all devices."""
    outdated_device_ids = select(_events.device_id).where(_events.unassessed > 0).correlate(None)
    conditions = [] if all_devices else [_events.device_id.in_(outdated_device_ids)]
    return [
        StoredSample(_build_sample(row), None if row.verdict else _build_prediction(row), row.unassessed)
        for row in _list_event_rows(connection, *conditions)
    ]


def save_predictions(
    connection: Connection, stored_samples: Collection[StoredSample], predictions: Mapping[int, Prediction]
) -> None:
    """Write the `predictions` (by event id) that differ from the stored ones, and mark the events as up to date.

    An event that has changed since `stored_samples` was read is skipped, and stays outdated until the next call.
    """
    changed_rows: list[dict[str, Any]] = []
    unchanged_rows: list[dict[str, Any]] = []
    device_ids = set()
    for stored in stored_samples:
        prediction = predictions[stored.sample.id]
        row_key = {"event_id": stored.sample.id, "pending_changes": stored.pending_changes}
        if stored.prediction is not None and stored.prediction != prediction:
            changed_rows.append(row_key | _build_prediction_parameters(prediction))
        elif stored.pending_changes:
            unchanged_rows.append(row_key)
        else:
            continue
        device_ids.add(stored.sample.device_id)

    # Every writer of events locks their devices first. Locking in order of id avoids deadlocks.
    device_id = schema.devices.c.id
    lock_query = select(device_id).where(device_id.in_(sorted(device_ids))).order_by(device_id)
    connection.execute(lock_query.with_for_update(key_share=True))

    update = (
        schema.events.update()
        .where(_events.id == bindparam("event_id"), _events.unassessed == bindparam("pending_changes"))
        .values(unassessed=0)
    )
    if unchanged_rows:
        connection.execute(update, unchanged_rows)
    if changed_rows:
        # Any other reason for suppression takes precedence over REPEAT_REASON.
        other_reason = func.nullif(_events.set_aside, REPEAT_REASON)
        reason = func.coalesce(other_reason, bindparam("repeat_reason", type_=_events.set_aside.type))
        is_queued = reason.is_(None) & _events.outage_id.is_(None) & _events.case_id.is_(None)
        status = case((is_queued, Status.CANDIDATE), else_=Status.SET_ASIDE)
        connection.execute(update.values(set_aside=reason, status=status), changed_rows)


def get_classifier_version(connection: Connection) -> ClassifierVersion:
    row = connection.execute(select(_states.id, _states.basis, _states.label_count, _states.learned_at)).first()
    return ClassifierVersion(*row) if row else ClassifierVersion()


def get_classifier_state(connection: Connection) -> ClassifierState | None:
    """Return None if no state is stored, or if its JSON is invalid."""
    try:
        return _STATE_ADAPTER.validate_python(connection.scalar(select(_states.lesson)))
    except ValidationError:
        return None


def replace_classifier_state(
    connection: Connection, basis: str, label_count: int, state: ClassifierState, learned_at: datetime | None
) -> None:
    """Replace the table's only row. `learned_at` defaults to the current time."""
    connection.execute(schema.classifier_states.delete())
    row = {
        "basis": basis,
        "label_count": label_count,
        "lesson": _STATE_ADAPTER.dump_python(state, by_alias=True),
        "learned_at": learned_at or get_current_time(),
    }
    connection.execute(schema.classifier_states.insert(), row)


def _list_event_rows(connection: Connection, *conditions: ColumnElement[bool]) -> list[_EventRow]:
    query = select(*_SAMPLE_COLUMNS).where(_events.merged_into.is_(None), *conditions).order_by(_events.id)
    return list(connection.execute(query))


def _build_sample(row: _EventRow) -> EventSample:
    # Suppression as a repeat is an output of feedback, so it must not be an input.
    other_reason = None if row.set_aside == REPEAT_REASON else row.set_aside
    is_case_repeat = row.case_id and not row.verdict
    return EventSample(
        id=row.id,
        device_id=row.device_id,
        kind=row.kind,
        primary_cause=row.subject,
        signal_fractions={attribution["signal"]: attribution.get("share", 0) for attribution in row.signals},
        direction=row.signals[0].get("direction") if row.signals else None,
        detectors=tuple(row.detectors),
        magnitude=row.strength * max(row.outage_devices, 1),
        peak=row.peak,
        priority=row.priority,
        start=row.start,
        end=row.end,
        raised_at=row.raised_at,
        verdict=None if row.disputed else row.verdict,
        is_confirmed=row.confirmed,
        verdict_from=row.verdict_from,
        # A manually split or resized event keeps the original's magnitude, so its dismissal must not match repeats.
        reviewed_fraction=0.0 if row.settled_by else row.verdict_covers,
        suppression_reason=other_reason or ("Outage" if row.outage_id else "Case" if is_case_repeat else None),
        is_claimed=bool(row.settled_by or row.assignee or row.investigator),
    )


def _build_prediction(row: _EventRow) -> Prediction:
    match = RepeatMatch(row.repeat_of, RepeatRule(row.repeat_ground)) if row.repeat_of else None
    return Prediction(row.chance, match, is_suppressed=row.set_aside == REPEAT_REASON)


def _build_prediction_parameters(prediction: Prediction) -> dict[str, Any]:
    match = prediction.repeat_match
    return {
        "chance": prediction.probability,
        "repeat_of": match.event_id if match else None,
        "repeat_ground": match.rule.value if match else None,
        "repeat_reason": REPEAT_REASON if prediction.is_suppressed else None,
    }

"""Reads events: `StoredEvent`, `EventFilter`, and filtered lists in order of rank or time."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Text, cast, func, literal, or_, select

from monitor.core import names
from monitor.core.enums import REPEAT_REASON, Status
from monitor.core.time import Span, get_current_time
from monitor.storage import schema
from monitor.storage.conditions import OptionalSpan, build_device_conditions, build_span_conditions
from monitor.storage.devices import RECENT_DATA_AGE
from monitor.storage.rows import fetch_records

_events, _devices = schema.events.c, schema.devices.c


@dataclass(frozen=True)
class StoredEvent:
    """A row of `events`, with the name, title and area of its device. The schema describes the columns."""

    id: int
    device_id: int
    device: str
    device_title: str
    area: str
    kind: str
    start: datetime
    end: datetime
    raised_at: datetime
    ongoing: bool
    severity: str
    priority: float
    sentence: str
    detectors: list[str]
    signals: list[dict[str, Any]]  # the fields of `SignalAttribution`, largest contribution first
    silence: bool
    set_aside: str | None
    outage_id: int | None
    status: str
    verdict: str | None
    cause: str
    disputed: bool
    assignee: str
    investigator: str
    settled_by: str
    subject: str
    strength: float
    chance: float | None
    repeat_of: int | None
    repeat_ground: str | None
    confirmed: bool
    case_id: int | None

    @property
    def signal_names(self) -> list[str]:
        return [attribution["signal"] for attribution in self.signals]

    @property
    def is_stop(self) -> bool:
        """The check `operation` also reports new status codes, with the code in `actual`."""
        return self.detectors == [names.OPERATION] and all(load.get("actual") is None for load in self.signals)

    @property
    def symptom(self) -> str:
        """How the leading signal departs. Events with equal symptoms and leading signals show the same problem."""
        if self.is_stop or not self.signals:
            return "stop" if self.is_stop else "silence" if self.silence else self.kind
        return self.signals[0].get("problem") or self.signals[0].get("direction") or self.kind

    @property
    def is_spot_check(self) -> bool:
        """Whether the event repeats a false alarm, but was left in the queue to verify that prediction."""
        return self.repeat_of is not None and self.set_aside is None

    @property
    def is_active(self) -> bool:
        """Whether the event is ongoing now. `ongoing` alone is also true if the device's data ended long ago."""
        return self.ongoing and get_current_time() - self.end < RECENT_DATA_AGE


@dataclass(frozen=True)
class EventFilter:
    """Selects events that were not merged into another. An empty field matches every event."""

    device_ids: Sequence[int] = ()
    areas: Sequence[str] = ()
    kinds: Sequence[str] = ()
    severities: Sequence[str] = ()
    statuses: Sequence[str] = ()
    assignee: str = ""
    disputed: bool = False
    confirmed: bool = False
    active: bool = False  # ongoing now, and neither dismissed nor suppressed, except as the repeat in a case
    in_case: bool = False
    stops: bool = False
    signals: Sequence[str] = ()  # it names any of them
    search_text: str = ""  # each word occurs in its description, its device's name, or the text of one of its labels
    repeats_only: bool = False  # suppressed as repeats of a false alarm
    exclude_shelved: bool = False
    open_after: datetime | None = None  # ongoing, or ended after this time
    closed_by: datetime | None = None  # the complement of `open_after`
    overlapping: OptionalSpan | None = None
    started_in: Span | None = None

    def build_conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = [_events.merged_into.is_(None)]
        conditions += build_device_conditions(schema.events, self.device_ids, self.areas)
        choices = (_events.kind, self.kinds), (_events.severity, self.severities), (_events.status, self.statuses)
        conditions += [column.in_(values) for column, values in choices if values]
        if self.assignee:
            conditions.append(_events.assignee == self.assignee)
        if self.disputed:
            conditions.append(_events.disputed)
        if self.confirmed:
            conditions.append(_events.confirmed)
        if self.active:
            is_unresolved = or_(_events.status == Status.CANDIDATE, _events.confirmed, _events.case_id.is_not(None))
            conditions += [build_active_condition(), is_unresolved]
        if self.in_case:
            conditions.append(_events.case_id.is_not(None))
        if self.stops:  # the SQL equivalent of `StoredEvent.is_stop`
            conditions.append(cast(_events.detectors, Text) == json.dumps([names.OPERATION]))
            conditions.append(~func.replace(cast(_events.signals, Text), '"actual": null', "").contains('"actual": '))
        if self.signals:
            conditions.append(or_(*map(_build_signal_condition, self.signals)))
        conditions += map(_build_search_condition, self.search_text.replace("\0", "").split())
        if self.repeats_only:
            conditions.append(_events.set_aside == REPEAT_REASON)
        if self.exclude_shelved:
            shelved_ids = select(_devices.id).where(_devices.shelved_until > get_current_time()).correlate(None)
            conditions.append(_events.device_id.not_in(shelved_ids))
        if self.open_after:
            conditions += _build_open_after_conditions(self.open_after)
        if self.closed_by:
            conditions += [~_events.ongoing, _events.end <= self.closed_by]
        return conditions + build_span_conditions(schema.events, self.overlapping, self.started_in)


def select_events(event_filter: EventFilter, *columns: Any) -> Select[*tuple[Any, ...]]:
    return select(*columns).select_from(schema.events).where(*event_filter.build_conditions())


def count_events(connection: Connection, event_filter: EventFilter) -> int:
    return int(connection.execute(select_events(event_filter, func.count())).scalar_one())


def list_ranked_event_ids(connection: Connection, event_filter: EventFilter, limit: int) -> list[int]:
    """Return ids in the order of the review queue: ongoing first, then by predicted probability, then by priority."""
    probability = func.coalesce(_events.chance, 1)  # NULL while no classifier is in use
    order = _events.ongoing.desc(), probability.desc(), _events.priority.desc(), _events.end.desc(), _events.id
    return list(connection.scalars(select_events(event_filter, _events.id).order_by(*order).limit(limit)))


def list_newest_events(
    connection: Connection, event_filter: EventFilter, limit: int | None = None, offset: int = 0
) -> list[StoredEvent]:
    order = _events.start.desc(), _events.id.desc()
    if limit is None:
        query = _select_events_with_device(event_filter).order_by(*order).offset(offset)
        return fetch_records(connection, StoredEvent, query)
    # Sorting ids is faster than sorting complete rows.
    id_query = select_events(event_filter, _events.id).order_by(*order).limit(limit).offset(offset)
    return list_events_by_ids(connection, connection.scalars(id_query).all())


def list_event_spans(connection: Connection, event_filter: EventFilter) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return each event's device, span and review columns, oldest first. It parses no JSON, so it is fast."""
    columns = (_events[name] for name in ("device_id", "start", "end", "verdict", "cause", "set_aside", "case_id"))
    return connection.execute(select_events(event_filter, *columns).order_by(_events.start, _events.id)).all()


def list_events_by_ids(connection: Connection, event_ids: Sequence[int]) -> list[StoredEvent]:
    """Return the events in the order of `event_ids`, omitting those that were merged or deleted."""
    query = _select_events_with_device(EventFilter()).where(_events.id.in_(event_ids))
    events_by_id = {event.id: event for event in fetch_records(connection, StoredEvent, query)}
    return [events_by_id[event_id] for event_id in event_ids if event_id in events_by_id]


def find_event(connection: Connection, event_id: int) -> StoredEvent | None:
    """Return the event, or the event that it was merged into, or None."""
    if not 0 < event_id <= schema.MAX_ID:
        return None
    merge_target_id = connection.scalar(select(_events.merged_into).where(_events.id == event_id))
    return next(iter(list_events_by_ids(connection, [merge_target_id or event_id])), None)


def build_active_condition() -> ColumnElement[bool]:
    """The SQL equivalent of `StoredEvent.is_active`."""
    return _events.ongoing & (_events.end > get_current_time() - RECENT_DATA_AGE)


def _build_signal_condition(signal: str) -> ColumnElement[bool]:
    # Both databases store the text that `json.dumps` gives.
    return cast(_events.signals, Text).contains(json.dumps({"signal": signal})[1:-1], autoescape=True)


def _build_search_condition(word: str) -> ColumnElement[bool]:
    def contains_word(*columns: ColumnElement[str]) -> ColumnElement[bool]:
        # SQLite folds the case of ASCII letters only.
        variants = {word} if word.isascii() else {word, word.lower(), word.capitalize(), word.upper()}
        return or_(*(column.icontains(variant, autoescape=True) for column in columns for variant in sorted(variants)))

    labels = schema.labels.c
    label_texts = contains_word(labels.note, labels.cause, labels.fix, labels.work_order, labels.tag)
    labelled_ids = select(labels.event_id).where(label_texts, schema.IS_CURRENT_LABEL)
    device_ids = select(_devices.id).where(contains_word(_devices.name, _devices.label)).correlate(None)
    return or_(
        contains_word(_events.sentence, _events.cause), _events.id.in_(labelled_ids), _events.device_id.in_(device_ids)
    )


def _build_open_after_conditions(time: datetime) -> list[ColumnElement[bool]]:
    # The lower bound on `end` is redundant, but lets the index on `end` skip older rows.
    ongoing_events = schema.events.alias("ongoing_events").c
    earliest_end = select(func.min(ongoing_events.end)).where(ongoing_events.ongoing, ongoing_events.end <= time)
    lower_bound = func.coalesce(earliest_end.scalar_subquery(), literal(time, _events.end.type))
    return [_events.end >= lower_bound, or_(_events.ongoing, _events.end > time)]


def _select_events_with_device(event_filter: EventFilter) -> Select[*tuple[Any, ...]]:
    device_columns = _devices.name.label("device"), schema.DEVICE_TITLE.label("device_title"), _devices.area
    return select_events(event_filter, schema.events, *device_columns).join(schema.devices)

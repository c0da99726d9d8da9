"""Alerts about recent events that have not been notified, and about notified events whose severity has risen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from monitor.alerts.messages import LEVEL_BY_SEVERITY, SEVERITY_BY_LEVEL, format_event_line
from monitor.alerts.outbox import NewAlert, insert_alerts
from monitor.alerts.repository import (
    AlertWatermark,
    NotifiedEvent,
    get_alert_watermarks,
    get_unpredicted_event_ids,
    list_related_notified_events,
    save_alert_watermarks,
    save_notified_events,
)
from monitor.alerts.watermarks import compute_watermarks
from monitor.core.enums import ACCEPTING_VERDICTS, Kind, Status
from monitor.core.time import DAY, get_current_time
from monitor.pipeline.events.descriptions import describe_silence
from monitor.pipeline.events.outages import OUTAGE_TOLERANCE, Silence, group_silences
from monitor.settings.models import SiteSettings
from monitor.storage.database import Connection
from monitor.storage.devices import RECENT_DATA_AGE, Device, list_devices
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.runs import list_unfinished_runs

_PREDICTION_GRACE_PERIOD = timedelta(minutes=2)  # for a concurrent run to apply feedback to its new events


@dataclass(frozen=True)
class _PendingAlerts:
    """New alerts, and the changed notification state that must be stored in the same transaction."""

    alerts: list[NewAlert]
    notified_events: list[NotifiedEvent]
    watermarks: list[AlertWatermark]


@dataclass(frozen=True)
class _AlertCandidate:
    """A recent event. It raises an alert if `level` exceeds `previous_level`."""

    event: StoredEvent
    previous_level: int  # the highest level notified so far
    level: int  # 0 if the event must not raise an alert now
    notified_event: NotifiedEvent  # the state to store


def has_pending_alerts(connection: Connection, site: SiteSettings) -> bool:
    """Return whether `enqueue_pending_alerts` would write anything."""
    pending = _find_pending_alerts(connection, site)
    return bool(pending.alerts or pending.notified_events or pending.watermarks)


def enqueue_pending_alerts(connection: Connection, site: SiteSettings) -> None:
    pending = _find_pending_alerts(connection, site)
    insert_alerts(connection, pending.alerts)
    save_notified_events(connection, pending.notified_events)
    save_alert_watermarks(connection, pending.watermarks)


def mark_existing_events_notified(connection: Connection) -> None:
    """Call when the first target is added, so that the events already in the queue raise no alerts."""
    devices = list_devices(connection)
    watermarks = compute_watermarks(connection, devices, {})
    for device in devices:
        # Use `latest_hour`, since a rescoring may have rewound the checkpoint.
        if device.last_run and (until := device.latest_hour):
            watermarks[device.id] = replace(watermarks[device.id], seen_until=until, quiet_until=until)
    notified_events = [
        _build_notified_event(event, LEVEL_BY_SEVERITY[event.severity], None, [])
        for event in _list_events_ending_after(connection, get_current_time() - RECENT_DATA_AGE)
        if not _is_suppressed(event)
    ]
    save_notified_events(connection, notified_events)
    save_alert_watermarks(connection, watermarks.values())


def _find_pending_alerts(connection: Connection, site: SiteSettings) -> _PendingAlerts:
    stored_watermarks = get_alert_watermarks(connection)
    devices = list_devices(connection)
    # Compute the watermarks before reading the events, so that they never cover an hour whose events were not read.
    watermarks = compute_watermarks(connection, devices, stored_watermarks)
    since = get_current_time() - RECENT_DATA_AGE
    events = [event for event in _list_events_ending_after(connection, since) if event.device_id in watermarks]
    if len(list_unfinished_runs(connection)) > 1:  # the other run may be about to suppress its newest events
        unpredicted_ids = get_unpredicted_event_ids(connection, get_current_time() - _PREDICTION_GRACE_PERIOD)
        events = [event for event in events if event.id not in unpredicted_ids]
    notified_by_device: dict[int, list[NotifiedEvent]] = defaultdict(list)
    for notified in list_related_notified_events(connection, since):
        notified_by_device[notified.device_id].append(notified)
    overdue_devices = [device for device in devices if device.is_overdue(timedelta(0))]

    alerts: list[NewAlert] = []
    changed_notified_events = []
    for group in _group_by_outage(events):
        if _may_outage_grow(group, overdue_devices):
            continue
        candidates = [
            _build_candidate(event, group, notified_by_device[event.device_id], watermarks[event.device_id])
            for event in group
        ]
        alerts += _build_alerts(candidates, site)
        for candidate in candidates:
            notified = candidate.notified_event
            if notified.level and notified not in notified_by_device[notified.device_id]:
                changed_notified_events.append(notified)
    changed_watermarks = [
        watermark for device_id, watermark in watermarks.items() if watermark != stored_watermarks.get(device_id)
    ]
    return _PendingAlerts(alerts, changed_notified_events, changed_watermarks)


def _list_events_ending_after(connection: Connection, since: datetime) -> list[StoredEvent]:
    """Return the events oldest first."""
    return list_newest_events(connection, EventFilter(overlapping=(since, get_current_time() + DAY)))[::-1]


def _is_suppressed(event: StoredEvent) -> bool:
    """An event that is set aside only as a member of an outage is not suppressed: its area's targets need the alert."""
    is_only_outage_member = event.silence and event.outage_id and not event.set_aside
    return event.status == Status.SET_ASIDE and not is_only_outage_member


def _group_by_outage(events: Sequence[StoredEvent]) -> Iterator[list[StoredEvent]]:
    """Yield the silences of each outage together, and every other event alone.

    The stored grouping is not used: it lags behind other workers, and its primary event may change.
    """
    yield from ([event] for event in events if not event.silence)
    silence_events = {event.id: event for event in events if event.silence}
    silences = [Silence(event.id, event.start, event.end, event.ongoing) for event in silence_events.values()]
    for group in group_silences(silences):
        yield [silence_events[silence.id] for silence in group]


def _may_outage_grow(group: Sequence[StoredEvent], overdue_devices: Sequence[Device]) -> bool:
    """Return whether an overdue device may still join `group`.

    Devices are detected as silent one after another. The alert waits up to `OUTAGE_TOLERANCE` for the outage's size.
    """
    first = group[0]
    if not (first.silence and first.ongoing) or first.end - first.raised_at >= OUTAGE_TOLERANCE:
        return False
    silent_device_ids = {event.device_id for event in group}
    return any(
        abs(device.last_reading - first.start) <= OUTAGE_TOLERANCE
        for device in overdue_devices
        if device.id not in silent_device_ids
    )


def _build_candidate(
    event: StoredEvent,
    group: Sequence[StoredEvent],
    device_notified_events: Sequence[NotifiedEvent],
    watermark: AlertWatermark,
) -> _AlertCandidate:
    related = [notified for notified in device_notified_events if _is_same_problem(notified, event)]
    previous_level = max((notified.level for notified in related), default=0)
    is_eligible = event.end > watermark.quiet_until and not _is_suppressed(event)
    level = LEVEL_BY_SEVERITY[event.severity] if is_eligible else 0
    highest_level = max(previous_level, level)

    shared_until = max((notified.shared_until for notified in related if notified.shared_until), default=None)
    if len(group) > 1:
        shared_until = event.end
    elif is_eligible and shared_until and event.ongoing and event.end - shared_until >= OUTAGE_TOLERANCE:
        # The rest of its outage has ended and this device is still silent, so it gets a separate alert.
        previous_level, shared_until = 0, None

    is_dismissed = any(
        member.verdict in ACCEPTING_VERDICTS for member in group if member is event or member.id == event.outage_id
    )
    is_acknowledged = is_dismissed or (event.status == Status.REVIEWED and not related)
    alert_level = 0 if is_acknowledged else level
    notified_at = get_current_time() if alert_level > previous_level else None
    notified_event = _build_notified_event(event, highest_level, notified_at, related, shared_until)
    return _AlertCandidate(event, previous_level, alert_level, notified_event)


def _is_same_problem(notified: NotifiedEvent, event: StoredEvent) -> bool:
    """Match by id, or by span and subject, which survive merges, splits and a rescoring that assigns a new id."""
    if notified.event_id == event.id:
        return True
    overlaps = notified.start < event.end and event.start < notified.end
    return overlaps and not set(notified.subjects).isdisjoint(_list_subjects(event))


def _list_subjects(event: StoredEvent) -> list[str]:
    if event.kind == Kind.DATA and not event.silence:  # bad-data events of different signals may overlap
        return sorted(f"signal {attribution['signal']}" for attribution in event.signals)
    return [event.kind]


def _build_notified_event(
    event: StoredEvent,
    level: int,
    notified_at: datetime | None,
    related: Sequence[NotifiedEvent],
    shared_until: datetime | None = None,
) -> NotifiedEvent:
    """The earliest notification time and the reminder flag carry over from `related`."""
    return NotifiedEvent(
        event_id=event.id,
        device_id=event.device_id,
        subjects=_list_subjects(event),
        start=event.start,
        end=event.end,
        level=level,
        told_at=min(filter(None, [notified_at, *(notified.told_at for notified in related)]), default=None),
        reminded=any(notified.reminded for notified in related),
        shared_until=shared_until,
    )


def _build_alerts(candidates: Sequence[_AlertCandidate], site: SiteSettings) -> Iterator[NewAlert]:
    """Yield one alert about a group of `candidates` for each target in whose areas the level has risen."""
    if not any(candidate.level > candidate.previous_level for candidate in candidates):
        return
    for target_name, target in site.alerts.select_targets("events").items():
        covered = [candidate for candidate in candidates if target.covers_area(candidate.event.area)]
        level = max((candidate.level for candidate in covered), default=0)
        previous_level = max((candidate.previous_level for candidate in covered), default=0)
        if level <= previous_level or level < LEVEL_BY_SEVERITY[target.severity]:
            continue
        event = _summarize_group([candidate.event for candidate in candidates])
        severity_text = SEVERITY_BY_LEVEL[level]
        title = f"{event.device_title}: {event.kind} event of {severity_text} severity"
        if previous_level:
            title = f"Worse: {title}"
            severity_text = f"{severity_text}, up from {SEVERITY_BY_LEVEL[previous_level]}"
        yield NewAlert(target_name, "events", level, title, [format_event_line(event, site.timezone, severity_text)])


def _summarize_group(group: Sequence[StoredEvent]) -> StoredEvent:
    """Return the only event, or a copy of an outage's primary event that describes the whole outage."""
    if len(group) == 1:
        return group[0]
    primary_event = min(group, key=lambda event: event.status == Status.SET_ASIDE)
    description = describe_silence(primary_event.end - primary_event.start, len(group))
    return replace(primary_event, device_title="Outage", area="", sentence=description)

"""The heat map of each device's recent days."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise

from monitor.core.enums import ACCEPTING_VERDICTS, Severity, State
from monitor.core.formatting import format_count, format_title
from monitor.core.time import DAY
from monitor.reports.period import COUNTED_STATUSES
from monitor.storage.database import Connection
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.storage.hourly_states import count_state_hours
from monitor.web.site import SiteSnapshot, get_recent_span, span_to_dates
from monitor.web.views.fleet.rows import FleetRow

_HEAT_MAP_DAYS = 28


@dataclass(frozen=True)
class HeatMapCell:
    """One device on one day."""

    start: datetime
    event_count: int  # without the events that have an undisputed accepting verdict
    css_class: str  # their highest severity; without events "monitored", "off", "unmonitored" or "no-hours"
    tooltip: str


def list_heat_map_days(site: SiteSnapshot) -> list[date]:
    first_day, _ = span_to_dates(site, get_recent_span(site, _HEAT_MAP_DAYS))
    return [first_day + offset * DAY for offset in range(_HEAT_MAP_DAYS)]


def build_heat_map(
    connection: Connection, site: SiteSnapshot, rows: Sequence[FleetRow]
) -> dict[int, list[HeatMapCell]]:
    """Return, by device id, a cell for each day of `list_heat_map_days`."""
    devices = [row.device for row in rows]
    day_edges = [*map(site.time_formatter.get_midnight, list_heat_map_days(site)), site.history_end]
    day_titles = [site.time_formatter.format_day(start) for start in day_edges[:-1]]
    event_filter = EventFilter(
        device_ids=[device.id for device in devices],
        statuses=COUNTED_STATUSES,
        overlapping=(day_edges[0], day_edges[-1]),
    )
    events = [
        event
        for event in list_newest_events(connection, event_filter)
        if event.disputed or event.verdict not in ACCEPTING_VERDICTS
    ]
    cells: dict[int, list[HeatMapCell]] = {device.id: [] for device in devices}
    for device, daily_hours in zip(devices, count_state_hours(connection, devices, day_edges).tolist(), strict=True):
        device_events = [event for event in events if event.device_id == device.id]
        for (start, end), day_title, state_hours in zip(pairwise(day_edges), day_titles, daily_hours, strict=True):
            severities = [event.severity for event in device_events if event.start < end and event.end > start]
            cells[device.id].append(_build_cell(start, day_title, severities, state_hours))
    return cells


def _build_cell(
    start: datetime, day_title: str, severities: Sequence[str], state_hours: Sequence[float]
) -> HeatMapCell:
    """`severities` has an entry for each of the day's events, and `state_hours` is indexed by `State`."""
    highest = next((severity for severity in reversed(Severity) if severity in severities), None)
    tooltip_items = [day_title]
    if severities:
        tooltip_items.append(f"{format_count(len(severities), 'event')}, worst {highest}")
    tooltip_items += [
        f"{state_hours[state]:.0f} h {format_title(state.label).lower()}" for state in State if state_hours[state]
    ]
    return HeatMapCell(start, len(severities), highest or _get_coverage_class(state_hours), " · ".join(tooltip_items))


def _get_coverage_class(state_hours: Sequence[float]) -> str:
    if not any(state_hours):
        return "no-hours"
    if (
        sum(state_hours[state] for state in (State.SCORED, State.OFF, State.STARTING, State.LIMITED, State.IGNORED))
        < sum(state_hours) / 2
    ):
        return "unmonitored"
    return "monitored" if state_hours[State.SCORED] else "off"

"""A row with each device's state and open events, their totals, and their export."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from monitor.core.enums import State
from monitor.core.time import get_current_time
from monitor.status import RETIRED_STATE, WAITING_STATE, list_failures
from monitor.storage.cases import count_open_cases
from monitor.storage.comparisons import list_sister_scored_ids
from monitor.storage.database import Connection
from monitor.storage.devices import RECENT_DATA_AGE, Device
from monitor.storage.event_counts import (
    CandidateCounts,
    count_events_by_device,
    get_active_fault_ids,
    get_candidate_counts,
)
from monitor.storage.event_queries import EventFilter
from monitor.web.page_text import rewrite_for_page
from monitor.web.site import SiteSnapshot, is_device_shelved, list_stale_devices

# States that exist only on the pages. They depend on the current time or on other devices, so they are not stored.
_STALE, _HISTORY_ONLY, _SCORED_BY_SISTERS = "stale", "history only", "monitored by sisters"
_PROBLEM_LEVELS = {
    State.FAILED.label: "error",
    _STALE: "error",
    State.NO_DATA.label: "warning",
    State.BAD_DATA.label: "warning",
}
_STATE_HINTS = {
    WAITING_STATE: "The worker has yet to look at this device. The Jobs page shows its progress.",
    RETIRED_STATE: "It is not analysed and raises nothing. An expert can reinstate it under Manage, on its page.",
    _STALE: "Its source has gone quiet, so nothing is known of it now. Check the export or the link that feeds it.",
    State.LEARNING.label: "Learning what is normal takes up to three weeks of data. Older history spares the wait.",
    _SCORED_BY_SISTERS: "It is checked against its sister devices until it has two to three weeks of data.",
    State.LIMITED.label: "A limit held its load back in the latest hour. Only its data and fixed limits were checked.",
    State.IGNORED.label: "The latest hour is in an ignored mode. Only its data and fixed limits were checked.",
    State.NO_DATA.label: "The latest hour has no readings. Check the export or the link that feeds it.",
    State.BAD_DATA.label: "Most of its signals cannot be trusted in the latest hour. Check the instruments.",
}


@dataclass(frozen=True)
class FleetRow:
    device: Device
    state: str
    candidates: CandidateCounts
    hint: str  # what to do about the state; may be empty
    fault_id: int | None  # the id of a confirmed event, or its repeat, that is still active
    open_case_count: int
    disputed_count: int

    @property
    def level(self) -> str:
        """The severity of the state: "error", "warning", or empty if it is no problem."""
        return _PROBLEM_LEVELS.get(self.state, "")

    @property
    def is_shelved(self) -> bool:
        return is_device_shelved(self.device)


@dataclass(frozen=True)
class FleetSummary:
    # Counts of devices
    total: int
    monitored: int
    learning: int
    unanalysed: int
    off: int
    history_only: int
    shelved: int
    with_problem: int
    open_cases: int  # on these devices
    # Counts of the events to review, on devices that are not shelved
    candidates: int
    high_severity_candidates: int
    ongoing_candidates: int


def list_fleet_rows(connection: Connection, site: SiteSnapshot, only_device: Device | None = None) -> list[FleetRow]:
    """Return a row for each device, or for `only_device`, the most urgent first."""
    if only_device:
        site = replace(site, devices={only_device.id: only_device})
    failure_messages = {failure.device: rewrite_for_page(failure.message) for failure in list_failures(connection)}
    stale_ids = {device.id for device in list_stale_devices(connection, site)}
    candidate_counts = get_candidate_counts(connection, [only_device.id] if only_device else [])
    fault_ids = get_active_fault_ids(connection)
    case_counts, disputed_counts = (
        count_open_cases(connection),
        count_events_by_device(connection, EventFilter(disputed=True)),
    )
    sister_scored_ids = list_sister_scored_ids(connection, site.devices.values())
    rows = []
    for device in site.devices.values():
        if device.name in failure_messages:
            state, hint = State.FAILED.label, f"{failure_messages[device.name]} The next run tries again."
        else:
            state = _STALE if device.id in stale_ids else _get_display_state(device)
            if state == State.LEARNING.label and device.id in sister_scored_ids:
                state = _SCORED_BY_SISTERS
            hint = _STATE_HINTS.get(state, "")
        candidates = candidate_counts.get(device.id, CandidateCounts())
        rows.append(
            FleetRow(
                device,
                state,
                candidates,
                hint,
                fault_ids.get(device.id),
                case_counts.get(device.id, 0),
                disputed_counts.get(device.id, 0),
            )
        )
    return sorted(rows, key=_get_urgency, reverse=True)


def _get_display_state(device: Device) -> str:
    """`device.state` describes the latest hour of data. If that is old and no source is live, nothing is monitored."""
    is_old = device.delivered_at is None and get_current_time() - device.last_reading > RECENT_DATA_AGE
    if is_old and device.state not in (None, State.LEARNING.label, RETIRED_STATE):
        return _HISTORY_ONLY
    return device.state or WAITING_STATE


def _get_urgency(row: FleetRow) -> tuple[int, ...]:
    has_active_event = bool(row.candidates.ongoing or row.fault_id)
    is_watched = not (row.is_shelved or row.device.retired_at)
    return (
        is_watched,
        bool(row.level),
        has_active_event,
        bool(row.disputed_count or row.open_case_count),
        row.candidates.high,
        row.candidates.count,
    )


def filter_fleet_rows(rows: Sequence[FleetRow], search_text: str, areas: Sequence[str]) -> list[FleetRow]:
    return [
        row
        for row in rows
        if search_text.strip().casefold() in f"{row.device.name} {row.device.label}".casefold()
        and (not areas or row.device.area in areas)
    ]


def summarize_fleet(rows: Sequence[FleetRow]) -> FleetSummary:
    state_counts = Counter(row.state for row in rows)
    unshelved_rows = [row for row in rows if not row.is_shelved]
    return FleetSummary(
        total=len(rows) - state_counts[RETIRED_STATE],
        monitored=sum(state_counts[state.label] for state in (State.SCORED, State.LIMITED, State.IGNORED))
        + state_counts[_SCORED_BY_SISTERS],
        learning=state_counts[State.LEARNING.label],
        unanalysed=state_counts[WAITING_STATE],
        off=state_counts[State.OFF.label] + state_counts[State.STARTING.label],
        history_only=state_counts[_HISTORY_ONLY],
        shelved=len(rows) - len(unshelved_rows),
        with_problem=sum(state_counts[state] for state in _PROBLEM_LEVELS),
        open_cases=sum(row.open_case_count for row in rows),
        candidates=sum(row.candidates.count for row in unshelved_rows),
        high_severity_candidates=sum(row.candidates.high for row in unshelved_rows),
        ongoing_candidates=sum(row.candidates.ongoing for row in unshelved_rows),
    )


def build_fleet_export(rows: Sequence[FleetRow]) -> pd.DataFrame:
    columns: dict[str, Callable[[FleetRow], object]] = {
        "device": lambda row: row.device.name,
        "name": lambda row: row.device.title,
        "area": lambda row: row.device.area,
        "state": lambda row: row.state,
        "to_review": lambda row: row.candidates.count,
        "high": lambda row: row.candidates.high,
        "going_on": lambda row: row.candidates.ongoing,
        "fault_going_on": lambda row: bool(row.fault_id),
        "open_cases": lambda row: row.open_case_count,
        "disputed": lambda row: row.disputed_count,
        "last_data": lambda row: row.device.last_reading,
        "shelved_because": lambda row: row.device.shelved_reason if row.is_shelved else "",
    }
    return pd.DataFrame([[get_value(row) for get_value in columns.values()] for row in rows], columns=list(columns))

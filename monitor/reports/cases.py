"""The cases that were open at the end of a period, and how long before a repair or a stop their faults were known."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from monitor.core.enums import CaseState
from monitor.core.time import HOUR, Span
from monitor.reports.downtime import Downtime
from monitor.storage.cases import Case, CaseFilter, get_case_events, list_cases
from monitor.storage.database import Connection
from monitor.storage.event_queries import EventFilter, StoredEvent


@dataclass(frozen=True)
class CaseTimeline:
    case: Case
    first_event: StoredEvent
    warning_end: datetime | None  # its repair or, if that is earlier, the device's next unplanned stop

    def is_open_at(self, time: datetime) -> bool:
        return self.first_event.start < time and (self.case.repaired_at is None or self.case.repaired_at >= time)

    def get_warning_hours(self, period: Span) -> float | None:
        """Return None unless the warning ended in `period`. A case that begins with a stop gave no warning."""
        if self.warning_end is None or not period[0] <= self.warning_end < period[1]:
            return None
        return max((self.warning_end - self.first_event.raised_at) / HOUR, 0)


def list_case_timelines(
    connection: Connection, device_filter: EventFilter, since: datetime, downtime: Mapping[int, Downtime]
) -> list[CaseTimeline]:
    """List the cases that were not repaired before `since`, except for cancelled ones and those without events."""
    states = [state for state in CaseState if state != CaseState.CANCELLED]
    case_filter = CaseFilter(device_ids=device_filter.device_ids, areas=device_filter.areas, states=states)
    cases = [case for case in list_cases(connection, case_filter) if not case.repaired_at or case.repaired_at >= since]
    events_by_case, timelines = get_case_events(connection, cases), []
    for case in cases:
        if events := events_by_case[case.id]:
            stops = downtime.get(case.device_id, Downtime()).unplanned
            ends = [start for start, _ in stops if start >= events[0].start] + [case.repaired_at]
            timelines.append(CaseTimeline(case, events[0], min(filter(None, ends), default=None)))
    return timelines

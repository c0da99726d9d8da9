"""The figures of a period beside those of the previous period, with a trend over twelve calendar months."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from statistics import median

from monitor.core.arrays import Floats
from monitor.core.enums import State, Status
from monitor.core.local_time import TimeFormatter
from monitor.core.spans import clip_spans, merge_overlapping_spans
from monitor.core.time import HOUR, Span
from monitor.reports.cases import list_case_timelines
from monitor.reports.downtime import Downtime, compute_downtime
from monitor.reports.faults import FaultSpan, count_by_cause, list_fault_spans, select_distinct_faults
from monitor.storage.database import Connection
from monitor.storage.devices import Device, list_devices
from monitor.storage.event_counts import EventCounts, get_event_counts
from monitor.storage.event_queries import EventFilter
from monitor.storage.hourly_states import count_state_hours
from monitor.storage.settings import get_site_settings

COUNTED_STATUSES = (Status.CANDIDATE, Status.REVIEWED)  # suppressed events are not counted
_TREND_MONTHS = 12
_MIN_COMPARABLE_FRACTION = 0.5  # of the period's observed hours, which the previous period must have
_UNOBSERVED_STATES = [State.NO_DATA, State.LEARNING, State.FAILED]  # in these, no fault or stop could be found


@dataclass(frozen=True)
class Reliability:
    """The faults and the downtime of some devices in one period."""

    faults: list[FaultSpan]
    fault_hours: float
    unplanned_spans: list[Span]
    planned_hours: float
    state_hours: Floats  # indexed by `State`

    @cached_property
    def unplanned_hours(self) -> float:
        return _sum_lengths(self.unplanned_spans)

    @property
    def observed_hours(self) -> float:
        return float(self.state_hours.sum() - self.state_hours[_UNOBSERVED_STATES].sum())

    @property
    def availability(self) -> float | None:
        """The fraction of the observed hours outside planned downtime in which no device was down."""
        required_hours = max(self.observed_hours - self.planned_hours, self.unplanned_hours)
        return 1 - self.unplanned_hours / required_hours if required_hours else None

    @property
    def monitored_fraction(self) -> float | None:
        total_hours = self.state_hours.sum()
        return float(self.state_hours[State.SCORED] / total_hours) if total_hours else None


@dataclass(frozen=True)
class PeriodFigures:
    span: Span
    reliability: Reliability
    counts: EventCounts
    open_case_ids: list[int]  # not repaired by the end of the period
    warning_hours: list[float]  # of each case whose warning ended in the period

    @property
    def median_warning_hours(self) -> float | None:
        return median(self.warning_hours) if self.warning_hours else None


@dataclass(frozen=True)
class DeviceFigures:
    device: Device
    reliability: Reliability
    counts: EventCounts


@dataclass(frozen=True)
class PeriodReport:
    event_filter: EventFilter  # selects the counted events of the period
    current: PeriodFigures
    previous: PeriodFigures
    devices: list[DeviceFigures]  # by descending downtime, then fault hours, then events
    trend: list[tuple[Span, Reliability]]  # the months up to the end of the period, oldest first

    @property
    def period(self) -> Span:
        return self.current.span

    @property
    def is_comparable(self) -> bool:
        """Whether enough of the previous period was monitored for its figures to mean anything."""
        previous_hours = self.previous.reliability.observed_hours
        return (
            previous_hours > 0 and previous_hours >= _MIN_COMPARABLE_FRACTION * self.current.reliability.observed_hours
        )

    @property
    def faults_by_cause(self) -> list[tuple[str, int]]:
        return count_by_cause(self.current.reliability.faults)

    @property
    def hours_by_state(self) -> dict[str, float]:
        state_hours = self.current.reliability.state_hours
        return {state.label: float(state_hours[state]) for state in State if state_hours[state]}


@dataclass
class _Incidents:
    """The faults and stops of some devices in flat lists, so that a period takes one pass over each list."""

    independent_faults: list[FaultSpan] = field(default_factory=list)  # of devices that have only confirmed events
    faults_by_device: list[list[FaultSpan]] = field(default_factory=list)  # of the others, which may have duplicates
    fault_spans: list[Span] = field(default_factory=list)  # those of one device do not overlap
    unplanned: list[Span] = field(default_factory=list)
    planned: list[Span] = field(default_factory=list)

    def add_device(self, faults: list[FaultSpan], downtime: Downtime | None) -> None:
        if all(fault.origin == "event" for fault in faults):
            self.independent_faults += faults
        else:
            self.faults_by_device.append(faults)
        self.fault_spans += merge_overlapping_spans(fault.span for fault in faults)
        if downtime:
            self.unplanned += downtime.unplanned
            self.planned += downtime.planned

    def compute_reliability(self, span: Span, state_hours: Floats) -> Reliability:
        fault_lists = self.independent_faults, *self.faults_by_device
        return Reliability(
            [fault for faults in fault_lists for fault in select_distinct_faults(faults, span)],
            _sum_lengths(clip_spans(self.fault_spans, span)),
            clip_spans(self.unplanned, span),
            _sum_lengths(clip_spans(self.planned, span)),
            state_hours,
        )


def _sum_lengths(spans: Sequence[Span]) -> float:
    """Return hours. Overlaps count, since the spans may be those of several devices."""
    return sum((end - start) / HOUR for start, end in spans)


def get_previous_period(period: Span, time_formatter: TimeFormatter) -> Span:
    """Calendar months follow as many months, and the first days of a month follow those of the month before.

    Any other period follows one of equal length.
    """
    start, end = period
    first_day, last_day = time_formatter.to_local(start).date(), time_formatter.get_last_day(period)
    month_count = 12 * (last_day.year - first_day.year) + last_day.month - first_day.month + 1
    if start == time_formatter.get_month_span(first_day)[0]:
        previous_start, _ = time_formatter.get_month_span(first_day, -month_count)
        if end == time_formatter.get_month_span(last_day)[1]:
            return previous_start, start
        if month_count == 1:
            return previous_start, min(previous_start + (end - start), start)
    return start - (end - start), start


def build_period_report(
    connection: Connection, period: Span, areas: Sequence[str] = (), device_ids: Sequence[int] = ()
) -> PeriodReport:
    """An event or fault counts in every period that it overlaps. Empty `areas` or `device_ids` match every device."""
    time_formatter = TimeFormatter(get_site_settings(connection).timezone)
    previous, last_day = get_previous_period(period, time_formatter), time_formatter.get_last_day(period)
    months = [time_formatter.get_month_span(last_day, offset) for offset in range(1 - _TREND_MONTHS, 1)]
    months[-1] = months[-1][0], period[1]
    edges: list[datetime] = sorted({edge for span in (period, previous, *months) for edge in span})
    full_span = edges[0], edges[-1]

    device_filter = EventFilter(areas=areas, device_ids=device_ids)
    devices = [
        device
        for device in list_devices(connection)
        if (not areas or device.area in areas) and (not device_ids or device.id in device_ids)
    ]
    faults = list_fault_spans(connection, device_filter, full_span)
    downtime = compute_downtime(connection, devices, device_filter, full_span)
    cases = list_case_timelines(connection, device_filter, previous[0], downtime)
    hours = count_state_hours(connection, devices, edges)  # by device, interval between edges, and state

    def sum_state_hours(span: Span) -> Floats:
        """Return the hours by device and state."""
        return hours[:, edges.index(span[0]) : edges.index(span[1])].sum(axis=1)

    def collect_incidents(selected_ids: Iterable[int]) -> _Incidents:
        incidents = _Incidents()
        for device_id in selected_ids:
            incidents.add_device(faults.get(device_id, []), downtime.get(device_id))
        return incidents

    all_incidents = collect_incidents(device.id for device in devices)

    def compute_total_reliability(span: Span) -> Reliability:
        return all_incidents.compute_reliability(span, sum_state_hours(span).sum(axis=0))

    def compute_figures(span: Span, counts: dict[int, EventCounts]) -> PeriodFigures:
        total_counts = EventCounts(*map(sum, zip(*(vars(row).values() for row in counts.values()), strict=True)))
        open_case_ids = [timeline.case.id for timeline in cases if timeline.is_open_at(span[1])]
        warning_hours = [value for timeline in cases if (value := timeline.get_warning_hours(span)) is not None]
        return PeriodFigures(span, compute_total_reliability(span), total_counts, open_case_ids, warning_hours)

    event_filter = replace(device_filter, statuses=COUNTED_STATUSES, overlapping=period)
    counts = get_event_counts(connection, event_filter)
    rows = [
        DeviceFigures(
            device,
            collect_incidents([device.id]).compute_reliability(period, state_hours),
            counts.get(device.id, EventCounts()),
        )
        for device, state_hours in zip(devices, sum_state_hours(period), strict=True)
    ]
    rows.sort(key=lambda row: (-row.reliability.unplanned_hours, -row.reliability.fault_hours, -row.counts.events))
    return PeriodReport(
        event_filter,
        compute_figures(period, counts),
        compute_figures(previous, get_event_counts(connection, replace(event_filter, overlapping=previous))),
        rows,
        [(month, compute_total_reliability(month)) for month in months],
    )

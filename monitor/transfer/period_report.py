"""A period's report as a printable file and as a workbook, and its timeline of events."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import pandas as pd

from monitor.core.enums import State
from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span, get_current_time
from monitor.reports.metrics import list_metrics
from monitor.reports.period import COUNTED_STATUSES, PeriodReport, Reliability
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import EventFilter, StoredEvent, count_events, list_newest_events
from monitor.transfer.page_exports import build_events_frame
from monitor.transfer.templating import create_template_environment
from monitor.transfer.workbook import serialize_workbook

_MAX_TIMELINE_EVENTS = 2_000
_MAX_TIMELINE_TICKS = 6
_MAX_PRINTED_EVENTS = 1_000

_TimelineBar = tuple[float, float, StoredEvent]  # (left, right, event)


@dataclass(frozen=True)
class EventTimeline:
    """Positions are in percent of the period."""

    ticks: list[tuple[float, str]]  # (position, label)
    rows: list[tuple[Device, list[_TimelineBar]]]
    is_truncated: bool


def build_event_timeline(
    connection: Connection, devices: Sequence[Device], period: Span, time_formatter: TimeFormatter
) -> EventTimeline:
    start, end = period

    def to_position(time: datetime) -> float:
        return round(100 * min(max((time - start) / (end - start), 0), 1), 2)

    bars: dict[int, list[_TimelineBar]] = {device.id: [] for device in devices}
    event_filter = EventFilter(device_ids=list(bars), statuses=COUNTED_STATUSES, overlapping=period)
    events = list_newest_events(connection, event_filter, _MAX_TIMELINE_EVENTS) if devices else []
    for event in reversed(events):
        bars[event.device_id].append((to_position(event.start), to_position(event.end), event))
    tick_labels = time_formatter.compute_ticks(period, _MAX_TIMELINE_TICKS)
    return EventTimeline(
        ticks=[(to_position(time), label) for time, label in tick_labels.items()],
        rows=[(device, bars[device.id]) for device in devices],
        is_truncated=len(events) == _MAX_TIMELINE_EVENTS,
    )


def render_period_report(connection: Connection, report: PeriodReport, time_formatter: TimeFormatter) -> str:
    """Render the printable report: one self-contained HTML file, without scripts or links."""
    devices_with_events = [row.device for row in report.devices if row.counts.events]
    template = create_template_environment().get_template("report.html")
    return template.render(
        report=report,
        metrics=list_metrics(report),
        timeline=build_event_timeline(connection, devices_with_events, report.period, time_formatter),
        events=list_newest_events(connection, report.event_filter, _MAX_PRINTED_EVENTS),
        event_count=count_events(connection, report.event_filter),
        time_formatter=time_formatter,
        created_at=get_current_time(),
        with_links=False,
    )


def build_report_workbook(connection: Connection, report: PeriodReport, time_formatter: TimeFormatter) -> bytes:
    sheets = {
        "Summary": _build_summary_frame(report),
        "Devices": build_device_metrics_frame(report),
        "Months": _build_trend_frame(report, time_formatter),
        "Causes": build_causes_frame(report),
        "Events": build_events_frame(connection, list_newest_events(connection, report.event_filter)),
    }
    return serialize_workbook(sheets, time_formatter, report.period)


def build_device_metrics_frame(report: PeriodReport) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "device": row.device.name,
            "area": row.device.area,
            "events": row.counts.events,
            "reviewed": row.counts.reviewed,
            "faults": len(row.reliability.faults),
            "missed_faults": sum(fault.origin == "label" for fault in row.reliability.faults),
            "false_alarms": row.counts.false_alarms,
            "live_events_due": row.counts.due,
            "reviewed_same_day": row.counts.same_day,
            "monitored_hours": row.reliability.state_hours[State.SCORED],
            "monitored_share": row.reliability.monitored_fraction,
            **_build_reliability_columns(row.reliability),
        }
        for row in report.devices
    )


def build_causes_frame(report: PeriodReport) -> pd.DataFrame:
    return pd.DataFrame(report.faults_by_cause, columns=["cause", "faults"])


def _build_summary_frame(report: PeriodReport) -> pd.DataFrame:
    def convert_value(value: float | None, unit: str) -> float | None:
        return value and round(100 * value if unit == "ratio" else value, 1)

    return pd.DataFrame(
        {
            "figure": metric.name,
            "value": convert_value(metric.value, metric.unit),
            "period_before": convert_value(metric.previous_value, metric.unit),
            "unit": "%" if metric.unit == "ratio" else metric.unit,
            "details": metric.caption,
        }
        for metric in list_metrics(report)
    )


def _build_trend_frame(report: PeriodReport, time_formatter: TimeFormatter) -> pd.DataFrame:
    """Leave out the months that were not monitored."""
    return pd.DataFrame(
        {
            "month": time_formatter.to_local(start).date(),
            "faults": len(month.faults),
            **_build_reliability_columns(month),
        }
        for (start, _), month in report.trend
        if month.observed_hours
    )


def _build_reliability_columns(reliability: Reliability) -> dict[str, float | None]:
    return {
        "fault_hours": reliability.fault_hours,
        "unplanned_downtime_hours": reliability.unplanned_hours,
        "planned_downtime_hours": reliability.planned_hours,
        "availability": reliability.availability,
    }

"""The monthly report as a message: its figures, the devices that were down longest, a link, and attachments."""

from collections.abc import Mapping
from datetime import date
from typing import Any
from urllib.parse import urlencode

from monitor.alerts.outbox import NewAlert
from monitor.core.formatting import format_count, format_percent
from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span
from monitor.reports.metrics import list_metrics
from monitor.reports.period import build_period_report
from monitor.storage.database import Connection
from monitor.storage.settings import get_site_settings

_MAX_LISTED_DEVICES = 5


def build_report_alert(
    connection: Connection, target_name: str, areas: list[str], month: Span, time_formatter: TimeFormatter
) -> NewAlert:
    report = build_period_report(connection, month, areas)
    fields = {"month": f"{time_formatter.get_last_day(month):%Y-%m}", "area": areas}
    query = urlencode(fields, doseq=True)
    lines = [("The full report, to print or as Excel:", f"reports?{query}")]
    lines += [
        (f"{metric.name}: {metric.text} ({metric.caption}). {metric.comparison}.", "")
        for metric in list_metrics(report)
    ]
    lines += [
        (
            f"{row.device.title}: down for {row.reliability.unplanned_hours:,.0f} h, "
            f"{format_count(len(row.reliability.faults), 'fault')}, "
            f"{format_percent(row.reliability.availability, 1)} available.",
            "",
        )
        for row in report.devices[:_MAX_LISTED_DEVICES]
        if row.reliability.unplanned_hours or row.reliability.faults
    ]
    title = f"Equipment report, {time_formatter.format_date_range(month)}"
    return NewAlert(target_name, "report", 0, title, lines, fields)


def build_report_files(connection: Connection, fields: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the printable report and the workbook by file name. `fields` are those of `build_report_alert`."""
    from monitor.transfer.period_report import build_report_workbook, render_period_report  # slow to import

    time_formatter = TimeFormatter(get_site_settings(connection).timezone)
    month = time_formatter.get_month_span(date.fromisoformat(f"{fields['month']}-01"))
    report, stem = build_period_report(connection, month, fields["area"]), f"Equipment-report-{fields['month']}"
    return {
        f"{stem}.html": render_period_report(connection, report, time_formatter).encode(),
        f"{stem}.xlsx": build_report_workbook(connection, report, time_formatter),
    }

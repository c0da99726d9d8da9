"""A report's headline figures as text, for the page, the printable report, the workbook and the monthly mail."""

from dataclasses import dataclass, replace
from typing import Literal

from monitor.core.enums import State
from monitor.core.formatting import format_count, format_percent
from monitor.reports.period import PeriodFigures, PeriodReport


@dataclass(frozen=True)
class Metric:
    name: str
    value: float | None  # None for a ratio whose denominator is zero
    caption: str
    unit: Literal["count", "hours", "ratio"] = "count"
    previous_value: float | None = None  # also None if the previous period was not monitored
    decimals: int = 0  # of a ratio's percentage

    @property
    def text(self) -> str:
        return self._format_value(self.value)

    @property
    def comparison(self) -> str:
        previous_text = self._format_value(self.previous_value)
        if self.previous_value is None:
            return "Nothing to compare with"
        if self.value is None:
            return f"{previous_text} before"
        if self.text == previous_text:
            return "Same as before"
        return f"{'↑' if self.value > self.previous_value else '↓'} from {previous_text}"

    def _format_value(self, value: float | None) -> str:
        if value is None or self.unit == "ratio":
            return format_percent(value, self.decimals)
        return f"{value:,.0f} h" if self.unit == "hours" else f"{value:,.0f}"


def list_metrics(report: PeriodReport) -> list[Metric]:
    metrics = _list_period_metrics(report.current)
    if not report.is_comparable:
        return metrics
    pairs = zip(metrics, _list_period_metrics(report.previous), strict=True)
    return [replace(metric, previous_value=previous_metric.value) for metric, previous_metric in pairs]


def _list_period_metrics(figures: PeriodFigures) -> list[Metric]:
    reliability, counts, state_hours = figures.reliability, figures.counts, figures.reliability.state_hours
    origins = [fault.origin for fault in reliability.faults]
    origin_texts = {"event": "confirmed in events", "repeat": "as repeats in cases", "label": "missed by the monitor"}
    fault_caption = ", ".join(
        f"{origins.count(origin):,} {text}" for origin, text in origin_texts.items() if origin in origins
    )
    case_count = len(figures.warning_hours)
    warning_caption = (
        f"median of {format_count(case_count, 'case')}" if case_count else "No case was repaired or stopped"
    )
    return [
        Metric(
            "Availability",
            reliability.availability,
            f"of {reliability.observed_hours:,.0f} device hours",
            "ratio",
            decimals=1,
        ),
        Metric(
            "Downtime", reliability.unplanned_hours, f"unplanned; {reliability.planned_hours:,.0f} h planned", "hours"
        ),
        Metric("Faults", len(origins), fault_caption or "none is confirmed"),
        Metric("Fault hours", reliability.fault_hours, "running or stopped", "hours"),
        Metric("Open cases", len(figures.open_case_ids), "not repaired by the period's end"),
        Metric("Warning time", figures.median_warning_hours, warning_caption, "hours"),
        Metric("Events", counts.events, f"{counts.events - counts.reviewed:,} still to review"),
        _build_ratio("Reviewed the same day", counts.same_day, counts.due, "live events", "No live event was due"),
        _build_ratio("False alarms", counts.false_alarms, counts.decided, "decided events", "No event is decided yet"),
        _build_ratio("Hours monitored", state_hours[State.SCORED], state_hours.sum(), "device hours", "No data"),
    ]


def _build_ratio(name: str, numerator: float, denominator: float, noun: str, empty_caption: str) -> Metric:
    if not denominator:
        return Metric(name, None, empty_caption, "ratio")
    return Metric(name, float(numerator / denominator), f"{numerator:,.0f} of {denominator:,.0f} {noun}", "ratio")

"""The dashboard's charts over time: a device's history, also around one event, and a preview of an upload."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.core.enums import Kind, Status
from monitor.core.local_time import TimeFormatter
from monitor.core.time import HOUR, Span
from monitor.ingest.preview import SignalPreview
from monitor.pipeline.events.models import Finding
from monitor.review.context import DeviceContext, read_device_context
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.events import list_findings
from monitor.storage.label_queries import LabelFilter, list_newest_labels
from monitor.web.charts.comparisons import ComparisonPanelBuilder
from monitor.web.charts.context import build_context_panels
from monitor.web.charts.downsampling import find_isolated_points, select_chart_points, to_json_values
from monitor.web.charts.figure import BLUE, Panel, PlotlyJson, build_figure
from monitor.web.charts.options import MAX_CHART_SIGNALS, ChartOptions
from monitor.web.charts.panels import index_to_epoch_seconds
from monitor.web.charts.scores import ScorePanelBuilder
from monitor.web.expected_values import is_spread_detector

_MAX_BARS = 400  # of events, and of labels
_MAX_SHADED_EVENTS = 40
_PREVIEW_MARKER_LIMIT = 100  # a preview with fewer points draws a marker for each
_PRIMARY_SIGNAL_HEIGHT, _SIGNAL_HEIGHT, _PREVIEW_HEIGHT = 140, 84, 70  # pixels


@dataclass(frozen=True)
class Chart:
    span: Span
    figure: PlotlyJson
    is_raw: bool  # whether it shows raw readings instead of each step's minimum and maximum
    events: list[StoredEvent]  # in the span, newest first
    findings: list[Finding]  # in the span, oldest first
    context: DeviceContext | None = None


def build_device_chart(
    connection: Connection,
    device: Device,
    span: Span,
    time_formatter: TimeFormatter,
    options: ChartOptions,
    event: StoredEvent | None = None,
) -> Chart:
    """Chart the signals below the device's events, labels and context, and above its scores.

    With `event`, only that one is shaded, and each of its signals is drawn against the detector that flagged it.
    """
    builder = ComparisonPanelBuilder(connection, device, span, options)
    events, findings = _read_events_and_findings(connection, device, span)
    labels = None if event else list_newest_labels(connection, LabelFilter([device.id], overlapping=span), _MAX_BARS)
    context, focus = read_device_context(connection, device.id, span), (event.start, event.end) if event else None
    detector_by_signal = {entry["signal"]: entry.get("detector") for entry in (event.signals if event else ())}

    panels = [builder.build_timeline_panel(events, labels), *build_context_panels(context, span)]
    for signal in options.signals[:MAX_CHART_SIGNALS]:
        detector = options.explaining_detector or detector_by_signal.get(signal)
        is_primary = event is not None and signal == options.signals[0]
        height = _PRIMARY_SIGNAL_HEIGHT if is_primary else _SIGNAL_HEIGHT
        panels += builder.build_compared_panels(
            signal, height, detector, focus if signal in detector_by_signal else None
        )
        if is_primary and detector and is_spread_detector(detector):
            panels.append(builder.build_spread_panel(signal, _SIGNAL_HEIGHT, detector))
    if options.explaining_detector:
        panels.append(builder.build_contribution_panel(options.explaining_detector))
    panels += ScorePanelBuilder(connection, device, span).build_score_panels(findings, focus, options.unfolds_detectors)
    queued_spans = [(other.start, other.end) for other in events if other.status != Status.SET_ASIDE]
    figure = build_figure(panels, span, time_formatter, [focus] if focus else queued_spans[:_MAX_SHADED_EVENTS])
    return Chart(span, figure, builder.is_raw, events, findings, context)


def list_findings_without_event(chart: Chart) -> list[Finding]:
    """Return the chart's findings that overlap no process event, newest first."""
    process_events = [event for event in chart.events if event.kind == Kind.PROCESS]
    return [
        finding
        for finding in reversed(chart.findings)
        if not any(event.start < finding.end and finding.start < event.end for event in process_events)
    ]


def _read_events_and_findings(
    connection: Connection, device: Device, span: Span
) -> tuple[list[StoredEvent], list[Finding]]:
    events = list_newest_events(connection, EventFilter(device_ids=[device.id], overlapping=span), _MAX_BARS)
    return events, list_findings(connection, device.id, *span)


def build_preview_chart(previews: Sequence[SignalPreview], time_formatter: TimeFormatter) -> Chart:
    start = min(preview.first for preview in previews).to_pydatetime()
    end = max(preview.last for preview in previews).to_pydatetime()
    span = start, max(end, start + HOUR)
    figure = build_figure([_build_preview_panel(preview) for preview in previews], span, time_formatter)
    return Chart(span, figure, is_raw=True, events=[], findings=[])


def _build_preview_panel(preview: SignalPreview) -> Panel:
    seconds, values = index_to_epoch_seconds(preview.sample.index), np.asarray(preview.sample, np.float64)
    # The sample is downsampled, and so unevenly spaced: a gap is a step above 3 × the 90th percentile of its steps.
    max_step_seconds = 3 * float(np.quantile(np.diff(seconds), 0.9)) if len(seconds) > 1 else 0
    indices = select_chart_points(seconds, values, max_step_seconds)
    needs_markers = len(values) < _PREVIEW_MARKER_LIMIT or len(find_isolated_points(indices))
    trace = {
        "mode": "lines+markers" if needs_markers else "lines",
        "x": to_json_values(seconds, indices),
        "y": to_json_values(values, indices),
        "marker": {"size": 4},
        "line": {"color": BLUE, "width": 1.2},
    }
    return Panel(preview.signal, _PREVIEW_HEIGHT, [trace], preview.unit, preview.device)

"""All that is known about one case, for its page and for a sheet of one printed page."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from monitor.core.downsampling import downsample_min_max
from monitor.core.formatting import format_title
from monitor.core.local_time import TimeFormatter
from monitor.core.names import get_hourly_name
from monitor.core.time import DAY, Span, get_current_time
from monitor.pipeline.events.descriptions import SignalName, get_signal_names
from monitor.review.recovery import MIN_RECOVERY_STEPS, Recovery, assess_recovery
from monitor.review.verdicts import list_event_labels
from monitor.storage.cases import Case, get_case_events
from monitor.storage.database import Connection
from monitor.storage.devices import get_device_by_id, get_signal_units
from monitor.storage.event_queries import StoredEvent
from monitor.storage.series import read_series
from monitor.storage.settings import get_device_settings
from monitor.transfer.templating import create_template_environment

_CHART_MARGIN = 14 * DAY
_PLOT_WIDTH, _PLOT_HEIGHT = 1000, 100  # the `viewBox` in case_sheet.html


@dataclass(frozen=True)
class CaseSheet:
    case: Case
    events: list[StoredEvent]
    recovery: Recovery | None
    signal_names: dict[str, SignalName]
    notes: list[tuple[datetime, str, str]]  # the time, author and text of each verdict and change, oldest first
    step_hours: float
    min_recovery_steps: int = MIN_RECOVERY_STEPS

    @property
    def span(self) -> Span | None:
        """The time of its events and its repair, with a margin."""
        if not self.events:
            return None
        end = max(self.case.repaired_at or self.events[0].end, *(event.end for event in self.events))
        return self.events[0].start - _CHART_MARGIN, end + _CHART_MARGIN


@dataclass(frozen=True)
class _SignalPlot:
    title: str
    unit: str
    span: Span
    low: float
    high: float
    path: str  # SVG path data
    shaded_ranges: list[tuple[float, float]]


def read_case_sheet(connection: Connection, case: Case) -> CaseSheet:
    events = get_case_events(connection, [case])[case.id]
    notes = [(datetime.fromisoformat(entry["time"]), entry["author"], entry["text"]) for entry in case.history]
    for event in events:
        for label in list_event_labels(connection, event) if event.verdict else []:
            texts = [f"Event {event.id}: {format_title(label.verdict)}", label.cause, label.note, label.fix]
            notes.append((label.created_at, label.author, ". ".join(filter(None, texts))))
    settings, units = get_device_settings(connection, case.device_id), get_signal_units(connection, case.device_id)
    recovery = assess_recovery(connection, case, events)
    return CaseSheet(
        case, events, recovery, get_signal_names(settings, units), sorted(notes), settings.step_minutes / 60
    )


def render_case_sheet(connection: Connection, case: Case, time_formatter: TimeFormatter) -> str:
    """Render one self-contained HTML file, without scripts or links."""
    sheet = read_case_sheet(connection, case)
    template = create_template_environment().get_template("case_sheet.html")
    return template.render(
        sheet=sheet,
        plot=_plot_leading_signal(connection, sheet),
        time_formatter=time_formatter,
        created_at=get_current_time(),
        with_links=False,
    )


def _plot_leading_signal(connection: Connection, sheet: CaseSheet) -> _SignalPlot | None:
    signal = next((signal for signal in sheet.case.signals if signal in sheet.signal_names), None)
    if signal is None or sheet.span is None:
        return None
    device, (start, end) = get_device_by_id(connection, sheet.case.device_id), sheet.span
    frame = read_series(connection, device, get_hourly_name(), start, end)
    values = frame.reindex(columns=[signal])[signal].dropna()
    if values.empty:
        return None

    def to_x(time: datetime) -> float:
        return round(_PLOT_WIDTH * (time - start) / (end - start), 1)

    x_values, low, high = np.array([to_x(time) for time in values.index]), float(values.min()), float(values.max())
    y_values = _PLOT_HEIGHT * (high - values.to_numpy(np.float64)) / (high - low or 1)
    indices = downsample_min_max(x_values, y_values, _PLOT_WIDTH)
    path = "M" + "L".join(f"{x_values[index]} {y_values[index]:.1f}" for index in indices)
    name, shaded_ranges = sheet.signal_names[signal], [(to_x(event.start), to_x(event.end)) for event in sheet.events]
    return _SignalPlot(name.label, name.unit, (start, end), low, high, path, shaded_ranges)

"""Builds chart panels from a device's stored readings, hourly values, scores, events and labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, find_runs
from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, State, Status
from monitor.core.formatting import format_number, format_title
from monitor.core.models import Label
from monitor.core.names import STARTS, get_contributions_name, get_expected_name, get_hourly_name
from monitor.core.time import Span
from monitor.pipeline.preprocessing.spreads import compute_spreads
from monitor.pipeline.registry import DETECTOR_SPECS, get_detector_title
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import StoredEvent
from monitor.storage.hourly_states import read_hourly_states
from monitor.storage.readings import read_readings
from monitor.storage.settings import get_device_settings
from monitor.storage.state_codes import STATE_UNIT, describe_state_codes, get_state_texts
from monitor.web.charts.downsampling import (
    GAP_INDEX,
    PointIndices,
    find_isolated_points,
    select_chart_points,
    split_band_outlines,
    to_json_values,
)
from monitor.web.charts.figure import AMBER, BLUE, GREY, RED, VIOLET, LaneBar, Panel, PlotlyJson, with_opacity
from monitor.web.expected_values import SeriesReader
from monitor.web.site import get_signal_display_names

_MAX_RAW_STEPS = 72  # a longer span shows each step's minimum and maximum instead of raw readings
_MAX_CONTRIBUTION_LANES = 5
_MAX_TOOLTIP_NOTE_LENGTH = 200
_TIMELINE_LANE_HEIGHT, _CONTRIBUTION_LANE_HEIGHT = 21, 40  # pixels
# As fractions of a lane's height: the distance from its top to its zero line, and the height of the highest value.
_LANE_BASELINE, _CONTRIBUTION_HEIGHT = 0.97, 0.5
_SEPARATOR_COLOR = with_opacity(GREY, 0.5)
_DASHED = "5px,3px"


class PanelBuilder:
    """Builds the panels of one device over one span, and reads each stored series at most once."""

    def __init__(self, connection: Connection, device: Device, span: Span) -> None:
        self._connection, self._device, self._span = connection, device, span
        self.settings = get_device_settings(connection, device.id)
        self.signal_names = get_signal_display_names(connection, device.id)
        self.is_raw = span[1] - span[0] <= _MAX_RAW_STEPS * device.step
        self._series = SeriesReader(connection, device, span)
        self._step_seconds = device.step.total_seconds()
        # An hourly value is drawn at the middle of its step.
        self._midpoints = (
            index_to_epoch_seconds(self._series.read_frame(get_hourly_name()).index) + self._step_seconds / 2
        )

    def build_signal_panel(self, signal: str, height: int, preferred_detector: str | None = None) -> Panel:
        """Plot a signal with its fixed limits and its expected values.

        The expected values are those of `preferred_detector`, or else of the first voter that has any.
        """
        name, means = self.signal_names[signal], self._series.read_column(get_hourly_name(), signal)
        comparison = self._series.compare_with_expected(signal, (preferred_detector, *self.settings.voters))
        unit = comparison.format_unit(name.unit)
        if comparison.is_rate:
            traces, subtitles = self._build_line(comparison.values, "Rise", unit, BLUE), ["rise per hour"]
        else:
            background = self._build_raw_line(signal, unit) if self.is_raw else self._build_range_band(signal)
            traces, subtitles = background + self._build_line(means, "Mean", unit, BLUE), []
        if comparison.detector:
            traces = self._build_line(comparison.expected, "Predicted", unit, VIOLET, _DASHED) + traces
            subtitles.append(f"against {DETECTOR_SPECS[comparison.detector].baseline_text}")
        if name.unit == STATE_UNIT:
            codes = self._series.read_column(get_hourly_name("last"), signal)
            subtitles.append(describe_state_codes(codes, get_state_texts(self._connection)))
        limits = self.settings.get_signal(signal).limits
        for limit in (limits.low, limits.high):
            if limit is not None:
                subtitles.append(f"limit {format_number(limit, 5)} {name.unit}")
                if not comparison.is_rate:  # a limit applies to the readings, not to their rate
                    traces.append(self._build_horizontal_line(limit, RED))
        return Panel(name.label, height, traces, unit, ", ".join(subtitles) if np.isfinite(means).any() else "no data")

    def build_spread_panel(self, signal: str, height: int, detector: str) -> Panel:
        """Plot each step's spread, or a cycling device's starts, against what `detector` expected."""
        name = self.signal_names[signal]
        spreads = compute_spreads(
            *self._read_extremes(signal), self._series.read_column(get_hourly_name("last"), signal)
        )
        title, unit, subtitle = "Movement", name.unit, "movement between readings"
        if np.isfinite(starts := self._series.read_column(STARTS, signal)).any():
            spreads, title, unit, subtitle = starts, "Starts", "", "starts an hour"
        expected = self._series.read_column(get_expected_name(detector), signal)
        traces = self._build_line(spreads, title, unit, BLUE)
        traces += self._build_line(expected, "Usual", unit, VIOLET, _DASHED)
        return Panel(name.label, height, traces, unit, f"{subtitle}, against the usual")

    def get_contributions(self, detector: str) -> pd.DataFrame:
        """Split score / threshold among the signals: a column for each contributing signal, largest total first.

        Contributions are stored only for steps with a raised score, so all other rows are zero.
        """
        stored_contributions = self._series.read_frame(get_contributions_name(detector)).fillna(0)
        ratios = np.nan_to_num(
            self._series.read_column(detector, "score") / self._series.read_column(detector, "threshold")
        )
        contributions = stored_contributions.mul(ratios / np.maximum(stored_contributions.sum(axis=1), 1), axis=0)
        totals = contributions.sum().sort_values(ascending=False, kind="stable")
        return contributions[[signal for signal in totals.index[totals > 0] if signal in self.signal_names]]

    def build_contribution_panel(self, detector: str) -> Panel:
        """Plot a lane for each of the top contributing signals, with its fraction of each step's score."""
        contributions, title = self.get_contributions(detector), "Contributions to the score"
        if contributions.empty:
            subtitle = f"{get_detector_title(detector)} was calm here, or gave no scores"
            return Panel(title, 0, subtitle=subtitle, lanes=[""])
        step_totals = contributions.sum(axis=1)
        lane_titles, traces = [], []
        for lane, signal in enumerate(contributions.columns[:_MAX_CONTRIBUTION_LANES]):
            signal_title = self.signal_names[signal].label
            fractions = (contributions[signal] / step_totals).fillna(0).to_numpy()
            indices = self._select_points(fractions)
            y_values = _CONTRIBUTION_HEIGHT * fractions - lane - _LANE_BASELINE
            percentages = to_json_values(np.round(100 * fractions), indices)
            traces += [
                self._build_horizontal_line(-lane - _LANE_BASELINE, _SEPARATOR_COLOR, "solid"),
                _build_trace(self._midpoints, y_values, indices, VIOLET, 1)
                | self._build_tooltip_meta(signal_title, "%", values=percentages)
                | {"fill": "tonexty", "fillcolor": with_opacity(VIOLET, 0.35)},  # down to the preceding line
            ]
            lane_titles.append(f"{signal_title}: {contributions[signal].sum() / step_totals.sum():.0%}")
        return Panel(
            title,
            _CONTRIBUTION_LANE_HEIGHT * len(lane_titles),
            traces,
            subtitle=f"{get_detector_title(detector)}, in the hours when its score is raised",
            lanes=lane_titles,
            lane_titles_inside=True,
        )

    def build_timeline_panel(self, events: Sequence[StoredEvent], labels: Sequence[Label] | None = None) -> Panel:
        """Plot lanes for `events`, for `labels` unless it is None, and for the states of unscored steps."""
        lanes: dict[str, list[LaneBar]] = {}
        for kind in sorted({event.kind for event in events}, reverse=True):  # events of different kinds can overlap
            lanes[format_title(kind)] = [_build_event_bar(event, len(lanes)) for event in events if event.kind == kind]
        if labels is not None:
            lanes["Labels"] = [_build_label_bar(label, len(lanes)) for label in labels]
        lanes["Skipped"] = self._build_state_bars(len(lanes))
        bars = [bar for lane_bars in lanes.values() for bar in lane_bars]
        return Panel("", _TIMELINE_LANE_HEIGHT * len(lanes), lanes=list(lanes), bars=bars)

    def _build_state_bars(self, lane: int) -> list[LaneBar]:
        states, step = read_hourly_states(self._connection, self._device, *self._span), self._device.step
        origin, state_codes = states.index[0].to_pydatetime(), states.to_numpy()
        is_analysed = self._midpoints < (self._device.latest_hour or origin).timestamp()
        return [
            LaneBar((origin + start * step, origin + stop * step), lane, GREY, state.label, format_title(state.label))
            for state in State
            if state is not State.SCORED
            for start, stop in find_runs((state_codes == state) & is_analysed).tolist()
        ]

    def _read_extremes(self, signal: str) -> tuple[Floats, Floats]:
        return self._series.read_column(get_hourly_name("low"), signal), self._series.read_column(
            get_hourly_name("high"), signal
        )

    def _select_points(self, values: Floats) -> PointIndices:
        return select_chart_points(self._midpoints, values, 1.5 * self._step_seconds)

    def _build_raw_line(self, signal: str, unit: str) -> list[PlotlyJson]:
        readings = read_readings(self._connection, self._device.name, signal, *self._span)
        seconds = index_to_epoch_seconds(readings.index)
        intervals = np.diff(seconds)
        median_interval = float(np.median(intervals)) if len(intervals) else self._step_seconds
        if len(intervals) and intervals.min() == median_interval == self._step_seconds:
            return []  # with one reading a step, this line would duplicate the means, half a step earlier
        values = np.asarray(readings, np.float64)
        traces = _build_line_traces(seconds, values, median_interval, with_opacity(BLUE, 0.55), 1)
        traces[0] |= self._build_tooltip_meta("Reading", unit)
        return traces

    def _build_line(self, values: Floats, name: str, unit: str, color: str, dash: str = "solid") -> list[PlotlyJson]:
        """Return the traces for this device's `values`. A subclass may smooth them."""
        return self._build_step_line(values, name, unit, color, dash)

    def _build_step_line(
        self, values: Floats, name: str, unit: str, color: str, dash: str = "solid"
    ) -> list[PlotlyJson]:
        """Return the traces for one value per step. `name` and `unit` appear in the tooltip."""
        traces = _build_line_traces(self._midpoints, values, self._step_seconds, color, 1.6, dash)
        traces[0] |= self._build_tooltip_meta(name, unit)
        return traces

    def _build_range_band(self, signal: str) -> list[PlotlyJson]:
        """Fill the area between each step's minimum and maximum, so that a spike is visible at any zoom level."""
        minima, maxima = self._read_extremes(signal)
        outlines = split_band_outlines(self._select_points(minima), self._select_points(maxima))
        # One trace draws both edges, from the concatenation of `maxima` and `minima`.
        indices = np.concatenate(
            [edge for upper, lower in outlines for edge in (upper, lower + len(maxima), [GAP_INDEX])]
        )
        seconds, values = np.tile(self._midpoints, 2), np.concatenate([maxima, minima])
        trace = _build_trace(seconds, values, indices, with_opacity(BLUE, 0.25), 0.6)
        return [trace | {"fill": "toself", "fillcolor": with_opacity(BLUE, 0.18)}]

    def _build_horizontal_line(self, y: float, color: str, dash: str = "dot") -> PlotlyJson:
        line = {"color": color, "width": 1, "dash": dash}
        return {"mode": "lines", "x": [time.timestamp() for time in self._span], "y": [y, y], "line": line}

    def _build_tooltip_meta(self, name: str, unit: str, **tooltip_values: list[float | None]) -> PlotlyJson:
        """Return the `meta` that puts a trace in the tooltip. chart.js shows `tooltip_values` instead of its y."""
        return {"meta": {"name": name, "unit": unit, "maxDistance": self._step_seconds / 2, **tooltip_values}}


def index_to_epoch_seconds(times: pd.Index) -> Floats:
    return np.asarray(times.to_numpy("M8[us]").view(np.int64) / 1e6)


def _build_line_traces(
    seconds: Floats, values: Floats, interval_seconds: float, color: str, width: float, dash: str = "solid"
) -> list[PlotlyJson]:
    """Return a line that breaks where a point is missing, and then markers if it has isolated points."""
    indices = select_chart_points(seconds, values, 1.9 * interval_seconds)
    traces = [_build_trace(seconds, values, indices, color, width, dash)]
    if len(isolated_indices := find_isolated_points(indices)):
        markers = {"mode": "markers", "marker": {"size": 4, "color": color}}
        traces.append(_build_trace(seconds, values, isolated_indices, color, width) | markers)
    return traces


def _build_trace(
    seconds: Floats, values: Floats, indices: PointIndices, color: str, width: float, dash: str = "solid"
) -> PlotlyJson:
    line = {"color": color, "width": width, "dash": dash}
    return {"mode": "lines", "x": to_json_values(seconds, indices), "y": to_json_values(values, indices), "line": line}


def _build_event_bar(event: StoredEvent, lane: int) -> LaneBar:
    text = f"#{event.id} {'Disputed' if event.disputed else format_title(event.verdict or event.status)}"
    color = AMBER if event.status == Status.CANDIDATE else RED if event.verdict in CONFIRMING_VERDICTS else GREY
    suppression_reason = f" ({event.set_aside})" if event.set_aside else ""
    tooltip = f"{text}{suppression_reason}: {event.sentence}"
    return LaneBar((event.start, event.end), lane, color, text, tooltip, f"review?event={event.id}")


def _build_label_bar(label: Label, lane: int) -> LaneBar:
    text = format_title(label.verdict)
    color = RED if label.verdict in CONFIRMING_VERDICTS else BLUE if label.verdict in ACCEPTING_VERDICTS else GREY
    tooltip = f"{text}, by {label.author}" + (f": {label.note[:_MAX_TOOLTIP_NOTE_LENGTH]}" if label.note else "")
    return LaneBar((label.start, label.end), lane, color, text, tooltip, f"labels?label={label.id}")

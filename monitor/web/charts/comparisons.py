"""Panels that compare a signal: with other devices, with an earlier period, and with its predicted values."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Mask, select_columns
from monitor.core.enums import State
from monitor.core.formatting import format_duration, format_number
from monitor.core.time import DAY, Span, ceil_time, floor_time
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.outputs import read_model_input
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.hourly_states import read_hourly_states
from monitor.storage.series import read_series
from monitor.web.charts.figure import GREEN, GREY, VIOLET, Panel, PlotlyJson, with_opacity
from monitor.web.charts.options import ChartOptions
from monitor.web.charts.panels import PanelBuilder

_RESIDUAL_HEIGHT = 56  # pixels
_OUTLIER_FRACTION = 0.005  # of a trace's points at each end, and at least one, may lie outside the axis
_MAX_AXIS_RATIO = 3  # to the range without outliers, before they are cut off
_AXIS_MARGIN = 0.15


def read_detector_input(connection: Connection, device: Device, span: Span) -> pd.DataFrame:
    """Return each signal's hourly mean or, for a counter, its rate."""
    return read_model_input(SeriesCache(partial(read_series, connection, device), span[1], device.step), span)


class ComparisonPanelBuilder(PanelBuilder):
    def __init__(self, connection: Connection, device: Device, span: Span, options: ChartOptions) -> None:
        super().__init__(connection, device, span)
        self._options = options
        grid_span = floor_time(span[0], device.step), ceil_time(span[1], device.step)
        self._values = read_detector_input(connection, device, grid_span)
        self._is_running = self._mask_running_steps(device, grid_span)
        overlays = [
            (other.title, with_opacity(GREY, 0.75), other, grid_span)
            for other in options.other_devices
            if other.step == device.step
        ]
        if offset := options.earlier_offset:
            overlays.append(
                (f"{format_duration(offset)} earlier", GREEN, device, (grid_span[0] - offset, grid_span[1] - offset))
            )
        # (name, color, values on this chart's steps, which of them are running)
        self._overlays = [
            (
                name,
                color,
                read_detector_input(connection, source, source_span),
                self._mask_running_steps(source, source_span),
            )
            for name, color, source, source_span in overlays
        ]

    def build_compared_panels(self, signal: str, height: int, detector: str | None, focus: Span | None) -> list[Panel]:
        """Return the signal's panel with the overlays, and its residuals if they are selected.

        The axis always includes the hourly values in `focus`.
        """
        panel = self.build_signal_panel(signal, height, detector)
        overlay_traces = [
            trace
            for name, color, values, is_running in self._overlays
            if signal in values
            for trace in self._build_step_line(
                self._smooth_values(values[signal].to_numpy(np.float64), is_running), name, panel.unit, color
            )
        ]
        panels = [replace(panel, traces=overlay_traces + panel.traces)]
        if self._options.shows_residuals:
            panels += self._build_residual_panels(signal, panel.unit, detector)
        return [_cut_off_outliers(panel, focus) for panel in panels]

    def _build_line(self, values: Floats, name: str, unit: str, color: str, dash: str = "solid") -> list[PlotlyJson]:
        return self._build_step_line(self._smooth_values(values, self._is_running), name, unit, color, dash)

    def _build_range_band(self, signal: str) -> list[PlotlyJson]:
        return super()._build_range_band(signal) if self._options.shows_range else []

    def _mask_running_steps(self, device: Device, span: Span) -> Mask | None:
        """Return None unless the lines are smoothed."""
        if not self._options.is_smoothed:
            return None
        return ~np.isin(read_hourly_states(self._connection, device, *span), (State.OFF, State.STARTING))

    def _smooth_values(self, values: Floats, is_running: Mask | None) -> Floats:
        if is_running is None:
            return values
        running_values = pd.Series(np.where(is_running, values, np.nan))
        return running_values.rolling(DAY // self._device.step, min_periods=1, center=True).mean().to_numpy()

    def _build_residual_panels(self, signal: str, unit: str, preferred_detector: str | None) -> list[Panel]:
        comparison = self._series.compare_with_expected(signal, (preferred_detector, *self.settings.voters))
        if comparison.detector:
            residuals: Floats = select_columns(self._values, [signal])[:, 0] - comparison.expected
            traces = [self._build_horizontal_line(0, GREY), *self._build_line(residuals, "Residual", unit, VIOLET)]
            return [Panel("Residual", _RESIDUAL_HEIGHT, traces, unit, "actual less predicted")]
        return []


def _cut_off_outliers(panel: Panel, focus: Span | None) -> Panel:
    """Fix the axis to the bulk of the values if a few others would flatten it, and name those in the subtitle."""
    traces = [trace for trace in panel.traces if any(y is not None for y in trace["y"])]
    if not traces:
        return panel
    all_values = np.concatenate([np.array(trace["y"], float) for trace in traces])
    kept_values = np.concatenate([_select_bulk(trace, focus) for trace in traces])
    lowest, highest, low, high = np.nanmin(all_values), np.nanmax(all_values), kept_values.min(), kept_values.max()
    if not 0 < _MAX_AXIS_RATIO * (high - low) < highest - lowest:
        return panel
    margin = _AXIS_MARGIN * (high - low)
    extreme = highest if highest - high > low - lowest else lowest
    subtitle = ", ".join(filter(None, [panel.subtitle, f"off the scale: {format_number(extreme)} {panel.unit}"]))
    return replace(panel, subtitle=subtitle, y_range=(float(low - margin), float(high + margin)))


def _select_bulk(trace: PlotlyJson, focus: Span | None) -> Floats:
    """Return the trace's values without its outliers. A limit's two points, and hourly values in `focus`, all stay."""
    seconds, values = np.array(trace["x"], float), np.array(trace["y"], float)
    ordered = np.sort(values[np.isfinite(values)])
    outlier_count = min(max(round(_OUTLIER_FRACTION * len(ordered)), 1), (len(ordered) - 1) // 2)
    bulk = ordered[outlier_count : len(ordered) - outlier_count]
    if focus is None or trace.get("meta", {}).get("name") in (None, "Reading"):
        return bulk
    in_focus = (seconds >= focus[0].timestamp()) & (seconds <= focus[1].timestamp()) & np.isfinite(values)
    return np.concatenate([bulk, values[in_focus]])

"""Stacks panels on one time axis, as Plotly JSON. Dicts are much faster to build than Plotly's Python objects."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span

PlotlyJson = dict[str, Any]

BLUE, VIOLET, GREY, AMBER, RED, GREEN = "#3580c4", "#8d7ad6", "#8492a6", "#e09a1a", "#dc4a3d", "#2e9e6b"
GRID_COLOR = "rgba(132,146,166,0.18)"
_AXIS_HEIGHT, _TITLE_HEIGHT, _PANEL_SPACING = 24, 22, 6  # pixels
_MARGIN = {"l": 74, "r": 14, "t": _AXIS_HEIGHT, "b": 2}
_CHART_WIDTH_CHARACTERS = 120  # of a narrow chart; decides whether a bar's text fits
_MAX_UNIT_LENGTH = 14


@dataclass(frozen=True)
class LaneBar:
    """A time span that is drawn as a bar in one lane of a panel."""

    span: Span
    lane: int
    color: str
    text: str = ""
    tooltip: str = ""
    href: str = ""


@dataclass(frozen=True)
class Panel:
    """One subplot. Its y axis is numeric, unless it has `lanes`: then lane n covers y from -n - 1 to -n."""

    title: str
    height: int  # pixels, without the title
    traces: list[PlotlyJson] = field(default_factory=list)
    unit: str = ""
    subtitle: str = ""
    lanes: Sequence[str] = ()  # their titles, from the top
    lane_titles_inside: bool = False
    bars: Sequence[LaneBar] = ()
    y_range: tuple[float, float] | None = None  # by default, that of the traces

    @property
    def title_height(self) -> int:
        return _TITLE_HEIGHT if self.title else 0


def build_figure(
    panels: Sequence[Panel], span: Span, time_formatter: TimeFormatter, shaded_spans: Sequence[Span] = ()
) -> PlotlyJson:
    """Return the input of chart.js: Plotly's `traces` and `layout`, and the `panels` and `zone` for tooltips."""
    plot_height = sum(panel.title_height + panel.height + _PANEL_SPACING for panel in panels)
    layout: PlotlyJson = {
        "height": plot_height + _MARGIN["t"] + _MARGIN["b"],
        "margin": _MARGIN | {"autoexpand": False},
        "showlegend": False,
        "barmode": "overlay",
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "xaxis": _build_time_axis(span, time_formatter),
        "shapes": [_build_shading(shaded_span) for shaded_span in shaded_spans],
        "annotations": [],
    }
    traces, hover_regions = [], []
    top = 0  # pixels below the time axis
    for number, panel in enumerate(panels, 1):
        axis_id = f"y{number}" if number > 1 else "y"
        top += panel.title_height
        domain = [1 - (top + panel.height) / plot_height, 1 - top / plot_height]
        y_axis = _build_y_axis(panel) | {"domain": domain, "anchor": "x", "zeroline": False}
        layout[axis_id.replace("y", "yaxis")] = y_axis
        layout["annotations"] += _build_titles(panel, axis_id, domain[1])
        traces += [trace | {"yaxis": axis_id} for trace in (_build_bar_trace(panel.bars, span), *panel.traces)]
        hover_regions.append(_build_hover_region(panel, axis_id, top + _AXIS_HEIGHT))
        top += panel.height + _PANEL_SPACING
    return {"traces": traces, "layout": layout, "panels": hover_regions, "zone": time_formatter.zone}


def with_opacity(hex_color: str, opacity: float) -> str:
    """Convert "#rrggbb" to "rgba(r,g,b,opacity)"."""
    return f"rgba({','.join(map(str, bytes.fromhex(hex_color[1:])))},{opacity})"


def escape_text(text: str) -> str:
    # Plotly interprets HTML tags. It does not decode &quot;, so quotes stay as they are.
    return html.escape(text, quote=False)


def _build_time_axis(span: Span, time_formatter: TimeFormatter) -> PlotlyJson:
    """The axis is linear in epoch seconds, because Plotly would show a date axis in the browser's time zone."""
    ticks = time_formatter.compute_ticks(span)
    return {
        "type": "linear",
        "range": [time.timestamp() for time in span],
        "tickvals": [time.timestamp() for time in ticks],
        "ticktext": list(ticks.values()),
        "tickangle": 0,
        "side": "top",
        "anchor": "free",
        "position": 1,
        "gridcolor": GRID_COLOR,
        "zeroline": False,
    }


def _build_y_axis(panel: Panel) -> PlotlyJson:
    if not panel.lanes:
        title = {"text": escape_text(panel.unit[:_MAX_UNIT_LENGTH]), "standoff": 4, "font": {"size": 12}}
        axis = {
            "type": "linear",
            "title": title,
            "nticks": 5,
            "gridcolor": GRID_COLOR,
            "exponentformat": "SI",
            "separatethousands": True,
        }
        return axis | {"range": panel.y_range} if panel.y_range else axis
    return {
        "type": "linear",
        "range": [-len(panel.lanes), 0],
        "showgrid": False,
        "showticklabels": not panel.lane_titles_inside,
        "tickvals": [-lane - 0.5 for lane in range(len(panel.lanes))],
        "ticktext": [f"{escape_text(title)} " for title in panel.lanes],
    }


def _build_titles(panel: Panel, axis_id: str, domain_top: float) -> list[PlotlyJson]:
    """Return the annotations for the panel's title, and for the titles inside its lanes."""
    left_aligned = {"xref": "paper", "x": 0, "xanchor": "left", "showarrow": False}
    annotations = []
    if panel.title:
        heading = f"<b>{escape_text(panel.title)}</b>  {escape_text(panel.subtitle)}"
        annotations.append(
            left_aligned
            | {"yref": "paper", "y": domain_top, "yanchor": "bottom", "text": heading, "font": {"size": 14}}
        )
    if panel.lane_titles_inside:
        annotations += [
            left_aligned | {"yref": axis_id, "y": -lane, "yanchor": "top", "text": escape_text(title)}
            for lane, title in enumerate(panel.lanes)
        ]
    return annotations


def _build_bar_trace(bars: Sequence[LaneBar], span: Span) -> PlotlyJson:
    """Return all bars as one trace, since a shape for each bar takes seconds to draw."""
    if not bars:  # Plotly omits an axis that has no trace
        return {"type": "scatter", "x": [None], "y": [None]}
    clipped_spans = [(max(bar.span[0], span[0]), min(bar.span[1], span[1])) for bar in bars]
    widths = [_CHART_WIDTH_CHARACTERS * (end - start) / (span[1] - span[0]) for start, end in clipped_spans]
    return {
        "type": "bar",
        "orientation": "h",
        "base": [start.timestamp() for start, _ in clipped_spans],
        "x": [(end - start).total_seconds() for start, end in clipped_spans],
        "y": [-bar.lane - 0.5 for bar in bars],
        "width": 0.84,
        "text": [
            escape_text(bar.text) if len(bar.text) < width else "" for bar, width in zip(bars, widths, strict=True)
        ],
        "constraintext": "none",
        "textfont": {"size": 12},
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "marker": {
            "color": [with_opacity(bar.color, 0.3) for bar in bars],
            "line": {
                "color": [with_opacity(bar.color, 0.9 if bar.href or bar.color == VIOLET else 0.2) for bar in bars],
                "width": 1,
            },
        },
    }


def _build_hover_region(panel: Panel, axis_id: str, top: int) -> PlotlyJson:
    """Return what chart.js needs to find the panel and the bar under the pointer. y is in pixels from the top."""
    lane_height = panel.height / max(len(panel.lanes), 1)
    bars = [
        {
            "start": bar.span[0].timestamp(),
            "end": bar.span[1].timestamp(),
            "y": top + (bar.lane + 0.5) * lane_height,
            "tooltip": bar.tooltip,
            "href": bar.href,
        }
        for bar in panel.bars
        if bar.tooltip
    ]
    return {"axis": axis_id, "bottom": top + panel.height + _PANEL_SPACING, "bars": bars}


def _build_shading(span: Span) -> PlotlyJson:
    start, end = (time.timestamp() for time in span)
    style = {"fillcolor": with_opacity(AMBER, 0.15), "line": {"width": 0}}
    return {"type": "rect", "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1, "layer": "below", **style}

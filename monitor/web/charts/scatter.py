"""One signal against another, with the points coloured by event, by period or by device."""

from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise
from typing import Literal

import numpy as np
import pandas as pd

from monitor.core.arrays import mask_spans
from monitor.core.enums import Status
from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span, ceil_time, floor_time
from monitor.pipeline.events.descriptions import SignalName
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.web.charts.comparisons import read_detector_input
from monitor.web.charts.figure import AMBER, BLUE, GREEN, GREY, GRID_COLOR, RED, VIOLET, PlotlyJson, escape_text

Coloring = Literal["event", "period", "device"]

_MAX_POINTS = 1_000  # of each colour
_PERIOD_COLORS = (BLUE, GREEN, AMBER, RED)
_HEIGHT = 400  # pixels

_PointGroup = tuple[str, str, pd.DataFrame]  # (name, color, steps × signals)


def build_scatter_figure(
    connection: Connection,
    devices: Sequence[Device],
    span: Span,
    axes: dict[str, SignalName],
    coloring: Coloring,
    event: StoredEvent | None,
    time_formatter: TimeFormatter,
) -> PlotlyJson:
    """Return the input of scatter.js. `axes` has the x and the y signal, and `devices` begins with the charted one."""
    device = devices[0]

    def read_points(source: Device) -> pd.DataFrame:
        grid_span = floor_time(span[0], source.step), ceil_time(span[1], source.step)
        return read_detector_input(connection, source, grid_span).reindex(columns=list(axes)).dropna()

    groups: list[_PointGroup]
    if coloring == "device":
        colors = cycle((GREY, GREEN, AMBER, VIOLET, RED))
        groups = [(other.title, color, read_points(other)) for other, color in zip(devices[1:], colors, strict=False)]
        groups.append((device.title, BLUE, read_points(device)))
    elif coloring == "period":
        groups = list(_group_by_period(read_points(device), span, time_formatter))
    else:
        event_filter = EventFilter([device.id], statuses=[Status.CANDIDATE, Status.REVIEWED], overlapping=span)
        events = [event] if event else list_newest_events(connection, event_filter)
        points = read_points(device)
        hours = pd.DatetimeIndex(points.index)
        in_event = mask_spans(hours, device.step, ((entry.start, entry.end) for entry in events))
        groups = [
            ("Other hours", BLUE, points[~in_event]),
            ("In this event" if event else "In events", RED, points[in_event]),
        ]

    x_axis, y_axis = (
        {
            "title": {"text": escape_text(f"{name.label}, {name.unit}".removesuffix(", "))},
            "gridcolor": GRID_COLOR,
            "zeroline": False,
            "automargin": True,
        }
        for name in axes.values()
    )
    layout = {
        "height": _HEIGHT,
        "margin": {"l": 74, "r": 14, "t": 30, "b": 44},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "itemsizing": "constant"},
        "showlegend": True,
        "xaxis": x_axis,
        "yaxis": y_axis,
    }
    return {"traces": [_build_trace(*group) for group in groups], "layout": layout}


def _group_by_period(points: pd.DataFrame, span: Span, time_formatter: TimeFormatter) -> Iterator[_PointGroup]:
    edges = [span[0] + (span[1] - span[0]) * index / len(_PERIOD_COLORS) for index in range(len(_PERIOD_COLORS) + 1)]
    for (start, end), color in zip(pairwise(edges), _PERIOD_COLORS, strict=True):
        yield f"From {time_formatter.format_time(start)}", color, points[(points.index >= start) & (points.index < end)]


def _build_trace(name: str, color: str, points: pd.DataFrame) -> PlotlyJson:
    """Of more than `_MAX_POINTS`, draw a seeded sample: every nth step would alias with a daily cycle."""
    sample = points.sample(_MAX_POINTS, random_state=0) if len(points) > _MAX_POINTS else points
    x_values, y_values = sample.to_numpy(np.float64).T.tolist()
    marker = {"color": color, "size": 5, "opacity": 0.6}
    return {"mode": "markers", "name": escape_text(name), "x": x_values, "y": y_values, "marker": marker}

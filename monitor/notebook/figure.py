"""`plot_detection`, which draws signals, scores and the threshold in one Plotly figure."""

from collections.abc import Hashable, Iterable
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import ArrayLike
from plotly.subplots import make_subplots

from monitor.core.arrays import Floats, Mask
from monitor.core.downsampling import downsample_min_max
from monitor.detectors import Detection, Series

_MAX_DEFAULT_SIGNALS = 8
_MAX_TRACE_POINTS = 10_000
_PANEL_HEIGHT_PIXELS = 130
_TRACE_STYLES: dict[str, dict[str, object]] = {
    "expected": {"line": {"color": "#aaaaaa", "width": 1}},
    "value": {"line": {"color": "#1f77b4", "width": 1}},
    "score": {"line": {"color": "#444444", "width": 1}},
    "threshold": {"line": {"color": "#ff7f0e", "width": 1}},
    "alarm": {"mode": "markers", "marker": {"color": "#d62728", "size": 5}},
}


def plot_detection(X: ArrayLike, detection: Detection, signals: str | Iterable[Hashable] | None = None) -> go.Figure:
    """Draw a panel for each signal of `X`, and one for the scores of `detection = detector.explain(X)`.

    `signals` selects columns by their labels. The default is the eight that contribute most to the alarms.
    """
    if not isinstance(detection, Detection):
        raise TypeError(f"detection must be the result of detector.explain(X): got a {type(detection).__name__}")
    values = Series.from_array(X).values
    if len(values) != len(detection.scores):
        raise ValueError(f"detection must be explain(X): it has {len(detection.scores)} steps, and X {len(values)}")
    labels = list(range(values.shape[1]) if detection.columns is None else detection.columns)
    has_other_labels = isinstance(X, pd.DataFrame) and detection.columns is not None and X.columns.tolist() != labels
    if has_other_labels or values.shape[1] != len(labels):
        raise ValueError(f"detection must be explain(X): X must have the columns {labels}, in that order")
    signals = [] if signals is None else [signals] if isinstance(signals, str) else list(signals)
    if unknown_signals := [signal for signal in signals if signal not in labels]:
        raise ValueError(f"signals must list columns of X, which has {labels}: got {unknown_signals}")
    columns = [labels.index(signal) for signal in signals] if signals else _select_columns(detection, len(labels))

    titles = [*(escape(str(labels[column]), quote=False) for column in columns), "Score"]  # Plotly renders HTML tags
    figure = make_subplots(len(titles), shared_xaxes=True, subplot_titles=titles, vertical_spacing=0.3 / len(titles))
    index = pd.RangeIndex(len(values)) if detection.index is None else detection.index
    if isinstance(index, pd.PeriodIndex):  # Plotly cannot serialize periods
        index = index.to_timestamp()

    def add_trace(name: str, row: int, trace_values: Floats, row_mask: Mask | None = None) -> None:
        rows = _downsample_rows(trace_values) if row_mask is None else np.flatnonzero(row_mask)
        is_first = all(trace.name != name for trace in figure.data)
        trace = go.Scatter(x=index[rows], y=trace_values[rows], name=name, legendgroup=name, showlegend=is_first)
        figure.add_trace(trace.update({"mode": "lines"} | _TRACE_STYLES[name]), row, 1)

    for row, column in enumerate(columns, 1):
        if detection.expected is not None:
            add_trace("expected", row, detection.expected[:, column])
        add_trace("value", row, values[:, column])
    add_trace("score", len(titles), detection.scores)
    add_trace("threshold", len(titles), detection.thresholds)
    add_trace("alarm", len(titles), detection.scores, detection.alarms)
    figure.update_annotations(font_size=12, x=0, xanchor="left")
    height = _PANEL_HEIGHT_PIXELS * (len(titles) + 1)
    return figure.update_layout(height=height, template="plotly_white", margin={"t": 40, "b": 40})


def _select_columns(detection: Detection, column_count: int) -> list[int]:
    totals = np.zeros(column_count)
    if detection.contributions is not None:
        totals = detection.contributions[detection.alarms].sum(axis=0)
    return sorted(np.argsort(-totals, kind="stable")[:_MAX_DEFAULT_SIGNALS].tolist())


def _downsample_rows(values: Floats) -> np.ndarray:
    """Return the rows that preserve the extremes of `values`, and the first NaN of each run, which breaks the line."""
    is_missing = np.isnan(values)
    valid_rows = np.flatnonzero(~is_missing)
    run_starts = np.flatnonzero(np.diff(is_missing.astype(int), prepend=0) == 1)
    return np.union1d(valid_rows[downsample_min_max(valid_rows, values[valid_rows], _MAX_TRACE_POINTS)], run_starts)

"""Reads states, detector input and detector output back from a `SeriesCache`."""

import numpy as np
import pandas as pd

from monitor.core import names
from monitor.core.arrays import Floats, reindex_columns, select_columns, to_frame
from monitor.core.enums import State
from monitor.core.names import get_contributions_name, get_expected_name, get_hourly_name
from monitor.core.time import Span
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.events.models import DetectorOutput
from monitor.pipeline.preprocessing.corrections import overlay_values
from monitor.pipeline.preprocessing.spreads import compute_spreads
from monitor.pipeline.registry import DetectorSpec

SCORE_COLUMNS = ["score", "threshold"]


def read_levels(series: SeriesCache, detector: str, span: Span) -> Floats:
    """Return score / threshold; NaN where the detector did not score."""
    columns, table = series.read_table(detector, *span)
    score, threshold = reindex_columns(table, columns, SCORE_COLUMNS, np.float64).T
    return np.asarray(score / threshold)


def read_states(series: SeriesCache, span: Span) -> np.ndarray:
    _, states = series.read_table(names.STATES, *span)
    return np.nan_to_num(states[:, 0], nan=State.NO_DATA) if states.size else np.full(len(states), State.NO_DATA)


def read_means(series: SeriesCache, span: Span) -> pd.DataFrame:
    """Return the hourly means without isolated bad readings."""
    return overlay_values(series.read(get_hourly_name(), *span), series.read(names.CORRECTIONS, *span))


def read_model_input(series: SeriesCache, span: Span) -> pd.DataFrame:
    """Return each signal as the detectors see it: its mean, a counter's rate, or a forward-filled reading."""
    return overlay_values(read_means(series, span), series.read(names.INPUTS, *span))


def read_detector_output(
    series: SeriesCache, detector: str, spec: DetectorSpec, span: Span, means: pd.DataFrame, model_input: pd.DataFrame
) -> DetectorOutput:
    """`means` and `model_input` are the results of `read_means` and `read_model_input`, which detectors share."""
    is_spread = spec.input_kind == "spreads"
    if is_spread:
        extremes = [series.read(get_hourly_name(statistic), *span) for statistic in ("low", "high", "last")]
        signals = model_input.columns.tolist()
        spreads = compute_spreads(*(select_columns(frame, signals) for frame in extremes))
        underived = to_frame(spreads, model_input.index, signals)
        actual = overlay_values(underived, series.read(names.STARTS, *span))
    else:
        actual, underived = model_input, means
    return DetectorOutput(
        detector,
        levels=read_levels(series, detector, span),
        contributions=series.read(get_contributions_name(detector), *span),
        actual=actual,
        expected=series.read(get_expected_name(detector), *span),
        baseline_text=(len(model_input.columns) == 1 and spec.single_signal_text) or spec.baseline_text,
        vote_rule=spec.vote_rule,
        is_spread=is_spread,
        underived=underived,
    )

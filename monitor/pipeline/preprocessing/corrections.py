"""Hourly means without the isolated bad readings that the data checks have found."""

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Mask, select_columns, shift_forward, to_frame
from monitor.core.enums import Problem
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.preprocessing.signal_types import SignalSeries


def mask_trimmed_hours(problems: np.ndarray, trimmed: Floats) -> Mask:
    """Mark the hours whose problem is an isolated reading, so that `trimmed` is the mean of the good ones."""
    is_isolated = (problems == Problem.DROPOUT) | (problems == Problem.SPIKE) | (problems == Problem.GLITCH)
    return np.asarray(is_isolated & (np.abs(trimmed) > 0))


def correct_means(series: SignalSeries, trimmed: Floats, problems: np.ndarray) -> Floats:
    """Return the hourly means without isolated bad readings.

    An hour's last reading is valid into the next hour, whose mean is therefore limited to its own readings' range.
    """
    follows_bad_reading = shift_forward(problems.astype(float)) >= Problem.DROPOUT
    means = np.where(follows_bad_reading, series.values.clip(series.low, series.high), series.values)
    return np.where(mask_trimmed_hours(problems, trimmed), trimmed, means)


def find_corrections(hourly: Hourly, problems: pd.DataFrame) -> pd.DataFrame:
    """Return the results of `correct_means` that differ from the mean, and NaN in the other hours."""
    signals = problems.columns.tolist()
    frames = hourly.mean, hourly.low, hourly.high, hourly.trimmed
    mean, low, high, trimmed = (select_columns(frame, signals) for frame in frames)
    corrected = correct_means(SignalSeries(mean, low, high), trimmed, problems.to_numpy())
    return to_frame(np.where(corrected == mean, np.nan, corrected), problems.index, signals)


def overlay_values(values: pd.DataFrame, replacements: pd.DataFrame) -> pd.DataFrame:
    """Return `values` with the entries of `replacements` that are not NaN. Both have the same hours."""
    signals = values.columns.tolist()
    table = select_columns(replacements, signals)
    return to_frame(np.where(np.isnan(table), values.to_numpy(), table), values.index, signals)

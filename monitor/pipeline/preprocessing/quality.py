"""Completeness of one signal's raw readings over a span, as the Data page shows it."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Mask, find_runs, select_columns
from monitor.core.enums import Problem
from monitor.core.time import EPOCH, Span

_MIN_GAP_INTERVALS = 3  # a gap is longer than this many local sampling intervals
_INTERVAL_WINDOW = 9  # readings on each side that give the local interval, so that a change of rate is no gap
_MIN_FROZEN_READINGS = 6
_MIN_FROZEN_DURATION = timedelta(hours=6)


@dataclass(frozen=True)
class Quality:
    readings: int  # with a value
    placeholders: int
    usual_step: timedelta | None  # the median sampling interval
    coverage: float  # the fraction of the span outside gaps
    gaps: list[Span]  # from when a value was due to the next value
    frozen: list[Span]


def summarize_quality(readings: pd.Series[float], span: Span) -> Quality:
    """Summarize sorted `readings` that lie in `span`. NaN is a placeholder."""
    seconds: Floats = readings.index.to_numpy("M8[us]").view(np.int64).astype(np.float64) / 1e6
    is_valid = readings.notna().to_numpy()
    values = np.asarray(readings, np.float64)[is_valid]
    gaps = _find_gaps(seconds, is_valid, span)
    return Quality(
        readings=len(values),
        placeholders=int((~is_valid).sum()),
        usual_step=timedelta(seconds=float(np.median(np.diff(seconds)))) if len(seconds) > 1 else None,
        coverage=1 - sum((end - start for start, end in gaps), timedelta()) / (span[1] - span[0]),
        gaps=gaps,
        frozen=_find_frozen_spans(seconds[is_valid], values),
    )


def list_bad_reading_hours(problems: pd.DataFrame, signal: str, step: timedelta) -> list[Span]:
    """List the hours in which the data checks rejected zeros, spikes or impossible values of `signal`."""
    hours = pd.DatetimeIndex(problems.index[select_columns(problems, [signal])[:, 0] >= Problem.DROPOUT])
    return [(hour, hour + step) for hour in hours.to_pydatetime()]


def _find_gaps(seconds: Floats, is_valid: Mask, span: Span) -> list[Span]:
    if is_valid.sum() < 2:
        return [span]
    intervals = pd.Series(np.diff(seconds))
    median_before = intervals.rolling(_INTERVAL_WINDOW, min_periods=3).median().shift()
    median_after = intervals[::-1].rolling(_INTERVAL_WINDOW, min_periods=3).median().shift()[::-1]
    expected = np.nan_to_num(np.fmax(median_before.to_numpy(), median_after.to_numpy()), nan=intervals.median())
    expected = np.append(expected, expected[-1])[is_valid]
    starts = np.insert(seconds[is_valid], 0, span[0].timestamp() - expected[0])
    ends, expected = np.append(seconds[is_valid], span[1].timestamp()), np.insert(expected, 0, expected[0])
    is_gap = ends - starts > _MIN_GAP_INTERVALS * expected
    return _to_spans((starts + expected)[is_gap], ends[is_gap])


def _find_frozen_spans(seconds: Floats, values: Floats) -> list[Span]:
    """Find long runs of one value. Binary signals and runs of zero are normally constant, and do not count."""
    if np.isin(values, (0, 1)).all():
        return []
    first, last = find_runs((np.diff(values) == 0) & (values[1:] != 0)).T
    is_long = seconds[last] - seconds[first] >= _MIN_FROZEN_DURATION.total_seconds()
    is_long &= last - first + 1 >= _MIN_FROZEN_READINGS
    return _to_spans(seconds[first[is_long]], seconds[last[is_long]])


def _to_spans(start_seconds: Floats, end_seconds: Floats) -> list[Span]:
    pairs = zip(start_seconds.tolist(), end_seconds.tolist(), strict=True)
    return [(EPOCH + timedelta(seconds=start), EPOCH + timedelta(seconds=end)) for start, end in pairs]

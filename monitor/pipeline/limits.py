"""The fixed-limits check: each hour's lowest and highest reading against `SignalSettings.limits`.

It needs no model, so it runs from a device's first hour. Its results are stored in the series format of a detector's,
which the released database and `export scores` fix.
"""

import numpy as np
import pandas as pd

from monitor.core import names
from monitor.core.arrays import mask_rows_with_values, select_columns, to_frame
from monitor.core.enums import Problem, State
from monitor.core.names import get_contributions_name, get_expected_name, get_hourly_name
from monitor.core.time import Span
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.events.models import DetectorOutput
from monitor.pipeline.outputs import SCORE_COLUMNS, read_levels
from monitor.pipeline.preprocessing.formulas import mask_bad_inputs
from monitor.pipeline.preprocessing.inputs import Inputs
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.settings.models import DeviceSettings, Range

_BROKEN_LEVEL = 2.0  # a broken limit has the priority of a score at twice its threshold
_UNTRUSTED_PROBLEMS = [Problem.DROPOUT, Problem.IMPOSSIBLE]


def find_broken_limits(hourly: Hourly, inputs: Inputs, settings: DeviceSettings) -> pd.DataFrame:
    """Return, for each signal with limits, the limit that it broke in each running hour, else NaN."""
    is_running = (inputs.states != State.OFF) & (inputs.states != State.STARTING)
    broken = {}
    for name, signal in settings.signals.items():
        if signal.limits != Range() and name in hourly.mean:
            low, high = signal.limits.bounds
            limit = np.where(hourly.high[name] > high, high, np.where(hourly.low[name] < low, low, np.nan))
            is_trusted = ~np.isin(inputs.problems.get(name, Problem.NONE), _UNTRUSTED_PROBLEMS)
            if name in settings.formulas:
                is_trusted = ~mask_bad_inputs(settings.formulas[name], inputs.problems)
            broken[name] = np.where(is_running & is_trusted, limit, np.nan)
    table = np.reshape(list(broken.values()), (len(broken), len(is_running))).T
    return to_frame(table, hourly.mean.index, list(broken))


def write_broken_limits(series: SeriesCache, broken: pd.DataFrame) -> None:
    """Write a result of `find_broken_limits`."""
    if signals := broken.columns.tolist():
        start = broken.index[0].to_pydatetime()
        scores = np.column_stack([mask_rows_with_values(broken) * _BROKEN_LEVEL, np.ones(len(broken))])
        series.write(names.LIMITS, start, scores, SCORE_COLUMNS)
        series.write(get_contributions_name(names.LIMITS), start, broken.notna().to_numpy(), signals)
        series.write(get_expected_name(names.LIMITS), start, broken.to_numpy(), signals)


def read_broken_limits(series: SeriesCache, span: Span) -> DetectorOutput:
    """Read the check's results as a voter: `actual` is the extreme reading, and `expected` the limit that it broke."""
    limits = series.read(get_expected_name(names.LIMITS), *span)
    signals = limits.columns.tolist()
    low, high = (select_columns(series.read(get_hourly_name(extreme), *span), signals) for extreme in ("low", "high"))
    return DetectorOutput(
        names.LIMITS,
        levels=read_levels(series, names.LIMITS, span),
        contributions=series.read(get_contributions_name(names.LIMITS), *span),
        actual=to_frame(np.where(high > limits.to_numpy(), high, low), limits.index, signals),
        expected=limits,
        baseline_text="its limit",
        vote_rule=None,
    )

"""Relearns the level of a signal whose part was replaced, and keeps all else that the history shows.

The signal's earlier training values are shifted to its new level. Dropping them would leave the detectors without the
signal's relations to the other signals, in all conditions but those of the last two weeks.
"""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from monitor.core.enums import CONFIRMING_VERDICTS
from monitor.pipeline.plan import MIN_HISTORY, TRAINING_GAP, Plan
from monitor.settings.models import Replacement

_MIN_ROWS = 24  # on each side of the replacement


def list_due_replacements(plan: Plan, effective: datetime) -> list[Replacement]:
    """List, oldest first, the replacements that a model of `effective` applies.

    A replacement is due after MIN_HISTORY. A confirmed fault that starts in that time cancels it.
    """
    fault_starts = [label.start for label in plan.list_labels_at(effective) if label.verdict in CONFIRMING_VERDICTS]
    return [
        replacement
        for replacement in sorted(plan.get_settings_at(effective).replacements, key=lambda entry: entry.time)
        if replacement.time + MIN_HISTORY <= effective - TRAINING_GAP
        and not any(replacement.time <= start < replacement.time + MIN_HISTORY for start in fault_starts)
    ]


def shift_replaced_signals(
    training_data: pd.DataFrame, scored_data: pd.DataFrame, replacements: Sequence[Replacement]
) -> pd.DataFrame:
    """Return `training_data` with each replaced signal's earlier values at the level that followed the replacement.

    `scored_data` also has the hours of events, since a new level often raises one.
    """
    shifted = training_data.copy()
    for replacement in replacements:
        is_earlier = shifted.index < replacement.time
        is_recent = ~is_earlier & (shifted.index < replacement.time + MIN_HISTORY)
        predictors = [signal for signal in shifted.columns if signal not in replacement.signals]
        for signal in shifted.columns.difference(predictors):
            offset = _estimate_offset(shifted[is_earlier], scored_data[is_recent], signal, predictors)
            shifted[signal] += (offset * is_earlier).astype(np.float32)
    return shifted


def _estimate_offset(earlier: pd.DataFrame, recent: pd.DataFrame, signal: str, predictors: list[str]) -> float:
    """Return the median by which `signal` in `recent` exceeds its linear regression on `predictors` in `earlier`."""
    earlier, recent = earlier.dropna(subset=signal), recent.dropna(subset=signal)
    if min(len(earlier), len(recent)) < _MIN_ROWS:
        return 0
    center, scale = earlier[predictors].mean(), earlier[predictors].std().replace(0, 1)
    earlier_features, recent_features = (
        np.column_stack([np.ones(len(frame)), ((frame[predictors] - center) / scale).fillna(0)])
        for frame in (earlier, recent)
    )
    weights = np.linalg.lstsq(earlier_features, earlier[signal], rcond=1e-3)[0]
    return float(np.median(recent[signal] - recent_features @ weights))

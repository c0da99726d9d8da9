"""Attributes a process event to signals, and measures how far each was from its expected value."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Floats
from monitor.pipeline.events.intervals import HYSTERESIS_LEVEL
from monitor.pipeline.events.models import DetectorOutput, SignalAttribution
from monitor.pipeline.preprocessing.signal_types import is_rate

_MAX_SIGNALS = 8
_MIN_FRACTION = 0.02  # of the total weight, for a signal that has no alarm of its own
_FORECAST_LAG = 3  # steps until a forecast has adapted to a level shift


class _Explainer(NamedTuple):
    """The detector that gives a signal its highest weight, with that signal's levels in the event's hours."""

    weight: float
    output: DetectorOutput
    levels: Floats


def attribute_signals(outputs: Sequence[DetectorOutput], hours: slice) -> tuple[SignalAttribution, ...]:
    """Rank the signals by their squared levels, summed over `hours` and `outputs`."""
    weights: dict[str, float] = defaultdict(float)
    explainers: dict[str, _Explainer] = {}
    for output in outputs:
        levels = np.nan_to_num(output.levels[hours])
        elevated_levels = np.where(levels > HYSTERESIS_LEVEL, levels, 0)
        levels_by_signal = np.nan_to_num(output.contributions.to_numpy()[hours]) * elevated_levels[:, None]
        for signal, signal_levels in zip(output.contributions.columns, levels_by_signal.T, strict=True):
            weight = float(np.sum(signal_levels**2))
            weights[signal] += weight
            if weight > (explainers[signal].weight if signal in explainers else 0):
                explainers[signal] = _Explainer(weight, output, signal_levels)
    total = sum(weights.values())
    ranked = sorted(explainers, key=lambda signal: (-weights[signal], signal))[:_MAX_SIGNALS]
    return tuple(
        _build_attribution(signal, round(weights[signal] / total, 2), explainers[signal], hours)
        for signal in ranked
        if signal == ranked[0] or weights[signal] >= _MIN_FRACTION * total or explainers[signal].levels.max() > 1
    )


def _build_attribution(signal: str, fraction: float, explainer: _Explainer, hours: slice) -> SignalAttribution:
    _, output, levels = explainer
    deviates = bool(levels.max() > HYSTERESIS_LEVEL)
    without_values = SignalAttribution(signal, fraction, detector=output.detector, deviates=deviates)
    if signal not in output.expected or signal not in output.actual:
        return without_values
    actual, expected = (frame[signal].to_numpy()[hours] for frame in (output.actual, output.expected))
    significant = np.flatnonzero((levels >= min(levels.max() / 2, 1)) & np.isfinite(actual - expected))
    if not len(significant):
        return without_values
    significant = _drop_recovery_hours(significant, (actual - expected)[significant])
    residuals = (actual - expected)[significant]
    sizes = np.abs(residuals)
    # Report the values of one real hour, the size-weighted median, so that users can find them on the chart.
    order = np.argsort(sizes)
    median = order[np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2)]
    is_one_sided = abs(residuals.sum()) >= 0.5 * sizes.sum() or len(residuals) < 4
    return SignalAttribution(
        signal,
        fraction,
        actual=_round_value(actual[significant[median]]),
        expected=_round_value(expected[significant[median]]),
        detector=output.detector,
        deviates=deviates,
        direction=("above" if residuals[median] > 0 else "below") if is_one_sided else "around",
        size=_round_value(sizes[median]),
        is_rate=output.underived is not None and is_rate(actual, output.underived[signal].to_numpy()[hours]),
    )


def _drop_recovery_hours(indices: NDArray[np.intp], residuals: Floats) -> NDArray[np.intp]:
    """Drop the opposite residuals that a forecast has when a level shift ends, since they are not the fault."""
    is_brief = len(indices) < 4 or (len(indices) <= 2 * _FORECAST_LAG and np.diff(indices).max() > _FORECAST_LAG)
    is_level_shift = is_brief and abs(residuals[0]) >= 0.5 * np.abs(residuals).max()
    return indices[residuals * residuals[0] >= 0] if is_level_shift else indices


def _round_value(value: float) -> float:
    return float(f"{value:.5g}")

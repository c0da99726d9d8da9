"""Rounds detector output to the precision that users can see. The remaining digits would be most of the database."""

import math

import numpy as np

from monitor.core.arrays import Floats
from monitor.detectors.base import Explanation
from monitor.pipeline.events.intervals import HYSTERESIS_LEVEL
from monitor.pipeline.preprocessing.data_checks import SignalStats

_MIN_EXPLAINED_LEVEL = HYSTERESIS_LEVEL / 2  # low enough to preview a higher sensitivity


def quantize_scores(explanation: Explanation, threshold: float) -> Floats:
    return _round_to(explanation.scores, _floor_to_round_number(threshold / 500))


def quantize_contributions(explanation: Explanation, threshold: float) -> Floats | None:
    """Scale each hour's contributions to a maximum of 1. They are 0 in hours below _MIN_EXPLAINED_LEVEL."""
    if explanation.contributions is None:
        return None
    scores, contributions = explanation.scores[:, None], explanation.contributions
    maxima = contributions.max(axis=1, keepdims=True)
    is_explained = (scores > _MIN_EXPLAINED_LEVEL * threshold) & (maxima > 0)
    scaled = np.divide(contributions, maxima, where=is_explained, out=np.zeros(contributions.shape))
    return _round_to(scaled, np.where(scores > HYSTERESIS_LEVEL * threshold, 0.01, 0.05))


def quantize_expected(explanation: Explanation, threshold: float, signal_stats: list[SignalStats]) -> Floats | None:
    """Round to a chart's resolution, and ten times finer in hours whose values an event's description may quote."""
    if explanation.expected is None:
        return None
    resolutions = np.array(
        [_floor_to_round_number(min(stats.mean_change / 2, (stats.high - stats.low) / 50)) for stats in signal_stats]
    )
    is_elevated = explanation.scores[:, None] > HYSTERESIS_LEVEL * threshold
    return _round_to(explanation.expected, np.where(is_elevated, resolutions / 10, resolutions))


def _floor_to_round_number(value: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(max(value, 1e-30)))
    return power * (5 if value >= 5 * power else 2 if value >= 2 * power else 1)


def _round_to(values: Floats, resolution: Floats | float) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.rint(values / resolution) * resolution)

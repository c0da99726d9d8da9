"""Peaks over threshold (POT): an alarm threshold from the upper tail of unlabelled scores."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MIN_PARETO_EXCESSES = 30  # required to estimate the tail's shape as well as its scale
_FALLBACK_LEVEL = 0.8


def pot_threshold(scores: ArrayLike, risk: float = 0.001, level: float = 0.98) -> float:
    """Return the score that a healthy step exceeds with probability `risk`.

    A generalized Pareto distribution is fitted to the scores above the quantile `level`. With fewer than 30 of them,
    an exponential tail is fitted above the quantile min(`level`, 0.8), and the result is at least max(`scores`).
    """
    if not (0 < level < 1 and 0 < risk < 1 - level):
        raise ValueError(f"level must be between 0 and 1, and risk between 0 and 1 - level: got {level} and {risk}")
    flat_scores = np.asarray(scores, dtype=np.float64).ravel()
    sorted_scores = np.sort(flat_scores[np.isfinite(flat_scores)])
    if not len(sorted_scores):
        raise ValueError("There are no scores to compute a threshold from: at least one must be finite")

    tail_start, excesses = _extract_tail(sorted_scores, level)
    if len(excesses) >= _MIN_PARETO_EXCESSES:
        shape, scale = _fit_pareto(excesses)
        tail_probability = risk * len(sorted_scores) / len(excesses)
        return tail_start + max(scale * _compute_pareto_quantile(shape, tail_probability), 0.0)

    threshold, excesses = _extract_tail(sorted_scores, min(level, _FALLBACK_LEVEL))
    if len(excesses):
        tail_probability = risk * len(sorted_scores) / len(excesses)
        threshold += float(excesses.mean()) * _compute_pareto_quantile(0, tail_probability)
    return max(threshold, float(sorted_scores[-1]))


def _extract_tail(sorted_scores: NDArray[np.float64], level: float) -> tuple[float, NDArray[np.float64]]:
    """Return the quantile `level`, and the sorted excesses of the scores above it."""
    tail_start = float(np.quantile(sorted_scores, level))
    return tail_start, sorted_scores[sorted_scores > tail_start] - tail_start


def _fit_pareto(sorted_excesses: NDArray[np.float64]) -> tuple[float, float]:
    """Return the shape γ and scale σ by probability-weighted moments, which are closed-form and scale-equivariant."""
    survival = 1 - (np.arange(1, len(sorted_excesses) + 1) - 0.35) / len(sorted_excesses)
    mean, weighted_moment = float(sorted_excesses.mean()), float((sorted_excesses * survival).mean())
    shape = 2 - mean / (mean - 2 * weighted_moment)
    return shape, mean * (1 - shape)


def _compute_pareto_quantile(shape: float, tail_probability: float) -> float:
    """Return the value that a generalized Pareto variable of scale 1 exceeds with `tail_probability`."""
    log_probability = np.log(tail_probability)
    return float(-log_probability if abs(shape) < 1e-9 else np.expm1(-shape * log_probability) / shape)

"""Searches training hours for ways of running that recur, such as recipes, cleaning cycles or swapped pumps.

A device enters such a mode with a jump of several signals. So jumps that recur in one direction propose a split of the
hours, which linear discriminant analysis refines. Each part is then split again.
"""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from monitor.core.arrays import Floats, Mask, find_runs
from monitor.core.time import HOUR, count_steps
from monitor.detectors.quantiles import compute_median, compute_quantile

MAX_MODE_COUNT = 4
_MIN_ROW_COUNT = 12  # of each mode, to estimate its centroid
# A fault can recur too, so a mode that is rare must have been entered twice as often.
_MIN_RUN_COUNT = 3
_RARE_FRACTION = 0.1
_MIN_RUN_LENGTH = 4  # in hours and in steps; the steps of faster switching are mostly mixtures
_MIN_RUN_FRACTION = 2 / 3  # of a mode's hours must lie in such runs
_MIN_SHIFTED_SIGNALS = 2  # one signal that jumps alone is a loose sensor
_MIN_SHIFT = 1.0  # in standard deviations within the modes
_MIN_GAP = 0.5  # between the modes' inner 5% quantiles, relative to the distance between their medians
_JUMP_COUNT = 60
_MIN_JUMP_COSINE = 0.9
_PROPOSAL_COUNT = 3
_RIDGE = 1e-3  # in units of a signal's variance


def find_modes(standardized: Floats, step: timedelta) -> list[Mask]:
    """Return a mask of each mode's rows, the largest first. The rows next to a change of mode are in none."""
    pending: list[Mask] = [np.ones(len(standardized), bool)]
    modes: list[Mask] = []
    while pending:
        is_member = pending.pop(0)
        has_room = len(modes) + len(pending) + 2 <= MAX_MODE_COUNT
        if has_room and (parts := _split_hours(standardized, is_member, step)):
            pending += parts
        else:
            modes.append(is_member)
    return sorted(modes, key=lambda is_member: -is_member.sum())


def compute_pooled_covariance(groups: list[Floats]) -> Floats:
    """Return the mean of the groups' covariance matrices, so that a rare mode counts as much as a common one."""
    covariance = _RIDGE * np.eye(groups[0].shape[1])
    for rows in groups:
        centered = rows - _compute_centroid(rows)
        covariance += centered.T @ centered / (max(len(rows) - 1, 1) * len(groups))
    return covariance


def _compute_centroid(rows: Floats) -> Floats:
    """A matrix product is several times faster than `mean(axis=0)` on few columns."""
    return np.ones(len(rows)) @ rows / len(rows)


def _split_hours(standardized: Floats, is_member: Mask, step: timedelta) -> list[Mask]:
    values = standardized[is_member]
    if len(values) < 2 * _MIN_ROW_COUNT or values.shape[1] < _MIN_SHIFTED_SIGNALS:
        return []
    for is_second in _propose_splits(values):
        for _ in range(3):
            sides = [_drop_boundary_rows(side) for side in (~is_second, is_second)]
            if min(side.sum() for side in sides) < _MIN_ROW_COUNT:
                break
            groups = [values[side] for side in sides]
            covariance, shift = (
                compute_pooled_covariance(groups),
                _compute_centroid(groups[1]) - _compute_centroid(groups[0]),
            )
            positions = values @ np.linalg.solve(covariance, shift)
            is_second = positions > np.mean([compute_median(positions[side]) for side in sides])
        else:
            shifted_count = np.sum(np.abs(shift) > _MIN_SHIFT * np.sqrt(np.diag(covariance)))
            if shifted_count >= _MIN_SHIFTED_SIGNALS and _is_separated(positions, is_second, step):
                parts = [is_member.copy(), is_member.copy()]
                parts[0][is_member], parts[1][is_member] = (_drop_boundary_rows(s) for s in (~is_second, is_second))
                return parts
    return []


def _propose_splits(values: Floats) -> Iterator[Mask]:
    """Yield, for each direction in which large jumps recur, the rows that lie beyond the middle of those jumps."""
    changes = values[2:] - values[:-2]  # over two steps, since one step holds a mixture of both modes
    is_usual = np.ones(len(changes), bool)
    for _ in range(3):
        whitening = np.linalg.cholesky(np.linalg.inv(compute_pooled_covariance([changes[is_usual]])))
        sizes = np.linalg.norm(changes @ whitening, axis=1)
        is_usual = sizes <= compute_quantile(sizes, 0.7)
    peaks = 1 + np.flatnonzero((sizes[1:-1] > sizes[:-2]) & (sizes[1:-1] >= sizes[2:]))
    jumps = peaks[np.argsort(-sizes[peaks], kind="stable")[:_JUMP_COUNT]]
    directions = changes[jumps] @ whitening / sizes[jumps, None]
    is_parallel = np.abs(directions @ directions.T) > _MIN_JUMP_COSINE
    for _ in range(min(_PROPOSAL_COUNT, len(jumps))):
        best = int(np.argmax(is_parallel @ sizes[jumps]))
        is_similar = is_parallel[best].copy()
        if is_similar.sum() < _MIN_RUN_COUNT:
            return
        positions = values @ (whitening @ directions[best])
        yield positions > compute_median(positions[jumps[is_similar]] + positions[jumps[is_similar] + 2]) / 2
        is_parallel[:, is_similar] = False


def _is_separated(positions: Floats, is_second: Mask, step: timedelta) -> bool:
    """Return whether both sides recur and last, with hardly a position between them."""
    for side in (~is_second, is_second):
        lengths = np.diff(find_runs(side))[:, 0]
        is_long_run = lengths >= max(count_steps(_MIN_RUN_LENGTH * HOUR, step), _MIN_RUN_LENGTH)
        min_count = _MIN_RUN_COUNT * (2 if side.mean() < _RARE_FRACTION else 1)
        if is_long_run.sum() < min_count or lengths[is_long_run].sum() < _MIN_RUN_FRACTION * lengths.sum():
            return False
    first, second = (positions[_drop_boundary_rows(side)] for side in (~is_second, is_second))
    if min(len(first), len(second)) < _MIN_ROW_COUNT:
        return False
    gap = compute_quantile(second, 0.05) - compute_quantile(first, 0.95)
    return bool(gap > _MIN_GAP * (compute_median(second) - compute_median(first)))


def _drop_boundary_rows(side: Mask) -> Mask:
    wrapped = np.concatenate([side[-1:], side, side[:1]])
    return np.asarray(side & wrapped[:-2] & wrapped[2:])

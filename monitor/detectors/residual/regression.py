"""Trimmed ridge regression of many targets on shared features, and helpers that build the features."""

from collections import defaultdict

import numpy as np

from monitor.detectors.base import Floats, Indices, Mask
from monitor.detectors.quantiles import compute_column_quantiles, compute_quantile

_FOLD_COUNT = 4
_MAX_FOLD_BLOCK_ROWS = 336  # two weeks of hours
_TRIMMING_ROUNDS = 2
_MAX_TRIMMED_FRACTION = 0.15  # of the remaining rows, in each round
_MIN_TRIMMED_ERROR = 3.0  # relative to the 0.9 quantile of the target's errors


def fit_ridge_weights(
    features: Floats, targets: Floats, excluded_features: Indices, ridge: float
) -> tuple[Floats, Floats]:
    """Return the weights (features × targets), and each row's out-of-fold prediction (rows × targets).

    Row i of `excluded_features` lists the features that target i must not use. `ridge` is the penalty per row. Rows
    with outlying errors are trimmed, so that faults in the data barely affect the weights. Folds consist of blocks of
    consecutive rows, since neighboring rows are correlated.
    """

    def solve_weights(gram: Floats, cross: Floats) -> Floats:
        """Use one inverse for all targets: excluding features is a low-rank correction of the full solution."""
        inverse = np.linalg.inv(gram + ridge * len(features) * np.eye(len(gram)))
        weights = inverse @ cross
        inverse_blocks = inverse[excluded_features[:, :, None], excluded_features[:, None, :]]
        excluded_weights = np.take_along_axis(weights.T, excluded_features, axis=1)
        correction = np.linalg.solve(inverse_blocks, excluded_weights[:, :, None])[:, :, 0]
        return np.asarray(weights - np.einsum("fth,th->ft", inverse[:, excluded_features], correction))

    def compute_moments(row_mask: Mask) -> tuple[Floats, Floats]:
        """Return XᵀX and XᵀY of the selected rows."""
        selected_features = features[row_mask]
        return selected_features.T @ selected_features, selected_features.T @ targets[row_mask]

    inlier_mask = np.ones(len(features), bool)
    gram, cross = compute_moments(inlier_mask)
    for _ in range(_TRIMMING_ROUNDS):
        errors = np.abs(targets - features @ solve_weights(gram, cross), order="F")
        row_errors = (errors / (compute_column_quantiles(errors, [0.9]) + 0.01)).max(axis=1)
        cutoff = max(_MIN_TRIMMED_ERROR, compute_quantile(row_errors[inlier_mask], 1 - _MAX_TRIMMED_FRACTION))
        outlier_mask = inlier_mask & (row_errors > cutoff)
        outlier_gram, outlier_cross = compute_moments(outlier_mask)
        gram, cross = gram - outlier_gram, cross - outlier_cross
        inlier_mask = inlier_mask & ~outlier_mask

    block_rows = min(_MAX_FOLD_BLOCK_ROWS, len(features) // _FOLD_COUNT + 1)
    folds = np.arange(len(features)) // block_rows % _FOLD_COUNT
    out_of_fold = np.empty(targets.shape)
    for fold in range(_FOLD_COUNT):
        fold_mask = folds == fold
        fold_gram, fold_cross = compute_moments(inlier_mask & fold_mask)
        out_of_fold[fold_mask] = features[fold_mask] @ solve_weights(gram - fold_gram, cross - fold_cross)
    return solve_weights(gram, cross), out_of_fold


def impute_missing_values(standardized: Floats, correlation: Floats) -> Floats:
    """Replace each NaN with its Gaussian conditional mean given the other values of its row, or with 0 in a gap."""
    missing_mask, imputed = np.isnan(standardized), np.nan_to_num(standardized)
    partial_rows = np.flatnonzero(missing_mask.any(axis=1) & ~missing_mask.all(axis=1))
    if len(partial_rows):
        precision = np.linalg.inv(correlation + 1e-3 * np.eye(len(correlation)))
        rows_by_pattern = defaultdict(list)
        for row in partial_rows.tolist():
            rows_by_pattern[missing_mask[row].tobytes()].append(row)
        for rows in rows_by_pattern.values():
            is_missing = missing_mask[rows[0]]
            conditional_means = np.linalg.solve(
                precision[np.ix_(is_missing, is_missing)], -precision[is_missing] @ imputed[rows].T
            )
            imputed[np.ix_(rows, is_missing)] = conditional_means.T
    return imputed


def shift_rows(values: Floats, lag: int) -> Floats:
    """Return `values` delayed by `lag` rows, with NaN in the first `lag` rows."""
    shifted = np.full_like(values, np.nan)
    shifted[lag:] = values[: max(len(values) - lag, 0)]
    return shifted

"""The compiled kernels that search for each window's nearest earlier window.

A window is identified by the position of its last step, and its match by the lag between the two. The query is the
window being matched, and a candidate is a window that it is compared with. Lags are searched in blocks of `BLOCK_SIZE`.
Each block caches its covariances, so that a query shortly after the previous one costs one update per lag instead of
`window_size` products.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.detectors.base import Floats, Indices, Mask
from monitor.detectors.jit import jit_compile_fastmath

BLOCK_SIZE = 512
_CONSTANT_STD = 1e-9  # in training ranges; a window with a smaller standard deviation counts as constant
_MAX_UPDATE_RATIO = 1e4  # after update terms this many times the query's norm, cached covariances are mostly rounding


class WindowArrays(NamedTuple):
    """The state of the window that ends at each position. Positions are the last axis."""

    # signals × positions
    values: Floats  # forward-filled
    is_present: Mask
    means: Floats
    inverse_norms: Floats  # 1 / the norm of the centered window; 0 for a constant window
    half_differences: Floats  # the terms df and dg of the matrix profile's covariance update
    centered_sums: Floats
    value_counts: NDArray[np.int32]  # the number of present values; 0 if the signal is left out of the distance

    # positions
    exclusion_penalties: Floats  # added to a candidate's distance: 0 if it is usable as a match, else infinity
    cumulative_usable: Indices  # the number of usable windows up to this position
    distances: Floats  # to the best match so far
    lags: Indices  # of that match, or 0 if there is none
    is_exact: Mask  # whether that match is known to be the nearest


class CovarianceCache(NamedTuple):
    """For each signal and block of lags, the covariances of the latest query that searched the block."""

    covariances: Floats  # signals × blocks × BLOCK_SIZE, largest lag first
    positions: Indices  # signals × blocks: of that query
    max_terms: Floats  # signals × blocks: the largest update term since the covariances were last recomputed


@jit_compile_fastmath
def compute_window_statistics(windows: WindowArrays, window_size: int, start: int, stop: int) -> None:
    """Fill in the per-signal arrays from `start` to `stop`, from `values`, `is_present` and `exclusion_penalties`."""
    for signal in range(len(windows.values)):
        values, is_present, means = windows.values[signal], windows.is_present[signal], windows.means[signal]
        count = is_present[start - window_size : start].sum()
        for position in range(start, stop):
            window, total, square_sum = values[position - window_size + 1 : position + 1], 0.0, 0.0
            for index in range(window_size):
                total += window[index]
            means[position] = mean = total / window_size
            for index in range(window_size):
                square_sum += (window[index] - mean) ** 2
            windows.inverse_norms[signal, position] = _compute_inverse_norm(square_sum, window_size, mean)
            windows.half_differences[signal, position] = (values[position] - values[position - window_size]) / 2
            windows.centered_sums[signal, position] = (
                values[position] - mean + values[position - window_size] - means[position - 1]
            )
            count += int(is_present[position]) - int(is_present[position - window_size])
            is_included = (
                is_present[position] and 2 * count >= window_size and not windows.exclusion_penalties[position]
            )
            windows.value_counts[signal, position] = count if is_included else 0


@jit_compile_fastmath
def search_matches(
    windows: WindowArrays,
    cache: CovarianceCache,
    window_size: int,
    positions: Indices,
    max_lags: Indices,
    lookahead: int,
    max_distance: float,
    exact_above: float,
) -> float:
    """Update the match of each window in `positions`, and return the new `max_distance`, the largest exact distance.

    A window's search stops early once its distance is at most min(`max_distance`, `exact_above`).
    """
    totals, scratch = np.empty(BLOCK_SIZE), np.empty((3, BLOCK_SIZE))
    distances, lags, is_exact = windows.distances, windows.lags, windows.is_exact
    for query_index in range(len(positions)):
        position, max_lag, cutoff = positions[query_index], max_lags[query_index], min(max_distance, exact_above)
        # Try the previous window's lag first, since consecutive windows tend to have consecutive matches.
        if distances[position] > cutoff and window_size <= lags[position - 1] <= max_lag:
            _try_match(windows, window_size, position, lags[position - 1], scratch)
        if distances[position] <= cutoff or is_exact[position]:
            continue
        for block in range((max_lag - window_size) // BLOCK_SIZE + 1):
            block_max_lag = window_size + (block + 1) * BLOCK_SIZE - 1
            first_candidate = position - block_max_lag
            penalties = windows.exclusion_penalties[first_candidate:]
            for index in range(BLOCK_SIZE):  # Numba's slice assignment would double the search time
                totals[index] = penalties[index]
            totals[: max(block_max_lag - max_lag, 0)] = np.inf
            for signal in range(len(windows.values)):
                if windows.value_counts[signal, position] == window_size:
                    covariances = _update_covariances(windows, cache, window_size, signal, position, block)
                    _add_complete_distances(
                        windows, window_size, signal, position, first_candidate, covariances, totals
                    )
                elif windows.value_counts[signal, position]:
                    _add_partial_distances(windows, window_size, signal, position, first_candidate, scratch, totals)
            best_index = _find_argmin_below(totals, distances[position])
            if best_index >= 0:
                _try_match(windows, window_size, position, block_max_lag - best_index, scratch)
                if distances[position] <= cutoff:
                    break
        else:
            is_exact[position], max_distance = True, max(max_distance, distances[position])
        if cutoff > 0:
            stop_lag = min(window_size + lookahead, max_lag + 1, positions[-1] + 1 - position)
            _prune_forward(windows, window_size, position, stop_lag, cutoff, scratch)
    return max_distance


@jit_compile_fastmath
def compare_with_matches(windows: WindowArrays, window_size: int, positions: Indices) -> tuple[Floats, Floats]:
    """Return each signal's distance to the match, and the match's last value shifted to the query's mean."""
    shape, scratch = (len(positions), len(windows.values)), np.empty((3, 1))
    distances, expected = np.zeros(shape), np.full(shape, np.nan)
    for row, position in enumerate(positions):
        match = position - windows.lags[position]
        for signal in range(shape[1]):
            if match < position and windows.value_counts[signal, position]:
                distances[row, signal] = _compute_distance(windows, window_size, signal, position, match, scratch)
                mean_difference = windows.means[signal, position] - windows.means[signal, match]
                expected[row, signal] = windows.values[signal, match] + mean_difference
    return distances, expected


@jit_compile_fastmath
def _try_match(windows: WindowArrays, window_size: int, position: int, lag: int, scratch: Floats) -> None:
    """Make the window at `lag` the match of the window at `position`, if it is nearer than the current match."""
    total = windows.exclusion_penalties[position - lag]
    for signal in range(len(windows.values)):
        if windows.value_counts[signal, position]:
            total += _compute_distance(windows, window_size, signal, position, position - lag, scratch)
    if total < windows.distances[position]:
        windows.distances[position], windows.lags[position] = total, lag


@jit_compile_fastmath
def _prune_forward(
    windows: WindowArrays, window_size: int, position: int, stop_lag: int, cutoff: float, scratch: Floats
) -> None:
    """Make this window the match of later windows that are within `cutoff` of it, so that they need no search."""
    for lag in range(window_size, stop_lag, BLOCK_SIZE):
        totals = np.zeros(min(BLOCK_SIZE, stop_lag - lag))
        covariances = np.empty_like(totals)
        for signal in range(len(windows.values)):
            _compute_covariances(windows, window_size, signal, position, position + lag, covariances)
            _add_complete_distances(windows, window_size, signal, position, position + lag, covariances, totals)
        for index in range(len(totals)):
            if totals[index] <= cutoff < windows.distances[position + lag + index]:
                _try_match(windows, window_size, position + lag + index, lag + index, scratch)


@jit_compile_fastmath
def _compute_distance(
    windows: WindowArrays, window_size: int, signal: int, position: int, match: int, scratch: Floats
) -> float:
    """Return one signal's distance from the values, because one from a covariance loses half its digits near 0."""
    if windows.value_counts[signal, position] < window_size:
        total = np.zeros(1)
        _add_partial_distances(windows, window_size, signal, position, match, scratch, total)
        return float(total[0])
    query = windows.values[signal, position - window_size + 1 :]
    candidate = windows.values[signal, match - window_size + 1 :]
    query_mean, query_scale = windows.means[signal, position], windows.inverse_norms[signal, position]
    candidate_mean, candidate_scale = windows.means[signal, match], windows.inverse_norms[signal, match]
    square_sum = 0.0
    for index in range(window_size):
        square_sum += (
            (query[index] - query_mean) * query_scale - (candidate[index] - candidate_mean) * candidate_scale
        ) ** 2
    return float(np.sqrt(window_size * square_sum))


@jit_compile_fastmath
def _update_covariances(
    windows: WindowArrays, cache: CovarianceCache, window_size: int, signal: int, position: int, block: int
) -> Floats:
    """Return the query's covariances with a block of lags: updated from the cache, or recomputed if that is cheaper."""
    covariances: Floats = cache.covariances[signal, block]
    cached_position, block_max_lag = cache.positions[signal, block], window_size + (block + 1) * BLOCK_SIZE - 1
    cache.positions[signal, block] = position
    if 0 <= position - cached_position <= max(window_size // 4, 1):
        max_term = cache.max_terms[signal, block]
        for step in range(cached_position + 1, position + 1):
            query_df, query_dg = windows.half_differences[signal, step], windows.centered_sums[signal, step]
            candidate_df = windows.half_differences[signal, step - block_max_lag :]
            candidate_dg = windows.centered_sums[signal, step - block_max_lag :]
            for index in range(BLOCK_SIZE):
                covariances[index] += query_df * candidate_dg[index] + query_dg * candidate_df[index]
            max_term = max(max_term, abs(query_df), abs(query_dg))
        cache.max_terms[signal, block] = max_term
        if max_term * windows.inverse_norms[signal, position] < _MAX_UPDATE_RATIO:
            return covariances
    _compute_covariances(windows, window_size, signal, position, position - block_max_lag, covariances)
    cache.max_terms[signal, block] = 0
    return covariances


@jit_compile_fastmath
def _compute_covariances(
    windows: WindowArrays, window_size: int, signal: int, position: int, first_candidate: int, out: Floats
) -> None:
    """Write the query's covariances with len(`out`) consecutive candidates, not divided by `window_size`."""
    query, mean = windows.values[signal, position - window_size + 1 :], windows.means[signal, position]
    out[:] = 0
    for offset in range(0, window_size - 3, 4):  # unrolled by four, to pass over `out` less often
        a, b, c, d = query[offset] - mean, query[offset + 1] - mean, query[offset + 2] - mean, query[offset + 3] - mean
        values = windows.values[signal, first_candidate - window_size + 1 + offset :]
        for index in range(len(out)):
            out[index] += a * values[index] + b * values[index + 1] + c * values[index + 2] + d * values[index + 3]
    for offset in range(window_size - window_size % 4, window_size):
        a, values = query[offset] - mean, windows.values[signal, first_candidate - window_size + 1 + offset :]
        for index in range(len(out)):
            out[index] += a * values[index]
    # The centered query sums to 0 but for rounding, whose product with the candidates' means must be removed.
    rounding_error, candidate_means = (query[:window_size] - mean).sum(), windows.means[signal, first_candidate:]
    for index in range(len(out)):
        out[index] -= rounding_error * candidate_means[index]


@jit_compile_fastmath
def _add_complete_distances(
    windows: WindowArrays,
    window_size: int,
    signal: int,
    position: int,
    first_candidate: int,
    covariances: Floats,
    out: Floats,
) -> None:
    """Add one signal's distances to len(`out`) consecutive candidates, for a query without missing values."""
    query_scale = windows.inverse_norms[signal, position]
    candidate_scales = windows.inverse_norms[signal, first_candidate:]
    for index in range(len(out)):
        out[index] += _covariance_to_distance(covariances[index], query_scale, candidate_scales[index], window_size)


@jit_compile_fastmath
def _add_partial_distances(
    windows: WindowArrays,
    window_size: int,
    signal: int,
    position: int,
    first_candidate: int,
    scratch: Floats,
    out: Floats,
) -> None:
    """Like `_add_complete_distances`, but over only the steps at which the query has a value.

    Each distance is weighted by the fraction of such steps, since a comparison of fewer values is less reliable.
    """
    query = windows.values[signal, position - window_size + 1 :]
    is_present = windows.is_present[signal, position - window_size + 1 :]
    count, candidate_means = windows.value_counts[signal, position], windows.means[signal, first_candidate:]
    query_mean, query_square_sum = 0.0, 0.0
    for offset in range(window_size):
        query_mean += query[offset] * is_present[offset]
    query_mean /= count
    scratch[:, : len(out)] = 0
    sums, square_sums, covariances = scratch[0], scratch[1], scratch[2]
    for offset in range(window_size):
        if is_present[offset]:
            query_deviation = query[offset] - query_mean
            values = windows.values[signal, first_candidate - window_size + 1 + offset :]
            query_square_sum += query_deviation**2
            for index in range(len(out)):
                candidate_deviation = values[index] - candidate_means[index]
                sums[index] += candidate_deviation
                square_sums[index] += candidate_deviation**2
                covariances[index] += query_deviation * candidate_deviation
    query_scale = _compute_inverse_norm(query_square_sum, count, query_mean)
    for index in range(len(out)):
        centered_square_sum = square_sums[index] - sums[index] ** 2 / count
        candidate_scale = _compute_inverse_norm(
            centered_square_sum if centered_square_sum > 1e-12 * square_sums[index] else 0.0,
            count,
            candidate_means[index],
        )
        out[index] += (
            count / window_size * _covariance_to_distance(covariances[index], query_scale, candidate_scale, count)
        )


@jit_compile_fastmath
def _compute_inverse_norm(square_sum: float, count: int, mean: float) -> float:
    """Return 1 / √`square_sum`, or 0 if the window is constant."""
    return float(1 / np.sqrt(square_sum)) if square_sum > count * _CONSTANT_STD**2 * max(1.0, mean**2) else 0.0


@jit_compile_fastmath
def _covariance_to_distance(covariance: float, query_scale: float, candidate_scale: float, count: int) -> float:
    """Return the z-normalized distance: √`count` if one window is constant, 0 if both. Scales are inverse norms."""
    varying_count = (1.0 if query_scale > 0 else 0.0) + (1.0 if candidate_scale > 0 else 0.0)
    return float(np.sqrt(abs(count * (varying_count - 2 * covariance * query_scale * candidate_scale))))


@jit_compile_fastmath
def _find_argmin_below(totals: Floats, bound: float) -> int:
    """Return the last index of the minimum of `totals`, or -1 unless that minimum is below `bound`."""
    count = 0
    for index in range(len(totals)):  # unlike argmin, counting vectorizes, and for most blocks the count is 0
        count += totals[index] < bound
    return len(totals) - 1 - int(totals[::-1].argmin()) if count else -1

"""The array functions of the subsequence search. test_similarity.py tests `monitor similar --span`."""

import numpy as np

from monitor.feedback.span_search import SpanPattern, compute_window_similarities, extract_pattern, select_best_windows


def compute_reference_similarity(pattern, window):
    """A naive implementation of `compute_window_similarities` for one window."""
    cross_products = squares = 0
    for pattern_values, window_values, weight in zip(pattern.values.T, window.T, pattern.weights, strict=True):
        both_valid = np.isfinite(pattern_values + window_values)
        centred_pattern = pattern_values - np.nanmean(pattern_values)
        valid_values = window_values[both_valid]
        centred_window = valid_values - valid_values.mean() if both_valid.any() else valid_values
        cross_products += weight * centred_pattern[both_valid] @ centred_window
        squares += weight * (np.nansum(centred_pattern**2) + centred_window @ centred_window)
    return 2 * cross_products / squares


def test_fft_search_equals_reference_with_missing_values():
    rng = np.random.default_rng(0)
    history = np.where(rng.random((200, 2)) < 0.2, np.nan, rng.normal(size=(200, 2)))
    history[100:130] = np.nan
    pattern = SpanPattern(history[20:32], np.array([1, 0.3]))
    similarities = compute_window_similarities(pattern, history)
    expected = [compute_reference_similarity(pattern, history[index : index + 12]) for index in range(189)]
    np.testing.assert_allclose(similarities, expected, atol=1e-9)
    assert select_best_windows(similarities, 12, 1) == [20]
    assert select_best_windows(compute_window_similarities(pattern, history[:5]), 12, 1) == []


def test_constant_or_missing_values_give_no_pattern():
    assert extract_pattern(np.column_stack([np.ones(50), np.full(50, np.nan)]), slice(10, 20)) is None

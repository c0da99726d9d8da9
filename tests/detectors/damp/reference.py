"""A naive implementation of the left matrix profile, which the tests compare DAMP with."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view


def z_normalize(windows):
    stds = windows.std(axis=-1, keepdims=True)
    return (windows - windows.mean(axis=-1, keepdims=True)) / np.where(stds > 1e-9, stds, np.inf)


def compute_left_profile(train, test, window_size, history=np.inf):
    """Return each test step's distance to its nearest earlier window, and that window's last step in train + test."""
    X = np.concatenate([train, test]).reshape(len(train) + len(test), -1)
    padded = np.pad(pd.DataFrame(X).ffill(), ((window_size - 1, 0), (0, 0)), mode="edge")
    windows, steps = sliding_window_view(padded, window_size, axis=0), np.arange(len(X))
    spans_boundary = (steps >= len(train)) & (steps < len(train) + window_size - 1)
    is_usable = ~np.isnan(X).all(axis=1) & (steps >= window_size - 1) & ~spans_boundary
    normalized_windows, scores, matches = z_normalize(windows), np.zeros(len(X)), steps.copy()
    for step in steps[is_usable & (steps >= len(train))]:
        candidates = steps[is_usable & (steps <= step - window_size) & (steps >= step - history)]
        if len(candidates) > 2 * window_size:
            distances = np.zeros(len(candidates))
            for signal, is_present in enumerate(~np.isnan(X[step - window_size + 1 : step + 1].T)):
                if is_present[-1] and is_present.mean() >= 0.5:
                    if is_present.all():
                        normalized = normalized_windows[:, signal]
                    else:
                        normalized = z_normalize(windows[:, signal, is_present])
                    distances += is_present.mean() * np.linalg.norm(normalized[candidates] - normalized[step], axis=1)
            scores[step], matches[step] = distances.min(), candidates[distances.argmin()]
    return scores[len(train) :], matches[len(train) :]


def select_discords(scores, window_size, k):
    """Return the last steps of the `k` highest-scoring windows that do not overlap."""
    scores, last_steps = scores.copy(), []
    while len(last_steps) < k and scores.max() > 0:
        last_steps.append(int(scores.argmax()))
        scores[np.abs(np.arange(len(scores)) - last_steps[-1]) < window_size] = 0
    return last_steps

"""`WindowBuffer`, which owns the arrays that DAMP's kernels search."""

import numpy as np

from monitor.detectors.base import Floats, Indices, Mask
from monitor.detectors.damp.search import (
    BLOCK_SIZE,
    CovarianceCache,
    WindowArrays,
    compare_with_matches,
    compute_window_statistics,
    search_matches,
)


class WindowBuffer:
    """The windows of one series, with their statistics and their best matches so far.

    A window is identified by the position of its last step in the arrays. The arrays grow as steps are appended. If
    `history` is set, older steps are dropped when the arrays are reallocated, which changes the positions.
    """

    def __init__(self, signal_count: int, window_size: int, history: int | None, lookahead: int) -> None:
        self._window_size = window_size
        self._history = history
        self._lookahead = lookahead
        self._padding = BLOCK_SIZE + window_size  # leading positions, so that a block of lags never starts below 0
        self.windows = _allocate_window_arrays(signal_count, self._padding)
        self._cache = _allocate_covariance_cache(signal_count, self._padding)
        self._stop = self._padding  # the position of the next step
        self._max_distance = 0.0  # the largest exact distance so far; a search stops once it finds a smaller one
        self.mark_discontinuity()

    def mark_discontinuity(self) -> None:
        """Declare that the next step does not follow the last one, so that no usable window contains both."""
        self._incomplete_count = self._window_size - 1  # of the next windows

    def append_steps(self, scaled: Floats) -> Indices:
        """Append steps × signals values, and return their positions, which are valid until the next call."""
        if self._stop + len(scaled) > len(self.windows.exclusion_penalties):
            retained_count = min(self._stop, self._padding + (self._history or self._stop))
            self._reallocate_arrays(retained_count, capacity=2 * retained_count + len(scaled))
        windows, start, stop = self.windows, self._stop, self._stop + len(scaled)
        appended, positions, is_present = slice(start, stop), np.arange(start, stop), ~np.isnan(scaled.T)
        windows.values[:, appended] = scaled.T
        windows.is_present[:, appended] = is_present
        if not is_present.all():
            last_present_positions = np.maximum.accumulate(np.where(is_present, positions, start - 1), axis=1)
            windows.values[:, appended] = np.take_along_axis(windows.values, last_present_positions, axis=1)
        is_usable = is_present.any(axis=0) & (positions >= start + self._incomplete_count)
        windows.exclusion_penalties[appended] = np.where(is_usable, 0, np.inf)
        windows.cumulative_usable[appended] = windows.cumulative_usable[start - 1] + is_usable.cumsum()
        self._incomplete_count = max(self._incomplete_count - len(scaled), 0)
        self._stop = stop
        compute_window_statistics(windows, self._window_size, start, stop)
        return positions

    def find_matches(self, positions: Indices, exact_above: float) -> None:
        """Update the matches of the windows at `positions`.

        The largest distance is exact, as is every distance above `exact_above`. The others may be upper bounds.
        """
        windows, window_size = self.windows, self._window_size
        max_lags = np.minimum(positions - self._padding, self._history or self._stop)
        cumulative_usable = windows.cumulative_usable
        candidate_counts = cumulative_usable[positions - window_size] - cumulative_usable[positions - max_lags - 1]
        # With fewer candidate matches than this, every window would have a large distance.
        is_scored = (candidate_counts > 2 * window_size) & windows.value_counts[:, positions].any(axis=0)
        self._max_distance = search_matches(
            windows,
            self._cache,
            window_size,
            positions[is_scored],
            max_lags[is_scored],
            self._lookahead,
            self._max_distance,
            float(exact_above),
        )
        windows.lags[positions[~is_scored]] = 0

    def compute_exact_distances(self, positions: Indices, candidate_mask: Mask) -> Floats:
        """Search until the largest distance among the candidates is exact. Return the exact distances, and 0 elsewhere.

        The bounds from earlier calls are reused, so a repeated call with fewer candidates is fast.
        """
        distances, is_exact, candidates = self.windows.distances, self.windows.is_exact, positions[candidate_mask]
        self._max_distance = float(distances[candidates].max(where=is_exact[candidates], initial=0))
        self.find_matches(candidates, exact_above=np.inf)
        return np.where(is_exact[positions], distances[positions], 0)

    def explain_matches(self, positions: Indices) -> tuple[Floats, Floats]:
        """Return each signal's distance to the window's match and its expected value, both positions × signals."""
        return compare_with_matches(self.windows, self._window_size, positions)

    def get_stds(self, positions: Indices) -> Floats:
        """Return the windows' standard deviations, positions × signals."""
        inverse_stds = self.windows.inverse_norms[:, positions].T * np.sqrt(self._window_size)
        return np.asarray(np.divide(1, inverse_stds, where=inverse_stds > 0, out=np.zeros_like(inverse_stds)))

    def _reallocate_arrays(self, retained_count: int, capacity: int) -> None:
        """Copy the last `retained_count` positions to the start of new arrays, and reset the covariance cache."""
        signal_count = len(self.windows.values)
        new_windows = _allocate_window_arrays(signal_count, capacity)
        retained = slice(self._stop - retained_count, self._stop)
        for old_array, new_array in zip(self.windows, new_windows, strict=True):
            np.asarray(new_array)[..., :retained_count] = np.asarray(old_array)[..., retained]
        self.windows, self._stop = new_windows, retained_count
        self._cache = _allocate_covariance_cache(signal_count, capacity)


def _allocate_window_arrays(signal_count: int, capacity: int) -> WindowArrays:
    shape = signal_count, capacity
    return WindowArrays(
        values=np.zeros(shape),
        is_present=np.zeros(shape, bool),
        means=np.zeros(shape),
        inverse_norms=np.zeros(shape),
        half_differences=np.zeros(shape),
        centered_sums=np.zeros(shape),
        value_counts=np.zeros(shape, np.int32),
        exclusion_penalties=np.full(capacity, np.inf),
        cumulative_usable=np.zeros(capacity, np.int64),
        distances=np.full(capacity, np.inf),
        lags=np.zeros(capacity, np.int64),
        is_exact=np.zeros(capacity, bool),
    )


def _allocate_covariance_cache(signal_count: int, capacity: int) -> CovarianceCache:
    shape = signal_count, capacity // BLOCK_SIZE + 1
    return CovarianceCache(np.zeros((*shape, BLOCK_SIZE)), np.zeros(shape, np.int64), np.zeros(shape))

"""`DAMP` and `MultiLengthDAMP`: a step is anomalous when the window that ends there is unlike every earlier window."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from monitor.detectors.base import (
    STEPS_PER_DAY,
    ChunkScorer,
    Explanation,
    Floats,
    Indices,
    Mask,
    OnlineDetector,
    Series,
    check_integer,
)
from monitor.detectors.damp.window_buffer import WindowBuffer
from monitor.detectors.scaling import MAX_SCALED_VALUE, MinMaxScaling
from monitor.detectors.windows import check_is_valid_window_size, compute_window_size

_MIN_WINDOW_SIZE = 3
_MAX_AUTOMATIC_WINDOW_SIZE = 1000
_MIN_HISTORY_WINDOWS = 4  # the minimum `history`, in window sizes
_MIN_MEMBER_TRAINING_WINDOWS = 6  # the training data that a member of `MultiLengthDAMP` requires, in window sizes
_MIN_MEMBER_THRESHOLD = 1e-3  # as a root mean square difference per step, in training ranges
_SHARPENING_POWER = 10
_WINDOWS_PER_IGNORED_DISCORD = 100  # one training discord per so many window sizes may exceed the threshold
_THRESHOLD_MARGIN = 1.05

# Takes a mask of candidate steps and returns a score for every step. The highest candidate score must be exact.
_CandidateScorer = Callable[[Mask], Floats]


@dataclass(frozen=True)
class Discord:
    """An anomalous window: the steps from `start` up to but excluding `stop`."""

    start: int
    stop: int
    score: float


class DAMP(OnlineDetector):
    """The score is the z-normalized distance to the nearest earlier window, in the training data or the series itself.

    With `prune`, a search stops as soon as its window can be neither an alarm nor the top discord, so lower scores are
    upper bounds. `history` is the maximum lag of a match, in steps. `lookahead` is the range of forward pruning, and
    affects no alarm. `sharpen` raises the values to the tenth power, which emphasizes anomalies at high values.
    """

    def __init__(
        self,
        window_size: int | str = "acf",
        *,
        prune: bool = True,
        history: int | None = None,
        lookahead: int | None = None,
        sharpen: bool = False,
    ) -> None:
        super().__init__()
        check_is_valid_window_size(window_size)
        if not isinstance(window_size, str):
            check_integer("window_size", window_size, minimum=_MIN_WINDOW_SIZE)
        if history is not None:
            min_window_size = _MIN_WINDOW_SIZE if isinstance(window_size, str) else window_size
            check_integer("history", history, minimum=_MIN_HISTORY_WINDOWS * min_window_size)
        if lookahead is not None:
            check_integer("lookahead", lookahead, minimum=0)
        self.window_size = window_size
        self.prune = prune
        self.history = history
        self.lookahead = lookahead
        self.sharpen = sharpen

    @property
    def context(self) -> int:
        return self.window_size_ + 28 * STEPS_PER_DAY  # reaches back to the training data of a monthly refit

    def discords(self, X: ArrayLike, k: int = 1) -> list[Discord]:
        """Return the `k` highest-scoring windows that do not overlap, the highest first. Their scores are exact."""
        check_integer("k", k)
        values = self._transform_values(self._to_scoring_series(X).values)
        segments = list(self._create_feeder().append_chunk(values))
        first_segment_length = len(segments[0][1])

        def score_candidates(candidate_mask: Mask) -> Floats:
            segment_masks = np.split(candidate_mask, [first_segment_length])  # there are one or two segments
            segment_scores = [
                buffer.compute_exact_distances(positions, mask)
                for (buffer, positions), mask in zip(segments, segment_masks, strict=False)
            ]
            return np.concatenate(segment_scores)

        return _find_top_discords(score_candidates, np.ones(len(values), bool), self.window_size_, k)

    def _fit(self, series: Series) -> None:
        self.training_values_ = series.values
        self.scaling_ = MinMaxScaling.fit(series.values)
        searchable_steps = min(len(series.values), self.history or len(series.values))
        max_size = int(np.clip(searchable_steps // _MIN_HISTORY_WINDOWS, _MIN_WINDOW_SIZE, _MAX_AUTOMATIC_WINDOW_SIZE))
        size = compute_window_size(series.values, self.window_size, upper_bound=max_size, default_window_size=max_size)
        self.window_size_ = min(size, max_size) if isinstance(self.window_size, str) else size
        if self.sharpen:
            self.gains_ = np.maximum(1, np.nanstd(np.where(self.observed_mask_, series.values, 0), axis=0))
        self.threshold_ = self._compute_threshold(series)

    def _compute_threshold(self, series: Series) -> float:
        buffer = self._create_buffer()
        positions = buffer.append_steps(self._transform_values(series.values))
        threshold = _compute_discord_threshold(
            lambda candidate_mask: buffer.compute_exact_distances(positions, candidate_mask),
            series.gaps,
            self.window_size_,
        )
        dissimilar_distance = float(np.sqrt(self.window_size_))  # that of two windows with the correlation 0.5
        if not buffer.windows.lags.any():  # the training data is too short for any match
            return dissimilar_distance * int(self.observed_mask_.sum())
        return max(threshold, dissimilar_distance / 100)

    def _follower(self) -> ChunkScorer:
        feeder = self._create_feeder()

        def score_chunk(chunk: Series) -> Explanation:
            segments = feeder.append_chunk(self._transform_values(chunk.values))
            results = [self._match_windows(buffer, positions) for buffer, positions in segments]
            distances, expected = map(np.concatenate, zip(*results, strict=True))
            return Explanation(distances.sum(axis=1), distances, self._inverse_transform_values(expected))

        return score_chunk

    def _match_windows(self, buffer: WindowBuffer, positions: Indices) -> tuple[Floats, Floats]:
        """Return each signal's distance to the window's match, and its transformed expected value."""
        buffer.find_matches(positions, exact_above=self.threshold_ if self.prune else 0)
        return buffer.explain_matches(positions)

    def _create_buffer(self) -> WindowBuffer:
        lookahead = self.window_size_ if self.lookahead is None else self.lookahead
        return WindowBuffer(len(self.observed_mask_), int(self.window_size_), self.history, int(lookahead))

    def _create_feeder(self) -> _BufferFeeder:
        return _BufferFeeder(self._create_buffer, self._transform_values(self.training_values_))

    def _transform_values(self, values: Floats) -> Floats:
        scaled = self.scaling_.transform(values)
        if not self.sharpen:
            return scaled
        # Dividing by the training maximum keeps the power from overflowing. Z-normalization cancels that factor.
        base = (1 + self.gains_ * scaled) / (1 + self.gains_)
        return np.asarray(np.clip(base, 0, MAX_SCALED_VALUE ** (1 / _SHARPENING_POWER)) ** _SHARPENING_POWER)

    def _inverse_transform_values(self, transformed: Floats) -> Floats:
        if not self.sharpen:
            return self.scaling_.inverse_transform(transformed)
        base = np.maximum(transformed, 0) ** (1 / _SHARPENING_POWER)
        return self.scaling_.inverse_transform((base * (1 + self.gains_) - 1) / self.gains_)


class MultiLengthDAMP(OnlineDetector):
    """An ensemble of DAMP at `window_size` and its successive halves down to `shortest`, for anomalies of any length.

    The score is the mean of the members' scores, each divided by that member's threshold. The members' windows are
    centered on each other, and a score is assigned to the last step of the longest. Sizes above a sixth of the training
    data are omitted. Nothing is pruned, so set `history` for a long series.
    """

    def __init__(self, window_size: int = 256, shortest: int = 8, history: int | None = None) -> None:
        super().__init__()
        check_integer("shortest", shortest, minimum=_MIN_WINDOW_SIZE)
        check_integer("window_size", window_size, minimum=shortest)
        if history is not None:
            check_integer("history", history, minimum=_MIN_HISTORY_WINDOWS * window_size)
        self.window_size = window_size
        self.shortest = shortest
        self.history = history

    @property
    def context(self) -> int:
        return self.members_[0].context

    def discords(self, X: ArrayLike, k: int = 1) -> list[Discord]:
        """Return the `k` highest-scoring windows that do not overlap, the highest first."""
        check_integer("k", k)
        scores = self.decision_function(X)
        has_complete_window = np.arange(len(scores)) >= self.window_size_ - 1
        return _find_top_discords(lambda _: scores, has_complete_window, self.window_size_, k)

    def _fit(self, series: Series) -> None:
        size_count = int(self.window_size // self.shortest).bit_length()
        all_sizes = [self.window_size // 2**halvings for halvings in range(size_count)]
        step_count = (~series.gaps).sum()
        sizes = [size for size in all_sizes if _MIN_MEMBER_TRAINING_WINDOWS * size <= step_count] or all_sizes[-1:]
        self.window_size_ = sizes[0]
        self.members_ = [_WeightedDAMP(size, prune=False, history=self.history).fit(series.values) for size in sizes]
        scores = self._explain(series).scores
        self.threshold_ = _compute_discord_threshold(lambda _: scores, series.gaps, self.window_size_) or 1.0

    def _follower(self) -> ChunkScorer:
        scorers = [member._follower() for member in self.members_]
        # Delaying a member's contributions by half the difference in size centers its window on the longest one.
        delay_lines = [
            np.zeros(((self.window_size_ - member.window_size_) // 2, len(self.observed_mask_)))
            for member in self.members_
        ]

        def score_chunk(chunk: Series) -> Explanation:
            contributions, step_count = np.zeros_like(chunk.values), len(chunk.values)
            explanations = [scorer(chunk) for scorer in scorers]
            for member, explanation, delay_line in zip(self.members_, explanations, delay_lines, strict=True):
                assert explanation.contributions is not None
                delayed = np.concatenate([delay_line, explanation.contributions / member.threshold_ / len(scorers)])
                contributions += delayed[:step_count]
                delay_line[:] = delayed[step_count:]
            contributions[np.isnan(chunk.values)] = 0
            return Explanation(contributions.sum(axis=1), contributions, explanations[0].expected)

        return score_chunk


class _WeightedDAMP(DAMP):
    """A member of `MultiLengthDAMP`. It multiplies a distance by the larger standard deviation of the two windows.

    Without that weight, z-normalization would amplify the noise in a short window of low variance.
    """

    def _compute_threshold(self, series: Series) -> float:
        scores = self._explain(series).scores
        min_threshold = _MIN_MEMBER_THRESHOLD * float(np.sqrt(self.window_size_))
        return max(_compute_discord_threshold(lambda _: scores, series.gaps, self.window_size_), min_threshold)

    def _match_windows(self, buffer: WindowBuffer, positions: Indices) -> tuple[Floats, Floats]:
        distances, expected = super()._match_windows(buffer, positions)
        match_positions = positions - buffer.windows.lags[positions]
        return distances * np.maximum(buffer.get_stds(positions), buffer.get_stds(match_positions)), expected


class _BufferFeeder:
    """Appends the chunks of a series to a `WindowBuffer` that starts with the training data.

    While the series repeats the training data from its start, each window would match its own copy at distance 0. So
    that prefix goes into a separate buffer without the training data.
    """

    def __init__(self, create_buffer: Callable[[], WindowBuffer], training_values: Floats) -> None:
        self._create_buffer = create_buffer
        self._training_values = training_values
        self._buffer = create_buffer()
        self._prefix_length = 0  # the number of steps so far that repeat the training data
        self._is_in_prefix = True

    def append_chunk(self, values: Floats) -> Iterator[tuple[WindowBuffer, Indices]]:
        """Yield a buffer and the positions of `values` in it; twice if the repeated prefix ends inside `values`."""
        if self._is_in_prefix:
            repeated_count = self._count_repeated_steps(values)
            self._prefix_length += repeated_count
            if repeated_count < len(values):
                if repeated_count:
                    yield self._buffer, self._buffer.append_steps(values[:repeated_count])
                self._end_prefix()
                values = values[repeated_count:]
        yield self._buffer, self._buffer.append_steps(values)

    def _count_repeated_steps(self, values: Floats) -> int:
        expected = self._training_values[self._prefix_length :][: len(values)]
        actual = values[: len(expected)]
        is_equal = ((actual == expected) | (np.isnan(actual) & np.isnan(expected))).all(axis=1)
        return int(np.append(is_equal, False).argmin())

    def _end_prefix(self) -> None:
        """Switch to a new buffer that has all the training data, and ends with the prefix."""
        self._is_in_prefix = False
        self._buffer = self._create_buffer()
        self._buffer.append_steps(self._training_values)
        if self._prefix_length < len(self._training_values):
            self._buffer.mark_discontinuity()
            self._buffer.append_steps(self._training_values[: self._prefix_length])


def _find_top_discords(
    score_candidates: _CandidateScorer, candidate_mask: Mask, window_size: int, k: int
) -> list[Discord]:
    """Greedily select up to `k` windows that end at a candidate step, score above 0, and do not overlap."""
    discords: list[Discord] = []
    candidate_mask = candidate_mask.copy()
    while len(discords) < k:
        scores = score_candidates(candidate_mask) * candidate_mask
        last_step = int(scores.argmax())
        if not scores[last_step]:
            break
        start = last_step + 1 - window_size
        discords.append(Discord(start, last_step + 1, float(scores[last_step])))
        candidate_mask[max(start, 0) : last_step + window_size] = False
    return discords


def _compute_discord_threshold(score_candidates: _CandidateScorer, gaps: Mask, window_size: int) -> float:
    """Return 1.05 × the score of the top training discord, or 0 if there is none.

    The candidates are the last three quarters of the steps, since earlier windows have few possible matches, and at
    most 200 window sizes. From 100 and at 200 window sizes, the second and the third discord is used instead, so that
    a fault in the training data does not raise the threshold above the next fault.
    """
    steps = np.flatnonzero(~gaps)
    steps_per_ignored_discord = _WINDOWS_PER_IGNORED_DISCORD * window_size
    candidate_steps = steps[len(steps) // 4 :][-2 * steps_per_ignored_discord :]
    candidate_mask = np.zeros_like(gaps)
    candidate_mask[candidate_steps] = True
    exclusion_size = 2 * window_size  # a fault also raises the scores on both sides of its top window
    discord_count = 1 + len(candidate_steps) // steps_per_ignored_discord
    discords = _find_top_discords(score_candidates, candidate_mask, exclusion_size, discord_count)
    return _THRESHOLD_MARGIN * discords[-1].score if discords else 0.0

"""The selection of steps for training and validation, and batches of their input windows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.detectors.base import Floats, Indices, Mask
from monitor.detectors.neural.backend import NUMPY_BACKEND, Array, Backend

_SPLIT_BLOCK_COUNT = 40
_VALIDATION_INTERVAL = 4  # every fourth block is for validation
_SUBSAMPLING_BLOCK_STEPS = 128


@dataclass(frozen=True)
class TrainingData:
    scaled: Floats  # for the calibration
    cleaned: Floats  # for the training
    offsets: Floats
    min_errors: Floats
    training_steps: Indices
    validation_steps: Indices
    initial_weights: Mapping[str, NDArray[Any]]  # of a warm start


class Batch(NamedTuple):
    """Some steps, each with the window of steps before it."""

    inputs: Array  # batch × window × signals
    targets: Array  # batch × signals
    history_lengths: Array  # batch × signals: the number of inputs that are not padding; 0 if the target is missing
    offsets: Array | None  # batch × signals: noise that a network may add to whole windows; None outside training

    @property
    def usable_mask(self) -> Array:
        return self.history_lengths > 0


class WindowDataset:
    """A scaled series on the backend's device. Windows are gathered per batch, so they need no memory of their own.

    A window never extends back past a missing value: it is left-padded with the signal's first value after it. So a
    device that stops every night has a window at every step but the first of each run.
    """

    def __init__(
        self, scaled: Floats, window_size: int, backend: Backend = NUMPY_BACKEND, offsets: Floats | None = None
    ) -> None:
        steps = np.arange(len(scaled), dtype=np.int32)[:, None]
        run_starts = np.maximum.accumulate(np.isnan(scaled) * (steps + 1))
        self.history_lengths = (steps - run_starts).clip(0, window_size)
        self.backend = backend
        self._values = backend.from_numpy(np.nan_to_num(scaled.astype(np.float32), copy=False, nan=0.5))
        self._history_lengths = backend.from_numpy(self.history_lengths)
        self._offsets = None if offsets is None else backend.from_numpy(offsets.astype(np.float32))
        self._lags = backend.from_numpy(np.arange(window_size, 0, -1)[:, None])
        self._signals = backend.from_numpy(np.arange(scaled.shape[1]))

    @property
    def usable_mask(self) -> Mask:
        """True at each step where some signal has both a value and a preceding value."""
        return np.asarray(self.history_lengths.any(axis=1))

    def get_batch(self, steps: ArrayLike) -> Batch:
        return self.gather_batch(self.backend.from_numpy(np.array(steps, dtype=np.int64)))

    def gather_batch(self, steps: Array) -> Batch:
        """`steps` is on the backend's device, and may have further leading axes."""
        history_lengths = self._history_lengths[steps]
        rows = steps[..., None, None] - self.backend.library.minimum(self._lags, history_lengths[..., None, :])
        inputs = self._values.take(rows * len(self._signals) + self._signals)
        return Batch(
            inputs, self._values[steps], history_lengths, None if self._offsets is None else self._offsets[steps]
        )


def limit_window_size(window_size: int, gaps: Mask) -> int:
    """If there are gaps, cap `window_size` at half the longest run between them.

    Otherwise most training windows would be padded, and the network would learn to depend on the padding.
    """
    longest_run = int(np.diff(np.flatnonzero(np.r_[True, gaps, True])).max()) - 1
    return min(window_size, max(longest_run // 2, 1)) if gaps.any() else window_size


def split_train_validation(steps: Indices) -> tuple[Indices, Indices]:
    """Split `steps` into 40 blocks and hold out every fourth, so that both sets cover every season.

    With too few steps to hold out any, all of them are in both sets.
    """
    blocks = np.arange(len(steps)) * min(_SPLIT_BLOCK_COUNT, len(steps)) // max(len(steps), 1)
    is_validation = blocks % _VALIDATION_INTERVAL == _VALIDATION_INTERVAL - 1
    return steps[~is_validation], steps[is_validation] if is_validation.any() else steps


def iterate_chunks(steps: Indices, chunk_size: int) -> Iterator[Indices]:
    """Yield consecutive chunks of `steps`; one empty chunk if `steps` is empty."""
    return (steps[start : start + chunk_size] for start in range(0, max(len(steps), 1), chunk_size))


def subsample_blocks(steps: Indices, max_count: int) -> Indices:
    """Reduce `steps` to about `max_count` or fewer, by taking every nth block of 128 consecutive ones."""
    interval = len(steps) // max_count + 1
    return np.asarray(steps[np.arange(len(steps)) // _SUBSAMPLING_BLOCK_STEPS % interval == 0])


def sample_steps(steps: Indices, max_count: int) -> Indices:
    """Return `steps`, or a seeded random sample of `max_count` of them if there are more."""
    return steps if len(steps) <= max_count else np.random.default_rng(0).choice(steps, max_count, replace=False)

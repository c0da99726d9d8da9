"""The array operations that differ between NumPy and torch. Code that uses a `Backend` runs on either.

This module does not import torch, which takes seconds and hundreds of megabytes. `TorchBackend` is in `devices`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = Any  # of the backend's library

LEAKY_RELU_SLOPE = 0.2
_NUMPY_SCORING_BATCH_SIZE = 128


class Backend:
    """NumPy's implementation, which computes no gradients."""

    library: Any = np  # for the functions that have one name and signature in both libraries

    def from_numpy(self, array: NDArray[Any]) -> Array:
        return array

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def run_inference[Result](self, run_with_batch_size: Callable[[int], Result]) -> Result:
        """Call `run_with_batch_size` with a batch size that suits the backend, and without gradients."""
        return run_with_batch_size(_NUMPY_SCORING_BATCH_SIZE)

    def make_contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def unstack_axis(self, array: Array, axis: int) -> Sequence[Array]:
        return np.unstack(array, axis=axis)

    def split_rows(self, array: Array, index: int) -> Sequence[Array]:
        """Return the rows before `index`, and the others."""
        return array[:index], array[index:]

    def add_product(self, offset: Array, left: Array, right: Array) -> Array:
        product = left @ right
        product += offset
        return product

    def apply_relu(self, array: Array) -> Array:
        return np.maximum(array, 0)

    def apply_leaky_relu(self, array: Array) -> Array:
        return np.maximum(array, LEAKY_RELU_SLOPE * array)

    def apply_sigmoid(self, array: Array) -> Array:
        return 0.5 + 0.5 * np.tanh(0.5 * array)  # unlike the form with exp, this cannot overflow

    def apply_softmax(self, array: Array, axis: int) -> Array:
        # Without the lower bound, subnormal numbers would slow down all later operations.
        exponentials = np.exp(np.maximum(array - array.max(axis, keepdims=True), -40))
        return exponentials / exponentials.sum(axis, keepdims=True)


NUMPY_BACKEND = Backend()

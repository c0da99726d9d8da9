"""torch's devices, random state and out-of-memory errors, and its `Backend`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from monitor.detectors.neural.backend import LEAKY_RELU_SLOPE, Backend

_CPU_SCORING_BATCH_SIZE = 128  # fits the cache
_GPU_SCORING_BATCH_SIZE = 2048
# The CUDA driver, cuBLAS and cuDNN report it as a plain RuntimeError.
_OUT_OF_MEMORY_PATTERN = re.compile("CUDA error: out of memory|_STATUS_ALLOC_FAILED")


class TorchBackend(Backend):
    library = torch

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def from_numpy(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def to_numpy(self, array: Tensor) -> NDArray[Any]:
        return array.numpy(force=True)

    def run_inference[Result](self, run_with_batch_size: Callable[[int], Result]) -> Result:
        batch_size = _CPU_SCORING_BATCH_SIZE if self.device.type == "cpu" else _GPU_SCORING_BATCH_SIZE
        with torch.no_grad():
            return retry_on_oom(run_with_batch_size, batch_size)

    def make_contiguous(self, array: Tensor) -> Tensor:
        return array.contiguous()

    def unstack_axis(self, array: Tensor, axis: int) -> Sequence[Tensor]:
        return array.unbind(axis)

    def split_rows(self, array: Tensor, index: int) -> Sequence[Tensor]:
        return array.split_with_sizes([index, len(array) - index])  # its gradient is cheaper than that of two slices

    def add_product(self, offset: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return torch.addmm(offset, left, right)

    def apply_relu(self, array: Tensor) -> Tensor:
        return array.relu()

    def apply_leaky_relu(self, array: Tensor) -> Tensor:
        return functional.leaky_relu(array, LEAKY_RELU_SLOPE)

    def apply_sigmoid(self, array: Tensor) -> Tensor:
        return array.sigmoid()

    def apply_softmax(self, array: Tensor, axis: int) -> Tensor:
        return array.softmax(axis)


CPU_BACKEND = TorchBackend(torch.device("cpu"))


def retry_on_oom[Result](run_with_batch_size: Callable[[int], Result], batch_size: int) -> Result:
    """Call `run_with_batch_size`, and retry with half the batch size whenever the GPU runs out of memory."""
    while batch_size > 1:
        try:
            return run_with_batch_size(batch_size)
        except RuntimeError as error:
            if not (isinstance(error, torch.cuda.OutOfMemoryError) or _OUT_OF_MEMORY_PATTERN.search(str(error))):
                raise
        torch.cuda.empty_cache()  # after the except block, whose traceback references the failed attempt's tensors
        batch_size //= 2
    return run_with_batch_size(1)


def resolve_device(device: str, allow_cpu_fallback: bool = False) -> torch.device:
    """Parse `device`, which may be "auto". `allow_cpu_fallback` lets a model from a GPU score on a machine without."""
    if device == "auto" or (allow_cpu_fallback and device.startswith("cuda") and not torch.cuda.is_available()):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError(f"device is {device!r}, but no CUDA GPU is available to torch: use 'auto' or 'cpu'")
    try:
        return torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device must be 'auto' or a torch device, such as 'cpu' or 'cuda': got {device!r}") from error


@contextmanager
def use_seed(seed: int | None) -> Iterator[None]:
    """Seed the global generators of torch and NumPy, which a subclass may use, and restore their state on exit."""
    if seed is None:
        yield
        return
    numpy_state = np.random.get_state()  # noqa: NPY002
    # device_count also counts GPUs that are unusable because of an outdated driver.
    gpu_indices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    with torch.random.fork_rng(devices=gpu_indices), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        torch.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002

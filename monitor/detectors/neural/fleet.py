"""`fit_together`, which trains the networks of many detectors as one batched computation.

One small network cannot fill a GPU, or even a core: most of its time is the overhead of each operation.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from monitor.detectors.base import BaseDetector, Indices
from monitor.detectors.neural.batches import Batch, TrainingData, WindowDataset
from monitor.detectors.neural.devices import TorchBackend, resolve_device, retry_on_oom, use_seed
from monitor.detectors.neural.tcga import MTADTCGA
from monitor.detectors.neural.tcga_residual import TCGAResidualDetector
from monitor.detectors.neural.training import (
    FunctionalAdam,
    GraphedStep,
    TrainingStep,
    add_decay,
    compute_clipping_factors,
)

_STACKABLE_CLASSES = MTADTCGA, TCGAResidualDetector  # another subclass may have another network
_MAX_CPU_STACK_WINDOWS = 512  # per step, over all models; more would overflow the cache
_MAX_GPU_STACK_WINDOWS = 16_384


@dataclass(frozen=True)
class _Member:
    """A detector whose network is initialized but not trained."""

    detector: MTADTCGA
    data: TrainingData
    batches: Indices  # optimizer steps × batch size

    @property
    def stack_key(self) -> Hashable:
        """Members with equal keys run the same operations on arrays of the same shapes."""
        detector = self.detector
        parameters = {name: value for name, value in detector.get_params().items() if name not in ("seed", "given")}
        return (
            type(detector),
            repr(parameters),
            detector.window_size_,
            detector.modeled_mask_.tobytes(),
            self.batches.shape,
        )


def fit_together(
    detectors: Sequence[BaseDetector],
    datasets: Sequence[ArrayLike],
    warm_starts: Sequence[BaseDetector | None] | None = None,
) -> None:
    """Fit each detector on its dataset. The result equals that of separate calls of `fit`, up to rounding.

    Instances of `MTADTCGA`, or of `TCGAResidualDetector`, with equal parameters and numbers of signals are trained
    together, and other detectors one by one.
    """
    warm_starts = [None] * len(detectors) if warm_starts is None else warm_starts
    if not len(detectors) == len(datasets) == len(warm_starts):
        lengths = f"{len(detectors)}, {len(datasets)} and {len(warm_starts)}"
        raise ValueError(f"detectors, datasets and warm_starts must have the same length: got {lengths}")
    if len(set(map(id, detectors))) < len(detectors):
        raise ValueError("detectors contains the same object twice: create one detector for each dataset")
    stacks = defaultdict(list)
    for detector, X, warm_start in zip(detectors, datasets, warm_starts, strict=True):
        if isinstance(detector, MTADTCGA) and type(detector) in _STACKABLE_CLASSES and _is_stackable(detector):
            member = _create_member(detector, X, warm_start)
            stacks[member.stack_key].append(member)
        else:
            detector.fit(X, warm_start=warm_start)
    for members in stacks.values():
        is_cpu = resolve_device(members[0].detector.device).type == "cpu"
        max_windows = _MAX_CPU_STACK_WINDOWS if is_cpu else _MAX_GPU_STACK_WINDOWS
        stack_size = max(max_windows // members[0].detector.batch_size, 1)
        for stack in batched(members, stack_size, strict=False):
            stack_weights = retry_on_oom(partial(_train_stacks, stack), len(stack))
            for member, weights in zip(stack, stack_weights, strict=True):
                vector_to_parameters(weights.clone(), member.detector.neural_network_.parameters())
                member.detector.steps_trained_ = len(member.batches)
                member.detector._finish_fit(member.data)


def _is_stackable(detector: MTADTCGA) -> bool:
    """Early stopping would give each model its own number of steps."""
    return detector._has_builtin_training_step and not detector.patience


def _create_member(detector: MTADTCGA, X: ArrayLike, warm_start: BaseDetector | None) -> _Member:
    data = detector._prepare_training(detector._start_fit(X), warm_start)
    with use_seed(detector.seed):
        batches = detector._initialize_network(data, detector.batch_size)
        return _Member(detector, data, np.array(list(batches), np.int64, ndmin=2)[: len(batches)])


def _train_stacks(members: Sequence[_Member], stack_size: int) -> Tensor:
    """Return each member's trained parameters as one row, on the CPU."""
    is_retry = stack_size < len(members)  # after running out of memory, of which a CUDA graph needs more
    return torch.cat([_train_stack(stack, not is_retry) for stack in batched(members, stack_size, strict=False)])


def _train_stack(members: Sequence[_Member], allow_cuda_graph: bool) -> Tensor:
    first = members[0].detector
    backend = TorchBackend(resolve_device(first.device))
    # One dataset has all series. The gap after each one keeps windows from spanning two.
    gap = np.full((1, len(first.observed_mask_)), np.nan)
    values = np.concatenate([rows for member in members for rows in (member.data.cleaned, gap)])
    offsets = np.concatenate([rows for member in members for rows in (member.data.offsets, gap)])
    dataset = WindowDataset(values, first.window_size_, backend, offsets)
    first_rows = np.cumsum([0, *(len(member.data.cleaned) + 1 for member in members[:-1])])
    batches = np.stack([member.batches + row for member, row in zip(members, first_rows, strict=True)], 1)

    vectors = [parameters_to_vector(member.detector.neural_network_.parameters()) for member in members]
    weights = torch.stack(vectors).detach().to(backend.device).requires_grad_()
    shapes = {name: parameter.shape for name, parameter in first.neural_network_.named_parameters()}
    loss_weights = backend.from_numpy(np.stack([member.detector._compute_loss_weights() for member in members]))
    optimizer = FunctionalAdam([weights], first.learning_rate)
    equations = first._create_equations(backend)

    def compute_loss(vector: Tensor, model_loss_weights: Tensor, batch: Batch) -> Tensor:
        parts = vector.split_with_sizes([shape.numel() for shape in shapes.values()])
        named_weights = {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
        return first._compute_loss(partial(equations.compute_outputs, named_weights), model_loss_weights, batch)

    def update_weights(indices: Tensor) -> None:
        weights.grad = None
        torch.autograd.backward(torch.vmap(compute_loss)(weights, loss_weights, dataset.gather_batch(indices)).sum())
        assert weights.grad is not None
        weights.grad *= compute_clipping_factors(weights.grad)[:, None]
        optimizer.step()

    take_step: TrainingStep = GraphedStep(update_weights) if weights.is_cuda and allow_cuda_graph else update_weights
    if first.decay:
        take_step = add_decay(take_step, optimizer, len(batches))
    for indices in backend.from_numpy(batches):
        take_step(indices)
    return weights.detach().cpu()

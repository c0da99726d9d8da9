"""The training loop, its batches and its optimizers."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from itertools import chain, count, islice, repeat
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.utils.data import DataLoader, Dataset

from monitor.detectors.base import Indices

_MAX_GRADIENT_NORM = 1.0
_GRAPH_WARMUP_STEPS = 2  # cuDNN and cuBLAS allocate their state in the first steps
_ADAM_OPTIONS: dict[str, Any] = {  # torch's defaults, except `fused`
    "fused": True,
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
OPTIMIZER_CLASSES: dict[str, Callable[..., torch.optim.Optimizer]] = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}

type TrainingStep = Callable[[Tensor], None]  # takes one optimizer step on the windows with these indices
type Optimizer = torch.optim.Optimizer | FunctionalAdam


class FunctionalAdam:
    """Computes what `torch.optim.Adam` does. Creating that class imports torch's compiler, which takes 1.5 s."""

    def __init__(self, parameters: Sequence[Tensor], learning_rate: float) -> None:
        # A CUDA graph would keep the first value of a learning rate that is not in the GPU's memory.
        self.param_groups = [{"lr": torch.tensor(float(learning_rate), device=parameters[0].device)}]
        self._states = {  # the gradient's mean and mean square, and the step count
            parameter: (torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(()).float())
            for parameter in parameters
        }

    @torch.no_grad()
    def step(self) -> None:
        parameters = [parameter for parameter in self._states if parameter.grad is not None]
        gradients = [cast(Tensor, parameter.grad) for parameter in parameters]
        means, mean_squares, step_counts = map(list, zip(*map(self._states.__getitem__, parameters), strict=True))
        options: dict[str, Any] = _ADAM_OPTIONS | self.param_groups[0]
        adam(parameters, gradients, means, mean_squares, [], step_counts, **options)


class Batches:
    """The batches of a `DataLoader` over `steps` in `epoch_count` epochs, or the first `max_count` of them.

    An epoch's last batch repeats steps to be as long as the first, since CUDA graphs and stacks need one batch size.
    """

    def __init__(
        self, steps: Indices, loader_options: Mapping[str, Any], epoch_count: int, max_count: int | None
    ) -> None:
        options = {"shuffle": "sampler" not in loader_options and len(steps) > 0, **loader_options}
        self._loader = DataLoader(cast(Dataset[int], steps), collate_fn=list, **options)
        self._epoch_count, self.epoch_length = epoch_count, len(self._loader)
        self._count = min(epoch_count * self.epoch_length, max_count or sys.maxsize)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Indices]:
        batch_size = 0
        for batch in islice(chain.from_iterable(repeat(self._loader, self._epoch_count)), self._count):
            batch_size = batch_size or len(batch)
            yield np.resize(batch, batch_size)


def create_training_step(
    parameters: Sequence[Tensor], optimizer: Optimizer, compute_loss: Callable[[Tensor], Tensor]
) -> TrainingStep:
    def take_step(indices: Tensor) -> None:
        for parameter in parameters:
            parameter.grad = None
        torch.autograd.backward(compute_loss(indices))
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        factor = compute_clipping_factors(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient in gradients:
            gradient *= factor
        optimizer.step()

    return take_step


class GraphedStep:
    """Replays `take_step` as a CUDA graph, since launching its kernels one by one takes longer than executing them.

    `take_step` must launch the same kernels in each call, and must not copy data between the host and the GPU.
    """

    def __init__(self, take_step: TrainingStep) -> None:
        self._take_step = take_step
        self._call_count = 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, indices: Tensor) -> None:
        self._call_count += 1
        if self._call_count <= _GRAPH_WARMUP_STEPS:
            self._take_step(indices)
            return
        with torch.cuda.device(indices.device):
            if self._call_count == _GRAPH_WARMUP_STEPS + 1:
                self._static_indices, stream = indices.clone(), _get_capture_stream(indices.device)
                with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                    self._take_step(self._static_indices)  # records the kernels without executing them
            self._static_indices.copy_(indices)
            self._graph.replay()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream per GPU, since cuBLAS keeps a workspace of up to 32 MB for each stream that it has seen."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def compute_clipping_factors(gradients: Tensor) -> Tensor:
    """Return the factors that limit the norm along the last axis, which has all gradients of one model."""
    return cast(Tensor, (_MAX_GRADIENT_NORM / (gradients.norm(dim=-1) + 1e-6)).clamp(max=1))


def add_decay(take_step: TrainingStep, optimizer: Optimizer, step_count: int) -> TrainingStep:
    """Lower the learning rate linearly to 0 in the second half of the training, to average out the gradients' noise."""
    remaining_counts = count(step_count, -1)

    def take_scheduled_step(indices: Tensor) -> None:
        take_step(indices)
        remaining_count = next(remaining_counts)
        factor = min((remaining_count - 1) / min(remaining_count, step_count / 2), 1)
        for group in optimizer.param_groups:
            group["lr"] *= factor  # in place, if it is a tensor

    return take_scheduled_step


def train_network(network: nn.Module, take_step: TrainingStep, batches: Iterable[Tensor]) -> int:
    """Take one step per batch, and return the number of steps."""
    network.train()
    step_count = 0
    for indices in batches:
        take_step(indices)
        step_count += 1
    network.eval()
    return step_count


def train_with_early_stopping(
    network: nn.Module,
    take_step: TrainingStep,
    batches: Iterator[Tensor],
    compute_validation_loss: Callable[[], float],
    steps_per_round: int,
    patience: int,
) -> int:
    """Stop after `patience` consecutive rounds without a new minimum of the validation loss; restore its weights."""
    compute_validation_loss = torch.no_grad()(compute_validation_loss)
    step_count = rounds_since_best = 0
    best_weights = deepcopy(network.eval().state_dict())
    best_loss = compute_validation_loss()
    while rounds_since_best < patience:
        if not (round_step_count := train_network(network, take_step, islice(batches, steps_per_round))):
            break
        step_count += round_step_count
        rounds_since_best += 1
        if (validation_loss := compute_validation_loss()) < best_loss:
            rounds_since_best, best_loss, best_weights = 0, validation_loss, deepcopy(network.state_dict())
    network.load_state_dict(best_weights)
    return step_count


def load_weights(network: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

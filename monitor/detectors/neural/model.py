"""`NeuralModel`, which trains a network, stores its weights as arrays, and computes its errors.

torch is imported inside the methods that need it, so that a detector with a NumPy network loads and scores without it.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from monitor.detectors.base import STEPS_PER_DAY, BaseDetector, Floats, Indices, Series
from monitor.detectors.neural.backend import NUMPY_BACKEND, Array, Backend
from monitor.detectors.neural.batches import (
    Batch,
    TrainingData,
    WindowDataset,
    iterate_chunks,
    limit_window_size,
    sample_steps,
    split_train_validation,
)
from monitor.detectors.neural.calibration import (
    compute_min_errors,
    compute_signal_weights,
    compute_standardization,
    remove_extreme_outliers,
)
from monitor.detectors.neural.options import DEFAULT_LOSS, NeuralOptions
from monitor.detectors.scaling import MinMaxScaling
from monitor.detectors.windows import compute_window_size

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

    from monitor.detectors.neural.training import Batches

_INITIALIZATION_SAMPLE_SIZE = 1024
_VALIDATION_SAMPLE_SIZE = 256  # for early stopping
_VALIDATION_ROUNDS = 6  # in a training of `max_steps` steps
_MIN_SIGNAL_VALUES = 4 * STEPS_PER_DAY  # a signal with fewer is ignored, if another has four times as many

type Network = Callable[..., Any]  # a torch module, or a function of NumPy arrays


class NeuralModel(NeuralOptions):
    """A network that predicts each step from the preceding window. Subclasses convert its errors to scores."""

    _weight_dtype: type[np.floating] = np.float32  # the precision to which the trained weights are rounded
    _numpy_dtype: type[np.floating] = np.float32  # the precision of scoring with NumPy
    _supports_cuda_graphs = False  # whether the network launches the same kernels for each batch
    _network: nn.Module | None = None
    _optimizer: torch.optim.Optimizer | None = None
    _numpy_network: Network | None = None

    @abstractmethod
    def _build_network(self, signals: int) -> nn.Module:
        """Return an untrained network that maps (batch, `window_size_`, signals) to the next step, (batch, signals)."""

    @abstractmethod
    def _calibrate_scores(self, data: TrainingData, backend: Backend) -> None:
        """Fit `threshold_`, and all else that converts the trained network's errors to scores."""

    def _build_numpy_network(self) -> Network | None:
        """Optionally return the trained network as a function of NumPy arrays, which then does the scoring."""
        return None

    def _compute_outputs(self, network: Network, batch: Batch) -> list[tuple[Array, Array]]:
        """Return pairs of an output and its target, each (batch, steps, signals). The first must be the forecast."""
        return [(network(batch.inputs)[:, None], batch.targets[:, None])]

    def _combine_losses(self, losses: Tensor) -> Tensor:
        """Return the loss to minimize, from the loss of each output."""
        return losses.sum()

    def _preprocess_training_values(self, scaled: Floats) -> Floats:
        """Return the values to train on. Calibration uses `scaled` itself."""
        return scaled

    def _create_offsets(self, cleaned: Floats) -> Floats:
        """Return the `Batch.offsets` of each training step."""
        return np.zeros_like(cleaned)

    def _accepts_weights_of(self, detector: BaseDetector | None) -> bool:
        """Return whether the weights of `detector` mean the same in this network, provided that their shapes match."""
        return isinstance(detector, type(self)) and detector.scaling == self.scaling

    def _initialize_weights(self, network: nn.Module, sample: Batch) -> None:
        """Optionally set a new network's weights from a sample of the training data. Not called on a warm start."""

    @property
    def neural_network_(self) -> nn.Module:
        from monitor.detectors.neural.devices import resolve_device, use_seed
        from monitor.detectors.neural.training import load_weights

        if self._network is None:  # a loaded detector has only `weights_`
            with use_seed(0):  # leaves the global generators unchanged
                network = self._build_network(len(self.observed_mask_))
            load_weights(network, self.weights_)
            self._network = network.to(resolve_device(self.device, allow_cpu_fallback=True)).eval()
        return self._network

    @property
    def optimizer_(self) -> torch.optim.Optimizer:
        from monitor.detectors.neural.training import OPTIMIZER_CLASSES

        if self._optimizer is None:
            parameters = self.neural_network_.parameters()
            if callable(self.optimizer):
                self._optimizer = self.optimizer(parameters)
            else:
                self._optimizer = OPTIMIZER_CLASSES[self.optimizer](parameters, self.learning_rate)
        return self._optimizer

    def _fit(self, series: Series, warm_start: BaseDetector | None = None, **window_options: Any) -> None:
        from monitor.detectors.neural.devices import retry_on_oom

        data = self._prepare_training(series, warm_start, **window_options)
        batch_size = (self.data_loader_kwargs or {}).get("batch_size", self.batch_size)
        retry_on_oom(partial(self._train_network, data), batch_size)
        self._finish_fit(data)

    def _prepare_training(self, series: Series, warm_start: BaseDetector | None, **window_options: Any) -> TrainingData:
        initial_weights = getattr(warm_start, "weights_", {}) if self._accepts_weights_of(warm_start) else {}
        window_size = compute_window_size(series.values, self.window_size, **window_options)
        self.window_size_ = limit_window_size(window_size, series.gaps)
        scaled, min_errors = self._fit_scaling(series.values)
        steps = np.flatnonzero(WindowDataset(scaled, self.window_size_).usable_mask)
        cleaned = self._preprocess_training_values(scaled)
        return TrainingData(
            scaled, cleaned, self._create_offsets(cleaned), min_errors, *split_train_validation(steps), initial_weights
        )

    def _fit_scaling(self, values: Floats) -> tuple[Floats, Floats]:
        """Select and weight the signals, and fit `scaling_`. Return the scaled values, and `compute_min_errors`."""
        value_counts = (~np.isnan(values)).sum(axis=0)
        self.observed_mask_ &= value_counts >= min(_MIN_SIGNAL_VALUES, value_counts.max() // 4)
        values = np.where(self.observed_mask_, remove_extreme_outliers(values) if self.robust else values, np.nan)
        given_columns = self._resolve_given_columns(self.given)
        self.signal_weights_ = compute_signal_weights(values, given_columns, downweight_binary=self.balance)
        self.scaling_ = MinMaxScaling.fit(values)
        scaled = self.scaling_.transform(values)
        min_errors = compute_min_errors(scaled)
        if self.scaling == "minmax":
            return scaled, min_errors
        means, stds = compute_standardization(scaled, min_errors)
        self.scaling_ = MinMaxScaling(self.scaling_.inverse_transform(means), self.scaling_.data_range * stds)
        return self.scaling_.transform(values), min_errors / stds

    def _initialize_network(self, data: TrainingData, batch_size: int) -> Batches:
        """Build the network on the CPU, from `data.initial_weights` if their shapes match. Return its batches."""
        from monitor.detectors.neural.devices import CPU_BACKEND
        from monitor.detectors.neural.training import Batches, load_weights

        network = self._build_network(len(self.observed_mask_))
        self._network, self._optimizer, self._numpy_network, self.batch_size_ = network, None, None, batch_size
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        self.warm_started_ = {name: array.shape for name, array in data.initial_weights.items()} == shapes
        if self.warm_started_:
            load_weights(network, data.initial_weights)
        elif len(data.training_steps):
            dataset = WindowDataset(data.cleaned, self.window_size_, CPU_BACKEND)
            sample = dataset.get_batch(sample_steps(data.training_steps, _INITIALIZATION_SAMPLE_SIZE))
            self._initialize_weights(network, self._standardize_batch(sample)[0])
        loader_options = {**(self.data_loader_kwargs or {}), "batch_size": batch_size}
        max_count = max(self.max_steps // 2, 1) if self.max_steps and self.warm_started_ else self.max_steps
        return Batches(data.training_steps[:: self.stride], loader_options, self.n_epochs, max_count)

    def _train_network(self, data: TrainingData, batch_size: int) -> None:
        import torch

        from monitor.detectors.neural import devices, training

        backend = devices.TorchBackend(devices.resolve_device(self.device))
        dataset = WindowDataset(data.cleaned, self.window_size_, backend, data.offsets)
        loss_weights = backend.from_numpy(self._compute_loss_weights())
        with devices.use_seed(self.seed):
            batches = self._initialize_network(data, batch_size)
            network = self.neural_network_.to(backend.device)
            forward = torch.compile(network, mode=self.compile_mode) if self.compile_model else network

            def compute_loss(steps: Tensor) -> Tensor:
                return self._compute_loss(forward, loss_weights, dataset.gather_batch(steps))

            def compute_validation_loss() -> float:
                chunks = iterate_chunks(sample_steps(data.validation_steps, _VALIDATION_SAMPLE_SIZE), 2 * batch_size)
                return sum(float(compute_loss(backend.from_numpy(steps))) for steps in chunks)

            parameters = list(network.parameters())
            is_adam = self.optimizer == "adam"
            optimizer = training.FunctionalAdam(parameters, self.learning_rate) if is_adam else self.optimizer_
            take_step = training.create_training_step(parameters, optimizer, compute_loss)
            if self._should_use_cuda_graph(backend.device, batch_size):
                take_step = training.GraphedStep(take_step)
            if self.decay:
                take_step = training.add_decay(take_step, optimizer, len(batches))
            tensors = map(backend.from_numpy, batches)
            if self.patience and len(batches):
                round_length = (
                    math.ceil(self.max_steps / _VALIDATION_ROUNDS) if self.max_steps else batches.epoch_length
                )
                self.steps_trained_ = training.train_with_early_stopping(
                    network, take_step, tensors, compute_validation_loss, round_length, self.patience
                )
            else:
                self.steps_trained_ = training.train_network(network, take_step, tensors)
        network.zero_grad()  # the gradients would keep a CUDA graph's memory allocated

    @property
    def _has_builtin_training_step(self) -> bool:
        """A custom optimizer, loss or loader may work neither in a CUDA graph nor on stacked weights."""
        is_builtin = self.optimizer == "adam" and self.loss_function is DEFAULT_LOSS
        return is_builtin and not (self.compile_model or self.data_loader_kwargs)

    def _should_use_cuda_graph(self, device: torch.device, batch_size: int) -> bool:
        """A graph needs memory of its own, so a retry with a smaller batch uses none."""
        is_supported = device.type == "cuda" and self._supports_cuda_graphs and self._has_builtin_training_step
        return is_supported and batch_size == self.batch_size

    def _finish_fit(self, data: TrainingData) -> None:
        """Store the trained weights, and calibrate the scores."""
        from monitor.detectors.neural.devices import resolve_device
        from monitor.detectors.neural.training import load_weights

        network, device = self.neural_network_.eval(), resolve_device(self.device)
        arrays = {name: tensor.numpy(force=True) for name, tensor in network.state_dict().items()}
        self.weights_ = {
            name: array.astype(self._weight_dtype if array.dtype.kind == "f" else array.dtype)
            for name, array in arrays.items()
        }
        if not all(np.isfinite(self.weights_[name]).all() for name, _ in network.named_parameters()):
            raise ValueError("Training diverged: lower the learning_rate")
        load_weights(network, self.weights_)  # so that it scores exactly as it will after loading
        network.to(device)
        is_numpy_faster = device.type == "cpu" and self._numpy_dtype is np.float32
        self._calibrate_scores(
            data, self._select_scoring_backend() if is_numpy_faster else self._create_torch_backend()
        )

    def _select_scoring_backend(self) -> Backend:
        """Prefer NumPy, unless `device` names an accelerator."""
        if self._numpy_network is None and self.device in ("auto", "cpu"):
            self._numpy_network = self._build_numpy_network()
        return NUMPY_BACKEND if self._numpy_network else self._create_torch_backend()

    def _create_torch_backend(self) -> Backend:
        from monitor.detectors.neural.devices import TorchBackend

        return TorchBackend(next(self.neural_network_.parameters()).device)

    def _standardize_batch(self, batch: Batch) -> tuple[Batch, Array, Array]:
        """Apply `standard_scaling`, if it is on. Return the batch, and each window's offset and scale."""
        if not self.standard_scaling:
            return batch, 0.0, 1.0
        mean = batch.inputs.mean(1, keepdims=True)
        std = (((batch.inputs - mean) ** 2).mean(1, keepdims=True) ** 0.5).clip(min=1e-3)
        inputs, targets = (batch.inputs - mean) / std, (batch.targets - mean[:, 0]) / std[:, 0]
        return batch._replace(inputs=inputs, targets=targets), mean, std

    def _compute_loss_weights(self) -> NDArray[Any]:
        """Return the factors of the signals' errors, so that the loss weights their squares as the score does."""
        return np.sqrt(self.signal_weights_, dtype=np.float32)

    def _compute_loss(self, network: Network, loss_weights: Tensor, batch: Batch) -> Tensor:
        import torch

        batch = self._standardize_batch(batch)[0]
        error_factors = (batch.usable_mask * loss_weights)[:, None]
        losses = [
            self.loss_function(target + error_factors * (output - target), target)
            for output, target in self._compute_outputs(network, batch)
        ]
        return self._combine_losses(torch.stack(losses))

    def _compute_raw_errors(self, dataset: WindowDataset, steps: Indices) -> tuple[Floats, Floats]:
        """Return the errors (steps × outputs × signals) and the forecasts, in scaled units and NaN where unusable.

        An output's error is the root mean square over its steps. With `balance`, it is its last step's signed error.
        """
        return dataset.backend.run_inference(partial(self._run_inference, dataset, steps))

    def _run_inference(self, dataset: WindowDataset, steps: Indices, batch_size: int) -> tuple[Floats, Floats]:
        backend, library, batch_results = dataset.backend, dataset.backend.library, []
        network = (backend is NUMPY_BACKEND and self._numpy_network) or self.neural_network_
        # A batch's size affects float32's rounding, and a score must not depend on how many steps follow.
        needs_padding = backend is not NUMPY_BACKEND or self._numpy_dtype is np.float32
        for batch_steps in iterate_chunks(steps, batch_size):
            padded_steps = np.resize(batch_steps, batch_size if needs_padding else max(len(batch_steps), 1))
            batch, offset, scale = self._standardize_batch(dataset.get_batch(padded_steps))
            outputs = self._compute_outputs(network, batch)
            errors = [
                target[:, -1] - output[:, -1] if self.balance else ((target - output) ** 2).mean(1) ** 0.5
                for output, target in outputs
            ]
            forecasts = outputs[0][0] * scale + offset
            errors_and_forecasts = library.concatenate([library.stack(errors, 1) * scale, forecasts], 1)
            masked = library.where(batch.usable_mask[:, None], errors_and_forecasts, math.nan)
            batch_results.append(masked[: len(batch_steps)])
        results = backend.to_numpy(library.concatenate(batch_results)).astype(float)
        return results[:, :-1], results[:, -1]

"""`NeuralOptions`, the constructor that all neural detectors share. docs/reference/detectors.md describes it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from monitor.detectors.adaptive_threshold import check_adaptive_risk
from monitor.detectors.base import BaseDetector, Supervision, check_integer
from monitor.detectors.threshold import pot_threshold
from monitor.detectors.windows import check_is_valid_window_size

if TYPE_CHECKING:
    import torch
    from torch import Tensor


_OPTIMIZERS = ("adam", "sgd")
_COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

# Aliases are evaluated lazily, so that the constructor's signature can be inspected without torch.
type OptimizerFactory = Callable[[Any], torch.optim.Optimizer]
type LossFunction = Callable[[Tensor, Tensor], Tensor]


class MSELoss:
    """Computes what `torch.nn.MSELoss()` does, but can be created without torch."""

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        return (output - target).square().mean()

    def __repr__(self) -> str:
        return "MSELoss()"

    def __reduce__(self) -> str:
        return "DEFAULT_LOSS"  # so that a copy is the same object


DEFAULT_LOSS = MSELoss()


class NeuralOptions(BaseDetector):
    """Validates and stores the parameters of training and scoring."""

    def __init__(
        self,
        supervision: Supervision,
        window_size: str | int,
        stride: int = 1,
        standard_scaling: bool = True,
        batch_size: int = 32,
        data_loader_kwargs: dict[str, Any] | None = None,
        optimizer: Literal["adam", "sgd"] | OptimizerFactory = "adam",
        learning_rate: float = 0.001,
        compile_model: bool = False,
        compile_mode: Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] = "default",
        n_epochs: int = 10,
        loss_function: LossFunction = DEFAULT_LOSS,
        device: str = "cpu",
        seed: int | None = None,
        *,
        max_steps: int | None = None,
        patience: int | None = None,
        decay: bool = False,
        scaling: Literal["minmax", "standard"] = "minmax",
        balance: bool = False,
        conditional: bool = True,
        memory: int | Literal["auto"] = 1,
        given: Sequence[int | str] = (),
        robust: bool = False,
        risk: float = 0.001,
        level: float = 0.95,
        adaptive_threshold: bool = False,
    ) -> None:
        super().__init__(supervision)
        check_is_valid_window_size(window_size)
        for name, count in {"stride": stride, "batch_size": batch_size, "n_epochs": n_epochs}.items():
            check_integer(name, count)
        if memory != "auto":
            check_integer("memory", memory)
        for name, limit in {"max_steps": max_steps, "patience": patience}.items():
            if limit is not None:
                check_integer(name, limit)
        if not (callable(optimizer) or optimizer in _OPTIMIZERS):
            raise ValueError(f"optimizer must be one of {list(_OPTIMIZERS)}, or a callable: got {optimizer!r}")
        if not learning_rate > 0:
            raise ValueError(f"learning_rate must be above 0: got {learning_rate}")
        if scaling not in ("minmax", "standard"):
            raise ValueError(f"scaling must be 'minmax' or 'standard': got {scaling!r}")
        if compile_mode not in _COMPILE_MODES:
            raise ValueError(f"compile_mode must be one of {_COMPILE_MODES}: got {compile_mode!r}")
        if not callable(loss_function):
            raise TypeError(f"loss_function must be a torch loss, such as torch.nn.L1Loss(): got {loss_function!r}")
        pot_threshold([0.0], risk, level)  # validates risk and level now rather than after training
        if adaptive_threshold:
            check_adaptive_risk(risk)
        if device not in ("auto", "cpu"):
            from monitor.detectors.neural.devices import resolve_device

            resolve_device(str(device), allow_cpu_fallback=True)
        self.window_size = window_size
        self.stride = stride
        self.standard_scaling = standard_scaling
        self.batch_size = batch_size
        self.data_loader_kwargs = data_loader_kwargs
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.compile_model = compile_model
        self.compile_mode = compile_mode
        self.n_epochs = n_epochs
        self.loss_function = loss_function
        self.device = str(device)
        self.seed = seed
        self.max_steps = max_steps
        self.patience = patience
        self.decay = decay
        self.scaling = scaling
        self.balance = balance
        self.conditional = conditional
        self.memory = memory
        self.given = list(given) if np.iterable(given) and not isinstance(given, str) else given  # `fit` validates it
        self.robust = robust
        self.risk = risk
        self.level = level
        self.adaptive_threshold = adaptive_threshold

    def _get_saved_attributes(self) -> dict[str, Any]:
        """Omit callables and loader objects. A loaded detector scores the same, but refits with their defaults."""
        attributes = super()._get_saved_attributes()
        if self.data_loader_kwargs:
            attributes["data_loader_kwargs"] = {
                name: value for name, value in self.data_loader_kwargs.items() if isinstance(value, int | float | str)
            }
        return {name: value for name, value in attributes.items() if not callable(value)}

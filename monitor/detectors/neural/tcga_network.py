"""The torch module of MTAD-TCGA. It owns the parameters, and `TCGAEquations` computes with them.

The attribute names of submodules and parameters are the keys of the saved weights, so renaming one breaks saved models.
"""

import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from monitor.detectors.base import Mask
from monitor.detectors.neural.batches import Batch
from monitor.detectors.neural.devices import TorchBackend
from monitor.detectors.neural.recurrent import GRUEncoder, RNNDecoder
from monitor.detectors.neural.tcga_equations import DILATIONS, KERNEL_SIZE, TCGAEquations

_INITIAL_SIGMA = 0.5
_MIN_BUILTIN_CONVOLUTION_SIZE = 1000  # features × steps; below it, one matrix product is faster than torch's conv2d


class TCGANetwork(nn.Module):
    """Maps windows (batch, steps, signals) to the forecast of the next step and a reconstruction of the window."""

    def __init__(
        self,
        modeled_mask: Mask,
        window_size: int,
        hidden_size: int,
        *,
        tcn: bool,
        attention: bool,
        ar: bool,
        shared_ar: bool,
        **equation_options: bool,
    ) -> None:
        super().__init__()
        self.modeled_mask, self.equation_options = modeled_mask, equation_options
        signal_count = int(modeled_mask.sum())
        if tcn:
            channels = min(signal_count, hidden_size)  # without the cap, the cost is quadratic in signal_count
            self.convolution = nn.ModuleList(_create_residual_block(signal_count, channels) for _ in DILATIONS)
        else:
            self.convolution = nn.ModuleList([nn.Conv1d(signal_count, signal_count, kernel_size=7)])
        self.across_signals = nn.ModuleDict({"halves": nn.Linear(window_size, 2, bias=False)})
        self.across_steps = nn.ModuleDict({"halves": nn.Linear(signal_count, 2, bias=False)})
        self.gru = GRUEncoder(3 * signal_count, hidden_size)
        self.attention = nn.ParameterDict({"log_sigma": torch.tensor(math.log(_INITIAL_SIGMA))}) if attention else None
        self.forecast = nn.Linear(hidden_size, signal_count)
        self.ar = nn.Linear(window_size, 1 if shared_ar else signal_count) if ar else None
        self.decoder = RNNDecoder(hidden_size, hidden_size)
        self.rebuild = nn.Linear(hidden_size, signal_count)  # the output layer of the reconstruction
        self._equations_by_device: dict[torch.device, TCGAEquations] = {}

    def forward(self, window: Tensor, offsets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if window.device not in self._equations_by_device:
            self._equations_by_device[window.device] = _FusedEquations(self, window.device)
        return self._equations_by_device[window.device].compute_outputs(dict(self.named_parameters()), window, offsets)

    @torch.no_grad()
    def fit_autoregression(self, sample: Batch) -> None:
        """Start the forecast at the least-squares autoregression, which gradient descent would not reach in time."""
        if not self.ar:
            return
        usable_mask = sample.usable_mask[:, None]
        inputs, targets = (
            (values * usable_mask).swapaxes(0, 2)[self.modeled_mask].double()  # signals × steps × batch
            for values in (sample.inputs, sample.targets[:, None])
        )
        grams, moments = inputs @ inputs.mT, inputs @ targets.mT
        if self.ar.out_features == 1:
            grams, moments = grams.sum(0, keepdim=True), moments.sum(0, keepdim=True)
        ridges = 1e-3 * grams.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + 1e-6
        self.ar.weight[:] = torch.linalg.solve(grams + ridges * torch.eye(grams.shape[1]), moments)[..., 0]
        for parameter in (self.ar.bias, *self.forecast.parameters()):
            parameter.zero_()


class _FusedEquations(TCGAEquations):
    """Replaces the recurrent layers and large convolutions by kernels that are faster for a single model."""

    def __init__(self, network: TCGANetwork, device: torch.device) -> None:
        super().__init__(TorchBackend(device), network.modeled_mask, **network.equation_options)
        self._encoder, self._decoder = network.gru, network.decoder

    def apply_convolution(
        self, weights: Mapping[str, Tensor], name: str, sequence: Tensor, dilation: int, is_causal: bool = True
    ) -> Tensor:
        weight, step_count = weights[f"{name}.weight"], sequence.shape[1]
        if not is_causal or max(weight.shape[:2]) * step_count < _MIN_BUILTIN_CONVOLUTION_SIZE:
            return cast(Tensor, super().apply_convolution(weights, name, sequence, dilation, is_causal))
        # Unlike conv1d, conv2d preserves the channels-last memory layout, which is a third faster.
        image, padding = sequence.swapaxes(0, 2).contiguous().mT[:, :, None], (weight.shape[2] - 1) * dilation
        output = functional.conv2d(image, weight[:, :, None], weights[f"{name}.bias"], 1, (0, padding), (1, dilation))
        return output[:, :, 0, :step_count].relu().movedim(0, 2)

    def run_encoder(self, weights: Mapping[str, Tensor], features: list[Tensor]) -> Tensor:
        sequence = torch.cat([feature.movedim(0, 2) for feature in features], 2)
        return self._encoder.compute_states(sequence).movedim(2, 0)

    def run_decoder(self, weights: Mapping[str, Tensor], summary: Tensor, step_count: int) -> Tensor:
        return self._decoder.compute_states(summary.mT, step_count).movedim(2, 0)


def _create_residual_block(signal_count: int, channels: int) -> nn.ModuleDict:
    first, second = nn.Conv1d(signal_count, channels, KERNEL_SIZE), nn.Conv1d(channels, signal_count, KERNEL_SIZE)
    return nn.ModuleDict({"first": first, "second": second})

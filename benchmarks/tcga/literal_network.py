"""The speed baseline: MTAD-TCGA's network from standard torch layers, without the product's optimizations.

Graph attention concatenates every pair of nodes, and the decoder is a GRU. The network is only timed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

KERNEL_SIZE = 5
DILATIONS = (1, 2, 4, 8)


class LiteralNetwork(nn.Module):
    """Maps windows (batch, steps, signals) to a forecast and a reconstruction."""

    def __init__(self, signal_count: int, window_size: int, hidden_size: int) -> None:
        super().__init__()
        self.tcn = nn.Sequential(*(TemporalBlock(signal_count, dilation) for dilation in DILATIONS))
        self.signal_attention = PairwiseAttention(window_size)
        self.step_attention = PairwiseAttention(signal_count)
        self.encoder = nn.GRU(3 * signal_count, hidden_size, batch_first=True)
        self.decoder = nn.GRU(hidden_size, hidden_size, batch_first=True)
        self.forecast_head = nn.Linear(hidden_size, signal_count)
        self.reconstruction_head = nn.Linear(hidden_size, signal_count)
        self.autoregression = nn.Linear(window_size, 1)

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        convolved = self.tcn(windows.mT)  # (batch, signals, steps)
        features = [convolved.mT, self.signal_attention(convolved).mT, self.step_attention(convolved.mT)]
        states, _ = self.encoder(torch.cat(features, dim=2))
        squared_distances = (states - states[:, -1:]).square().sum(dim=2, keepdim=True)
        summary = (torch.softmax(-squared_distances / 2, dim=1) * states).sum(dim=1)
        forecast = self.forecast_head(summary) + self.autoregression(windows.mT)[..., 0]
        decoded, _ = self.decoder(summary.unsqueeze(1).expand_as(states))
        return forecast, self.reconstruction_head(decoded)


class TemporalBlock(nn.Module):
    """Two dilated causal convolutions with a skip connection, on (batch, signals, steps)."""

    def __init__(self, signal_count: int, dilation: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(2):
            layers += [
                nn.ConstantPad1d(((KERNEL_SIZE - 1) * dilation, 0), 0.0),
                nn.Conv1d(signal_count, signal_count, KERNEL_SIZE, dilation=dilation),
                nn.ReLU(),
            ]
        self.layers = nn.Sequential(*layers)

    def forward(self, values: Tensor) -> Tensor:
        return (values + self.layers(values)).relu()


class PairwiseAttention(nn.Module):
    """Graph attention on (batch, nodes, `feature_count`), through a tensor of all concatenated pairs of nodes."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.pair_projection = nn.Linear(2 * feature_count, 1, bias=False)

    def forward(self, nodes: Tensor) -> Tensor:
        pairs = torch.cat(torch.broadcast_tensors(nodes.unsqueeze(2), nodes.unsqueeze(1)), dim=3)
        logits = functional.leaky_relu(self.pair_projection(pairs)[..., 0], negative_slope=0.2)
        return (logits.softmax(dim=2) @ nodes).sigmoid()

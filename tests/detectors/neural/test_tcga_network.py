"""Compares each block with a literal implementation of its equation, whose variable names are the paper's.

A block's input has the shape (features, steps, batch).
"""

import numpy as np
import pytest
import torch
from torch.nn.functional import conv1d, leaky_relu, pad
from torch.testing import assert_close

from monitor.detectors.neural.backend import NUMPY_BACKEND
from monitor.detectors.neural.devices import CPU_BACKEND
from monitor.detectors.neural.tcga_equations import TCGAEquations
from monitor.detectors.neural.tcga_network import TCGANetwork

BLOCKS = {"tcn": True, "attention": True, "ar": True, "shared_ar": True}
EQUATION_OPTIONS = {"literal_kernel": False, "decode_window": True}


def build_network(modeled_mask=(True,) * 3, window_size=8, **options):
    return TCGANetwork(np.array(modeled_mask), window_size, 4, **BLOCKS | EQUATION_OPTIONS | options)


def create_equations(**options):
    return TCGAEquations(CPU_BACKEND, np.ones(3, bool), **EQUATION_OPTIONS | options)


def compute_graph_attention(w, nodes):
    outputs = []
    for node in nodes:
        e = torch.stack([leaky_relu(w.flatten() @ torch.cat([node, neighbor]), 0.2) for neighbor in nodes])
        outputs.append(torch.sigmoid(sum(a * v for a, v in zip(e.exp() / e.exp().sum(), nodes, strict=True))))
    return torch.stack(outputs)


def test_graph_attention_matches_equations_2_to_4():
    w, nodes = torch.randn(2, 3), torch.randn(5, 3)
    output = create_equations().apply_graph_attention(w, nodes.T[..., None])
    assert_close(output[..., 0].T, compute_graph_attention(w, nodes))


@pytest.mark.parametrize("literal", [True, False])
def test_kernel_attention_matches_equations_5_and_6(literal):
    sigma, states = torch.tensor(0.5), 0.3 * torch.randn(6, 4)
    e = torch.stack([torch.exp(-(torch.dist(h, states[-1]) ** 2) / (2 * sigma**2)) for h in states])
    weights = e.exp() / e.exp().sum() if literal else e / e.sum()
    output = create_equations(literal_kernel=literal).apply_kernel_attention(sigma.log(), states.T[..., None])
    assert_close(output[:, 0], sum(a * h for a, h in zip(weights, states, strict=True)))


@pytest.mark.parametrize("step_count", [1, 20, 50])
def test_tcn_is_four_residual_blocks_of_dilated_causal_convolutions(step_count):
    network, x = build_network(), torch.randn(2, 3, step_count)
    expected = x
    for block, dilation in zip(network.convolution, (1, 2, 4, 8), strict=True):
        hidden = expected
        for layer in block.first, block.second:
            hidden = conv1d(pad(hidden, (4 * dilation, 0)), layer.weight, layer.bias, dilation=dilation).relu()
        expected = expected + hidden
    assert_close(create_equations().apply_convolutions(network.state_dict(), x.movedim(0, 2)), expected.movedim(0, 2))


def test_tcn_receptive_field_is_121_causal_steps():
    weights = {name: weight.abs() for name, weight in build_network().state_dict().items()}
    x = torch.ones(3, 200, 1, requires_grad=True)
    create_equations().apply_convolutions(weights, x)[0, 150, 0].backward()
    assert x.grad[0, :, 0].nonzero().flatten().tolist() == list(range(30, 151))


@pytest.mark.parametrize(("shared_ar", "row_count"), [(True, 1), (False, 3)])
def test_forecast_adds_shared_or_per_signal_autoregression(shared_ar, row_count):
    network, x = build_network(shared_ar=shared_ar), torch.randn(1, 8, 3)
    (forecast, reconstruction), ar = network(x), network.ar
    network.ar = None
    assert len(ar.weight) == row_count
    assert_close(forecast - network(x)[0], (sum(ar.weight[:, t] * x[0, t] for t in range(8)) + ar.bias)[None])
    assert reconstruction.shape == x.shape


def test_every_parameter_receives_gradient():
    network = build_network()
    sum(output.square().sum() for output in network(torch.randn(16, 8, 3))).backward()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []


@pytest.mark.parametrize("decode_window", [False, True])
def test_network_without_optional_blocks_is_mtad_gat(decode_window):
    network, x = build_network(tcn=False, attention=False, ar=False, decode_window=decode_window), torch.randn(8, 3)
    layer = network.convolution[0]
    convolved = conv1d(x.T, layer.weight, layer.bias, padding="same").relu().T
    across_signals = compute_graph_attention(network.across_signals.halves.weight, convolved.T).T
    across_steps = compute_graph_attention(network.across_steps.halves.weight, convolved)
    last_state = network.gru(torch.cat([convolved, across_signals, across_steps], -1))[0][-1]
    reconstruction = network.rebuild(network.decoder(last_state.expand(8, -1))[0])
    expected = network.forecast(last_state), reconstruction if decode_window else reconstruction[:1]
    assert_close([output[0] for output in network(x[None])], expected)


def test_constant_signal_bypasses_network():
    network, x = build_network([True, False, True]), torch.randn(2, 8, 3)
    forecast, reconstruction = network(x)
    assert forecast.any(0).tolist() == reconstruction.any((0, 1)).tolist() == [True, False, True]
    assert_close(network(x * torch.tensor([1, 9, 1])), (forecast, reconstruction))


@pytest.mark.parametrize("blocks", [BLOCKS, dict.fromkeys(BLOCKS, False)], ids=["all", "none"])
@pytest.mark.parametrize(("is_enabled", "step_count"), [(False, 8), (True, 8), (True, 500)])
def test_numpy_computes_outputs_of_torch_module(blocks, is_enabled, step_count):
    modeled_mask, options = np.array([True, False, True]), dict.fromkeys(EQUATION_OPTIONS, is_enabled)
    network, x = build_network(modeled_mask, step_count, **blocks, **options), torch.randn(5, step_count, 3)
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
    outputs = TCGAEquations(NUMPY_BACKEND, modeled_mask, **options).compute_outputs(weights, x.numpy())
    assert_close([torch.tensor(output.copy()) for output in outputs], network(x))

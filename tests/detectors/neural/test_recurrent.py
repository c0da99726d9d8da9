"""Compares the CPU implementations with the GRU and RNN equations. A hidden size of 160 uses packed weights."""

import pytest
import torch
from torch.testing import assert_close

from monitor.detectors.neural.recurrent import GRUEncoder, RNNDecoder


def assert_same_values_and_gradients(actual, expected, inputs):
    assert_close(actual, expected)
    weights = torch.randn(actual.shape)
    gradients = [torch.autograd.grad((output * weights).sum(), inputs) for output in (actual, expected)]
    assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("step_count", "input_size", "hidden_size"), [(1, 1, 1), (7, 3, 4), (5, 50, 160)])
def test_encoder_matches_gru_equations(step_count, input_size, hidden_size):
    gru, sequence = GRUEncoder(input_size, hidden_size), torch.randn(step_count, 3, input_size, requires_grad=True)
    states = [torch.zeros(3, hidden_size)]
    for x in sequence:
        x_reset, x_update, x_candidate = (x @ gru.weight_ih_l0.T + gru.bias_ih_l0).chunk(3, 1)
        h_reset, h_update, h_candidate = (states[-1] @ gru.weight_hh_l0.T + gru.bias_hh_l0).chunk(3, 1)
        reset, update = torch.sigmoid(x_reset + h_reset), torch.sigmoid(x_update + h_update)
        states.append((1 - update) * torch.tanh(x_candidate + reset * h_candidate) + update * states[-1])
    assert_same_values_and_gradients(
        gru.compute_states(sequence), torch.stack(states[1:]), [sequence, *gru.parameters()]
    )
    with torch.no_grad():
        assert_close(gru.compute_states(sequence), gru(sequence)[0])  # the built-in GRU, which a GPU uses


@pytest.mark.parametrize(("step_count", "hidden_size"), [(1, 1), (7, 4), (5, 160)])
def test_decoder_matches_rnn_equations_with_constant_input(step_count, hidden_size):
    rnn, summary = RNNDecoder(hidden_size, hidden_size), torch.randn(3, hidden_size, requires_grad=True)
    states = [torch.zeros(3, hidden_size)]
    for _ in range(step_count):
        projected_input = summary @ rnn.weight_ih_l0.T + rnn.bias_ih_l0
        states.append(torch.tanh(projected_input + states[-1] @ rnn.weight_hh_l0.T + rnn.bias_hh_l0))
    assert_same_values_and_gradients(
        rnn.compute_states(summary, step_count), torch.stack(states[1:]), [summary, *rnn.parameters()]
    )
    # With float64, compute_states uses the built-in RNN.
    assert_close(rnn.double().compute_states(summary.double(), step_count).float(), torch.stack(states[1:]))

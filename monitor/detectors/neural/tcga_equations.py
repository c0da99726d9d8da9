"""The forward pass of MTAD-TCGA as a function of its weights, for NumPy and torch. Equation numbers are the paper's.

Intermediate arrays have the shape (features, steps, batch). A layer is then one matrix product, and the innermost
loops run over the batch, which is long even when there are few signals.
"""

import math
from collections.abc import Mapping

import numpy as np

from monitor.detectors.base import Mask
from monitor.detectors.neural.backend import Array, Backend

KERNEL_SIZE = 5
DILATIONS = (1, 2, 4, 8)


class TCGAEquations:
    """Maps windows (batch, steps, signals) to the forecast of the next step and a reconstruction of the window.

    Without `decode_window`, the reconstruction has only the window's last step. `weights` has the names of
    `TCGANetwork`'s parameters; a block without weights is skipped. Signals outside `modeled_mask` bypass the network,
    and their outputs are 0.
    """

    def __init__(self, backend: Backend, modeled_mask: Mask, *, literal_kernel: bool, decode_window: bool) -> None:
        self.backend, self.literal_kernel, self.decode_window = backend, literal_kernel, decode_window
        self._modeled_signals = backend.from_numpy(np.flatnonzero(modeled_mask))
        self._output_rows = backend.from_numpy(np.cumsum(modeled_mask) * modeled_mask)

    def compute_outputs(
        self, weights: Mapping[str, Array], window: Array, offsets: Array | None = None
    ) -> tuple[Array, Array]:
        """`offsets` (batch, signals) shift the windows for all blocks except the autoregression."""
        backend = self.backend
        inputs = self._select_modeled_signals(backend.make_contiguous(window.swapaxes(0, 2)))
        shifted = inputs if offsets is None else inputs + self._select_modeled_signals(offsets.mT)[:, None]
        convolved = self.apply_convolutions(weights, shifted)
        across_signals = self.apply_graph_attention(weights["across_signals.halves.weight"], convolved.swapaxes(0, 1))
        across_steps = self.apply_graph_attention(weights["across_steps.halves.weight"], convolved)
        states = self.run_encoder(weights, [convolved, across_signals.swapaxes(0, 1), across_steps])
        if "attention.log_sigma" in weights:
            summary = self.apply_kernel_attention(weights["attention.log_sigma"], states)
        else:
            summary = states[:, -1]
        forecast = self._apply_layer(weights, "forecast", summary)
        if "ar.weight" in weights:  # equation 7, with one row of weights for each signal, or one for all
            forecast = forecast + (weights["ar.weight"][:, :, None] * inputs).sum(1) + weights["ar.bias"][:, None]
        decoded = self.run_decoder(weights, summary, inputs.shape[1] if self.decode_window else 1)
        reconstruction = self._apply_layer(weights, "rebuild", decoded)
        return self._insert_bypassed_signals(forecast).mT, self._insert_bypassed_signals(reconstruction).swapaxes(0, 2)

    def apply_convolutions(self, weights: Mapping[str, Array], sequence: Array) -> Array:
        if "convolution.0.weight" in weights:  # the single, centered convolution of MTAD-GAT
            return self.apply_convolution(weights, "convolution.0", sequence, dilation=1, is_causal=False)
        for index, dilation in enumerate(DILATIONS):
            hidden = self.apply_convolution(weights, f"convolution.{index}.first", sequence, dilation)
            # There is no ReLU after the sum, because it would zero the values below the training range.
            sequence = sequence + self.apply_convolution(weights, f"convolution.{index}.second", hidden, dilation)
        return sequence

    def apply_graph_attention(self, halves: Array, nodes: Array) -> Array:
        """Equations 2 to 4 on a fully connected graph. `nodes` has the shape (features, nodes, batch).

        `halves` are the two halves of w. Since wᵀ(vᵢ ⊕ vⱼ) = w₁ᵀvᵢ + w₂ᵀvⱼ, the concatenated pairs are never built.
        """
        backend = self.backend
        nodes = backend.make_contiguous(nodes.swapaxes(0, 2))  # batch × nodes × features
        terms = (halves @ nodes.reshape(-1, nodes.shape[2]).mT).reshape(2, *nodes.shape[:2])
        node_terms, neighbor_terms = backend.unstack_axis(terms, 0)
        # The neighbors are the first axis, since a softmax over a short last axis is slow.
        logits = backend.apply_leaky_relu(backend.make_contiguous(neighbor_terms.mT)[:, :, None] + node_terms)
        return backend.apply_sigmoid(backend.apply_softmax(logits, 0).swapaxes(0, 1).mT @ nodes).swapaxes(0, 2)

    def run_encoder(self, weights: Mapping[str, Array], features: list[Array]) -> Array:
        """Return a GRU's state after each step. The rows of its weights are in the order reset, update, candidate."""
        backend, library = self.backend, self.backend.library
        hidden_weight, hidden_bias = weights["gru.weight_hh_l0"], weights["gru.bias_hh_l0"][:, None]
        hidden_size = hidden_weight.shape[1]
        step_inputs = backend.unstack_axis(
            self._apply_layer(weights, "gru", library.concatenate(features), "_ih_l0"), 1
        )
        state, states = library.zeros_like(step_inputs[0][:hidden_size]), []
        for step_input in step_inputs:
            input_gates, input_candidate = backend.split_rows(step_input, 2 * hidden_size)
            projected_state = backend.add_product(hidden_bias, hidden_weight, state)
            hidden_gates, hidden_candidate = backend.split_rows(projected_state, 2 * hidden_size)
            reset, update = backend.split_rows(backend.apply_sigmoid(input_gates + hidden_gates), hidden_size)
            candidate = library.tanh(input_candidate + reset * hidden_candidate)
            state = candidate + update * (state - candidate)
            states.append(state)
        return library.stack(states, 1)

    def apply_kernel_attention(self, log_sigma: Array, states: Array) -> Array:
        """Equations 5 and 6: the mean of the states over the steps, weighted by their similarity to the last one.

        The weights are the normalized Gaussian kernel: the softmax of its exponent. With `literal_kernel`, they are the
        softmax of the kernel itself, as in the paper, which keeps all weights within a factor e of each other.
        """
        exp = self.backend.library.exp
        exponents = ((states - states[:, -1:]) ** 2).sum(0) / (-2 * exp(2 * log_sigma))
        return (self.backend.apply_softmax(exp(exponents) if self.literal_kernel else exponents, 0) * states).sum(1)

    def run_decoder(self, weights: Mapping[str, Array], summary: Array, step_count: int) -> Array:
        """Return a tanh RNN's state after each of `step_count` steps, which all have the input `summary`."""
        backend, library = self.backend, self.backend.library
        projected_input = self._apply_layer(weights, "decoder", summary, "_ih_l0")
        projected_input = projected_input + weights["decoder.bias_hh_l0"][:, None]
        states = [library.tanh(projected_input)]
        for _ in range(step_count - 1):
            states.append(
                library.tanh(backend.add_product(projected_input, weights["decoder.weight_hh_l0"], states[-1]))
            )
        return library.stack(states, 1)

    def apply_convolution(
        self, weights: Mapping[str, Array], name: str, sequence: Array, dilation: int, is_causal: bool = True
    ) -> Array:
        """Apply a zero-padded convolution over the steps and a ReLU, as a matrix product with all shifted copies."""
        library, step_count, weight = self.backend.library, sequence.shape[1], weights[f"{name}.weight"]
        if is_causal and (tap_count := math.ceil(step_count / dilation)) < weight.shape[2]:
            weight = weight[:, :, -tap_count:]  # the earlier taps would only multiply padding
        padding = (weight.shape[2] - 1) * dilation
        zeros = library.broadcast_to(library.zeros_like(sequence[:, :1]), (len(sequence), padding, sequence.shape[2]))
        parts = [zeros, sequence] if is_causal else [zeros[:, : padding // 2], sequence, zeros[:, padding // 2 :]]
        padded = library.concatenate(parts, 1)
        shifted = library.stack([padded[:, start : start + step_count] for start in range(0, padding + 1, dilation)], 1)
        return self.backend.apply_relu(
            self._apply_linear(weight, weights[f"{name}.bias"], shifted.reshape(-1, *sequence.shape[1:]))
        )

    def _apply_layer(self, weights: Mapping[str, Array], name: str, inputs: Array, suffix: str = "") -> Array:
        """Apply the linear layer `name` to the first axis of `inputs`."""
        return self._apply_linear(weights[f"{name}.weight{suffix}"], weights[f"{name}.bias{suffix}"], inputs)

    def _apply_linear(self, weight: Array, bias: Array, inputs: Array) -> Array:
        outputs = self.backend.add_product(
            bias[:, None], weight.reshape(len(weight), -1), inputs.reshape(len(inputs), -1)
        )
        return outputs.reshape(len(weight), *inputs.shape[1:])

    def _select_modeled_signals(self, inputs: Array) -> Array:
        return inputs if len(inputs) == len(self._modeled_signals) else inputs[self._modeled_signals]

    def _insert_bypassed_signals(self, outputs: Array) -> Array:
        if len(outputs) == len(self._output_rows):
            return outputs
        library = self.backend.library
        return library.concatenate([library.zeros_like(outputs[:1]), outputs])[self._output_rows]

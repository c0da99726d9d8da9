"""A GRU and an RNN with torch's parameters, and faster forward and backward passes on a CPU.

torch's CPU implementation records a dozen autograd operations per step, and accumulates the weights' gradients step by
step. These functions save only what the backward pass needs, and compute each weight's gradient in one matrix product.
On a GPU they defer to cuDNN, which is faster still. A sequence has the shape (steps, batch, features).
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional

_MIN_PACKED_WEIGHTS = 20_000  # packing a smaller matrix for oneDNN costs more time than it saves

# Each takes the gradient of the output and the output itself, and writes the input's gradient to `grad_input`.
_tanh_backward = torch.ops.aten.tanh_backward.grad_input
_sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input


class GRUEncoder(nn.GRU):
    def compute_states(self, sequence: Tensor) -> Tensor:
        """Return the hidden state after each step, from a zero initial state."""
        if _should_use_builtin(sequence):
            return cast(Tensor, self(sequence)[0])
        return _apply_function(_GRUFunction, sequence, *self.parameters(), torch.is_grad_enabled())


class RNNDecoder(nn.RNN):
    def compute_states(self, summary: Tensor, step_count: int) -> Tensor:
        """Return the hidden state after each of `step_count` steps, which all have the input `summary`."""
        if _should_use_builtin(summary):
            return cast(Tensor, self(summary.expand(step_count, -1, -1))[0])
        input_weight, hidden_weight, input_bias, hidden_bias = self.parameters()
        projected_input = functional.linear(summary, input_weight, input_bias + hidden_bias)
        return _apply_function(_RNNFunction, projected_input, hidden_weight, step_count)


class _GRUFunction(Function):
    """A single-layer GRU. As in torch, the rows of each weight matrix are in the order reset, update, candidate."""

    @staticmethod
    def forward(
        ctx: Any,
        sequence: Tensor,
        input_weight: Tensor,
        hidden_weight: Tensor,
        input_bias: Tensor,
        hidden_bias: Tensor,
        save_activations: bool,
    ) -> Tensor:
        step_count, batch_size, hidden_size = len(sequence), sequence.shape[1], hidden_weight.shape[1]
        project_input = _make_linear(input_weight, input_bias, batch_size)
        project_hidden = _make_linear(hidden_weight, hidden_bias, batch_size)
        split_sizes = 2 * hidden_size, hidden_size
        states, ctx.activations = sequence.new_empty(step_count + 1, batch_size, hidden_size), []
        state = states[0].zero_()
        for step_input, next_state in zip(sequence, states[1:], strict=True):
            input_gates, input_candidate = project_input(step_input).split_with_sizes(split_sizes, 1)
            hidden_gates, hidden_candidate = project_hidden(state).split_with_sizes(split_sizes, 1)
            reset, update = (input_gates + hidden_gates).sigmoid_().chunk(2, 1)
            candidate = _tanh_inplace(torch.addcmul(input_candidate, reset, hidden_candidate))
            state = torch.lerp(candidate, state, update, out=next_state)
            if save_activations:
                ctx.activations.append((reset, update, hidden_candidate, candidate))
        ctx.save_for_backward(sequence, input_weight, hidden_weight, states)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        sequence, input_weight, hidden_weight, states = ctx.saved_tensors
        step_count, batch_size, hidden_size = grad_outputs[0].shape
        # The gradients of four pre-activations: the input's candidate term, the reset gate, the update gate, and the
        # hidden candidate term. The last three are the gradient of the hidden projection. The first three are that of
        # the input projection, rotated by `hidden_size`, which `roll` undoes below.
        grads = states.new_empty(step_count, batch_size, 4 * hidden_size)
        input_grads, hidden_grads = grads[..., : 3 * hidden_size], grads[..., hidden_size:]
        backpropagate_hidden = _make_linear(hidden_weight.T, None, batch_size)
        previous_state_grad = torch.zeros_like(states[0])
        # Iterating over a tensor creates all its row views in one call, which is faster than indexing each row.
        steps = zip(grad_outputs[0], states[:-1], ctx.activations, hidden_grads, *grads.chunk(4, -1), strict=True)
        for grad_output, previous_state, activations, hidden_grad, *step_grads in reversed(list(steps)):
            reset, update, hidden_candidate, candidate = activations
            candidate_grad, reset_grad, update_grad, hidden_candidate_grad = step_grads
            state_grad = previous_state_grad.add_(grad_output)
            previous_state_grad = state_grad * update
            _tanh_backward(state_grad - previous_state_grad, candidate, grad_input=candidate_grad)
            _sigmoid_backward(candidate_grad * hidden_candidate, reset, grad_input=reset_grad)
            _sigmoid_backward(state_grad.mul_(previous_state - candidate), update, grad_input=update_grad)
            torch.mul(candidate_grad, reset, out=hidden_candidate_grad)
            previous_state_grad += backpropagate_hidden(hidden_grad)
        input_grads, hidden_grads, bias_grads = input_grads.flatten(0, 1), hidden_grads.flatten(0, 1), grads.sum((0, 1))
        return (
            (input_grads @ input_weight.roll(hidden_size, 0)).view_as(sequence),
            (input_grads.T @ sequence.flatten(0, 1)).roll(-hidden_size, 0),
            hidden_grads.T @ states[:-1].flatten(0, 1),
            bias_grads[: 3 * hidden_size].roll(-hidden_size),
            bias_grads[hidden_size:],
            None,
        )


class _RNNFunction(Function):
    """A single-layer tanh RNN with a constant input, which the caller has projected and added both biases to."""

    @staticmethod
    def forward(ctx: Any, projected_input: Tensor, hidden_weight: Tensor, step_count: int) -> Tensor:
        states = projected_input.new_empty(step_count, *projected_input.shape)
        project_hidden = _make_linear(hidden_weight, None, len(projected_input))
        state = torch.zeros_like(projected_input)
        for next_state in states:
            state = _tanh_inplace(torch.add(projected_input, project_hidden(state), out=next_state))
        ctx.save_for_backward(hidden_weight, states)
        return states

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        hidden_weight, states = ctx.saved_tensors
        grads, next_grad = torch.empty_like(states), torch.zeros_like(states[0])  # of the pre-activations
        backpropagate_hidden = _make_linear(hidden_weight.T, None, len(next_grad))
        for grad_output, state, grad in reversed(list(zip(grad_outputs[0], states, grads, strict=True))):
            next_grad = _tanh_backward(backpropagate_hidden(next_grad).add_(grad_output), state, grad_input=grad)
        return grads.sum(0), grads[1:].flatten(0, 1).T @ states[:-1].flatten(0, 1), None


def _make_linear(weight: Tensor, bias: Tensor | None, batch_size: int) -> Callable[[Tensor], Tensor]:
    """Return a linear function for repeated calls. A large `weight` is packed for oneDNN once, doubling the speed."""
    if weight.numel() < _MIN_PACKED_WEIGHTS or not _has_onednn():
        return lambda values: functional.linear(values, weight, bias)
    packed_weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), batch_size)  # as torch.compile does
    return lambda values: torch.ops.mkldnn._linear_pointwise(values, packed_weight, bias, "none", [], "")


def _has_onednn() -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)  # type: ignore[no-untyped-call]


def _tanh_inplace(values: Tensor) -> Tensor:
    """Compute tanh(x) as 2 × sigmoid(2x) - 1, which is several times faster than torch's `tanh_`."""
    return values.add_(values).sigmoid_().mul_(2).sub_(1)


def _should_use_builtin(values: Tensor) -> bool:
    return not values.is_cpu or values.dtype != torch.float32 or torch.compiler.is_compiling()


def _apply_function(function: type[Function], *arguments: object) -> Tensor:
    return cast(Tensor, function.apply(*arguments))

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from monitor.detectors import BaseNeuralDetector, Supervision, detector_from_bytes
from monitor.detectors.neural.batches import WindowDataset
from monitor.detectors.neural.calibration import compute_robust_threshold, smooth_contributions
from monitor.detectors.neural.training import FunctionalAdam, add_decay
from tests.detectors.signals import make_cycles, make_noise

X = make_cycles(400, 2)


class LinearDetector(BaseNeuralDetector):
    def __init__(self, window_size=6, n_epochs=2, seed=0, **options):
        super().__init__(Supervision.SEMI_SUPERVISED, window_size, n_epochs=n_epochs, seed=seed, **options)

    def _build_network(self, signals):
        return nn.Sequential(nn.Flatten(), nn.Linear(self.window_size_ * signals, signals))


def test_training_lowers_forecast_error():
    def compute_error(**options):
        return np.nanmean((LinearDetector(standard_scaling=False, **options).fit(X).explain(X).expected - X) ** 2)

    assert compute_error(n_epochs=20, learning_rate=0.02) < 0.1 * compute_error(n_epochs=1)


@pytest.mark.parametrize(
    "options",
    [
        {"window_size": "fft"},
        {"stride": 3},
        {"standard_scaling": False},
        {"batch_size": 8},
        {"data_loader_kwargs": {"shuffle": False}},
        {"data_loader_kwargs": {"generator": torch.Generator().manual_seed(5)}},
        {"optimizer": "sgd"},
        {"optimizer": torch.optim.RMSprop},
        {"learning_rate": 0.01},
        {"n_epochs": 3},
        {"loss_function": nn.L1Loss()},
        {"seed": 1},
        {"max_steps": 5},
        {"decay": True},
        {"scaling": "standard"},
        {"balance": True},
        {"memory": 5},
        {"given": range(1)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_parameter_changes_scores_and_survives_serialization(options):
    detector = LinearDetector(**options).fit(X)
    scores = detector.decision_function(X)
    assert not np.allclose(scores, LinearDetector().fit(X).decision_function(X))
    np.testing.assert_array_equal(detector_from_bytes(detector.to_bytes()).decision_function(X), scores)


def test_builtin_adam_matches_torch_adam():
    builtin = LinearDetector(learning_rate=0.05, decay=True).fit(X)
    reference = LinearDetector(optimizer=partial(torch.optim.Adam, lr=0.05), decay=True).fit(X)
    for name, weights in builtin.weights_.items():
        np.testing.assert_allclose(weights, reference.weights_[name], atol=1e-5)


@pytest.mark.parametrize(("step_count", "expected"), [(8, [1, 1, 1, 1, 1, 0.75, 0.5, 0.25]), (5, [1, 1, 1, 0.8, 0.4])])
def test_decay_lowers_learning_rate_linearly_in_second_half(step_count, expected):
    optimizer, rates = FunctionalAdam([torch.zeros(1)], 1.0), []
    rate = optimizer.param_groups[0]["lr"]  # a CUDA graph keeps reading this tensor
    take_step = add_decay(lambda _: rates.append(float(rate)), optimizer, step_count)
    for _ in range(step_count):
        take_step(None)
    assert rates == pytest.approx(expected)


def test_passes_compile_mode_to_torch_compile(monkeypatch):
    modes, real_compile = [], torch.compile
    # The default backend would need a C++ compiler and half a minute.
    monkeypatch.setattr(
        torch, "compile", lambda network, mode: modes.append(mode) or real_compile(network, backend="eager")
    )
    compiled = LinearDetector(compile_model=True, compile_mode="reduce-overhead").fit(X)
    assert modes == ["reduce-overhead"]
    np.testing.assert_allclose(compiled.decision_function(X), LinearDetector().fit(X).decision_function(X), rtol=1e-4)


@pytest.mark.parametrize(
    "options", [{"stride": 0}, {"optimizer": "lion"}, {"compile_mode": "fast"}, {"device": "gpu"}, {"risk": 2}]
)
def test_constructor_rejects_invalid_parameter(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinearDetector(**options)


def test_seeded_fit_restores_global_random_state():
    initial_states = torch.get_rng_state(), np.random.get_state()[1]  # noqa: NPY002
    detector_from_bytes(LinearDetector().fit(X).to_bytes()).predict(X)
    assert torch.equal(torch.get_rng_state(), initial_states[0])
    assert np.array_equal(np.random.get_state()[1], initial_states[1])  # noqa: NPY002


def test_early_stopping_restores_best_weights():
    diverging = LinearDetector(n_epochs=50, patience=2, learning_rate=100).fit(X)
    untrained = LinearDetector(learning_rate=1e-30).fit(X)
    assert diverging.steps_trained_ == 2 * 10
    np.testing.assert_allclose(diverging.decision_function(X), untrained.decision_function(X))


def test_gpu_model_scores_on_any_machine():
    detector = LinearDetector().fit(X)
    detector.device = "cuda:0"
    loaded = detector_from_bytes(detector.to_bytes())
    np.testing.assert_allclose(loaded.decision_function(X), detector.decision_function(X), atol=1e-4)


def test_window_is_padded_after_missing_value():
    batch = WindowDataset(np.array([[1, 2, 3, np.nan, 5, 6, 7], [1, 2, 3, 4, 5, 6, 7]]).T, 3).get_batch([1, 3, 4, 6])
    assert batch.usable_mask.tolist() == [[True, True], [False, True], [False, True], [True, True]]
    assert batch.inputs[0].T.tolist() == [[1, 1, 1], [1, 1, 1]]
    assert batch.inputs[3].T.tolist() == [[5, 5, 6], [4, 5, 6]]


def test_robust_threshold_ignores_rare_fault_and_stays_above_recurring_scores():
    scores, steps = np.random.default_rng(0).exponential(size=24_000), np.arange(24_000)
    scores[1010:1030] = 100
    assert compute_robust_threshold(scores, steps, 0.001) == pytest.approx(-np.log(0.001), rel=0.05)
    scores[::100] = 20
    assert 20 < compute_robust_threshold(scores, steps, 0.001) < 30


@pytest.mark.parametrize("memory", [2, 3, 48])
def test_smoothing_is_weighted_mean_within_run(memory):
    contributions, gaps = make_noise(120, 2) ** 2, np.arange(120) == 69
    run_starts = np.where(np.arange(120) < 69, 0, np.arange(120).clip(max=70))
    weights = np.arange(1, memory + 1) ** -0.5
    means = [
        sum(weight * contributions[step - lag] for lag, weight in enumerate(weights) if step - lag >= run_starts[step])
        for step in range(120)
    ]
    np.testing.assert_allclose(
        smooth_contributions(contributions, gaps, memory, 30), 30 * np.log1p(np.array(means) / weights.sum() / 30)
    )


class MemoryLimitedDetector(LinearDetector):
    """Simulates a GPU that runs out of memory above `max_batch_size` windows."""

    max_batch_size = 20

    def _compute_outputs(self, network, batch):
        if len(batch.inputs) > self.max_batch_size:
            raise torch.cuda.OutOfMemoryError
        return super()._compute_outputs(network, batch)


def test_gpu_out_of_memory_halves_batch_size(monkeypatch):
    detector = MemoryLimitedDetector(batch_size=64, patience=5).fit(X)
    assert detector.batch_size_ == 8  # validation batches are twice this size
    unlimited = LinearDetector(batch_size=8, patience=5).fit(X)
    np.testing.assert_allclose(detector.decision_function(X), unlimited.decision_function(X), rtol=1e-3, atol=1e-9)
    monkeypatch.setattr(MemoryLimitedDetector, "max_batch_size", 0)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        MemoryLimitedDetector().fit(X)


def test_scores_do_not_depend_on_scoring_chunk_size(monkeypatch):
    detector = LinearDetector(balance=True, memory=5).fit(X)
    expected = detector.decision_function(X)
    monkeypatch.setattr("monitor.detectors.neural.base._SCORING_CHUNK_STEPS", 128)
    np.testing.assert_array_equal(detector.decision_function(X), expected)


def test_unusable_gpu_is_skipped_by_auto_and_rejected_by_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # as with an outdated driver
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert LinearDetector(device="auto").fit(X).is_fitted()
    with pytest.raises(ValueError, match="no CUDA GPU"):
        LinearDetector(device="cuda").fit(X)

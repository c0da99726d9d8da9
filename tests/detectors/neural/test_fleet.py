import numpy as np
import pytest
import torch

from monitor.detectors import MTADTCGA, ShiftDetector, TCGAResidualDetector, detector_from_bytes, fit_together
from monitor.detectors.neural import fleet
from tests.detectors.signals import make_cycles

OPTIONS = {"window_size": 8, "hidden_size": 4, "max_steps": 6, "batch_size": 16}
TEST_VALUES = make_cycles(100, 3, seed=9)


@pytest.fixture
def stack_sizes(monkeypatch):
    sizes, train_stack = [], fleet._train_stack

    def record_size(members, allow_cuda_graph):
        sizes.append(len(members))
        return train_stack(members, allow_cuda_graph)

    monkeypatch.setattr(fleet, "_train_stack", record_size)
    return sizes


def assert_same_model(actual, expected):
    assert actual.threshold_ == pytest.approx(expected.threshold_, rel=0.01)
    scores = [detector.decision_function(TEST_VALUES) for detector in (actual, expected)]
    np.testing.assert_allclose(*scores, rtol=0.01, atol=0.001 * expected.threshold_)


def test_stacked_models_equal_separate_fits(stack_sizes):
    datasets = [make_cycles(step_count, 3, seed) for seed, step_count in enumerate([200, 300, 250])]
    datasets[1][50:60] = datasets[2][::7, 1] = np.nan
    options = [OPTIONS | {"seed": 1}, OPTIONS | {"given": [0]}, OPTIONS]
    detectors = [MTADTCGA(**detector_options) for detector_options in options]
    fit_together(detectors, datasets)
    assert stack_sizes == [3]
    for detector, detector_options, X in zip(detectors, options, datasets, strict=True):
        assert_same_model(detector_from_bytes(detector.to_bytes()), MTADTCGA(**detector_options).fit(X))
        untrained = MTADTCGA(**detector_options, learning_rate=1e-9).fit(X)
        assert np.abs(detector.weights_["rebuild.weight"] - untrained.weights_["rebuild.weight"]).max() > 0.005


def test_residual_detectors_are_stacked(stack_sizes):
    X, detectors = make_cycles(200, 3), [TCGAResidualDetector(**OPTIONS, seed=seed) for seed in range(2)]
    fit_together(detectors, [X, X])
    assert stack_sizes == [2]
    assert_same_model(detectors[1], TCGAResidualDetector(**OPTIONS, seed=1).fit(X))


def test_incompatible_detectors_are_fitted_apart(stack_sizes):
    X = make_cycles(200, 3)
    previous = MTADTCGA(**OPTIONS, seed=5).fit(X)
    detectors = [*(MTADTCGA(**OPTIONS) for _ in range(4)), MTADTCGA(**OPTIONS | {"patience": 1}), ShiftDetector()]
    fit_together(detectors, [X, X[:, :2], X, X, X, X], [None, None, previous, previous, None, None])
    assert stack_sizes == [1, 1, 2]
    assert all(detector.is_fitted() for detector in detectors)
    assert detectors[2].steps_trained_ == 3
    assert_same_model(detectors[2], MTADTCGA(**OPTIONS).fit(X, warm_start=previous))


def test_out_of_memory_halves_stack(monkeypatch, stack_sizes):
    train_stack = fleet._train_stack

    def train_small_stack(members, allow_cuda_graph):
        if len(members) > 2:
            raise torch.cuda.OutOfMemoryError
        assert not allow_cuda_graph
        return train_stack(members, allow_cuda_graph)

    monkeypatch.setattr(fleet, "_train_stack", train_small_stack)
    detectors = [MTADTCGA(**OPTIONS) for _ in range(4)]
    fit_together(detectors, [make_cycles(200, 3, seed) for seed in range(4)])
    assert stack_sizes == [2, 2]
    assert_same_model(detectors[3], MTADTCGA(**OPTIONS).fit(make_cycles(200, 3, seed=3)))


def test_series_without_consecutive_values_is_fitted():
    X = make_cycles(100, 3)
    X[::2] = np.nan
    fit_together([detector := MTADTCGA(**OPTIONS)], [X])
    assert not detector.predict(TEST_VALUES).any()


def test_rejects_unequal_lengths_and_repeated_detector():
    with pytest.raises(ValueError, match="same length: got 1, 2 and 1"):
        fit_together([MTADTCGA()], [TEST_VALUES] * 2)
    with pytest.raises(ValueError, match="same object twice"):
        fit_together([MTADTCGA()] * 2, [TEST_VALUES] * 2)

"""Seeded series for the detectors' tests, each of shape (step_count, signal_count), and their frozen alarms."""

import numpy as np


def make_cycles(step_count=1500, signal_count=4, seed=0):
    """Return one daily sine wave at amplitudes from 1 to 2, with independent noise of standard deviation 0.1."""
    cycle = np.sin(2 * np.pi * np.arange(step_count) / 24)[:, None]
    return cycle * np.linspace(1, 2, signal_count) + 0.1 * make_noise(step_count, signal_count, seed)


def make_noise(step_count=1500, signal_count=4, seed=0):
    return np.random.default_rng(seed).standard_normal((step_count, signal_count))


def predict_frozen(detector, X):
    """Return the alarms at `threshold_`, as the job computes them. Those of `predict` end within a long anomaly."""
    return detector.decision_function(X) > detector.threshold_

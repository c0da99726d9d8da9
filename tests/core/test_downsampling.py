import numpy as np

from monitor.core.downsampling import downsample_min_max


def test_keeps_spikes_within_max_points():
    values = np.random.default_rng(0).normal(size=10_000)
    values[[12, 7_000]] = 50, -50
    indices = downsample_min_max(np.arange(10_000), values, 100)
    assert len(indices) <= 100
    assert {12, 7_000} <= set(indices.tolist())


def test_keeps_every_point_of_short_series():
    assert downsample_min_max(np.arange(3.0), np.zeros(3), 4).tolist() == [0, 1, 2]


def test_keeps_extremes_when_all_times_are_equal():
    assert downsample_min_max(np.zeros(10), np.arange(10.0), 4).tolist() == [0, 9]

import numpy as np
import pandas as pd
import pytest

from monitor.detectors import MultiLengthDAMP
from tests.detectors.damp.reference import compute_left_profile
from tests.detectors.signals import make_cycles


def test_score_is_mean_of_centered_weighted_profiles():
    train, test = make_cycles(400, 1), make_cycles(200, 1, seed=1)
    detector, member_scores = MultiLengthDAMP(32).fit(train), []
    for window_size, member in zip((32, 16, 8), detector.members_, strict=True):
        distances, matches = compute_left_profile(train, test, window_size)
        stds = pd.Series(np.append(train, test)).rolling(window_size).std(ddof=0).to_numpy() / np.ptp(train)
        weighted = distances * np.maximum(stds[400:], stds[matches]) / member.threshold_
        member_scores.append(pd.Series(weighted).shift((32 - window_size) // 2, fill_value=0))
    np.testing.assert_allclose(detector.decision_function(test), np.mean(member_scores, axis=0), atol=1e-6)


def test_spike_and_stuck_interval_are_top_discords():
    X = make_cycles(900, 1, seed=1)
    X[200] += 2
    X[600:640] = X[600]
    spike, stuck = sorted(
        MultiLengthDAMP(64).fit(make_cycles(900, 1)).discords(X, 2), key=lambda discord: discord.start
    )
    assert spike.start <= 200 < spike.stop
    assert abs(stuck.start + 32 - 620) <= 32


@pytest.mark.parametrize(("step_count", "expected_size"), [(1600, 256), (1500, 128), (10, 8)])
def test_omits_window_sizes_above_a_sixth_of_training_data(step_count, expected_size):
    assert MultiLengthDAMP().fit(make_cycles(step_count, 1)).window_size_ == expected_size

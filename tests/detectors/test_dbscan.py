import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from monitor.detectors import DBSCANDetector
from monitor.detectors.neighbors import (
    build_point_index,
    compute_core_distances,
    compute_spanning_edges,
    compute_spatial_order,
    create_point_buffer,
    find_nearest_and_extend,
    find_nearest_indices,
)
from tests.detectors.signals import make_cycles, make_noise, predict_frozen


def make_blobs(seed, sizes=(400, 170, 20)):
    return np.concatenate([make_noise(size, 3, seed + blob) + 12 * blob for blob, size in enumerate(sizes)])


def compute_points(X, window_size):
    return pd.DataFrame((X - X.min(0)) / np.ptp(X, axis=0)).rolling(window_size, min_periods=1).mean().to_numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("radius", [None, 0.02, 0.05])
def test_clusters_match_scikit_learn(seed, radius):
    X = make_blobs(seed)
    detector = DBSCANDetector(radius=radius, min_cluster_share=0.01, max_points=None).fit(X)
    reference, clusters = DBSCAN(eps=detector.radius_).fit(compute_points(X, 4)), detector.clusters(X)
    cores = reference.core_sample_indices_
    cores = cores[cores >= 3]  # the first three means have partial windows, and so a lower weight
    assert adjusted_rand_score(reference.labels_[cores], clusters[cores]) == 1
    np.testing.assert_array_equal(clusters[3:] == -1, reference.labels_[3:] == -1)


def test_score_is_distance_to_nearest_normal_core_point_over_radius():
    X = make_blobs(0)
    detector, points = DBSCANDetector(window_size=1, follow_drift=False, max_points=None).fit(X), compute_points(X, 1)
    core_distances = np.sort(cdist(points, points))[:, 4]
    assert detector.radius_ == pytest.approx(np.quantile(core_distances, 0.98), rel=0.002)
    normal_cores = np.flatnonzero(core_distances[:570] <= detector.radius_)
    distances, explanation = cdist(points, points[normal_cores]), detector.explain(X)
    np.testing.assert_allclose(explanation.scores, distances.min(1) / detector.radius_, atol=1e-4)
    np.testing.assert_allclose(explanation.expected, X[normal_cores[distances.argmin(1)]], atol=1e-4)
    np.testing.assert_allclose(explanation.contributions.sum(1), explanation.scores, atol=1e-9)
    assert detector.predict(X)[570:].all()


def test_widens_radius_only_until_normal_share_is_reached():
    X = np.concatenate([0.02 * make_noise(20, 2, seed) + seed**1.5 for seed in range(30)])
    radius = DBSCANDetector(window_size=1, follow_drift=False).fit(X).radius_

    def compute_large_cluster_fraction(eps):
        sizes = np.bincount(DBSCAN(eps=eps).fit_predict(compute_points(X, 1)) + 1)[1:]
        return sizes[sizes >= 30].sum() / len(X)

    assert compute_large_cluster_fraction(0.99 * radius) < 0.9 <= compute_large_cluster_fraction(radius)


def test_fault_in_training_data_still_alarms():
    X = make_cycles(3000)
    X[2000:2100, 0] += 8
    assert DBSCANDetector().fit(X).predict(X)[2003:2100].all()


@pytest.mark.parametrize("make_series", [make_cycles, make_noise])
def test_alarms_stop_when_event_ends(make_series):
    detector = DBSCANDetector().fit(make_series(3000, 7))
    X, ends = make_series(1000, 7, seed=1), np.arange(50, 1000, 50)
    X[ends - 1, 2] += 40
    X[ends - 2, 2] += 40
    alarms = detector.predict(X)
    assert alarms[ends - 1].all()
    assert alarms[np.concatenate([ends, ends + 1, ends + 2])].sum() <= 1


def test_transition_between_normal_modes_raises_no_alarm():
    def make_two_modes(seed):
        return 0.1 * make_noise(2000, 4, seed) + 5 * (np.arange(2000)[:, None] // 500 % 2)

    alarms = DBSCANDetector().fit(make_two_modes(0)).predict(make_two_modes(1))
    transition_steps = np.add.outer([500, 1000, 1500], range(4))
    assert not alarms[transition_steps].any()


def test_follows_slow_drift_but_alarms_on_jump():
    drifting, jump = make_cycles(720, seed=1), make_cycles(720, seed=1)
    drifting[:, 0] += np.linspace(0, 0.3, 720)
    jump[:, 0] += 0.7
    assert predict_frozen(DBSCANDetector(follow_drift=False).fit(make_cycles()), drifting).mean() > 0.2
    assert predict_frozen(DBSCANDetector().fit(make_cycles()), drifting).mean() < 0.04
    assert predict_frozen(DBSCANDetector().fit(make_cycles()), jump).mean() > 0.9


@pytest.mark.parametrize("capacity", [8, 200])
def test_point_buffer_matches_naive_loop(capacity):
    points = make_noise(20, 2).astype(np.float32)
    queries = (0.3 * make_noise(200, 2, 1)).cumsum(0).astype(np.float32)
    added, expected = [], []
    for row, query in enumerate(queries):
        searchable = [*points, *[point for added_row, point in added if added_row <= row - 5][-capacity:]]
        distances = [np.linalg.norm(point - query) for point in searchable]
        expected.append(searchable[np.argmin(distances)])
        if 0.3 < min(distances) <= 0.6:
            added.append((row, query))
    assert len(added) > 10
    index, buffer = build_point_index(points.T), create_point_buffer(2, capacity, delay=5)
    weights = np.ones_like(queries)
    nearest_points = find_nearest_and_extend(index, buffer, queries[:, None], weights[:, None], radius=0.6)
    np.testing.assert_allclose(nearest_points[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_indexed_searches_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (rng.integers(100, 900), rng.integers(1, 6))).astype(np.float32)
    X = X.round() if seed % 2 else X + 8 * rng.integers(3, size=(len(X), 1)).astype(np.float32)
    X = X[compute_spatial_order(X.T)]
    index, distances = build_point_index(X.T), cdist(X, X)
    core_distances = compute_core_distances(index, 5)
    np.testing.assert_allclose(core_distances, np.sort(distances)[:, 4], rtol=1e-5)

    edges = compute_spanning_edges(index, core_distances, min_radius=0.31)
    reachability = np.maximum(distances, np.maximum.outer(core_distances, core_distances))
    for radius in 0.31, 0.7, 1.1, 2.9, 7.1:
        _, expected_components = connected_components(reachability <= radius)
        assert adjusted_rand_score(expected_components, edges.label_components(len(X), radius)) == 1

    queries, weights = (3 * rng.random((2, 50, X.shape[1]))).astype(np.float32)
    weighted_distances = np.linalg.norm(weights[:, None] * (queries[:, None] - X), axis=2)
    nearest_indices = find_nearest_indices(index, queries, weights)
    np.testing.assert_allclose(weighted_distances[range(50), nearest_indices], weighted_distances.min(1), rtol=1e-5)


def test_model_of_one_year_is_under_60_kb():
    assert len(DBSCANDetector().fit(make_cycles(8760, 7)).to_bytes()) < 60_000

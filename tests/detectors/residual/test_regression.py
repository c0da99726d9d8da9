import numpy as np
import pytest

from monitor.detectors.residual.regression import fit_ridge_weights, impute_missing_values


def make_correlated_values(row_count, seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (row_count, 2)) @ rng.standard_normal((2, 5)) + rng.uniform(-0.1, 0.1, (row_count, 5))


def solve_ridge(features, target, penalty):
    return np.linalg.solve(features.T @ features + penalty * np.eye(features.shape[1]), features.T @ target)


@pytest.mark.parametrize("seed", range(3))
def test_shared_inverse_matches_separate_fit_per_target_and_fold(seed):
    values = make_correlated_values(400, seed)
    weights, out_of_fold = fit_ridge_weights(values, values, np.arange(5)[:, None], ridge=0.01)
    first_fold = np.arange(400) < 101
    for target in range(5):
        predictors = np.delete(values, target, axis=1)
        np.testing.assert_allclose(np.delete(weights[:, target], target), solve_ridge(predictors, values[:, target], 4))
        assert weights[target, target] == pytest.approx(0, abs=1e-9)
        expected = predictors[first_fold] @ solve_ridge(predictors[~first_fold], values[~first_fold, target], 4)
        np.testing.assert_allclose(out_of_fold[first_fold, target], expected)


def test_fault_in_training_data_barely_changes_weights():
    healthy = make_correlated_values(1000, 0)
    faulty = healthy.copy()
    faulty[500:540, 0] += 5
    healthy_weights, faulty_weights = (
        fit_ridge_weights(values, values, np.arange(5)[:, None], 1e-4)[0] for values in (healthy, faulty)
    )
    assert np.abs(faulty_weights - healthy_weights).max() < 0.05


def test_imputes_missing_values_from_other_signals():
    values = make_correlated_values(1000, 1)
    values /= values.std(axis=0)
    incomplete = values.copy()
    incomplete[::3, 0] = incomplete[::5, 3] = np.nan
    imputed = impute_missing_values(incomplete, values.T @ values / 1000)
    assert np.std(imputed - values) < 0.1
    assert np.array_equal(imputed[~np.isnan(incomplete)], incomplete[~np.isnan(incomplete)])

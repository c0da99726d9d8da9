"""The quantiles by sorting equal NumPy's."""

import numpy as np
import pytest

from monitor.detectors.quantiles import (
    compute_column_quantiles,
    compute_median,
    compute_medians,
    compute_quantile,
    compute_quantiles,
)

FRACTIONS = [0, 0.002, 0.1, 0.5, 0.85, 0.99, 1]


@pytest.mark.parametrize("row_count", [1, 2, 3, 10, 11, 1000])
def test_results_equal_numpy_exactly(row_count):
    table = np.random.default_rng(row_count).normal(0, 100, (row_count, 3))
    np.testing.assert_array_equal(compute_column_quantiles(table, FRACTIONS), np.quantile(table, FRACTIONS, axis=0))
    values = np.insert(table[:, 0], [0, row_count // 2], np.nan)
    assert compute_quantiles(values, FRACTIONS) == np.nanquantile(values, FRACTIONS).tolist()
    assert compute_median(values) == np.nanmedian(values)


def test_no_values_give_nan():
    for values in (np.empty(0), np.full(3, np.nan)):
        assert np.isnan([compute_quantile(values, 0.3), compute_median(values)]).all()


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_medians_along_an_axis_equal_numpy(axis):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((4, 5, 6)) < 0.6, np.nan, rng.normal(size=(4, 5, 6)))
    np.testing.assert_array_equal(compute_medians(table, axis), np.nanmedian(table, axis))

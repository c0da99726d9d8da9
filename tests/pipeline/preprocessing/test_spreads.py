import numpy as np
import pytest

from monitor.pipeline.preprocessing.spreads import compute_spreads


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        ([[5, 5], [5, 13, 5], [5, 5]], [np.nan, 8, np.nan]),
        ([[5, 5], [5, 1, 5], [5, 5]], [np.nan, 4, np.nan]),
        ([[5, 5], [5, 13], [13, 13]], [np.nan, 2, np.nan]),
        ([[5, 5], [5, 13], [9, 5]], [np.nan, 2, 8]),
    ],
    ids=["peak", "dip", "step", "peak across two hours"],
)
def test_excursion_that_returns_counts_in_full(hours, expected):
    low, high, last = (np.array([reduce(hour) for hour in hours], float) for reduce in (min, max, lambda v: v[-1]))
    np.testing.assert_equal(compute_spreads(low, high, last), expected)

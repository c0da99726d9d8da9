import numpy as np

from monitor.web.charts.downsampling import (
    GAP_INDEX,
    MAX_CHART_POINTS,
    find_isolated_points,
    select_chart_points,
    split_band_outlines,
    to_json_values,
)


def test_downsampling_keeps_spikes_and_gaps():
    seconds, values = np.arange(200_000.0), np.random.default_rng(0).normal(size=200_000)
    values[[777, 49_999, 150_000]] = 50, -60, 70
    values[50_000:60_000] = np.nan
    values[150_001::7] = np.nan  # gaps too narrow to draw; the adjacent spike at 150,000 must stay
    indices = select_chart_points(seconds, values, 1.5).tolist()
    assert len(indices) < MAX_CHART_POINTS + 10
    assert {0, 777, 49_999, 150_000, 199_999} <= set(indices)
    assert indices.count(GAP_INDEX) == 1
    assert indices[indices.index(GAP_INDEX) - 1 :][:3] == [49_999, GAP_INDEX, 60_000]


def test_short_series_keeps_every_point_and_marks_isolated_ones():
    values = np.array([1, 2, np.nan, 4, np.nan, np.inf, 7, 8])
    indices = select_chart_points(np.arange(8.0), values, 1.5)
    assert to_json_values(values, indices) == [1, 2, None, 4, None, 7, 8]
    assert find_isolated_points(indices).tolist() == [3]
    assert [edge.tolist() for edge in split_band_outlines(indices, indices)[0]] == [[0, 1], [1, 0]]
    assert to_json_values(values, select_chart_points(np.arange(8.0), values * np.nan, 1.5)) == []


def test_rounding_keeps_small_changes_of_large_values():
    values = np.array([1e9, 1e9 + 0.001, 1e9 + 0.002])
    assert to_json_values(values, np.arange(3)) == values.tolist()

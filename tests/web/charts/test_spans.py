from monitor.core.time import DAY, HOUR
from monitor.web.charts.spans import round_dragged_span
from tests.support.pumps import get_time


def test_reversed_drag_is_sorted_and_rounded_by_chart_length():
    endpoints = [get_time(2, 1).timestamp() + 100, get_time(1).timestamp() - 100]
    assert round_dragged_span(endpoints, (get_time(0), get_time(30))) == (get_time(1), get_time(2, 1))
    assert round_dragged_span(endpoints, (get_time(0), get_time(3))) == (
        get_time(1) - HOUR / 30,
        get_time(2, 1) + HOUR / 30,
    )
    assert round_dragged_span([endpoints[0], endpoints[0] + 1], (get_time(0), get_time(0) + DAY)) is None

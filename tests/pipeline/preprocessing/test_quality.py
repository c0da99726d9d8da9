from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from monitor.core.enums import Problem
from monitor.pipeline.preprocessing.quality import list_bad_reading_hours, summarize_quality
from tests.support.pumps import drop_period, get_time, make_pump_readings, mask_period


def test_bad_reading_hours_are_those_with_rejected_values():
    hours = pd.date_range(get_time(0), periods=4, freq="h")
    problems = pd.DataFrame({"flow": [Problem.NONE, Problem.GLITCH, Problem.FROZEN, np.nan]}, hours)
    assert list_bad_reading_hours(problems, "flow", timedelta(hours=1)) == [(get_time(0, 1), get_time(0, 2))]
    assert list_bad_reading_hours(problems, "heat", timedelta(hours=1)) == []


def test_finds_gaps_frozen_spans_and_placeholders():
    flow = drop_period(make_pump_readings(10)["flow"], get_time(2), 12)
    flow[mask_period(flow, get_time(4), 12)] = np.nan
    flow[mask_period(flow, get_time(6), 8)] = 99.0
    flow[mask_period(flow, get_time(7), 8)] = 0.0
    quality = summarize_quality(flow, (get_time(0), get_time(11)))
    assert quality.gaps == [
        (get_time(2), get_time(2, 12)),
        (get_time(4), get_time(4, 12)),
        (get_time(10), get_time(11)),
    ]
    assert quality.frozen == [(get_time(6), get_time(6, 8) - timedelta(minutes=20))]
    assert (quality.readings, quality.placeholders, quality.usual_step) == (648, 36, timedelta(minutes=20))
    assert quality.coverage == pytest.approx(9 / 11)


def test_change_of_sampling_rate_is_no_gap():
    flow = pd.concat(
        [
            make_pump_readings(1, minutes=1),
            make_pump_readings(2, minutes=60, start=get_time(1)),
            make_pump_readings(1, minutes=1, start=get_time(3)),
        ]
    )["flow"]
    assert summarize_quality(flow, (get_time(0), get_time(4))).coverage == 1


@pytest.mark.parametrize("count", [0, 1])
def test_coverage_is_zero_with_under_two_readings(count):
    assert summarize_quality(make_pump_readings(1)["flow"].iloc[:count], (get_time(0), get_time(1))).coverage == 0

"""Matching alarms to labelled spans, and the metrics of each detector."""

import numpy as np

from monitor.core.spans import merge_overlapping_spans
from monitor.tuning.metrics import GroundTruth, accumulate_device_metrics
from tests.support.pumps import HOUR, START, get_time


def make_spans(*hour_ranges):
    return [(get_time(0, start), get_time(0, stop)) for start, stop in hour_ranges]


GROUND_TRUTH = GroundTruth(
    START,
    HOUR,
    is_scored=np.arange(200) < 190,
    faults=make_spans((10, 20), (50, 52), (100, 101)),
    normal_spans=make_spans((150, 160)),
)


def test_merges_overlapping_but_not_adjacent_spans():
    assert merge_overlapping_spans(make_spans((5, 9), (0, 6), (1, 2), (9, 12))) == make_spans((0, 9), (9, 12))


def test_alarm_detects_fault_up_to_three_hours_after_its_end():
    def detects_second_fault(hour):
        return GROUND_TRUTH.match_alarms(GROUND_TRUTH.to_index_ranges(make_spans((hour, hour + 1)))).is_detected[1]

    assert [detects_second_fault(hour) for hour in range(49, 56)] == [False, True, True, True, True, True, False]


def test_accumulates_counts_and_overlap_over_devices():
    spans_by_name = {
        "a": make_spans((9, 12), (15, 16), (70, 80), (155, 158), (185, 200)),
        "b": make_spans((19, 51), (79, 81)),
        "silent": [],
        "queue": make_spans((9, 51), (70, 81)),
    }
    alarms = {name: GROUND_TRUTH.to_index_ranges(spans) for name, spans in spans_by_name.items()}
    rows = {}
    for _ in range(2):
        accumulate_device_metrics(rows, GROUND_TRUTH, alarms, ["a", "b", "silent"])
    a, b, silent = rows["a"], rows["b"], rows["silent"]
    assert (a.fault_count, a.detected_count, a.uniquely_detected_count) == (6, 2, 0)
    assert (a.candidate_count, a.dismissed_count, a.alarm_steps) == (6, 2, 44)
    assert (b.recall, b.uniquely_detected_count, b.candidate_count) == (2 / 3, 2, 2)
    assert (a.get_overlap_fraction("b"), b.get_overlap_fraction("a")) == (1 / 3, 1)
    assert (a.get_overlap_fraction("silent"), silent.get_overlap_fraction("a")) == (0, None)

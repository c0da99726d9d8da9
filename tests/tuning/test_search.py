"""The coordinate search, its cross-validation and its recommendation, on synthetic alarms."""

import numpy as np

from monitor.tuning.metrics import AlarmMatches
from monitor.tuning.search import BASELINE_TRIAL, CoordinateSearch, TrialMetrics, assign_folds, build_pareto_front
from tests.support.pumps import get_time

SCORED_STEPS = 1000


def run_search(simulate_trial, fault_count, parameter_count, option_count):
    """`simulate_trial(trial)` returns (indices of the detected faults, number of candidates, steps in alarm)."""
    folds, metrics = assign_folds([get_time(day) for day in range(fault_count)]), {}
    search = CoordinateSearch(parameter_count, option_count, SCORED_STEPS, metrics)
    while trials := search.list_pending_trials():
        for trial in trials:
            detected_indices, candidate_count, alarm_steps = simulate_trial(trial)
            true_alarms = np.eye(fault_count, dtype=bool)[sorted(detected_indices)]
            hits = np.vstack([true_alarms, np.zeros((candidate_count, fault_count), bool)])
            matches = AlarmMatches(hits, np.zeros(len(hits), bool), alarm_steps)
            metrics[trial] = TrialMetrics.from_matches(matches, folds, SCORED_STEPS)
    return build_pareto_front(search, fault_count)


def test_selects_option_per_parameter_and_recommends_gain_that_generalises():
    def simulate_trial(trial):
        """From option 2 on, the first parameter detects every fault. Every higher option adds candidates."""
        if trial == BASELINE_TRIAL:
            return range(6), 20, 10
        return range(12) if trial[0] >= 2 else range(0, 12, 3), 1 + 2 * trial[0] + 5 * trial[1], 10

    front = run_search(simulate_trial, fault_count=12, parameter_count=2, option_count=4)
    assert [(point.detected_count, point.candidate_count) for point in front.points] == [(4, 1), (12, 5)]
    assert (front.recommended_point.trial[:2], front.recommended_point.held_out_count) == ((2, 0), 12)


def test_cross_validation_exposes_overfitting_to_random_detections():
    fronts = []
    for seed in range(20):
        rng = np.random.default_rng(seed)

        def simulate_trial(trial, rng=rng):
            return range(0, 12, 2) if trial == BASELINE_TRIAL else np.flatnonzero(rng.random(12) < 0.3), 10, 10

        fronts.append(run_search(simulate_trial, fault_count=12, parameter_count=3, option_count=20))
    assert np.mean([front.points[-1].detected_count for front in fronts]) > 7
    assert np.mean([front.points[-1].held_out_count for front in fronts]) < 4.6  # the expected value is 3.6
    assert sum(front.recommended_point is not None for front in fronts) <= 2


def test_permanent_alarm_is_not_on_front():
    results = {BASELINE_TRIAL: (range(4), 9, 20), (0,): (range(8), 0, 900), (1,): (range(6), 3, 30)}
    front = run_search(results.get, fault_count=8, parameter_count=0, option_count=2)
    assert [point.trial for point in front.points] == [(1,)]


def test_permanent_alarm_on_one_of_many_devices_is_infeasible():
    def sum_over_20_devices(first_device_alarm_steps):
        hits, is_dismissed = np.eye(4, dtype=bool), np.zeros(4, bool)
        device_metrics = [
            TrialMetrics.from_matches(AlarmMatches(hits, is_dismissed, alarm_steps), range(4), 100)
            for alarm_steps in (first_device_alarm_steps, *[1] * 19)
        ]
        return sum(device_metrics, TrialMetrics())

    metrics = {BASELINE_TRIAL: sum_over_20_devices(1), (0,): sum_over_20_devices(100), (1,): sum_over_20_devices(30)}
    search = CoordinateSearch(0, 2, 2000, metrics)
    assert [search.is_feasible((option,)) for option in (0, 1)] == [False, True]


def test_five_faults_give_front_but_no_recommendation():
    results = {BASELINE_TRIAL: ([0], 9, 20), (0,): (range(5), 0, 20)}
    front = run_search(results.get, fault_count=5, parameter_count=0, option_count=1)
    assert (front.points[0].held_out_count, front.recommended_point) == (5, None)

"""The repeat rules, the protection by confirmed faults, and spot checks."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.feedback.classifier import EventClassifier
from monitor.feedback.repeat_rules import RepeatMatch, RepeatRule
from monitor.feedback.repeats import Prediction, find_repeats, predict_events
from monitor.pipeline.events.rules import BAD_DATA_REASON
from tests.feedback.factories import make_data_sample, make_sample

TWO_FALSE_ALARMS = [make_sample(0, "false_alarm"), make_sample(1, "false_alarm")]
LARGE_FAULTS = [make_sample(day, "fault", 50 + 5 * day, "heat", device_id=2) for day in range(10)]


def is_repeat(sample, reviewed, *other_samples):
    return sample.id in find_repeats([*reviewed, *other_samples, sample], reviewed)


def test_recurring_rule_needs_two_dismissals():
    assert is_repeat(make_sample(20), TWO_FALSE_ALARMS)
    assert not is_repeat(make_sample(20), TWO_FALSE_ALARMS[:1])


@pytest.mark.parametrize(
    "difference",
    [
        {"magnitude": 7},
        {"peak": 3.5},
        {"hours": 9},
        {"direction": "below"},
        {"cause": "heat"},
        {"signal_fractions": {"flow": 0.6, "heat": 0.4}},
        {"device_id": 2},
        {"detectors": ("limits",)},
        {"is_claimed": True},
    ],
    ids=str,
)
def test_larger_or_different_event_is_not_repeat(difference):
    assert not is_repeat(make_sample(20, **difference), TWO_FALSE_ALARMS)


@pytest.mark.parametrize(
    "change",
    [
        {"verdict": "unsure"},
        {"verdict": "expected"},
        {"verdict": "new_normal"},
        {"verdict": None},
        {"reviewed_fraction": 0.2},
        {"suppression_reason": "Maintenance"},
    ],
    ids=str,
)
def test_matches_only_reviewed_and_dismissed_events(change):
    assert not is_repeat(make_sample(20), [replace(sample, **change) for sample in TWO_FALSE_ALARMS])


def test_verdict_suppresses_only_events_raised_after_it():
    dismissed_on_day_20 = [replace(sample, verdict_from=make_sample(20).raised_at) for sample in TWO_FALSE_ALARMS]
    assert [is_repeat(make_sample(day), dismissed_on_day_20) for day in (10, 20, 21)] == [False, False, True]


@pytest.mark.parametrize("day", [5, 50])
def test_fault_protects_similar_events_at_any_time_on_any_device(day):
    disputed_fault = replace(make_sample(day, "fault"), verdict=None)
    assert not is_repeat(make_sample(20), [*TWO_FALSE_ALARMS, make_sample(day, "fault", 1)])
    assert not is_repeat(make_sample(20), [*TWO_FALSE_ALARMS, make_sample(day, "sensor_fault", 6, device_id=2)])
    assert not is_repeat(make_sample(20), [*TWO_FALSE_ALARMS, disputed_fault])
    assert is_repeat(make_sample(20), [*TWO_FALSE_ALARMS, make_sample(day, "fault", 100)])
    assert is_repeat(make_sample(20), [*TWO_FALSE_ALARMS, make_sample(day, "fault", cause="heat")])


def test_small_for_signal_rule_needs_false_alarm_below_all_faults_of_signal():
    dismissed, fault = make_sample(0, "false_alarm", 6), make_sample(1, "fault", 9)
    small = make_sample(20, magnitude=2, device_id=3)
    assert is_repeat(small, [dismissed, fault])
    assert not is_repeat(replace(small, magnitude=4), [dismissed, fault])
    assert not is_repeat(small, [dismissed])
    assert not is_repeat(small, [dismissed, replace(fault, magnitude=5)])


def test_one_verdict_does_not_suppress_event_as_large_as_faults_of_other_signals():
    reviewed = [make_sample(0, "false_alarm", 200), make_sample(1, "fault", 250), *LARGE_FAULTS]
    assert [is_repeat(make_sample(20, magnitude=magnitude), reviewed) for magnitude in (30, 90)] == [True, False]


def test_small_event_is_not_repeat_if_much_longer_than_false_alarms():
    reviewed = [*LARGE_FAULTS, make_sample(11, "false_alarm", 20, "current", hours=10)]
    assert [is_repeat(make_sample(20, hours=hours), reviewed) for hours in (20, 30)] == [True, False]


def test_lower_bound_rule_needs_false_alarm_and_only_large_faults():
    dismissed, small = make_sample(11, "false_alarm", 20, "current", device_id=3), make_sample(20)
    assert is_repeat(small, [*LARGE_FAULTS, dismissed])
    assert not is_repeat(small, LARGE_FAULTS)
    assert not is_repeat(small, [*LARGE_FAULTS[:2], dismissed])
    assert not is_repeat(small, [*LARGE_FAULTS, dismissed, make_sample(12, "fault", 3, "speed", device_id=4)])


def test_lower_bound_rule_loses_few_faults_if_magnitude_is_uninformative():
    rng, lost_fractions = np.random.default_rng(0), []
    for fault_count in (3, 6, 12, 40) * 10:
        verdicts = ["fault"] * fault_count + ["false_alarm"] * 3
        reviewed = [
            make_sample(0, verdict, rng.lognormal(3, 1.5), f"signal {index}") for index, verdict in enumerate(verdicts)
        ]
        later_faults = [make_sample(20, magnitude=rng.lognormal(3, 1.5)) for _ in range(50)]
        lost_fractions.append(len(find_repeats(later_faults, reviewed)) / 50)
    assert 0 < np.mean(lost_fractions) < 0.03


def test_gap_repeats_two_expected_gaps_unless_much_longer():
    reviewed = [make_data_sample(0, "expected", 60), make_data_sample(7, "expected", 60)]
    assert [is_repeat(make_data_sample(20, hours=hours), reviewed) for hours in (4, 70, 95)] == [True, True, False]
    assert not is_repeat(make_data_sample(20, device_id=2), reviewed)
    assert not is_repeat(make_data_sample(20, problem="frozen", signals=["flow"]), reviewed)


def test_harmless_problem_rule_needs_ten_faults_without_that_problem():
    dismissed = make_data_sample(11, "false_alarm", 20, "frozen", ["flow"])
    sample = make_data_sample(20, None, 9, "frozen", ["flow"], device_id=3)
    frozen_fault = make_data_sample(12, "sensor_fault", 200, "frozen", ["heat"])
    assert is_repeat(sample, [*LARGE_FAULTS, dismissed])
    assert not is_repeat(sample, [*LARGE_FAULTS[1:], dismissed])
    assert not is_repeat(make_data_sample(20, None, 9, "frozen", ["heat"]), [*LARGE_FAULTS, dismissed])
    assert not is_repeat(sample, [*LARGE_FAULTS, dismissed, frozen_fault])


def test_event_that_represents_event_of_other_kind_is_not_repeat():
    reviewed = [make_data_sample(day, "false_alarm", 2, "dropout", ["flow"]) for day in (0, 1)]
    sample = make_data_sample(20, None, 2, "dropout", ["flow"])
    assert is_repeat(sample, reviewed)
    assert not is_repeat(sample, reviewed, make_sample(20, suppression_reason=BAD_DATA_REASON))


def test_every_tenth_repeat_is_spot_check_even_after_one_is_reviewed():
    samples = [make_sample(day) for day in range(2, 32)]

    def list_spot_check_indices():
        repeats = find_repeats(samples, [*TWO_FALSE_ALARMS, *(sample for sample in samples if sample.verdict)])
        return [index for index, sample in enumerate(samples) if repeats[sample.id].is_spot_check]

    assert list_spot_check_indices() == [4, 14, 24]
    samples[4] = replace(samples[4], verdict="false_alarm", verdict_from=samples[-1].end)
    assert list_spot_check_indices() == [4, 14, 24]


def test_fleet_with_one_repeat_per_device_gets_spot_checks():
    reviewed = [make_sample(day, "false_alarm", device_id=device_id) for device_id in range(30) for day in (0, 1)]
    repeats = find_repeats([make_sample(5, device_id=device_id) for device_id in range(30)], reviewed)
    assert (len(repeats), sum(repeat.is_spot_check for repeat in repeats.values())) == (30, 3)


def test_probability_above_half_overrides_repeat_match():
    sample = make_sample(20)

    def predict_with_intercept(intercept):
        return predict_events([sample], TWO_FALSE_ALARMS, EventClassifier({}, intercept, {}))[sample.id]

    match = RepeatMatch(TWO_FALSE_ALARMS[0].id, RepeatRule.RECURRING)
    assert predict_with_intercept(-3) == Prediction(0.05, match, is_suppressed=True)
    assert predict_with_intercept(1) == Prediction(0.75)

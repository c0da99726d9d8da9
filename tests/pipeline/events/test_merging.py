import numpy as np
import pytest

from monitor.core.enums import State
from monitor.core.formatting import format_duration, format_number
from monitor.core.time import HOUR
from monitor.pipeline.events.intervals import find_overdue_gaps
from monitor.pipeline.events.models import compute_priority
from monitor.pipeline.events.voting import VoteRule, cast_votes, fuse_votes


def fuse_segments(*segments, breaks=()):
    """Each segment is (level or unscored state, number of hours)."""
    states = np.concatenate(
        [np.full(length, value if isinstance(value, State) else State.SCORED) for value, length in segments]
    )
    levels = np.concatenate(
        [np.full(length, np.nan if isinstance(value, State) else value) for value, length in segments]
    )
    return [
        (interval.first, interval.stop, raised, interval.ongoing)
        for interval, raised in fuse_votes(cast_votes([(levels, VoteRule())]), states, HOUR, breaks)
    ]


def list_raised_indices(*voters):
    votes = cast_votes([(np.array(levels, float), rule) for levels, rule in voters])
    return [raised for _, raised in fuse_votes(votes, np.zeros(len(votes[0].levels)), HOUR)]


def test_event_includes_hours_above_hysteresis_level():
    assert fuse_segments((0, 5), (0.7, 2), (2, 1), (0.7, 3), (0, 30), (0.9, 5), (0, 1)) == [(5, 11, 7, False)]


def test_marginal_alarm_must_persist():
    assert fuse_segments((1.06, 1), (0, 5)) == []
    assert fuse_segments((1.06, 5), (0, 5)) == [(0, 5, 2, False)]


def test_marginal_alarms_of_two_voters_add_up():
    voter = [1.15, 0], VoteRule()
    assert (list_raised_indices(voter), list_raised_indices(voter, voter)) == ([], [0])


def test_rule_trades_level_against_duration():
    rule, other = VoteRule(min_level=2, min_evidence=4), ([0] * 5, VoteRule())
    assert list_raised_indices(([1.9] * 5, rule), other) == []
    assert list_raised_indices(([4, 4, 4, 0, 0], rule), other) == []
    assert list_raised_indices(([4] * 5, rule), other) == [3]
    assert list_raised_indices(([32, 0, 0, 0, 0], rule), other) == [0]


def test_only_voting_detector_has_default_rule_even_beside_a_check():
    strict, check = ([1.5, 0], VoteRule(min_level=2, min_evidence=4)), ([0, 0], None)
    assert list_raised_indices(strict) == list_raised_indices(strict, check) == [0]


def test_unconfirmed_vote_needs_higher_level_unless_it_is_the_only_one():
    rule, strict = VoteRule(unconfirmed_factor=10), VoteRule(min_level=2)
    assert list_raised_indices(([8, 8, 8, 0], rule), ([0, 0, 0, 0], strict)) == []
    assert list_raised_indices(([8, 8, 8, 0], rule), ([0, 0, 1.1, 0], strict)) == [2]
    assert list_raised_indices(([8, 20, 8, 0], rule), ([0, 0, 0, 0], strict)) == [1]
    assert list_raised_indices(([8, 8, 8, 0], rule)) == [0]


def test_three_agreeing_voters_need_half_their_levels():
    voter, silent = ([1.9] * 3, VoteRule(min_level=2, min_evidence=4)), ([0] * 3, VoteRule())
    assert list_raised_indices(voter, voter, silent) == []
    assert list_raised_indices(voter, voter, voter) == [1]


def test_lasting_alarm_confirms_itself_unless_it_is_novelty():
    levels, other = [2] * 30, ([0] * 30, VoteRule())
    assert list_raised_indices((levels, VoteRule(unconfirmed_factor=4)), other) == [23]
    assert list_raised_indices((levels, VoteRule(unconfirmed_factor=4, is_novelty=True)), other) == []


def test_scattered_marginal_alarms_neither_raise_nor_extend_event():
    blip = (1.1, 1), (0, 10)
    assert fuse_segments(*blip * 5) == []
    assert fuse_segments(*blip, (4, 2), (0, 10), *blip * 3) == [(11, 13, 11, False)]


def test_hysteresis_holds_alarm_for_one_day_at_most():
    assert fuse_segments((2, 1), (0.7, 100)) == [(0, 24, 0, False)]


@pytest.mark.parametrize(
    ("pause", "count"),
    [((0, 23), 1), ((0, 24), 2), ((State.OFF, 62), 1), ((State.OFF, 96), 2), ((State.NO_DATA, 500), 1)],
)
def test_weighted_gap_of_one_day_splits_events(pause, count):
    assert len(fuse_segments((2, 1), pause, (2, 1))) == count


def test_missing_data_keeps_event_ongoing():
    assert fuse_segments((2, 2), (State.NO_DATA, 50)) == [(0, 52, 0, True)]
    assert fuse_segments((2, 2), (State.NO_DATA, 50), (0, 1)) == [(0, 2, 0, False)]


def test_break_splits_alarms_only_at_gap():
    assert len(fuse_segments((2, 2), (0, 3), (2, 2), breaks=[3])) == 2
    assert len(fuse_segments((2, 7), breaks=[3])) == 1


def test_recurring_gap_is_overdue_only_when_longer_than_usual():
    absent = np.arange(24 * 20) % 24 < 8
    absent[24 * 15 : 24 * 15 + 15] = True
    assert find_overdue_gaps(absent, 3, HOUR) == [(0, 2, 8), (24, 26, 32), (48, 50, 56), (360, 370, 375)]


@pytest.mark.parametrize(("length", "is_overdue"), [(14, False), (24, False), (25, True)])
def test_gap_on_unreliable_link_must_set_record_or_last_over_one_day(length, is_overdue):
    absent = np.zeros(400, bool)
    for first, gap_length in (10, 4), (50, 30), (120, 3), (200, 5), (300, length):
        absent[first : first + gap_length] = True
    assert (find_overdue_gaps(absent, 3, HOUR)[-1][0] == 300) == is_overdue


@pytest.mark.parametrize("every", [4, 24])
def test_rarely_read_device_is_not_overdue_at_start(every):
    assert find_overdue_gaps(np.arange(24 * 20) % every > 0, 3, HOUR) == []


def test_single_reading_is_overdue_after_30_hours():
    assert find_overdue_gaps(np.arange(48) > 0, 3, HOUR) == [(1, 31, 48)]


def test_priority_increases_with_every_argument():
    baseline = {"peak": 2, "duration": 4 * HOUR, "detector_count": 1, "criticality": "normal"}
    for change in {"peak": 4}, {"duration": 40 * HOUR}, {"detector_count": 3}, {"criticality": "high"}:
        assert compute_priority(**baseline | change)[1] > compute_priority(**baseline)[1]
    assert (compute_priority(**baseline)[0], compute_priority(16, 40 * HOUR, 3, "normal")[0]) == ("low", "high")


def test_formats_numbers_and_durations():
    assert [format_number(value, 2) for value in (6.24, 0.004512, 1234.5, 10.0, -3.0, 0)] == [
        "6.2",
        "0.0045",
        "1,234",
        "10",
        "-3",
        "0",
    ]
    assert [format_duration(hours * HOUR) for hours in (0.5, 1, 14, 100)] == [
        "30 minutes",
        "1 hour",
        "14 hours",
        "4 days",
    ]

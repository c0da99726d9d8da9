import numpy as np

from monitor.core.time import HOUR
from monitor.pipeline.events.voting import VoteRule, cast_votes
from monitor.pipeline.training_mask import list_suspect_intervals


def test_faint_alarm_is_suspect_unless_it_lasts_or_is_only_novelty():
    strict, novelty = np.zeros((2, 1000))
    strict[10:20], strict[100:110], strict[200:400], novelty[600:610] = 9, 1.5, 1.5, 1.5
    voters = [(strict, VoteRule(min_level=2)), (novelty, VoteRule(min_level=2, is_novelty=True))]
    intervals = list_suspect_intervals(voters, cast_votes(voters), np.zeros(1000), HOUR)
    assert [(interval.first, interval.stop) for interval in intervals] == [(10, 20), (100, 110)]

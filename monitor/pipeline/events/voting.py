"""Decides which alarms make an event: the voters' evidence is summed over hours and detectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from monitor.core.arrays import Floats, Mask, compute_run_lengths
from monitor.core.time import HOUR
from monitor.pipeline.events.intervals import IndexInterval, apply_hysteresis, compute_gap_weights, merge_alarms

_CONFIRMING_STEPS = 24  # an alarm that has lasted this long needs no other detector, unless it is one of novelty
_CONSENSUS_COUNT = 3  # where so many detectors alarm at once, each one's `min_level` is halved, down to 1
_EPISODE_GAP = 6 * HOUR  # weighted as MERGE_GAP is, so that a stop of one night does not end an episode


@dataclass(frozen=True)
class VoteRule:
    """How far to trust one detector among several voters. The default raises an event from one level of 1.2."""

    min_level: float = 1.0  # a lower level is no evidence, though it may be a finding
    # The evidence that raises an event on its own. An hour at 2 × `min_level` gives 1, at 4 × it gives 2, and so on.
    min_evidence: float = 0.25
    unconfirmed_factor: float = 1.0  # multiplies `min_level` in hours in which no other detector has an alarm
    is_novelty: bool = False  # it alarms on any new state, so other voters' expected values describe an event better


@dataclass(frozen=True)
class Vote:
    levels: Floats  # score / threshold / `min_level`; NaN where the detector has no vote
    evidence: Floats  # each hour's, as a fraction of `min_evidence`


def cast_votes(voters: Sequence[tuple[Floats, VoteRule | None]]) -> list[Vote]:
    """Apply each voter's rule to its levels, which are NaN in the hours in which it has no vote.

    The default rule applies to a check, whose rule is None, and to the only detector that votes in an hour: strict
    rules offset the false alarms that add up over several detectors.
    """
    hour_count = len(voters[0][0]) if voters else 0
    alarm_count, voter_count = np.zeros((2, hour_count), np.int16)
    for levels in (levels for levels, rule in voters if rule):
        alarm_count += levels > 1
        voter_count += ~np.isnan(levels)
    is_ensemble = voter_count > 1
    default, votes = VoteRule(), []
    for levels, voter_rule in voters:
        rule = voter_rule or default
        is_confirmed = alarm_count >= 2
        if not rule.is_novelty and np.count_nonzero(levels > rule.min_level) >= _CONFIRMING_STEPS:
            is_confirmed |= _mask_lasting_alarms(levels / rule.min_level)
        min_level = rule.min_level * np.where(is_confirmed, 1.0, rule.unconfirmed_factor)
        min_level[alarm_count >= _CONSENSUS_COUNT] = min(rule.min_level, max(rule.min_level / 2, 1))
        scaled = levels / np.where(is_ensemble, min_level, default.min_level)
        alarms, evidence = np.flatnonzero(scaled > 1), np.zeros(len(levels))
        min_evidence = np.where(is_ensemble[alarms], rule.min_evidence, default.min_evidence)
        evidence[alarms] = np.log2(scaled[alarms]) / min_evidence
        votes.append(Vote(scaled, evidence))
    return votes


def _mask_lasting_alarms(levels: Floats) -> Mask:
    """Mark the scored steps that end a run of at least _CONFIRMING_STEPS levels above 1."""
    is_scored, is_lasting = ~np.isnan(levels), np.zeros(len(levels), bool)
    is_lasting[is_scored] = compute_run_lengths(levels[is_scored] > 1) >= _CONFIRMING_STEPS
    return is_lasting


def fuse_votes(
    votes: Sequence[Vote], states: np.ndarray, step: timedelta, breaks: Sequence[int] = ()
) -> list[tuple[IndexInterval, int]]:
    """Return the intervals of the events that the votes raise, each with the index at which it was raised.

    Alarms that lie close together form an episode, whose evidence adds up. Only an episode with enough of it raises
    or extends an event, so that scattered blips neither make one nor stretch one over days.

    The evidence is logarithmic, so that one extreme score counts less than a deviation that lasts or is confirmed. A
    step longer than an hour counts for its length; a shorter one as an hour, since it is a value of its own.
    """
    if not votes:
        return []
    is_active = np.any([apply_hysteresis(vote.levels, step) for vote in votes], axis=0)
    evidence = np.sum([vote.evidence for vote in votes], axis=0) * max(step / HOUR, 1)
    gap_weights, is_raised = compute_gap_weights(states), np.zeros(len(states), bool)
    for episode in merge_alarms(is_active, gap_weights, step, breaks, max(_EPISODE_GAP, 2 * step)):
        is_raised[episode.hours] = np.cumsum(evidence[episode.hours]) >= 1
        is_active[episode.hours] &= is_raised[episode.stop - 1]
    intervals = merge_alarms(is_active, gap_weights, step, breaks)
    return [(interval, interval.first + int(is_raised[interval.hours].argmax())) for interval in intervals]

"""Coordinate search over discrete options, its cross-validation, and the Pareto front of recall against candidates.

A full grid over several parameters is too large. The search first tries each option on all parameters at once. It then
tries every option for one parameter at a time, while the others keep their best option. To estimate overfitting, the
whole search is repeated without each fold of the faults.

This module only selects trials and ranks their metrics; `search_state` evaluates them. The dataclasses are stored as
JSON in `searches.work` and `searches.result`, and the aliases of their fields are the stored keys.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from monitor.tuning.metrics import AlarmMatches

FOLD_COUNT = 4
MIN_FAULTS_FOR_SEARCH = FOLD_COUNT
MIN_FAULTS_FOR_RECOMMENDATION = 8

# A permanent alarm detects every fault with no candidate, so the time in alarm is limited: to _MAX_ALARM_FRACTION of
# all scored steps, or _MAX_ALARM_GROWTH times the baseline's if that is more. The total of a large site would hide a
# permanent alarm on one device, so no additional device may exceed _SATURATION_FRACTION.
_MAX_ALARM_FRACTION = 0.1
_MAX_ALARM_GROWTH = 1.25
_SATURATION_FRACTION = 0.5

# Utility is counted in candidates.
_UTILITY_PER_FAULT = 10
_MIN_UTILITY_GAIN = 5  # over the baseline, for a point to be recommended
_MAX_FRONT_POINTS = 10

# An option index for each searched parameter, then one that all other parameters share.
Trial = tuple[int, ...]
BASELINE_TRIAL: Trial = ()  # the current settings


@dataclass(frozen=True)
class TrialMetrics:
    """The counts of one trial. Adding the metrics of two devices gives those of both."""

    detected_by_fold: Annotated[tuple[int, ...], Field(alias="found")] = (0,) * FOLD_COUNT  # faults
    # By fold: the alarms that detect faults of this fold and of no other.
    exclusive_hits_by_fold: Annotated[tuple[int, ...], Field(alias="hitting")] = (0,) * FOLD_COUNT
    alarm_count: Annotated[int, Field(alias="alarms")] = 0
    candidate_count: Annotated[int, Field(alias="candidates")] = 0
    alarm_steps: Annotated[int, Field(alias="hours")] = 0
    saturated_count: Annotated[int, Field(alias="swamped")] = 0  # devices in alarm for over _SATURATION_FRACTION

    @classmethod
    def from_matches(cls, matches: AlarmMatches, folds: Sequence[int], scored_steps: int) -> Self:
        """Count the matches of one device. `folds` has the fold of each of its faults."""
        is_in_fold = np.asarray(folds, int)[:, None] == np.arange(FOLD_COUNT)  # faults × folds
        hits_fold = matches.hits @ is_in_fold  # alarms × folds
        hits_one_fold = hits_fold.sum(axis=1) == 1
        return cls(
            detected_by_fold=tuple(is_in_fold[matches.is_detected].sum(axis=0).tolist()),
            exclusive_hits_by_fold=tuple(hits_fold[hits_one_fold].sum(axis=0).tolist()),
            alarm_count=len(hits_fold),
            candidate_count=int(matches.is_candidate.sum()),
            alarm_steps=matches.alarm_steps,
            saturated_count=int(matches.alarm_steps > _SATURATION_FRACTION * scored_steps),
        )

    def __add__(self, other: TrialMetrics) -> TrialMetrics:
        return TrialMetrics(
            tuple(map(sum, zip(self.detected_by_fold, other.detected_by_fold, strict=True))),
            tuple(map(sum, zip(self.exclusive_hits_by_fold, other.exclusive_hits_by_fold, strict=True))),
            self.alarm_count + other.alarm_count,
            self.candidate_count + other.candidate_count,
            self.alarm_steps + other.alarm_steps,
            self.saturated_count + other.saturated_count,
        )

    @property
    def detected_count(self) -> int:
        return sum(self.detected_by_fold)

    def count_without_fold(self, held_out_fold: int | None) -> tuple[int, int]:
        """Return the detected faults and the candidates, as if the faults of `held_out_fold` were unlabelled."""
        if held_out_fold is None:
            return self.detected_count, self.candidate_count
        return (
            self.detected_count - self.detected_by_fold[held_out_fold],
            self.candidate_count + self.exclusive_hits_by_fold[held_out_fold],
        )


@dataclass(frozen=True)
class CoordinateSearch:
    """Derives the progress of the search from `metrics` alone, so it can resume from stored metrics."""

    parameter_count: int
    option_count: int  # for each parameter. In a tie, the option with the lower index wins.
    scored_steps: int  # of all devices
    metrics: Mapping[Trial, TrialMetrics]  # of the trials that are evaluated so far

    def list_pending_trials(self) -> list[Trial]:
        """List the trials to evaluate next, for the full search and for each fold. Empty when all are complete."""
        trials = (trial for fold in (None, *range(FOLD_COUNT)) for trial in self.list_visited_trials(fold))
        return [trial for trial in dict.fromkeys(trials) if trial not in self.metrics]

    def list_visited_trials(self, held_out_fold: int | None) -> list[Trial]:
        """List the trials of the search without `held_out_fold`, up to and including its first unevaluated round."""
        options = range(self.option_count)
        round_trials = [(option,) * (self.parameter_count + 1) for option in options]
        trials, best_trial = [BASELINE_TRIAL, *round_trials], round_trials[0]
        for index in range(self.parameter_count):
            if not all(trial in self.metrics for trial in (BASELINE_TRIAL, *round_trials)):
                break
            best_trial = max(best_trial, *round_trials, key=partial(self.compute_objective, held_out_fold))
            round_trials = [(*best_trial[:index], option, *best_trial[index + 1 :]) for option in options]
            trials += round_trials
        return list(dict.fromkeys(trials))

    def compute_objective(self, held_out_fold: int | None, trial: Trial) -> tuple[bool, int, int]:
        """Return the key to maximise: feasibility first, then the most detected faults, then the fewest candidates."""
        detected_count, candidate_count = self.metrics[trial].count_without_fold(held_out_fold)
        return self.is_feasible(trial), detected_count, -candidate_count

    def is_feasible(self, trial: Trial) -> bool:
        """Whether the trial's time in alarm is within the limits."""
        metrics, baseline = self.metrics[trial], self.metrics[BASELINE_TRIAL]
        max_alarm_steps = max(_MAX_ALARM_FRACTION * self.scored_steps, _MAX_ALARM_GROWTH * baseline.alarm_steps)
        return metrics.alarm_steps <= max_alarm_steps and metrics.saturated_count <= baseline.saturated_count


@dataclass(frozen=True)
class ParetoPoint:
    trial: Trial
    detected_count: Annotated[int, Field(alias="found")]
    # Cross-validated: the held-out faults that each fold's best trial detects, among those with no more alarms.
    held_out_count: Annotated[int, Field(alias="held_out")]
    candidate_count: Annotated[int, Field(alias="candidates")]
    alarm_fraction: Annotated[float, Field(alias="alarm_share")]

    @property
    def validated_count(self) -> int:
        """A conservative estimate of the detected faults."""
        return min(self.held_out_count, self.detected_count)

    @property
    def utility(self) -> int:
        return _UTILITY_PER_FAULT * self.validated_count - self.candidate_count


@dataclass(frozen=True)
class ParetoFront:
    fault_count: Annotated[int, Field(alias="faults")]
    trial_count: Annotated[int, Field(alias="trials")]  # excluding the baseline
    baseline: Annotated[ParetoPoint, Field(alias="present")]
    points: list[ParetoPoint]  # in ascending order of both detected faults and candidates

    @property
    def recommended_point(self) -> ParetoPoint | None:
        """The point of highest utility that loses no recall on held-out faults, if it clearly beats the baseline."""
        if self.fault_count < MIN_FAULTS_FOR_RECOMMENDATION:
            return None
        eligible_points = [point for point in self.points if point.validated_count >= self.baseline.detected_count]
        best_point = max([self.baseline, *eligible_points], key=lambda point: point.utility)
        return best_point if best_point.utility >= self.baseline.utility + _MIN_UTILITY_GAIN else None

    def get_point_number(self, point: ParetoPoint) -> int:
        """Return the number by which users select `point`. The first point is number 1."""
        return self.points.index(point) + 1


def build_pareto_front(search: CoordinateSearch, fault_count: int) -> ParetoFront:
    """Summarise a complete search. A front of more than ten points is thinned evenly."""
    metrics = search.metrics
    feasible_trials_by_fold = [
        list(filter(search.is_feasible, search.list_visited_trials(fold))) for fold in range(FOLD_COUNT)
    ]

    def count_held_out_detections(max_alarm_count: int) -> int:
        count = 0
        for fold, trials in enumerate(feasible_trials_by_fold):
            if eligible_trials := [trial for trial in trials if metrics[trial].alarm_count <= max_alarm_count]:
                best_trial = max(eligible_trials, key=partial(search.compute_objective, fold))
                count += metrics[best_trial].detected_by_fold[fold]
        return count

    def build_point(trial: Trial) -> ParetoPoint:
        trial_metrics = metrics[trial]
        if trial == BASELINE_TRIAL:  # it was not selected on any of the faults
            held_out_count = trial_metrics.detected_count
        else:
            held_out_count = count_held_out_detections(trial_metrics.alarm_count)
        alarm_fraction = trial_metrics.alarm_steps / search.scored_steps
        return ParetoPoint(
            trial, trial_metrics.detected_count, held_out_count, trial_metrics.candidate_count, alarm_fraction
        )

    trials = _select_non_dominated_trials(search)
    indices = np.unique(np.linspace(0, len(trials) - 1, min(len(trials), _MAX_FRONT_POINTS)).round().astype(int))
    points = [build_point(trials[index]) for index in indices]
    return ParetoFront(fault_count, len(metrics) - 1, build_point(BASELINE_TRIAL), points)


def _select_non_dominated_trials(search: CoordinateSearch) -> list[Trial]:
    """Select the feasible trials of the full search that detect more faults than any trial with fewer candidates."""
    metrics = search.metrics
    trials = [trial for trial in search.list_visited_trials(None) if trial != BASELINE_TRIAL]
    trials.sort(key=lambda trial: (metrics[trial].candidate_count, -metrics[trial].detected_count))
    selected_trials, max_detected_count = [], 0
    for trial in filter(search.is_feasible, trials):
        if metrics[trial].detected_count > max_detected_count:
            selected_trials.append(trial)
            max_detected_count = metrics[trial].detected_count
    return selected_trials


def assign_folds(fault_starts: Sequence[datetime]) -> list[int]:
    """Return each fault's fold. Folds are contiguous in time, because faults that are close in time are correlated."""
    ranks = np.argsort(np.argsort([start.timestamp() for start in fault_starts], kind="stable"))
    return [int(rank) * FOLD_COUNT // len(fault_starts) for rank in ranks]

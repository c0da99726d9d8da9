"""Evaluates the trials of a search in small steps, after any of which its state can be stored and resumed.

`SearchState` is stored as JSON in `searches.work`, and `SearchResult` in `searches.result`. The aliases of their fields
are the stored keys.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from monitor.core.time import Span
from monitor.errors import Refusal
from monitor.storage.database import Database
from monitor.tuning.replay import AnalysisPendingError, NotScoredError, read_device_history
from monitor.tuning.search import (
    BASELINE_TRIAL,
    MIN_FAULTS_FOR_SEARCH,
    CoordinateSearch,
    ParetoFront,
    Trial,
    TrialMetrics,
    assign_folds,
    build_pareto_front,
)
from monitor.tuning.search_spaces import SEARCH_SPACES, BaseValues, SearchSpace

_MAX_HISTORY_STEPS = 18_000  # two years of hourly steps, which limits one trial on one device to a few seconds
_MAX_SEARCHED_PARAMETERS = 48


@dataclass(frozen=True)
class DeviceSnapshot:
    """A device at the start of the search. Later readings and labels are ignored, so that all trials are comparable."""

    device_id: int
    span: Span
    faults: list[Span]
    scored_steps: Annotated[int, Field(alias="scored_hours")]
    base_values: Annotated[BaseValues, Field(alias="base")]


@dataclass(frozen=True)
class SearchResult:
    space_name: Annotated[str, Field(alias="subject")]  # a key of SEARCH_SPACES
    searched_parameters: Annotated[list[str], Field(alias="knobs")]
    base_values_by_device: Annotated[dict[int, BaseValues], Field(alias="bases")]
    front: Annotated[ParetoFront, Field(alias="curve")]

    @property
    def space(self) -> SearchSpace:
        return SEARCH_SPACES[self.space_name]

    def get_trial_options(self, trial: Trial) -> dict[str, Any]:
        """Return the option that `trial` selects for each parameter of any device."""
        parameters = (name for base_values in self.base_values_by_device.values() for name in base_values)
        return _resolve_options(self.space, self.searched_parameters, trial, parameters)


@dataclass
class SearchState:
    """A search in progress. It takes a snapshot of each device, and then evaluates one round of trials at a time."""

    space_name: Annotated[str, Field(alias="subject")]  # a key of SEARCH_SPACES
    unread_device_ids: Annotated[list[int], Field(alias="unread")]
    snapshots: Annotated[list[DeviceSnapshot], Field(alias="samples")] = field(default_factory=list)
    completed_trials: Annotated[list[tuple[Trial, TrialMetrics]], Field(alias="outcomes")] = field(default_factory=list)
    # The current round, with the metrics of the devices so far. All trials run on one device before the next is read.
    round_trials: Annotated[list[tuple[Trial, TrialMetrics]], Field(alias="in_hand")] = field(default_factory=list)
    round_position: Annotated[int, Field(alias="done")] = 0  # the evaluated (device, trial) pairs of the current round
    completed_rounds: Annotated[int, Field(alias="rounds")] = 0

    @property
    def space(self) -> SearchSpace:
        return SEARCH_SPACES[self.space_name]

    @property
    def device_ids(self) -> set[int]:
        return {*self.unread_device_ids, *(snapshot.device_id for snapshot in self.snapshots)}

    @property
    def searched_parameters(self) -> list[str]:
        """The parameters that are searched independently, those whose devices have the most faults first.

        A parameter whose devices have no labelled fault is not among them, since nothing could rank its options.
        """
        if not self.space.has_independent_parameters:
            return []
        fault_counts: Counter[str] = Counter()
        for snapshot in self.snapshots:
            fault_counts += Counter(dict.fromkeys(snapshot.base_values, len(snapshot.faults)))  # `+=` drops zeros
        return [parameter for parameter, _ in fault_counts.most_common(_MAX_SEARCHED_PARAMETERS)]

    @property
    def fault_starts(self) -> list[datetime]:
        return [start for snapshot in self.snapshots for start, _ in snapshot.faults]

    @property
    def round_size(self) -> int:
        return len(self.round_trials) * len(self.snapshots)

    @property
    def progress(self) -> float:
        """An estimate in [0, 1]. There is one round for all parameters together, and one for each parameter."""
        round_progress = self.round_position / self.round_size if self.round_trials else 0
        return min((self.completed_rounds + round_progress) / (len(self.searched_parameters) + 1), 1)

    def start_round(self) -> bool:
        """Return False if the search is complete."""
        self.round_trials = [(trial, TrialMetrics()) for trial in self._build_search().list_pending_trials()]
        return bool(self.round_trials)

    def finish_round(self) -> None:
        self.completed_trials += self.round_trials
        self.round_trials = []
        self.round_position = 0
        self.completed_rounds += 1

    def build_result(self) -> SearchResult:
        base_values_by_device = {snapshot.device_id: snapshot.base_values for snapshot in self.snapshots}
        front = build_pareto_front(self._build_search(), len(self.fault_starts))
        return SearchResult(self.space_name, self.searched_parameters, base_values_by_device, front)

    def _build_search(self) -> CoordinateSearch:
        return CoordinateSearch(
            parameter_count=len(self.searched_parameters),
            option_count=len(self.space.options),
            scored_steps=sum(snapshot.scored_steps for snapshot in self.snapshots),
            metrics=dict(self.completed_trials),
        )


def advance_search(database: Database, state: SearchState) -> Generator[float]:
    """Advance `state` in place until the search is complete. Yield the progress wherever `state` can be stored.

    The generator can hold a read transaction while it is suspended, so close it if it is not exhausted.
    """
    while state.unread_device_ids:
        if snapshot := _read_snapshot(database, state.space, state.unread_device_ids[0]):
            state.snapshots.append(snapshot)
        del state.unread_device_ids[0]
        yield 0
    if not state.snapshots:
        condition = f", all scored by `{state.space.detector}`" if state.space.detector else ""
        raise Refusal(f"There is nothing to search. A device needs two to three weeks of analysed data{condition}.")
    if shortage := describe_fault_shortage(len(state.fault_starts), " within the scored hours"):
        raise Refusal(shortage)

    while state.round_trials or state.start_round():
        while state.round_position < state.round_size:
            yield from _evaluate_round_on_device(database, state)
        state.finish_round()


def describe_fault_shortage(fault_count: int, qualifier: str = "") -> str:
    """Return an error message if `fault_count` is too low for a search, and otherwise an empty string."""
    if fault_count >= MIN_FAULTS_FOR_SEARCH:
        return ""
    return (
        f"A search needs at least {MIN_FAULTS_FOR_SEARCH} labelled faults{qualifier}, and has {fault_count or 'none'}. "
        "Give events the verdict Fault, mark past faults on a device's chart, or import labels."
    )


def _read_snapshot(database: Database, space: SearchSpace, device_id: int) -> DeviceSnapshot | None:
    """Return None if the device has no scores, or nothing to tune in `space`."""
    with database.read() as connection:
        try:
            history = read_device_history(connection, device_id)
            start, end = history.span
            history = replace(history, span=(max(start, end - _MAX_HISTORY_STEPS * history.plan.step), end))
            ground_truth = history.ground_truth
            base_values = space.read_base_values(history)
        except AnalysisPendingError:  # the search waits for the analysis
            raise
        except NotScoredError:
            return None
    if not base_values:
        return None
    return DeviceSnapshot(device_id, history.span, ground_truth.faults, int(ground_truth.is_scored.sum()), base_values)


def _evaluate_round_on_device(database: Database, state: SearchState) -> Iterator[float]:
    """Evaluate the round's remaining trials on the device at `state.round_position`. Yield after each trial."""
    progress, space, searched_parameters = state.progress, state.space, state.searched_parameters
    device_index, first_trial_index = divmod(state.round_position, len(state.round_trials))
    snapshot = state.snapshots[device_index]
    fault_offset = sum(len(earlier.faults) for earlier in state.snapshots[:device_index])
    folds = assign_folds(state.fault_starts)[fault_offset : fault_offset + len(snapshot.faults)]

    with database.read() as connection:
        history = replace(read_device_history(connection, snapshot.device_id), span=snapshot.span)
        compute_alarms = space.create_alarm_function(history)
        ground_truth = replace(history.ground_truth, faults=snapshot.faults)
        # Many trials differ only in parameters that this device does not have, and so give it the same value.
        metrics_by_value: dict[str, TrialMetrics] = {}
        for index, (trial, total) in enumerate(state.round_trials[first_trial_index:], first_trial_index):
            value = None
            if trial != BASELINE_TRIAL:
                options = _resolve_options(space, searched_parameters, trial, snapshot.base_values)
                value = space.build_value(snapshot.base_values, options)
            key = repr(value)
            if key not in metrics_by_value:
                matches = ground_truth.match_alarms(compute_alarms(value))
                metrics_by_value[key] = TrialMetrics.from_matches(matches, folds, snapshot.scored_steps)
            state.round_trials[index] = trial, total + metrics_by_value[key]
            state.round_position += 1
            yield progress


def _resolve_options(
    space: SearchSpace, searched_parameters: list[str], trial: Trial, parameters: Iterable[str]
) -> dict[str, Any]:
    """Return the option of each of `parameters`. Those that are not searched independently get the trial's last."""
    option_indices = dict(zip(searched_parameters, trial, strict=False))
    return {parameter: space.options[option_indices.get(parameter, trial[-1])] for parameter in parameters}

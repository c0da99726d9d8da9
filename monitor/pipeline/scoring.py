"""Walk-forward scoring: for each period, get models that were fitted on earlier hours, and apply them."""

import logging
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.core import names
from monitor.core.arrays import Mask, make_hour_index, mask_rows_with_values, select_columns, to_frame
from monitor.core.models import Checkpoint
from monitor.core.names import get_contributions_name, get_expected_name
from monitor.core.time import Span
from monitor.detectors.base import Explanation
from monitor.pipeline.cache import ModelCache, SeriesCache
from monitor.pipeline.limits import find_broken_limits, write_broken_limits
from monitor.pipeline.outputs import SCORE_COLUMNS
from monitor.pipeline.partitions import Partition, PartitionOutput, combine_outputs
from monitor.pipeline.plan import Plan
from monitor.pipeline.preprocessing.corrections import find_corrections
from monitor.pipeline.preprocessing.inputs import INPUT_CONTEXT, Inputs, prepare_inputs
from monitor.pipeline.preprocessing.operation import check_operation
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.quantization import quantize_contributions, quantize_expected, quantize_scores
from monitor.pipeline.registry import get_detector_spec
from monitor.pipeline.sisters.period import SisterPeriod
from monitor.pipeline.training import ModelProvider, select_model_input

# A context manager around each call of the named detector. An exception from it counts as that detector's failure.
DetectorGuard = Callable[[str], AbstractContextManager[object]]

_log = logging.getLogger(__name__)


def score_period(
    plan: Plan,
    series: SeriesCache,
    models: ModelCache,
    checkpoints: dict[str, Checkpoint],
    period: Span,
    guard: DetectorGuard = nullcontext,
) -> None:
    """Advance `checkpoints` to the end of `period`, writing states (for PROFILE) and detector output to `series`.

    A detector that raises gets the error in its checkpoint and stays behind; the others continue.
    """
    resumed_steps = {name for name, checkpoint in checkpoints.items() if (checkpoint.until or period[0]) > period[0]}
    scorer = _PeriodScorer(plan, series, models, period, resumed_steps)
    for name, checkpoint in checkpoints.items():
        start = max(checkpoint.until or period[0], period[0])
        if start >= period[1] or checkpoint.error:
            continue
        if name == names.PROFILE:
            scorer.write_states(start)
        elif name in plan.list_detectors(scorer.settings):
            try:
                with guard(name):
                    if name == names.SISTERS:
                        scorer.write_sister_scores(start)
                    else:
                        scorer.write_scores(name, start)
            except Exception as error:
                _log.debug("The detector %s failed", name, exc_info=True)
                checkpoints[name] = Checkpoint(start, f"{type(error).__name__}: {error}")
                continue
        checkpoints[name] = Checkpoint(period[1])


class _PeriodScorer:
    """Computes from the period's start, whichever hours it writes, so that results do not depend on batches.

    The exception is a detector with `has_exact_context`, which gives the same scores from any start.
    """

    def __init__(
        self, plan: Plan, series: SeriesCache, models: ModelCache, period: Span, resumed_steps: Collection[str]
    ) -> None:
        self.settings = plan.get_settings_at(period[0])
        self._plan, self._series, self._models = plan, series, models
        self._start, self._end = period
        self._context_start = max(self._start - INPUT_CONTEXT, plan.first_hour)
        self._provider = ModelProvider(plan, series, models, self._start, resumed_steps)

    def write_states(self, start: datetime) -> None:
        """Write the preprocessing results and the broken limits, from `start` on."""
        inputs, signal_types = self._inputs, self._provider.profile.signal_types
        signals = inputs.values.columns.tolist()
        derived = [name for name in signals if not signal_types[name].is_raw]
        self._write(names.INPUTS, start, select_columns(inputs.values, derived), derived)
        self._write(names.PROBLEMS, start, inputs.problems.to_numpy(), inputs.problems.columns.tolist())
        self._write(names.STATES, start, inputs.states[:, None], ["state"])
        operation = check_operation(self._hourly, inputs, self._provider.profile)
        sparse_frames = dict(zip(names.OPERATION_SERIES, vars(operation).values(), strict=True))
        switching = self._provider.profile.switching_signals
        sparse_frames[names.STARTS] = to_frame(
            select_columns(inputs.spreads, switching), inputs.spreads.index, switching
        )
        sparse_frames[names.CORRECTIONS] = find_corrections(self._hourly, inputs.problems)
        for name, frame in sparse_frames.items():
            is_used = ~np.isnan(table := frame.to_numpy()).all(axis=0)  # an empty series is not stored
            self._write(name, start, table[:, is_used], list(compress(frame.columns.tolist(), is_used)))
        broken = find_broken_limits(self._hourly, inputs, self.settings)
        write_broken_limits(self._series, broken.iloc[-self._count_rows(start) :])

    def write_scores(self, name: str, start: datetime) -> None:
        """Write the detector's scores, contributions and expected values, from `start` on."""
        spec = get_detector_spec(name, self._plan.specs)
        signals = self._provider.list_input_signals(spec)
        scores, contributions, expected = np.full((self._count_rows(start), 2), np.nan), None, None
        partitions = self._provider.list_partitions(name)
        outputs = [output for partition in partitions if (output := self._explain(name, partition, start))]
        if outputs:
            explanation, threshold = combine_outputs(outputs, signals, self.settings)
            thresholds = np.where(np.isnan(explanation.scores), np.nan, threshold)
            scores = np.column_stack([quantize_scores(explanation, threshold), thresholds])
            contributions, expected = quantize_contributions(explanation, threshold), explanation.expected
            if spec.input_kind != "spreads":  # the profile has no statistics of spreads to round them by
                signal_stats = [self._provider.profile.signal_stats[signal] for signal in signals]
                expected = quantize_expected(explanation, threshold, signal_stats)
        self._write(name, start, scores, SCORE_COLUMNS)
        for series_name, table in ((get_contributions_name(name), contributions), (get_expected_name(name), expected)):
            if table is None:
                self._write(series_name, start, scores[:, :0], [])  # clears what an earlier model wrote
            else:
                self._write(series_name, start, table, signals)

    def write_sister_scores(self, start: datetime) -> None:
        period = SisterPeriod(self._plan, self._models, self._provider.profile, self._hourly, self._inputs, self._start)
        period.update_sample(start)
        for name, (table, columns) in period.compute_series().items():
            self._write(name, start, table, columns)

    def _explain(self, name: str, partition: Partition, start: datetime) -> PartitionOutput | None:
        """Return the output of the partition's model from `start` on, or None if it has no model."""
        detector, spec = self._provider.get_detector(name, partition), get_detector_spec(name, self._plan.specs)
        if not detector:
            return None
        signals = partition.select_signals(self._provider.list_input_signals(spec), self.settings)
        context_rows = min(detector.context, len(self._inputs.states))
        first_hour = (start if spec.has_exact_context else self._start) - context_rows * self._plan.step
        hours = make_hour_index(max(first_hour, self._context_start), self._end, self._plan.step)
        is_unscored = partition.mask_unscored_hours(self._inputs)
        model_input = select_model_input(self._inputs, spec, signals, is_unscored, hours)
        is_input = np.array([self._provider.profile.signal_types[signal].is_input for signal in signals])
        explanation = _exclude_contributions(detector.explain(model_input), is_input)
        scores = np.where(mask_rows_with_values(model_input), explanation.scores, np.nan)
        tables = (scores, explanation.contributions, explanation.expected)
        new_tables: list[Any] = [None if table is None else table[-self._count_rows(start) :] for table in tables]
        threshold = max(detector.threshold_ * self.settings.get_threshold_factor(name), 1e-30)
        return PartitionOutput(partition, signals, Explanation(*new_tables), threshold)

    @cached_property
    def _hourly(self) -> Hourly:
        return self._series.read_hourly(self._context_start, self._end)

    @cached_property
    def _inputs(self) -> Inputs:
        return prepare_inputs(self._hourly, self._provider.profile, self.settings)

    def _count_rows(self, start: datetime) -> int:
        return (self._end - start) // self._plan.step

    def _write(self, name: str, start: datetime, table: NDArray[Any], columns: list[str]) -> None:
        """Write the rows of `table`, which ends with the period, from `start` on."""
        self._series.write(name, start, table[-self._count_rows(start) :], columns)


def _exclude_contributions(explanation: Explanation, is_excluded: Mask) -> Explanation:
    """Scale each score to that of the top contributor among the other signals, for detectors that take no `given`."""
    if explanation.contributions is None or not np.any(explanation.contributions[:, is_excluded] > 0):
        return explanation
    contributions = np.nan_to_num(explanation.contributions)
    remaining, maxima = contributions * ~is_excluded, contributions.max(axis=1)
    factors = np.divide(remaining.max(axis=1), maxima, where=maxima > 0, out=np.ones(len(maxima)))
    return Explanation(explanation.scores * factors, remaining, explanation.expected)

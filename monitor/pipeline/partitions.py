"""Splits a detector's input into partitions, each with a model of its own, and combines their output.

A device has one partition unless it has inferred modes, or its settings have formulas or modes that are modelled apart.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Mask, reindex_columns
from monitor.core.enums import State
from monitor.core.expressions import list_signals
from monitor.detectors.base import Explanation
from monitor.pipeline.preprocessing.inputs import Inputs
from monitor.pipeline.preprocessing.mode_search import MAX_MODE_COUNT
from monitor.pipeline.preprocessing.stated_modes import NO_MODE
from monitor.settings.models import DeviceSettings

_SEPARATOR = "/"  # between a detector's name and the rest of a model's name


@dataclass(frozen=True)
class Partition:
    """The hours of one mode, and either the measured or the calculated signals."""

    mode_index: int = NO_MODE
    mode_name: str = ""
    is_calculated: bool = False
    inferred_index: int | None = None  # None for the hours of all inferred modes

    def get_model_name(self, detector: str) -> str:
        mode = f"inferred {self.inferred_index}" if self.inferred_index else self.mode_name and f"mode {self.mode_name}"
        parts = [detector, "calculated" * self.is_calculated, mode]
        return _SEPARATOR.join(filter(None, parts))

    def mask_unscored_hours(self, inputs: Inputs) -> Mask:
        is_unscored = (inputs.states != State.SCORED) | (inputs.modes != self.mode_index)
        if self.inferred_index is not None:
            is_unscored |= inputs.inferred_modes != self.inferred_index
        return np.asarray(is_unscored)

    def select_signals(self, signals: Sequence[str], settings: DeviceSettings) -> list[str]:
        """Keep calculated signals apart from their inputs.

        Together they would predict each other exactly, also during a fault, which would then raise no alarm.
        """
        formulas = settings.formulas
        if not self.is_calculated:
            return [name for name in signals if name not in formulas]
        inputs = {name for formula in formulas.values() for name in list_signals(formula)}
        return [name for name in signals if name not in inputs] if formulas.keys() & set(signals) else []


@dataclass(frozen=True)
class PartitionOutput:
    """The output of one partition's model for consecutive hours."""

    partition: Partition
    signals: list[str]
    explanation: Explanation  # the scores are NaN in the hours of other modes
    threshold: float


def list_partitions(settings: DeviceSettings, inferred_mode_count: int) -> list[Partition]:
    """Inferred modes divide the hours that are in no stated mode."""
    inferred = [Partition(inferred_index=index) for index in range(inferred_mode_count)] or [Partition()]
    stated = [Partition(index, mode.name) for index, mode in enumerate(settings.modes) if mode.treatment == "separate"]
    measured = [*inferred, *stated]
    return measured + [replace(partition, is_calculated=True) for partition in measured if settings.formulas]


def list_model_names(detectors: Iterable[str], versions: Iterable[DeviceSettings]) -> list[str]:
    """List the names under which the models of `detectors` are stored, with any of the settings in `versions`."""
    partitions = {partition: None for settings in versions for partition in list_partitions(settings, MAX_MODE_COUNT)}
    return list(dict.fromkeys(partition.get_model_name(name) for name in detectors for partition in partitions))


def get_detector_name(model_name: str) -> str:
    return model_name.partition(_SEPARATOR)[0]


def combine_outputs(
    outputs: Sequence[PartitionOutput], signals: list[str], settings: DeviceSettings
) -> tuple[Explanation, float]:
    """Return one explanation of all `signals`, and its threshold, which is that of the first output."""
    if len(outputs) == 1 and outputs[0].signals == signals and not outputs[0].partition.is_calculated:
        return outputs[0].explanation, outputs[0].threshold
    shape = len(outputs[0].explanation.scores), len(signals)
    levels, signal_levels, expected = np.full(shape[0], np.nan), np.zeros(shape), np.full(shape, np.nan)
    for output in outputs:
        explanation = output.explanation
        is_scored = np.array([output.partition.is_calculated == (name in settings.formulas) for name in signals])
        output_levels = explanation.scores / output.threshold
        if explanation.contributions is not None:
            contributions = np.nan_to_num(reindex_columns(explanation.contributions, output.signals, signals, float))
            maxima = np.maximum(contributions.max(axis=1, keepdims=True), 1e-30)
            own_levels = np.nan_to_num(output_levels)[:, None] * contributions / maxima * is_scored
            signal_levels = np.maximum(signal_levels, own_levels)
            if output.partition.is_calculated:  # its measured signals are only predictors
                output_levels = np.where(np.isnan(output_levels), np.nan, own_levels.max(axis=1))
        if explanation.expected is not None:
            is_owned = ~np.isnan(output_levels)[:, None] & is_scored
            expected[is_owned] = reindex_columns(explanation.expected, output.signals, signals, float)[is_owned]
        levels = np.fmax(levels, output_levels)
    first, threshold = outputs[0].explanation, outputs[0].threshold
    return Explanation(
        levels * threshold,
        None if first.contributions is None else signal_levels,
        None if first.expected is None else expected,
    ), threshold

"""The card's row for each signal: its kind, range, typical error and main predictors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Mask, select_columns
from monitor.core.enums import Problem
from monitor.core.formatting import format_number
from monitor.core.time import HOUR
from monitor.model_card.history import RecentHistory
from monitor.pipeline.events.descriptions import SignalName
from monitor.pipeline.partitions import Partition
from monitor.settings.models import DeviceSettings
from monitor.storage.state_codes import STATE_UNIT, describe_state_codes

_MIN_ERROR_STEPS = 24
_MAX_PREDICTORS = 3
_MIN_EXPLAINED_VARIANCE = 0.01  # of the expected values, for a signal to be listed as a predictor
_KIND_NOTES = {
    "counter": "Scored by its rate.",
    "setpoint": "Predicts other signals.",
    "input": "Predicts other signals.",
    "angle": "Not watched.",
    "ignored": "Not watched.",
}


@dataclass(frozen=True)
class SignalSummary:
    """The fields are keys of `describe --json`. A value is None until it has been learned."""

    name: str
    label: str
    unit: str  # of `normal_range` and `typical_error`
    kind: str | None
    is_kind_stated: bool
    normal_range: tuple[float, float] | None  # of nearly all hourly values while the device runs
    typical_error: float | None  # the median of |actual - expected| in unseen hours without an alarm
    predictors: list[str]  # labels, most important first
    hours_learned: int
    note: str

    @property
    def kind_text(self) -> str:
        return f"{self.kind} (stated)" if self.is_kind_stated else self.kind or "–"

    @property
    def range_text(self) -> str:
        return f"{' to '.join(map(format_number, self.normal_range))} {self.unit}".strip() if self.normal_range else "–"

    @property
    def error_text(self) -> str:
        return "–" if self.typical_error is None else f"{format_number(self.typical_error, 2)} {self.unit}".strip()

    @property
    def predictor_text(self) -> str:
        return "; ".join(filter(None, [", ".join(self.predictors), self.note]))


def summarize_signals(
    history: RecentHistory,
    settings: DeviceSettings,
    signal_names: Mapping[str, SignalName],
    state_texts: Mapping[int, str],
) -> list[SignalSummary]:
    errors, predictors = _evaluate_predictions(history, settings, list(signal_names))
    summaries = []
    for signal, name in signal_names.items():
        stats, kind = history.profile.signal_stats.get(signal), _get_kind(history, settings, signal, name)
        if signal in settings.formulas:
            note = f"= {settings.formulas[signal]}"
        elif name.unit == STATE_UNIT:
            note = describe_state_codes(select_columns(history.hourly.last, [signal])[:, 0], state_texts)
        else:
            note = _describe_use(history, signal, kind)
        summary = SignalSummary(
            signal,
            name.label,
            unit=f"{name.unit} per hour".strip() if kind == "counter" else name.unit,
            kind=kind,
            is_kind_stated=settings.get_signal(signal).kind is not None,
            normal_range=(stats.low, stats.high) if stats else None,
            typical_error=errors.get(signal),
            predictors=[signal_names[predictor].label for predictor in predictors.get(signal, [])],
            hours_learned=round(stats.hour_count * settings.step / HOUR) if stats else 0,
            note=note,
        )
        summaries.append(summary)
    return summaries


def _get_kind(history: RecentHistory, settings: DeviceSettings, signal: str, name: SignalName) -> str | None:
    if stated_kind := settings.get_signal(signal).kind:
        return stated_kind
    if name.unit == STATE_UNIT:
        return "state tag"
    signal_type = history.profile.signal_types.get(signal)
    return None if signal_type is None else "input" if signal_type.is_input else signal_type.kind


def _evaluate_predictions(
    history: RecentHistory, settings: DeviceSettings, signals: list[str]
) -> tuple[dict[str, float], dict[str, list[str]]]:
    """Return the typical error and the main predictors of each signal that has enough expected values."""
    is_valid = (history.is_scored & ~history.is_alarming)[:, None] & ~(
        select_columns(history.problems, signals) > Problem.NONE
    )
    actual, expected = (
        np.where(is_valid, select_columns(frame, signals), np.nan) for frame in (history.values, history.expected)
    )
    is_predicted = ~np.isnan(expected).all(axis=1)
    actual, expected = actual[is_predicted], expected[is_predicted]
    features, errors = _standardize_columns(actual), np.abs(actual - expected)
    correlations, target_correlations = features.T @ features, _standardize_columns(expected).T @ features
    varying_signals = history.profile.list_varying_signals()
    input_masks = {
        is_calculated: np.isin(
            signals, Partition(is_calculated=is_calculated).select_signals(varying_signals, settings)
        )
        for is_calculated in (False, True)
    }
    typical_errors, predictors = {}, {}
    for column, signal in enumerate(signals):
        if np.count_nonzero(~np.isnan(errors[:, column])) >= _MIN_ERROR_STEPS:
            typical_errors[signal] = float(np.nanmedian(errors[:, column]))
            is_candidate = input_masks[signal in settings.formulas] & (np.arange(len(signals)) != column)
            selected = _select_predictors(correlations, target_correlations[column], is_candidate)
            predictors[signal] = [signals[index] for index in selected]
    return typical_errors, predictors


def _standardize_columns(table: Floats) -> Floats:
    """Return columns of mean 0 and norm 1, with 0 for NaN. A constant column is all 0."""
    means = np.nansum(table, axis=0) / np.maximum((~np.isnan(table)).sum(axis=0), 1)
    centered = np.nan_to_num(table - means)
    return np.asarray(centered / np.maximum(np.linalg.norm(centered, axis=0), 1e-9 * np.abs(means) + 1e-30))


def _select_predictors(correlations: Floats, target_correlations: Floats, is_candidate: Mask) -> list[int]:
    """Pick the signals that reproduce the target best, by forward selection. This needs no detector's internals."""
    selected: list[int] = []
    factors = np.empty((0, len(correlations)))  # rows of the Cholesky factor of `correlations`, one for each pick
    for _ in range(_MAX_PREDICTORS):
        # Each signal's variance that the selected ones do not explain. The floor excludes near-copies of those.
        free_variances = np.maximum(1 - np.sum(factors**2, axis=0), 1e-3)
        gains = is_candidate * target_correlations**2 / free_variances
        if gains[best := int(gains.argmax())] < _MIN_EXPLAINED_VARIANCE:
            break
        selected.append(best)
        deviation = np.sqrt(free_variances[best])
        factor = (correlations[best] - factors[:, best] @ factors) / deviation
        target_correlations = target_correlations - factor * target_correlations[best] / deviation
        factors = np.vstack([factors, factor])
    return selected


def _describe_use(history: RecentHistory, signal: str, kind: str | None) -> str:
    stats = history.profile.signal_stats.get(signal)
    if load := history.profile.stops.limits.get(signal):
        return f"Limits {load}."
    if stats and not stats.is_trainable:
        return "Too few recent values to predict."
    if stats and not stats.varies:
        return "Constant, so not predicted."
    return _KIND_NOTES.get(kind or "", "")

"""Scores one device's hours against its references. Nothing here reads another device."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Mask, reindex_columns, select_columns
from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, State
from monitor.core.models import Label
from monitor.core.time import DAY, HOUR, count_steps
from monitor.pipeline.preprocessing.inputs import Inputs, prepare_inputs
from monitor.pipeline.preprocessing.profile import Profile
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.sisters.references import Deviation, NewDeviceLimits, Reference
from monitor.settings.models import DeviceSettings

_RECENT_DURATION = 3 * DAY  # of scored hours, whose median distance shows whether a deviation still lasts
_LASTING_DURATION = 8 * HOUR  # of scored hours, for `NewDeviceLimits.lasting_limits`
# A new device's usual distance may be one of size, which varies with the load, so this part of it widens the limits.
_USUAL_DISTANCE_FACTOR = 0.5
_SPREAD_LEVEL = 1.3  # the level of a change that ends exactly at the spread; it is just enough for an event
# A new device counts as one of a type once this many hours, and half of all so far, were within the type's ranges.
_MIN_SIMILAR_HOURS = 3
_MAX_OUTSIDE_FRACTION = 0.2  # of the signals, in such an hour


@dataclass(frozen=True)
class SisterScores:
    """Hours × `signals`, with NaN where nothing was judged."""

    signals: list[str]
    levels: Floats
    expected: Floats
    problems: Floats  # those that a sister's profile finds in the data of a new device

    @classmethod
    def create_empty(cls, signals: list[str], hour_count: int) -> SisterScores:
        return cls(signals, *np.full((3, hour_count, len(signals)), np.nan))


def score_deviations(
    reference: Reference, inputs: Inputs, settings: DeviceSettings, labels: Sequence[Label]
) -> SisterScores:
    """Score the signals in `reference.deviations`. When one is found, its level is from 2 to 4."""
    values, distances, _ = _compute_distances(reference, inputs)
    signals = [signal for signal in reference.signals if signal in reference.deviations]
    scores = SisterScores.create_empty(signals, len(values))
    for index, signal in enumerate(signals):
        column, deviation = reference.signals.index(signal), reference.deviations[signal]
        is_judged = ~np.isnan(distances[:, column])
        window = count_steps(_RECENT_DURATION, settings.step)
        levels = pd.Series((distances[is_judged, column] - deviation.origin) / deviation.threshold)
        # The median lags, so it is capped by the hours since the finding: a repair may have come just before it.
        peaks = levels.where(inputs.values.index[is_judged] >= deviation.since, 0).cummax()
        scores.levels[is_judged, index] = levels.rolling(window, min_periods=1).median().clip(0, peaks.clip(0))
        scores.expected[:, index] = values[:, column] - distances[:, column]
        if end := _find_acceptance_time(signal, deviation, settings, labels):
            scores.levels[inputs.values.index >= end, index] = np.nan
    return scores


def score_new_device(references: Sequence[Reference], hourly: Hourly, settings: DeviceSettings) -> SisterScores:
    """Score each hour against the type that fits it best, among those that the device has behaved like so far."""
    signals = sorted({signal for reference in references for signal in reference.signals})
    scores = SisterScores.create_empty(signals, len(hourly.mean))
    for reference in references:
        assert reference.limits
        inputs = prepare_inputs(hourly, Profile.from_bytes(reference.limits.profile.encode()), settings)
        values, distances, leverages = _compute_distances(reference, inputs)
        levels = _compute_levels(reference.limits, distances, leverages, count_steps(_LASTING_DURATION, settings.step))
        excursion_levels = select_columns(inputs.spreads, reference.signals) / reference.limits.excursion_limits
        is_excursion = (excursion_levels > 1) & (excursion_levels > levels)
        levels = np.where(is_excursion, excursion_levels, levels)
        expected = np.where(is_excursion, np.nan, values - distances)  # the mean does not describe an excursion
        is_worse = np.fmax.reduce(levels, axis=1) >= np.fmax.reduce(scores.levels, axis=1)
        rows = (reference.is_stated | _mask_similar_hours(reference.limits, values)) & ~is_worse
        problems = select_columns(inputs.problems, reference.signals)
        tables = (scores.levels, levels), (scores.expected, expected), (scores.problems, problems)
        for target, source in tables:
            target[rows] = reindex_columns(source[rows], reference.signals, signals, np.float64)
    return scores


def _compute_distances(reference: Reference, inputs: Inputs) -> tuple[Floats, Floats, Floats]:
    """Return the values of the scored hours, how far each is from what the sisters show, and its leverage."""
    values = select_columns(inputs.values, reference.signals)
    values[inputs.states != State.SCORED] = np.nan
    residuals, leverages = reference.model.compute_residuals(values)
    return values, residuals - reference.centres, leverages


def _compute_levels(limits: NewDeviceLimits, distances: Floats, leverages: Floats, lasting_steps: int) -> Floats:
    """A distance counts as far as it is both new for the device and beyond the spread among the sisters.

    The limits widen under conditions that the sisters have not seen, where the model extrapolates.
    """
    is_scored = ~np.isnan(distances).all(axis=1)
    scored = pd.DataFrame(distances[is_scored])
    usual_distances = scored.expanding().median()
    with np.errstate(invalid="ignore", divide="ignore"):  # a single signal has no predictors, and so no leverage
        widening = pd.DataFrame(np.sqrt(np.fmax(leverages[is_scored] / limits.usual_leverages, 1)))
    levels = np.where(np.isnan(distances + limits.hour_limits[0]), np.nan, 0)
    for signed_limits, steps in (limits.hour_limits, 1), (limits.lasting_limits, lasting_steps):
        for sign, limit in zip((-1, 1), signed_limits, strict=True):
            sizes, usual = (sign * scored).rolling(steps).min(), sign * usual_distances.shift(steps)
            widened = np.hypot(widening.rolling(steps).mean() * limit, _USUAL_DISTANCE_FACTOR * usual)
            change_levels = (sizes - usual) / widened
            distance_levels = _SPREAD_LEVEL * sizes / np.hypot(widened, limits.spreads)
            levels[is_scored] = np.fmax(levels[is_scored], np.minimum(change_levels, distance_levels))
    return levels


def _mask_similar_hours(limits: NewDeviceLimits, values: Floats) -> Mask:
    """Mark the hours from which the device counts as one of the type."""
    outside_count = ((values < limits.lows) | (values > limits.highs)).sum(axis=1)
    value_count = np.isfinite(values).sum(axis=1)
    similar_count = np.cumsum((value_count > 0) & (outside_count <= _MAX_OUTSIDE_FRACTION * value_count))
    return np.maximum.accumulate(similar_count >= np.maximum(np.cumsum(value_count > 0) / 2, _MIN_SIMILAR_HOURS))


def _find_acceptance_time(
    signal: str, deviation: Deviation, settings: DeviceSettings, labels: Sequence[Label]
) -> datetime | None:
    """Return when the deviation becomes normal: once a user dismisses it, or after `relearn_days` unless confirmed."""
    expiry = deviation.since + settings.relearn_days * DAY
    verdicts = [
        (label.verdict, label.effective or label.end)
        for label in labels
        if label.end > deviation.since and (not label.signals or signal in label.signals)
    ]
    is_confirmed = any(verdict in CONFIRMING_VERDICTS and time <= expiry for verdict, time in verdicts)
    times = [time for verdict, time in verdicts if verdict in ACCEPTING_VERDICTS]
    return min(times if is_confirmed else [*times, expiry], default=None)

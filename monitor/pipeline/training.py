"""Provides the models of one period: a stored model while it is valid, else a new one fitted on earlier hours."""

import math
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from hashlib import sha256

import numpy as np
import pandas as pd

from monitor.core import names
from monitor.core.arrays import Mask, mask_rows_with_values, select_columns, to_frame
from monitor.core.enums import CONFIRMING_VERDICTS, Stage, State
from monitor.core.models import StoredModel
from monitor.core.time import DAY, WEEK, Span
from monitor.detectors import BaseDetector, detector_from_bytes
from monitor.pipeline.cache import ModelCache, SeriesCache
from monitor.pipeline.outputs import read_levels, read_model_input, read_states
from monitor.pipeline.partitions import Partition, list_partitions
from monitor.pipeline.plan import Plan
from monitor.pipeline.preprocessing.data_checks import MIN_TRAINING_HOURS
from monitor.pipeline.preprocessing.inferred_modes import InferredModes, fit_inferred_modes
from monitor.pipeline.preprocessing.inputs import Inputs, apply_inferred_modes, prepare_inputs
from monitor.pipeline.preprocessing.profile import Profile, fit_profile, has_profile_drifted
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.preprocessing.stated_modes import NO_MODE, list_unlearned_modes
from monitor.pipeline.registry import DetectorSpec, get_detector_spec
from monitor.pipeline.replacements import list_due_replacements, shift_replaced_signals
from monitor.pipeline.training_mask import mask_maintenance, mask_unhealthy_hours, mask_verdicts
from monitor.settings.models import Replacement

_PROFILE_VERSION = 4  # raise it when `fit_profile` changes, so that stored profiles are refitted
_PROFILE_REFIT_WEEKS = 4  # unless the data drifts from the profile
_MIN_TRAINING_DAYS = 7
_SIGNALS_PER_REFIT_WEEK = 50  # a fit's cost is quadratic in the signals, so wide devices are refitted less often


class ModelProvider:
    """The profile and detectors of the period that begins at `start`. New models are added to `models.fitted`.

    `resumed_steps` have already scored a part of the period. Earlier hours have not changed since, or the checkpoint
    would have been rewound, so the refit checks that read those hours are not repeated.
    """

    def __init__(
        self, plan: Plan, series: SeriesCache, models: ModelCache, start: datetime, resumed_steps: Collection[str] = ()
    ) -> None:
        self._resumed_steps = resumed_steps
        self._plan, self._series, self._models, self._start = plan, series, models, start
        self._settings = plan.get_settings_at(start)
        self._training_span = plan.get_training_span(start)
        self._excluded_hours: dict[tuple[Stage, bool], Mask] = {}

    @cached_property
    def profile(self) -> Profile:
        if self._training_span is None:
            return Profile.create_empty()
        model = self._models.get_latest(names.PROFILE, self._start)
        stored_profile = model and self._models.load_model(model, Profile.from_bytes)
        if model and stored_profile and not self._is_profile_refit_due(model, stored_profile):
            return stored_profile
        profile = self._fit_profile(self._training_span)
        self._add_model(names.PROFILE, self._compute_signature(_PROFILE_VERSION), profile)
        return profile

    def list_partitions(self, detector: str) -> list[Partition]:
        modes = self._get_inferred_modes(get_detector_spec(detector, self._plan.specs))
        return list_partitions(self._settings, modes.learned_count if modes else 0)

    def list_input_signals(self, spec: DetectorSpec) -> list[str]:
        if spec.input_kind == "spreads":
            return self.profile.list_spread_signals()
        signals = self.profile.list_varying_signals()
        return [name for name in signals if spec.input_kind == "values" or self._settings.get_signal(name).main]

    def get_detector(self, name: str, partition: Partition) -> BaseDetector | None:
        """Return the fitted detector, or None if there is nothing to fit it on or to score."""
        spec = get_detector_spec(name, self._plan.specs)
        signals = partition.select_signals(self.list_input_signals(spec), self._settings)
        if self.profile.learning or partition.mode_index in self.profile.unlearned_modes or not signals:
            return None
        kinds = {signal: self.profile.signal_types[signal].kind for signal in signals}
        parameters = spec.get_parameters(self._settings, signals)
        is_counter = {signal: kind == "counter" for signal, kind in kinds.items()}
        replacements = list_due_replacements(self._plan, self._start)
        mode_identity = modes.get_identity() if (modes := self._get_inferred_modes(spec)) else []
        signature = self._compute_signature(
            is_counter, parameters, *spec.version, *map(Replacement.model_dump_json, replacements), *mode_identity
        )
        # Created first, since a plug-in's stored model loads only once its class is imported.
        given_columns = [column for column, signal in enumerate(signals) if self.profile.is_given(signal)]
        detector = spec.create_detector(parameters, given_columns)
        if len(getattr(detector, "given", ())) == len(signals):
            return None

        model_name = partition.get_model_name(name)
        model, previous = self._models.get_latest(model_name, self._start), None
        if model and model.signature == signature:
            previous = self._models.load_model(model, detector_from_bytes)
            if previous and not self._is_detector_refit_due(name, model, len(signals)):
                return previous
        inputs = self._training_inputs
        is_unusable = partition.mask_unscored_hours(inputs)
        training_data = select_model_input(inputs, spec, signals, is_unusable | self._mask_excluded_hours(spec))
        if mask_rows_with_values(training_data).sum() < MIN_TRAINING_HOURS:
            if previous:
                return previous
            training_data = select_model_input(inputs, spec, signals, is_unusable)
            if not mask_rows_with_values(training_data).any():
                return None
        if replacements:
            scored_data = select_model_input(inputs, spec, signals, is_unusable)
            training_data = shift_replaced_signals(training_data, scored_data, replacements)
        self._add_model(model_name, signature, detector.fit(training_data, warm_start=previous))
        return detector

    def _fit_profile(self, span: Span) -> Profile:
        hourly, settings = self._training_hourly, self._settings
        profile = fit_profile(hourly, settings, self._series.read(names.PROBLEMS, *span))
        inputs = prepare_inputs(hourly, profile, settings)
        is_scored = inputs.states == State.SCORED
        if is_scored.sum() < MIN_TRAINING_HOURS or not self._has_enough_days():
            return replace(profile, learning=True)
        is_usable = is_scored & (inputs.modes == NO_MODE) & ~mask_maintenance(self._plan, span, self._start)
        is_fault = mask_verdicts(self._plan, span, self._start, CONFIRMING_VERDICTS)
        signals = Partition().select_signals(profile.list_varying_signals(), settings)
        inferred_modes = fit_inferred_modes(inputs.values, signals, is_usable, is_fault, settings.step)
        unlearned_modes = list_unlearned_modes(inputs.modes, is_scored, settings) if settings.modes else ()
        if not unlearned_modes:  # the final profile then gives the same
            self._training_inputs = apply_inferred_modes(inputs, inferred_modes, settings)
        return replace(profile, inferred_modes=inferred_modes, unlearned_modes=unlearned_modes)

    def _has_enough_days(self) -> bool:
        """Return whether the readings cover a week. A long training span may hold little after a wrong timestamp."""
        has_reading = mask_rows_with_values(self._training_hourly.mean)
        day_count = len(np.unique(np.flatnonzero(has_reading) // (DAY // self._plan.step)))
        return bool(self._settings.healthy_period) or day_count >= _MIN_TRAINING_DAYS

    def _get_inferred_modes(self, spec: DetectorSpec) -> InferredModes | None:
        return None if spec.spans_modes else self.profile.inferred_modes

    @cached_property
    def _training_hourly(self) -> Hourly:
        assert self._training_span
        return self._series.read_hourly(*self._training_span)

    @cached_property
    def _training_inputs(self) -> Inputs:
        return prepare_inputs(self._training_hourly, self.profile, self._settings)

    def _mask_excluded_hours(self, spec: DetectorSpec) -> Mask:
        assert self._training_span
        key = spec.stage, spec.learns_brief_events
        if key not in self._excluded_hours:
            span = self._training_span
            self._excluded_hours[key] = mask_unhealthy_hours(self._plan, self._series, span, self._start, *key)
        return self._excluded_hours[key]

    def _add_model(self, name: str, signature: str, fitted: Profile | BaseDetector) -> None:
        assert self._training_span
        self._models.add_model(
            StoredModel(name, self._start, *self._training_span, signature, fitted.to_bytes()), fitted
        )

    def _is_detector_refit_due(self, name: str, model: StoredModel, signal_count: int) -> bool:
        spec = get_detector_spec(name, self._plan.specs)
        has_new_labels = self._plan.list_labels_at(self._start) != self._plan.list_labels_at(model.effective)
        if has_new_labels or self._settings.healthy_period:
            return self._is_refit_due(model, spec.refit_weeks)
        refit_weeks = max(spec.refit_weeks, math.ceil(signal_count / _SIGNALS_PER_REFIT_WEEK))
        return self._is_refit_due(model, refit_weeks) and not self._can_postpone_refit(name, model, spec)

    def _can_postpone_refit(self, name: str, model: StoredModel, spec: DetectorSpec) -> bool:
        assert self._training_span
        rule, end = spec.postponement, self._training_span[1]
        if not (rule and rule.covers_age(self._start - model.effective, model.trained_until - model.trained_from)):
            return False
        if self._plan.get_settings_at(model.effective) is not self._settings:
            return False
        return name in self._resumed_steps or rule.tolerates_levels(read_levels(self._series, name, (end - WEEK, end)))

    def _is_profile_refit_due(self, model: StoredModel, profile: Profile) -> bool:
        assert self._training_span
        if model.signature != self._compute_signature(_PROFILE_VERSION) or self._is_refit_due(
            model, _PROFILE_REFIT_WEEKS
        ):
            return True
        if names.PROFILE in self._resumed_steps or not self._is_refit_due(model, refit_weeks=1):
            return False
        series, new_span = self._series, (model.trained_until, self._training_span[1])
        values, problems = read_model_input(series, new_span), series.read(names.PROBLEMS, *new_span)
        states = read_states(series, new_span)
        return has_profile_drifted(profile, series.read_hourly(*new_span), values, problems, states)

    def _is_refit_due(self, model: StoredModel, refit_weeks: int) -> bool:
        if self._settings.healthy_period:
            return self._training_span != (model.trained_from, model.trained_until)
        # A model with little training data is refitted earlier, once the data has grown by half.
        refit_interval = min(refit_weeks * WEEK, max((model.trained_until - model.trained_from) / 2, WEEK))
        return self._start - model.effective >= refit_interval

    def _compute_signature(self, *extra_values: object) -> str:
        """Hash the settings that affect a model. The hash is stored, so changing its input refits every model."""
        return sha256(repr((*self._model_settings, extra_values)).encode()).hexdigest()[:16]

    @cached_property
    def _model_settings(self) -> tuple[object, object]:
        device_values = self._settings.model_dump(mode="json", include={"running", "starting_hours", "healthy_period"})
        if self._settings.modes:
            device_values["modes"] = [(mode.when, mode.treatment) for mode in self._settings.modes]
        signals = {
            name: (signal.kind, signal.hold_hours, signal.possible.low, signal.possible.high)
            for name, signal in sorted(self._settings.signals.items())
        }
        signals = {name: values for name, values in signals.items() if any(value is not None for value in values)}
        return device_values, signals


def select_model_input(
    inputs: Inputs, spec: DetectorSpec, signals: list[str], excluded_hours: Mask, hours: pd.Index | None = None
) -> pd.DataFrame:
    """Return the frame that the detector of `spec` takes, with NaN in `excluded_hours`.

    `hours` selects that many last rows, and is their index.
    """
    frame = inputs.spreads if spec.input_kind == "spreads" else inputs.values
    table = select_columns(frame, signals)
    table[excluded_hours] = np.nan
    hours = frame.index if hours is None else hours
    return to_frame(table[-len(hours) :], hours, signals)

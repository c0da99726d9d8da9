"""The settings that can be searched: their parameters, their options, and the alarms that a value gives.

All that tuning knows about specific detectors is in this module.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from monitor import detectors
from monitor.core import names
from monitor.core.arrays import Floats
from monitor.core.enums import Problem, State
from monitor.core.models import Checkpoint
from monitor.errors import Refusal
from monitor.pipeline.cache import ModelCache, SeriesCache
from monitor.pipeline.events.intervals import apply_hysteresis, compute_gap_weights, merge_alarms
from monitor.pipeline.outputs import read_levels, read_model_input, read_states
from monitor.pipeline.preprocessing.data_checks import MIN_TRAINING_HOURS
from monitor.pipeline.registry import get_detector_title
from monitor.pipeline.scoring import score_period
from monitor.settings.models import DeviceSettings, PeakSettings
from monitor.storage.checkpoints import list_effective_models
from monitor.tuning.metrics import IndexRanges
from monitor.tuning.replay import DeviceHistory

# For each parameter that can be tuned on a device: the value that the options are relative to. A parameter is a voter
# in `ThresholdSpace`, a signal in `PeaksSpace`, and "radius" in `RadiusSpace`.
BaseValues = dict[str, float]
# Returns a device's alarms for a value from `SearchSpace.build_value`, or for the current settings if that is None.
AlarmFunction = Callable[[Any], IndexRanges]

# Repeated searches would otherwise disable a detector that no labelled fault needs, although future faults may.
_MAX_THRESHOLD_FACTOR = 2


class SearchSpace(ABC):
    """One device setting to search. The search selects an option for each parameter, and those give its value."""

    title: str  # stored in `tunings.origin`
    short_title: str
    description: str
    setting: str  # a field of `DeviceSettings`
    detector: str | None = None  # the detector whose findings are evaluated. If None, the queue is evaluated.
    options: Sequence[Any]  # the default first, since it wins ties
    has_independent_parameters = True  # if False, all parameters get the same option

    @abstractmethod
    def read_base_values(self, history: DeviceHistory) -> BaseValues:
        """Return an empty dict if the device has nothing to tune in this space."""

    @abstractmethod
    def build_value(self, base_values: BaseValues, options: Mapping[str, Any]) -> Any:
        """Return the setting's value for one device. `options` has the selected option of each parameter."""

    @abstractmethod
    def create_alarm_function(self, history: DeviceHistory) -> AlarmFunction:
        """The function is called once for each trial, so do the work that all trials share here."""

    @abstractmethod
    def format_option(self, parameter: str, option: Any) -> str: ...

    def merge_with_current(self, settings: DeviceSettings, value: Any) -> Any:
        """If the setting is a dict, add its current entries that the search did not cover to `value`."""
        return settings.model_dump()[self.setting] | value if isinstance(value, dict) else value


class ThresholdSpace(SearchSpace):
    """A multiplier on each voter's current threshold factor."""

    title = "Thresholds of the queue"
    short_title = "The queue's thresholds"
    description = "Tries other thresholds for the detectors that raise events, and judges the whole queue."
    setting = "threshold_factors"
    options = (1, 0.7, 1.4, 0.5, 2)

    def read_base_values(self, history: DeviceHistory) -> BaseValues:
        settings = history.settings
        return {name: settings.threshold_factors.get(name, 1) for name in settings.voters if name in settings.detectors}

    def build_value(self, base_values: BaseValues, options: Mapping[str, Any]) -> dict[str, float]:
        factors = {}
        for detector, current_factor in base_values.items():
            max_factor = max(current_factor, _MAX_THRESHOLD_FACTOR)
            factors[detector] = _round_significant(min(current_factor * options[detector], max_factor), 3)
        return factors

    def create_alarm_function(self, history: DeviceHistory) -> AlarmFunction:
        def compute_alarms(factors: dict[str, float] | None) -> IndexRanges:
            changes = {} if factors is None else {self.setting: self.merge_with_current(history.settings, factors)}
            events = history.replay_queue(changes)
            return history.ground_truth.to_index_ranges((event.start, event.end) for event in events)

        return compute_alarms

    def format_option(self, parameter: str, option: float) -> str:
        return f"{get_detector_title(parameter)} × {option:g}"


class PeaksSpace(SearchSpace):
    """The peak detector's window, threshold and influence for each main signal."""

    title = "Peaks: window, threshold and influence"
    short_title = "Peaks"
    description = "Tries windows, thresholds and influences for each main signal, and judges the peak detector alone."
    setting = "peaks"
    detector: str = "peaks"
    options = tuple(
        PeakSettings(window=window, threshold=threshold, influence=influence).model_dump()
        for window, threshold, influence in product((35, 18, 70), (3, 4, 2.5, 5.5, 8), (0.8, 0.5, 0.2))
    )

    def read_base_values(self, history: DeviceHistory) -> BaseValues:
        """The options are absolute, so only the keys matter: the main signals that vary and have enough values."""
        if not history.has_complete_scores(self.detector):
            return {}
        values = _read_valid_values(history)
        usable_signals = values.columns[(values.count() >= MIN_TRAINING_HOURS) & (values.max() > values.min())]
        return {signal: 1 for signal in usable_signals if history.settings.get_signal(signal).main}

    def build_value(self, base_values: BaseValues, options: Mapping[str, Any]) -> dict[str, Any]:
        return {signal: options[signal] for signal in base_values}

    def create_alarm_function(self, history: DeviceHistory) -> AlarmFunction:
        """Fit once, and score the whole history in one call for each trial.

        Without calibration, `fit` learns only each signal's scale and typical change. Neither depends on the searched
        parameters, so one fit approximates the job's periodic refits. A fit for each trial would double the time.
        """
        find_alarms = _create_alarm_finder(history)
        threshold_factor = history.settings.get_threshold_factor(self.detector)

        @cache
        def fit_detector(signals: tuple[str, ...]) -> tuple[detectors.PeakDetector, Floats]:
            values = _read_valid_values(history).reindex(columns=list(signals)).to_numpy(np.float64)
            return detectors.PeakDetector(calibrate=False).fit(values), values

        def compute_alarms(options_by_signal: dict[str, dict[str, Any]] | None) -> IndexRanges:
            if options_by_signal is None:
                return find_alarms(read_levels(history.series, self.detector, history.span))
            detector, values = fit_detector(tuple(options_by_signal))
            options = options_by_signal.values()
            detector.window_size = [option["window"] for option in options]
            detector.threshold = [option["threshold"] for option in options]  # a list scales the scores to alarm at 1
            detector.influence = [option["influence"] for option in options]
            return find_alarms(detector.decision_function(values) / threshold_factor)

        return compute_alarms

    def format_option(self, parameter: str, option: Mapping[str, float]) -> str:
        return f"{parameter}: " + ", ".join(f"{name} {value:g}" for name, value in option.items())


class RadiusSpace(SearchSpace):
    """A multiplier on the median radius of each device's stored DBSCAN models."""

    title = "DBSCAN: radius"
    short_title = "DBSCAN"
    description = "Tries narrower and wider radii, and judges DBSCAN alone."
    setting = "dbscan_radius"
    detector: str = "dbscan"
    options = (1, 0.7, 1.4, 0.5, 2, 3)
    has_independent_parameters = False

    def read_base_values(self, history: DeviceHistory) -> BaseValues:
        models = list_effective_models(history.connection, history.device.id, [self.detector], *history.span)
        fitted = (detectors.detector_from_bytes(model.data) for model in models)
        radii = [detector.radius_ for detector in fitted if isinstance(detector, detectors.DBSCANDetector)]
        return {"radius": float(median(radii))} if radii and history.has_complete_scores(self.detector) else {}

    def build_value(self, base_values: BaseValues, options: Mapping[str, Any]) -> float:
        return _round_significant(base_values["radius"] * options["radius"], 2)

    def create_alarm_function(self, history: DeviceHistory) -> AlarmFunction:
        """The radius changes the models, so each trial runs the job's fitting and scoring in memory."""
        from monitor.detectors.dbscan import RadiusTooSmallError  # the module is slow to import

        find_alarms = _create_alarm_finder(history)
        start, end = history.span
        first_period_start, _ = next(history.plan.iterate_periods(start, end))
        profiles = list_effective_models(
            history.connection, history.device.id, [names.PROFILE], first_period_start, end
        )

        def compute_alarms(radius: float | None) -> IndexRanges:
            if radius is None:
                return find_alarms(read_levels(history.series, self.detector, history.span))
            plan = history.build_changed_plan({self.setting: radius})
            series = SeriesCache(history.series.read, end, plan.step)  # takes this trial's scores
            models, checkpoints = ModelCache(profiles), {self.detector: Checkpoint(start)}
            for period in plan.iterate_periods(start, end):
                score_period(plan, series, models, checkpoints, period)
            if error := checkpoints[self.detector].error:
                if not error.startswith(RadiusTooSmallError.__name__):
                    raise Refusal(f"DBSCAN failed on {history.device.title} with the radius {radius}: {error}")
                return history.ground_truth.to_index_ranges([history.span])  # without a cluster, every step is noise
            return find_alarms(read_levels(series, self.detector, history.span))

        return compute_alarms

    def format_option(self, parameter: str, option: float) -> str:
        return f"{option:g} × each device's usual radius"


# The keys are stored in `searches.subject`, and are the arguments of `monitor tune`.
SEARCH_SPACES: dict[str, SearchSpace] = {"thresholds": ThresholdSpace(), "peaks": PeaksSpace(), "dbscan": RadiusSpace()}


def _read_valid_values(history: DeviceHistory) -> pd.DataFrame:
    """Return the detectors' input, with NaN for bad data and for steps that were not scored."""
    problems = history.series.read(names.PROBLEMS, *history.span)
    is_scored = read_states(history.series, history.span) == State.SCORED
    values = read_model_input(history.series, history.span).reindex(columns=problems.columns)
    return values.where((problems.to_numpy() == Problem.NONE) & is_scored[:, None])


def _create_alarm_finder(history: DeviceHistory) -> Callable[[Floats], IndexRanges]:
    """Return a function from a detector's levels (score / threshold) over `history.span` to its findings."""
    gap_weights = compute_gap_weights(read_states(history.series, history.span))
    step = history.plan.step
    ground_truth_offset = (history.ground_truth.start - history.span[0]) // step

    def find_alarms(levels: Floats) -> IndexRanges:
        intervals = merge_alarms(apply_hysteresis(levels, step), gap_weights, step)
        ranges = np.array([(interval.first, interval.stop) for interval in intervals], np.int64).reshape(-1, 2)
        return (ranges - ground_truth_offset).clip(0)

    return find_alarms


def _round_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")

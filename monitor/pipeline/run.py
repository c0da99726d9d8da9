"""`detect_events`: the whole pipeline in memory. The job (`monitor.analysis`) runs the same steps incrementally."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import starmap
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from monitor.core import names
from monitor.core.arrays import make_hour_index
from monitor.core.models import Checkpoint, Label, StoredModel
from monitor.core.time import WEEK, Span, floor_time
from monitor.detectors import BaseDetector
from monitor.errors import Refusal
from monitor.pipeline.arguments import parse_detectors, parse_labels, parse_readings, parse_settings
from monitor.pipeline.assembly import build_events
from monitor.pipeline.cache import ModelCache, SeriesCache
from monitor.pipeline.plan import Plan
from monitor.pipeline.preprocessing.formulas import add_calculated_signals
from monitor.pipeline.preprocessing.resampling import resample_readings
from monitor.pipeline.preprocessing.signal_types import list_angles
from monitor.pipeline.registry import DETECTOR_SPECS, DetectorSpec
from monitor.pipeline.result import DetectionResult, DeviceResult
from monitor.pipeline.scoring import score_period
from monitor.pipeline.sisters.comparison import Fleet, FleetDevice, list_weeks
from monitor.pipeline.sisters.period import wrap_references
from monitor.pipeline.sisters.references import Comparison
from monitor.settings.models import DeviceSettings


def detect_events(
    readings: Mapping[str, pd.DataFrame],
    settings: DeviceSettings | Mapping[str, Any] | None = None,
    labels: pd.DataFrame | Iterable[Mapping[str, Any]] = (),
    *,
    device_settings: Mapping[str, Mapping[str, Any]] | None = None,
    detectors: Mapping[str, DetectorSpec | Callable[[], BaseDetector]] | None = None,
) -> DetectionResult:
    """Find the events in each device's readings, as `monitor ingest` and `monitor run` would, without a database.

    readings: a frame for each device name, with a DatetimeIndex (UTC if it has no zone) and a column for each signal.
    settings: the device settings of all devices, such as `{"sensitivity": "more"}`.
    labels: verdicts that training should use, with the columns `device`, `start`, `end` and `verdict`.
    device_settings: by device name, settings that replace those in `settings`.
    detectors: additional detectors by name. They join the default `detectors` and `voters` settings.
    """
    signals = parse_readings(readings)
    extra_specs = parse_detectors(detectors or {})
    settings_by_device = parse_settings(list(signals), settings, device_settings or {}, extra_specs)
    labels_by_device = parse_labels(list(signals), labels)
    pipelines = [
        DevicePipeline.resample(
            device, signals[device], settings_by_device[device], labels_by_device[device], DETECTOR_SPECS | extra_specs
        )
        for device in signals
    ]
    # Each step is complete for all devices before the next begins, so a step may read the series of other devices.
    failures = [pipeline.score(pipeline.plan.list_all_detectors()) for pipeline in pipelines]
    for pipeline, failed_checkpoints in zip(pipelines, failures, strict=True):
        for name, checkpoint in failed_checkpoints.items():
            warnings.warn(f"The detector {name!r} failed on {pipeline.device!r}: {checkpoint.error}", stacklevel=2)
    compare_sisters(pipelines)
    return DetectionResult(
        [pipeline.build_result(failed) for pipeline, failed in zip(pipelines, failures, strict=True)]
    )


@dataclass(frozen=True)
class DevicePipeline:
    """One device's whole history in memory. Call `resample`, `score`, `compare_sisters` and `build_result` in order."""

    device: str
    plan: Plan
    series: SeriesCache
    span: Span  # the finished hours
    units: Mapping[str, str]
    models: list[StoredModel] = field(default_factory=list)  # the profiles and samples, which `score` keeps
    type_indices: dict[datetime, int] = field(default_factory=dict)  # by week, from `apply_comparisons`

    @classmethod
    def resample(
        cls,
        device: str,
        signals: Sequence[pd.Series[float]],
        settings: DeviceSettings,
        labels: Sequence[Label] = (),
        specs: Mapping[str, DetectorSpec] = DETECTOR_SPECS,
    ) -> DevicePipeline:
        """`signals` has a sorted, named series of readings for each signal, in which NaN is a placeholder."""
        step, non_empty = settings.step, [signal for signal in signals if len(signal)]
        start = floor_time(min(signal.index[0] for signal in non_empty).to_pydatetime(), step)
        end = floor_time(max(signal.index[-1] for signal in non_empty).to_pydatetime(), step)
        if start == end:
            raise Refusal(f"{device!r} has no finished step: all its readings lie within {settings.step_minutes} min.")
        units = {str(signal.name): "" for signal in non_empty}
        series = SeriesCache.create_empty(end, step)
        hourly = resample_readings(non_empty, make_hour_index(start, end, step), step, list_angles(units, settings))
        series.preload_series(add_calculated_signals(hourly, settings).to_series(), start)
        plan = Plan(start, [(None, settings)], list(labels), specs=specs)
        return cls(device, plan, series, (start, end), units)

    def score(self, detectors: Sequence[str]) -> dict[str, Checkpoint]:
        """Write the states and the output of `detectors` to `series`. Return the checkpoints of those that failed."""
        checkpoints = {name: Checkpoint() for name in (names.PROFILE, *detectors)}
        models = ModelCache()
        # The job runs on one thread, and the last bits of a sum depend on the thread count. The limit applies only to
        # loaded libraries, so the detectors are imported first.
        for name in detectors:
            with suppress(Exception):  # `score_period` reports it
                self.plan.specs[name].factory()
        with threadpool_limits(1):
            for period in self.plan.iterate_periods(*self.span):
                score_period(self.plan, self.series, models, checkpoints, period)
        self.models[:] = [model for model in models.fitted if model.name in (names.PROFILE, names.SISTERS)]
        return {name: checkpoint for name, checkpoint in checkpoints.items() if checkpoint.error}

    def apply_comparisons(self, comparisons: Sequence[Comparison]) -> None:
        """Record the device's type in each week, and score the weeks that have references."""
        self.type_indices.update(
            {entry.week: entry.type_index for entry in comparisons if entry.type_index is not None}
        )
        references = {entry.week: entry.references for entry in comparisons if entry.references}
        models = ModelCache([*self.models, *starmap(wrap_references, references.items())])
        checkpoints = {names.SISTERS: Checkpoint()}
        for period in self.plan.iterate_periods(*self.span):
            if floor_time(period[0], WEEK) in references:
                score_period(self.plan, self.series, models, checkpoints, period)
        if error := checkpoints[names.SISTERS].error:
            warnings.warn(f"The detector {names.SISTERS!r} failed on {self.device!r}: {error}", stacklevel=2)

    def build_result(self, failures: Mapping[str, Checkpoint]) -> DeviceResult:
        findings, events = build_events(self.plan, self.series, self.span, self.units)
        return DeviceResult(
            self.device, self.plan, self.series, self.span, findings, events, failures, self.type_indices
        )


def compare_sisters(pipelines: Sequence[DevicePipeline]) -> None:
    """Compare the samples that `score` has taken, and score each device against its sisters."""
    devices, samples = {}, defaultdict[datetime, dict[int, bytes]](dict)
    for index, pipeline in enumerate(pipelines):
        if (settings := pipeline.plan.get_settings_at(pipeline.span[1])).compare_with_sisters:
            devices[index] = FleetDevice.create(
                settings, pipeline.series.read_hourly(*pipeline.span).mean.columns, pipeline.span
            )
        for model in pipeline.models:
            if model.name == names.SISTERS:
                samples[model.effective][index] = model.data
    fleet = Fleet(devices, lambda week: samples.get(week, {}))
    with threadpool_limits(1):
        comparisons = [fleet.compare_week(week) for week in list_weeks(devices.values(), samples)]
        for index, pipeline in enumerate(pipelines):
            pipeline.apply_comparisons([by_device[index] for by_device in comparisons if index in by_device])

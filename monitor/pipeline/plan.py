"""Which settings, labels and detectors apply to each hour of a device, and which hours its models are fitted on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd

from monitor.core.arrays import Mask
from monitor.core.models import Label
from monitor.core.time import DAY, WEEK, Span, floor_time
from monitor.pipeline.registry import CHECK_TITLES, DETECTOR_SPECS, DetectorSpec
from monitor.settings.models import DeviceSettings

TRAINING_GAP = DAY  # between the end of a model's training data and its first scored hour
MIN_HISTORY = 13 * DAY  # with TRAINING_GAP and the wait for a new week, scoring starts within 21 days
_MAX_TRAINING_DURATION = 365 * DAY
_MAX_TRAINING_STEPS = 26_000


@dataclass(frozen=True)
class Plan:
    first_hour: datetime
    versions: list[tuple[datetime | None, DeviceSettings]]  # each with its first hour; None for the first version
    labels: list[Label]
    detector_override: tuple[str, ...] = ()  # `--detector`: replaces the settings' detectors, voters and checks
    rescored_at: datetime | None = None  # when a user last asked for the history to be analysed again
    specs: Mapping[str, DetectorSpec] = field(default_factory=lambda: DETECTOR_SPECS, repr=False)

    @property
    def step(self) -> timedelta:
        return self.versions[-1][1].step

    def get_settings_at(self, hour: datetime) -> DeviceSettings:
        return next(settings for since, settings in reversed(self.versions) if since is None or since <= hour)

    def list_labels_at(self, hour: datetime) -> list[Label]:
        """List the labels that a model of `hour` may use: those in effect by then, or given before a rescoring."""
        return [
            label
            for label in self.labels
            if (label.effective or hour) <= hour or (self.rescored_at and label.created_at <= self.rescored_at)
        ]

    def list_detectors(self, settings: DeviceSettings) -> list[str]:
        return [name for name in self.detector_override or settings.detectors if name not in CHECK_TITLES]

    def list_all_detectors(self) -> list[str]:
        """List the detectors of every version of the settings, installed or not."""
        return list(dict.fromkeys(name for _, settings in self.versions for name in self.list_detectors(settings)))

    def get_installed_specs(self) -> dict[str, DetectorSpec]:
        return {name: self.specs[name] for name in self.list_all_detectors() if name in self.specs}

    def is_check_enabled(self, name: str) -> bool:
        return name in (self.detector_override or CHECK_TITLES)

    def get_voting_masks(self, hours: pd.DatetimeIndex) -> dict[str, Mask]:
        """Mark the `hours` in which each detector's alarms raise events. Detectors that never vote are left out."""
        masks = {name: np.zeros(len(hours), bool) for name in self.list_all_detectors()}
        for since, settings in self.versions:
            first_index = hours.searchsorted(pd.Timestamp(since)) if since else 0
            voters = set(self.list_detectors(settings)).intersection(self.detector_override or settings.voters)
            for name, mask in masks.items():
                mask[first_index:] = name in voters
        return {name: mask for name, mask in masks.items() if mask.any()}

    def iterate_periods(self, start: datetime, end: datetime) -> Iterator[Span]:
        """Cover [start, end) with periods of constant models and settings. The first may begin before `start`.

        Periods end at calendar weeks and changes of settings, never where a batch of data ends. So the scores do not
        depend on how the data arrived.
        """
        first_week = floor_time(start, WEEK)
        weeks = {first_week + index * WEEK for index in range(-((first_week - end) // WEEK))}
        changes = {since for since, _ in self.versions if since and first_week < since < end}
        boundaries = sorted({max(boundary, self.first_hour) for boundary in weeks | changes} | {end})
        return (period for period in pairwise(boundaries) if period[1] > start)

    def get_training_span(self, effective: datetime) -> Span | None:
        """Return the training hours of a model that takes effect at `effective`, or None if there are too few."""
        end = effective - TRAINING_GAP
        healthy = self.get_settings_at(effective).healthy_period
        if healthy and min(healthy.end, end) - max(healthy.start, self.first_hour) >= DAY:
            start = max(floor_time(healthy.start, self.step), self.first_hour)
            end = min(floor_time(healthy.end, self.step), end)
        elif end - self.first_hour >= MIN_HISTORY:
            start = self.first_hour
        else:
            return None
        return max(start, end - min(_MAX_TRAINING_DURATION, _MAX_TRAINING_STEPS * self.step)), end

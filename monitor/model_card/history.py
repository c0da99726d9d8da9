"""Reads the stored results that a model card is computed from."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from monitor.core import names
from monitor.core.arrays import Mask, make_hour_index
from monitor.core.enums import Kind, State, Verdict
from monitor.core.models import StoredModel
from monitor.core.names import get_expected_name
from monitor.core.time import DAY, Span, floor_time
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.outputs import read_levels, read_model_input, read_states
from monitor.pipeline.preprocessing.profile import Profile
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.settings.models import DeviceSettings
from monitor.storage.checkpoints import get_checkpoints, list_effective_models
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.storage.series import read_series

_DURATION = 90 * DAY
_MAX_STEPS = 5_000
_EXPLAINING_DETECTORS = ("relation", "wear", "forecast")  # in order of preference


@dataclass(frozen=True)
class RecentHistory:
    """The device's latest analysed hours. The frames are hours × signals."""

    span: Span
    hourly: Hourly
    states: np.ndarray
    values: pd.DataFrame  # the detector input
    problems: pd.DataFrame
    detector: str | None  # the source of `expected`
    expected: pd.DataFrame
    is_alarming: Mask  # in `detector`
    blamed_signals: list[str]  # the leading signal of each process event, unless that sensor was found faulty
    profile: Profile
    training_span: Span | None  # of `profile`

    @property
    def is_scored(self) -> Mask:
        return np.asarray(self.states == State.SCORED)


def read_recent_history(connection: Connection, device: Device, settings: DeviceSettings) -> RecentHistory | None:
    """Return None if no hour has been analysed yet."""
    checkpoint = get_checkpoints(connection, device.id).get(names.PROFILE)
    if not (device.first_hour and checkpoint and checkpoint.until):
        return None
    end = min(checkpoint.until, floor_time(device.last_reading, device.step))
    start = floor_time(max(device.first_hour, end - min(_DURATION, _MAX_STEPS * device.step)), device.step)
    if start >= end:
        return None
    series = SeriesCache(partial(read_series, connection, device), end, device.step)
    models = list_effective_models(connection, device.id, [names.PROFILE], start, end)
    model = max(models, key=lambda model: model.effective, default=None)
    # Before the first profile no stop is recognized, so those hours would distort the shares of the modes.
    span = max(start, min((model.effective for model in models), default=start)), end
    detector = next((name for name in _EXPLAINING_DETECTORS if name in settings.detectors), None)
    states = read_states(series, span)
    events = list_newest_events(connection, EventFilter(device_ids=[device.id], kinds=[Kind.PROCESS], started_in=span))
    return RecentHistory(
        span,
        hourly=series.read_hourly(*span),
        states=states,
        values=read_model_input(series, span),
        problems=series.read(names.PROBLEMS, *span),
        detector=detector,
        expected=series.read(get_expected_name(detector), *span)
        if detector
        else pd.DataFrame(index=make_hour_index(*span, device.step)),
        is_alarming=read_levels(series, detector, span) > 1 if detector else np.zeros(len(states), bool),
        blamed_signals=[event.subject for event in events if event.verdict != Verdict.SENSOR_FAULT],
        profile=_load_profile(model),
        training_span=(model.trained_from, model.trained_until) if model else None,
    )


def _load_profile(model: StoredModel | None) -> Profile:
    with suppress(ValueError):  # a damaged profile is refitted by the next run
        if model:
            return Profile.from_bytes(model.data)
    return Profile.create_empty()

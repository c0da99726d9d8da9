"""A device's weekly sample of running hours, which is all that its sisters see of it."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import compress

import numpy as np

from monitor.core.arrays import Floats, reindex_columns, select_columns
from monitor.core.enums import State
from monitor.core.time import DAY
from monitor.pipeline.plan import TRAINING_GAP
from monitor.pipeline.preprocessing.inputs import Inputs
from monitor.pipeline.preprocessing.profile import Profile
from monitor.settings.models import DeviceSettings

SAMPLE_DURATION = 13 * DAY  # the shortest training history, so a device is compared from its first scored week
_MAX_ROWS = 96
_MIN_VALUE_COUNT = 36  # of a signal, for it to be in the sample
_MAX_UNSHARED_FRACTION = 1 / 8  # of their signals, which only one of two sisters may have


@dataclass(frozen=True)
class Layout:
    signals: frozenset[str]
    step_seconds: float

    def is_close_to(self, other: Layout) -> bool:
        """An added tag or a sensor that was never connected does not keep a device out of its type."""
        max_count = _MAX_UNSHARED_FRACTION * len(self.signals | other.signals)
        return self.step_seconds == other.step_seconds and len(self.signals ^ other.signals) <= max_count


@dataclass(frozen=True)
class Sample:
    """`rows` is hours × `signals`. It is empty if the device ran too little."""

    all_signals: tuple[str, ...]  # sorted; includes the constant and ignored ones
    step_seconds: float
    signals: tuple[str, ...]
    given: tuple[str, ...]  # those of `signals` that only explain the others
    profile: str  # as JSON; a new device borrows it
    largest_excursions: dict[str, float]  # of `compute_spreads`, in all hours of the SAMPLE_DURATION
    rows: Floats

    @property
    def layout(self) -> Layout:
        return Layout(frozenset(self.all_signals), self.step_seconds)

    def select_signals(self, signals: Sequence[str]) -> Floats:
        """Return _MAX_ROWS × `signals`, with NaN for the rows and signals that the sample lacks."""
        table = np.full((_MAX_ROWS, len(signals)), np.nan)
        table[: len(self.rows)] = reindex_columns(self.rows, self.signals, signals, np.float64)
        return table

    def to_bytes(self) -> bytes:
        """Equal samples give equal bytes."""
        header = [self.all_signals, self.step_seconds, self.signals, self.given, self.profile, self.largest_excursions]
        return zlib.compress(json.dumps(header).encode() + b"\n" + self.rows.astype("<f4").tobytes())

    @staticmethod
    def from_bytes(data: bytes) -> Sample:
        header, _, values = zlib.decompress(data).partition(b"\n")
        all_signals, step_seconds, signals, given, profile, excursions = json.loads(header)
        rows = np.frombuffer(values, "<f4").astype(float).reshape(-1, max(len(signals), 1))
        return Sample(tuple(all_signals), step_seconds, tuple(signals), tuple(given), profile, excursions, rows)


def take_sample(inputs: Inputs, profile: Profile, week: datetime, settings: DeviceSettings) -> Sample:
    """Sample the scored hours of the SAMPLE_DURATION that ends TRAINING_GAP before `week`."""
    hours, end = inputs.values.index, week - TRAINING_GAP
    indices = np.flatnonzero((hours >= end - SAMPLE_DURATION) & (hours < end) & (inputs.states == State.SCORED))
    spread_signals = [] if profile.stops.cycles else sorted(profile.list_spread_signals())
    largest = np.fmax.reduce(select_columns(inputs.spreads, spread_signals)[indices], axis=0, initial=0)
    excursions = {name: float(size) for name, size in zip(spread_signals, largest, strict=True) if size}
    if len(indices) > _MAX_ROWS:
        indices = indices[np.linspace(0, len(indices) - 1, _MAX_ROWS).astype(int)]
    # A calculated signal and its inputs would predict each other exactly, also during a fault.
    candidates = sorted(set(profile.list_varying_signals()) - settings.formulas.keys())
    rows = select_columns(inputs.values, candidates)[indices]
    # A signal that is constant in these hours, such as a status code, has no scale to measure distances in.
    varies = np.fmax.reduce(rows, axis=0, initial=-np.inf) > np.fmin.reduce(rows, axis=0, initial=np.inf)
    is_used = varies & (np.isfinite(rows).sum(axis=0) >= _MIN_VALUE_COUNT)
    signals = tuple(compress(candidates, is_used))
    given = tuple(name for name in signals if profile.is_given(name))
    all_signals, profile_json = (
        tuple(sorted(profile.signal_types.keys() - settings.formulas.keys())),
        profile.to_json().decode(),
    )
    return Sample(
        all_signals, settings.step.total_seconds(), signals, given, profile_json, excursions, rows[:, is_used]
    )

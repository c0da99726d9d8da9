"""Whether a case's signals have returned to normal after its repair."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np
import pandas as pd

from monitor.core import names
from monitor.core.enums import ACCEPTING_VERDICTS, State
from monitor.core.time import DAY, Span, ceil_time
from monitor.pipeline.plan import MIN_HISTORY
from monitor.storage.case_links import has_case_symptom
from monitor.storage.cases import Case
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_device_by_id
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.hourly_states import read_hourly_states
from monitor.storage.series import read_series

MIN_RECOVERY_STEPS = 24  # scored steps after the repair, before there is a result
_BASELINE_LENGTH = 28 * DAY
_MAX_REMAINING_FRACTION = 1 / 3  # of the fault's deviation, for a signal to count as recovered
_MIN_DEVIATION_RATIO = 2  # a signal whose deviation grew less in the fault shows nothing about the repair
# These predict a signal from the other signals. A forecast from its own past would follow a lasting fault.
_REFERENCE_DETECTORS = ("relation", "wear")


@dataclass(frozen=True)
class SignalRecovery:
    """The median distance of a signal from its predicted values, in its unit."""

    signal: str
    before: float
    during: float
    after: float

    @property
    def has_recovered(self) -> bool:
        return self.after - self.before <= _MAX_REMAINING_FRACTION * (self.during - self.before)


@dataclass(frozen=True)
class Recovery:
    scored_steps: int  # since the repair
    signals: list[SignalRecovery]
    recurrences: list[StoredEvent]  # events with the case's symptom after the repair, which nobody has dismissed

    @property
    def result(self) -> Literal["recovered", "not recovered", "pending"]:
        if self.recurrences or not all(signal.has_recovered for signal in self.signals):
            return "not recovered"
        return "recovered" if self.scored_steps >= MIN_RECOVERY_STEPS else "pending"


def assess_recovery(connection: Connection, case: Case, events: list[StoredEvent]) -> Recovery | None:
    """Compare the `MIN_HISTORY` after the repair with the fault and with the time before it. None without a repair.

    Until then, the models have not relearned a replaced part, so their predictions still show the healthy device.
    """
    if case.repaired_at is None:
        return None
    device = get_device_by_id(connection, case.device_id)
    start = ceil_time(case.repaired_at, device.step)
    after = start, start + MIN_HISTORY
    scored_steps = int((read_hourly_states(connection, device, *after) == State.SCORED).sum())
    later_events = list_newest_events(connection, EventFilter([device.id], overlapping=after))
    recurrences = [
        event
        for event in later_events
        if has_case_symptom(event, case)
        and event.verdict not in ACCEPTING_VERDICTS
        and (event.start >= start or event.end > start + DAY)  # an event may end some hours after its cause
    ]
    faults = [event for event in events if event.confirmed and event.start < case.repaired_at]
    has_result = faults and scored_steps >= MIN_RECOVERY_STEPS
    signals = _compare_signals(connection, device, case, faults[0], after) if has_result else []
    return Recovery(scored_steps, signals, recurrences)


def _compare_signals(
    connection: Connection, device: Device, case: Case, fault: StoredEvent, after: Span
) -> list[SignalRecovery]:
    spans = (fault.start - _BASELINE_LENGTH, fault.start), (fault.start, min(fault.end, after[0])), after
    deviations = pd.DataFrame([_compute_deviations(connection, device, *span) for span in spans]).dropna(axis="columns")
    comparisons = [SignalRecovery(signal, *deviations[signal]) for signal in case.signals if signal in deviations]
    return [signal for signal in comparisons if signal.during > _MIN_DEVIATION_RATIO * signal.before]


def _compute_deviations(connection: Connection, device: Device, start: datetime, end: datetime) -> pd.Series[float]:
    """Return each signal's median distance from its predicted values."""

    def read_frame(name: str) -> pd.DataFrame:
        return read_series(connection, device, name, start, end)

    actual = read_frame(names.INPUTS).combine_first(read_frame(names.get_hourly_name()))
    predictions = (read_frame(names.get_expected_name(detector)) for detector in _REFERENCE_DETECTORS)
    predicted = next((frame for frame in predictions if frame.notna().any(axis=None)), actual * np.nan)
    return (actual - predicted).abs().dropna(axis="columns", how="all").median().astype(float)

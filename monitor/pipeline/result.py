"""The result of `detect_events`, as the tables that `monitor export` writes."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import pandas as pd

from monitor.core import names
from monitor.core.arrays import make_hour_index
from monitor.core.enums import State, Status
from monitor.core.models import Checkpoint
from monitor.core.time import Span
from monitor.core.verdicts import is_disputed, select_deciding_label
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.events.matching import does_label_cover_event
from monitor.pipeline.events.models import Event, Finding
from monitor.pipeline.events.outages import Silence, assign_outage, group_silences
from monitor.pipeline.outputs import read_means, read_states
from monitor.pipeline.plan import Plan
from monitor.pipeline.sisters.shared_conditions import SERIES_NAMES, SharedConditions
from monitor.pipeline.sisters.shared_events import group_shared_events
from monitor.pipeline.tables import (
    COLUMN_DTYPES,
    RESULT_COLUMNS,
    build_event_row,
    build_score_frame,
    build_state_frame,
    iterate_hourly_frames,
)


@dataclass(frozen=True)
class DeviceResult:
    device: str
    plan: Plan
    series: SeriesCache
    span: Span
    findings: list[Finding]
    events: list[Event]
    failures: Mapping[str, Checkpoint]  # by detector
    type_indices: Mapping[datetime, int]  # by week; equal for the week's sisters


class DetectionResult:
    """Each table is a DataFrame, sorted by device and built on first use. Times are in UTC."""

    def __init__(self, devices: Sequence[DeviceResult]) -> None:
        self._devices = sorted(devices, key=lambda result: result.device)

    def __repr__(self) -> str:
        event_count = sum(len(result.events) for result in self._devices)
        return f"<DetectionResult: {len(self._devices)} devices, {event_count} events>"

    @cached_property
    def hourly(self) -> pd.DataFrame:
        frames = []
        for result in self._devices:
            hourly = result.series.read_hourly(*result.span)
            signal_frames = iterate_hourly_frames(read_means(result.series, result.span), hourly.low, hourly.high)
            frames += [frame.assign(device=result.device) for frame in signal_frames]
        return _concatenate_frames("hourly", frames)

    @cached_property
    def states(self) -> pd.DataFrame:
        frames = []
        for result in self._devices:
            hours = make_hour_index(*result.span, result.plan.step)
            states = pd.Series(read_states(result.series, result.span).astype(int), hours)
            for checkpoint in result.failures.values():
                states[(hours >= pd.Timestamp(checkpoint.until or hours[0])) & (states == State.SCORED)] = State.FAILED
            frames.append(build_state_frame(states).assign(device=result.device))
        return _concatenate_frames("states", frames)

    @cached_property
    def scores(self) -> pd.DataFrame:
        frames = (
            build_score_frame(detector, result.series.read(detector, *result.span)).assign(device=result.device)
            for result in self._devices
            for detector in (*result.plan.specs, names.LIMITS)
        )
        return _concatenate_frames("scores", frames)

    @cached_property
    def findings(self) -> pd.DataFrame:
        rows = [
            asdict(finding) | {"device": result.device}
            for result in self._devices
            for finding in sorted(result.findings, key=lambda finding: (finding.start, finding.detector))
        ]
        return _concatenate_frames("findings", [pd.DataFrame(rows)])

    @cached_property
    def events(self) -> pd.DataFrame:
        rows: dict[int, dict[str, Any]] = {}
        for result in self._devices:
            for event in sorted(result.events, key=lambda event: (event.start, event.kind, event.raised_at)):
                labels = [
                    label
                    for label in result.plan.labels
                    if does_label_cover_event((label.start, label.end), label.verdict, (event.start, event.end))
                ]
                event_id = len(rows) + 1
                rows[event_id] = asdict(event) | {"id": event_id, "device": result.device, "outage_id": None}
                rows[event_id]["outage_devices"] = 0
                rows[event_id]["verdict"] = select_deciding_label(labels).verdict if labels else None
                rows[event_id]["disputed"] = is_disputed(labels)
        _group_outages(rows)
        type_indices = {
            (result.device, week): index for result in self._devices for week, index in result.type_indices.items()
        }
        for event_id, columns in group_shared_events(list(rows.values()), type_indices).items():
            rows[event_id] |= columns
        conditions = SharedConditions(rows.values(), type_indices, self._read_hours)
        for row in sorted(rows.values(), key=lambda row: row["start"]):
            row["set_aside"] = conditions.get_reason(row)
            unreviewed_status = Status.SET_ASIDE if row["set_aside"] or row["outage_id"] else Status.CANDIDATE
            row["status"] = Status.REVIEWED if row["verdict"] else unreviewed_status
        return _concatenate_frames("events", [pd.DataFrame(map(build_event_row, rows.values()))])

    def _read_hours(self, device: str, span: Span) -> dict[str, pd.DataFrame]:
        result = self._devices[bisect_left(self._devices, device, key=lambda result: result.device)]
        stored_span = max(span[0], result.span[0]), min(span[1], result.span[1])
        hours = make_hour_index(*span, result.plan.step)
        if stored_span[0] >= stored_span[1]:
            return dict.fromkeys(SERIES_NAMES, pd.DataFrame(index=hours))
        return {name: result.series.read(name, *stored_span).reindex(hours) for name in SERIES_NAMES}


def _group_outages(rows: dict[int, dict[str, Any]]) -> None:
    """Represent each outage by its unsuppressed event with the highest priority."""
    silent_rows = sorted((row for row in rows.values() if row["silence"]), key=lambda row: -row["priority"])
    ranks = {row["id"]: (bool(row["set_aside"]), index) for index, row in enumerate(silent_rows)}
    for group in group_silences([Silence(row["id"], row["start"], row["end"], row["ongoing"]) for row in silent_rows]):
        for event_id, columns in assign_outage(group, lambda silence: ranks[silence.id]).items():
            rows[event_id] |= columns


def _concatenate_frames(table_name: str, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    dtypes = {column: COLUMN_DTYPES.get(column, "str") for column in RESULT_COLUMNS[table_name].split()}
    parts = [frame[list(dtypes)].astype(dtypes) for frame in frames if len(frame)]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=list(dtypes)).astype(dtypes)
